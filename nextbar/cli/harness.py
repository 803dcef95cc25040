"""What all commands share: their common options, a quiet terminal, exit codes and one JSON object on stdout."""

import atexit
import functools
import gc
import json
import logging
import os
import signal
import sys
import threading
import time
import warnings
from collections.abc import Callable, Iterator
from contextlib import contextmanager, redirect_stdout
from importlib import import_module
from typing import TYPE_CHECKING, Any, TextIO

import click

from nextbar.cli.terminal import Result, printable
from nextbar.errors import NextbarError
from nextbar.output.failures import explained
from nextbar.output.progress import logger

if TYPE_CHECKING:
    from nextbar.study.workspace import Workspace

INTERRUPTED = 130
_QUIET_SECONDS = 5

workspace_option = click.option(
    "--workspace",
    metavar="DIR",
    help="Where everything is stored.  [default: NEXTBAR_WORKSPACE or ./nextbar-workspace]",
)
name_option = click.option("--name", help="The study. It may be left out if the workspace has one.")


class _Terminal(logging.Handler):
    """Steps and warnings on stderr. Counts share one line on a terminal, and come every few seconds in a log."""

    def __init__(self) -> None:
        super().__init__()
        self._last_line = time.monotonic()

    def emit(self, record: logging.LogRecord) -> None:
        text, is_count = printable(record.getMessage()), record.levelno < logging.INFO
        if sys.stderr.isatty():
            text = click.style(text, fg="yellow") if record.levelno > logging.INFO else click.style(text, dim=True)
            click.echo(f"\r\x1b[K{text}", err=True, nl=not is_count)
        elif not is_count or time.monotonic() - self._last_line > _QUIET_SECONDS:
            click.echo(f"Note: {text}" if record.levelno > logging.INFO else text, err=True)
            self._last_line = time.monotonic()


@contextmanager
def reporting(as_json: bool = False) -> Iterator[None]:
    """Show progress, and turn any failure into one message and an exit code. NEXTBAR_DEBUG=1 shows everything."""
    debugging, handler, stdout = bool(os.environ.get("NEXTBAR_DEBUG")), _Terminal(), sys.stdout
    logger.addHandler(handler)
    logger.setLevel(logging.DEBUG)
    logger.propagate = False
    # Imports make millions of long-lived objects, and collecting among them slows both start-up and exit.
    gc.set_threshold(100_000)
    atexit.register(gc.freeze)
    # A company's proxy cannot reach this machine's own servers.
    os.environ["no_proxy"] = f"{os.environ.get('no_proxy') or os.environ.get('NO_PROXY') or 'localhost'},127.0.0.1"
    if not debugging:
        os.environ.setdefault("MLFLOW_LOGGING_LEVEL", "CRITICAL")
    try:
        with redirect_stdout(sys.stderr), warnings.catch_warnings(action=None if debugging else "ignore"), explained():
            yield
    except (KeyboardInterrupt, Exception) as error:
        if debugging:
            raise
        message, code = _describe(error)
        click.echo(("\r\x1b[K" if sys.stderr.isatty() else "") + f"Error: {printable(message)}", err=True)
        if as_json:
            click.echo(json.dumps({"error": message}), stdout)
        if code == INTERRUPTED:
            _abandon_fits(stdout)
        sys.exit(code)
    finally:
        logger.removeHandler(handler)


def _abandon_fits(stdout: TextIO) -> None:
    """Python would wait for their threads before exiting. The runs are closed and the servers stopped by now."""
    deadline = time.monotonic() + 1
    for thread in threading.enumerate():
        if thread.name.startswith("ThreadPoolExecutor") and not thread.daemon:
            thread.join(max(deadline - time.monotonic(), 0))
            if thread.is_alive():
                stdout.flush()
                os._exit(INTERRUPTED)


def _describe(error: BaseException) -> tuple[str, int]:
    if isinstance(error, KeyboardInterrupt):
        return "Interrupted. What was stored before is whole, and finished fits are kept for the next run.", INTERRUPTED
    if isinstance(error, NextbarError):
        return str(error), error.exit_code
    return f"Unexpected {type(error).__name__}: {error}. Set NEXTBAR_DEBUG=1 and run again to see where.", 1


def command(show: Callable[[Result], None], **click_settings: Any) -> Callable[[Callable[..., Result]], click.Command]:
    """Make a command of a function that returns a JSON object. `show` prints that object, unless --json is given."""

    def decorate(function: Callable[..., Result]) -> click.Command:
        @functools.wraps(function)
        def run(as_json: bool, **options: Any) -> None:
            with reporting(as_json):
                result = function(**options)
            if as_json:
                click.echo(json.dumps(result, allow_nan=False))
            else:
                show(result)
            if result.get("error"):
                sys.exit(2)

        json_option = click.Option(["--json", "as_json"], is_flag=True, help="Print one JSON object on stdout.")
        made = workspace_option(click.command(**click_settings)(run))
        made.params.append(json_option)
        return made

    return decorate


@contextmanager
def flow_runner(workspace: "Workspace", *, checks_data: bool = False) -> Iterator[Callable[..., Result]]:
    """Yield `run_flow(flow, **parameters)`, which runs a Prefect flow in this process.

    Import the flow inside the block: Prefect reads its server's address on import, and the libraries then load
    while that server starts. With `checks_data`, Great Expectations loads during the wait too.
    """
    from nextbar.services.prefect_server import prefect_api

    def run_flow(flow: Callable[..., Result], **parameters: Any) -> Result:
        from nextbar.tracking.store import tracking_uri

        tracking_uri(workspace)  # Creates or upgrades MLflow's database.
        if checks_data:
            import_module("great_expectations")
        wait_for_server()
        try:
            return flow(workspace=str(workspace.root), **parameters)
        finally:
            _deliver_records()

    if not os.environ.get("NEXTBAR_DEBUG"):
        os.environ.setdefault("PREFECT_LOGGING_HANDLERS_CONSOLE_LEVEL", "CRITICAL")
    logger.info("Starting")
    with prefect_api(workspace) as wait_for_server, _terminable():
        yield run_flow


@contextmanager
def _terminable() -> Iterator[None]:
    """SIGTERM unwinds as Ctrl-C does, so that runs are closed and servers stopped."""
    previous = signal.signal(signal.SIGTERM, signal.default_int_handler)
    try:
        yield
    finally:
        signal.signal(signal.SIGTERM, previous)


def _deliver_records() -> None:
    """Prefect sends task states and logs in the background, and must finish before its server stops."""
    from prefect.events.worker import EventsWorker
    from prefect.logging.handlers import APILogWorker

    for worker in (EventsWorker, APILogWorker):
        worker.drain_all(timeout=10)
