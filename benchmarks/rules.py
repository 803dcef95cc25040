"""How often a model is said to beat the best one-line rule: python -m benchmarks.rules [--markets N]"""

import argparse
import re
import string
import zlib

import numpy as np
import pandas as pd

from nextbar.data.market import MarketData
from nextbar.data.simulated import simulate_survivors
from nextbar.study.settings import Study
from nextbar.train.fit import fit_and_judge, threads
from nextbar.train.plan import Plan
from nextbar.train.prepare import prepare

COLUMNS = string.ascii_lowercase[:10]


def market(push, *, symbols=12, days=500, seed=0, columns="abc"):
    """Random walks, with `columns` of normal noise. `push(a, b, day)` moves the next session, in volatilities."""
    gap, session, *noise = np.random.default_rng(seed).standard_normal((2 + len(columns), symbols, days))
    session[:, 1:] += push(*noise[:2], np.arange(days))[:, :-1]
    close = 100 * np.exp(np.cumsum(0.004 * gap + 0.01 * session, axis=1))
    index = pd.MultiIndex.from_product(
        [[f"S{number:02}" for number in range(symbols)], pd.bdate_range("2020-01-01", periods=days, unit="ns")],
        names=["symbol", "date"],
    )
    values = {"open": close * np.exp(-0.01 * session), "close": close, **dict(zip(columns, noise, strict=True))}
    return pd.DataFrame({name: one.ravel() for name, one in values.items()}, index).reset_index()


def with_columns(push):
    return lambda seed: market(push, seed=seed, columns=COLUMNS), [f"column:{name}" for name in COLUMNS]


# By title: the market for a seed, and the features.
EDGES = {
    "none": with_columns(lambda a, b, day: 0 * a),
    "one feature, weak": with_columns(lambda a, b, day: 0.05 * a),
    "one feature, strong": with_columns(lambda a, b, day: 0.15 * a),
    "a step in one feature": with_columns(lambda a, b, day: 0.5 * np.sign(a)),
    "two features": with_columns(lambda a, b, day: 0.2 * (a - b)),
    "a weekly reversal among survivors": (
        lambda seed: simulate_survivors(20, 1200, edge="weekly", strength=0.05, seed=seed),
        ["return_5", "volatility", "liquidity", "long_run"],
    ),
}


def claims(plan, bars):
    with threads(1) as executor:
        comparison = fit_and_judge(prepare(MarketData(bars), plan, checked=False), executor).comparison
    return comparison.verdict.skill, comparison.best_rule.beaten


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--markets", type=int, default=40)
    parser.add_argument("--only", default="", help="rows whose label and edge match this pattern")
    options = parser.parse_args()
    print("| Label | Edge | Skill | Beats the rule |\n|---|---|---|---|")
    for label in ("beats_median", "direction"):
        for title, (make, features) in EDGES.items():
            if re.search(options.only, f"{label} {title}"):
                settings = {"label": label, "features": features, "models": "logistic, decision_tree"}
                plan, first = Plan.from_study(Study(**settings, folds=3, tune=False)), zlib.crc32(title.encode())
                skill, beaten = np.sum([claims(plan, make(first + one)) for one in range(options.markets)], axis=0)
                print(f"| {label} | {title} | {skill} | {beaten} |", flush=True)


if __name__ == "__main__":
    main()
