"""Turns one table into bars."""

from dataclasses import dataclass
from itertools import combinations

import numpy as np
import pyarrow as pa

from nextbar.data.files import limits
from nextbar.data.files.accounting import priced_rows, undated_rows
from nextbar.data.files.dates import DAY, next_day, read_dates
from nextbar.data.files.header import find_layout
from nextbar.data.files.numbers import Numbers, all_match, first_doubtful, read_numbers, shown_mark
from nextbar.data.files.settings import Settings
from nextbar.data.files.symbols import clean_symbol
from nextbar.data.files.table import Body, Layout, Table, counted, distinct, is_text, quoted
from nextbar.data.loaded import VALUE_COLUMNS
from nextbar.errors import InputError, some


@dataclass(frozen=True)
class Part:
    """The bars of one table, in the table's order."""

    days: np.ndarray
    codes: np.ndarray  # positions in `symbols`
    symbols: list[str]
    values: dict[str, np.ndarray]
    notes: list[str]
    zone: str | None
    named: bool  # whether the table names its symbols


def read_table(table: Table, symbol: str, settings: Settings) -> Part:
    """`symbol` is for a table that names none."""
    layout = find_layout(table, settings)
    if len(table.head) <= layout.start:
        raise InputError("it has a header but no rows.")
    body = table.read(layout)
    limits.require(len(body.columns[layout.date]) * len(layout.series), limits.ROWS, "rows")
    dates = read_dates(body.columns[layout.date], settings)
    dated = ~np.isnat(dates.days)
    notes = [*layout.notes, *dates.notes]
    mark = settings.decimal or _decimal_mark(table, body, layout, settings, notes)
    numbers = {at: _numbers(body, at, mark) for at in layout.values}
    notes += undated_rows(body, layout, dated, numbers, settings)
    kept = priced_rows(body, layout, dated, numbers, mark, settings, notes)
    if layout.wide:
        _refuse_unknown_fields(layout, numbers, settings)

    def gather(columns: list[np.ndarray]) -> np.ndarray:
        pieces = [column if rows.all() else column[rows] for column, rows in zip(columns, kept.values(), strict=True)]
        return pieces[0] if len(pieces) == 1 else np.concatenate(pieces)

    absent = np.broadcast_to(np.nan, len(dated))
    series = [layout.series[name] for name in kept]
    values = {
        field: gather([numbers[fields[field]].values if field in fields else absent for fields in series])
        for field in VALUE_COLUMNS
        if any(field in fields for fields in series)
    }
    if layout.symbol is None:
        symbols = [clean_symbol(name) or symbol for name in kept]
        codes = np.repeat(np.arange(len(kept), dtype=np.int32), [rows.sum() for rows in kept.values()])
    else:
        codes, symbols = _symbols(body, layout.symbol, kept[None])
    days, late = gather([dates.days] * len(kept)), gather([dates.late] * len(kept))
    if late.any():
        days = _exchange_days(days, late, codes, symbols, notes)
    named = layout.symbol is not None or None not in layout.series
    return Part(days, codes, symbols, values, notes, dates.zone, named)


def _exchange_days(
    days: np.ndarray, late: np.ndarray, codes: np.ndarray, symbols: list[str], notes: list[str]
) -> np.ndarray:
    moved, unsure = next_day(days, late, codes)
    if moved.any():
        notes.append(
            f"dated {counted(moved.sum(), 'bar')} of {some(symbols[at] for at in np.unique(codes[moved]))} one day "
            "after their stamps, which fall from Sunday to Thursday, when the exchange's next day begins."
        )
    if len(unsure):
        notes.append(
            f"the bars of {some(symbols[at] for at in unsure)} are stamped late in the day, and keep the date of "
            "the stamp. If the exchange is by then on the next day, write plain dates instead."
        )
    return days + moved * DAY


def _decimal_mark(table: Table, body: Body, layout: Layout, settings: Settings, notes: list[str]) -> str:
    texts = {at: body.columns[at] for at in layout.values if is_text(body.columns[at])}
    if mark := shown_mark(list(texts.values())):
        return mark
    doubts = {at: row for at, column in texts.items() if (row := first_doubtful(column)) is not None}
    if not doubts:
        return "."
    percents = [cell.strip()[:-1] for row in table.head[layout.start :] for cell in row if cell.strip().endswith("%")]
    if mark := shown_mark([pa.chunked_array([percents], pa.string())]):
        return mark
    at, row = next(iter(doubts.items()))
    cell = quoted(texts[at][row])
    # Software that groups digits with points also quotes its numbers or uses semicolons, and groups all of them.
    ungrouped = any(not all_match(column, r"^\d{0,3}(\D|$)") for column in texts.values())
    plain = table.bare_separator == "," or (table.bare_separator in ("\t", " ", "|") and ungrouped)
    if plain and all(all_match(texts[column], r"\.") for column in doubts):
        notes.append(f"took the point in {cell} for a decimal point. If it groups thousands, pass --decimal ','.")
        return "."
    raise InputError(
        f"{body.place(row)}: {cell} could have decimals or thousands, and no other number settles it. "
        + settings.remedy("decimal", "'.' or ','")
    )


def _numbers(body: Body, at: int, mark: str) -> Numbers:
    numbers = read_numbers(body.columns[at], mark)
    if at not in body.stored:
        return numbers
    values = np.where(np.isnan(body.stored[at]), numbers.values, body.stored[at])
    return Numbers(values, numbers.unreadable, numbers.marked)


def _symbols(body: Body, at: int, rows: np.ndarray) -> tuple[np.ndarray, list[str]]:
    codes, cells = distinct(body.columns[at])
    limits.require(len(cells), limits.SYMBOLS, "symbols")
    names = [clean_symbol(cell) for cell in cells.cast(pa.string()).to_pylist()]
    if (nameless := rows & np.array([not name for name in names])[codes]).any():
        raise InputError(f"{body.place(int(nameless.argmax()))} has no symbol. Fill it in or remove the row.")
    return codes[rows], names


def _refuse_unknown_fields(layout: Layout, numbers: dict[int, Numbers], settings: Settings) -> None:
    """An open, high, low and close under unknown names must not pass for four symbols."""
    if len(numbers) > 12 or all(name == name.upper() for name in map(str, layout.series)):
        return
    for four in combinations(numbers, 4):
        prices = np.array([numbers[at].values[:200] for at in four])
        prices = prices[:, ~np.isnan(prices).any(axis=0)]
        if prices.shape[1] < 2:
            continue
        highs, lows = (prices == prices.max(axis=0)).all(axis=1), (prices == prices.min(axis=0)).all(axis=1)
        if highs.any() and lows.any() and np.median(prices.max(axis=0)) < 1.1 * np.median(prices.min(axis=0)):
            raise InputError(
                f"{some(layout.header[at] for at in four)} look like one symbol's open, high, low and close, under "
                "names that are not known. " + settings.remedy("columns", "close=HEADER --column open=HEADER")
            )
