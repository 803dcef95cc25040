"""Reads what an account holds."""

import numpy as np

from nextbar.data.files.aliases import HOLDINGS
from nextbar.data.files.keyed_tables import Keys, Source, find_header, first_duplicate_pair, read_keyed, required_fields
from nextbar.data.files.settings import Settings
from nextbar.data.files.table import Table
from nextbar.data.loaded import Extra, SideRows
from nextbar.errors import InputError


def read_holdings(source: Source) -> SideRows:
    """What an account holds: `symbol` and `shares`, negative for a short. A header alone is an empty account."""
    settings = Settings(extra=Extra(numbers=("shares",)), reads="holdings")
    table = read_keyed(source, holding_keys, settings, "The holdings")
    rows = table.rows
    for row, symbol in rows["symbol"][~np.isfinite(rows["shares"])].head(1).items():
        raise InputError(
            f"{table.origin}: {table.place(row)} has no number of shares for {symbol}. Fill it in or remove the row."
        )
    if pair := first_duplicate_pair(rows, ["symbol"]):
        raise InputError(
            f"{table.origin}: {rows['symbol'][pair[0]]} is in both {table.place(pair[0])} and {table.place(pair[1])}. "
            "Add up its shares in one row."
        )
    return SideRows(rows, tuple(table.notes), table.origin)


def holding_keys(table: Table, settings: Settings) -> Keys:
    start, header, notes = find_header(table, HOLDINGS, settings)
    fields = required_fields(header, HOLDINGS, settings, "A short position has negative shares.")
    return Keys(start, header, fields.pop("symbol"), {}, {"shares": fields["shares"]}, notes)
