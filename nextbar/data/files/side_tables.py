"""Reads side tables (values by date or symbol, such as the VIX or earnings) and a universe's member list."""

from collections.abc import Mapping
from dataclasses import replace
from functools import partial
from itertools import pairwise

import numpy as np

from nextbar.data.files.dates import date_cell, date_columns
from nextbar.data.files.extra_columns import choose_extras
from nextbar.data.files.keyed_tables import KeyColumns, KeyedRows, Source, find_header, find_required, read_keyed
from nextbar.data.files.layouts import stacked_layout
from nextbar.data.files.names import MEMBERS, SIDE_TABLE, field_of, key, match_fields
from nextbar.data.files.settings import TABLE_KEYS, Settings
from nextbar.data.files.table import NoTableError, Row, Table, quoted
from nextbar.data.loaded import ALL_EXTRA, Extra, SideRows
from nextbar.errors import InputError, counted, some


def read_side_table(
    source: Source,
    *,
    known: str | None = None,
    columns: Mapping[str, str] | None = None,
    date_format: str | None = None,
    decimal: str | None = None,
    encoding: str | None = None,
    extra: Extra = ALL_EXTRA,
) -> SideRows:
    """Reads a table of values by date, by symbol, or by both, from a file, a folder, a glob or a DataFrame.

    The result's `rows` has whichever of `symbol`, `date` and `published` the table has, sorted and unique by them,
    and the values under their own headers. A row whose values are missing is kept.

    Args:
        known: The header of the dates on which the rows were published.
        columns: The header to read as `date`, as `symbol`, or under a new name, such as `{"vix": "CLOSE"}`.
    """
    settings = Settings(columns or {}, date_format, decimal, encoding, extra, reads="table")
    if known:
        settings = replace(settings, columns={**settings.columns, "published": known})
    table = _without_duplicates(read_keyed(source, _side_table_columns, settings, "The table"))
    rows = table.rows
    keys = [name for name in ("symbol", "date", "published") if name in rows]
    _refuse_conflicts(table, keys)
    if {"date", "published"} <= set(keys) and len(early := rows[rows["published"] < rows["date"]]):
        table.notes.append(
            f"{table.origin}: {counted(len(early), 'row')} came out before the date that they are about, starting with "
            f"{table.place(early.index[0])}. That suits a forecast. Otherwise, check `known`."
        )
    return SideRows(rows.sort_values(keys, ignore_index=True), tuple(table.notes), table.origin)


def read_members(
    source: Source,
    *,
    columns: Mapping[str, str] | None = None,
    date_format: str | None = None,
    encoding: str | None = None,
) -> SideRows:
    """Reads periods of membership: `symbol`, `first` and `last` (NaT if still a member), sorted in that order.

    A period may begin on the day that the previous one ends, since some lists give the first day out as the end.
    """
    settings = Settings(columns or {}, date_format, encoding=encoding, reads="universe")
    remedy = settings.remedy("columns", "symbol=HEADER, first=HEADER, last=HEADER")
    find_columns = partial(find_required, MEMBERS, f"Are they there under other names? {remedy}")
    table = _without_duplicates(read_keyed(source, find_columns, settings, "The member list"))
    periods = table.rows.sort_values(["symbol", "first", "last"])
    for row, symbol, first, last in periods[periods["last"] < periods["first"]].head(1).itertuples():
        raise InputError(
            f"{table.origin}: {table.place(row)}: the membership of {symbol} ends on {last:%Y-%m-%d}, before it "
            f"starts on {first:%Y-%m-%d}. Correct the dates."
        )
    before = periods.shift()
    overlaps = np.flatnonzero((before["symbol"] == periods["symbol"]) & ~(before["last"] <= periods["first"]))
    if overlaps.size:
        earlier, later = periods.index[[overlaps[0] - 1, overlaps[0]]]
        raise InputError(
            f"{table.origin}: two memberships of {periods['symbol'][later]} overlap, in {table.place(earlier)} and "
            f"{table.place(later)}. End the earlier before {periods['first'][later]:%Y-%m-%d}, or join them in one row."
        )
    return SideRows(periods.reset_index(drop=True), tuple(table.notes), table.origin)


