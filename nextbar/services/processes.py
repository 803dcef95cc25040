"""Starts servers as subprocesses, waits until they answer, and stops them. Among them is the Prefect server."""

import os
import signal
import subprocess
import sys
import time
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import closing, contextmanager, suppress
from dataclasses import dataclass
from http.client import HTTPConnection, HTTPException
from pathlib import Path

from filelock import FileLock

from nextbar.errors import NextbarError
from nextbar.services import warm
from nextbar.services.prefect_database import bound_history, create_database, has_own_database, without_unused_services
from nextbar.study.ports import HOST, free_port
from nextbar.study.workspace import Workspace

START_SECONDS, STOP_SECONDS = 300, 10
_MOST_LOG_BYTES = 5_000_000
_FULL_APP, _ONE_COMMAND_APP = "prefect.server.api.server:create_app", "nextbar.services.prefect_app:application"


@dataclass(frozen=True)
class Service:
    title: str
    process: subprocess.Popen[bytes] | warm.Fork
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
        request = warm.Request(arguments, str(logs), {**os.environ, **env})
        fork = warm.fork_prefect(request, output.fileno()) if _ONE_COMMAND_APP in arguments else None
        # A separate process group keeps Ctrl-C from the server, which must still record the interrupted run.
        process = fork or subprocess.Popen(
            [sys.executable, "-m", "nextbar.services.child", *arguments],
            stdin=subprocess.PIPE,
            stdout=output,
            stderr=output,
            cwd=logs,
            env=request.environment,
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
        process.wait()
        if isinstance(process, subprocess.Popen):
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
    migrated, database = home / "migrated", home / "prefect.db"
    env = client_environment(workspace, port)
    if full:
        env |= {"PREFECT__SERVER_FINAL": "1"}
        env |= {"PREFECT_UI_API_URL": "/api", "PREFECT_UI_STATIC_DIRECTORY": str(workspace.cache / "prefect-ui")}
        env |= {"PREFECT_SERVER_UI_SHOW_PROMOTIONAL_CONTENT": "false"}
    else:
        env |= {"PREFECT__SERVER_EPHEMERAL": "1"}
        env |= dict.fromkeys(
            ("PREFECT_API_BLOCKS_REGISTER_ON_START", "PREFECT_MEMOIZE_BLOCK_AUTO_REGISTRATION"), "false"
        )
    arguments = ["uvicorn", "--factory", _FULL_APP if full else _ONE_COMMAND_APP, "--host", HOST, "--port", str(port)]
    arguments += ["--log-level", "warning", "--timeout-graceful-shutdown", "2"]

    # Two starts at once would race on the migrations.
    with FileLock(home / "start.lock") as lock:
        if not (has_own_database() or (migrated.exists() and database.exists())):
            # Until a first start has finished, any database is empty and may be half created.
            for part in home.glob("prefect.db*"):
                part.unlink()
            create_database(database)
        env |= bound_history(database) | ({} if full else without_unused_services(database))
        with running("The Prefect server", arguments, workspace.root / "logs", env) as server:

            def ready() -> Service:
                server.await_health(port, "/api/health")
                migrated.touch()
                lock.release()
                return server

            yield ready


@contextmanager
def prefect_api(workspace: Workspace) -> Iterator[Callable[[], object]]:
    """Point this process at the user's Prefect server, `nextbar up`'s, or a new one.

    Yields a function that waits for the server, so that the caller can import its libraries meanwhile.
    """
    if os.environ.get("PREFECT_API_URL"):
        yield lambda: None
    elif url := workspace.servers().get("prefect"):
        _configure_prefect({"PREFECT_HOME": str(workspace.root / "prefect"), "PREFECT_API_URL": url})
        yield lambda: None
    else:
        port = free_port()
        with prefect_server(workspace, port, full=False) as ready:
            _configure_prefect(client_environment(workspace, port))
            yield ready


def _configure_prefect(settings: Mapping[str, str]) -> None:
    os.environ.update(settings)
    # Prefect reads its settings on import, which in a fork of a warm process has happened already.
    if context := sys.modules.get("prefect.context"):
        context.refresh_global_settings_context()
