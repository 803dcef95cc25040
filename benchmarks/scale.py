"""Whole runs in new workspaces: python -m benchmarks.scale demo | us350 PATH | growth"""

import sys
import tempfile
from pathlib import Path

from benchmarks.measure import nextbar, stages
from benchmarks.reference import JOB
from nextbar.data.simulated import simulate_market

DAYS_IN_24_YEARS = 6084


def run(title, *arguments):
    with tempfile.TemporaryDirectory() as workspace:
        result = nextbar("run", *arguments, "--workspace", workspace)
        print(f"| {title} | {result} | {stages(result)}\n{result.output['verdict']['sentence']}", flush=True)
        return result


def growth():
    results = []
    for symbols in (100, 1000):
        with tempfile.TemporaryDirectory() as scratch:
            simulate_market(symbols, DAYS_IN_24_YEARS).bars.to_parquet(file := Path(scratch, "simulated.parquet"))
            results.append(run(f"{symbols:,} simulated symbols", "--file", file, *JOB))
    small, large = results
    print(f"Time grew {large.seconds / small.seconds:.1f} times, and memory {large.gigabytes / small.gigabytes:.1f}.")


if __name__ == "__main__":
    match sys.argv[1:]:
        case ["demo"]:
            run("The demo, tuned", "--demo")
        case ["us350", path]:
            run("All of us350, tuned", "--file", path)
        case ["growth"]:
            growth()
        case _:
            sys.exit(__doc__)
