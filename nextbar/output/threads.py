"""Runs long array steps side by side."""

from collections.abc import Callable, Iterable, Iterator
from concurrent.futures import ThreadPoolExecutor
from contextvars import copy_context
from typing import TypeVar

from joblib import cpu_count

# Each thread holds several columns of its own, and only long steps release the interpreter.
_MOST_THREADS, _ROWS_WORTH_THREADS = 2, 200_000

_Item = TypeVar("_Item")
_Result = TypeVar("_Result")


def map_in_threads(function: Callable[[_Item], _Result], items: Iterable[_Item], *, rows: int) -> Iterator[_Result]:
    """Like `map`, but in threads if each call works on many `rows`."""
    if rows <= _ROWS_WORTH_THREADS or (threads := min(cpu_count(), _MOST_THREADS)) == 1:
        yield from map(function, items)
        return
    context = copy_context()  # It holds NumPy's error state.
    with ThreadPoolExecutor(threads) as pool:
        yield from pool.map(lambda item: context.copy().run(function, item), items)
