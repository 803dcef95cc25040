"""Turns a price table into bars, with a note or an error for each row left out."""

from collections.abc import Sequence
from dataclasses import dataclass, replace

import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.compute as pc

from nextbar.data.files.dates import exchange_days, not_a_date, read_dates
from nextbar.data.files.extra_columns import choose_extras, concat_tables, read_extras
from nextbar.data.files.layouts import find_layouts
from nextbar.data.files.names import clean_symbol, is_named, key, symbols_at
from nextbar.data.files.numbers import Numbers, as_digits, decimal_mark, not_a_number, numbers_at
from nextbar.data.files.picking import read_picked
from nextbar.data.files.settings import FIELDS, Settings, check_limit
from nextbar.data.files.stamps import Stamps, TimeColumns, find_time_columns, read_stamps
from nextbar.data.files.table import Body, Layout, Selection, Series, Table, is_text, matches, quoted
from nextbar.data.files.wide_tables import NOT_FOR, refuse_non_closes
from nextbar.data.intraday import UTC_OFFSET
from nextbar.data.loaded import NO_EXTRA, VALUE_COLUMNS
from nextbar.errors import InputError, counted, some
from nextbar.study.timeline import SESSION, SESSION_CLOSE

# The data checks add these columns to bars, so a file's columns of the same names are not read.
_CHECK_COLUMNS = ("after_drop", "after_gap")
_RESERVED = FIELDS + _CHECK_COLUMNS
_ByColumn = dict[int, Numbers]


@dataclass(frozen=True)
class TableBars:
    """The bars of one table, in the order of its rows."""

    days: np.ndarray
    codes: np.ndarray  # positions in `symbols`
    symbols: list[str]
    values: dict[str, np.ndarray]
    notes: list[str]
    zone: str | None
    named: bool  # whether the table names its symbols
    extra: pd.DataFrame
    sources: dict[str, str]  # for each field, the header that it came from
    unused: Sequence[str] = ()  # the headers of the columns that were not read
    label: str = ""  # the table's name in messages
    stamps: Stamps | None = None  # unless the bars are plainly daily or longer

    @property
    def held(self) -> set[str]:
        """The symbols that have a bar."""
        return {self.symbols[code] for code in np.flatnonzero(np.bincount(self.codes))}


def read_table(table: Table, symbol: str, label: str, settings: Settings) -> list[TableBars]:
    """The table's bars, in several parts if tables stand side by side. `symbol` is used if the table names none."""
    layouts = find_layouts(table, settings)
    first = layouts[0]
    if len(table.head) <= first.start:
        raise InputError("it has a header but no rows.")
    notes: list[str] = []
    other_headers = first.other_headers()
    if len(layouts) > 1:  # An extra column would have the dates of only one of the side-by-side tables.
        settings = replace(settings, extra=NO_EXTRA)
    extras = {name: choose_extras(headers, settings.extra, _RESERVED, notes) for name, headers in other_headers.items()}
    others = {column for columns in extras.values() for column in columns.values()}
    times = find_time_columns(first, table.first_rows()[first.start], settings) if len(layouts) == 1 else TimeColumns()
    keys = [column for layout in layouts for column in layout.keys]
    values = [column for layout in layouts for column in layout.values]
    first_close = min(fields["close"] for fields in first.series.values())
    selection = Selection(first.start, first.header, keys, [*values, *others, *times.all], first.date, first_close)
    body = read_picked(table, selection, settings)
    if settings.returns:
        in_percent = settings.returns.unit == "percent"
        body = replace(body, columns=body.columns | {one: _as_returns(body.columns[one], in_percent) for one in values})
    series = sum(len(layout.series) for layout in layouts)
    check_limit(len(body.columns[first.date]) * series, "rows")
    parts = [_parse_bars(table, body, layout, times, extras, symbol, settings) for layout in layouts]
    columns_read = {*keys, *values, *others, *(times.all if parts[0].stamps and parts[0].stamps.intraday else ())}
    unread_headers = [
        header for headers in other_headers.values() for column, header in headers.items() if column not in columns_read
    ]
    unused = [header for header in dict.fromkeys(unread_headers) if is_named(header) and header not in _CHECK_COLUMNS]
    return [replace(part, notes=[*part.notes, *notes, *body.notes], unused=unused, label=label) for part in parts]


