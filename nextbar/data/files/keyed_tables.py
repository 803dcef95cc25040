"""Reads tables whose rows are keyed by symbol, by date or by both: side tables and member lists."""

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

from nextbar.data.files.dates import Dates, date_cell, exchange_days, not_a_date, read_dates
from nextbar.data.files.extra_columns import concat_tables, read_extras
from nextbar.data.files.formats import open_file, open_frame
from nextbar.data.files.names import Vocabulary, clean_symbol, field_of, key, lookalike_notes, match_fields, symbols_at
from nextbar.data.files.numbers import looks_like_number
from nextbar.data.files.paths import expand, file_labels, symbol_of
from nextbar.data.files.settings import TABLE_KEYS, Settings, check_limit
from nextbar.data.files.table import Body, NoTableError, Row, Selection, Table, matches, quoted, row_width, title_notes
from nextbar.errors import InputError, counted, some

Source: TypeAlias = str | Path | pd.DataFrame
_STILL_A_MEMBER = r"(?i)^(|-+|n/?a|#n/a|nan|nat|null|none|present|current|.*\b9999\b.*|99991231)$"
_TOTAL = r"(?i)^(grand |account )?totals?:?$"
_REMARK = r"\pL.* |^[^\pL\d]+$"  # a sentence, or a rule of dashes
FindColumns = Callable[[Table, Settings], "KeyColumns"]


@dataclass(frozen=True)
class KeyColumns:
    """Which columns of a keyed table hold its symbols, dates and values. Columns count from 0."""

    start: int  # the first row below the header
    header: Row
    symbol: int | None
    dates: dict[str, int]  # by the name that the column has in the result, as are the values
    values: dict[str, int]
    notes: list[str]

    @property
    def columns(self) -> list[int]:
        return [*self.dates.values(), *([] if self.symbol is None else [self.symbol])]


def find_required(vocabulary: Vocabulary, hint: str, table: Table, settings: Settings) -> KeyColumns:
    """Finds the columns of a table that needs every field in `vocabulary`. If one is absent, the error adds `hint`."""
    start, header, notes = find_header(table, vocabulary, settings)
    fields = match_fields(header, settings, vocabulary)
    needed = dict.fromkeys(field for field, _ in vocabulary.values())
    if lacking := [field for field in needed if field not in fields]:
        raise (InputError if fields else NoTableError)(
            f"no {lacking[0]} column among {some(filter(None, header), 15)}. Head its columns {some(needed)}. {hint}"
        )
    symbol = fields.pop("symbol")
    dates: dict[str, int] = {name: fields.pop(name) for name in ("first", "last") if name in fields}
    return KeyColumns(start, header, symbol, dates, fields, notes)


def find_header(table: Table, vocabulary: Vocabulary, settings: Settings) -> tuple[int, Row, list[str]]:
    """The number of the first row of data, the header, and notes. The header is the row that names most fields."""
    rows = table.first_rows()
    if not any(map(any, rows)):
        raise NoTableError("it is empty. Export or download it again.")
    if table.header_rows:
        if table.header_rows > 1:
            raise InputError("its columns have several levels. Give it one, with the symbols in a column.")
        return 1, rows[0], []
    stated = {key(str(header)): field for field, header in settings.columns.items() if header}
    least = max(2, median(row_width(row) for row in rows if any(row)) / 2)

    def score(at: int) -> tuple[int, int]:
        fields = {stated.get(key(cell)) or field_of(cell, vocabulary) for cell in rows[at]} - {None}
        return len(fields), sum(bool(cell) and not looks_like_number(cell) for cell in rows[at])

    names = [at for at, row in enumerate(rows) if row_width(row) >= least and date_cell(row, settings) is None]
    at = max(names, key=score, default=None)
    if at is None:
        first = " ".join(next(filter(any, rows))).strip()
        raise NoTableError(f"it has no header of two or more columns, and begins {quoted(first)}. Add one.")
    return at + 1, rows[at], title_notes(rows[:at])


@dataclass(frozen=True)
class KeyedRows:
    """The parsed rows of a keyed table, in the source's order, and indexed by their position there."""

    rows: pd.DataFrame
    place: Callable[[int], str]  # where a row is in the source, such as "line 7"
    notes: list[str]
    origin: str  # the source's name in messages

    def duplicate_pair(self, keys: list[str]) -> list[int]:
        """The index labels of the first two rows that have the same keys, or an empty list."""
        rows = self.rows[keys]
        later = rows.index[rows.duplicated()]
        return list(rows.index[(rows == rows.loc[later[0]]).all(axis=1)][:2]) if len(later) else []


def read_keyed(source: Source, find_columns: FindColumns, settings: Settings, frame_label: str) -> KeyedRows:
    """Reads a source's files and sheets as one table. If any of them cannot be read, that is an error."""
    if isinstance(source, pd.DataFrame | pd.Series):
        settings = replace(settings, in_memory=True, decimal=settings.decimal or ".")
        with errors_from(frame_label):
            return _read_table(open_frame(pd.DataFrame(source), settings), frame_label, find_columns, settings)
    files, notes = expand([source])
    labels = file_labels(files)
    parts = [part for file in files for part in _read_file(file, labels[file], find_columns, settings, notes)]
    origin = files[0].name if len(files) == 1 else str(source)
    if len(parts) == 1:
        return replace(parts[0][1], notes=notes + parts[0][1].notes, origin=origin)
    return _join_tables(parts, origin, settings, notes)


