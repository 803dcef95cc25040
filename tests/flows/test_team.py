"""A shared workspace on real servers: PostgreSQL, S3, MLflow, and a work pool whose runs each get an empty disk."""

import json
import shutil
import signal
import sys

import fsspec
import pandas as pd
import pytest
from mlflow import MlflowClient
from prefect import get_client
from prefect.client.schemas.actions import WorkPoolCreate
from prefect.workers.process import ProcessWorker

from nextbar.services.processes import running
from nextbar.study.workspace import Workspace
from nextbar.tracking.ledger import Ledger
from tests.flows.user import BARS, DAYS, QUICK, TRAINED_TO, User, events, eventually
from tests.team import mlflow_server, new_database

PASSWORD = "correct-horse-battery"  # The test server trusts every client.
SIGNALS = "from own_spans import SPAN\n\ndef move(bars):\n    return bars['close'].pct_change(SPAN)\n"
FORECAST = ["date", "symbol", "probability", "outcome", "model_version"]


@pytest.fixture(scope="session")
def tracking(tmp_path_factory):
    with mlflow_server(tmp_path_factory.mktemp("mlflow")) as address:
        yield address


@pytest.fixture
def member(tmp_path, prefect, monkeypatch):
    """A user whose workspace is a URL with a password. `nextbar init` has not been run."""
    monkeypatch.setenv("NEXTBAR_USER", "first")
    return User(new_database().replace("@", f":{PASSWORD}@"), tmp_path)


def ledger_of(user, name):
    return Ledger.of(Workspace.open(user.workspace), name).entries()[FORECAST]


def write_study(folder, name, bars):
    folder.mkdir()
    (folder / "signals.py").write_text(SIGNALS)
    (folder / "own_spans.py").write_text("SPAN = 3")
    settings = {"name": name, "files": bars, "features": ["returns", "signals.py:move"], "models": "logistic"}
    settings |= {"tune": False, "folds": 2, "timezone": "Asia/Tokyo", "daily_at": "16:30"}
    (folder / "study.yaml").write_text(json.dumps(settings | {"trading": {"strategy": "long_short"}}))
    return folder / "study.yaml"


