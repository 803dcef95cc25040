"""Adjusted prices, shared by features, labels and backtests."""

from itertools import pairwise

import numpy as np
import pandas as pd

from nextbar.data.fills import Fill, fills_at_open
from nextbar.output import spill

# Columns that mark the first bar after faulty bars were dropped, and the first after a long gap.
BREAKS = ("after_drop", "after_gap")
_PRICES = ("open", "high", "low", "close")
_ROWS_AT_ONCE = 50_000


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
    """The rows in parts that cut no series, and are small enough for the processor's cache."""
    firsts = np.flatnonzero(starts)
    _, at = np.unique(firsts // _ROWS_AT_ONCE, return_index=True)
    return [slice(*ends) for ends in pairwise([*firsts[at], len(starts)])]
