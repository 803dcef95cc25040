"""What the bounds on training rows cost, on a large simulated market with a weak edge."""

import argparse
import time

from nextbar.data.market import MarketData
from nextbar.data.simulated import simulate_market
from nextbar.study.settings import Study
from nextbar.train.fit import fit_and_judge
from nextbar.train.plan import Plan
from nextbar.train.prepare import prepare
from nextbar.train.selfcheck import strength_for

MODELS = ("naive_bayes", "logistic", "gradient_boosting")


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--symbols", type=int, default=2000)
    parser.add_argument("--days", type=int, default=4000)
    parser.add_argument("--auc", type=float, default=0.51, help="of the planted rule itself")
    options = parser.parse_args()
    bars = simulate_market(options.symbols, options.days, edge="linear", strength=strength_for(options.auc)).bars
    print(f"| Most rows | {' | '.join(MODELS)} | Seconds of CPU |")
    for most in (200_000, 1_000_000, len(bars)):
        study = Study(models=MODELS, most_rows=dict.fromkeys(MODELS, most), folds=2, tune=False)
        ready = prepare(MarketData(bars), Plan.from_study(study), checked=False)
        start = time.process_time()
        aucs = fit_and_judge(ready).comparison.leaderboard.set_index("name")["auc"]
        cells = " | ".join(f"{aucs[name]:.4f}" for name in MODELS)
        print(f"| {most:,} | {cells} | {time.process_time() - start:.0f} |", flush=True)


if __name__ == "__main__":
    main()