def _without_duplicates(table: KeyedRows) -> KeyedRows:
    if not len(table.rows):
        raise InputError(f"{table.origin}: it has a header but no rows. Export it again.")
    repeats = table.rows.duplicated()
    if repeats.any():
        table.notes.append(
            f"{table.origin}: dropped {counted(repeats.sum(), 'duplicate row')}, identical to rows that were kept. "
            f"The first is {table.place(repeats.idxmax())}."
        )
    return replace(table, rows=table.rows[~repeats])


def _refuse_conflicts(table: KeyedRows, keys: list[str]) -> None:
    if not (pair := table.duplicate_pair(keys)):
        return
    both = table.rows.loc[pair]
    column = next(name for name in both if both[name].nunique(dropna=False) > 1)
    same = ", ".join(f"{name} {both[name].astype('str').iloc[0]}" for name in keys)
    hints = {
        "date": " If it has dates, name their column under `columns`.",
        "symbol": " If it has symbols, name their column under `columns`.",
        "published": " If one revises the other, name the column of publication dates under `known`.",
    }
    raise InputError(
        f"{table.origin}: {table.place(pair[0])} and {table.place(pair[1])} conflict: both have {same}, but they "
        f"differ under {quoted(column)}. Remove one."
        + next((hints[name] for name in TABLE_KEYS if name not in keys), "")
    )


def _side_table_columns(table: Table, settings: Settings) -> KeyColumns:
    """Finds the columns of a side table. `settings.columns["published"]` is the header of its publication dates."""
    start, header, notes = _yfinance_header(table, settings) or find_header(table, SIDE_TABLE, settings)
    dated = date_columns(table.first_rows()[start:], settings)
    for first, at in pairwise(dated):
        same_name = key(header[at]).removesuffix("s") == key(header[first]).removesuffix("s")
        if at > first + 1 and (not header[at - 1] or same_name):
            raise InputError(
                f"it has tables side by side: column {at + 1} ({quoted(header[at])}) has dates of its own. "
                "Save each as a table of its own."
            )
    fields = match_fields(header, settings, SIDE_TABLE)
    dated = [at for at in dated if at not in fields.values()]
    if "date" not in settings.columns and dated:
        if "date" not in fields and not header[dated[0]]:
            fields["date"] = dated.pop(0)  # A saved index.
        if rivals := [at for at in dated if "date" not in fields or field_of(header[at], SIDE_TABLE) == "date"]:
            name = header[rivals[0]] or rivals[0] + 1
            found = fields.get("date")
            raise InputError(
                f"the dates under {quoted(name)} may or may not be the dates of its rows. "
                + settings.remedy("columns", f"date={name}")
                + (" If they are not, use {date: ''}." if found is None else f" Or name {quoted(header[found])}.")
                + ("" if "published" in fields else " If they tell when a row was published, name them under `known`.")
            )
        if dated and "published" not in fields:
            notes.append(
                f"{quoted(header[dated[0]])} also holds dates. If rows were published then, name it under `known`."
            )
    if not fields.keys() & set(TABLE_KEYS):
        raise NoTableError(
            f"no date or symbol column among {some(filter(None, header), 15)}. "
            + settings.remedy("columns", "date=HEADER, symbol=HEADER")
        )
    renamed = {name: at for name, at in fields.items() if name not in TABLE_KEYS}
    spare = {at: name for at, name in enumerate(header) if at not in fields.values()}
    values = renamed | choose_extras(spare, settings.extra, (*TABLE_KEYS, *settings.columns), notes)
    dates: dict[str, int] = {name: fields[name] for name in ("date", "published") if name in fields}
    if settings.extra.others and not values:
        raise InputError(f"it has no column of values, only {some(filter(None, header))}. Add one.")
    values = dict(sorted(values.items(), key=lambda item: item[1]))
    return KeyColumns(start, header, fields.get("symbol"), dates, values, notes)


def _yfinance_header(table: Table, settings: Settings) -> tuple[int, Row, list[str]] | None:
    """Flattens the two-row header of a yfinance download of one symbol, such as ^VIX. None for any other table."""
    rows = table.first_rows()
    sample = next((row for row in rows if date_cell(row, settings) is not None), [])
    for at in range(min(2, len(rows))):
        if found := stacked_layout(rows, at, sample, Settings(date_format=settings.date_format)):
            layout = found[1]
            if len(layout.symbol_headers) > 1:
                raise InputError("it has a column for each symbol. Give it a row for each symbol and date instead.")
            [names] = layout.symbol_headers.values()
            return layout.start, [(names | {layout.date: "Date"}).get(at, "") for at in range(len(sample))], []
    return None
