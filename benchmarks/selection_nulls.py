"""How often the selection preset and each label claim skill where there is none to find."""

import argparse
import re
from dataclasses import replace
from pathlib import Path

import numpy as np
import pandas as pd
import sklearn
from scipy.stats import binomtest

from benchmarks.selection import stocks
from benchmarks.verdict import by_model, folds_of, scores_of
from nextbar.data.market import MarketData
from nextbar.data.simulated import simulate_market
from nextbar.study.settings import Study
from nextbar.train.fit import fit_and_judge, fitting_in_this_process, threads
from nextbar.train.plan import Plan
from nextbar.train.prepare import prepare
from nextbar.verdicts.skill import judge_scores

QUICK = {"horizon": 5, "models": "naive_bayes,logistic", "tune": False}
STUDIES = {
    "preset": {"preset": "selection"},
    "top_vs_bottom": {"label": "top_vs_bottom", **QUICK},
    "triple_barrier": {"label": "triple_barrier", "weights": "uniqueness", **QUICK},
    "large_move": {"label": "large_move", **QUICK},
    "function": {"label": f"{Path(__file__).parents[1] / 'examples' / 'labels.py'}:trend_pays", **QUICK},
}
NULLS = ("none", "sectors", "skewed")


def shuffle_days(bars, seed, redrawn=False, days=None):
    """The same days in another order, alike for all symbols, each as far from the day before as it was.

    Only symbols with a bar on every date are kept. One that rose over the whole sample is still worth choosing in any
    order of its days, so `redrawn` gives all the same mean return. It then draws days with replacement: if each were
    used once, all symbols would end level, and a laggard would be sure to catch up.
    """
    wide = bars.pivot(index="date", columns="symbol")
    whole = wide["close"].columns[wide["close"].notna().all()]
    close = wide["close"][whole]
    order = np.random.default_rng(seed).choice(np.arange(1, len(close)), days or len(close) - 1, replace=redrawn)
    steps = np.log(wide.get("adj_close", close)[whole]).diff().to_numpy()
    if redrawn:
        steps = steps - np.log(np.exp(steps[1:]).mean(axis=0))
    level = 100 * np.exp(steps[order].cumsum(axis=0))
    fields = {name: (wide[name][whole] / close).to_numpy()[order] * level for name in ("open", "high", "low", "close")}
    fields["volume"] = wide["volume"][whole].to_numpy()[order]
    index = pd.MultiIndex.from_product([whole, close.index[1 : 1 + len(order)]])
    return pd.DataFrame({name: values.T.ravel() for name, values in fields.items()}, index).reset_index()


def p_value(plan, bars):
    with threads(1) as executor:
        return fit_and_judge(prepare(MarketData(bars), plan, checked=False), executor).comparison.verdict.p_value


def quick_p_value(plan, bars):
    """With two folds, and no allowance for survivors, which could only hide a false claim. Not for an ensemble."""
    plan = replace(plan, study=plan.study.model_copy(update={"folds": 2}))
    with fitting_in_this_process(), sklearn.config_context(skip_parameter_validation=True):
        return judge_scores(*scores_of(plan, folds_of(plan, MarketData(bars)), by_model), seed=0).verdict.p_value


def report(title, market, p_values):
    claimed = int((np.array(p_values) < 0.05).sum())
    interval = binomtest(claimed, len(p_values)).proportion_ci()
    shares = f"{interval.low:.1%} to {interval.high:.1%}"
    print(f"| {title} | {market} | {claimed} of {len(p_values)} | {shares} | {np.median(p_values):.2f} |", flush=True)


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--markets", type=int, default=150, help="simulated, of 10 symbols, the kinds in turn")
    parser.add_argument("--days", type=int, default=1500)
    parser.add_argument("--real", type=Path, help="us350.parquet, to shuffle")
    parser.add_argument("--shuffles", type=int, default=5)
    parser.add_argument("--symbols", type=int, help="of the real ones, only this many")
    parser.add_argument("--only", default="", help="studies whose title matches this pattern")
    parser.add_argument("--quick", action="store_true", help="only redrawn real markets, of --days days, on two folds")
    options = parser.parse_args()
    real = options.real and stocks(options.real, options.symbols)

    def simulated(seed, title):
        bars = simulate_market(10, options.days, edge=NULLS[seed % len(NULLS)], seed=seed, fair=True).bars
        # Their volatility clusters, so large moves can truly be foreseen until the days are shuffled.
        return shuffle_days(bars, seed) if title == "large_move" else bars

    print("| Study | Market | Skill claimed | 95% interval | Median p |\n|---|---|---|---|---|")
    for title, settings in STUDIES.items():
        if re.search(options.only, title):
            plan = Plan.from_study(Study(**settings))
            if options.quick:
                markets = (shuffle_days(real, seed, True, options.days) for seed in range(options.shuffles))
                report(title, "Real, days redrawn", [quick_p_value(plan, bars) for bars in markets])
                continue
            if options.markets:
                report(title, "Simulated", [p_value(plan, simulated(seed, title)) for seed in range(options.markets)])
            for market in ("shuffled", "redrawn") if options.real else ():
                markets = (shuffle_days(real, seed, market == "redrawn") for seed in range(options.shuffles))
                report(title, f"Real, days {market}", [p_value(plan, bars) for bars in markets])


if __name__ == "__main__":
    main()
