"""Bars, side tables, member lists and holdings, from the files and frames that people have."""

from nextbar.data.files.aliases import key as column_key
from nextbar.data.files.holdings import read_holdings
from nextbar.data.files.prices import as_bars, load_files, read_bars
from nextbar.data.files.side_tables import read_members, read_side_table

__all__ = ["as_bars", "column_key", "load_files", "read_bars", "read_holdings", "read_members", "read_side_table"]
