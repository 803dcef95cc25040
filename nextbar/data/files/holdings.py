"""Reads the positions that an account holds, from a plain table or from a broker's statement.

A statement may hold several tables, and rows of cash and totals. The positions are read, and a note names the rest.
The words that brokers use are in `names`.
"""

import re
from collections.abc import Callable, Mapping
from dataclasses import dataclass, field, replace
from pathlib import Path

import numpy as np
import pandas as pd
import pyarrow as pa

from nextbar.data.files import names
from nextbar.data.files.extra_columns import read_extras
from nextbar.data.files.formats import open_file
from nextbar.data.files.keyed_tables import errors_from
from nextbar.data.files.names import HOLDINGS, clean_symbol, field_of, key, lookalike_notes, match_fields
from nextbar.data.files.numbers import is_blank, looks_like_number
from nextbar.data.files.paths import expand, file_labels
from nextbar.data.files.settings import Settings, check_limit
from nextbar.data.files.table import Body, NoTableError, Row, Selection, Table, quoted, row_width, title_notes
from nextbar.data.loaded import Extra, SideRows
from nextbar.errors import InputError, counted, some

_ISIN = r"[A-Z]{2}[A-Z\d]{9}\d"
_REMARK = re.compile(r"[^\W\d].* |^\W*$")  # a sentence, or a rule of dashes


def read_holdings(
    source: str | Path,
    *,
    columns: Mapping[str, str] | None = None,
    decimal: str | None = None,
    encoding: str | None = None,
) -> SideRows:
    """Reads `symbol` and `shares` (negative for a short). A file with only a header is an empty account."""
    settings = Settings(columns or {}, None, decimal, encoding, Extra(numbers=("shares",)), reads="holdings")
    files, notes = expand([source])
    origin = files[0].name if len(files) == 1 else str(source)
    parts = [part for file, label in file_labels(files).items() for part in _read_file(file, label, settings, notes)]
    rows = pd.concat(parts, ignore_index=True)
    for symbol in rows["symbol"][rows["symbol"].duplicated()][:1]:
        first, second = rows["place"][rows["symbol"] == symbol][:2]
        raise InputError(f"{origin}: {symbol} is in both {first} and {second}. Add up its shares in one row.")
    notes += [f"{origin}: {note}" for note in lookalike_notes(rows["symbol"], "symbols")]
    if len(isins := rows["symbol"][rows["symbol"].str.fullmatch(_ISIN)]):
        notes.append(f"{origin}: ISINs match no ticker, unless the bars use them too: {some(isins)}.")
    return SideRows(rows[["symbol", "shares"]], tuple(notes), origin)


@dataclass(frozen=True)
class _Listing:
    """One table of symbols and shares. `rows` are by their number in the file, from 0."""

    at: int
    header: Row
    fields: dict[str, int]
    rows: dict[int, Row] = field(default_factory=dict)

    @property
    def section(self) -> str | None:
        """Its title, in a statement whose rows each begin with a title and the word Header or Data."""
        return self.header[0] if self.header[1] == "Header" else None

    def cell(self, row: Row, name: str) -> str:
        return row[self.fields[name]] if self.fields.get(name, len(row)) < len(row) else ""

    def sign_of_trades(self) -> str | None:
        """Why this seems to list trades or orders, and not positions."""
        if self.section:
            return None if key(self.section) in names.POSITION_SECTIONS else f"its title is {quoted(self.section)}"
        if found := [cell for cell in self.header if key(cell) in names.TRADE_HEADERS]:
            return f"it has the column {quoted(found[0])}"
        cells = (key(cell) for row in self.rows.values() for cell in row[: len(self.header)])
        own = {key(self.cell(row, "symbol")) for row in self.rows.values()}
        return next((f"it has the word {cell!r}" for cell in cells if cell in names.TRADE_SIDES - own), None)


