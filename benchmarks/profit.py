"""How often the verdict claims a profit on simulated returns: python -m benchmarks.profit [--markets N]"""

import argparse
import re
from dataclasses import dataclass

import numpy as np
import pandas as pd
from scipy.stats import binomtest

from nextbar.study.timeline import DAY
from nextbar.verdicts.profit import PROFIT_LEVEL, chance_of_lead

YEAR = 252


@dataclass(frozen=True)
class Case:
    """`tries` strategies, each the benchmark plus noise, of which the one with the best Sharpe ratio is judged."""

    tries: int
    against_cash: bool = False
    level: bool = False  # the noise is paid for, so that every true Sharpe ratio is exactly the benchmark's
    edge: float = 0.0  # the yearly Sharpe ratio of the first try's noise
    shared: float = 0.0  # the share of the noise's variance that all tries have in common
    skewed: bool = False
    stored: bool = True
    years: int = 7


CASES = {
    "Best of 100, each the benchmark plus noise": Case(100),
    "Best of 100, each with exactly the benchmark's Sharpe ratio": Case(100, level=True),
    "Best of 100 alike neutral books with no edge": Case(100, against_cash=True, shared=0.8),
    "Best of 20 neutral books with no edge, which gain often and lose much": Case(20, against_cash=True, skewed=True),
    "Best of 20 with no edge, the others' returns not stored": Case(20, against_cash=True, stored=False),
    "One try with exactly the benchmark's Sharpe ratio": Case(1, level=True),
    "A neutral book with a true Sharpe ratio of 1.67, alone": Case(1, against_cash=True, edge=1.67),
    "The same among 10 tries": Case(10, against_cash=True, edge=1.67),
    "A neutral book with a true Sharpe ratio of 1, alone": Case(1, against_cash=True, edge=1),
}


def claims_profit(case, seed):
    rng, days = np.random.default_rng(seed), case.years * YEAR
    # Volatility comes in spells, and tails are fat.
    spells = np.exp(0.3 * np.convolve(rng.normal(size=days + 49), np.full(50, 50**-0.5), "valid") - 0.09)[:, None]
    shape = (days, case.tries + 2)
    shocks = spells * (1 - rng.exponential(size=shape) if case.skewed else rng.standard_t(5, shape) * 0.6**0.5)
    noise = 0.005 * (case.shared**0.5 * shocks[:, [1]] + (1 - case.shared) ** 0.5 * shocks[:, 2:])
    noise[:, 0] += 0.005 * case.edge / YEAR**0.5
    drift = 0.01 * 0.6 / YEAR**0.5
    benchmark = pd.Series(0.0 if case.against_cash else drift + 0.01 * shocks[:, 0], range(days))
    returns = pd.DataFrame(noise + case.level * drift * (1.25**0.5 - 1)).add(benchmark, axis=0)
    best = returns.pop((returns.mean() / returns.std()).idxmax())
    p_value = chance_of_lead(
        best,
        benchmark,
        returns if case.stored else None,
        trials=case.tries,
        block=DAY.block,
        fewest_dates=DAY.fewest_to_judge,
        seed=seed,
    )
    return p_value < PROFIT_LEVEL


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--markets", type=int, default=400)
    parser.add_argument("--only", default="", help="rows whose title matches this pattern")
    options = parser.parse_args()
    print("| Returns | Markets | Profit claimed | 95% interval |\n|---|---|---|---|")
    for row, (title, case) in enumerate(CASES.items()):
        if re.search(options.only, title):
            claims = sum(claims_profit(case, row * 100_000 + market) for market in range(options.markets))
            low, high = binomtest(claims, options.markets).proportion_ci()
            rate = claims / options.markets
            print(f"| {title} | {options.markets} | {rate:.1%} | {low:.1%} to {high:.1%} |", flush=True)


if __name__ == "__main__":
    main()
