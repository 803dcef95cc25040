"""What all commands share: common options, progress on stderr, error messages, exit codes and running a flow."""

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

from nextbar.cli.terminal import Result, TimeLeft, printable, progress_bar
from nextbar.errors import NextbarError
from nextbar.output.credentials import masked
from nextbar.output.failures import explained
from nextbar.output.libraries import quieten
from nextbar.output.progress import logger
from nextbar.services import warm

if TYPE_CHECKING:
    from nextbar.study.workspace import Workspace

INTERRUPTED = 130
MAY_FORK = object()  # as click's `obj`: this process exists only to run its command line
_QUIET_SECONDS = 5

workspace_option = click.option(
    "--workspace",
    metavar="DIR|URL",
    help="Where results are stored.  [default: NEXTBAR_WORKSPACE or ./nextbar-workspace]",
)
name_option = click.option("--name", help="The study's name. Not needed if the workspace has only one study.")


class _ProgressHandler(logging.Handler):
    """Prints progress to stderr. A count is a bar on a terminal, and a line every 5 seconds elsewhere."""

    def __init__(self) -> None:
        super().__init__()
        self._last_line, self._clock = time.monotonic(), TimeLeft()

    def emit(self, record: logging.LogRecord) -> None:
        text, counted = printable(masked(record.getMessage())), getattr(record, "counted", None)
        text += self._clock.after(*counted) if counted else ""
        if sys.stderr.isatty():
            text = f"{progress_bar(*counted[1:])} {text}" if counted else text
            text = click.style(text, fg="yellow") if record.levelno > logging.INFO else click.style(text, dim=True)
            click.echo(f"\r\x1b[K{text}", err=True, nl=not counted)
        elif not counted or time.monotonic() - self._last_line > _QUIET_SECONDS:
            click.echo(f"Note: {text}" if record.levelno > logging.INFO else text, err=True)
            self._last_line = time.monotonic()


@contextmanager
def reporting(as_json: bool = False) -> Iterator[None]:
    """Show progress, and turn any failure into one message and an exit code. NEXTBAR_DEBUG=1 shows everything."""
    debugging, handler, stdout = bool(os.environ.get("NEXTBAR_DEBUG")), _ProgressHandler(), sys.stdout
    logger.addHandler(handler)
    logger.setLevel(logging.DEBUG)
    logger.propagate = False
    # Imports make millions of long-lived objects, and collecting among them slows both start-up and exit.
    gc.set_threshold(100_000)
    if not warm.inherited_context:  # A fork ends without collecting.
        atexit.register(gc.freeze)
    # Bypass any company proxy for the local servers, which it cannot reach.
    os.environ["no_proxy"] = f"{os.environ.get('no_proxy') or os.environ.get('NO_PROXY') or 'localhost'},127.0.0.1"
    quieten()
    try:
        with redirect_stdout(sys.stderr), warnings.catch_warnings(action=None if debugging else "ignore"), explained():
            yield
    except (KeyboardInterrupt, Exception) as error:
        if debugging:
            raise
        message, code = _message_and_exit_code(error)
        message = masked(message)
        click.echo(("\r\x1b[K" if sys.stderr.isatty() else "") + f"Error: {printable(message)}", err=True)
        if as_json:
            click.echo(json.dumps({"error": message}), stdout)
        if code == INTERRUPTED:
            _abandon_fits(stdout)
        sys.exit(code)
    finally:
        logger.removeHandler(handler)


def _abandon_fits(stdout: TextIO) -> None:
    """Exit at once if models are still fitting, since Python would wait for them. Runs and servers are closed."""
    deadline = time.monotonic() + 1
    for thread in threading.enumerate():
        if thread.name.startswith("ThreadPoolExecutor") and not thread.daemon:
            thread.join(max(deadline - time.monotonic(), 0))
            if thread.is_alive():
                stdout.flush()
                os._exit(INTERRUPTED)


def _message_and_exit_code(error: BaseException) -> tuple[str, int]:
    if isinstance(error, KeyboardInterrupt):
        return "Interrupted. Stored results are intact, and the next run reuses the fits that finished.", INTERRUPTED
    if isinstance(error, NextbarError):
        return str(error), error.exit_code
    return f"Unexpected {type(error).__name__}: {error}. Set NEXTBAR_DEBUG=1 and run again to see where.", 1


def hand_over(context: click.Context, *, runs_flow: bool, may_start: bool = True) -> None:
    """Run the command line in a fork of a warm process, and exit. Returns if the command is to run here."""
    if context.obj is MAY_FORK and (fork := warm.fork_command(runs_flow=runs_flow, may_start=may_start)):
        warm.follow(fork)


def command(
    show: Callable[[Result], None], *, runs_flow: bool = False, **click_settings: Any
) -> Callable[[Callable[..., Result]], click.Command]:
    """Make a command of a function that returns a JSON object. `show` prints that object, unless --json is given."""

    def decorate(function: Callable[..., Result]) -> click.Command:
        @functools.wraps(function)
        def run(as_json: bool, **options: Any) -> None:
            with reporting(as_json):
                hand_over(click.get_current_context(), runs_flow=runs_flow)
                result = function(**options)
            if as_json:
                click.echo(json.dumps(result, allow_nan=False))
            else:
                show(result)
            if result.get("error"):
                sys.exit(2)

        json_option = click.Option(["--json", "as_json"], is_flag=True, help="Print one JSON object on stdout.")
        result_command = workspace_option(click.command(**click_settings)(run))
        result_command.params.append(json_option)
        return result_command

    return decorate


@contextmanager
def flow_runner(workspace: "Workspace", *, checks_data: bool = False) -> Iterator[Callable[..., Result]]:
    """Yield `run_flow(flow, **parameters)`, which runs a Prefect flow in this process.

    Import the flow inside the block, so that the libraries load while Prefect's server starts. With `checks_data`,
    Great Expectations loads during the wait too.
    """
    from nextbar.services.processes import prefect_api

    def run_flow(flow: Callable[..., Result], **parameters: Any) -> Result:
        from prefect.events.worker import EventsWorker
        from prefect.logging.handlers import APILogWorker

        from nextbar.tracking.server import tracking_uri

        # Creates or upgrades MLflow's database. A server is left to the flow, which records its failure.
        if not os.environ.get("MLFLOW_TRACKING_URI"):
            tracking_uri(workspace)
        if checks_data:
            import_module("nextbar.data.checks.validation").great_expectations()
        wait_for_server()
        try:
            return flow(workspace=workspace.location, **parameters)
        finally:
            # Prefect sends task states and logs in the background, and must finish before its server stops.
            for worker in (EventsWorker, APILogWorker):
                worker.drain_all(timeout=10)

    logger.info("Starting")
    with prefect_api(workspace) as wait_for_server:
        # Treat SIGTERM as Ctrl-C, so that runs are closed and servers stopped.
        previous = signal.signal(signal.SIGTERM, signal.default_int_handler)
        try:
            yield run_flow
        finally:
            signal.signal(signal.SIGTERM, previous)
