"""Reads tables that hold no bars: rows under a symbol, a date or both."""

from collections.abc import Callable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass, replace
from pathlib import Path
from typing import TypeAlias

import numpy as np
import pandas as pd
import pyarrow as pa

from nextbar.data.files import limits
from nextbar.data.files.accounting import keyed_rows
from nextbar.data.files.cells import exchange_days, symbols_at
from nextbar.data.files.dates import Dates, read_dates
from nextbar.data.files.extras import read_extras, stack
from nextbar.data.files.frames import open_frame
from nextbar.data.files.keys import TABLE_KEYS, Keys
from nextbar.data.files.opening import labelled, open_file
from nextbar.data.files.paths import expand
from nextbar.data.files.settings import Settings
from nextbar.data.files.symbols import clean_symbol, lookalike_notes, symbol_of
from nextbar.data.files.table import Body, NoTable, Table, Wanted
from nextbar.errors import InputError, some

Source: TypeAlias = str | Path | pd.DataFrame
FindKeys = Callable[[Table, Settings], Keys]


@dataclass(frozen=True)
class Keyed:
    """Rows in the order of their source, with a range index."""

    rows: pd.DataFrame
    place: Callable[[int], str]  # names a row as the user sees it
    notes: list[str]
    origin: str


def read_keyed(source: Source, find_keys: FindKeys, settings: Settings, unnamed: str) -> Keyed:
    """Every table of a source as one. Unlike a file of prices, none can be left out. `unnamed` is a frame's origin."""
    if isinstance(source, pd.DataFrame | pd.Series):
        settings = replace(settings, in_memory=True, decimal=settings.decimal or ".")
        with _blaming(unnamed):
            return _read(open_frame(pd.DataFrame(source), settings), unnamed, find_keys, settings)
    files, notes = expand([source])
    parts = [
        part for file, label in labelled(files).items() for part in _parts(file, label, find_keys, settings, notes)
    ]
    origin = files[0].name if len(files) == 1 else str(source)
    if len(parts) == 1:
        return replace(parts[0][1], notes=notes + parts[0][1].notes, origin=origin)
    return _joined(parts, origin, settings, notes)


@contextmanager
def _blaming(label: str) -> Iterator[None]:
    try:
        yield
    except InputError as error:
        raise type(error)(f"{label}: {error}") from None
    except OSError as error:
        raise InputError(f"{label}: it cannot be opened: {error.strerror}.") from None


def _parts(
    file: Path, label: str, find_keys: FindKeys, settings: Settings, notes: list[str]
) -> list[tuple[str, Keyed]]:
    """A file's tables, each with the symbol that its name would give it."""
    with _blaming(label):
        tables = open_file(file, settings)
    tables = [table for table in tables if any(map(any, table.head))] or tables[:1]
    parts, skipped = [], []
    for table in tables:
        where = f"{label}, sheet {table.sheet}" if len(tables) > 1 else label
        try:
            with _blaming(where):
                parts.append((clean_symbol(table.sheet), _read(table, where, find_keys, settings)))
        except NoTable as error:
            skipped.append((table.sheet, error))
    if not parts:
        raise skipped[0][1]
    if skipped:
        notes.append(f"{label}: skipped sheets with no such table: {some(sheet for sheet, _ in skipped)}.")
    return parts if len(parts) > 1 else [(symbol_of(file), parts[0][1])]


def _joined(named: list[tuple[str, Keyed]], origin: str, settings: Settings, notes: list[str]) -> Keyed:
    parts = [part for _, part in named]
    notes += [note for part in parts for note in part.notes]
    keys = [[name for name in TABLE_KEYS if name in part.rows] for part in parts]
    for part, own in zip(parts, keys, strict=True):
        if own != keys[0]:
            raise InputError(
                f"{part.origin} has rows by {' and '.join(own)}, and {parts[0].origin} by {' and '.join(keys[0])}. "
                "Make them separate tables."
            )
    lengths = [len(part.rows) for part in parts]
    rows = stack([part.rows for part in parts], lengths, notes)
    if "symbol" not in rows and "symbol" not in settings.columns:
        symbols = [symbol for symbol, _ in named]
        rows.insert(int("date" in rows), "symbol", pd.array(np.repeat(symbols, lengths), dtype="str"))
        remedy = settings.remedy("columns", "symbol=''")
        notes.append(f"{origin}: took names of files or sheets for symbols: {some(symbols)}. Are they not? {remedy}")
    starts = np.cumsum([0, *lengths])

    def place(row: int) -> str:
        at = int(np.searchsorted(starts, row, side="right")) - 1
        return f"{parts[at].place(row - starts[at])} of {parts[at].origin}"

    return Keyed(rows, place, notes, origin)


def _read(table: Table, label: str, find_keys: FindKeys, settings: Settings) -> Keyed:
    keys = find_keys(table, settings)
    notes, values = list(keys.notes), list(keys.values.values())
    date = next(iter(keys.dates.values()), None)
    first_value = min(values, default=keys.dates.get("last", max(keys.columns)))
    wanted = Wanted(keys.start, keys.header, keys.columns, values, date, first_value)
    if len(table.head) > keys.start:
        body = table.read(wanted)
    else:
        body = Body(dict.fromkeys(wanted.columns, pa.chunked_array([[]], pa.string())), str)
    limits.require(len(body.columns[keys.columns[0]]), limits.ROWS, "rows")
    notes += body.notes
    dates = _read_dates(body, keys, settings)
    notes += dict.fromkeys(note for found in dates.values() for note in found.notes)
    kept = keyed_rows(body, keys, dates, settings, notes)

    columns = {name: found.days[kept] for name, found in dates.items()}
    codes, symbols = np.zeros(kept.sum(), int), ["the table"]
    if keys.symbol is not None:
        codes, symbols = symbols_at(body, keys.symbol, kept)
        notes += lookalike_notes(dict.fromkeys(symbols[at] for at in np.unique(codes)), "symbols")
        columns["symbol"] = pd.array(symbols, dtype="str").take(codes)
    if "date" in dates:
        columns["date"] = exchange_days(columns["date"], dates["date"].late[kept], codes, symbols, notes)
    body = body.only(kept, values)
    rows = pd.DataFrame({name: columns[name] for name in sorted(columns, key=("date", "symbol", *dates).index)})
    if values:
        rows = pd.concat([rows, read_extras(table, body, keys.values, None, settings, notes)], axis=1)
    return Keyed(rows, body.place, [f"{label}: {note}" for note in notes], label)


def _read_dates(body: Body, keys: Keys, settings: Settings) -> dict[str, Dates]:
    try:
        return {name: read_dates(body.columns[at], settings) for name, at in keys.dates.items()}
    except InputError:
        if len(keys.dates) < 2:
            raise
    # One column may settle the order of day and month for the other.
    both = read_dates(
        pa.chunked_array([chunk for at in keys.dates.values() for chunk in body.text(at).chunks]), settings
    )
    halves = zip(keys.dates, np.split(both.days, 2), np.split(both.late, 2), strict=True)
    return {name: replace(both, days=days, late=late) for name, days, late in halves}