def test_workers_that_keep_nothing_give_a_folders_results(member, s3, tracking, tmp_path):
    with fsspec.open(bars := f"{s3}/bars.csv", "w") as file:
        BARS.to_csv(file, index=False)
    local, study = User(tmp_path / "local"), write_study(tmp_path / "code", "pooled", bars)
    member("init", "--storage", f"{s3}/workspace", "--tracking", tracking)
    for user in (local, member):
        user("run", "--study", study, "--end", DAYS[TRAINED_TO - 5])
    local("run", "--name", "pooled", "--end", DAYS[TRAINED_TO])
    local("daily", "--as-of", DAYS[TRAINED_TO + 1])
    local("daily", "--as-of", DAYS[TRAINED_TO + 4])
    traded, ordered = local("backtest"), local("orders", "--capital", 100_000)
    shutil.rmtree(study.parent)

    (launcher := tmp_path / "on-an-empty-disk").write_text(
        f'#!/bin/sh\nexport HOME="$(mktemp -d -p {tmp_path})"\nexport XDG_CACHE_HOME="$HOME" PREFECT_HOME="$HOME"\n'
        f'cd "$HOME" && exec {sys.executable} -m prefect.engine\n'
    )
    launcher.chmod(0o755)
    template = ProcessWorker.get_default_base_job_template()
    template["variables"]["properties"]["command"]["default"] = str(launcher)
    with get_client(sync_client=True) as client:
        client.create_work_pool(WorkPoolCreate(name="team", type="process", base_job_template=template))
        assert len(member("deploy", "--pool", "team")["deployments"]) == 5
        (schedule,) = client.read_deployment_by_name("nextbar-daily/pooled").schedules
        assert (schedule.schedule.cron, schedule.schedule.timezone) == ("30 16 * * *", "Asia/Tokyo")

        def on_the_pool(flow, **parameters):
            deployment = client.read_deployment_by_name(f"nextbar-{flow}/pooled")
            run = client.create_flow_run_from_deployment(deployment.id, parameters=parameters)
            state = eventually(lambda: (now := client.read_flow_run(run.id).state).is_final() and now, 300)
            assert state.is_completed(), state.message
            own = {"artifacts": {"flow_run_id": {"any_": [str(run.id)]}}}
            return "\n".join(one["data"] for one in client.request("POST", "/artifacts/filter", json=own).json())

        worker = ["prefect", "worker", "start", "--pool", "team"]
        with running("worker", worker, tmp_path, {"PREFECT_WORKER_QUERY_SECONDS": "1", "NEXTBAR_USER": "pool"}):
            on_the_pool("train", end=DAYS[TRAINED_TO])
            on_the_pool("daily", as_of=DAYS[TRAINED_TO + 1])
            on_the_pool("daily", as_of=DAYS[TRAINED_TO + 4])
            assert traded["verdict"]["sentence"] in on_the_pool("backtest")
            page = on_the_pool("orders", capital=100_000)
        stored = [client.request("POST", f"/{kind}/filter", json={}).text for kind in ("flow_runs", "deployments")]
        stored += [client.request("POST", f"/{kind}/filter", json={}).text for kind in ("logs", "artifacts", "events")]

    assert {order["side"] for order in ordered["orders"]} == {"buy", "sell"}
    for order in ordered["orders"]:
        assert f"| {order['symbol']} | {order['side']} | {order['shares']:,.0f} |" in page
    pd.testing.assert_frame_equal(ledger_of(member, "pooled"), ledger_of(local, "pooled"), check_exact=True)
    assert [run["user"] for run in member("runs")["runs"]] == ["pool", "first"]
    documents = Workspace.open(member.workspace).records
    stored += [str(documents.matching(pattern)) for pattern in ("*", "*/*", "*/*/*")]
    assert PASSWORD not in "".join(stored) and "3 forecasts from" in events("forecast.made", "pooled")[0]
    client = MlflowClient(tracking)
    (run, _) = client.search_runs([client.get_experiment_by_name("pooled").experiment_id], "params.name = 'pooled'")
    assert (run.info.user_id, run.data.tags["mlflow.source.name"]) == ("pool", "nextbar train")
    assert run.inputs.dataset_inputs[0].dataset.digest == run.data.params["data_hash"]


def test_init_brings_a_folders_record_along(user, member, s3):
    user("run", "--name", "prices", "--folds", 3, "--end", DAYS[TRAINED_TO])
    user("promote", 2)
    user("backtest", "--threshold", "0.5,0.52")
    user("daily", "--as-of", DAYS[TRAINED_TO + 1])
    # With a database for MLflow, the models must go to the storage, and not to this disk.
    database = new_database().replace("://", "+psycopg2://")
    assert member("init", "--storage", s3, "--tracking", database, "--from", user.workspace)["studies"] == ["prices"]
    assert "already" in member.refused("init", "--storage", s3, "--tracking", database, "--from", user.workspace)
    other = User(new_database(), member.folder)
    assert "Another workspace keeps its files" in other.refused("init", "--storage", s3, "--tracking", database)

    day, traded = (user("daily", "--as-of", DAYS[TRAINED_TO + 4]), user("backtest", "--cost-bps", 3))
    status, ledger = user("status"), ledger_of(user, "prices")
    shutil.rmtree(user.workspace)
    assert member("daily", "--as-of", DAYS[TRAINED_TO + 4])["forecasts"] == day["forecasts"]
    again = member("backtest", "--cost-bps", 3)
    assert (again["trials"], again["verdict"]) == (traded["trials"], traded["verdict"]) and again["trials"] >= 3
    assert member("status") == status
    pd.testing.assert_frame_equal(ledger_of(member, "prices"), ledger, check_exact=True)
    assert member("rollback")["champion"]["version"] == 1
    assert member("run", "--name", "prices", "--folds", 4, "--end", DAYS[TRAINED_TO])["verdict"]["tries"] == 3


