"""The everyday commands on a study of 20 symbols, in a new workspace, beside an earlier release."""

import argparse
import statistics
import sys
import tempfile
from pathlib import Path

from benchmarks.measure import measure, reference_bars

SYMBOLS = 20
COMMANDS = ("run", "backtest", "daily", "status")


def one_round(python, bars, folder):
    """Seconds for each command. For `daily`, the file has grown by a bar."""
    file, last = folder / "bars.csv", bars["date"].max()

    def seconds(*arguments):
        # -P, so that an earlier release's Python does not find this checkout in the current folder.
        return measure(python, "-P", "-m", "nextbar", *arguments, "--workspace", folder / "workspace", "--json").seconds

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
    pythons = {"nextbar": sys.executable} | (
        {"The earlier release": options.release_python} if options.release_python else {}
    )
    rounds = {side: [] for side in pythons}
    for _ in range(options.rounds):
        for side, python in pythons.items():
            with tempfile.TemporaryDirectory() as scratch:
                rounds[side].append(one_round(python, bars, Path(scratch)))
    print(f"| Median seconds | {' | '.join(COMMANDS)} | All | All, by round |")
    for side, timings in rounds.items():
        medians = " | ".join(f"{statistics.median(command):.1f}" for command in zip(*timings, strict=True))
        totals = [sum(timing) for timing in timings]
        print(f"| {side} | {medians} | {statistics.median(totals):.1f} | {', '.join(f'{one:.1f}' for one in totals)} |")


if __name__ == "__main__":
    main()
