"""Time and peak memory of reading and checking a panel as CSV, and the same with ten times the rows.

python -m benchmarks.reading PANEL.parquet [--copies 1 10] [--rows N]
"""

import argparse
import multiprocessing
import resource
import sys
import tempfile
import time
from concurrent.futures import ProcessPoolExecutor
from pathlib import Path


def write_csv(panel: Path, target: Path, copies: int, rows: int | None) -> None:
    """Each further copy of the panel has its own symbols."""
    import pandas as pd
    import pyarrow as pa
    import pyarrow.csv

    bars = pd.read_parquet(panel).iloc[:rows]
    plain = pyarrow.csv.WriteOptions(include_header=False, quoting_style="none")
    with target.open("wb") as file:
        file.write(",".join(bars.columns).encode() + b"\n")
        for copy in range(copies):
            renamed = bars.assign(symbol=bars["symbol"] + (f"-{copy}" if copy else ""))
            pyarrow.csv.write_csv(pa.Table.from_pandas(renamed, preserve_index=False), file, plain)


def peak_gigabytes() -> float:
    return resource.getrusage(resource.RUSAGE_SELF).ru_maxrss * (1 if sys.platform == "darwin" else 1024) / 1e9


def measure(path: Path) -> dict[str, float]:
    """Imports count towards the step that needs them."""
    started = time.perf_counter()
    import nextbar

    bars = nextbar.read_bars(path)
    read, read_peak = time.perf_counter(), peak_gigabytes()
    findings = nextbar.check_bars(bars)
    checked = time.perf_counter()
    return {
        "rows": len(bars),
        "findings": len(findings),
        "file GB": path.stat().st_size / 1e9,
        "read s": read - started,
        "check s": checked - read,
        "total s": checked - started,
        "read peak GB": read_peak,
        "peak GB": peak_gigabytes(),
    }


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("panel", type=Path, help="a Parquet file of long bars, such as us350.parquet")
    parser.add_argument("--copies", type=int, nargs="+", default=[1, 10], help="sizes to measure, in panels")
    parser.add_argument("--rows", type=int, help="use only the panel's first rows")
    arguments = parser.parse_args()

    results = []
    # A new process for each step: a child inherits its parent's peak memory, so the parent must stay small.
    pool = ProcessPoolExecutor(1, multiprocessing.get_context("spawn"), max_tasks_per_child=1)
    with pool, tempfile.TemporaryDirectory() as folder:
        path = Path(folder) / "panel.csv"
        for copies in arguments.copies:
            pool.submit(write_csv, arguments.panel, path, copies, arguments.rows).result()
            results.append(pool.submit(measure, path).result())
            print(", ".join(f"{name} {round(value, 2):,}" for name, value in results[-1].items()), flush=True)
    for result in results[1:]:
        print(", ".join(f"{name} x{result[name] / results[0][name]:.1f}" for name in ("rows", "total s", "peak GB")))


if __name__ == "__main__":
    main()
