"""The fill rule: whether an order decided at a close fills at the next open or at the next close."""

from typing import Literal

import numpy as np

Fill = Literal["auto", "open", "close"]

UNCHANGED = 1e-6
STALE_WINDOW, STALE_MIN_BARS, STALE_SHARE = 40, 10, 0.8


def fills_at_open(opens: np.ndarray, close: np.ndarray, starts: np.ndarray, fill: Fill) -> np.ndarray:
    """Row for row. `auto` says no where recent opens only repeat the close before them."""
    if fill != "auto":
        return np.isfinite(opens) & (fill == "open")
    row = np.arange(len(close))
    seen = np.minimum(row - np.maximum.accumulate(np.where(starts, row, 0)), STALE_WINDOW)
    repeats = np.cumsum((np.abs(opens / np.roll(close, 1) - 1) <= UNCHANGED) & ~starts)
    stale = (seen >= STALE_MIN_BARS) & (repeats - repeats[row - seen] >= STALE_SHARE * seen)
    return np.isfinite(opens) & ~stale
