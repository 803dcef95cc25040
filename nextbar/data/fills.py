"""The fill rule: whether an order decided at a close fills at the next open or at the next close."""

from typing import Literal

import numpy as np

Fill = Literal["auto", "open", "close"]

UNCHANGED = 1e-6
STALE_WINDOW, STALE_MIN_BARS, STALE_SHARE = 40, 10, 0.8
# An open is next to the last close when it is within this share of a usual day's move, or within the least spread.
NEAR_MOVE, NEAR_PRICE, NEAR_SHARE = 0.1, 0.0002, 0.9
_CALENDAR_DAYS_A_SESSION, _LARGEST_MOVE = 1.4, 0.5


def fills_at_open(
    opens: np.ndarray, close: np.ndarray, dates: np.ndarray, starts: np.ndarray, fill: Fill
) -> np.ndarray:
    """Row for row. `auto` says no where recent opens repeat the close before them, or next to it.

    Such an open is the print that the features have already seen, as in a market that never shuts.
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
    sessions = recent((dates - np.roll(dates, 1)) / np.timedelta64(1, "D")) / _CALENDAR_DAYS_A_SESSION
    # Capped, so that one wild print cannot make every gap look small.
    usual = recent(np.minimum(move, _LARGEST_MOVE)) / np.sqrt(np.maximum(sessions, 1))
    near = gap <= np.maximum(NEAR_MOVE * usual, NEAR_PRICE)
    stale = (recent(gap <= UNCHANGED) >= STALE_SHARE) | (recent(near) >= NEAR_SHARE)
    return np.isfinite(opens) & ~(stale & (seen >= STALE_MIN_BARS))
