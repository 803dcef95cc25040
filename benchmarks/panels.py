"""Monthly panels of returns and characteristics: how often skill is claimed on them, and how long a large one takes."""

import argparse
import tempfile
from pathlib import Path

import numpy as np
import pandas as pd
from scipy.signal import lfilter

from benchmarks.measure import nextbar, stages
from benchmarks.selection_nulls import report
from nextbar.data.opening import open_market
from nextbar.data.sources import Frames, read_market
from nextbar.study.settings import Study
from nextbar.train.fit import fit_and_judge, threads
from nextbar.train.plan import Plan
from nextbar.train.prepare import prepare

FACTOR_STUDY = {"interval": "month", "label": "beats_median", "features": "rank:column:*", "tune": False}


def simulate_panel(symbols, months, *, characteristics=3, strength=0.0, seed=0):
    """Fair monthly returns, with slow characteristics. The first, `value`, adds `strength` volatilities a month later.

    Stocks differ in volatility, and those of like value move together, even at no strength.
    """
    rng, shape = np.random.default_rng(seed), (months, symbols)

    def slow():
        return lfilter([np.sqrt(1 - 0.9**2)], [1, -0.9], rng.standard_normal(shape), axis=0).astype(np.float32)

    columns = {"value": slow()} | {f"trait_{number}": slow() for number in range(1, characteristics)}
    known = np.vstack([np.zeros((1, symbols)), columns["value"][:-1]])
    market, of_value = rng.standard_normal((2, months, 1))
    shocks = 0.5 * market + (strength + 0.1 * of_value) * known + rng.standard_t(5, shape) * np.sqrt(3 / 5)
    returns = np.maximum(shocks * 0.08 * np.exp(rng.normal(0, 0.3, symbols)), -0.95)
    dates = pd.date_range(end="2024-12-31", periods=months, freq="BME", unit="ns")
    keys = {"date": dates.repeat(symbols), "symbol": np.tile([f"S{one:05d}" for one in range(symbols)], months)}
    return pd.DataFrame(keys | {name: values.ravel() for name, values in {"ret": returns, **columns}.items()})


def with_gaps_and_delistings(panel, seed):
    """One return in 200 is missing, and a third of the stocks end early, at random."""
    rng, (day, dates), (stock, names) = np.random.default_rng([seed, 1]), *map(pd.factorize, (panel.date, panel.symbol))
    last = np.where(rng.random(len(names)) < 1 / 3, rng.integers(24, len(dates), len(names)), len(dates))
    return panel.assign(ret=panel["ret"].mask(rng.random(len(panel)) < 0.005))[day <= last[stock]]


def p_value(plan, panel):
    data = open_market(plan.study, read=read_market(plan.study, plan.extra, frames=Frames(panel)))
    with threads(1) as executor:
        return fit_and_judge(prepare(data, plan, checked=False), executor).comparison.verdict.p_value


def error_rates(markets):
    print("| Returns | Market | Skill claimed | 95% interval | Median p |\n|---|---|---|---|---|")
    for period, strength in (("past", 0), ("next", 0), ("past", 0.06)):
        plan = Plan.from_study(Study(returns=f"ret,{period}", models="logistic,ridge", folds=2, **FACTOR_STUDY))
        p_values = []
        for seed in range(markets):
            panel = simulate_panel(50, 240, strength=strength, seed=seed + 1000 * (period == "next"))
            if period == "next":
                panel["ret"] = panel.groupby("symbol")["ret"].shift(-1)
            p_values.append(p_value(plan, with_gaps_and_delistings(panel, seed)))
        report(period, f"Strength {strength}", p_values)


def timed(symbols, months, characteristics):
    with tempfile.TemporaryDirectory() as folder:
        file = Path(folder, "panel.parquet")
        simulate_panel(symbols, months, characteristics=characteristics, strength=0.03).to_parquet(file)
        study = ("--preset", "selection", "--interval", "month", "--horizon", 1, "--features", "rank:column:*")
        run = nextbar("run", "--file", file, "--returns", "ret", *study, "--workspace", Path(folder, "workspace"))
        print(f"| {symbols:,} stocks × {months} months × {characteristics} characteristics | {run} | {stages(run)} |")


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--markets", type=int, help="measure error rates on this many markets a row, and time nothing")
    parser.add_argument("--symbols", type=int, default=10_000)
    parser.add_argument("--months", type=int, default=400)
    parser.add_argument("--characteristics", type=int, default=100)
    options = parser.parse_args()
    if options.markets:
        error_rates(options.markets)
    else:
        timed(options.symbols, options.months, options.characteristics)


if __name__ == "__main__":
    main()
