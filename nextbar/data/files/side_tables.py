"""Side tables, member lists and holdings."""

from collections.abc import Mapping
from dataclasses import replace
from itertools import pairwise

import numpy as np
import pandas as pd

from nextbar.data.files.aliases import MEMBERS, SIDE_TABLE, field_of, key
from nextbar.data.files.cells import (
    Row,
    choose,
    date_cell,
    date_columns,
)
from nextbar.data.files.keyed_tables import (
    TABLE_KEYS,
    Keyed,
    Keys,
    Source,
    find_header,
    first_duplicate_pair,
    read_keyed,
    required_fields,
)
from nextbar.data.files.layouts import match_fields, stacked_layout
from nextbar.data.files.settings import Settings
from nextbar.data.files.table import NoTable, Table, quoted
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
    """A table of values by date, by symbol, or by both, from a file, a folder, a glob or a frame.

    `rows` has what the table has of `date`, `symbol` and `published`, then its values under their headers. It is sorted
    by symbol, date and publication, and no two rows share all three. A row whose values are missing is kept.

    Args:
        known: the header of the dates on which the rows were published.
        columns: our names to the table's headers: `date`, `symbol`, or a new name for a column of values.
    """
    settings = Settings(columns or {}, date_format, decimal, encoding, extra, reads="table")
    if known:
        settings = replace(settings, columns={**settings.columns, "published": known})
    table = read_keyed(source, table_keys, settings, "The table")
    rows = _without_repeats(table)
    keys = [name for name in ("symbol", "date", "published") if name in rows]
    _refuse_conflicts(table, rows, keys)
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
    """Spells of membership: `symbol`, `first` and `last` (NaT: still in), sorted by symbol and first date.

    A spell may begin on the day that the one before it ends, since some lists end a spell on its first day out.
    """
    settings = Settings(columns or {}, date_format, encoding=encoding, reads="universe")
    table = read_keyed(source, member_keys, settings, "The member list")
    spells = _without_repeats(table).sort_values(["symbol", "first", "last"])
    for row, symbol, first, last in spells[spells["last"] < spells["first"]].head(1).itertuples():
        raise InputError(
            f"{table.origin}: {table.place(row)}: the spell of {symbol} ends on {last:%Y-%m-%d}, before it starts on "
            f"{first:%Y-%m-%d}. Correct the dates."
        )
    before = spells.shift()
    overlaps = np.flatnonzero((before["symbol"] == spells["symbol"]) & ~(before["last"] <= spells["first"]))
    if overlaps.size:
        earlier, later = spells.index[[overlaps[0] - 1, overlaps[0]]]
        raise InputError(
            f"{table.origin}: two spells of {spells['symbol'][later]} overlap, in {table.place(earlier)} and "
            f"{table.place(later)}. End the earlier before {spells['first'][later]:%Y-%m-%d}, or join them in one row."
        )
    return SideRows(spells.reset_index(drop=True), tuple(table.notes), table.origin)


def _without_repeats(table: Keyed) -> pd.DataFrame:
    if not len(table.rows):
        raise InputError(f"{table.origin}: it has a header but no rows. Export it again.")
    repeats = table.rows.duplicated()
    if repeats.any():
        table.notes.append(
            f"{table.origin}: dropped {counted(repeats.sum(), 'duplicate row')}, identical to rows that were kept. "
            f"The first is {table.place(repeats.idxmax())}."
        )
    return table.rows[~repeats]


def _refuse_conflicts(table: Keyed, rows: pd.DataFrame, keys: list[str]) -> None:
    if not (pair := first_duplicate_pair(rows, keys)):
        return
    both = rows.loc[pair]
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


def table_keys(table: Table, settings: Settings) -> Keys:
    """A side table's. `settings.columns` has the header of its publication dates under "published"."""
    start, header, notes = _download_header(table, settings) or find_header(table, SIDE_TABLE, settings)
    dated = date_columns(table.first_rows()[start:], settings)
    for first, at in pairwise(dated):
        if at > first + 1 and (
            not header[at - 1] or key(header[at]).removesuffix("s") == key(header[first]).removesuffix("s")
        ):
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
            raise InputError(
                f"the dates under {quoted(name)} may or may not be the dates of its rows. "
                + settings.remedy("columns", f"date={name}")
                + (
                    f" Or name {quoted(header[fields['date']])}."
                    if "date" in fields
                    else " If they are not, use {date: ''}."
                )
                + ("" if "published" in fields else " If they tell when a row was published, name them under `known`.")
            )
        if dated and "published" not in fields:
            notes.append(
                f"{quoted(header[dated[0]])} also holds dates. If rows were published then, name it under `known`."
            )
    if not fields.keys() & set(TABLE_KEYS):
        raise NoTable(
            f"no date or symbol column among {some(filter(None, header), 15)}. "
            + settings.remedy("columns", "date=HEADER, symbol=HEADER")
        )
    renamed = {name: at for name, at in fields.items() if name not in TABLE_KEYS}
    spare = {at: name for at, name in enumerate(header) if at not in fields.values()}
    values = renamed | choose(spare, settings.extra, (*TABLE_KEYS, *settings.columns), notes)
    dates: dict[str, int] = {name: fields[name] for name in ("date", "published") if name in fields}
    if settings.extra.others and not values:
        raise InputError(f"it has no column of values, only {some(filter(None, header))}. Add one.")
    return Keys(start, header, fields.get("symbol"), dates, dict(sorted(values.items(), key=lambda v: v[1])), notes)


def _download_header(table: Table, settings: Settings) -> tuple[int, Row, list[str]] | None:
    """yfinance's header of two rows over one symbol, such as ^VIX, as a header of one."""
    rows = table.first_rows()
    sample = next((row for row in rows if date_cell(row, settings) is not None), [])
    for at in range(min(2, len(rows))):
        if found := stacked_layout(rows, at, sample, Settings(date_format=settings.date_format)):
            layout = found[1]
            if len(layout.own) > 1:
                raise InputError("it has a column for each symbol. Give it a row for each symbol and date instead.")
            [names] = layout.own.values()
            return layout.start, [(names | {layout.date: "Date"}).get(at, "") for at in range(len(sample))], []
    return None


def member_keys(table: Table, settings: Settings) -> Keys:
    start, header, notes = find_header(table, MEMBERS, settings)
    remedy = settings.remedy("columns", "symbol=HEADER, first=HEADER, last=HEADER")
    fields = required_fields(header, MEMBERS, settings, f"Are they there under other names? {remedy}")
    return Keys(start, header, fields.pop("symbol"), {name: fields[name] for name in ("first", "last")}, {}, notes)
