"""Reads price files, going on past those that cannot be read."""

import warnings
from collections import Counter
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field, replace
from pathlib import Path

import pandas as pd
import pyarrow as pa

from nextbar.data.files import limits
from nextbar.data.files.bars import Part, read_table
from nextbar.data.files.frames import open_parquet
from nextbar.data.files.merging import merge
from nextbar.data.files.paths import PARQUET, WORKBOOK, expand
from nextbar.data.files.settings import Settings
from nextbar.data.files.symbols import clean_symbol, symbol_of
from nextbar.data.files.table import NoTable, Table
from nextbar.data.files.text import open_text
from nextbar.data.files.workbook import open_workbook
from nextbar.data.loaded import Exclusion, Loaded
from nextbar.errors import DataWarning, InputError, some

_REFUSED = {
    **dict.fromkeys((".xls", ".xlsb", ".ods", ".numbers", ".json", ".html", ".pdf"), "Save it as xlsx or CSV."),
    **dict.fromkeys((".zip", ".gz", ".bz2", ".xz", ".7z", ".zst"), "Unpack it first."),
}
_MOST_CAUSES = 5


@dataclass
class _Reading:
    parts: list[Part] = field(default_factory=list)
    notes: list[str] = field(default_factory=list)
    excluded: list[Exclusion] = field(default_factory=list)


def read_bars(
    path: str | Path | Sequence[str | Path],
    *,
    columns: Mapping[str, str] | None = None,
    date_format: str | None = None,
    decimal: str | None = None,
) -> pd.DataFrame:
    """Daily bars from a CSV, TSV, text, xlsx or Parquet file, a folder, a glob, or a list of these.

    The frame has `date`, `symbol`, `close`, and what the files have of `open`, `high`, `low`, `adj_close`, `volume`,
    `dividend` and `split`, as written, sorted by symbol and date. Whatever was dropped, left out or assumed is
    issued as a `DataWarning`. Bad or ambiguous input raises `InputError`.

    Args:
        columns: our names to the file's headers, such as `{"close": "Last"}`, where the layout is not a known one.
        date_format: strftime codes, such as `"%d/%m/%Y"`.
        decimal: the decimal mark, `"."` or `","`.
    """
    paths = path if isinstance(path, Sequence) and not isinstance(path, str) else [path]
    loaded = load_files(paths, columns=columns, date_format=date_format, decimal=decimal)
    for message in (*loaded.notes, *(f"Left out {each.symbol}. {each.reason}" for each in loaded.excluded)):
        warnings.warn(message, DataWarning, stacklevel=2)
    return loaded.bars


def load_files(
    paths: Sequence[str | Path],
    *,
    columns: Mapping[str, str] | None = None,
    date_format: str | None = None,
    decimal: str | None = None,
) -> Loaded:
    """Like `read_bars`, but returns the notes and exclusions with the bars."""
    settings = Settings(columns or {}, date_format, decimal)
    files, notes = expand(paths)
    reading = _Reading(notes=notes)
    names = Counter(file.name for file in files)
    rows = 0
    for file in files:
        label = file.name if names[file.name] == 1 else str(file)
        before = len(reading.parts)
        try:
            _read_file(file, label, settings, reading)
            rows += sum(len(part.days) for part in reading.parts[before:])
            limits.require(rows, limits.ROWS, "rows")
        except limits.PastLimit as error:
            raise InputError(f"{label}: {error}") from None
        except InputError as error:
            reading.excluded.append(Exclusion(symbol_of(file), f"{label}: {error}"))
        except OSError as error:
            reading.excluded.append(Exclusion(symbol_of(file), f"{label}: it cannot be opened: {error.strerror}."))
    if not reading.parts:
        causes = [each.reason for each in reading.excluded]
        count = [f"None of the {len(causes):,} tables could be read."] if len(causes) > 1 else []
        raise InputError("\n".join(count + causes[:_MOST_CAUSES]))
    unnamed = Counter(part.symbols[0] for part in reading.parts if not part.named)
    if joined := [symbol for symbol, count in unnamed.items() if count > 1]:
        reading.notes.append(f"Files or sheets of the same name were joined into one symbol: {some(joined)}.")
    # A symbol that other files supply is not excluded, only short of this file's bars.
    supplied = {symbol for part in reading.parts for symbol in part.symbols}
    reading.notes += [f"Left out {each.reason}" for each in reading.excluded if each.symbol in supplied]
    excluded = [each for each in reading.excluded if each.symbol not in supplied]
    pa.default_memory_pool().release_unused()  # The text of a large file, which Arrow would keep for reuse.
    try:
        return merge(reading.parts, reading.notes, excluded)
    except limits.PastLimit as error:
        raise InputError(f"Together the files are {error}") from None


def _read_file(file: Path, label: str, settings: Settings, reading: _Reading) -> None:
    suffix, size = file.suffix.lower(), file.stat().st_size
    if suffix in _REFUSED:
        raise InputError(f"{suffix} files are not read. {_REFUSED[suffix]}")
    if not size:
        raise InputError("it is empty. Export or download it again.")
    limits.require(size, limits.FILE_BYTES, "bytes in a file")
    if suffix in WORKBOOK:
        _read_sheets(open_workbook(file), symbol_of(file), label, settings, reading)
        return
    part = read_table(open_parquet(file) if suffix in PARQUET else open_text(file, settings), symbol_of(file), settings)
    reading.parts.append(part)
    reading.notes += [f"{label}: {note}" for note in part.notes]


def _read_sheets(sheets: list[Table], symbol: str, label: str, settings: Settings, reading: _Reading) -> None:
    parts, skipped = [], []
    failed: list[Exclusion] = []
    for sheet in sheets:
        name = clean_symbol(sheet.sheet)
        where = f"{label}, sheet {name}" if len(sheets) > 1 else label
        try:
            parts.append(read_table(sheet, name, settings))
            reading.notes += [f"{where}: {note}" for note in parts[-1].notes]
        except limits.PastLimit:
            raise
        except InputError as error:
            if len(sheets) == 1:
                raise
            if not isinstance(error, NoTable):
                failed.append(Exclusion(name, f"{where}: {error}"))
            elif any(map(any, sheet.head)):
                skipped.append(name)
    if not parts and not failed:
        raise InputError(
            "no sheet has a table of dates and prices. "
            + settings.remedy("columns", "date=HEADER --column close=HEADER")
        )
    if skipped:
        reading.notes.append(f"{label}: skipped sheets with no table of prices: {some(skipped)}.")
    if len(parts) == 1 and not failed and not parts[0].named:
        parts = [replace(parts[0], symbols=[symbol])]
    elif by_sheet := [part.symbols[0] for part in parts if not part.named]:
        reading.notes.append(f"{label}: took the sheets' names for symbols: {some(by_sheet)}.")
    reading.parts += parts
    reading.excluded += failed
