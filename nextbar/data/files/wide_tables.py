"""Lays out tables with one column of closes for each symbol, and refuses tables that only look like them."""

import re
from itertools import combinations

import numpy as np

from nextbar.data.files.names import (
    MEASURES,
    key,
)
from nextbar.data.files.numbers import Numbers, looks_like_number
from nextbar.data.files.settings import Settings
from nextbar.data.files.table import Layout, Row, Series, quoted
from nextbar.errors import InputError, some

# A price can fall below zero for a day, as oil's did. Returns are below it about half the time.
_NEGATIVE_SHARE = 0.1
NOT_FOR = " nextbar needs prices by symbol and date. It is not for other tables, such as those of loans or payments."


def stated_closes(header: Row, settings: Settings) -> list[int] | None:
    """The columns that a pattern such as close="* Equity" picks, or None if there is no pattern."""
    stated_close = str(settings.columns.get("close", ""))
    if "*" not in stated_close or (
        key(stated_close) and key(stated_close) in map(key, header)
    ):  # Yahoo heads a column Close*.
        return None
    pattern = re.compile(".*".join(map(re.escape, re.split(r"\*+", stated_close))), re.IGNORECASE)
    return [column for column, cell in enumerate(header) if pattern.fullmatch(cell)]


def wide_layout(header: Row, start: int, date: int, names: dict[int, str], sample: Row, settings: Settings) -> Layout:
    """The layout of a table with one column of closes for each symbol. `names` are the candidate headers."""
    if (picked_columns := stated_closes(header, settings)) is not None:
        if not (picked_names := {column: names[column] for column in picked_columns if column in names}):
            raise InputError(
                f"no header fits {settings.columns['close']!r}. Correct --column (`columns`): "
                f"the file has {some(names.values(), 15)}."
            )
        return Layout(start, header, date, None, _close_series(picked_names))
    if sample and sum(name == name.upper() for name in names.values()) > 1:
        # Among upper-case tickers, a column of text under a header such as Notes is not a symbol.
        names = {
            column: name
            for column, name in names.items()
            if name == name.upper() or not sample[column] or looks_like_number(sample[column])
        }
    refuse_measures(list(names.values()), settings)
    notes = [f"no column is named as a close, so each was read as one symbol's closes: {some(names.values())}."]
    if unused := [
        header[column] or column + 1
        for column, cell in enumerate(sample)
        if cell and column != date and column not in names
    ]:
        notes.append(f"left out columns that are not one symbol's prices: {some(unused)}.")
    return Layout(start, header, date, None, _close_series(names), tuple(notes), wide=True)


def _close_series(names: dict[int, str]) -> Series:
    series: Series = {}
    for column, name in names.items():
        if series.setdefault(name, {"close": column})["close"] != column:
            raise InputError(f"two columns are headed {quoted(name)}. Remove or rename one.")
    return series


def refuse_measures(names: list[str], settings: Settings) -> None:
    """Refuses headers such as `KO Dividend Yield` or `Return`, which must not be taken for symbols."""
    endings: dict[str, str] = {}
    for name in names:
        words = re.split(r"[ _]+", name.replace("/", ""))
        ticker = name.isupper() and len(name) <= 4
        # After "KO US Equity", "KO Implied Move" is about the same symbol.
        repeats_symbol = (
            words[0].isupper() and endings.setdefault(words[0], words[-1]) != words[-1] and not name.isupper()
        )
        if repeats_symbol or "%" in name or (not ticker and MEASURES.intersection(map(key, words))):
            others = {other.split()[-1] for other in names if " " in other and other != name}
            patterns = (f"* {word}" for word in ("Equity", "Index", "Curncy", "Comdty") if word in others)
            raise _wide_error(f"{quoted(name)} does not sound like one", settings, next(patterns, "*.US"))


def refuse_non_closes(layout: Layout, numbers: dict[int, Numbers], days: np.ndarray, settings: Settings) -> None:
    """Refuses a wide table whose cells look like a long table, like returns, or like one symbol's bars."""
    days = days[~np.isnat(days)]
    if len(numbers) > 1 and 2 * len(np.unique(days)) <= len(days):
        raise _wide_error("its dates repeat, as when each symbol has rows of its own", settings)
    for column, parsed in numbers.items():
        if (parsed.values < 0).sum() > max(1, _NEGATIVE_SHARE * (~np.isnan(parsed.values)).sum()):
            raise _wide_error(f"{quoted(layout.header[column])} is often negative", settings)
    if len(numbers) > 12 or all(name == name.upper() for name in map(str, layout.series)):
        return
    for four in combinations(numbers, 4):
        prices = np.array([numbers[column].values[:200] for column in four])
        prices = prices[:, ~np.isnan(prices).any(axis=0)]
        if prices.shape[1] < 2:
            continue
        highs, lows = (prices == prices.max(axis=0)).all(axis=1), (prices == prices.min(axis=0)).all(axis=1)
        if highs.any() and lows.any() and np.median(prices.max(axis=0)) < 1.1 * np.median(prices.min(axis=0)):
            raise InputError(
                f"{some(layout.header[column] for column in four)} look like one symbol's open, high, low and "
                "close, under names that are not known. "
                + settings.remedy("columns", "close=HEADER --column open=HEADER")
            )


def _wide_error(sign: str, settings: Settings, pattern: str = "*.US") -> InputError:
    return InputError(
        f"no column is named as a close. Each could be one symbol's closes, but {sign}. Name the close, or pick the "
        "columns of closes by a pattern, in which * is any text. "
        + settings.remedy("columns", f"close=HEADER, 'close={pattern}' or, for all of them, 'close=*'")
        + NOT_FOR
    )
