"""Adjusted prices and the fill rule, shared by features, labels and backtests."""

import numpy as np
import pandas as pd

UNCHANGED = 1e-6
STALE_WINDOW, STALE_MIN_BARS, STALE_SHARE = 40, 10, 0.8


def series_starts(bars: pd.DataFrame) -> np.ndarray:
    """True where an unbroken run of prices begins: a symbol's first bar, or the first after dropped bars."""
    starts = bars["symbol"].ne(bars["symbol"].shift()).to_numpy(dtype=bool, na_value=True)
    return starts | bars["after_drop"].to_numpy(dtype=bool) if "after_drop" in bars else starts


def adjust(bars: pd.DataFrame) -> pd.DataFrame:
    """Adjusted float64 prices, row for row, of bars sorted by symbol and date.

    Columns: date, symbol, open, high, low, close and volume (NaN where the source has none), and
    - `series`: numbers the unbroken runs of prices. No return may span two of them.
    - `fill_at_open`: whether an order decided at this bar's close fills at the next open, not the next close.
    """
    close = bars["close"].to_numpy(dtype=float)
    starts = series_starts(bars)
    series = np.cumsum(starts) - 1

    def column(name: str) -> np.ndarray:
        return bars[name].to_numpy(dtype=float) if name in bars else np.full(len(bars), np.nan)

    # A bar with no adjusted close keeps the factor of the bar before it, so that the basis does not jump.
    factors = pd.Series(column("adj_close") / close).groupby(series)
    factor = factors.ffill().groupby(series).bfill().fillna(1.0).to_numpy()
    prices = {name: column(name) * factor for name in ("open", "high", "low", "close")}
    return pd.DataFrame(
        {
            "date": bars["date"].to_numpy(dtype="datetime64[ns]"),
            "symbol": bars["symbol"].array,
            **prices,
            "volume": column("volume"),
            "series": series,
            "fill_at_open": _open_is_tradable(column("open"), close, starts),
        },
        copy=False,
    )


def _open_is_tradable(opens: np.ndarray, close: np.ndarray, starts: np.ndarray) -> np.ndarray:
    """False where this bar has no open, or its recent opens only repeat the close before them."""
    row = np.arange(len(close))
    seen = np.minimum(row - np.maximum.accumulate(np.where(starts, row, 0)), STALE_WINDOW)
    repeats = np.cumsum((np.abs(opens / np.roll(close, 1) - 1) <= UNCHANGED) & ~starts)
    stale = (seen >= STALE_MIN_BARS) & (repeats - repeats[row - seen] >= STALE_SHARE * seen)
    return np.isfinite(opens) & ~stale