def test_two_clients_lose_nothing_and_a_killed_one_frees_its_lock(member, s3, tracking, tmp_path):
    BARS.to_csv(member.prices, index=False)
    member("init", "--storage", s3, "--tracking", tracking)
    member("run", "--file", member.prices, "--name", "busy", *QUICK, "--end", DAYS[TRAINED_TO])
    space = Workspace.open(member.workspace)

    def elsewhere(who, *arguments, prelude=""):
        return member.start(
            *arguments, prelude=prelude, env={"NEXTBAR_USER": who, "XDG_CACHE_HOME": f"{tmp_path}/{who}"}
        )

    stall = "import nextbar.train.promote as p, time; p.register = lambda *_: time.sleep(600)"
    killed = elsewhere("killed", "run", "--name", "busy", "--folds", 5, "--end", DAYS[TRAINED_TO], prelude=stall)
    eventually(lambda: len(space.records.matching("research/*.json")) == 2)
    assert "is under way" in member.refused("prune", code=1)
    runs = [
        elsewhere(who, "run", "--name", "busy", "--folds", folds, "--end", DAYS[TRAINED_TO])
        for who, folds in (("second", 3), ("third", 4))
    ]
    killed.send_signal(signal.SIGKILL)
    killed.communicate()
    member("promote", 1)
    while any(run.poll() is None for run in runs):
        assert member.invoke("prune").exit_code in (0, 1)
    assert [(run.communicate()[1], run.returncode)[1] for run in runs] == [0, 0]

    member("prune")
    assert {run["user"] for run in member("runs")["runs"]} == {"first", "killed", "second", "third"}
    for version in (3, 2):
        member("promote", version)
        assert {one["model_version"] for one in member("daily", "--as-of", DAYS[TRAINED_TO + 1])["forecasts"]} == {
            version
        }
    assert member("backtest")["skill"]["tries"] == 4


def test_two_workspaces_on_one_server_keep_their_own_champions_and_deployments(
    tmp_path, prefect, tracking, monkeypatch
):
    users, results = [User(tmp_path / name / "workspace") for name in ("one", "two")], []
    monkeypatch.setenv("MLFLOW_TRACKING_URI", tracking)
    with get_client(sync_client=True) as client:
        client.create_work_pool(WorkPoolCreate(name="both", type="process"))
    for user, symbols in zip(users, (BARS["symbol"].unique()[:2], BARS["symbol"].unique()[1:]), strict=True):
        user.folder.mkdir()
        BARS[BARS["symbol"].isin(symbols)].to_csv(user.prices, index=False)
        results.append(user("run", "--file", user.prices, "--name", "same", *QUICK, "--end", DAYS[TRAINED_TO]))
        user("deploy", "--pool", "both")
    apart = f"same-{Workspace.open(users[1].workspace).id[:8]}"
    assert [one["model_uri"] for one in results] == ["models:/same/1", f"models:/{apart}/1"]
    with get_client(sync_client=True) as client:
        deployed = [client.read_deployment_by_name(f"nextbar-daily/{name}") for name in ("same", apart)]
    assert [one.parameters["workspace"] for one in deployed] == [str(user.workspace) for user in users]

    monkeypatch.delenv("MLFLOW_TRACKING_URI")
    first = users[0]
    assert first("daily", "--as-of", DAYS[TRAINED_TO + 1])["retrained"] is None
    assert not (first.workspace / "mlflow.db").exists()
    with monkeypatch.context() as patch:
        patch.setenv("MLFLOW_TRACKING_URI", f"sqlite:///{tmp_path}/stray.db")
        assert f"keeps its models in {tracking}" in first.refused("daily")

    shutil.copytree(first.workspace, copy := tmp_path / "copy")
    identity = Workspace.open(first.workspace).id
    assert Workspace.open(copy).id != identity and User(copy)("status")["champion"] is None
    moved = first.workspace.rename(tmp_path / "moved")
    assert Workspace.open(moved).id == identity

    (moved / "studies" / "same" / "ledger.sqlite").unlink()
    assert "its ledger is not in" in User(moved).refused("daily", "--as-of", DAYS[TRAINED_TO + 2])
    assert User(moved)("daily", "--as-of", DAYS[TRAINED_TO + 2], "--new-ledger")["added"] == 2
