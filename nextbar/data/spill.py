"""Large arrays as memory maps of nameless files, so that only the part in use takes memory.

The files vanish with their arrays, or with the process. Small arrays stay in memory, and callers need not know which.
"""

import ctypes
import errno
import mmap
import os
import shutil
import tempfile
import threading
from collections.abc import Callable, Collection, Iterator, Mapping
from contextlib import contextmanager
from pathlib import Path
from typing import Literal
from weakref import WeakSet

import numpy as np
import pandas as pd
import pyarrow as pa

# Rows. Below this, a whole run fits in a few gigabytes, and the disk would only slow it.
MANY_ROWS = 2_500_000

_maps: WeakSet[mmap.mmap] = WeakSet()
_changing = threading.Lock()
_folders: list[Path] = []


@contextmanager
def spilling_to(folder: Path) -> Iterator[None]:
    """Keep the files in `folder`, and not in the system's temporary folder, which may itself be held in memory."""
    folder.mkdir(parents=True, exist_ok=True)
    _folders.append(folder)
    try:
        yield
    finally:
        _folders.remove(folder)


def spill_folder() -> Path:
    return _folders[-1] if _folders else Path(tempfile.gettempdir())


def empty(shape: tuple[int, ...], dtype: np.dtype | type, order: Literal["C", "F"] = "C", among: int = 0) -> np.ndarray:
    """Like `numpy.empty`, but on disk if it has many rows, or is part of a table of `among` rows that has."""
    size = int(np.prod(shape)) * np.dtype(dtype).itemsize
    if max(shape[0], among) < MANY_ROWS or not size:
        return np.empty(shape, dtype, order)
    # Writing to a map on a full disk would kill the process with no message.
    if shutil.disk_usage(spill_folder()).free < size:
        raise OSError(errno.ENOSPC, os.strerror(errno.ENOSPC), str(spill_folder()))
    with tempfile.TemporaryFile(dir=spill_folder()) as file:
        file.truncate(size)
        return np.ndarray(shape, dtype, _mapped(file.fileno()), order=order)


def spilled(array: np.ndarray) -> np.ndarray:
    """The same numbers or dates, on disk if they are many."""
    if len(array) < MANY_ROWS or array.dtype.kind not in "fiM" or _map_of(array) is not None:
        return array
    with tempfile.TemporaryFile(dir=spill_folder()) as file:
        file.write(np.ascontiguousarray(array).view(np.uint8).data)
        file.flush()
        return np.ndarray(array.shape, array.dtype, _mapped(file.fileno()))


def spilled_series(column: pd.Series) -> pd.Series:
    """The column with its rows numbered from 0, and on disk if they are many."""
    is_plain = isinstance(column.dtype, np.dtype) and column.dtype != object
    return pd.Series(spilled(column.to_numpy()), copy=False) if is_plain else column.reset_index(drop=True)


def spilled_frame(frame: pd.DataFrame) -> pd.DataFrame:
    """The frame, on disk if it has many rows. They must be numbered from 0."""
    if len(frame) < MANY_ROWS:
        return frame
    return pd.DataFrame({name: spilled_series(column) for name, column in frame.items()}, copy=False)


def release(array: np.ndarray | None = None) -> None:
    """Give back the memory of what has been read or written: of one array, or of all. Their values stay."""
    with _changing:
        held = list(_maps) if array is None else [_map_of(array)]
    for one in held:
        if one is not None:
            one.madvise(mmap.MADV_DONTNEED)
    if array is None and held:
        # Allocators keep what was freed for their own reuse, which after a large step is gigabytes.
        pa.default_memory_pool().release_unused()
        if trim := getattr(ctypes.CDLL(None), "malloc_trim", None):  # Only Linux has it.
            trim(0)


def columns_of(matrix: np.ndarray) -> Iterator[np.ndarray]:
    """Yield the columns of a matrix, keeping only one of them in memory at a time."""
    for column in matrix.T:
        yield column
        release(matrix)


class OneAtATime(Mapping[str, np.ndarray]):
    """Arrays by name. Each look-up first gives back the memory of earlier ones, then calls `make` for the array."""

    def __init__(self, names: Collection[str], make: Callable[[str], np.ndarray]) -> None:
        self._names, self._make = names, make

    def __getitem__(self, name: str) -> np.ndarray:
        release()
        return self._make(name)

    def __iter__(self) -> Iterator[str]:
        return iter(self._names)

    def __len__(self) -> int:
        return len(self._names)


def _mapped(descriptor: int) -> mmap.mmap:
    mapped = mmap.mmap(descriptor, 0)
    with _changing:
        _maps.add(mapped)
    return mapped


def _map_of(array: np.ndarray) -> mmap.mmap | None:
    base: object = array
    while isinstance(base, np.ndarray):
        base = base.base
    # Only our own maps: a caller's copy-on-write map would lose its changes if it were released.
    return base if isinstance(base, mmap.mmap) and base in _maps else None
