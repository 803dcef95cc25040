"""Keeps what a classifier prints out of the terminal, and its convergence warnings in sight.

Fits share a process, so the hooks are installed once, and send each message to the capture of its own thread.
"""

import ctypes
import io
import logging
import os
import sys
import threading
import warnings
from collections.abc import Callable, Iterator
from contextlib import AbstractContextManager, ExitStack, contextmanager, redirect_stderr, redirect_stdout
from dataclasses import dataclass, field
from typing import Any, TextIO

from sklearn.exceptions import ConvergenceWarning

_thread = threading.local()


@dataclass
class CapturedOutput:
    printed: io.StringIO = field(default_factory=io.StringIO)
    unconverged: list[str] = field(default_factory=list)


def _current_capture() -> CapturedOutput | None:
    return getattr(_thread, "captured", None)


class _WhileAnyThreadNeedsIt:
    """A process-wide context, entered by the first thread to come and left by the last to go."""

    def __init__(self, context: Callable[[], AbstractContextManager[object]]) -> None:
        self._context, self._lock, self._users, self._stack = context, threading.Lock(), 0, ExitStack()

    def __enter__(self) -> None:
        with self._lock:
            if not self._users:
                self._stack.enter_context(self._context())
            self._users += 1

    def __exit__(self, *_: object) -> None:
        with self._lock:
            self._users -= 1
            if not self._users:
                self._stack.close()


@contextmanager
def _recording_convergence_warnings() -> Iterator[None]:
    with warnings.catch_warnings():
        show = warnings.showwarning

        def record(message: Warning | str, category: type[Warning], *place: Any, **more: Any) -> None:
            if (captured := _current_capture()) and issubclass(category, ConvergenceWarning):
                captured.unconverged.append(str(message).strip().partition("\n")[0].rstrip(":. "))
            else:
                show(message, category, *place, **more)

        warnings.filterwarnings("always", category=ConvergenceWarning)
        warnings.showwarning = record
        yield


class _Diverted:
    def __init__(self, stream: TextIO) -> None:
        self._stream = stream

    def write(self, text: str) -> int:
        return (captured.printed if (captured := _current_capture()) else self._stream).write(text)

    def __getattr__(self, name: str) -> Any:
        return getattr(self._stream, name)


def _divert_record(record: logging.LogRecord) -> bool:
    if captured := _current_capture():
        captured.printed.write(f"{record.getMessage()}\n")
    return not captured


@contextmanager
def _diverting_output() -> Iterator[None]:
    with ExitStack() as stack:
        stack.enter_context(redirect_stdout(_Diverted(sys.stdout)))
        stack.enter_context(redirect_stderr(_Diverted(sys.stderr)))
        # A handler holds the stream that it was made with.
        for logger in (logging.root, *list(logging.root.manager.loggerDict.values())):
            for handler in getattr(logger, "handlers", ()):
                if type(handler) is logging.StreamHandler:
                    handler.addFilter(_divert_record)
                    stack.callback(handler.removeFilter, _divert_record)
        # Compiled code writes straight to the process's standard output, where it would also break --json.
        flush_c_streams = ctypes.CDLL(None).fflush
        flush_c_streams(None)
        kept, nowhere = os.dup(1), os.open(os.devnull, os.O_WRONLY)
        os.dup2(nowhere, 1)
        try:
            yield
        finally:
            flush_c_streams(None)
            os.dup2(kept, 1)
            os.close(kept)
            os.close(nowhere)


convergence_hook = _WhileAnyThreadNeedsIt(_recording_convergence_warnings)
_output_hook = _WhileAnyThreadNeedsIt(_diverting_output)


@contextmanager
def capturing(*, output: bool) -> Iterator[CapturedOutput]:
    """This thread's convergence warnings and, with `output`, all that it prints or logs."""
    with ExitStack() as stack:
        stack.enter_context(convergence_hook)
        if output:
            stack.enter_context(_output_hook)
        _thread.captured = CapturedOutput()
        stack.callback(delattr, _thread, "captured")
        yield _thread.captured
