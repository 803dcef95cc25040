"""Asks for a fork of a warm process: one that has imported the libraries, which is most of a small command's time.

A user has two at most: one for commands, and one for their Prefect servers. `warm_process` is what they run.
This module is imported by every command, so it imports no large library.
"""

import hashlib
import math
import os
import signal
import socket
import struct
import subprocess
import sys
from collections.abc import Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass
from multiprocessing.connection import Connection
from pathlib import Path
from typing import Literal, NoReturn

from nextbar.errors import InputError
from nextbar.output.progress import say

Role = Literal["command", "prefect"]

IDLE_VARIABLE, IDLE_SECONDS, MOST_IDLE_SECONDS = "NEXTBAR_WARM_SECONDS", 180, 3600
ACCEPTED = b"+"
_SHELL_VARIABLES = ("_", "OLDPWD", "PWD", "SHLVL")  # These change from one command to the next.
_PATH_FLAGS = {"-E", "-I", "-P", "-s"}
_FORWARDED = (signal.SIGINT, signal.SIGTERM, signal.SIGHUP, signal.SIGQUIT)
_BOOT = "import sys; sys.path[:] = sys.argv[4:]; from nextbar.services.warm_process import serve; serve(*sys.argv[1:4])"
_ENVIRONMENT = dict(os.environ)  # as the shell gave it, before a command adds to it

inherited_context: str | None = None  # In a fork, the `context` of the command that asked for it.


@dataclass(frozen=True)
class Request:
    arguments: Sequence[str]
    folder: str
    environment: Mapping[str, str]


class Fork:
    """A process that a warm one made, with the methods of `subprocess.Popen`. It is killed if this process dies."""

    def __init__(self, link: socket.socket, request: Request, streams: Sequence[int]) -> None:
        socket.send_fds(link, [ACCEPTED], streams)
        self._link = Connection(link.detach())
        self._link.send(request)
        self.pid: int = self._link.recv()
        self._code: int | None = None

    def poll(self, timeout: float | None = 0) -> int | None:
        if self._code is None and self._link.poll(timeout):
            try:
                self._code = self._link.recv()
            except (EOFError, OSError):
                self._code = -signal.SIGKILL
            self._link.close()
        return self._code

    def wait(self, timeout: float | None = None) -> int:
        if (code := self.poll(timeout)) is None:
            raise subprocess.TimeoutExpired(str(self.pid), timeout or 0)
        return code


def idle_seconds() -> float:
    try:
        seconds = float(given := os.environ.get(IDLE_VARIABLE) or IDLE_SECONDS)
    except ValueError:
        seconds = math.nan
    if not 0 <= seconds <= MOST_IDLE_SECONDS:
        raise InputError(f"{IDLE_VARIABLE} is {given!r}. Give 0 to {MOST_IDLE_SECONDS} seconds, or unset it.")
    return seconds


def fork_command(*, runs_flow: bool, may_start: bool) -> Fork | None:
    """Run this process's command line in a fork. None if the command has to run here."""
    # Forking after macOS's system libraries have loaded is unsafe. A profiler or debugger must see the work.
    if sys.platform != "linux" or os.environ.get("NEXTBAR_DEBUG") or _flags() - _PATH_FLAGS or not idle_seconds():
        return None
    # Without /proc or local sockets, or with a closed stream, the command is only slower.
    with suppress(OSError, EOFError):
        request, context = Request(sys.argv, str(Path.cwd()), _ENVIRONMENT), _context()
        if not (link := _connect("command", context)):
            if not may_start:
                return None
            say("Loading the libraries")
            _connect("prefect", "stop")
            _start("command", context)
        if runs_flow and not os.environ.get("PREFECT_API_URL"):
            _start("prefect", context)
        if link := link or _connect("command", context):
            return Fork(link, request, (0, 1, 2))
    return None


