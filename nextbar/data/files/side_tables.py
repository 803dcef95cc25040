"""Reads side tables (values by date or symbol, such as the VIX or earnings)."""

import re
from collections.abc import Mapping
from dataclasses import replace
from itertools import pairwise

import pyarrow as pa

from nextbar.data.files.date_spellings import looks_like_date, month_end
from nextbar.data.files.dates import columns_of, date_cell, date_columns, read_dates
from nextbar.data.files.extra_columns import choose_extras
from nextbar.data.files.keyed_tables import KeyColumns, KeyedRows, Source, find_header, read_keyed
from nextbar.data.files.layouts import stacked_layout
from nextbar.data.files.names import PERIODS, SIDE_TABLE, field_of, key, match_fields
from nextbar.data.files.picking import series_hint
from nextbar.data.files.settings import TABLE_KEYS, Settings, Where
from nextbar.data.files.table import NoTableError, Row, Table, quoted
from nextbar.data.loaded import ALL_EXTRA, Extra, SideRows
from nextbar.errors import InputError, counted, some

_LONGER = 1.5  # A fiscal quarter may have 16 weeks beside others of 12. Half a year is twice as long.


def read_side_table(
    source: Source,
    *,
    known: str | None = None,
    columns: Mapping[str, str] | None = None,
    date_format: str | None = None,
    decimal: str | None = None,
    encoding: str | None = None,
    extra: Extra = ALL_EXTRA,
    where: Where | None = None,
    prefer_permno: bool = False,
) -> SideRows:
    """Reads a table of values by date, by symbol, or by both, from a file, a folder, a glob or a DataFrame.

    The result's `rows` has whichever of `symbol`, `date` and `published` the table has, sorted and unique by them,
    and the values under their own headers. A row whose values are missing is kept.

    Args:
        known: The header of the dates on which the rows were published.
        columns: The header to read as `date`, as `symbol`, or under a new name, such as `{"vix": "CLOSE"}`.
        where: Keep only the rows with these values, such as `{"dimension": "ARQ"}`.
        prefer_permno: Whether PERMNO is the symbol if the table has tickers too.
    """
    settings = Settings(
        columns or {},
        date_format,
        decimal,
        encoding,
        extra,
        reads="table",
        where=where or {},
        prefer_permno=prefer_permno,
    )
    if known:
        settings = replace(settings, columns={**settings.columns, "published": known})
    table = read_keyed(source, _side_table_columns, settings, "The table").without_duplicates()
    keys = [name for name in ("symbol", "date", "published") if name in table.rows]
    table = _shortest_periods(table, keys, settings)
    _refuse_conflicts(table, keys, settings)
    rows = table.rows
    if {"date", "published"} <= set(keys) and len(early_rows := rows[rows["published"] < rows["date"]]):
        table.notes.append(
            f"{table.origin}: {counted(len(early_rows), 'row')} came out before the date that they are about, "
            f"starting with {table.place(early_rows.index[0])}. That suits a forecast. Otherwise, check `known`."
        )
    return SideRows(rows.sort_values(keys, ignore_index=True), tuple(table.notes), table.origin)


def _shortest_periods(table: KeyedRows, keys: list[str], settings: Settings) -> KeyedRows:
    """Where a filing gives both a quarter and the year to date, as the SEC's do, keeps only the quarters."""
    rows = table.rows
    header = next((name for name in rows if field_of(name, PERIODS) == "start"), None)
    if header is None or "date" not in rows or not (rivals := rows.duplicated(keys, keep=False)).any():
        return table
    starts = read_dates(pa.chunked_array([pa.array(rows[header], from_pandas=True)]), settings).days
    lengths = (rows["date"] - starts).dt.days + 1
    usual_length = lengths[rivals].groupby([rows[name] for name in keys]).min().median()
    is_longer = lengths > _LONGER * usual_length
    if is_longer.any():
        table.notes.append(
            f"{table.origin}: kept the periods of about {usual_length:.0f} days, and dropped "
            f"{counted(is_longer.sum(), 'row')} of longer periods, such as a year to date, going by {quoted(header)}. "
            f"The first is {table.place(is_longer.idxmax())}."
        )
    return replace(table, rows=rows[~is_longer])


def _refuse_conflicts(table: KeyedRows, keys: list[str], settings: Settings) -> None:
    if not (pair := table.duplicate_pair(keys)):
        return
    both = table.rows.loc[pair]
    differing = [str(name) for name in both if both[name].nunique(dropna=False) > 1]
    shared_keys = ", ".join(f"{name} {both[name].astype('str').iloc[0]}" for name in keys)
    hints = {
        "date": "If it has dates, name their column under `columns`.",
        "symbol": "If it has symbols, name their column under `columns`.",
        "published": "If one revises the other, name the column of publication dates under `known`.",
    }
    hint = series_hint(differing, settings) or next(
        (hints[name] for name in TABLE_KEYS if name not in keys), "Or pick rows by a column's value, under `where`."
    )
    raise InputError(
        f"{table.origin}: {table.place(pair[0])} and {table.place(pair[1])} conflict: both have {shared_keys}, "
        f"but they differ under {quoted(differing[0])}. Remove one. {hint}"
    )


