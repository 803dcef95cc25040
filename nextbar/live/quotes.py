"""Whether orders count money and shares as the user's broker does: in one currency, and after the latest splits."""

from collections.abc import Collection

import numpy as np
import pandas as pd

from nextbar.data.checks.prices import SMALLEST_JUMP
from nextbar.data.currencies import major, rate_notes
from nextbar.data.market import MarketData
from nextbar.data.prices import RATE_AT_CLOSE, series_starts
from nextbar.errors import InputError, some

RECENT_SPLIT = pd.Timedelta(days=92)


def require_one_currency(data: MarketData, symbols: Collection[str]) -> None:
    if mixture := data.currencies.mixture(symbols):
        raise InputError(
            f"The prices are in several currencies, {mixture}, so one capital cannot be turned into shares. Add the "
            "account's currency to the study, as in `currency: USD`. A study of files needs `rates` too."
        )


def account_currency(data: MarketData) -> str | None:
    """The unit of the capital: the study's `currency`, or else the one unit in which the symbols are quoted."""
    units = set(data.currencies.quoted.values())
    return data.currencies.account or (units.pop() if len(units) == 1 else None)


def with_quotes(orders: pd.DataFrame, data: MarketData) -> pd.DataFrame:
    """Add `quoted_price` and `quoted_currency`, as the exchange shows them, if any symbol's prices were converted."""
    if RATE_AT_CLOSE not in data.bars:
        return orders
    closes = data.bars.groupby("symbol", observed=True)["close"].last()
    units = [data.currencies.quoted.get(symbol, data.currencies.account) for symbol in orders["symbol"]]
    return orders.assign(quoted_price=closes.reindex(orders["symbol"]).to_numpy(), quoted_currency=units)


def currency_notes(data: MarketData, symbols: Collection[str]) -> list[str]:
    """What was assumed about these symbols' currencies, and what is wrong with the rates that size their orders."""
    currencies, unit, day = data.currencies, account_currency(data), data.bars["date"].max()
    notes, groups = [], currencies.by_unit(symbols)
    if unit and not currencies.account and major(unit)[0] != unit:
        whole = major(unit)[0]
        notes.append(f"The prices are in {unit}, and so is the capital. To count in {whole}, set `currency: {whole}`.")
    unknown = [symbol for symbol in symbols if symbol not in currencies.quoted]
    # Suffixes such as .L and .T name exchanges. One letter after a US ticker names a class of shares, as in BRK.B.
    exchanges = {symbol.partition(".")[2] for symbol in symbols} - {"A", "B", "C"}
    if unknown and (len(exchanges) > 1 or groups.keys() - {unit}):
        notes.append(
            f"No currency is known for {some(unknown)}, so the prices are taken to be in that of the capital. "
            "If they are not, the orders are wrong: set `currency` and `currencies`."
        )
    for currency in currencies.foreign:
        history = currencies.history(currency)[:day].tail(2)
        notes += rate_notes(currency, history, np.array([len(history) - 1]), np.array([day.to_datetime64()]))
    return notes


def split_notes(data: MarketData, held: pd.Series, *expected: pd.Series) -> list[str]:
    """A warning for each holding that fits an `expected` number of shares only once a recent split is applied to it."""
    notes = []
    for symbol, (day, ratio) in _recent_splits(data.bars, held.index[held != 0]).items():
        with np.errstate(divide="ignore", invalid="ignore"):
            shortfalls = np.log([one[symbol] / held[symbol] for one in expected])
        as_given, once_split = (np.abs(shortfalls - step) < abs(np.log(ratio)) / 3 for step in (0, np.log(ratio)))
        if once_split.any() and not as_given.any():
            notes.append(
                f"The holding of {held[symbol]:,g} {symbol} looks like a count from before its split of {day:%F}, "
                f"which would make it {held[symbol] * ratio:,g}. Export the holdings again before you trade."
            )
    return notes


def _recent_splits(bars: pd.DataFrame, symbols: pd.Index) -> dict[str, tuple[pd.Timestamp, float]]:
    """By symbol, the date of its last recent split, and the new shares that all of them give for each old one."""
    bars = bars[(bars["date"] > bars["date"].max() - RECENT_SPLIT) & bars["symbol"].isin(symbols)]
    if "split" in bars:
        ratios = bars["split"].where(bars["split"] > 0, 1.0)
    else:  # A split then shows as a step in the factor that adjusts the close.
        factor = bars.get("adj_close", bars["close"]) / bars["close"]
        ratios = (factor / factor.shift()).mask(series_starts(bars[["symbol"]]))
    splits = bars.assign(ratio=ratios)[np.abs(np.log(ratios)) > np.log(SMALLEST_JUMP)]
    by_symbol = splits.groupby("symbol", observed=True).agg(day=("date", "max"), ratio=("ratio", "prod"))
    return {symbol: (day, ratio) for symbol, day, ratio in by_symbol.itertuples()}
