"""A whole market as one CSV file a symbol: the default study, the selection preset, its backtest and their next day."""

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

MEAN_BARS, FEWEST_BARS = 3090, 60
HEADERS = {"date": "Date", "open": "Open", "high": "High", "low": "Low", "close": "Close"}
HEADERS |= {"adj_close": "Adj Close", "volume": "Volume"}


def write_market(us350, folder, symbols):
    """Copies of the real stocks under other names, listed late at random, as Yahoo writes them. Less the last day.

    Returns that day, and each file's line for it.
    """
    bars = pd.read_parquet(us350).round(6)
    last = bars["date"].max()
    stocks = [own[list(HEADERS)] for _, own in bars.groupby("symbol") if own["date"].iloc[-1] == last]
    texts = []
    for stock in stocks:
        written = pa.BufferOutputStream()
        pyarrow.csv.write_csv(pa.Table.from_pandas(stock, preserve_index=False), written)
        texts.append(written.getvalue().to_pybytes().splitlines(keepends=True)[1:])
    folder.mkdir()
    lengths = np.random.default_rng(0).integers(FEWEST_BARS, 2 * MEAN_BARS - FEWEST_BARS, symbols)
    held_back, rows = {}, 0
    for number, length in enumerate(lengths):
        file = folder / f"S{number:04}.csv"
        *lines, held_back[file] = texts[number % len(texts)][-length:]
        file.write_bytes(b"".join([",".join(HEADERS.values()).encode() + b"\n", *lines]))
        rows += len(lines)
    print(f"{symbols:,} files, {rows:,} bars", flush=True)
    return last, held_back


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
            last, held_back = write_market(options.us350, folder := Path(scratch, "market"), options.symbols)
            workspace = ["--workspace", Path(scratch, "workspace")]
            settings = ["--no-tune"] if study == "default" else ["--preset", study]
            run = command("run", "--file", folder, *settings, *workspace)
            print(f"| {study}: run | {run} | {stages(run)}", flush=True)
            print(f"| {study}: backtest | {command('backtest', *workspace)} |", flush=True)
            for file, line in held_back.items():
                with file.open("ab") as end:
                    end.write(line)
            day = command("daily", "--as-of", last, *workspace)
            print(f"| {study}: daily, each file a bar longer | {day} | {day.output['message']}", flush=True)


if __name__ == "__main__":
    main()
