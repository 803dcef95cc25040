"""The workspace's Prefect server: for one command, or for as long as `nextbar up` runs."""

import os
import sqlite3
from collections.abc import Callable, Iterator
from contextlib import closing, contextmanager, suppress
from pathlib import Path

from filelock import FileLock

from nextbar.services.processes import Service, running
from nextbar.study.ports import HOST, free_port
from nextbar.study.workspace import Workspace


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
    # If another server is writing, leave the deletion to a later start.
    with suppress(sqlite3.Error), closing(sqlite3.connect(f"{database.as_uri()}?mode=rw", uri=True)) as connection:
        connection.execute("PRAGMA foreign_keys = ON")
        with connection:
            for table, (column, days) in _RETENTION.items():
                connection.execute(f"DELETE FROM {table} WHERE {column} < datetime('now', '-{days} days')")
    return {_VACUUM_SETTING: "events,flow_runs"}
