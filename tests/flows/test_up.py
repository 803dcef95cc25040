"""`nextbar up` end to end: real servers, a real worker and a real schedule."""

import json
import re
import runpy
import signal
import socket
import subprocess
import sys
import threading
import time
import venv
from contextlib import contextmanager
from datetime import UTC, datetime, timedelta
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from pathlib import Path

import httpx
import pandas as pd
import psutil
import pytest
from mlflow import MlflowClient
from prefect.blocks.notifications import CustomWebhookNotificationBlock
from prefect.settings import PREFECT_API_URL, temporary_settings

from nextbar.services.processes import free_port
from nextbar.study.workspace import Workspace
from tests.flows.user import BARS, QUICK, User, eventually
from tests.team import new_database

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
    return {
        "PREFECT_SERVER_DATABASE_CONNECTION_URL": new_database().replace("://", "+asyncpg://"),
        "MLFLOW_TRACKING_URI": new_database().replace("://", "+psycopg2://"),
    }


@pytest.fixture
def endpoint():
    """The address of a local web hook, and the JSON that has been posted to it."""
    received = []

    class Hook(BaseHTTPRequestHandler):
        def do_POST(self):
            received.append(json.loads(self.rfile.read(int(self.headers["Content-Length"]))))
            self.send_response(204)
            self.end_headers()

    with ThreadingHTTPServer(("127.0.0.1", 0), Hook) as server:
        threading.Thread(target=server.serve_forever, daemon=True).start()
        yield f"http://127.0.0.1:{server.server_port}", received
        server.shutdown()


def test_from_the_checkout_on_sqlite_and_after_a_kill_mid_run(tmp_path, endpoint):
    user, (url, received) = User(tmp_path / "workspace"), endpoint
    with up_and_scheduled(user, sys.executable, {}) as (up, api):
        notify(api, url)
        deployment = api.get("/deployments/name/nextbar-daily/prices").json()["id"]
        # As the first release deployed it.
        api.patch(f"/deployments/{deployment}", json={"concurrency_limit": 1}).raise_for_status()
        with Workspace.open(user.workspace).lock("prices"):
            stopped = api.post(f"/deployments/{deployment}/create_flow_run", json={}).json()["id"]
            eventually(lambda: api.get(f"/flow_runs/{stopped}").json()["state_type"] == "RUNNING", 300)
            stop(up, signal.SIGKILL)

    bars = pd.read_csv(user.prices)
    bars[bars["date"] < bars["date"].unique()[-7]].to_csv(user.prices, index=False)
    with started(user, sys.executable, {}) as (up, api, _):
        assert api.get(f"/flow_runs/{stopped}").json()["state_type"] == "CRASHED"
        assert api.get(f"/deployments/{deployment}").json()["global_concurrency_limit"] is None
        with Workspace.open(user.workspace).lock("prices"):
            killed = api.post(f"/deployments/{deployment}/create_flow_run", json={}).json()["id"]
            eventually(lambda: api.get(f"/flow_runs/{killed}").json()["state_type"] == "RUNNING", 300)
            kill_flow_run(up, killed)
            (crash,) = eventually(lambda: received, 120)
        assert crash["event"] == "prefect.flow-run.Crashed" and "nextbar-daily/prices crashed" in crash["text"]

        api.post(f"/deployments/{deployment}/create_flow_run", json={"parameters": {"retries": 1, "retry_minutes": 0}})

        def tries():
            runs = api.post("/flow_runs/filter", json={"sort": "START_TIME_ASC"}).json()
            runs = [run for run in runs if run["parameters"].get("retry_minutes") == 0]
            return len(runs) == 2 and all(run["end_time"] for run in runs) and runs

        ended = [(run["state_type"], run["parameters"]["retries"]) for run in eventually(tries, 400)]
        assert ended == [("COMPLETED", 1), ("COMPLETED", 0)]
        _, notice = eventually(lambda: len(received) >= 2 and received)
        assert notice["event"] == "nextbar.data.stale" and "The data is stale" in notice["text"]
        assert stop(up, signal.SIGINT) == 0


def test_from_the_wheel_on_postgresql(tmp_path, postgres, wheel_python):
    with up_and_scheduled(User(tmp_path / "workspace"), wheel_python, postgres) as (up, _):
        assert stop(up, signal.SIGINT) == 0
    assert not list(tmp_path.rglob("*.db"))


def kill_flow_run(up, run_id):
    (process,) = [
        child
        for child in psutil.Process(up.pid).children(recursive=True)
        if child.environ().get("PREFECT__FLOW_RUN_ID") == run_id and not child.children()
    ]
    process.kill()


def notify(api, url):
    """The automations of docs/servers.md, for crashes and for the data's events."""
    hook = CustomWebhookNotificationBlock(name="hook", url=url, json_data={"event": "{{subject}}", "text": "{{body}}"})
    with temporary_settings({PREFECT_API_URL: str(api.base_url).rstrip("/")}):
        runpy.run_path(CHECKOUT / "examples" / "notify.py")["notify"](hook, "nextbar.data.*")


class Patient(httpx.HTTPTransport):
    """Prefect answers 503 while SQLite is busy, and its own client then asks again."""

    def handle_request(self, request):
        for _ in range(20):
            if (response := super().handle_request(request)).status_code != 503:
                break
            response.read()
            time.sleep(1)
        return response


@contextmanager
def started(user, python, env):
    prefect_port, mlflow_port = free_port(), free_port()
    ports = ["--prefect-port", prefect_port, "--mlflow-port", mlflow_port]
    up = user.start("up", *ports, python=python, env=env | {"PREFECT_API_URL": None})
    try:
        printed = read_until(up, "Ready")
        assert f"http://127.0.0.1:{prefect_port}" in printed and f"http://127.0.0.1:{mlflow_port}" in printed
        address = f"http://127.0.0.1:{prefect_port}/api"
        with httpx.Client(base_url=address, transport=Patient(), trust_env=False, timeout=60) as api:
            yield up, api, printed
    finally:
        up.kill()
        up.communicate()


def stop(up, number):
    """The exit code, once nothing that it started is alive, flow runs included."""
    children = psutil.Process(up.pid).children(recursive=True)
    up.send_signal(number)
    code = up.wait(60)
    assert all(child.status() == psutil.STATUS_ZOMBIE for child in psutil.wait_procs(children, 10)[1])
    return code


@contextmanager
def up_and_scheduled(user, python, env):
    """With a study that was made while it ran, whose cron has fired, and whose backtest was run from the UI."""
    env = env | {"PREFECT_API_URL": None}
    today = pd.Timestamp(datetime.now(UTC).date())
    BARS.assign(
        date=BARS["date"].map(dict(zip(BARS["date"][:700], pd.date_range(end=today, periods=700), strict=True)))
    ).to_csv(user.prices, index=False)
    with started(user, python, env) as (up, api, printed):
        mlflow_port = re.search(r"MLflow: +http://127.0.0.1:(\d+)", printed)[1]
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
        yield up, api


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