def _read_file(file: Path, label: str, settings: Settings, notes: list[str]) -> list[pd.DataFrame]:
    """The positions on each of a file's sheets. Sheets that have none are skipped."""
    with errors_from(label):
        tables = open_file(file, settings)
    parts, skipped = [], []
    for table in tables:
        where, told = f"{label}, sheet {table.sheet}" if len(tables) > 1 else label, list[str]()
        try:
            with errors_from(where):
                parts.append(_read_sheet(table, settings, told))
        except NoTableError as error:
            skipped.append((table.sheet, error))
        notes += [f"{where}: {note}" for note in told]
    if not parts:
        raise skipped[0][1]
    if skipped:
        notes.append(f"{label}: skipped sheets with no positions: {some(sheet for sheet, _ in skipped)}.")
    return parts


def _read_sheet(table: Table, settings: Settings, notes: list[str]) -> pd.DataFrame:
    rows, stored = _all_rows(table)

    def place(row: int) -> str:
        return f"{'line' if table.lines else 'row'} {row + 1 - (table.header_rows or 0)}"

    listings = _listings(rows, settings)
    notes += title_notes(rows[: listings[0].at])
    listing = _positions(listings, place, settings, notes)
    held = {at: row for at, row in listing.rows.items() if not _is_no_position(listing, row)}
    skipped = [row for at, row in listing.rows.items() if at not in held]
    if others := [listing.cell(row, "symbol") or next(filter(None, row)) for row in skipped]:
        notes.append(f"skipped {counted(len(others), 'row')} of cash, totals or remarks: {some(map(quoted, others))}.")
    named = row_width(listing.header)
    for at, row in held.items():
        if not row_width(row) <= named <= len(row):
            raise InputError(
                f"{place(at)} has {counted(len(row), 'cell')} where the header has {named}. "
                "Correct the line, and put quotes around values that hold the separator."
            )
    lines, column = list(held), listing.fields["shares"]
    cells = pa.chunked_array([[listing.cell(row, "shares") or None for row in held.values()]], pa.string())
    body = Body({column: cells}, lambda row: place(lines[row]))
    if stored:  # Numeric cells of a workbook need no decimal mark.
        body = stored.only(np.isin(np.arange(table.header_rows or 0, len(rows)), lines), [column])
    shares = read_extras(table, body, {"shares": column}, None, settings, notes)["shares"]
    positions = [
        (*_position(listing, row, count, place(at), settings), place(at))
        for (at, row), count in zip(held.items(), shares, strict=True)
    ]
    return pd.DataFrame(positions, columns=["symbol", "shares", "place"]).astype({"symbol": "str", "shares": float})


def _all_rows(table: Table) -> tuple[list[Row], Body | None]:
    """Every row as trimmed text and, unless the file is text, its cells as they are stored."""
    if table.lines:
        return [[cell.strip() for cell in row] for row in table.lines()], None
    head = table.first_rows()
    if not any(map(any, head)):
        return [], None
    body = table.read(Selection(0, head[0], [], list(range(len(head[0]))), None, 0))
    check_limit(len(body.columns[0]), "rows of holdings", "Export only the positions.")
    rows = zip(*(body.text(at).to_pylist() for at in body.columns), strict=True)
    return [*head[: table.header_rows or 0], *map(list, rows)], body


def _listings(rows: list[Row], settings: Settings) -> list[_Listing]:
    """Split the rows at each header that names both a symbol and a number of shares."""
    listings: list[_Listing] = []
    for at, row in enumerate(rows):
        last = listings[-1] if listings else None
        is_data = last and not last.section and looks_like_number(last.cell(row, "shares"))
        if not is_data and all(_names(name, row, settings, is_first=not last) for name in ("symbol", "shares")):
            listings.append(_Listing(at, row, match_fields(row, settings, HOLDINGS)))
        elif last and any(row) and (not last.section or row[:2] == [last.section, "Data"]):
            last.rows[at] = row
    if not listings:
        widest = max(rows, key=row_width, default=[])
        raise NoTableError(
            f"no row heads both a symbol and a shares column. It has {some(filter(None, widest), 15) or 'no cells'}. "
            + settings.remedy("columns", "symbol=HEADER --column shares=HEADER")
        )
    return listings


