"""Reads tables that hold no bars: rows under a symbol, a date or both."""

from collections.abc import Callable, Iterable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass, replace
from pathlib import Path
from statistics import median
from typing import TypeAlias

import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.compute as pc

from nextbar.data.files import limits
from nextbar.data.files.aliases import Vocabulary, field_of, key
from nextbar.data.files.cells import (
    Row,
    clean_symbol,
    date_cell,
    exchange_days,
    extent,
    lookalike_notes,
    not_a_date,
    read_extras,
    stack,
    symbol_of,
    symbols_at,
)
from nextbar.data.files.dates import Dates, read_dates
from nextbar.data.files.formats import open_file, open_frame
from nextbar.data.files.layouts import match_fields, title_notes
from nextbar.data.files.numbers import looks_like_number
from nextbar.data.files.paths import expand, labelled
from nextbar.data.files.settings import Settings
from nextbar.data.files.table import Body, NoTable, Table, Wanted, flags, quoted
from nextbar.errors import InputError, counted, some

TABLE_KEYS = ("date", "symbol", "published")
Source: TypeAlias = str | Path | pd.DataFrame
_STILL_IN = r"(?i)^(|-+|n/?a|#n/a|nan|nat|null|none|present|current|.*\b9999\b.*|99991231)$"
_TOTAL = r"(?i)^(grand |account )?totals?:?$"
_REMARK = r"\pL.* |^[^\pL\d]+$"  # a sentence, or a rule of dashes


@dataclass(frozen=True)
class Keys:
    """Where things are in such a table. Columns count from 0, and go by the names that they will have."""

    start: int  # the first row below the header
    header: Row
    symbol: int | None
    dates: dict[str, int]
    values: dict[str, int]
    notes: list[str]

    @property
    def columns(self) -> list[int]:
        return [*self.dates.values(), *([] if self.symbol is None else [self.symbol])]


def required_fields(header: Row, vocabulary: Vocabulary, settings: Settings, hint: str) -> dict[str, int]:
    fields = match_fields(header, settings, vocabulary)
    needed = dict.fromkeys(field for field, _ in vocabulary.values())
    if lacking := [field for field in needed if field not in fields]:
        raise (InputError if fields else NoTable)(
            f"no {lacking[0]} column among {some(filter(None, header), 15)}. Head its columns {some(needed)}. {hint}"
        )
    return fields


def find_header(table: Table, vocabulary: Vocabulary, settings: Settings) -> tuple[int, Row, list[str]]:
    """The first row below the header, the header, and notes. Of the rows that name the most, it is the first."""
    rows = table.first_rows()
    if not any(map(any, rows)):
        raise NoTable("it is empty. Export or download it again.")
    if table.header_rows:
        if table.header_rows > 1:
            raise InputError("its columns have several levels. Give it one, with the symbols in a column.")
        return 1, rows[0], []
    stated = {key(str(header)): field for field, header in settings.columns.items() if header}
    least = max(2, median(extent(row) for row in rows if any(row)) / 2)

    def score(at: int) -> tuple[int, int]:
        fields = {stated.get(key(cell)) or field_of(cell, vocabulary) for cell in rows[at]} - {None}
        return len(fields), sum(bool(cell) and not looks_like_number(cell) for cell in rows[at])

    names = [at for at, row in enumerate(rows) if extent(row) >= least and date_cell(row, settings) is None]
    at = max(names, key=score, default=None)
    if at is None:
        first = " ".join(next(filter(any, rows))).strip()
        raise NoTable(f"it has no header of two or more columns, and begins {quoted(first)}. Add one.")
    return at + 1, rows[at], title_notes(rows[:at])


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


def keyed_rows(body: Body, keys: Keys, dates: dict[str, Dates], settings: Settings, notes: list[str]) -> np.ndarray:
    """Flags the rows of a table that holds no bars. Units, repeated headers and footers are skipped with a note."""
    texts = {at: body.text(at) for at in body.columns}

    def holds(pattern: str, columns: Iterable[int] = texts) -> np.ndarray:
        """How many of each row's cells match."""
        return np.sum([flags(pc.match_substring_regex(texts[at], pattern)) for at in columns], axis=0)

    filled = holds(".")
    has_date = np.any([~np.isnat(found.days) for found in dates.values()], axis=0)
    kept = has_date | (holds(r"^\W?\d") > 0)
    if keys.symbol is not None:
        kept |= holds(".", [keys.symbol]) > 0
    kept &= ~np.all([flags(pc.equal(cells, keys.header[at])) for at, cells in texts.items()], axis=0)
    if not settings.in_memory:
        closing = ~kept | (~has_date & ((holds(_TOTAL) > 0) | ((filled == 1) & (holds(_REMARK) > 0))))
        kept &= ~np.logical_and.accumulate(closing[::-1])[::-1]
    for name, at in keys.dates.items():
        lost = kept & np.isnat(dates[name].days)
        if name == "last":
            lost &= holds(_STILL_IN, [at]) == 0
        if lost.any():
            raise not_a_date(body, at, int(lost.argmax()), f"no date under {quoted(keys.header[at])}", settings)
    if (skipped := np.flatnonzero(~kept & (filled > 0))).size:
        example = quoted(next(filter(None, (cells[skipped[0]].as_py() for cells in texts.values()))))
        notes.append(
            f"skipped {counted(len(skipped), 'row')} with no data, starting with {body.place(skipped[0])}: {example}."
        )
    return kept


def first_duplicate_pair(rows: pd.DataFrame, keys: list[str]) -> list[int]:
    """The first two rows with the same keys, if there are any."""
    later = rows.index[rows.duplicated(keys)]
    return list(rows.index[(rows[keys] == rows.loc[later[0], keys]).all(axis=1)][:2]) if len(later) else []
