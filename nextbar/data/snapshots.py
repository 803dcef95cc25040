"""Immutable copies of bars and other tables, named by their content.

A run's snapshot is `HASH.parquet`. A day's is usually `HASH.delta`: its differences from an earlier snapshot.
"""

import hashlib
import json
import zlib
from collections.abc import Collection, Iterable
from contextlib import suppress
from zipfile import BadZipFile

import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.parquet as pq
from pandas.api.types import is_datetime64_any_dtype, is_numeric_dtype

from nextbar.data import spill
from nextbar.data.deltas import Delta, difference, rebuild
from nextbar.data.prices import BREAKS
from nextbar.errors import InputError, NextbarError
from nextbar.storage.blobs import Blob, write_blob, writing
from nextbar.study.workspace import require_format

DELTA_FORMAT = 1
_DAMAGE = (OSError, EOFError, ValueError, LookupError, TypeError, BadZipFile, zlib.error, pa.ArrowException)


def content_hash(table: pd.DataFrame) -> str:
    """A hash of the values, since a file's bytes vary with the Parquet writer. Snapshots are named by it, for good."""
    hashed, columns = hashlib.sha256(), sorted(table.columns)
    if "symbol" in table and "date" in table and is_datetime64_any_dtype(table["date"]):
        codes, symbols = pd.factorize(table["symbol"])
        hashed.update("\n".join(map(str, symbols)).encode())
        hashed.update(codes.astype("<i8", copy=False).data)
        hashed.update(np.ascontiguousarray(table["date"].to_numpy("datetime64[ns]").view(np.int64), "<i8").data)
        columns = [name for name in columns if name not in ("date", "symbol")]
    for name in columns:
        hashed.update(name.encode())
        hashed.update(_values(table[name]))
        spill.release()
    return hashed.hexdigest()[:24]


def _values(column: pd.Series) -> bytes | memoryview:
    if column.dtype == object or column.dtype == "category":
        # As it will be read back: Parquet gives each column one type.
        column = pa.array(column.astype(object), from_pandas=True).to_pandas()
    if is_numeric_dtype(column):
        # One spelling of "missing": NaN has many bit patterns.
        numbers = column.astype(float)
        return np.ascontiguousarray(numbers.fillna(-1e300) if numbers.hasnans else numbers, "<f8").data
    if is_datetime64_any_dtype(column):
        # Microseconds reach 9999-12-31, which some vendors write for "still a member".
        return b"dates" + column.to_numpy("datetime64[us]").astype("<i8").tobytes()
    codes, texts = pd.factorize(column)
    return json.dumps([str(text) for text in texts]).encode() + codes.astype("<i8").tobytes()


def _without_unused_flags(table: pd.DataFrame) -> pd.DataFrame:
    """Drop the columns of `BREAKS` that mark no bar, so that bars which pass the checks unchanged keep their hash."""
    return table.drop(columns=[flag for flag in BREAKS if flag in table and not table[flag].any()])


def save_snapshot(folder: Blob, table: pd.DataFrame, intact: Collection[str] = ()) -> str:
    """Store any frame as a plain Parquet file, without its index, and return its hash.

    A damaged copy is replaced. The snapshots in `intact` were just saved, and are not read again.
    """
    table = _without_unused_flags(table)
    data_hash = content_hash(table)
    if data_hash not in intact and _read_whole(folder, data_hash) is None:
        with writing(folder / f"{data_hash}.parquet", read_only=True) as partial:
            repeating = [name for name, kind in table.dtypes.items() if kind != np.float64]
            table.to_parquet(partial, index=False, compression="zstd", use_dictionary=repeating, write_statistics=False)
    return data_hash


def save_day(folder: Blob, table: pd.DataFrame, earlier_hash: str) -> str:
    """Store a table that mostly repeats the snapshot `earlier_hash`, at about the cost of what is new."""
    table = _without_unused_flags(table)
    data_hash = content_hash(table)
    if _read(folder, data_hash) is not None:
        return data_hash
    # Day n builds on day n with its lowest bit cleared, so that a year's chain has 8 links and not 250.
    chain = _chain(folder, earlier_hash)
    day = chain[0][1] + 1
    base_hash = next(name for name, number in chain if number <= day & (day - 1))
    base = _read(folder, base_hash)
    if base is not None and base.dtypes.equals(table.dtypes):
        delta = difference(base, table)
        if content_hash(rebuild(base, delta)) == data_hash:
            with writing(folder / f"{data_hash}.delta", read_only=True) as partial, partial.open("wb") as file:
                np.savez_compressed(file, header=np.array(f"{DELTA_FORMAT} {base_hash} {day}"), **delta)  # type: ignore[arg-type]
            return data_hash
    return save_snapshot(folder, table)