def _side_table_columns(table: Table, settings: Settings) -> KeyColumns:
    """Finds the columns of a side table. `settings.columns["published"]` is the header of its publication dates."""
    start, header, notes = _yfinance_header(table, settings) or find_header(table, SIDE_TABLE, settings)
    sample = table.first_rows()[start:]
    dated_columns = date_columns(sample, settings)
    for first, column in pairwise(dated_columns):
        same_name = key(header[column]).removesuffix("s") == key(header[first]).removesuffix("s")
        if column > first + 1 and (not header[column - 1] or same_name):
            raise InputError(
                f"it has tables side by side: column {column + 1} ({quoted(header[column])}) has dates of its own. "
                "Save each as a table of its own."
            )
    labels = _period_labels(header, sample, settings)
    fields = match_fields(
        ["" if column in labels else name for column, name in enumerate(header)], settings, SIDE_TABLE
    )
    dated_columns = [column for column in dated_columns if column not in fields.values()]
    rest_of_date: list[int] = []
    lacks_date = "date" not in settings.columns and "date" not in fields
    if lacks_date and (date_parts := _date_by_other_signs(header, sample, dated_columns, labels, fields)):
        fields["date"], *rest_of_date = date_parts
        dated_columns = [column for column in dated_columns if column not in date_parts]
    if "date" not in settings.columns and dated_columns:
        if rivals := [
            column for column in dated_columns if "date" not in fields or field_of(header[column], SIDE_TABLE) == "date"
        ]:
            name = header[rivals[0]] or rivals[0] + 1
            date = fields.get("date")
            raise InputError(
                f"the dates under {quoted(name)} may or may not be the dates of its rows. "
                + settings.remedy("columns", f"date={name}")
                + (" If they are not, use {date: ''}." if date is None else f" Or name {quoted(header[date])}.")
                + ("" if "published" in fields else " If they tell when a row was published, name them under `known`.")
            )
        if dated_columns and "published" not in fields:
            notes.append(
                f"{quoted(header[dated_columns[0]])} also holds dates. "
                "If rows were published then, name it under `known`."
            )
    if not fields.keys() & set(TABLE_KEYS):
        raise NoTableError(
            f"no date or symbol column among {some(filter(None, header), 15)}. "
            + settings.remedy("columns", "date=HEADER, symbol=HEADER")
        )
    renamed = {name: column for name, column in fields.items() if name not in TABLE_KEYS}
    other_headers = {
        column: name for column, name in enumerate(header) if column not in (*fields.values(), *rest_of_date)
    }
    values = renamed | choose_extras(other_headers, settings.extra, (*TABLE_KEYS, *settings.columns), notes)
    dates: dict[str, int] = {name: fields[name] for name in ("date", "published") if name in fields}
    if settings.extra.others and not values:
        raise InputError(f"it has no column of values, only {some(filter(None, header))}. Add one.")
    values = dict(sorted(values.items(), key=lambda item: item[1]))
    return KeyColumns(start, header, fields.get("symbol"), dates, values, notes, rest_of_date=rest_of_date)


def _period_labels(header: Row, sample: list[Row], settings: Settings) -> list[int]:
    """The columns that are named like dates but hold labels, such as Q1 under Fiscal Period, or 5 under Month."""
    stated_headers = {key(str(name)) for name in settings.columns.values()}

    def is_label(cell: str) -> bool:
        # Five digits may be a serial number or a Unix time, and three numbers a date in an unknown form.
        may_be_date = re.search(r"\d{5}|\d\D+\d+\D+\d", cell)
        return not (may_be_date or month_end(cell) or looks_like_date(cell, settings.date_format, True))

    return [
        column
        for column, name in enumerate(header)
        if field_of(name, SIDE_TABLE) == "date"
        and key(name) not in stated_headers
        and (cells := [row[column] for row in sample if row[column]])
        and all(map(is_label, cells))
    ]


def _date_by_other_signs(
    header: Row, sample: list[Row], dated_columns: list[int], labels: list[int], fields: dict[str, int]
) -> list[int]:
    """The date's column where no header names it; or its columns of year, month and day; or no column.

    `dated_columns` are the columns that hold dates and no field, and `labels` those that only name periods.
    """
    if dated_columns and not header[dated_columns[0]]:
        return dated_columns[:1]  # A saved index.
    parts = {field_of(header[column], PERIODS): column for column in labels}
    if "year" in parts and "month" in parts:
        return [parts[name] for name in ("year", "month", "day") if name in parts]
    if "published" in fields:
        return [column for column in dated_columns if field_of(header[column], PERIODS) == "end"][:1]
    if dated_columns:
        return []
    if not header[0] and 0 in columns_of(sample, month_end):
        return [0]
    return labels[:1]  # Reading it will fail, and say why.


def _yfinance_header(table: Table, settings: Settings) -> tuple[int, Row, list[str]] | None:
    """Flattens the two-row header of a yfinance download of one symbol, such as ^VIX. None for any other table."""
    rows = table.first_rows()
    sample = next((row for row in rows if date_cell(row, settings) is not None), [])
    for row_number in range(min(2, len(rows))):
        if stacked_header := stacked_layout(rows, row_number, sample, Settings(date_format=settings.date_format)):
            layout = stacked_header[1]
            if len(layout.symbol_headers) > 1:
                raise InputError("it has a column for each symbol. Give it a row for each symbol and date instead.")
            [names] = layout.symbol_headers.values()
            names = names | {layout.date: "Date"}
            return layout.start, [names.get(column, "") for column in range(len(sample))], []
    return None
