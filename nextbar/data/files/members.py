"""Reads a universe's member list as periods of membership.

The list may hold those periods (`symbol,first,last`), the members on each date (`date,tickers`), or a log of changes
(`date,add,remove` or `date,symbol,action`).
"""

import re
from collections.abc import Iterable, Mapping
from dataclasses import replace

import numpy as np
import pandas as pd

from nextbar.data.files.dates import date_cell, date_columns
from nextbar.data.files.keyed_tables import KeyColumns, KeyedRows, Source, find_header, read_keyed
from nextbar.data.files.names import MEMBER_ACTIONS, MEMBER_LISTS, MEMBERS, clean_symbol, key, match_fields
from nextbar.data.files.numbers import is_blank
from nextbar.data.files.settings import Settings, Where
from nextbar.data.files.table import NoTableError, Row, Table, quoted, row_width, title_notes
from nextbar.data.loaded import SideRows
from nextbar.errors import InputError, some

# A change of membership: its date, whether the symbol joins, the symbol, and the label of its row.
_Change = tuple[pd.Timestamp, bool, str, int]
_DAY = pd.Timedelta(days=1)
_YES_OR_NO = frozenset(("0", "1", "0.0", "1.0", "true", "false", "y", "n", "yes", "no"))
_LEAST_STAYING = 0.5  # Whole lists of members have at least this share of their symbols in the next list too.


def read_members(
    source: Source,
    *,
    columns: Mapping[str, str] | None = None,
    date_format: str | None = None,
    encoding: str | None = None,
    where: Where | None = None,
    prefer_permno: bool = False,
) -> SideRows:
    """Reads periods of membership: `symbol`, `first` and `last` (NaT if still a member), sorted in that order.

    A period may begin on the day that the previous one ends, since some lists give the first day out as the end.
    """
    settings = Settings(
        columns or {}, date_format, encoding=encoding, reads="universe", where=where or {}, prefer_permno=prefer_permno
    )
    table = read_keyed(source, _member_columns, settings, "The member list").without_duplicates()
    if "first" not in table.rows:
        is_log = "added" in table.rows or "action" in table.rows
        changes = _logged_changes(table) if is_log else _changes_between_lists(table, settings)
        table = replace(table, rows=_periods_from(changes, table))
    periods = table.rows.reindex(columns=["symbol", "first", "last"]).astype({"last": "datetime64[ns]"})
    periods = periods.sort_values(["symbol", "first", "last"])
    _refuse_impossible(periods, table)
    if periods["last"].isna().all():
        table.notes.append(
            f"{table.origin}: no symbol ever leaves, so these may be only today's members. Such survivors flatter a "
            "backtest. Add those that left, with their last dates."
        )
    return SideRows(periods.reset_index(drop=True), tuple(table.notes), table.origin)


def _member_columns(table: Table, settings: Settings) -> KeyColumns:
    if headerless := _headerless_columns(table, settings):
        return headerless
    start, header, notes = find_header(table, MEMBER_LISTS | MEMBERS, settings)
    sample = table.first_rows()[start:]
    fields = match_fields(header, settings, MEMBERS)
    remedy = "Are they there under other names? "
    remedy += settings.remedy("columns", "symbol=HEADER, first=HEADER, last=HEADER")
    if {"symbol", "first"} <= fields.keys():
        if (
            "last" not in fields
            and "last" not in settings.columns
            and _may_hold_dates(header, sample, fields, settings)
        ):
            raise InputError(
                f"no last column among {some(filter(None, header), 15)}. Head its columns symbol, first, last. "
                f"{remedy} If the list has no last dates, use {{last: ''}}."
            )
        dates: dict[str, int] = {name: fields[name] for name in ("first", "last") if name in fields}
        return KeyColumns(start, header, fields["symbol"], dates, {}, notes)

    lists = match_fields(header, settings, MEMBER_LISTS)
    if {"date", "added", "removed"} <= lists.keys():
        symbol = None
        texts = {name: lists[name] for name in ("added", "removed")}
    elif {"date", "symbol"} <= lists.keys() and "last" not in fields:
        symbol = lists["symbol"]
        texts = {"action": lists["action"]} if _holds_actions(sample, lists, settings) else {}
        _refuse_flags(header, sample, settings)
    else:
        raise (InputError if fields or lists else NoTableError)(
            f"no {'first' if 'symbol' in fields else 'symbol'} column among {some(filter(None, header), 15)}. Head its "
            f"columns symbol, first, last; or date, symbols; or date, added, removed. {remedy}"
        )
    for number, row in enumerate(sample, start + 1):
        if row_width(row) > row_width(header) and date_cell(row, settings) is not None:
            raise InputError(f"line {number} has more cells than the header. Put quotes around each list of symbols.")
    return KeyColumns(start, header, symbol, {"date": lists["date"]}, {}, notes, texts=texts)


