"""Idle `nextbar up`, and a daily run for 100 symbols against it: python -m benchmarks.serving US350.parquet"""

import signal
import subprocess
import sys
import tempfile
import time
from pathlib import Path

from benchmarks.measure import nextbar, reference_bars, tree_gigabytes
from nextbar.services.processes import free_port


def main(us350):
    with tempfile.TemporaryDirectory() as scratch:
        bars = reference_bars(us350)
        bars.to_parquet(file := Path(scratch, "reference.parquet"))
        trained, *days = (f"{day:%F}" for day in sorted(bars["date"].unique())[-5:])
        workspace = ["--workspace", str(Path(scratch, "workspace"))]
        nextbar("run", "--file", file, "--models", "random_forest", "--no-tune", "--end", trained, *workspace)
        ports = ["--prefect-port", str(free_port()), "--mlflow-port", str(free_port())]
        with subprocess.Popen(
            [sys.executable, "-m", "nextbar", "up", *ports, *workspace], stdout=subprocess.PIPE
        ) as up:
            try:
                next(line for line in up.stdout if line.startswith(b"Ready"))
                time.sleep(30)
                print(f"| nextbar up, idle | {tree_gigabytes(up.pid):.2f} GB")
                for day in days:
                    result = nextbar("daily", "--as-of", day, *workspace)
                    print(f"| nextbar daily | {result} | {result.output['message']}")
                print(f"| nextbar up, idle after those | {tree_gigabytes(up.pid):.2f} GB")
            finally:
                up.send_signal(signal.SIGINT)


if __name__ == "__main__":
    main(sys.argv[1])