def load_snapshot(folder: Blob, data_hash: str) -> pd.DataFrame:
    if (table := _read(folder, data_hash)) is None:
        path = folder / f"{_chain(folder, data_hash)[-1][0]}.parquet"
        built = f", or a .delta file that leads from it to {data_hash}," if path.stem != data_hash else ""
        raise NextbarError(f"The snapshot {path}{built} is missing or was altered. Restore it, or run the study again.")
    return table


def restore_snapshot(folder: Blob, data_hash: str) -> Blob:
    """The snapshot as a plain Parquet file, which pruning may delete again."""
    if data_hash not in {file.stem for file in folder.glob("*")}:
        raise InputError(f"There is no snapshot {data_hash!r} in {folder}. Give a data_hash of the ledger or of a run.")
    return folder / f"{save_snapshot(folder, load_snapshot(folder, data_hash))}.parquet"


def files_needed(folder: Blob, hashes: Iterable[str]) -> set[Blob]:
    """The files from which these snapshots are read or rebuilt."""
    links = {link for data_hash in hashes for link in _chain(folder, data_hash)}
    wholes = {folder / f"{name}.parquet" for name, day in links if not day}
    return wholes | {folder / f"{name}.delta" for name, _ in links}


def _chain(folder: Blob, data_hash: str) -> list[tuple[str, int]]:
    """The hash and day number of this snapshot, then of each that it builds on. The last is a whole one, day 0."""
    chain: list[tuple[str, int]] = []
    while data_hash not in dict(chain) and not _is_kept_whole(folder, data_hash):
        if not (found := _open_delta(folder, data_hash, whole=False)):
            break
        chain.append((data_hash, found[1]))
        data_hash = found[0]
    return [*chain, (data_hash, 0)]


def _is_kept_whole(folder: Blob, data_hash: str) -> bool:
    return all((folder / f"{data_hash}{suffix}").exists() for suffix in (".keep", ".parquet"))


def _open_delta(folder: Blob, data_hash: str, *, whole: bool) -> tuple[str, int, Delta] | None:
    path = folder / f"{data_hash}.delta"
    try:
        with path.open("rb") as file, np.load(file) as stored:
            found, base_hash, day = str(stored["header"]).split()
            opened, version = (base_hash, int(day), dict(stored) if whole else {}), int(found)
    except PermissionError:
        raise
    except _DAMAGE:
        return None
    require_format(f"The snapshot {path}", version, DELTA_FORMAT)
    return opened


def _read(folder: Blob, data_hash: str) -> pd.DataFrame | None:
    if (table := _read_whole(folder, data_hash)) is not None:
        return table
    *days, (whole_hash, _) = _chain(folder, data_hash)
    if not days or (table := _read_whole(folder, whole_hash)) is None:
        return None
    with suppress(*_DAMAGE):
        for name, _ in reversed(days):
            if not (found := _open_delta(folder, name, whole=True)):
                return None
            table = rebuild(table, found[2])
        return table if content_hash(table) == data_hash else None
    return None


def _read_whole(folder: Blob, data_hash: str) -> pd.DataFrame | None:
    try:
        table = _read_parquet(folder / f"{data_hash}.parquet")
    except PermissionError:
        raise
    except _DAMAGE:
        return None
    return table if content_hash(table) == data_hash else None


def _read_parquet(path: Blob) -> pd.DataFrame:
    with path.open("rb") as file:
        stored = pq.read_metadata(file)
        if stored.num_rows < spill.MANY_ROWS:
            return pd.read_parquet(file)
        columns = {one: spill.spilled_series(pd.read_parquet(file, columns=[one])[one]) for one in stored.schema.names}
    return pd.DataFrame(columns, copy=False)


def pin_snapshot(folder: Blob, data_hash: str) -> None:
    """Mark a snapshot as needed by a registered model, so that pruning spares it without having to ask MLflow."""
    write_blob(folder / f"{data_hash}.keep", b"")
