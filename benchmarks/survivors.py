"""How often skill and profit are claimed on lists of survivors: python -m benchmarks.survivors [--markets N]"""

import argparse
import re
import zlib
from dataclasses import dataclass, replace
from unittest.mock import patch

import numpy as np
import sklearn

from benchmarks.verdict import by_model, folds_of, scores_of
from nextbar.backtest import runner
from nextbar.backtest.order_plan import OrderPlan
from nextbar.data.market import MarketData
from nextbar.data.simulated import SURVIVORS, simulate_survivors
from nextbar.features.survivorship import Survivors
from nextbar.study.settings import Study
from nextbar.study.trading import BacktestSettings
from nextbar.train.fit import fitting_in_this_process
from nextbar.train.plan import Plan
from nextbar.verdicts.profit import judge_profit
from nextbar.verdicts.skill import judge_scores

# In volatilities a day, for each standard deviation of the last week's return.
WEEKLY_REVERSAL = 0.05


@dataclass(frozen=True)
class Row:
    kept: str
    has_volume: bool = True
    strength: float = 0.0

    @property
    def title(self):
        return self.kept + (", no volume" * (not self.has_volume)) + (", with a weekly reversal" * bool(self.strength))

    def market(self, number, symbols, days):
        seed, edge = zlib.crc32(self.title.encode()) * 100_000 + number, "weekly" if self.strength else "none"
        bars = simulate_survivors(symbols, days, kept=self.kept, edge=edge, strength=self.strength, seed=seed)
        return MarketData(bars if self.has_volume else bars.drop(columns="volume"))


ROWS = [
    *(Row(kept) for kept in SURVIVORS),
    *(Row(kept, has_volume=False) for kept in list(SURVIVORS)[:3]),
    Row("ended largest", strength=WEEKLY_REVERSAL),
]


def claims(plan, data):
    """Skill and profit, each without the allowance for survivors and then with it."""
    with fitting_in_this_process(), sklearn.config_context(skip_parameter_validation=True):
        outcomes, scores = scores_of(plan, ready := folds_of(plan, data), by_model)
    tested = slice(-len(outcomes.folds), None)
    survivors = Survivors.of(data, ready.dataset.matrix.rows[tested])
    skill = [judge_scores(outcomes, scores, seed=0, survivors=one).verdict.skill for one in (None, survivors)]
    # The strategy trades ranks, which calibration would not change.
    predictions = ready.dataset.keys[tested].assign(probability=0.5 + scores["logistic"] / 10, up_rate=0.5)
    trial = (predictions, BacktestSettings(**plan.study.trading))
    # These are most of a backtest's time, and none decides the verdict.
    with (
        patch.object(OrderPlan, "break_even_costs", return_value=[None, None]),
        patch.object(runner, "sharpe_intervals", return_value=(None, None)),
        patch.object(runner, "attribute"),
    ):
        traded = runner.sweep(data, {"logistic": trial}, horizon=plan.study.horizon).backtest
    profit = [
        judge_profit(one, trials=1, trial_sharpes=[]).profitable for one in (replace(traded, hindsight=None), traded)
    ]
    return [*skill, *profit]


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--markets", type=int, default=200)
    parser.add_argument("--symbols", type=int, default=30)
    parser.add_argument("--days", type=int, default=2000)
    parser.add_argument("--only", default="", help="rows whose title matches this pattern")
    options = parser.parse_args()
    plan = Plan.from_study(Study(preset="selection", models="logistic", folds=2))
    print("| Kept | Skill, no allowance | Skill | Profit, no allowance | Profit |\n|---|---|---|---|---|")
    for row in ROWS:
        if re.search(options.only, row.title):
            found = [claims(plan, row.market(one, options.symbols, options.days)) for one in range(options.markets)]
            print(f"| {row.title} | {' | '.join(f'{share:.1%}' for share in np.mean(found, axis=0))} |", flush=True)


if __name__ == "__main__":
    main()
