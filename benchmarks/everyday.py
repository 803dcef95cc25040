"""The everyday commands on a study of 20 symbols, in a new workspace, beside an earlier release."""

import argparse
import statistics
import sys
import tempfile
import time
from pathlib import Path

from benchmarks.measure import WARM_SECONDS, nextbar, reference_bars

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
    options = parser.parse_args()
    bars = reference_bars(options.us350)
    current = bars.loc[bars["date"] == bars["date"].max(), "symbol"]
    bars = bars[bars["symbol"].isin(sorted(current)[:SYMBOLS])]
    sides = {"nextbar": (sys.executable, True), "With no warm process": (sys.executable, False)}
    sides |= {"The earlier release": (options.release_python, False)} if options.release_python else {}
    rounds = {side: [] for side in sides}
    for _ in range(options.rounds):
        for side, (python, warm) in sides.items():
            with tempfile.TemporaryDirectory() as scratch:
                rounds[side].append(one_round(python, warm, bars, Path(scratch)))
            time.sleep(warm * (WARM_SECONDS + 2))  # So that every round has to load the libraries.
    print(f"| Median seconds | {' | '.join(COMMANDS)} | All | All, by round |")
    for side, timings in rounds.items():
        medians = " | ".join(f"{statistics.median(command):.1f}" for command in zip(*timings, strict=True))
        totals = [sum(timing) for timing in timings]
        print(f"| {side} | {medians} | {statistics.median(totals):.1f} | {', '.join(f'{one:.1f}' for one in totals)} |")


if __name__ == "__main__":
    main()
