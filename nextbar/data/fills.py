"""The price at which an order fills. Labels, factor analysis, backtests and orders share this one rule."""

from dataclasses import dataclass
from typing import Literal

import numpy as np
import pandas as pd

from nextbar.data.prices import UNCHANGED, adjust, series_starts, whole_series
from nextbar.study.timeline import elapsed_days

Fill = Literal["auto", "open", "close"]

STALE_WINDOW, STALE_MIN_BARS, STALE_SHARE = 40, 10, 0.8
# An open is next to the last close when it is within this share of a usual day's move, or within the least spread.
NEAR_MOVE, NEAR_PRICE, NEAR_SHARE = 0.1, 0.0002, 0.9
_CALENDAR_DAYS_A_SESSION, _LARGEST_MOVE = 1.4, 0.5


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


def tradable_prices(bars: pd.DataFrame, fill: Fill = "auto") -> pd.DataFrame:
    """The frame of `adjust`, and `fill_at_open`: whether an order decided at this close fills at the next open."""
    prices, starts = adjust(bars), series_starts(bars)
    close, dates = bars["close"].to_numpy(dtype=float), prices["date"].to_numpy()
    opens = bars["open"].to_numpy(dtype=float) if "open" in bars else prices["open"].to_numpy()
    at_open = np.empty(len(bars), bool)
    for part in whole_series(starts):
        at_open[part] = fills_at_open(opens[part], close[part], dates[part], starts[part], fill)
    return prices.assign(fill_at_open=at_open)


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

    `prices` are those of `tradable_prices`. `decided` are the positions of the deciding bars; by default, every bar.
    """
    series = prices["series"].to_numpy()
    decided = np.arange(len(series)) if decided is None else decided
    later = np.minimum(decided + bars_ahead, len(series) - 1)
    fills = fills_on(prices, later, prices["fill_at_open"].to_numpy()[decided])
    fills.price[(later != decided + bars_ahead) | (series[later] != series[decided])] = np.nan
    return fills
