"""Bars that should be there and are not. A vendor usually fills them in within days, so they are waited for."""

import numpy as np
import pandas as pd

from nextbar.data.market import MarketData
from nextbar.data.resampling import period_ends
from nextbar.study.intervals import DAY, BarInterval

PATIENCE_DAYS = 10  # After this many trading days a gap is taken to be a halt or a delisting.
_HABIT_DATES = 260


def periods(dates: pd.Series, interval: BarInterval) -> pd.Series:
    """What identifies a bar. A week's own date moves when its last day's bar comes late."""
    if interval is DAY:
        return dates
    return pd.Series(period_ends(dates.to_numpy(), interval), dates.index).astype("datetime64[ns]")


def patience_start(data: MarketData) -> pd.Timestamp:
    """The first date on which a missing bar is still waited for."""
    return pd.Timestamp(np.sort(data.bars["date"].unique())[-data.interval.bars(PATIENCE_DAYS, least=2) :][0])


def open_gaps(data: MarketData, entries: pd.DataFrame, trading_days: pd.DatetimeIndex | None) -> pd.DataFrame:
    """The `date` and `symbol` of each bar that is waited for, among the symbols lately forecast in `entries`.

    `trading_days` are the calendar's. Without them, a symbol is expected whenever another has a bar.
    """
    dates, start = pd.DatetimeIndex(data.bars["date"].unique()).sort_values(), patience_start(data)
    lately = entries[entries["date"].between(dates[max(dates.searchsorted(start) - 1, 0)], dates[-1])]
    symbols = pd.Index(lately["symbol"].unique(), name="symbol")
    bars = data.bars[(data.bars["date"] >= dates[-_HABIT_DATES:][0]) & data.bars["symbol"].isin(symbols)]
    dates = dates[-_HABIT_DATES:]
    trading_days = trading_days if data.interval is DAY else None
    if trading_days is not None:
        dates = dates.union(trading_days[(trading_days >= start) & (trading_days <= dates[-1])])
    present = np.zeros((len(dates), len(symbols)), bool)
    present[dates.get_indexer(bars["date"]), symbols.get_indexer(bars["symbol"])] = True

    is_recent = np.asarray(dates >= start)
    expected = _by_habit(dates, present, is_recent) if trading_days is None else dates.isin(trading_days)[:, None]
    first_forecasts = entries.groupby("symbol")["date"].min()[symbols].to_numpy()
    day, symbol = np.nonzero(expected & ~present & is_recent[:, None] & (dates.to_numpy()[:, None] > first_forecasts))
    return pd.DataFrame({"date": dates[day], "symbol": symbols[symbol]})


def _by_habit(dates: pd.DatetimeIndex, present: np.ndarray, is_recent: np.ndarray) -> np.ndarray:
    """A symbol that used to have a bar whenever the others did is expected to go on so. Others keep other holidays."""
    is_weekend = np.asarray(dates.day_of_week >= 5)[:, None]
    expected = ~is_weekend | (present & is_weekend).any(axis=0)
    listed = np.maximum.accumulate(present, axis=0)
    used_to_skip = (expected & listed & ~present)[~is_recent].sum(axis=0)
    return expected & (used_to_skip <= 1)