def _parse_bars(
    table: Table, body: Body, layout: Layout, times: TimeColumns, extras: Series, symbol: str, settings: Settings
) -> TableBars:
    """Parses the columns of one layout. `extras` has each symbol's extra columns."""
    dates = read_dates(body.columns[layout.date], settings)
    has_date = ~np.isnat(dates.days)
    notes = [*layout.notes, *dates.notes]
    mark = decimal_mark(table, body, layout.values, settings, notes)
    numbers = {
        column: _crsp_prices(numbers_at(body, column, mark or "."), layout.header[column], notes)
        for column in layout.values
    }
    notes += _undated_notes(body, layout, has_date, numbers, settings)
    kept_rows = _priced_rows(body, layout, has_date, numbers, mark or ".", settings, notes)

    def gather(columns: list[np.ndarray]) -> np.ndarray:
        return concat_arrays(
            [one if rows.all() else one[rows] for one, rows in zip(columns, kept_rows.values(), strict=True)]
        )

    no_values = np.broadcast_to(np.nan, len(has_date))
    series = [layout.series[name] for name in kept_rows]
    values = {
        field: gather([numbers[fields[field]].values if field in fields else no_values for fields in series])
        for field in VALUE_COLUMNS
        if any(field in fields for fields in series)
    }
    layout = _without_currency_id(layout, body, kept_rows, settings, notes)
    lengths = [rows.sum() for rows in kept_rows.values()]
    if layout.symbol is None:
        symbols = [clean_symbol(name) or symbol for name in kept_rows]
        codes = np.repeat(np.arange(len(kept_rows), dtype=np.int32), lengths)
    else:
        codes, symbols = symbols_at(body, layout.symbol, kept_rows[None])

    def of_each_bar(column: np.ndarray) -> np.ndarray:
        return gather([column] * len(kept_rows))

    stamps = read_stamps(body, dates, times, of_each_bar, codes, settings, notes)
    days, sources = of_each_bar(dates.days), _field_sources(layout)
    if layout.wide:
        moments = dates.days
        if stamps and stamps.intraday:
            moments = np.full(len(has_date), np.datetime64("NaT", "ns"))
            moments[of_each_bar(np.arange(len(has_date)))] = stamps.instants.view("M8[ns]")
        refuse_non_closes(layout, numbers, moments, settings)
    if stamps and stamps.intraday:
        extras = {name: _without_times(own, times, notes) for name, own in extras.items()}
        if times.time is not None and not dates.has_times:
            sources["date"] += f" and {quoted(layout.header[times.time])}"
    else:
        days = exchange_days(days, of_each_bar(dates.late), codes, symbols, notes)
    extra = pd.DataFrame()
    if any(extras.values()):
        frames = [
            read_extras(table, body.only(rows, extras[name].values()), extras[name], mark, settings, notes)
            for name, rows in kept_rows.items()
        ]
        extra = concat_tables(frames, lengths, notes)
    names_symbols = layout.symbol is not None or None not in layout.series
    return TableBars(days, codes, symbols, values, notes, dates.zone, names_symbols, extra, sources, stamps=stamps)


def _without_times(extras: dict[str, int], times: TimeColumns, notes: list[str]) -> dict[str, int]:
    """The extra columns of intraday bars, which have a `session` and a `session_close` of their own."""
    others = {header: column for header, column in extras.items() if column not in times.all}
    if taken := [header for header in others if header in (SESSION, SESSION_CLOSE, UTC_OFFSET)]:
        notes.append(f"left out {some(map(quoted, taken))}, a name that intraday bars use. To keep it, rename it.")
    return {header: column for header, column in others.items() if header not in taken}


def _as_returns(column: pa.ChunkedArray, in_percent: bool) -> pa.ChunkedArray:
    """A % sign makes a fraction, unless the returns stay in percent. CRSP writes a letter for a missing return."""
    if not is_text(column):
        return column
    column = pc.replace_substring_regex(column, r"^\s*[A-EPST]\s*$", "n/a")
    return pc.replace_substring(column, "%", "") if in_percent else as_digits(column)


def _crsp_prices(numbers: Numbers, header: str, notes: list[str]) -> Numbers:
    """On a day with no trade, CRSP gives the midpoint of bid and ask, and marks it with a minus."""
    if key(header) != "prc":
        return numbers
    notes.append(f"CRSP does not adjust {quoted(header)} for splits or dividends, and it was read as it is.")
    if midpoints := (numbers.values < 0).sum():
        notes.append(f"read {counted(midpoints, 'negative price')} as the midpoint of bid and ask, with no minus.")
    return replace(numbers, values=np.abs(numbers.values))


def _without_currency_id(
    layout: Layout, body: Body, kept_rows: dict[str | None, np.ndarray], settings: Settings, notes: list[str]
) -> Layout:
    """Ignores a `name` column that is one number throughout: CoinMarketCap puts the currency's id there."""
    column = layout.symbol
    if column is None or key(layout.header[column]) != "name" or "symbol" in settings.columns:
        return layout
    names = body.text(column).filter(kept_rows[None]).unique().to_pylist()
    if len(names) > 1 or not names[0].isdecimal():
        return layout
    remedy = settings.remedy("columns", f"symbol={layout.header[column]}")
    notes.append(f"{quoted(layout.header[column])} is {names[0]} on every row. Is that the symbol? {remedy}")
    return replace(layout, symbol=None)


