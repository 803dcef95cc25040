"""Invented intraday bars, as a vendor stamps them."""

import numpy as np
import pandas as pd

NEW_YORK = "America/New_York"
RULES = {"open": "first", "high": "max", "low": "min", "close": "last", "volume": "sum"}


def stamps_of(first, last, opens, closes, step, zone=NEW_YORK):
    """The start of each bar on each weekday. An open such as -06:00 is on the evening before."""
    times = pd.timedelta_range(f"{opens}:00", f"{closes}:00", freq=step)
    times = times[times < pd.Timedelta(f"{closes}:00")]
    days = pd.bdate_range(first, last)
    return pd.DatetimeIndex((days.to_numpy()[:, None] + times.to_numpy()).ravel()).as_unit("ns").tz_localize(zone)


def stamped(stamps, symbol="A", seed=0, size=0.001):
    """A random walk whose moves have the standard deviation `size`: one number, or one for each bar."""
    rng = np.random.default_rng(seed)
    moves = rng.normal(0, size, len(stamps))
    close = 100 * np.exp(np.cumsum(moves))
    opens = close * np.exp(-moves / 2)
    prices = {"open": opens, "high": np.fmax(opens, close) * 1.0005, "low": np.fmin(opens, close) / 1.0005}
    volume = rng.integers(1000, 5000, len(stamps)).astype(float)
    return pd.DataFrame({"date": stamps, "symbol": symbol, **prices, "close": close, "volume": volume})
