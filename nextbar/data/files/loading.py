"""Files as bars."""

import warnings
from collections.abc import Mapping, Sequence
from pathlib import Path

import pandas as pd

from nextbar.data.files.frames import as_bars
from nextbar.data.loaded import Loaded
from nextbar.errors import DataWarning, InputError


def load_files(
    paths: Sequence[str | Path],
    *,
    columns: Mapping[str, str] | None = None,
    date_format: str | None = None,
    decimal: str | None = None,
) -> Loaded:
    frames = []
    for path in map(Path, paths):
        if not path.exists():
            raise InputError(f"{path} does not exist.")
        for file in sorted(path.iterdir()) if path.is_dir() else [path]:
            frame = pd.read_parquet(file) if file.suffix == ".parquet" else pd.read_csv(file, decimal=decimal or ".")
            frame = frame.rename(columns={theirs: ours for ours, theirs in (columns or {}).items()})
            frame = frame.rename(columns=str.lower).rename(columns={"stock splits": "split", "dividends": "dividend"})
            if date_format:
                frame["date"] = pd.to_datetime(frame["date"], format=date_format)
            frames.append(frame if "symbol" in frame else frame.assign(symbol=file.stem))
    return as_bars(pd.concat(frames, ignore_index=True))


def read_bars(
    path: str | Path | Sequence[str | Path],
    *,
    columns: Mapping[str, str] | None = None,
    date_format: str | None = None,
    decimal: str | None = None,
) -> pd.DataFrame:
    paths = [path] if isinstance(path, str | Path) else path
    loaded = load_files(paths, columns=columns, date_format=date_format, decimal=decimal)
    for note in loaded.notes:
        warnings.warn(note, DataWarning, stacklevel=2)
    return loaded.bars
