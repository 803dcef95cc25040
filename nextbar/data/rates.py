"""Reads exchange rates, from a table or from Yahoo, and the symbols' currencies from a column of the bars."""

import re
from collections.abc import Callable, Iterable
from typing import Any

import numpy as np
import pandas as pd

from nextbar.data.currencies import major
from nextbar.data.files import column_key as key
from nextbar.data.files import read_side_table
from nextbar.data.loaded import ALL_EXTRA, CURRENCY, Loaded
from nextbar.errors import InputError, some
from nextbar.study.inputs import RateSettings, currency_code

_DOLLAR = "USD"
# The market quotes these in dollars, and all others per dollar. Yahoo's inverses have fewer significant digits.
_QUOTED_IN_DOLLARS = ("EUR", "GBP", "AUD", "NZD")
_PAIRS = (
    r"(?P<base>[A-Z]{3})(?P<quote>[A-Z]{3})(?:=X)?",
    r"(?P<base>[A-Z]{3,5})[/_. -](?P<quote>[A-Z]{3,5})",
    r"(?P<base>)(?P<quote>[A-Z]{3})=X",  # Yahoo's JPY=X is the price of a dollar in yen.
)


def currency_header(bars: pd.DataFrame) -> str | None:
    return next((header for header in bars if key(str(header)) == CURRENCY), None)


def currencies_in(bars: pd.DataFrame, *, must_be_constant: bool) -> dict[str, str]:
    """Each symbol's latest value in the bars' currency column, if there is one."""
    if not (header := currency_header(bars)) or pd.api.types.is_numeric_dtype(bars[header]):
        return {}
    pairs = bars[["symbol", header]].dropna().drop_duplicates(keep="last")
    pairs = pairs.assign(**{header: pairs[header].map(currency_code)}).drop_duplicates(keep="last")
    if must_be_constant and len(changing := pairs.loc[pairs["symbol"].duplicated(), "symbol"].unique()):
        raise InputError(
            f"The column {header} gives more than one currency for {some(changing)}. Convert each symbol's prices to "
            "one currency, or give each currency's bars a symbol of their own."
        )
    return dict(zip(pairs["symbol"], pairs[header], strict=True))


def read_rates(settings: RateSettings, source: Any) -> tuple[pd.DataFrame, list[str]]:
    """The rates in a frame or a file, as `Currencies` holds them, and notes."""
    read = read_side_table(source, extra=ALL_EXTRA, **settings.model_dump(exclude={"file"}))
    rows = read.rows
    if "date" not in rows:
        raise InputError(f"{read.origin} has no dates, and today's rates cannot stand for the past. Add a date column.")
    values = [name for name in rows.select_dtypes("number") if name != "symbol"]
    if "symbol" in rows:
        closes = [name for name in values if key(name) in ("close", "rate")] or values
        if len(closes) != 1:
            raise InputError(
                f"{read.origin} must have one column of rates. Name it, as in `columns: {{rate: HEADER}}`."
            )
        rates = rows[["symbol", "date"]].assign(close=rows[closes[0]])
    else:
        rates = rows.melt("date", values, var_name="symbol", value_name="_").rename(columns={"_": "close"})
    return _by_pair(rates, read.origin), list(read.notes)


def download_rates(currencies: Iterable[str], download: Callable[[tuple[str, ...]], Loaded]) -> pd.DataFrame:
    """Each currency's rates against the dollar, from Yahoo. `download` gets the bars of Yahoo's symbols."""
    wanted = sorted({major(one)[0] for one in currencies} - {_DOLLAR})
    symbols = tuple(f"{one}{_DOLLAR}=X" if one in _QUOTED_IN_DOLLARS else f"{one}=X" for one in wanted)
    remedy = "Check the currencies' codes, or set `rates` to a file."
    try:
        loaded = download(symbols)
    except InputError as error:
        raise InputError(f"Yahoo has no exchange rates for {some(wanted)}. {remedy}") from error
    for lacking in loaded.excluded:
        raise InputError(f"Yahoo gave no exchange rates for {lacking.symbol}. {lacking.reason} {remedy}")
    return _by_pair(loaded.bars[["symbol", "date", "close"]], "Yahoo")


def _by_pair(rates: pd.DataFrame, origin: str) -> pd.DataFrame:
    """The rows that hold a rate, with each symbol spelled as GBP/USD."""
    names = rates["symbol"].unique()
    pairs = {name: pair for name in names if (pair := _pair(str(name)))}
    if not pairs:
        raise InputError(
            f"{origin} names no pair of currencies ({some(names) or 'it has no numbers'}), so the direction of its "
            "rates is unknown. Name each as GBPUSD, the price of a pound in dollars, or USDJPY. `columns` can rename."
        )
    rates = rates.assign(symbol=rates["symbol"].map(pairs).astype("str")).dropna().drop_duplicates()
    for what, wrong in (
        ("a rate that is not a positive number", ~(rates["close"] > 0) | np.isinf(rates["close"])),
        ("two different rates", rates.duplicated(["symbol", "date"])),
    ):
        if wrong.any():
            first = rates[wrong].iloc[0]
            raise InputError(f"{origin} has {what} for {first['symbol']} on {first['date']:%F}. Correct it.")
    return rates[["symbol", "date", "close"]].sort_values(["symbol", "date"], ignore_index=True)


def _pair(name: str) -> str | None:
    for pattern in _PAIRS:
        if match := re.fullmatch(pattern, name.strip().upper()):
            return f"{match['base'] or _DOLLAR}/{match['quote']}"
    return None
