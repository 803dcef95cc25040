"""Turns one table into bars."""

from dataclasses import dataclass
from itertools import combinations

import numpy as np
import pandas as pd

from nextbar.data.files import limits
from nextbar.data.files.accounting import priced_rows, undated_rows
from nextbar.data.files.cells import decimal_mark, exchange_days, numbers_at, symbols_at
from nextbar.data.files.dates import read_dates
from nextbar.data.files.extras import choose, is_named, read_extras, stack
from nextbar.data.files.header import find_layout
from nextbar.data.files.numbers import Numbers
from nextbar.data.files.settings import FIELDS, Settings
from nextbar.data.files.symbols import clean_symbol
from nextbar.data.files.table import Layout, Table, Wanted, quoted
from nextbar.data.loaded import VALUE_COLUMNS
from nextbar.errors import InputError, some

# The data checks add these to bars.
_FLAGS = ("after_drop", "after_gap")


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
    extra: pd.DataFrame
    unused: list[str]
    sources: dict[str, str]  # where each field came from
    label: str  # what to call the table


def read_table(table: Table, symbol: str, label: str, settings: Settings) -> Part:
    """`symbol` is for a table that names none."""
    layout = find_layout(table, settings)
    if len(table.head) <= layout.start:
        raise InputError("it has a header but no rows.")
    notes, spare = list(layout.notes), layout.spare()
    chosen = {name: choose(headers, settings.extra, FIELDS + _FLAGS, notes) for name, headers in spare.items()}
    others = {at for columns in chosen.values() for at in columns.values()}
    first_close = min(fields["close"] for fields in layout.series.values())
    values_at = [*layout.values, *others]
    body = table.read(Wanted(layout.start, layout.header, layout.keys, values_at, layout.date, first_close))
    limits.require(len(body.columns[layout.date]) * len(layout.series), limits.ROWS, "rows")
    dates = read_dates(body.columns[layout.date], settings)
    dated = ~np.isnat(dates.days)
    notes += dates.notes
    mark = decimal_mark(table, body, layout.values, settings, notes)
    numbers = {at: numbers_at(body, at, mark or ".") for at in layout.values}
    notes += undated_rows(body, layout, dated, numbers, settings)
    kept = priced_rows(body, layout, dated, numbers, mark or ".", settings, notes)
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
        codes, symbols = symbols_at(body, layout.symbol, kept[None])
    days, late = gather([dates.days] * len(kept)), gather([dates.late] * len(kept))
    if late.any():
        days = exchange_days(days, late, codes, symbols, notes)
    named = layout.symbol is not None or None not in layout.series
    extra = pd.DataFrame()
    if others:
        frames = [
            read_extras(table, body.only(rows, chosen[name].values()), chosen[name], mark, settings, notes)
            for name, rows in kept.items()
        ]
        extra = stack(frames, [rows.sum() for rows in kept.values()], notes)
    left = [header for headers in spare.values() for at, header in headers.items() if at not in others]
    unused = [header for header in dict.fromkeys(left) if is_named(header) and header not in _FLAGS]
    notes = list(dict.fromkeys(notes))
    return Part(days, codes, symbols, values, notes, dates.zone, named, extra, unused, _sources(layout), label)


def _sources(layout: Layout) -> dict[str, str]:
    def name(at: int) -> str:
        return quoted(layout.header[at]) if layout.header[at] else f"column {at + 1}"

    symbol, fields = next(iter(layout.series.items()))
    alike = " and the like" if len(layout.series) > 1 else ""
    unnamed = "the table's name" if symbol is None else "the header"
    return {
        "date": name(layout.date),
        "symbol": unnamed if layout.symbol is None else name(layout.symbol),
        **{field: name(at) + alike for field, at in fields.items()},
    }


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
