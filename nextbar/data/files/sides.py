"""Side tables, member lists and holdings."""

from collections.abc import Mapping
from dataclasses import replace

import numpy as np
import pandas as pd

from nextbar.data.files.keyed import Keyed, Source, read_keyed
from nextbar.data.files.keys import TABLE_KEYS, holding_keys, member_keys, table_keys
from nextbar.data.files.settings import Settings
from nextbar.data.files.table import quoted
from nextbar.data.loaded import ALL_EXTRA, Extra, SideRows
from nextbar.errors import InputError, counted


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


def read_holdings(source: Source) -> SideRows:
    """What an account holds: `symbol` and `shares`, negative for a short. A header alone is an empty account."""
    settings = Settings(extra=Extra(numbers=("shares",)), reads="holdings")
    table = read_keyed(source, holding_keys, settings, "The holdings")
    rows = table.rows
    for row, symbol in rows["symbol"][~np.isfinite(rows["shares"])].head(1).items():
        raise InputError(
            f"{table.origin}: {table.place(row)} has no number of shares for {symbol}. Fill it in or remove the row."
        )
    if pair := _first_pair(rows, ["symbol"]):
        raise InputError(
            f"{table.origin}: {rows['symbol'][pair[0]]} is in both {table.place(pair[0])} and {table.place(pair[1])}. "
            "Add up its shares in one row."
        )
    return SideRows(rows, tuple(table.notes), table.origin)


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


def _first_pair(rows: pd.DataFrame, keys: list[str]) -> list[int]:
    """The first two rows with the same keys, if there are any."""
    later = rows.index[rows.duplicated(keys)]
    return list(rows.index[(rows[keys] == rows.loc[later[0], keys]).all(axis=1)][:2]) if len(later) else []


def _refuse_conflicts(table: Keyed, rows: pd.DataFrame, keys: list[str]) -> None:
    if not (pair := _first_pair(rows, keys)):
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