def _headerless_columns(table: Table, settings: Settings) -> KeyColumns | None:
    """The columns of a list that is only rows of a symbol, a first date and a last date, as Qlib's lists are."""
    rows = table.first_rows()
    start = next((number for number, row in enumerate(rows) if row_width(row) > 1), None)
    if start is None or len(rows[start]) != 3 or date_cell(rows[start], settings) != 1 or settings.columns:
        return None
    notes = [*title_notes(rows[:start]), "it has no header, and was read as symbol, first date and last date."]
    return KeyColumns(start, ["symbol", "first", "last"], 0, {"first": 1, "last": 2}, {}, notes)


def _may_hold_dates(header: Row, sample: list[Row], fields: dict[str, int], settings: Settings) -> bool:
    """Whether a column that is no field could be the last dates: it has dates, or its first rows are empty."""
    empty_columns = [
        column for column, name in enumerate(header) if name and all(is_blank(row[column]) for row in sample)
    ]
    return bool({*empty_columns, *date_columns(sample, settings)} - set(fields.values()))


def _holds_actions(sample: list[Row], fields: dict[str, int], settings: Settings) -> bool:
    """A column headed Type or Change makes the list a log only if it has words such as `added`."""
    return "action" in fields and (
        "action" in settings.columns or any(key(row[fields["action"]]) in MEMBER_ACTIONS for row in sample)
    )


def _refuse_flags(header: Row, sample: list[Row], settings: Settings) -> None:
    """Refuses a column of ones and zeros, since the rows with a zero would pass for members."""
    for column, name in enumerate(header):
        cells = {row[column].lower() for row in sample} - {""}
        is_settled = not name or key(name) in map(key, (*settings.where, *settings.columns.values()))
        if cells and cells <= _YES_OR_NO and not is_settled and key(name) not in MEMBER_LISTS:
            raise InputError(
                f"{quoted(name)} may say which rows are members. Pick those rows, or remove the column. "
                + settings.remedy("where", f"{name}={max(cells, key=lambda cell: cell[0] in '1ty')}")
            )


def _symbols_in(cell: str) -> list[str]:
    """The symbols of a cell such as `KO,PEP` or `['KO', 'PEP']`."""
    symbols = (clean_symbol(part.strip(" []'")) for part in re.split(r"[,;|\n]", cell))
    return [symbol for symbol in symbols if symbol.strip("-")]


def _logged_changes(table: KeyedRows) -> Iterable[_Change]:
    for label, row in zip(table.rows.index, table.rows.to_dict("records"), strict=True):
        if "added" in row:
            cells = {True: row["added"], False: row["removed"]}
        elif key(row["action"]) in MEMBER_ACTIONS:
            cells = {MEMBER_ACTIONS[key(row["action"])]: row["symbol"]}
        else:
            raise InputError(
                f"{table.origin}: {table.place(label)}: {quoted(row['action'])} is neither added nor removed. "
                "Correct it, or remove the row."
            )
        for joins, cell in cells.items():
            yield from ((row["date"], joins, symbol, label) for symbol in _symbols_in(cell))


def _changes_between_lists(table: KeyedRows, settings: Settings) -> list[_Change]:
    changes: list[_Change] = []
    members: set[str] = set()
    listed = stayed = 0
    symbols_in = {cell: _symbols_in(cell) for cell in table.rows["symbol"].unique()}
    for _, rows in table.rows.groupby("date"):
        day = rows["date"].iloc[0]
        on_day = {symbol for cell in rows["symbol"].tolist() for symbol in symbols_in[cell]}
        changes += [(day, symbol in on_day, symbol, rows.index[0]) for symbol in members ^ on_day]
        listed += len(members)
        stayed += len(members & on_day)
        members = on_day
    if stayed < _LEAST_STAYING * listed:
        raise InputError(
            f"{table.origin}: most symbols of a date are not under the next date, so these are not whole lists of "
            "members. If each date is the day on which a symbol joined, name it as the first. "
            + settings.remedy("columns", "first=HEADER")
            + " If the rows are changes, add a column `action` that says added or removed."
        )
    table.notes.append(f"{table.origin}: took the symbols of each date for all the members until the next date.")
    return changes


def _periods_from(changes: Iterable[_Change], table: KeyedRows) -> pd.DataFrame:
    """A symbol is a member from the day on which it joins to the day before it leaves."""
    first_days: dict[str, pd.Timestamp] = {}
    periods = []
    for day, joins, symbol, label in sorted(changes):  # On one day, a ticker is given up before it is taken again.
        if joins == (symbol in first_days):
            fault = "added while it is a member" if joins else "removed while it is not a member"
            raise InputError(
                f"{table.origin}: {table.place(label)}: {symbol} is {fault}. A log must begin by adding all the "
                "members of its first date, and have every change after that."
            )
        if joins:
            first_days[symbol] = day
        else:
            periods.append((symbol, first_days.pop(symbol), day - _DAY))
    rows = [*periods, *((symbol, first, None) for symbol, first in first_days.items())]
    return pd.DataFrame(rows, columns=["symbol", "first", "last"]).astype({"symbol": "str", "first": "datetime64[ns]"})


def _refuse_impossible(periods: pd.DataFrame, table: KeyedRows) -> None:
    """Refuses a period that ends before it starts, and two periods of one symbol that overlap."""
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
