"""Reads bars, side tables, member lists and holdings from files and DataFrames, whatever their vendor's layout.

1. `paths` expands folders and globs into files, and `formats` opens each file as a `table.Table` of cells,
   through `text_files`, `workbooks` or `frames`.
2. `layouts` and `wide_tables` find the header and decide which column holds which field, by the headers in `names`.
3. `picking` keeps the rows that the user asked for, and `dates`, `numbers` and `extra_columns` parse their cells.
   `stamps` adds the time of day, and tells intraday bars from daily ones.
4. `bars` keeps the rows that have a date and a close, and `merging` joins all tables into one sorted frame.

`prices` runs these steps for bars, and `batches` spreads and caches them for many files. `side_tables` and `members`
read their inputs through `keyed_tables`, and `holdings` reads a broker's positions.
Every dropped row and every assumption goes into a note for the user. Ambiguous input raises an InputError that
names the option in `settings` that would resolve it.
"""

from nextbar.data.files.holdings import read_holdings
from nextbar.data.files.members import read_members
from nextbar.data.files.names import key as column_key
from nextbar.data.files.prices import as_bars, load_files, read_bars
from nextbar.data.files.side_tables import read_side_table

__all__ = ["as_bars", "column_key", "load_files", "read_bars", "read_holdings", "read_members", "read_side_table"]
