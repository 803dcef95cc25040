"""A whole market as one CSV file a symbol: the default study and the selection preset, backtested and run daily."""

import argparse
import sys
import tempfile
from functools import partial
from pathlib import Path

import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.csv

from benchmarks.measure import nextbar, stages

MEAN_BARS, FEWEST_BARS, DAYS_HELD_BACK = 3090, 60, 2
HEADERS = {"date": "Date", "open": "Open", "high": "High", "low": "Low", "close": "Close"}
HEADERS |= {"adj_close": "Adj Close", "volume": "Volume"}


def write_market(us350, folder, symbols):
    """Copies of the real stocks under other names, listed late at random, as Yahoo writes them. Less the last days.

    Returns each of those days, with each file's line for it.
    """
    bars = pd.read_parquet(us350).round(6)
    days = sorted(bars["date"].unique())[-DAYS_HELD_BACK:]
    stocks = [own[list(HEADERS)] for _, own in bars.groupby("symbol") if [*own["date"][-DAYS_HELD_BACK:]] == days]
    texts = []
    for stock in stocks:
        written = pa.BufferOutputStream()
        pyarrow.csv.write_csv(pa.Table.from_pandas(stock, preserve_index=False), written)
        texts.append(written.getvalue().to_pybytes().splitlines(keepends=True)[1:])
    folder.mkdir()
    lengths = np.random.default_rng(0).integers(FEWEST_BARS, 2 * MEAN_BARS - FEWEST_BARS, symbols)
    held_back, rows = {day: {} for day in days}, 0
    for number, length in enumerate(lengths):
        file = folder / f"S{number:04}.csv"
        lines = texts[number % len(texts)][-length:]
        for day in reversed(days):
            held_back[day][file] = lines.pop()
        file.write_bytes(b"".join([",".join(HEADERS.values()).encode() + b"\n", *lines]))
        rows += len(lines)
    print(f"{symbols:,} files, {rows:,} bars", flush=True)
    return held_back


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("us350", type=Path)
    parser.add_argument("--symbols", type=int, default=6700)
    parser.add_argument("--studies", default="default,selection")
    parser.add_argument("--python", default=sys.executable, help="one that has another release of nextbar")
    options = parser.parse_args()
    command = partial(nextbar, python=options.python)
    for study in options.studies.split(","):
        with tempfile.TemporaryDirectory() as scratch:
            held_back = write_market(options.us350, folder := Path(scratch, "market"), options.symbols)
            workspace = ["--workspace", Path(scratch, "workspace")]
            settings = ["--no-tune"] if study == "default" else ["--preset", study]
            run = command("run", "--file", folder, *settings, *workspace)
            print(f"| {study}: run | {run} | {stages(run)}", flush=True)
            print(f"| {study}: backtest | {command('backtest', *workspace)} |", flush=True)
            for number, (day, lines) in enumerate(held_back.items(), 1):
                for file, line in lines.items():
                    with file.open("ab") as end:
                        end.write(line)
                daily = command("daily", "--as-of", day, *workspace)
                print(f"| {study}: daily, day {number} | {daily} | {daily.output['message']}", flush=True)


if __name__ == "__main__":
    main()
