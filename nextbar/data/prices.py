"""Adjusted prices, shared by features, labels and backtests."""

import numpy as np
import pandas as pd

from nextbar.data.fills import Fill, fills_at_open

# Columns that mark the first bar after faulty bars were dropped, and the first after a long gap.
BREAKS = ("after_drop", "after_gap")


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
    close = bars["close"].to_numpy(dtype=float)
    dates, starts = bars["date"].to_numpy(dtype="datetime64[ns]"), series_starts(bars)
    series = np.cumsum(starts) - 1

    def column(name: str) -> np.ndarray:
        return bars[name].to_numpy(dtype=float) if name in bars else np.full(len(bars), np.nan)

    # A bar with no adjusted close keeps the factor of the bar before it, so that the basis does not jump.
    factors = pd.Series(column("adj_close") / close).groupby(series)
    factor = factors.ffill().groupby(series).bfill().fillna(1.0).to_numpy()
    prices = {name: column(name) * factor for name in ("open", "high", "low", "close")}
    return pd.DataFrame(
        {
            "date": dates,
            "symbol": bars["symbol"].array,
            **prices,
            "volume": column("volume"),
            "series": series,
            "fill_at_open": fills_at_open(column("open"), close, dates, starts, fill),
        },
        copy=False,
    )
