"""`nextbar up` end to end: real servers, a real worker and a real schedule."""

import json
import os
import signal
import socket
import subprocess
import sys
import uuid
import venv
from datetime import UTC, datetime, timedelta
from pathlib import Path

import httpx
import pandas as pd
import psutil
import psycopg2
import pytest
from mlflow import MlflowClient

from nextbar.services.processes import free_port
from tests.flows.user import BARS, QUICK, User, eventually

CHECKOUT = Path(__file__).parents[2]


@pytest.fixture(scope="session")
def wheel_python(tmp_path_factory):
    """A Python that has nextbar from its wheel alone, and borrows the other libraries."""
    folder = tmp_path_factory.mktemp("wheel")
    subprocess.run([sys.executable, "-m", "build", "--wheel", "--no-isolation", "-o", folder, CHECKOUT], check=True)
    venv.create(folder / "venv", symlinks=True)
    python = folder / "venv" / "bin" / "python"
    install = [sys.executable, "-m", "pip", "--python", python, "install", "--no-deps", "--no-index"]
    subprocess.run([*install, *folder.glob("*.whl")], check=True)
    (libraries,) = folder.glob("venv/lib/*/site-packages")
    (libraries / "borrowed.pth").write_text(str(Path(httpx.__file__).parents[1]))
    found = subprocess.check_output([python, "-c", "import nextbar; print(nextbar.__file__)"], cwd=folder, text=True)
    assert found.startswith(str(libraries))
    return python


@pytest.fixture
def postgres():
    """The settings that put Prefect and MLflow on two new PostgreSQL databases."""
    if not (server := os.environ.get("NEXTBAR_TEST_POSTGRES")):
        pytest.skip("NEXTBAR_TEST_POSTGRES names no PostgreSQL server; .ci/run starts one")
    prefect, mlflow = (f"{name}_{uuid.uuid4().hex}" for name in ("prefect", "mlflow"))
    connection = psycopg2.connect(f"postgresql://{server}/postgres")
    connection.autocommit = True
    for name in (prefect, mlflow):
        connection.cursor().execute(f"CREATE DATABASE {name}")
    connection.close()
    return {
        "PREFECT_SERVER_DATABASE_CONNECTION_URL": f"postgresql+asyncpg://{server}/{prefect}",
        "MLFLOW_TRACKING_URI": f"postgresql+psycopg2://{server}/{mlflow}",
    }


def test_from_the_checkout_on_sqlite(tmp_path):
    schedule_and_backtest(User(tmp_path / "workspace"), sys.executable, {})


def test_from_the_wheel_on_postgresql(tmp_path, postgres, wheel_python):
    schedule_and_backtest(User(tmp_path / "workspace"), wheel_python, postgres)
    assert not list(tmp_path.rglob("*.db"))


def schedule_and_backtest(user, python, env):
    env |= {"PREFECT_API_URL": None, "PREFECT_WORKER_QUERY_SECONDS": "1"}
    today = pd.Timestamp(datetime.now(UTC).date())
    BARS.assign(
        date=BARS["date"].map(dict(zip(BARS["date"][:700], pd.date_range(end=today, periods=700), strict=True)))
    ).to_csv(user.prices, index=False)
    prefect_port, mlflow_port = free_port(), free_port()
    up = user.start("up", "--prefect-port", prefect_port, "--mlflow-port", mlflow_port, python=python, env=env)
    try:
        printed = read_until(up, "Ready")
        assert f"http://127.0.0.1:{prefect_port}" in printed and f"http://127.0.0.1:{mlflow_port}" in printed
        second = user.start("up", python=python, env=env)
        assert "already running" in second.communicate()[1] and second.returncode == 2

        run = user.start(
            "run",
            "--file",
            user.prices,
            *QUICK,
            "--end",
            f"{today - timedelta(3):%F}",
            "--json",
            python=python,
            env=env,
        )
        output, errors = run.communicate()
        assert "View run" not in errors
        result = json.loads(output)
        assert result["tracking_uri"] == env.get("MLFLOW_TRACKING_URI", f"http://127.0.0.1:{mlflow_port}")
        study = user.workspace / "studies" / "prices" / "study.yaml"
        soon = datetime.now(UTC) + timedelta(seconds=90)
        study.write_text(study.read_text().replace("18:00:00", f"{soon:%H:%M}").replace("America/New_York", "UTC"))
        read_until(up, "Deployed")

        api = httpx.Client(base_url=f"http://127.0.0.1:{prefect_port}/api", trust_env=False, timeout=60)
        deployment = api.get("/deployments/name/nextbar-backtest/prices").json()
        form = deployment["parameter_openapi_schema"]["properties"]
        assert all(field["description"] for field in form.values())
        triggered = api.post(
            f"/deployments/{deployment['id']}/create_flow_run", json={"parameters": {"cost_bps": 12}}
        ).json()

        def ended():
            runs = api.post("/flow_runs/filter", json={"flow_runs": {"start_time": {"is_null_": False}}}).json()
            return len(runs) >= 3 and all(run["end_time"] for run in runs) and runs

        runs = eventually(ended, 300)
        assert {run["state_type"] for run in runs} == {"COMPLETED"}
        assert any(run["auto_scheduled"] for run in runs) and len(user.ledger()) >= 3
        mlflow = MlflowClient(f"http://127.0.0.1:{mlflow_port}")
        experiment = mlflow.get_experiment_by_name("prices").experiment_id
        (logged,) = mlflow.search_runs([experiment], f"tags.`nextbar.flow_run` = '{triggered['id']}'")
        assert logged.data.params["cost_bps"] == "12.0"

        children = psutil.Process(up.pid).children(recursive=True)
        listening = {c.laddr.ip for child in children for c in child.net_connections() if c.status == "LISTEN"}
        assert listening == {"127.0.0.1"}
        up.send_signal(signal.SIGINT)
        assert up.wait(60) == 0
        assert all(child.status() == psutil.STATUS_ZOMBIE for child in psutil.wait_procs(children, 5)[1])
    finally:
        up.kill()
        up.communicate()


def read_until(process, word):
    lines = []
    for line in process.stdout:
        lines.append(line)
        if word in line:
            return "".join(lines)
    pytest.fail(process.stderr.read())


def test_a_busy_port_is_named(tmp_path):
    with socket.create_server(("127.0.0.1", 0)) as taken:
        port = taken.getsockname()[1]
        up = User(tmp_path / "workspace").start("up", "--mlflow-port", port, "--prefect-port", free_port())
        assert f"Port {port} is busy" in up.communicate()[1] and up.returncode == 2
