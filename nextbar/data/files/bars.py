"""Turns one table into bars."""

from collections.abc import Sequence
from dataclasses import dataclass, replace

import numpy as np
import pandas as pd

from nextbar.data.files import limits
from nextbar.data.files.accounting import priced_rows, undated_rows
from nextbar.data.files.aliases import is_named, key
from nextbar.data.files.cells import decimal_mark, exchange_days, numbers_at, symbols_at
from nextbar.data.files.dates import read_dates
from nextbar.data.files.extras import choose, read_extras, stack
from nextbar.data.files.header import find_layouts
from nextbar.data.files.numbers import Numbers
from nextbar.data.files.settings import FIELDS, Settings
from nextbar.data.files.symbols import clean_symbol
from nextbar.data.files.table import Body, Layout, Series, Table, Wanted, quoted
from nextbar.data.files.wide import refuse_other_values
from nextbar.data.loaded import NO_EXTRA, VALUE_COLUMNS
from nextbar.errors import InputError, counted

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
    sources: dict[str, str]  # where each field came from
    unused: Sequence[str] = ()
    label: str = ""  # what to call the table


def read_table(table: Table, symbol: str, label: str, settings: Settings) -> list[Part]:
    """One part, unless tables stand side by side. `symbol` is for a table that names none."""
    layouts = find_layouts(table, settings)
    first = layouts[0]
    if len(table.head) <= first.start:
        raise InputError("it has a header but no rows.")
    notes: list[str] = []
    spare = first.spare()
    if len(layouts) > 1:  # A further column would have the dates of only one of them.
        settings = replace(settings, extra=NO_EXTRA)
    chosen = {name: choose(headers, settings.extra, FIELDS + _FLAGS, notes) for name, headers in spare.items()}
    others = {at for columns in chosen.values() for at in columns.values()}
    keys = [at for layout in layouts for at in layout.keys]
    values = [at for layout in layouts for at in layout.values]
    first_close = min(fields["close"] for fields in first.series.values())
    body = table.read(Wanted(first.start, first.header, keys, [*values, *others], first.date, first_close))
    series = sum(len(layout.series) for layout in layouts)
    limits.require(len(body.columns[first.date]) * series, limits.ROWS, "rows")
    parts = [_part(table, body, layout, chosen, symbol, settings) for layout in layouts]
    read = {*keys, *values, *others}
    left = [header for headers in spare.values() for at, header in headers.items() if at not in read]
    unused = [header for header in dict.fromkeys(left) if is_named(header) and header not in _FLAGS]
    return [replace(part, notes=[*part.notes, *notes, *body.notes], unused=unused, label=label) for part in parts]


def _part(table: Table, body: Body, layout: Layout, chosen: Series, symbol: str, settings: Settings) -> Part:
    """`chosen` has each series' extra columns."""
    dates = read_dates(body.columns[layout.date], settings)
    dated = ~np.isnat(dates.days)
    notes = [*layout.notes, *dates.notes]
    mark = decimal_mark(table, body, layout.values, settings, notes)
    numbers = {at: _unsigned(numbers_at(body, at, mark or "."), layout.header[at], notes) for at in layout.values}
    notes += undated_rows(body, layout, dated, numbers, settings)
    kept = priced_rows(body, layout, dated, numbers, mark or ".", settings, notes)
    if layout.wide:
        refuse_other_values(layout, numbers, dates.days, settings)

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
    layout = _without_serial_name(layout, body, kept, settings, notes)
    lengths = [rows.sum() for rows in kept.values()]
    if layout.symbol is None:
        symbols = [clean_symbol(name) or symbol for name in kept]
        codes = np.repeat(np.arange(len(kept), dtype=np.int32), lengths)
    else:
        codes, symbols = symbols_at(body, layout.symbol, kept[None])
    days = exchange_days(gather([dates.days] * len(kept)), gather([dates.late] * len(kept)), codes, symbols, notes)
    extra = pd.DataFrame()
    if any(chosen.values()):
        frames = [
            read_extras(table, body.only(rows, chosen[name].values()), chosen[name], mark, settings, notes)
            for name, rows in kept.items()
        ]
        extra = stack(frames, lengths, notes)
    named = layout.symbol is not None or None not in layout.series
    return Part(days, codes, symbols, values, notes, dates.zone, named, extra, _sources(layout))


def _unsigned(numbers: Numbers, header: str, notes: list[str]) -> Numbers:
    """On a day with no trade, CRSP gives the midpoint of bid and ask, and marks it with a minus."""
    if key(header) != "prc":
        return numbers
    notes.append(f"CRSP does not adjust {quoted(header)} for splits or dividends, and it was read as it is.")
    if midpoints := (numbers.values < 0).sum():
        notes.append(f"read {counted(midpoints, 'negative price')} as the midpoint of bid and ask, with no minus.")
    return replace(numbers, values=np.abs(numbers.values))


def _without_serial_name(
    layout: Layout, body: Body, kept: dict[str | None, np.ndarray], settings: Settings, notes: list[str]
) -> Layout:
    """CoinMarketCap's `name` is the number of the currency, and so the same for every coin."""
    at = layout.symbol
    if at is None or key(layout.header[at]) != "name" or "symbol" in settings.columns:
        return layout
    names = body.text(at).filter(kept[None]).unique().to_pylist()
    if len(names) > 1 or not names[0].isdecimal():
        return layout
    remedy = settings.remedy("columns", f"symbol={layout.header[at]}")
    notes.append(f"{quoted(layout.header[at])} is {names[0]} on every row. Is that the symbol? {remedy}")
    return replace(layout, symbol=None)


def _sources(layout: Layout) -> dict[str, str]:
    def name(at: int) -> str:
        return quoted(layout.header[at]) if layout.header[at] else f"column {at + 1}"

    symbol, fields = next(iter(layout.series.items()))
    alike = " and the like" if len(layout.series) > 1 else ""
    unnamed = "the name of the file or sheet" if symbol is None else "the header"
    return {
        "date": name(layout.date),
        "symbol": unnamed if layout.symbol is None else name(layout.symbol),
        **{field: name(at) + alike for field, at in fields.items()},
    }