def _field_sources(layout: Layout) -> dict[str, str]:
    def name(column: int) -> str:
        return quoted(layout.header[column]) if layout.header[column] else f"column {column + 1}"

    symbol, fields = next(iter(layout.series.items()))
    and_others = " and the like" if len(layout.series) > 1 else ""
    symbol_source = "the name of the file or sheet" if symbol is None else "the header"
    return {
        "date": name(layout.date),
        "symbol": symbol_source if layout.symbol is None else name(layout.symbol),
        **{field: name(column) + and_others for field, column in fields.items()},
    }


def _undated_notes(
    body: Body, layout: Layout, has_date: np.ndarray, numbers: _ByColumn, settings: Settings
) -> list[str]:
    """Notes on rows with no date, such as units. A price with no date is an error above the footer."""
    rows = np.flatnonzero(~has_date)
    if not len(rows):
        return []
    texts = {column: body.columns[column].take(rows).cast(pa.string()) for column in layout.used}
    has_close = np.any([~np.isnan(numbers[fields["close"]].values[rows]) for fields in layout.series.values()], axis=0)
    last = np.flatnonzero(has_date)[-1] if has_date.any() and not settings.in_memory else len(has_date)
    footer = (rows > last) & ~matches(texts[layout.date], r"[\d#]")
    if (undated_bars := rows[has_close & ~footer]).size:
        raise not_a_date(body, layout.date, undated_bars[0], "a price but no date", settings)
    filled_rows = rows[has_close | np.any([matches(text, r"\S") for text in texts.values()], axis=0)]
    if not len(filled_rows):
        return []
    cells = (body.columns[column][filled_rows[0]].as_py() for column in layout.used)
    example = quoted(next(filter(None, cells), ""))
    first = body.place(filled_rows[0])
    return [f"skipped {counted(len(filled_rows), 'row')} with no date, starting with {first}: {example}."]


def _priced_rows(
    body: Body,
    layout: Layout,
    has_date: np.ndarray,
    numbers: _ByColumn,
    mark: str,
    settings: Settings,
    notes: list[str],
) -> dict[str | None, np.ndarray]:
    """For each symbol in the layout, a mask of the rows with a date and a close. Text in such a row is an error."""
    kept_rows = {}
    marked_cells: list[tuple[int, int]] = []
    remedy = ""
    if layout.wide:
        remedy = (
            "No column is named as a close, so each was taken for one symbol's closes. "
            "Correct the cell, or name the close. " + settings.remedy("columns", "close=HEADER") + NOT_FOR
        )
    for name, fields in layout.series.items():
        # A row of a panel has other columns, and its next return may not be known yet.
        keeps_every_row = settings.returns is not None and name is None
        rows = has_date & (keeps_every_row | ~np.isnan(numbers[fields["close"]].values))
        for field, column in fields.items():
            unreadable = numbers[column].unreadable
            if (bad := unreadable[(has_date if field == "close" else rows)[unreadable]]).size:
                raise not_a_number(body, layout.header[column], column, bad[0], mark, settings, remedy)
            marked_cells += [(row, column) for row in numbers[column].marked[rows[numbers[column].marked]]]
        kept_rows[name] = rows
    unpriced_rows = {
        name: np.flatnonzero(has_date & ~rows) for name, rows in kept_rows.items() if (has_date & ~rows).any()
    }
    if empty_symbols := [name for name, rows in kept_rows.items() if not rows.any()]:
        if len(empty_symbols) == len(kept_rows):
            raise InputError("no row has both a date and a close.")
        notes.append(f"left out {some(empty_symbols)}, with no close on any date.")
    if None in unpriced_rows:
        places = some(map(body.place, unpriced_rows[None][:3])) + (
            " and others" if len(unpriced_rows[None]) > 3 else ""
        )
        notes.append(f"dropped {counted(len(unpriced_rows[None]), 'row')} with no close: {places}.")
    elif gaps := {name: len(rows) for name, rows in unpriced_rows.items() if name not in empty_symbols}:
        counts = some(f"{name} ({count:,})" for name, count in gaps.items())
        notes.append(f"dropped {counted(sum(gaps.values()), 'row')} with no close: {counts}.")
    if marked_cells:
        row, column = min(marked_cells)
        notes.append(
            f"read {counted(len(marked_cells), 'cell')} as missing, such as {quoted(body.columns[column][row])} "
            f"under {quoted(layout.header[column])} in {body.place(row)}."
        )
    return {name: rows for name, rows in kept_rows.items() if rows.any()}


def concat_arrays(arrays: list[np.ndarray]) -> np.ndarray:
    return arrays[0].view() if len(arrays) == 1 else np.concatenate(arrays)
