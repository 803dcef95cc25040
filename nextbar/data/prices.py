"""Adjusted prices, and the unbroken runs of bars over which returns may be taken."""

from dataclasses import dataclass
from itertools import pairwise
from typing import Self

import numpy as np
import pandas as pd

from nextbar.data import spill
from nextbar.study.timeline import SESSION, SESSION_CLOSE, has_sessions

UNCHANGED = 1e-6
# Columns that mark the first bar after faulty bars were dropped, and the first after a long gap.
BREAKS = ("after_drop", "after_gap")
# A column that keeps, when bars are cut at a date, the later splits for which their prices are already adjusted.
SPLITS_AFTER_END = "splits_after_end"
# The shares that one share at a symbol's first bar has become, where `actions` adjusted the symbol. Otherwise NaN.
SPLITS_APPLIED = "splits_applied"
# What one unit of a bar's prices is worth in the account's currency, as known at its open and at its close.
RATE_AT_OPEN, RATE_AT_CLOSE = "exchange_rate_at_open", "exchange_rate_at_close"
# Only closes that were compounded from returns have these: False on a bar that was added to end a return on, and
# True where the return from the bar before is unknown.
IN_PANEL, AFTER_MISSING = "is_in_the_panel", "after_missing_return"
DERIVED_COLUMNS = (*BREAKS, SPLITS_AFTER_END, SPLITS_APPLIED, RATE_AT_OPEN, RATE_AT_CLOSE, IN_PANEL, AFTER_MISSING)
_PRICES = ("open", "high", "low", "close")
_ROWS_AT_ONCE = 50_000


def series_starts(bars: pd.DataFrame) -> np.ndarray:
    """True where an unbroken run of prices begins: a symbol's first bar, or the first after a break."""
    symbols, starts = bars["symbol"].array, np.ones(len(bars), bool)
    starts[1:] = symbols[1:] != symbols[:-1]
    return np.logical_or.reduce([starts, *(bars[flag].to_numpy(dtype=bool) for flag in BREAKS if flag in bars)])


def symbols_of(bars: pd.DataFrame) -> list[str]:
    """The symbols of bars that are sorted by symbol. Several times as quick as `unique`."""
    return bars["symbol"].iloc[np.flatnonzero(series_starts(bars[["symbol"]]))].tolist()


def dates_of(bars: pd.DataFrame) -> pd.DatetimeIndex:
    """Every date on which some symbol has a bar, in order."""
    return pd.DatetimeIndex(bars["date"].unique(), name="date").as_unit("ns").sort_values()


def rows_where(table: pd.DataFrame, kept: np.ndarray) -> pd.DataFrame:
    """The `kept` rows, numbered from 0. Where they come in long runs, it is several times as quick as `table[kept]`."""
    if kept.all():
        return table.reset_index(drop=True)
    columns = {name: pd.Series(column.array[kept], dtype=column.dtype, copy=False) for name, column in table.items()}
    return pd.DataFrame(columns, copy=False)


def session_starts(bars: pd.DataFrame) -> np.ndarray:
    """True on each symbol's first intraday bar of a session."""
    sessions = bars[SESSION].to_numpy()
    return series_starts(bars[["symbol"]]) | (sessions != np.roll(sessions, 1))


@dataclass(frozen=True)
class ClosedSessions:
    """Joins daily facts to intraday bars: a bar knows what a daily bar knew at the latest close of a session."""

    days: pd.DataFrame  # a row for each symbol and session: symbol, date (the session's) and after_gap
    first_rows: np.ndarray  # of each of `days`, among the bars
    latest: np.ndarray  # for each bar, the row of `days` that closed last, or -1 before the listing's first close

    @classmethod
    def of(cls, bars: pd.DataFrame, early: np.timedelta64 | None = None) -> Self:
        """With `early`, a session counts as closed from that long before its close."""
        starts = session_starts(bars)
        first_rows, own = np.flatnonzero(starts), np.cumsum(starts) - 1
        days = bars.filter(["symbol", SESSION, "after_gap"]).take(first_rows).reset_index(drop=True)
        dates = bars["date"].to_numpy()
        is_closed = (dates if early is None else dates + early) >= bars[SESSION_CLOSE].to_numpy()
        latest = np.where(is_closed, own, np.where(series_starts(days)[own], -1, own - 1))
        return cls(days.rename(columns={SESSION: "date"}), first_rows, latest)

    def spread(self, daily: np.ndarray, missing: float) -> np.ndarray:
        """For each bar, the value of `daily` that it knows."""
        return np.append(daily, np.array(missing, daily.dtype))[self.latest]