def fork_prefect(request: Request, log: int) -> Fork | None:
    """Run the Prefect server of a command that is itself a fork. None if there is no warm process for it."""
    with suppress(OSError, EOFError), Path(os.devnull).open() as nothing:
        if inherited_context and (link := _connect("prefect", inherited_context)):
            return Fork(link, request, (nothing.fileno(), log, log))
    return None


def follow(fork: Fork) -> NoReturn:
    """Pass signals on to the fork, and end as it ends."""

    def forward(number: int, frame: object = None) -> None:
        with suppress(ProcessLookupError):
            os.killpg(fork.pid, number)

    def pause(number: int, frame: object) -> None:
        forward(signal.SIGSTOP)
        os.kill(os.getpid(), signal.SIGSTOP)
        forward(signal.SIGCONT)

    for number, handler in (*((one, forward) for one in _FORWARDED), (signal.SIGTSTP, pause)):
        if signal.getsignal(number) != signal.SIG_IGN:  # As under nohup.
            signal.signal(number, handler)
    if (code := fork.wait()) < 0:
        with suppress(OSError):  # SIGKILL can have no handler.
            signal.signal(-code, signal.SIG_DFL)
        os.kill(os.getpid(), -code)
    sys.exit(code)


def is_own_user(link: socket.socket) -> bool:
    """Any user can reach an abstract socket, so both ends ask who is at the other."""
    credentials = link.getsockopt(socket.SOL_SOCKET, socket.SO_PEERCRED, struct.calcsize("iII"))
    return bool(struct.unpack("iII", credentials)[1] == os.geteuid())


def _flags() -> set[str]:
    """What came between `python` and nextbar's name."""
    return set(sys.orig_argv[1 : len(sys.orig_argv) - len(sys.argv)]) - {"-m"}


def _context() -> str:
    """A hash of all that a fork inherits, or that a library may read on import. Only an equal command is served."""
    variables = sorted(item for item in _ENVIRONMENT.items() if item[0] not in _SHELL_VARIABLES)
    own = Path("/proc/self")
    rights = ("Umask", "Uid", "Gid", "Groups", "Cap", "NoNewPrivs", "Seccomp", "Cpus_allowed")
    status = [line for line in (own / "status").read_text().splitlines() if line.startswith(rights)]
    limits = [(own / name).read_text() for name in ("limits", "cgroup")]
    namespaces = [(own / name).readlink() for name in ("root", "ns/mnt", "ns/pid", "ns/user")]
    described = (sys.executable, sorted(_flags()), sys.path, variables, status, limits, namespaces, os.nice(0))
    return hashlib.sha256(repr(described).encode()).hexdigest()


def _address(role: Role) -> str:
    """An abstract socket, which ends with its process and leaves no file."""
    owner = (os.geteuid(), os.environ.get("XDG_CACHE_HOME") or os.environ.get("HOME"))
    return f"\0nextbar-{role}-{hashlib.sha256(repr(owner).encode()).hexdigest()[:16]}"


def _connect(role: Role, context: str) -> socket.socket | None:
    """A link to the warm process, once it is ready. One with another context or outdated code ends instead."""
    link = socket.socket(socket.AF_UNIX)
    with suppress(ConnectionError):
        link.connect(_address(role))
        if is_own_user(link):
            link.sendall(context.encode())
            if link.recv(1) == ACCEPTED:
                return link
    link.close()
    return None


def _start(role: Role, context: str) -> None:
    """Start a warm process, unless there is one. Its socket is made here, so that callers can queue at once."""
    with socket.socket(socket.AF_UNIX) as listener:
        try:
            listener.bind(_address(role))
        except OSError:
            return
        listener.listen()
        subprocess.Popen(
            [sys.executable, *_flags(), "-c", _BOOT, role, str(listener.fileno()), context, *sys.path],
            stdin=subprocess.DEVNULL,
            stdout=subprocess.DEVNULL,
            stderr=subprocess.DEVNULL,
            pass_fds=[listener.fileno()],
            start_new_session=True,
        )
