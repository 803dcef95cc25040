"""Headers of two rows, as yfinance writes them."""

import re
from dataclasses import replace

from nextbar.data.files.aliases import CURRENCIES, field_of, key, meaning
from nextbar.data.files.columns import match_fields, missing, value_fields
from nextbar.data.files.rows import Row, date_cell, extent
from nextbar.data.files.settings import Settings
from nextbar.data.files.table import Layout, Series
from nextbar.data.loaded import VALUE_COLUMNS

_TICKER_LABELS = ("ticker", "tickers", "symbol", "symbols")


def stacked_layout(rows: list[Row], at: int, sample: Row, settings: Settings) -> tuple[int, Layout] | None:
    """yfinance's header, and its top row: a row of fields, with a row of symbols above or below it."""
    date = date_cell(sample, settings)
    if date is None:
        return None
    for other in (at + 1, at - 1):
        if not 0 <= other < len(rows) or date_cell(rows[other], settings) is not None:
            continue
        # A workbook merges the repeated cells of the upper row.
        names = _spread(rows[at], rows[other], date) if at < other else rows[at]
        symbols = _spread(rows[other], rows[at], date) if other < at else rows[other]
        columns = [column for column in range(date + 1, len(names)) if names[column] and symbols[column]]
        if not _are_symbols(rows[other][date], names, symbols, columns, date):
            continue
        groups: dict[str | None, list[int]] = {}
        for column in columns:
            groups.setdefault(symbols[column], []).append(column)
        named = replace(settings, columns={f: name for f, name in settings.columns.items() if f in VALUE_COLUMNS})
        series: Series = {}
        for symbol, group in groups.items():
            fields = value_fields(match_fields([names[column] for column in group], named))
            if "close" not in fields:
                raise missing("close", [f"{symbol} {names[column]}" for column in group], settings)
            series[symbol] = {field: group[position] for field, position in fields.items()}
        start = max(at, other) + 1
        if start < len(rows) and extent(rows[start]) == date + 1 and meaning(rows[start][date]):
            start += 1
        header = [f"{symbol} {name}".strip() for symbol, name in zip(symbols, names, strict=True)]
        own = {symbol: {column: names[column] for column in group} for symbol, group in groups.items()}
        return min(at, other), Layout(start, header, date, None, series, own=own)
    return None


def _spread(upper: Row, lower: Row, date: int) -> Row:
    filled = list(upper)
    for at in range(date + 2, len(filled)):
        if lower[at] and not filled[at]:
            filled[at] = filled[at - 1]
    return filled


def _are_symbols(label: str, names: Row, symbols: Row, columns: list[int], date: int) -> bool:
    """Tells a row of symbols from a title, a row of units and a row of group names."""
    closes = [column for column in columns if field_of(names[column]) in ("close", "adj_close")]
    if not closes or any(field_of(name) == "symbol" for name in names):
        return False
    if key(label) in _TICKER_LABELS:
        return True
    if len({names[column] for column in closes}) < len(closes):
        return True
    ticker = symbols[closes[0]]
    return (
        not label
        and all(symbols[column] == ticker for column in range(date + 1, extent(names)))
        and ticker == ticker.upper()
        and any(character.isalnum() for character in ticker)
        and not re.fullmatch(CURRENCIES, ticker.lower())
    )