def adjust(bars: pd.DataFrame) -> pd.DataFrame:
    """Adjusted float64 prices, row for row, of bars sorted by symbol and date.

    Columns: date, symbol, open, high, low, close and volume (NaN where the source has none), and `series`, which
    numbers the unbroken runs of prices. No return may span two of them. Volume allows for `SPLITS_APPLIED`.
    Intraday bars keep `session` and `session_close`.
    """
    dates, starts = bars["date"].to_numpy(dtype="datetime64[ns]"), series_starts(bars)
    absent = np.broadcast_to(np.nan, len(bars))
    given = {name: bars[name].to_numpy(dtype=float) if name in bars else absent for name in (*_PRICES, "adj_close")}
    prices = {name: spill.empty((len(bars),), float) for name in _PRICES}
    series = spill.spilled(np.cumsum(starts) - 1)
    for part in whole_series(starts):
        own = {name: values[part] for name, values in given.items()}
        # A bar with no adjusted close keeps the factor of the bar before it, so that the basis does not jump.
        factor = pd.Series(own["adj_close"] / own["close"])
        if factor.hasnans:
            factor = factor.groupby(series[part]).ffill().groupby(series[part]).bfill().fillna(1.0)
        for name, adjusted in prices.items():
            adjusted[part] = own[name] * factor.to_numpy()
    volume = bars["volume"].to_numpy(dtype=float) if "volume" in bars else absent.copy()
    if SPLITS_APPLIED in bars:
        volume = volume / splits_applied(bars)
    columns = {"date": dates, "symbol": bars["symbol"].array, **prices, "volume": volume}
    if has_sessions(bars):
        columns |= {name: bars[name].to_numpy(dtype="datetime64[ns]") for name in (SESSION, SESSION_CLOSE)}
    spill.release()
    return pd.DataFrame(columns | {"series": series}, copy=False)


def splits_applied(bars: pd.DataFrame) -> np.ndarray:
    """The column `SPLITS_APPLIED`, with 1 where no split was applied."""
    return bars[SPLITS_APPLIED].fillna(1.0).to_numpy() if SPLITS_APPLIED in bars else np.ones(len(bars))


def converted_prices(prices: pd.DataFrame, bars: pd.DataFrame) -> dict[str, np.ndarray]:
    """The columns of `adjust` that change in the account's currency. There are none if the bars have no rates."""
    if RATE_AT_CLOSE not in bars:
        return {}
    rates = {name: bars[RATE_AT_OPEN if name == "open" else RATE_AT_CLOSE].to_numpy() for name in _PRICES}
    return {name: spill.spilled(prices[name].to_numpy() * rate) for name, rate in rates.items()}


def converted_close(bars: pd.DataFrame, rate: str = RATE_AT_CLOSE) -> np.ndarray:
    """The close as the source gives it, in the account's currency."""
    close = bars["close"].to_numpy(dtype=float)
    return close * bars[rate].to_numpy() if rate in bars else close


def value_traded(bars: pd.DataFrame) -> np.ndarray:
    """Close × volume in the account's currency, or NaN without a volume.

    The adjusted close would hold later dividends, while a split changes price and volume in step. The rate is the
    open's, because features read this, and the day's last rate may be set after the symbol's close.
    """
    volume = bars["volume"].to_numpy(dtype=float) if "volume" in bars else np.nan
    return converted_close(bars, RATE_AT_OPEN) * volume


def whole_series(starts: np.ndarray) -> list[slice]:
    """Slices of the rows that each hold whole series, and are small enough for the processor's cache."""
    return whole_groups(np.flatnonzero(starts), len(starts), _ROWS_AT_ONCE)


def whole_groups(first_rows: np.ndarray, rows: int, size: int) -> list[slice]:
    """Slices of about `size` rows that split no group. `first_rows` is where each group begins."""
    _, at = np.unique(first_rows // size, return_index=True)
    return [slice(*ends) for ends in pairwise([*first_rows[at], rows])]


def later_splits(bars: pd.DataFrame) -> np.ndarray:
    """For each bar, the product of the later splits that its close is already adjusted for.

    The close times this is the close as it was traded. A winner's early prices look like pennies once adjusted.
    """
    beyond = bars[SPLITS_AFTER_END].fillna(1).to_numpy(float) if SPLITS_AFTER_END in bars else np.ones(len(bars))
    if "split" not in bars:
        return beyond
    close, ratio = bars["close"].to_numpy(), np.log(bars["split"].where(bars["split"] > 0, 1.0).to_numpy())
    # A close that falls by the ratio on the day of the split was never adjusted for it.
    with np.errstate(divide="ignore", invalid="ignore"):
        jump = np.log(close / np.roll(close, 1))
    is_adjusted = np.abs(jump) < np.abs(jump + ratio)
    if SPLITS_APPLIED in bars:
        applied = bars[SPLITS_APPLIED].to_numpy()
        is_adjusted = np.where(np.isnan(applied), is_adjusted, applied == np.roll(applied, 1))
    adjusted_for = pd.Series(np.where(is_adjusted, ratio, 0)).groupby(bars["symbol"].to_numpy())
    return beyond * np.exp((adjusted_for.transform("sum") - adjusted_for.cumsum()).to_numpy())
