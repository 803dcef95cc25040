"""Starts a server as a subprocess, waits until it answers, and stops it."""

import os
import signal
import subprocess
import sys
import time
from collections.abc import Iterator, Mapping, Sequence
from contextlib import closing, contextmanager, suppress
from dataclasses import dataclass
from http.client import HTTPConnection, HTTPException
from pathlib import Path

from nextbar.errors import NextbarError
from nextbar.study.ports import HOST, free_port  # noqa: F401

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
