"""Immutable copies of bars, named by their content."""

import hashlib
from pathlib import Path

import pandas as pd
import pyarrow as pa

from nextbar.errors import NextbarError
from nextbar.output.storage import atomic


def content_hash(bars: pd.DataFrame) -> str:
    """Of the values, not of a file's bytes, which vary with the Parquet writer."""
    codes, symbols = pd.factorize(bars["symbol"])
    hashed = hashlib.sha256("\n".join(symbols).encode() + codes.astype("<i8").tobytes())
    hashed.update(bars["date"].to_numpy("datetime64[ns]").astype("<i8").tobytes())
    for column in sorted(bars.columns.difference(["date", "symbol"])):
        # One spelling of "missing": NaN has many bit patterns.
        hashed.update(column.encode() + bars[column].astype(float).fillna(-1e300).to_numpy("<f8").tobytes())
    return hashed.hexdigest()[:24]


def save_snapshot(folder: Path, bars: pd.DataFrame) -> str:
    if "after_drop" in bars and not bars["after_drop"].any():
        bars = bars.drop(columns="after_drop")
    data_hash = content_hash(bars)
    path = folder / f"{data_hash}.parquet"
    if not path.exists():
        with atomic(path) as partial:
            bars.to_parquet(partial, index=False, compression="zstd")
        path.chmod(0o444)
    return data_hash


def load_snapshot(folder: Path, data_hash: str) -> pd.DataFrame:
    path = folder / f"{data_hash}.parquet"
    try:
        bars = pd.read_parquet(path)
    except (FileNotFoundError, pa.ArrowInvalid):
        bars = None
    if bars is None or content_hash(bars) != data_hash:
        raise NextbarError(f"The snapshot {path} is missing or was altered. Restore it, or run the study again.")
    return bars


def pin_snapshot(folder: Path, data_hash: str) -> None:
    """Mark a snapshot as needed by a registered model, so that pruning spares it without having to ask MLflow."""
    (folder / f"{data_hash}.keep").touch()
