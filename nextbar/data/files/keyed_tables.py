"""Reads tables whose rows are keyed by symbol, by date or by both: side tables and member lists."""

from collections.abc import Callable, Iterable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass, field, replace
from pathlib import Path
from statistics import median
from typing import TypeAlias

import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.compute as pc

from nextbar.data.files.dates import Dates, date_cell, exchange_days, not_a_date, read_dates
from nextbar.data.files.extra_columns import concat_tables, read_extras
from nextbar.data.files.formats import open_file
from nextbar.data.files.frames import open_frame
from nextbar.data.files.names import MISSING_CODES, Vocabulary, clean_symbol, field_of, key, lookalike_notes, symbols_at
from nextbar.data.files.numbers import looks_like_number
from nextbar.data.files.paths import expand, file_labels, symbol_of
from nextbar.data.files.picking import read_picked
from nextbar.data.files.settings import TABLE_KEYS, Settings, check_limit
from nextbar.data.files.table import Body, NoTableError, Row, Selection, Table, matches, quoted, row_width, title_notes
from nextbar.errors import InputError, counted, some

Source: TypeAlias = str | Path | pd.DataFrame
_NO_DATE = r"(?i)^(|-+|\.|n/?a|#n/a|nan|nat|null|none)$"
_STILL_A_MEMBER = rf"{_NO_DATE}|^(present|current|.*\b9999\b.*|99991231)$"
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
    texts: dict[str, int] = field(default_factory=dict)  # columns that are kept as they are written
    rest_of_date: list[int] = field(default_factory=list)  # the month and the day, where `dates` has only the year

    @property
    def columns(self) -> list[int]:
        symbol = [] if self.symbol is None else [self.symbol]
        return [*self.dates.values(), *symbol, *self.texts.values(), *self.rest_of_date]


def find_header(table: Table, vocabulary: Vocabulary, settings: Settings) -> tuple[int, Row, list[str]]:
    """The number of the first row of data, the header, and notes. The header is the row that names most fields."""
    rows = table.first_rows()
    if not any(map(any, rows)):
        raise NoTableError("it is empty. Export or download it again.")
    if table.header_rows:
        if table.header_rows > 1:
            raise InputError("its columns have several levels. Give it one, with the symbols in a column.")
        return 1, rows[0], []
    stated_fields = {key(str(header)): field for field, header in settings.columns.items() if header}
    least_width = max(2, median(row_width(row) for row in rows if any(row)) / 2)

    def score(row_number: int) -> tuple[int, bool, int]:
        fields = {stated_fields.get(key(cell)) or field_of(cell, vocabulary) for cell in rows[row_number]} - {None}
        words = sum(bool(cell) and not looks_like_number(cell) for cell in rows[row_number])
        # A header that names no field may leave the dates' cell empty. A remark above it does not begin that way.
        return len(fields), not fields and not rows[row_number][0], words

    names = [
        row_number
        for row_number, row in enumerate(rows)
        if row_width(row) >= least_width and date_cell(row, settings) is None
    ]
    row_number = max(names, key=score, default=None)
    if row_number is None:
        first = " ".join(next(filter(any, rows))).strip()
        raise NoTableError(f"it has no header of two or more columns, and begins {quoted(first)}. Add one.")
    return row_number + 1, rows[row_number], title_notes(rows[:row_number])


@dataclass(frozen=True)
class KeyedRows:
    """The parsed rows of a keyed table, in the source's order, and indexed by their position there."""

    rows: pd.DataFrame
    place: Callable[[int], str]  # where a row is in the source, such as "line 7"
    notes: list[str]
    origin: str  # the source's name in messages

    def without_duplicates(self) -> "KeyedRows":
        if not len(self.rows):
            raise InputError(f"{self.origin}: it has a header but no rows. Export it again.")
        repeats = self.rows.duplicated()
        if repeats.any():
            self.notes.append(
                f"{self.origin}: dropped {counted(repeats.sum(), 'duplicate row')}, identical to rows that were kept. "
                f"The first is {self.place(repeats.idxmax())}."
            )
        return replace(self, rows=self.rows[~repeats])

    def duplicate_pair(self, keys: list[str]) -> list[int]:
        """The index labels of the first two rows that have the same keys, or an empty list."""
        rows = self.rows[keys]
        repeats = rows.index[rows.duplicated()]
        return list(rows.index[(rows == rows.loc[repeats[0]]).all(axis=1)][:2]) if len(repeats) else []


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
    parts = []
    skipped_sheets = []
    for table in tables:
        where = f"{label}, sheet {table.sheet}" if len(tables) > 1 else label
        try:
            with errors_from(where):
                parts.append((clean_symbol(table.sheet), _read_table(table, where, find_columns, settings)))
        except NoTableError as error:
            skipped_sheets.append((table.sheet, error))
    if not parts:
        raise skipped_sheets[0][1]
    if skipped_sheets:
        notes.append(f"{label}: skipped sheets with no such table: {some(sheet for sheet, _ in skipped_sheets)}.")
    return parts if len(parts) > 1 else [(symbol_of(file), parts[0][1])]


