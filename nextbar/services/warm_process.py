"""A warm process: imports the libraries once, forks for each caller, and ends when it is idle or its code has changed.

It runs no command itself, so it holds no workspace, database, port or data. Each caller gets two forks: one does the
work, and the other reports how that ended, or kills it if the caller dies.
"""

import atexit
import gc
import os
import runpy
import select
import signal
import socket
import sys
import threading
import time
from collections.abc import Iterable
from contextlib import chdir, suppress
from importlib import import_module
from io import BufferedRandom, BufferedWriter, TextIOWrapper
from multiprocessing.connection import Connection
from pathlib import Path
from tempfile import TemporaryDirectory

from nextbar.output.libraries import quieten
from nextbar.services import warm

_MODULES = (
    *(f"nextbar.flows.{name}" for name in ("train", "experiment", "backtest", "daily")),
    *("nextbar.cli", "nextbar.live.orders", "nextbar.services.processes"),
    # These are otherwise imported on first use.
    *("arch.bootstrap", "prefect.flow_engine", "prefect.task_engine", "prefect.utilities.visualization"),
    *("mlflow.store.tracking.sqlalchemy_store", "mlflow.store.model_registry.sqlalchemy_store"),
)
_PATIENCE_SECONDS = 5  # for a caller that connects and says nothing


def serve(role: str, listener_fd: str, context: str) -> None:
    started, exit_codes = time.time_ns(), list[int]()
    atexit.register(_exit_without_unloading, exit_codes)  # Registered first, so that it runs last.
    gc.set_threshold(100_000)
    quieten()
    (_load_commands if role == "command" else _load_prefect_server)()
    # A fork has only the thread that made it, and would wait for ever for a lock that another one held.
    if threading.active_count() > 1:
        os._exit(1)
    gc.freeze()
    code = _Code(started)
    os.chdir("/")  # So that it keeps no disk from being unmounted.
    with socket.socket(fileno=int(listener_fd)) as listener:
        link = _fork_for_each_caller(listener, context, code)
    try:
        _run(role, context, _fork_under_watch(link))
    except SystemExit as end:
        exit_codes += [end.code] if isinstance(end.code, int) else []
        raise


def _exit_without_unloading(exit_codes: list[int]) -> None:
    """Python would spend half a second on taking the libraries apart. Plain files that were left open are flushed."""
    if exit_codes:
        files = [one for one in gc.get_objects() if type(one) in (TextIOWrapper, BufferedWriter, BufferedRandom)]
        for file in (*files, sys.stdout, sys.stderr):
            with suppress(OSError, ValueError):
                file.flush()
        os._exit(exit_codes[0])


def _load_commands() -> None:
    for module in _MODULES:
        import_module(module)
    import_module("nextbar.data.checks.validation").great_expectations()
    import_module("sqlalchemy.orm").configure_mappers()
    import_module("nextbar.tracking.database").known_revisions()


def _load_prefect_server() -> None:
    # In an empty home and folder: a workspace's server reads neither the user's profiles nor a project's settings.
    with TemporaryDirectory() as empty, chdir(empty):
        os.environ["PREFECT_HOME"] = empty
        for module in ("uvicorn", "aiosqlite", "alembic.command", "alembic.config"):
            import_module(module)
        import_module("nextbar.services.prefect_app").prepare()


class _Code:
    """The files that the process has imported, and the folders that packages are installed in."""

    def __init__(self, started: int) -> None:
        files = {getattr(module, "__dict__", {}).get("__file__") for module in list(sys.modules.values())}
        folders = {folder for folder in sys.path if folder.endswith("-packages")}
        self._paths = [Path(path).absolute() for path in files | folders if isinstance(path, str)]
        self._stamps = _stamps(self._paths)
        self._changed_while_loading = any(changed >= started for _, changed in self._stamps)

    @property
    def has_changed(self) -> bool:
        return self._changed_while_loading or _stamps(self._paths) != self._stamps


def _stamps(paths: Iterable[Path]) -> list[tuple[int, int]]:
    def stamp(path: Path) -> tuple[int, int]:
        try:
            found = path.stat()
        except OSError:
            return 0, 0
        # Not the modification time, which an installer or a copy may keep.
        return found.st_ino, found.st_ctime_ns

    return [stamp(path) for path in paths]


def _fork_for_each_caller(listener: socket.socket, context: str, code: _Code) -> socket.socket:
    """Returns only in a fork, with the link to its caller."""
    idle_seconds, last_busy = warm.idle_seconds(), time.monotonic()
    forks, is_first = set[int](), True
    while True:
        if select.select([listener], [], [], 1)[0]:
            link = listener.accept()[0]
            link.settimeout(_PATIENCE_SECONDS)
            with suppress(OSError):
                if warm.is_own_user(link):
                    # The first caller started this process, so the code is as new as if it had imported it itself.
                    if link.recv(len(context)) != context.encode() or (not is_first and code.has_changed):
                        listener.close()  # Before the link, so that the caller can start another at once.
                        os._exit(0)
                    if not (pid := os.fork()):
                        return link
                    forks.add(pid)
                    is_first = False
            link.close()
        if forks:
            last_busy = time.monotonic()
            forks = {pid for pid in forks if not os.waitpid(pid, os.WNOHANG)[0]}
        elif time.monotonic() - last_busy > idle_seconds:
            os._exit(0)


def _fork_under_watch(link: socket.socket) -> warm.Request:
    """Returns in a further fork, which has the caller's streams. This process watches both, and never returns."""
    try:
        link.settimeout(None)
        link.sendall(warm.ACCEPTED)
        streams = socket.recv_fds(link, 1, 3)[1]
        caller = Connection(link.detach())
        request: warm.Request = caller.recv()
    except (EOFError, OSError):  # The caller was interrupted while it waited.
        os._exit(0)
    if not (pid := os.fork()):
        os.setpgid(0, 0)
        caller.close()
        for number, stream in enumerate(streams):
            os.dup2(stream, number)
            os.close(stream)
        return request
    os.setpgid(pid, pid)  # In both processes, so that the group exists before either goes on.
    for stream in streams:
        os.close(stream)

    def kill_if_caller_dies() -> None:
        with suppress(OSError):
            caller.poll(None)
        os.killpg(pid, signal.SIGKILL)

    with suppress(OSError):
        caller.send(pid)
    threading.Thread(target=kill_if_caller_dies, daemon=True).start()
    code = os.waitstatus_to_exitcode(os.waitpid(pid, 0)[1])
    with suppress(OSError):
        caller.send(code)
    os._exit(0)


def _run(role: str, context: str, request: warm.Request) -> None:
    from prefect.context import refresh_global_settings_context

    warm.inherited_context = context
    os.chdir(request.folder)
    os.environ.update(request.environment)
    sys.argv = list(request.arguments)
    # The command that started the warm process may have ignored these. A caller that does so passes none on.
    signal.signal(signal.SIGINT, signal.default_int_handler)
    for number in (signal.SIGTERM, signal.SIGHUP, signal.SIGQUIT):
        signal.signal(number, signal.SIG_DFL)
    refresh_global_settings_context()
    if role == "command":
        import_module("numpy.random").seed()  # Forks would otherwise all draw the same numbers.
        import_module("nextbar.cli").main(sys.argv[1:], prog_name="nextbar")
    else:
        runpy.run_module(sys.argv[0], run_name="__main__", alter_sys=True)
