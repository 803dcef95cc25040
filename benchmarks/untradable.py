"""How often skill and profit are claimed for moves that nobody could trade: python -m benchmarks.untradable"""

import argparse
import re
import zlib
from dataclasses import dataclass, field
from unittest.mock import patch

import numpy as np
import sklearn

from benchmarks.verdict import QUICK, by_model, folds_of, scores_of
from nextbar.backtest import runner
from nextbar.backtest.order_plan import OrderPlan
from nextbar.data.market import MarketData
from nextbar.data.simulated import simulate_half_opened, simulate_limits
from nextbar.study.settings import Study
from nextbar.study.trading import BacktestSettings
from nextbar.train.fit import fitting_in_this_process
from nextbar.train.plan import Plan
from nextbar.verdicts.profit import judge_profit
from nextbar.verdicts.skill import judge_scores

LONG_SHORT = {"trading": {"strategy": "long_short", "benchmark": "cash"}}


@dataclass(frozen=True)
class Row:
    title: str
    settings: dict = field(default_factory=dict)
    has_limits: bool = True

    def market(self, number, with_rule):
        """Without the rule, an index fills at its open, and bars have no high or low by which to see a lock."""
        seed, fill = zlib.crc32(self.title.encode()) * 100_000 + number, self.settings.get("fill", "auto")
        if not self.has_limits:
            return MarketData(simulate_half_opened(4, 1200, seed=seed), fill=fill if with_rule else "open")
        bars = simulate_limits(6, 1000, seed=seed)
        return MarketData(bars if with_rule else bars.drop(columns=["high", "low"]), fill=fill)


ROWS = [
    Row("Half-opened indices", LONG_SHORT, has_limits=False),
    Row("Locked bars, timing", LONG_SHORT),
    Row("Locked bars, timing, fills at the close", LONG_SHORT | {"fill": "close"}),
    Row("Locked bars, selection", {"label": "beats_median", "trading": {"strategy": "rank"}}),
    Row("Locked bars, `triple_barrier`", LONG_SHORT | {"label": "triple_barrier", "horizon": 5}),
]


def claims(plan, data):
    """Skill, profit and the total return. There is no allowance for survivors, which could only hide a false claim."""
    with fitting_in_this_process(), sklearn.config_context(skip_parameter_validation=True):
        outcomes, scores = scores_of(plan, ready := folds_of(plan, data), by_model)
    judged = judge_scores(outcomes, scores, seed=0)
    probability = np.clip(0.5 + scores[judged.selected] / 10, 0, 1)
    predictions = ready.dataset.keys[-len(probability) :].assign(probability=probability, up_rate=0.5)
    # These are most of a backtest's time, and the verdict reads none of them.
    with (
        patch.object(OrderPlan, "break_even_costs", return_value=[None, None]),
        patch.object(runner, "sharpe_intervals", return_value=(None, None)),
        patch.object(runner, "attribute"),
        patch.object(runner, "_hindsight", return_value=None),
    ):
        trial = predictions, BacktestSettings(**plan.study.trading)
        traded = runner.sweep(data, {"best": trial}, horizon=plan.study.horizon).backtest
    profit = judge_profit(traded, trials=1, trial_sharpes=[]).profitable
    return judged.verdict.skill, profit, traded.strategy.total_return


def cells(found):
    skill, profit, returns = np.transpose(found)
    return f"{skill.sum():.0f} of {len(found)} | {profit.sum():.0f} of {len(found)} | {np.median(returns):+,.0%}"


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--markets", type=int, default=200)
    parser.add_argument("--without", type=int, default=10, help="markets to judge without the fill rule too")
    parser.add_argument("--only", default="", help="rows whose title matches this pattern")
    options = parser.parse_args()
    print("| Market | Skill | Profit | Median return | Without the rule: skill | Profit | Median return |")
    print("|---" * 7 + "|")
    for row in ROWS:
        if re.search(options.only, row.title):
            plan = Plan.from_study(Study(**QUICK | {"features": ["returns", "range"]} | row.settings))
            halves = (
                cells([claims(plan, row.market(number, with_rule)) for number in range(count)])
                for with_rule, count in ((True, options.markets), (False, options.without))
            )
            print(f"| {row.title} | {' | '.join(halves)} |", flush=True)


if __name__ == "__main__":
    main()
