"""The peak memory of the client, the scheduler and a worker on Dask, at one and ten times the symbols."""

import argparse
import tempfile
import threading
from contextlib import ExitStack
from pathlib import Path

from benchmarks.measure import nextbar, tree_gigabytes
from nextbar.data.simulated import simulate_market
from nextbar.services.processes import free_port, running

STUDY = ["--label", "beats_median", "--features", "all,selection", "--models", "logistic", "--no-tune"]
LOOPBACK = ["--host", "127.0.0.1", "--no-dashboard", "--dashboard-address", "127.0.0.1:0"]


def measured(symbols, days, folder):
    simulate_market(symbols, days).bars.to_parquet(file := folder / "bars.parquet")
    port, ended, peaks = free_port(), threading.Event(), {}
    address = f"tcp://127.0.0.1:{port}"
    commands = {
        "scheduler": ["distributed.cli.dask_scheduler", "--port", str(port), *LOOPBACK],
        "worker": ["distributed.cli.dask_worker", address, "--no-nanny", "--nthreads", "1", *LOOPBACK],
    }
    with ExitStack() as stack:
        servers = {name: stack.enter_context(running(name, words, folder, {})) for name, words in commands.items()}

        def watch():
            while not ended.wait(0.1):
                for name, server in servers.items():
                    peaks[name] = max(peaks.get(name, 0), tree_gigabytes(server.process.pid))

        threading.Thread(target=watch).start()
        stack.callback(ended.set)
        run = nextbar("run", "--file", file, *STUDY, "--runner", address, "--workspace", folder / "workspace")
    return f"| {symbols:,} × {days:,} | {run.gigabytes:.2f} | {peaks['scheduler']:.2f} | {peaks['worker']:.2f} |"


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--symbols", type=int, default=100)
    parser.add_argument("--days", type=int, default=3000)
    options = parser.parse_args()
    print("| Symbols × days | Client and Prefect, GB | Scheduler | Worker |\n|---|---|---|---|")
    for symbols in (options.symbols, 10 * options.symbols):
        with tempfile.TemporaryDirectory() as folder:
            print(measured(symbols, options.days, Path(folder)), flush=True)


if __name__ == "__main__":
    main()
