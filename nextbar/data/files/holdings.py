"""Reads the positions that an account holds, from which orders are worked out."""

from functools import partial

import numpy as np

from nextbar.data.files.keyed_tables import Source, find_required, read_keyed
from nextbar.data.files.names import HOLDINGS
from nextbar.data.files.settings import Settings
from nextbar.data.loaded import Extra, SideRows
from nextbar.errors import InputError


def read_holdings(source: Source) -> SideRows:
    """Reads `symbol` and `shares` (negative for a short). A file with only a header is an empty account."""
    settings = Settings(extra=Extra(numbers=("shares",)), reads="holdings")
    find_columns = partial(find_required, HOLDINGS, "A short position has negative shares.")
    table = read_keyed(source, find_columns, settings, "The holdings")
    rows = table.rows
    for row, symbol in rows["symbol"][~np.isfinite(rows["shares"])].head(1).items():
        raise InputError(
            f"{table.origin}: {table.place(row)} has no number of shares for {symbol}. Fill it in or remove the row."
        )
    if pair := table.duplicate_pair(["symbol"]):
        raise InputError(
            f"{table.origin}: {rows['symbol'][pair[0]]} is in both {table.place(pair[0])} and {table.place(pair[1])}. "
            "Add up its shares in one row."
        )
    return SideRows(rows, tuple(table.notes), table.origin)
