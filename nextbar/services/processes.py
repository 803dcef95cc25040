"""Starts servers as subprocesses, waits until they answer, and stops them. Among them is the Prefect server."""

import os
import signal
import sqlite3
import subprocess
import sys
import time
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import closing, contextmanager, suppress
from dataclasses import dataclass
from http.client import HTTPConnection, HTTPException
from pathlib import Path

from filelock import FileLock

from nextbar.errors import NextbarError, unsupported
from nextbar.output import progress
from nextbar.study.ports import HOST, free_port
from nextbar.study.workspace import Workspace

START_SECONDS, STOP_SECONDS = 300, 10
_MOST_LOG_BYTES = 5_000_000


@dataclass(frozen=True)
class Service:
    title: str
    process: subprocess.Popen[bytes]
    log: Path

    def require_alive(self) -> None:
        if self.process.poll() is not None:
            last = self.log.read_text(errors="replace").strip().rpartition("\n")[2]
            raise NextbarError(f"{self.title} stopped: {last[:300] or 'it gave no reason'}. Its log is {self.log}.")

    def await_health(self, port: int, path: str) -> None:
        deadline = time.monotonic() + START_SECONDS
        while not _answers(port, path):
            self.require_alive()
            if time.monotonic() > deadline:
                raise NextbarError(f"{self.title} did not start in {START_SECONDS} s. Its log is {self.log}.")
            time.sleep(0.05)


def _answers(port: int, path: str) -> bool:
    with suppress(OSError, HTTPException), closing(HTTPConnection(HOST, port, timeout=5)) as connection:
        connection.request("GET", path)
        return connection.getresponse().status == 200
    return False


@contextmanager
def running(title: str, arguments: Sequence[str], logs: Path, env: Mapping[str, str]) -> Iterator[Service]:
    """Run `python -m ARGUMENTS` until the block ends, with its output in a file in `logs`."""
    logs.mkdir(parents=True, exist_ok=True)
    log = logs / f"{title.lower().removeprefix('the ').replace(' ', '-')}.log"
    with log.open("wb" if log.exists() and log.stat().st_size > _MOST_LOG_BYTES else "ab") as output:
        # A separate process group keeps Ctrl-C from the server, which must still record the interrupted run.
        process = subprocess.Popen(
            [sys.executable, "-m", "nextbar.services.child", *arguments],
            stdin=subprocess.PIPE,
            stdout=output,
            stderr=output,
            cwd=logs,
            env={**os.environ, **env},
            start_new_session=True,
        )
    try:
        yield Service(title, process, log)
    finally:
        with suppress(ProcessLookupError, PermissionError, subprocess.TimeoutExpired):
            os.killpg(process.pid, signal.SIGTERM)
            process.wait(STOP_SECONDS)
        with suppress(ProcessLookupError, PermissionError):
            os.killpg(process.pid, signal.SIGKILL)
        process.communicate()


def run_to_end(title: str, arguments: Sequence[str], logs: Path, env: Mapping[str, str]) -> None:
    with running(title, arguments, logs, env) as command:
        if command.process.wait():
            command.require_alive()


def client_environment(workspace: Workspace, port: int) -> dict[str, str]:
    return {"PREFECT_HOME": str(workspace.root / "prefect"), "PREFECT_API_URL": f"http://{HOST}:{port}/api"}


@contextmanager
def prefect_server(workspace: Workspace, port: int, *, full: bool) -> Iterator[Callable[[], Service]]:
    """Start a server, and yield a function that waits until it answers. Only a `full` one has a UI and schedules."""
    home = workspace.root / "prefect"
    home.mkdir(exist_ok=True)
    migrated = home / "migrated"
    env = client_environment(workspace, port) | {"PREFECT__SERVER_FINAL": "1"}
    if full:
        env |= {"PREFECT_UI_API_URL": "/api", "PREFECT_UI_STATIC_DIRECTORY": str(workspace.cache / "prefect-ui")}
        env |= {"PREFECT_SERVER_UI_SHOW_PROMOTIONAL_CONTENT": "false"}
    else:
        env |= {"PREFECT__SERVER_EPHEMERAL": "1", "PREFECT_API_BLOCKS_REGISTER_ON_START": "false"}
    arguments = ["uvicorn", "--factory", "prefect.server.api.server:create_app", "--host", HOST, "--port", str(port)]
    arguments += ["--log-level", "warning", "--timeout-graceful-shutdown", "2"]

    # Two starts at once would race on the migrations.
    with FileLock(home / "start.lock") as lock:
        if not migrated.exists():
            # The first start never finished, so any database is empty and may be half created.
            for part in home.glob("prefect.db*"):
                part.unlink()
        env |= bound_history(home / "prefect.db")
        with running("The Prefect server", arguments, workspace.root / "logs", env) as server:

            def ready() -> Service:
                server.await_health(port, "/api/health")
                migrated.touch()
                lock.release()
                return server

            yield ready


@contextmanager
def prefect_api(workspace: Workspace) -> Iterator[Callable[[], object]]:
    """Point this process at the user's Prefect server, `nextbar up`'s, or a new one. Call before importing Prefect.

    Yields a function that waits for the server, so that the caller can import its libraries meanwhile.
    """
    if os.environ.get("PREFECT_API_URL"):
        yield lambda: None
    elif url := workspace.servers().get("prefect"):
        os.environ.update(PREFECT_HOME=str(workspace.root / "prefect"), PREFECT_API_URL=url)
        yield lambda: None
    else:
        port = free_port()
        with prefect_server(workspace, port, full=False) as ready:
            os.environ.update(client_environment(workspace, port))
            yield ready


RUN_DAYS, EVENT_DAYS = 90, 7  # Prefect's own defaults
_VACUUM_SETTING = "PREFECT_SERVER_SERVICES_DB_VACUUM_ENABLED"
_RETENTION = {
    "flow_run": ("end_time", RUN_DAYS),
    "log": ("timestamp", RUN_DAYS),
    "artifact": ("created", RUN_DAYS),
    "artifact_collection": ("updated", RUN_DAYS),
    "events": ("occurred", EVENT_DAYS),
    "event_resources": ("occurred", EVENT_DAYS),
}


def bound_history(database: Path) -> dict[str, str]:
    """Delete old runs from Prefect's database, and return the settings that make a long-running server do the same.

    MLflow and the ledger are the lasting record. A user's own database or retention settings are left alone.
    """
    if any(name.endswith("DATABASE_CONNECTION_URL") or "_DB_VACUUM_" in name for name in os.environ):
        return {}
    # Prefect's own clean-up runs only in a long-running server, and its API cannot delete logs or events.
    try:
        with closing(sqlite3.connect(f"{database.as_uri()}?mode=rw", uri=True)) as connection, connection:
            connection.execute("PRAGMA foreign_keys = ON")
            for table, (column, days) in _RETENTION.items():
                connection.execute(f"DELETE FROM {table} WHERE {column} < datetime('now', '-{days} days')")
    except sqlite3.Error as error:
        # Other errors mean that there is no database yet, or that another server is writing: a later start will do.
        if error.sqlite_errorcode == sqlite3.SQLITE_ERROR:
            progress.warn(f"Old flow runs are not deleted. {unsupported('prefect', f'its history ({error})')}")
    return {_VACUUM_SETTING: "events,flow_runs"}
