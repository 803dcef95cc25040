"""The shape of a trading day: how large a symbol's moves and volume usually are at each time of it, and overnight.

Prices move most after the open and before the close, and a night's gap can be worth hours of trading. Dividing each
move by its usual size at that time makes the bars alike (Andersen and Bollerslev, 1997). Only earlier sessions count.
"""

from collections.abc import Iterator
from functools import cached_property
from itertools import pairwise

import numpy as np
import pandas as pd

from nextbar.data.fills import LAST_CLOSE
from nextbar.features.windows import change, realised
from nextbar.study.timeline import SESSION, SESSION_CLOSE, Timeline

SHAPE_SESSIONS = 40
_PRIOR_SESSIONS = 3  # Each time of day starts with this many sessions of average moves, so that a few cannot mislead.


class DayShape:
    """Of one unbroken run of a symbol's intraday `prices`. Public arrays have a value for each bar.

    A bar's slot is its time to the session's close, so clock changes do not move it.
    """

    def __init__(self, prices: pd.DataFrame, timeline: Timeline) -> None:
        self._prices, self._timeline, length = prices, timeline, timeline.length.to_timedelta64()
        dates, sessions, closes = (prices[name].to_numpy() for name in ("date", SESSION, SESSION_CLOSE))
        opening = np.append(True, sessions[1:] != sessions[:-1])
        self._session = np.cumsum(opening) - 1
        self._slot, slots = pd.factorize((dates - closes) // length, sort=True)
        self._size = (self._session[-1] + 1, len(slots))
        # A market that never shuts has no nights.
        self.after_night = opening & (np.diff(dates, prepend=dates[:1]) > length)

    @cached_property
    def _moves(self) -> tuple[np.ndarray, np.ndarray]:
        """Each bar's log return, as the night's gap and the rest. With no open, a first bar's whole move is its gap."""
        opens, close = (np.log(self._prices[name].to_numpy()) for name in ("open", "close"))
        step = change(close, 1)
        within = np.where(self.after_night, close - opens, step)
        return np.where(self.after_night, step - np.nan_to_num(within), np.nan), within

    def _earlier(self, values: np.ndarray, *, by_slot: bool = True) -> tuple[np.ndarray, np.ndarray]:
        """Sessions × slots: the sum and the count of the known `values` in the `SHAPE_SESSIONS` before each session."""
        known, (sessions, slots) = ~np.isnan(values), self._size
        cells, slots = (self._session * slots + self._slot, slots) if by_slot else (self._session, 1)
        sums, counts = (
            np.bincount(cells[known] + slots, weights, (sessions + 1) * slots).reshape(-1, slots).cumsum(axis=0)[:-1]
            for weights in (values[known], None)
        )
        oldest = np.maximum(np.arange(sessions) - SHAPE_SESSIONS, 0)
        return sums - sums[oldest], counts - counts[oldest]

    @cached_property
    def _scales(self) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
        """By session, in average bars: the usual move in each slot, and overnight; and which slots are usual."""
        gap, within = self._moves
        sums, counts = self._earlier(np.abs(within))
        average = sums.sum(axis=1, keepdims=True) / np.maximum(counts.sum(axis=1, keepdims=True), 1)
        average = np.where(average > 1e-12, average, np.nan)
        of_nights, nights = self._earlier(np.abs(gap), by_slot=False)
        by_slot = np.nan_to_num((sums / average + _PRIOR_SESSIONS) / (counts + _PRIOR_SESSIONS), nan=1)
        night = np.nan_to_num((of_nights / average + 1) / (nights + 1), nan=1)[:, 0]
        seen = np.minimum(np.arange(len(night)), SHAPE_SESSIONS)
        return by_slot, night * (4 * nights[:, 0] >= seen), 2 * counts > seen[:, None]

    @cached_property
    def scale(self) -> np.ndarray:
        """The usual size of a move at the bar's time of day, over that of an average bar."""
        return self._scales[0][self._session, self._slot]

    @cached_property
    def steps(self) -> np.ndarray:
        """Log returns without the night's gap, each divided by its `scale`. NaN where there is none."""
        return self._moves[1] / self.scale

    @property
    def gaps(self) -> np.ndarray:
        """The gap before the bar's session, divided by its usual size in average bars. 0 if there was no night."""
        night = np.maximum(self._scales[1][self._session], 1)
        return np.bincount(self._session, np.nan_to_num(self._moves[0] / night))[self._session]

    @property
    def volume(self) -> np.ndarray:
        """Volume, divided by how much more than an average bar's is usual at that time, in logarithms."""
        volume = self._prices["volume"].to_numpy()
        sums, counts = self._earlier(np.log(np.where(volume > 0, volume, np.nan)))
        average = sums.sum(axis=1, keepdims=True) / np.maximum(counts.sum(axis=1, keepdims=True), 1)
        return volume / np.exp((sums - counts * average) / (counts + 1))[self._session, self._slot]

    def volatility_ahead(self, horizon: int) -> np.ndarray:
        """The volatility to expect, at each close, of a position that fills on the next bar and lasts `horizon` bars.

        It is the recent volatility of `steps` × √(Σ scale² over the slots held + night's scale² × the nights held).
        """
        by_slot, night, is_usual = self._scales
        session, a_day = self._session, is_usual.sum(axis=1)[self._session]
        # The usual slots first, so that a count of bars is a column.
        order = np.argsort(~is_usual, axis=1, kind="stable")
        variances = np.take_along_axis(by_slot**2 * is_usual, order, axis=1)
        totals, bars = np.pad(variances.cumsum(axis=1), ((0, 0), (1, 0))), np.maximum(a_day, 1)

        # The position is opened after so many of the session's bars, and closed after so many.
        at_open, same_close = self._prices["fill_at_open"].to_numpy(), LAST_CLOSE in self._prices
        first = is_usual.cumsum(axis=1)[session, self._slot] + ~at_open
        # A fill at an open has the night before it behind it. A fill at a close has the next night still to come.
        at_close = ~at_open | same_close
        last = first + horizon
        if not self._timeline.overnight:
            last = np.maximum(np.minimum(last, bars - 1 + at_close), first + 1)
        within = (last // bars - first // bars) * totals[session, -1]
        within += totals[session, last % bars] - totals[session, first % bars]
        nights = (last - at_close) // bars - np.maximum(first - at_close, 0) // bars
        variance = np.where(a_day > 0, within + nights * night[session] ** 2, horizon)
        return realised(np.nan_to_num(self.steps), self._timeline.warm_up) * np.sqrt(variance)


def day_shapes(prices: pd.DataFrame, timeline: Timeline) -> Iterator[tuple[slice, DayShape]]:
    """The rows and the shape of each unbroken run of `MarketData.prices`."""
    edges = [*np.flatnonzero(np.diff(prices["series"].to_numpy(), prepend=-1)), len(prices)]
    for start, stop in pairwise(edges):
        yield slice(start, stop), DayShape(prices.iloc[start:stop], timeline)
