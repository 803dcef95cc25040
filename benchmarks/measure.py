"""Runs a command as a user would, and measures its whole tree of processes."""

import json
import os
import subprocess
import sys
import tempfile
import time
from contextlib import suppress
from dataclasses import dataclass

import pandas as pd
import psutil

WARM_SECONDS = 30


@dataclass(frozen=True)
class Measured:
    seconds: float
    gigabytes: float
    output: dict

    def __str__(self):
        return f"{self.seconds:.1f} s | {self.gigabytes:.2f} GB"


def tree_gigabytes(pid):
    """The resident memory of a process and its descendants. Shared pages count more than once."""
    total = 0
    with suppress(psutil.Error):
        for process in (root := psutil.Process(pid), *root.children(recursive=True)):
            with suppress(psutil.Error):
                total += process.memory_info().rss
    return total / 1e9


def measure(*command, warm=False):
    """The command must print one JSON object. Only with `warm` may it use a warm process, whose memory is not seen."""
    with tempfile.TemporaryFile() as output, tempfile.TemporaryFile() as errors:
        started, peak = time.perf_counter(), 0
        env = os.environ | {"NEXTBAR_WARM_SECONDS": str(WARM_SECONDS * warm)}
        process = subprocess.Popen([*map(str, command)], stdout=output, stderr=errors, env=env)
        while process.poll() is None:
            peak = max(peak, tree_gigabytes(process.pid))
            time.sleep(0.1)
        seconds = time.perf_counter() - started
        output.seek(0)
        errors.seek(0)
        if process.returncode:
            sys.exit(errors.read().decode())
        return Measured(seconds, peak, json.load(output))


def nextbar(*arguments, python=sys.executable, warm=False):
    # -P, so that an earlier release's Python does not find this checkout in the current folder.
    return measure(python, "-P", "-m", "nextbar", *arguments, "--json", warm=warm)


def reference_bars(us350):
    """The first 100 symbols, alphabetically, that start on 2000-01-03."""
    bars = pd.read_parquet(us350).astype({"symbol": str})
    first = bars.groupby("symbol")["date"].min()
    return bars[bars["symbol"].isin(sorted(first.index[pd.to_datetime(first) == "2000-01-03"])[:100])]


def stages(result):
    from mlflow import MlflowClient

    logged = MlflowClient(result.output["tracking_uri"]).get_run(result.output["run_id"]).data.metrics
    order = ("load", "prepare", "fit", "log", "register")
    seconds = {name: logged[f"seconds_{name}"] for name in order}
    seconds["start-up and shut-down"] = result.seconds - sum(seconds.values())
    return ", ".join(f"{name} {value:.1f}" for name, value in seconds.items())
