"""Notices the data files that users' code opens for itself, which the look-ahead audit cannot perturb."""

import os
import sys
from collections.abc import Iterator
from contextlib import contextmanager
from contextvars import ContextVar
from functools import cache
from typing import Any

_DATA_FILES = (".csv", ".tsv", ".txt", ".parquet", ".pq", ".feather", ".xlsx", ".json", ".pkl", ".npy", ".gz", ".db")
_opened: ContextVar[set[str] | None] = ContextVar("opened", default=None)


@contextmanager
def watching_files(opened: set[str]) -> Iterator[None]:
    """Add the name of each data file that this thread opens to `opened`."""
    _install()
    token = _opened.set(opened)
    try:
        yield
    finally:
        _opened.reset(token)


@cache
def _install() -> None:
    # Python offers no way to remove such a hook, so there is one, and it is idle outside `watching_files`.
    sys.addaudithook(_note_opening)


def _note_opening(event: str, arguments: tuple[Any, ...]) -> None:
    if event in ("open", "sqlite3.connect") and (opened := _opened.get()) is not None:
        path = str(arguments[0])
        if path.lower().endswith(_DATA_FILES) and "site-packages" not in path and not path.startswith(sys.base_prefix):
            opened.add(path.rpartition(os.sep)[2])