def _join_tables(
    named_parts: list[tuple[str, KeyedRows]], origin: str, settings: Settings, notes: list[str]
) -> KeyedRows:
    """Concatenates tables with the same keys. If they have no symbol column, their names become the symbols."""
    parts = [part for _, part in named_parts]
    notes += [note for part in parts for note in part.notes]
    keys = [[name for name in TABLE_KEYS if name in part.rows] for part in parts]
    for part, own_keys in zip(parts, keys, strict=True):
        if own_keys != keys[0]:
            raise InputError(
                f"{part.origin} has rows by {' and '.join(own_keys)}, and {parts[0].origin} by "
                f"{' and '.join(keys[0])}. Make them separate tables."
            )
    lengths = [len(part.rows) for part in parts]
    rows = concat_tables([part.rows for part in parts], lengths, notes)
    if "symbol" not in rows and "symbol" not in settings.columns:
        symbols = [symbol for symbol, _ in named_parts]
        rows.insert(int("date" in rows), "symbol", pd.array(np.repeat(symbols, lengths), dtype="str"))
        remedy = settings.remedy("columns", "symbol=''")
        notes.append(f"{origin}: took names of files or sheets for symbols: {some(symbols)}. Is that wrong? {remedy}")
    starts = np.cumsum([0, *lengths])

    def place(row: int) -> str:
        position = int(np.searchsorted(starts, row, side="right")) - 1
        return f"{parts[position].place(row - starts[position])} of {parts[position].origin}"

    return KeyedRows(rows, place, notes, origin)


def _read_table(table: Table, label: str, find_columns: FindColumns, settings: Settings) -> KeyedRows:
    keys = find_columns(table, settings)
    notes = list(keys.notes)
    values = list(keys.values.values())
    date = next(iter(keys.dates.values()), None)
    first_value = min(values, default=keys.dates.get("last", max(keys.columns)))
    selection = Selection(keys.start, keys.header, keys.columns, values, date, first_value)
    if len(table.head) > keys.start:
        body = read_picked(table, selection, settings)
    else:
        body = Body(dict.fromkeys(selection.columns, pa.chunked_array([[]], pa.string())), str)
    check_limit(len(body.columns[keys.columns[0]]), "rows")
    notes += body.notes
    if keys.rest_of_date:
        body = _with_whole_dates(body, keys)
    is_factor_file = _is_factor_file(body, keys)
    if is_factor_file:
        body = _first_section(body, keys, notes)
    dates = _read_dates(body, keys, settings)
    notes += dict.fromkeys(note for parsed_dates in dates.values() for note in parsed_dates.notes)
    is_data = _data_rows(body, keys, dates, settings, notes)

    columns = {name: parsed_dates.days[is_data] for name, parsed_dates in dates.items()}
    codes = np.zeros(is_data.sum(), int)
    symbols = ["the table"]
    if keys.symbol is not None:
        codes, symbols = symbols_at(body, keys.symbol, is_data)
        notes += lookalike_notes(dict.fromkeys(symbols[position] for position in np.unique(codes)), "symbols")
        columns["symbol"] = pd.array(symbols, dtype="str").take(codes)
    if "date" in dates:
        columns["date"] = exchange_days(columns["date"], dates["date"].late[is_data], codes, symbols, notes)
    rows = pd.DataFrame({name: columns[name] for name in sorted(columns, key=("date", "symbol", *dates).index)})
    rows = rows.assign(**{name: body.text(column).filter(is_data).to_pandas() for name, column in keys.texts.items()})
    body = body.only(is_data, values)
    if values:
        extras = read_extras(table, body, keys.values, None, settings, notes)
        rows = pd.concat([rows, _without_missing_codes(extras, notes) if is_factor_file else extras], axis=1)
    return KeyedRows(rows, body.place, [f"{label}: {note}" for note in notes], label)


def _with_whole_dates(body: Body, keys: KeyColumns) -> Body:
    """Joins the columns of year, month and day into one, in the year's place."""
    year = keys.dates["date"]
    parts = [pc.replace_substring_regex(body.text(column), r"\.0$", "") for column in (year, *keys.rest_of_date)]
    # Rows with no date, and a repeated header, keep their cells.
    whole_dates = pc.if_else(matches(parts[0], r"^\d+$"), pc.binary_join_element_wise(*parts, "-"), body.text(year))
    return replace(body, columns=body.columns | {year: whole_dates})


