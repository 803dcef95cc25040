"""The everyday commands on a study of 20 symbols, in a new workspace, beside an earlier release."""

import argparse
import os
import statistics
import sys
import tempfile
from pathlib import Path

from benchmarks.measure import nextbar, reference_bars

SYMBOLS = 20
COMMANDS = ("run", "backtest", "daily", "status")


def one_round(python, warm, bars, folder):
    """Seconds for each command. For `daily`, the file has grown by a bar."""
    file, last = folder / "bars.csv", bars["date"].max()

    def seconds(*arguments):
        return nextbar(*arguments, "--workspace", folder / "workspace", python=python, warm=warm).seconds

    bars[bars["date"] < last].to_csv(file, index=False)
    run, backtest = seconds("run", "--file", file, "--models", "logistic"), seconds("backtest")
    bars.to_csv(file, index=False)
    return run, backtest, seconds("daily", "--as-of", last), seconds("status")


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("us350", type=Path)
    parser.add_argument("--release-python", help="a Python that has an earlier nextbar")
    parser.add_argument("--rounds", type=int, default=3)
    parser.add_argument("--cold-too", action="store_true", help="also time nextbar with no warm process")
    options = parser.parse_args()
    bars = reference_bars(options.us350)
    current = bars.loc[bars["date"] == bars["date"].max(), "symbol"]
    bars = bars[bars["symbol"].isin(sorted(current)[:SYMBOLS])]
    sides = {"nextbar": (sys.executable, True)}
    sides |= {"With no warm process": (sys.executable, False)} if options.cold_too else {}
    sides |= {"The earlier release": (options.release_python, False)} if options.release_python else {}
    rounds = {side: [] for side in sides}
    for _ in range(options.rounds):
        for side, (python, warm) in sides.items():
            with tempfile.TemporaryDirectory() as scratch:
                os.environ["BENCHMARK_ROUND"] = scratch  # New variables, so that every round loads the libraries.
                rounds[side].append(one_round(python, warm, bars, Path(scratch)))
    print(f"| Median seconds | {' | '.join(COMMANDS)} | All | All, by round |")
    for side, timings in rounds.items():
        medians = " | ".join(f"{statistics.median(command):.1f}" for command in zip(*timings, strict=True))
        totals = [sum(timing) for timing in timings]
        print(f"| {side} | {medians} | {statistics.median(totals):.1f} | {', '.join(f'{one:.1f}' for one in totals)} |")


if __name__ == "__main__":
    main()
