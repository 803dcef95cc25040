"""The binned forest beside scikit-learn's exact one, on the reference job's symbols and on all the others."""

import argparse
from pathlib import Path

import numpy as np
import pandas as pd

from benchmarks.measure import reference_bars
from nextbar.data.files import as_bars
from nextbar.data.market import MarketData
from nextbar.study.settings import Study
from nextbar.train.fit import fit_and_judge
from nextbar.train.plan import Plan
from nextbar.train.prepare import prepare

# Naming the criterion, even the usual one, selects scikit-learn's forest.
FORESTS = {"binned": {}, "exact": {"random_forest": {"criterion": "gini"}}}


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("us350", type=Path)
    parser.add_argument("--seeds", type=int, default=3)
    options = parser.parse_args()
    reference, everything = reference_bars(options.us350), pd.read_parquet(options.us350).astype({"symbol": str})
    markets = {"reference": reference, "others": everything[~everything["symbol"].isin(reference["symbol"])]}
    print("| Symbols | Forest | AUC by seed | Evidence (t) by seed | Seconds in a run's fits |")
    for market, bars in markets.items():
        data = MarketData(as_bars(bars).bars)
        for forest, params in FORESTS.items():
            found = []
            for seed in range(options.seeds):
                plan = Plan.from_study(Study(models="random_forest", tune=False, params=params, seed=seed))
                comparison = fit_and_judge(prepare(data, plan, checked=False)).comparison
                seconds = sum(fit.seconds for fit in comparison.fits["random_forest"])
                found.append((*comparison.leaderboard.loc[0, ["auc", "statistic"]], seconds))
            aucs, statistics, seconds = np.array(found).T
            cells = (", ".join(f"{auc:.4f}" for auc in aucs), ", ".join(f"{t:.1f}" for t in statistics))
            print(f"| {market} | {forest} | {' | '.join(cells)} | {seconds.mean():.0f} |", flush=True)


if __name__ == "__main__":
    main()