def _names(name: str, row: Row, settings: Settings, *, is_first: bool) -> bool:
    """Whether a row holds the header of this field. A column that is given by number is in the first wide row."""
    if (stated := settings.columns.get(name)) is None:
        return any(field_of(cell, HOLDINGS) == name for cell in row if cell)
    return (
        int(stated) <= row_width(row) and is_first if stated.isdecimal() else key(stated) in map(key, filter(None, row))
    )


def _positions(listings: list[_Listing], place: Callable[[int], str], settings: Settings, notes: list[str]) -> _Listing:
    """The one table of positions. Tables with the same header, as for several accounts, count as one."""
    if any(set(one.header) >= names.ORDER_HEADERS for one in listings):
        raise InputError("it lists nextbar's orders, and not what you hold. Export your positions from your broker.")
    signs = {one.at: sign for one in listings if (sign := one.sign_of_trades())}
    # Naming the column of shares says that a file's only table holds positions.
    if len(listings) == 1 and "shares" in settings.columns:
        notes += [f"read as positions, though {sign}. Check that these are not trades." for sign in signs.values()]
        return listings[0]
    trades = [f"the table at {place(at)} seems to list trades, since {sign}" for at, sign in signs.items()]
    kept = [one for one in listings if one.at not in signs]
    if not kept:
        column = listings[0].header[listings[0].fields["shares"]]
        remedy = f" If these are positions, say so. {settings.remedy('columns', quoted(f'shares={column}'))}"
        raise NoTableError(f"{trades[0]}. Export your positions from your broker.{remedy * (len(listings) == 1)}")
    if others := [one for one in kept if one.header != kept[0].header]:
        raise InputError(
            f"the tables at {place(kept[0].at)} and {place(others[0].at)} could both be the positions. "
            "Remove one, or put all positions under one header."
        )
    notes += [f"{sentence}, and was skipped." for sentence in trades]
    return replace(kept[0], rows={at: row for one in kept for at, row in one.rows.items()})


def _is_no_position(listing: _Listing, row: Row) -> bool:
    symbol, has_shares = listing.cell(row, "symbol"), not is_blank(listing.cell(row, "shares"))
    if names.TOTAL.fullmatch(symbol or next(filter(None, row))) or names.CASH.fullmatch(symbol):
        return True
    is_remark = sum(map(bool, row)) == 1 and _REMARK.search(next(filter(None, row)))
    return not has_shares and bool(not key(symbol) or is_remark or any(map(names.CASH_FUND.search, row)))


def _position(listing: _Listing, row: Row, shares: float, place: str, settings: Settings) -> tuple[str, float]:
    """A row's symbol, and its shares with the sign that its side gives them."""
    symbol, side = clean_symbol(listing.cell(row, "symbol")), listing.cell(row, "side")
    if not symbol:
        raise InputError(f"{place} has no symbol. Fill it in or remove the row.")
    if not np.isfinite(shares):
        raise InputError(f"{place} has no number of shares for {symbol}. Fill it in or remove the row.")
    if "side" not in {*listing.fields, *settings.columns} and shares > 0 and "short" in (cells := list(map(key, row))):
        column = cells.index("short") + 1
        raise InputError(
            f"{place} says Short in column {column}, and its shares are positive. Is {symbol} sold short? "
            + settings.remedy("columns", f"side={column} if so, and --column side= if not")
        )
    if is_blank(side):
        return symbol, shares
    sign = names.SIDES.get(key(side))
    if sign is None or sign > 0 > shares:
        raise InputError(
            f"{place} has {shares:g} shares of {symbol} on the side {quoted(side)}. "
            "Write Long with a positive number, or Short."
        )
    return symbol, sign * abs(shares)
