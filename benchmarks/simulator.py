"""Time `simulate` on real bars, and compare its equity with vectorbt's.

python -m benchmarks.simulator BARS.parquet [--vectorbt-python PATH]
"""

import argparse
import statistics
import subprocess
import sys
import tempfile
import timeit
from pathlib import Path

import numpy as np
import pandas as pd

from nextbar import read_bars, simulate
from nextbar.data.fills import FREE, tradable_prices

COST_BPS = 5
TOLERANCE = 1e-9


def random_weights(bars: pd.DataFrame) -> pd.DataFrame:
    """A new weight on every bar, some of them short. They leave cash over, because vectorbt does not borrow any."""
    draws = np.random.default_rng(0).uniform(-0.5, 1.0, len(bars)) / bars["symbol"].nunique()
    return bars.assign(weight=draws).pivot(index="date", columns="symbol", values="weight")


def time_simulate(bars: pd.DataFrame, repeats: int) -> None:
    weights = random_weights(bars)
    seconds = timeit.repeat(lambda: simulate(bars, weights, cost_bps=COST_BPS), number=1, repeat=repeats)
    print(
        f"simulate, {weights.shape[1]} symbols x {len(weights):,} dates: median {statistics.median(seconds):.2f} s "
        f"of {repeats} runs ({min(seconds):.2f} to {max(seconds):.2f})"
    )


def equity_by_vectorbt(bars: pd.DataFrame, weights: pd.DataFrame, cost_bps: float, python: Path) -> pd.Series:
    with tempfile.TemporaryDirectory() as folder:
        bars_path, weights_path, equity_path = (Path(folder, name) for name in ("bars", "weights", "equity"))
        bars.to_parquet(bars_path)
        weights.to_parquet(weights_path)
        script = Path(__file__).parent / "peers" / "vectorbt_equity.py"
        subprocess.run([python, script, bars_path, weights_path, str(cost_bps), equity_path], check=True)
        return pd.read_parquet(equity_path)["equity"]


def fills_at_every_open(bars: pd.DataFrame) -> pd.Series:
    """Marks the rows of symbols that have no stale open, and no bar that cannot be traded."""
    prices = tradable_prices(bars)
    return (prices["fill_at_open"] & (prices["open_block"] == FREE)).groupby(bars["symbol"]).transform("all")


def difference_from_vectorbt(bars: pd.DataFrame, python: Path) -> float:
    # vectorbt has one fill price a date, and drops an order that meets a missing bar where nextbar lets it wait.
    dates = pd.Index(bars["date"].unique()).sort_values()
    row = pd.Series(dates.get_indexer(bars["date"])).groupby(bars["symbol"])
    unbroken = row.transform("max") - row.transform("min") + 1 == row.transform("size")
    comparable = bars[unbroken & fills_at_every_open(bars)]
    weights = random_weights(comparable)
    theirs = equity_by_vectorbt(comparable, weights, COST_BPS, python)
    ours = simulate(comparable, weights, cost_bps=COST_BPS)
    difference = float((ours.equity / theirs - 1).abs().max(skipna=False))
    print(
        f"vectorbt, the {weights.shape[1]} symbols with no missing bar or stale open, {len(ours.trades):,} trades: "
        f"largest relative difference in equity {difference:.1e}"
    )
    return difference


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("bars", type=Path, help="a file of daily bars with open, close and adj_close")
    parser.add_argument("--vectorbt-python", type=Path, help="an interpreter that has vectorbt and pyarrow")
    parser.add_argument("--repeats", type=int, default=5)
    arguments = parser.parse_args()
    bars = read_bars(arguments.bars)
    time_simulate(bars, arguments.repeats)
    if arguments.vectorbt_python and not difference_from_vectorbt(bars, arguments.vectorbt_python) <= TOLERANCE:
        sys.exit(f"Equity differs from vectorbt's by more than {TOLERANCE}.")


if __name__ == "__main__":
    main()
