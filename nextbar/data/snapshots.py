"""Immutable copies of bars and other tables, named by their content."""

import hashlib
import json
from pathlib import Path

import pandas as pd
import pyarrow as pa
from pandas.api.types import is_datetime64_any_dtype, is_numeric_dtype

from nextbar.data.prices import BREAKS
from nextbar.errors import NextbarError
from nextbar.output.storage import atomic


def content_hash(table: pd.DataFrame) -> str:
    """Of the values, not of a file's bytes, which vary with the Parquet writer. Stored names depend on this."""
    hashed, columns = hashlib.sha256(), sorted(table.columns)
    if "symbol" in table and "date" in table and is_datetime64_any_dtype(table["date"]):
        codes, symbols = pd.factorize(table["symbol"])
        hashed.update("\n".join(map(str, symbols)).encode() + codes.astype("<i8").tobytes())
        hashed.update(table["date"].to_numpy("datetime64[ns]").astype("<i8").tobytes())
        columns = [name for name in columns if name not in ("date", "symbol")]
    for name in columns:
        hashed.update(name.encode() + _values(table[name]))
    return hashed.hexdigest()[:24]


def _values(column: pd.Series) -> bytes:
    if column.dtype == object or column.dtype == "category":
        # As it will be read back: Parquet gives each column one type.
        column = pa.array(column.astype(object), from_pandas=True).to_pandas()
    if is_numeric_dtype(column):
        # One spelling of "missing": NaN has many bit patterns.
        return column.astype(float).fillna(-1e300).to_numpy("<f8").tobytes()
    if is_datetime64_any_dtype(column):
        # Microseconds reach 9999-12-31, which some vendors write for "still a member".
        return b"dates" + column.to_numpy("datetime64[us]").astype("<i8").tobytes()
    codes, texts = pd.factorize(column)
    return json.dumps([str(text) for text in texts]).encode() + codes.astype("<i8").tobytes()


def without_idle_flags(table: pd.DataFrame) -> pd.DataFrame:
    """Bars with no break are the same bars before and after screening, and so share a snapshot."""
    return table.drop(columns=[flag for flag in BREAKS if flag in table and not table[flag].any()])


def save_snapshot(folder: Path, table: pd.DataFrame) -> str:
    """Store any frame as a plain Parquet file, without its index, and return its hash. A damaged copy is replaced."""
    table = without_idle_flags(table)
    data_hash = content_hash(table)
    if _read(folder, data_hash) is None:
        with atomic(folder / f"{data_hash}.parquet") as partial:
            table.to_parquet(partial, index=False, compression="zstd")
        (folder / f"{data_hash}.parquet").chmod(0o444)
    return data_hash


def load_snapshot(folder: Path, data_hash: str) -> pd.DataFrame:
    if (table := _read(folder, data_hash)) is None:
        path = folder / f"{data_hash}.parquet"
        raise NextbarError(f"The snapshot {path} is missing or was altered. Restore it, or run the study again.")
    return table


def _read(folder: Path, data_hash: str) -> pd.DataFrame | None:
    try:
        table = pd.read_parquet(folder / f"{data_hash}.parquet")
    except PermissionError:
        raise
    except (OSError, ValueError, KeyError, TypeError, pa.ArrowException):
        return None
    return table if content_hash(table) == data_hash else None


def pin_snapshot(folder: Path, data_hash: str) -> None:
    """Mark a snapshot as needed by a registered model, so that pruning spares it without having to ask MLflow."""
    (folder / f"{data_hash}.keep").touch()
