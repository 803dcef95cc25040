"""Adjusted prices, and the price at which an order fills. Labels, factor analysis, backtests and orders share both."""

from dataclasses import dataclass
from itertools import pairwise
from typing import Literal

import numpy as np
import pandas as pd

from nextbar.data import spill
from nextbar.study.timeline import elapsed_days

Fill = Literal["auto", "open", "close"]

UNCHANGED = 1e-6
STALE_WINDOW, STALE_MIN_BARS, STALE_SHARE = 40, 10, 0.8
# An open is next to the last close when it is within this share of a usual day's move, or within the least spread.
NEAR_MOVE, NEAR_PRICE, NEAR_SHARE = 0.1, 0.0002, 0.9
_CALENDAR_DAYS_A_SESSION, _LARGEST_MOVE = 1.4, 0.5
# Columns that mark the first bar after faulty bars were dropped, and the first after a long gap.
BREAKS = ("after_drop", "after_gap")
# A column that keeps, when bars are cut at a date, the later splits for which their prices are already adjusted.
SPLITS_AFTER_END = "splits_after_end"
_PRICES = ("open", "high", "low", "close")
_ROWS_AT_ONCE = 50_000


def fills_at_open(
    opens: np.ndarray, close: np.ndarray, dates: np.ndarray, starts: np.ndarray, fill: Fill
) -> np.ndarray:
    """For each bar, whether an order decided at its close fills at the next open. If not, it fills at the next close.

    With `auto`, it fills at the close while the symbol's recent opens are stale: equal to the close before them, or
    very near it. Such an open is a price that the features have already seen, as in a market that never shuts.
    """
    if fill != "auto":
        return np.isfinite(opens) & (fill == "open")
    row = np.arange(len(close))
    seen = np.minimum(row - np.maximum.accumulate(np.where(starts, row, 0)), STALE_WINDOW)

    def recent(values: np.ndarray) -> np.ndarray:
        totals = np.cumsum(np.where(starts | ~np.isfinite(values), 0, values))
        return (totals - totals[row - seen]) / np.maximum(seen, 1)

    with np.errstate(divide="ignore", invalid="ignore"):
        gap, move = np.abs(opens / np.roll(close, 1) - 1), np.abs(close / np.roll(close, 1) - 1)
    # A weekly bar's open also follows one night, so its move is scaled down to a day's.
    sessions = recent(elapsed_days(dates)) / _CALENDAR_DAYS_A_SESSION
    # Capped, so that one wild print cannot make every gap look small.
    usual = recent(np.minimum(move, _LARGEST_MOVE)) / np.sqrt(np.maximum(sessions, 1))
    near = gap <= np.maximum(NEAR_MOVE * usual, NEAR_PRICE)
    stale = (recent(gap <= UNCHANGED) >= STALE_SHARE) | (recent(near) >= NEAR_SHARE)
    return np.isfinite(opens) & ~(stale & (seen >= STALE_MIN_BARS))


def series_starts(bars: pd.DataFrame) -> np.ndarray:
    """True where an unbroken run of prices begins: a symbol's first bar, or the first after a break."""
    starts = bars["symbol"].ne(bars["symbol"].shift()).to_numpy(dtype=bool, na_value=True)
    return np.logical_or.reduce([starts, *(bars[flag].to_numpy(dtype=bool) for flag in BREAKS if flag in bars)])


def adjust(bars: pd.DataFrame, fill: Fill = "auto") -> pd.DataFrame:
    """Adjusted float64 prices, row for row, of bars sorted by symbol and date.

    Columns: date, symbol, open, high, low, close and volume (NaN where the source has none), and
    - `series`: numbers the unbroken runs of prices. No return may span two of them.
    - `fill_at_open`: whether an order decided at this bar's close fills at the next open, not the next close.
    """
    dates, starts = bars["date"].to_numpy(dtype="datetime64[ns]"), series_starts(bars)
    absent = np.broadcast_to(np.nan, len(bars))
    given = {name: bars[name].to_numpy(dtype=float) if name in bars else absent for name in (*_PRICES, "adj_close")}
    prices = {name: spill.empty((len(bars),), float) for name in _PRICES}
    series, at_open = spill.spilled(np.cumsum(starts) - 1), np.empty(len(bars), bool)
    for part in _whole_series(starts):
        own = {name: values[part] for name, values in given.items()}
        # A bar with no adjusted close keeps the factor of the bar before it, so that the basis does not jump.
        factor = pd.Series(own["adj_close"] / own["close"])
        if factor.hasnans:
            factor = factor.groupby(series[part]).ffill().groupby(series[part]).bfill().fillna(1.0)
        for name, adjusted in prices.items():
            adjusted[part] = own[name] * factor.to_numpy()
        at_open[part] = fills_at_open(own["open"], own["close"], dates[part], starts[part], fill)
    volume = bars["volume"].to_numpy(dtype=float) if "volume" in bars else absent.copy()
    columns = {"date": dates, "symbol": bars["symbol"].array, **prices, "volume": volume}
    spill.release()
    return pd.DataFrame(columns | {"series": series, "fill_at_open": at_open}, copy=False)


def _whole_series(starts: np.ndarray) -> list[slice]:
    """Slices of the rows that each hold whole series, and are small enough for the processor's cache."""
    firsts = np.flatnonzero(starts)
    _, at = np.unique(firsts // _ROWS_AT_ONCE, return_index=True)
    return [slice(*ends) for ends in pairwise([*firsts[at], len(starts)])]


@dataclass(frozen=True)
class Fills:
    """Where each of some orders fills. The price is NaN for an order that has no bar to fill on."""

    row: np.ndarray  # the position of the bar
    at_open: np.ndarray  # at that bar's open, or else at its close
    price: np.ndarray  # adjusted


def fills_on(prices: pd.DataFrame, row: np.ndarray, wants_open: np.ndarray) -> Fills:
    """The tradable price on the bars at positions `row`: the open if it is wanted and there is one, else the close."""
    opens, closes = (prices[name].to_numpy()[row] for name in ("open", "close"))
    at_open = wants_open & ~np.isnan(opens)
    return Fills(row, at_open, np.where(at_open, opens, closes))


def fills_after(prices: pd.DataFrame, bars_ahead: int, decided: np.ndarray | None = None) -> Fills:
    """Where an order fills `bars_ahead` bars after the close at which it is decided, in the same unbroken series.

    `prices` are those of `adjust`. `decided` are the positions of the deciding bars; by default, every bar.
    """
    series = prices["series"].to_numpy()
    decided = np.arange(len(series)) if decided is None else decided
    later = np.minimum(decided + bars_ahead, len(series) - 1)
    fills = fills_on(prices, later, prices["fill_at_open"].to_numpy()[decided])
    fills.price[(later != decided + bars_ahead) | (series[later] != series[decided])] = np.nan
    return fills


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
    adjusted_for = pd.Series(np.where(np.abs(jump) < np.abs(jump + ratio), ratio, 0)).groupby(bars["symbol"].to_numpy())
    return beyond * np.exp((adjusted_for.transform("sum") - adjusted_for.cumsum()).to_numpy())