def _is_factor_file(body: Body, keys: KeyColumns) -> bool:
    """Whether the table is laid out as in Ken French's data library: dates such as 201901, under no header."""
    if keys.dates != {"date": 0} or keys.header[0] or keys.symbol is not None:
        return False
    return bool(matches(body.text(0).slice(0, 1), r"^\d{6}(\d\d)?$").any())


def _first_section(body: Body, keys: KeyColumns, notes: list[str]) -> Body:
    """Leaves out the further tables of a factor file, such as its yearly figures. Each has its own header."""
    dates = body.text(0)
    is_dated = matches(dates, r"^\d")
    has_words = matches(body.text(max(body.columns)), r"\pL")
    later_rows = np.flatnonzero(is_dated & np.logical_or.accumulate(has_words & matches(dates, "^$")))
    if not later_rows.size:
        return body
    end = np.flatnonzero(is_dated[: later_rows[0]])[-1]
    last, following = dates[end].as_py(), dates[later_rows[0]].as_py()
    if len(following) == len(last) and following > last:
        return body  # The header is only repeated, and the dates go on.
    notes.append(f"read only its first table, which ends in {body.place(end)}. Save any other as a file of its own.")
    return body.only(np.arange(len(is_dated)) <= end, body.columns)


def _without_missing_codes(values: pd.DataFrame, notes: list[str]) -> pd.DataFrame:
    is_code = values.isin(MISSING_CODES)
    if count := is_code.to_numpy().sum():
        notes.append(f"read {counted(count, 'cell')} of {' or '.join(f'{one:g}' for one in MISSING_CODES)} as missing.")
    return values.mask(is_code)


def _read_dates(body: Body, keys: KeyColumns, settings: Settings) -> dict[str, Dates]:
    try:
        return {name: read_dates(body.columns[column], settings) for name, column in keys.dates.items()}
    except InputError:
        if len(keys.dates) < 2:
            raise
    # One column may settle the order of day and month for the other.
    chunks = [chunk for column in keys.dates.values() for chunk in body.text(column).chunks]
    both = read_dates(pa.chunked_array(chunks), settings)
    halves = zip(keys.dates, np.split(both.days, 2), np.split(both.late, 2), strict=True)
    return {name: replace(both, days=days, late=lateness) for name, days, lateness in halves}


def _data_rows(
    body: Body, keys: KeyColumns, dates: dict[str, Dates], settings: Settings, notes: list[str]
) -> np.ndarray:
    """A mask of the rows that hold data. Rows of units, repeated headers and footers are skipped with a note."""
    texts = {column: body.text(column) for column in body.columns}

    def holds(pattern: str, columns: Iterable[int] = texts) -> np.ndarray:
        """How many of each row's cells match."""
        return np.sum([matches(texts[column], pattern) for column in columns], axis=0)

    filled_cells = holds(".")
    has_date = np.any([~np.isnat(parsed_dates.days) for parsed_dates in dates.values()], axis=0)
    is_data = has_date | (holds(r"^\W?\d") > 0)
    if keys.symbol is not None:
        is_data |= holds(".", [keys.symbol]) > 0
    is_data &= ~np.all([pc.equal(cells, keys.header[column]).to_numpy() for column, cells in texts.items()], axis=0)
    if not settings.in_memory:
        is_footer = ~is_data | (~has_date & ((holds(_TOTAL) > 0) | ((filled_cells == 1) & (holds(_REMARK) > 0))))
        is_data &= ~np.logical_and.accumulate(is_footer[::-1])[::-1]
    is_unpublished = np.zeros(len(is_data), bool)
    if "published" in dates and not np.isnat(dates["published"].days).all():
        is_unpublished = is_data & (holds(_NO_DATE, [keys.dates["published"]]) > 0)
    if is_unpublished.any():
        notes.append(
            f"dropped {counted(is_unpublished.sum(), 'row')} with no date under "
            f"{quoted(keys.header[keys.dates['published']])}, since it is not known when they came out. "
            f"The first is {body.place(int(is_unpublished.argmax()))}."
        )
    for name, column in keys.dates.items():
        lacks_date = is_data & ~is_unpublished & np.isnat(dates[name].days)
        if name == "last":
            lacks_date &= holds(_STILL_A_MEMBER, [column]) == 0
        if lacks_date.any():
            raise not_a_date(
                body, column, int(lacks_date.argmax()), f"no date under {quoted(keys.header[column])}", settings
            )
    if (skipped_rows := np.flatnonzero(~is_data & (filled_cells > 0))).size:
        example = quoted(next(filter(None, (cells[skipped_rows[0]].as_py() for cells in texts.values()))))
        first = body.place(skipped_rows[0])
        notes.append(f"skipped {counted(len(skipped_rows), 'row')} with no data, starting with {first}: {example}.")
    return is_data & ~is_unpublished
