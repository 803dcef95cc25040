"""A user of nextbar, for tests that go through the command line."""

import json
import os
import subprocess
import sys
import time
from dataclasses import dataclass
from pathlib import Path

from click.testing import CliRunner
from mlflow import MlflowClient
from prefect import get_client

from nextbar.cli import main
from nextbar.data.simulated import simulate_market
from nextbar.tracking.ledger import Ledger

PRICE_DECIMALS = dict.fromkeys(["open", "high", "low", "close"], 4)
BARS = simulate_market(3, 700, edge="linear", strength=0.3, seed=7).bars.round(PRICE_DECIMALS)
DAYS = [f"{day:%F}" for day in BARS["date"].unique()]
TRAINED_TO = 650
QUICK = ["--models", "logistic", "--no-tune", "--folds", "2"]


@dataclass
class User:
    workspace: Path | str  # a folder, or a shared workspace's URL
    folder: Path | None = None

    def __post_init__(self):
        self.folder = self.folder or self.workspace.parent

    def invoke(self, *arguments):
        return CliRunner().invoke(
            main, [*map(str, arguments), "--workspace", str(self.workspace)], catch_exceptions=False
        )

    def __call__(self, *arguments):
        result = self.invoke(*arguments, "--json")
        assert result.exit_code == 0, result.stderr
        return json.loads(result.stdout)

    def refused(self, *arguments, code=2):
        """The one message of a command that must fail."""
        result = self.invoke(*arguments)
        assert result.exit_code == code, result.stderr
        assert "Traceback" not in result.stderr and "Unexpected" not in result.stderr
        (message,) = [line for line in result.stderr.splitlines() if line.startswith("Error: ")]
        return message

    def start(self, *arguments, python=sys.executable, prelude="", env=None):
        """The command in a process of its own, after the Python statements in `prelude`."""
        code = f"{prelude}\nfrom nextbar.cli import main\nmain()"
        return subprocess.Popen(
            [python, "-c", code, *map(str, arguments), "--workspace", str(self.workspace)],
            stdout=subprocess.PIPE,
            stderr=subprocess.PIPE,
            text=True,
            cwd=self.folder,
            env={name: value for name, value in (os.environ | (env or {})).items() if value is not None},
        )

    @property
    def prices(self):
        return self.folder / "prices.csv"

    @property
    def mlflow(self):
        uri = f"sqlite:///{self.workspace}/mlflow.db"
        return MlflowClient(uri, uri)

    def runs(self, condition=""):
        return self.mlflow.search_runs([one.experiment_id for one in self.mlflow.search_experiments()], condition)

    def aliases(self, name="prices"):
        return {alias: int(number) for alias, number in self.mlflow.get_registered_model(name).aliases.items()}

    def ledger(self, name="prices"):
        return Ledger(self.workspace / "studies" / name).entries()

    def flow_states(self):
        """Of this workspace's flow runs, oldest first."""
        with get_client(sync_client=True) as client:
            runs = client.read_flow_runs(sort="START_TIME_DESC")
        return [run.state.type.value for run in runs[::-1] if run.parameters.get("workspace") == str(self.workspace)]


def eventually(probe, seconds=120):
    deadline = time.monotonic() + seconds
    while not (found := probe()):
        assert time.monotonic() < deadline, "it never happened"
        time.sleep(0.3)
    return found


def events(name, study):
    """The messages of a study's Prefect events, once there are some."""
    wanted = {"event": {"name": [f"nextbar.{name}"]}, "resource": {"id": [f"nextbar.study.{study}"]}}
    with get_client(sync_client=True) as client:
        found = eventually(lambda: client.request("POST", "/events/filter", json={"filter": wanted}).json()["events"])
    return [event["payload"]["message"] for event in found]