@contextmanager
def errors_from(label: str) -> Iterator[None]:
    try:
        yield
    except InputError as error:
        raise type(error)(f"{label}: {error}") from None
    except OSError as error:
        raise InputError(f"{label}: it cannot be opened: {error.strerror}.") from None


def _read_file(
    file: Path, label: str, find_columns: FindColumns, settings: Settings, notes: list[str]
) -> list[tuple[str, KeyedRows]]:
    """Reads a file's tables. Each comes with the symbol that the name of its file or sheet suggests."""
    with errors_from(label):
        tables = open_file(file, settings)
    tables = [table for table in tables if any(map(any, table.head))] or tables[:1]
    parts, skipped = [], []
    for table in tables:
        where = f"{label}, sheet {table.sheet}" if len(tables) > 1 else label
        try:
            with errors_from(where):
                parts.append((clean_symbol(table.sheet), _read_table(table, where, find_columns, settings)))
        except NoTableError as error:
            skipped.append((table.sheet, error))
    if not parts:
        raise skipped[0][1]
    if skipped:
        notes.append(f"{label}: skipped sheets with no such table: {some(sheet for sheet, _ in skipped)}.")
    return parts if len(parts) > 1 else [(symbol_of(file), parts[0][1])]


def _join_tables(named: list[tuple[str, KeyedRows]], origin: str, settings: Settings, notes: list[str]) -> KeyedRows:
    """Concatenates tables with the same keys. If they have no symbol column, their names become the symbols."""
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
    rows = concat_tables([part.rows for part in parts], lengths, notes)
    if "symbol" not in rows and "symbol" not in settings.columns:
        symbols = [symbol for symbol, _ in named]
        rows.insert(int("date" in rows), "symbol", pd.array(np.repeat(symbols, lengths), dtype="str"))
        remedy = settings.remedy("columns", "symbol=''")
        notes.append(f"{origin}: took names of files or sheets for symbols: {some(symbols)}. Is that wrong? {remedy}")
    starts = np.cumsum([0, *lengths])

    def place(row: int) -> str:
        at = int(np.searchsorted(starts, row, side="right")) - 1
        return f"{parts[at].place(row - starts[at])} of {parts[at].origin}"

    return KeyedRows(rows, place, notes, origin)


def _read_table(table: Table, label: str, find_columns: FindColumns, settings: Settings) -> KeyedRows:
    keys = find_columns(table, settings)
    notes, values = list(keys.notes), list(keys.values.values())
    date = next(iter(keys.dates.values()), None)
    first_value = min(values, default=keys.dates.get("last", max(keys.columns)))
    wanted = Selection(keys.start, keys.header, keys.columns, values, date, first_value)
    if len(table.head) > keys.start:
        body = table.read(wanted)
    else:
        body = Body(dict.fromkeys(wanted.columns, pa.chunked_array([[]], pa.string())), str)
    check_limit(len(body.columns[keys.columns[0]]), "rows")
    notes += body.notes
    dates = _read_dates(body, keys, settings)
    notes += dict.fromkeys(note for found in dates.values() for note in found.notes)
    kept = _data_rows(body, keys, dates, settings, notes)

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
    return KeyedRows(rows, body.place, [f"{label}: {note}" for note in notes], label)


def _read_dates(body: Body, keys: KeyColumns, settings: Settings) -> dict[str, Dates]:
    try:
        return {name: read_dates(body.columns[at], settings) for name, at in keys.dates.items()}
    except InputError:
        if len(keys.dates) < 2:
            raise
    # One column may settle the order of day and month for the other.
    chunks = [chunk for at in keys.dates.values() for chunk in body.text(at).chunks]
    both = read_dates(pa.chunked_array(chunks), settings)
    halves = zip(keys.dates, np.split(both.days, 2), np.split(both.late, 2), strict=True)
    return {name: replace(both, days=days, late=late) for name, days, late in halves}


def _data_rows(
    body: Body, keys: KeyColumns, dates: dict[str, Dates], settings: Settings, notes: list[str]
) -> np.ndarray:
    """A mask of the rows that hold data. Rows of units, repeated headers and footers are skipped with a note."""
    texts = {at: body.text(at) for at in body.columns}

    def holds(pattern: str, columns: Iterable[int] = texts) -> np.ndarray:
        """How many of each row's cells match."""
        return np.sum([matches(texts[at], pattern) for at in columns], axis=0)

    filled = holds(".")
    has_date = np.any([~np.isnat(found.days) for found in dates.values()], axis=0)
    kept = has_date | (holds(r"^\W?\d") > 0)
    if keys.symbol is not None:
        kept |= holds(".", [keys.symbol]) > 0
    kept &= ~np.all([pc.equal(cells, keys.header[at]).to_numpy() for at, cells in texts.items()], axis=0)
    if not settings.in_memory:
        closing = ~kept | (~has_date & ((holds(_TOTAL) > 0) | ((filled == 1) & (holds(_REMARK) > 0))))
        kept &= ~np.logical_and.accumulate(closing[::-1])[::-1]
    for name, at in keys.dates.items():
        lost = kept & np.isnat(dates[name].days)
        if name == "last":
            lost &= holds(_STILL_A_MEMBER, [at]) == 0
        if lost.any():
            raise not_a_date(body, at, int(lost.argmax()), f"no date under {quoted(keys.header[at])}", settings)
    if (skipped := np.flatnonzero(~kept & (filled > 0))).size:
        example = quoted(next(filter(None, (cells[skipped[0]].as_py() for cells in texts.values()))))
        first = body.place(skipped[0])
        notes.append(f"skipped {counted(len(skipped), 'row')} with no data, starting with {first}: {example}.")
    return kept
