"""Survivorship: whether a list of symbols was drawn up with hindsight, and which of them that hindsight favours.

A list of today's stocks holds only those that ended large, rose or never sank. Among such stocks, one that was small,
behind, near its low or volatile on some date must have risen afterwards, or it would not be on the list. So those
traits predict returns there even in a market with no edge. `Survivors` takes them out of scores and of weights.
"""

from collections.abc import Callable, Iterator
from dataclasses import dataclass, replace
from functools import cached_property, partial
from itertools import pairwise
from typing import Self

import numpy as np
import pandas as pd
from scipy.optimize import nnls

from nextbar.data import spill
from nextbar.data.fills import is_index, listing_starts
from nextbar.data.market import MarketData
from nextbar.data.prices import converted_close, splits_applied
from nextbar.errors import counted
from nextbar.features.feature import FeatureInputs
from nextbar.features.ranking import date_starts, whole_dates
from nextbar.features.windows import QUIET, LogBars, moving
from nextbar.output.threads import map_in_threads
from nextbar.study.timeline import DAYS_A_YEAR

# The share of its stocks that a real market loses in a year, to failures and takeovers. The S&P 500 lost 5.5% a year
# from 2013 to 2018. A list that loses under a quarter of this is taken to hold survivors.
YEARLY_LOSS, FAR_FEWER = 0.04, 0.25
# A real market that should lose fewer symbols than this loses none at least 1 time in 20, so the data cannot tell.
TELLING_LOSSES = 3
# A member list counts its leavers only if it has bars for all but this share of its member-days.
_COMPLETE_LIST = 0.05
_NEVER_DELISTED = ("INDEX", "CURRENCY", "FUTURE")
# In standard deviations of the date's symbols. Hindsight favours the lowest most, so each level is bent at these.
_BENDS = (0.5, -0.75)
_NEAR_THE_LOW = (8, 25)  # in daily volatilities
_MOST_TRAITS = 5 + 3 * (1 + len(_BENDS)) + len(_NEAR_THE_LOW)  # of five variances, three levels and the low
# One regression serves this many years. One a date would use up all the information in a few dozen symbols.
YEARS_A_FIT = 3
_ROWS_AT_ONCE = 4096  # Few enough for all their traits to stay in the processor's cache.


@dataclass(frozen=True)
class Attrition:
    """How many symbols end before the data does, and how many a real market would have lost in that time."""

    symbols: int
    ended: int
    expected: float

    @property
    def survivors_only(self) -> bool:
        return self.symbols > 1 and self.ended < FAR_FEWER * self.expected

    @property
    def sentence(self) -> str:
        if self.expected < TELLING_LOSSES:
            return f"The {self.symbols:,} symbols may be survivors: none ends early, but they are too few to tell."
        return (
            f"These symbols are survivors: {self.ended:,} of {self.symbols:,} end early, where a real market would "
            f"have lost about {counted(round(self.expected), 'symbol')}."
        )


def attrition(data: MarketData) -> Attrition:
    """Count the symbols that were ever in the universe. Indices, currencies and futures are not delisted."""
    bars, last_date = data.bars, data.bars["date"].max()
    starts = listing_starts(bars)
    first, last = np.flatnonzero(starts), np.flatnonzero(np.roll(starts, -1))
    symbols = bars["symbol"].iloc[first]
    counts = np.logical_or.reduceat(data.members, first) & ~symbols.map(data.kinds).isin(_NEVER_DELISTED).to_numpy()
    counts &= ~is_index(bars)[first]
    begins, ends = (bars["date"].to_numpy()[rows[counts]] for rows in (first, last))
    ended = int((ends < last_date - data.timeline.longest_gap).sum())
    universe = data.universe
    if universe and universe.spells is not None and (universe.share_without_bars(bars) or 0) < _COMPLETE_LIST:
        ended = max(ended, int(universe.spells["last"].between(bars["date"].min(), last_date, "left").sum()))
    years = ((ends - begins) / np.timedelta64(1, "D")).sum() / DAYS_A_YEAR
    return Attrition(symbols[counts].nunique(), ended, YEARLY_LOSS * float(years))


@dataclass(frozen=True, eq=False)
class Survivors:
    """A market of survivors, and the positions of its judged bars, in order of date."""

    attrition: Attrition
    data: MarketData
    rows: np.ndarray

    @classmethod
    def of(cls, data: MarketData, rows: np.ndarray) -> Self | None:
        """None if the market loses symbols as a real one does."""
        found = attrition(data)
        return cls(found, data, rows) if found.survivors_only and len(rows) else None

    def subset(self, positions: np.ndarray | slice) -> Self:
        """The same market, judged on only these of its `rows`. The traits are not computed again."""
        subset = replace(self, rows=self.rows[positions])
        vars(subset)["_traits"] = self._traits[positions]
        spill.release(self._traits)
        return subset

    @cached_property
    def _traits(self) -> np.ndarray:
        return _favoured_traits(self.data, self.rows)

    @cached_property
    def _periods(self) -> list[list[slice]]:
        """The rows of each regression, in small parts."""
        dates = pd.DatetimeIndex(self.data.prices["date"].to_numpy()[self.rows])
        count = max(round((dates[-1] - dates[0]).days / DAYS_A_YEAR / YEARS_A_FIT), 1)
        edges = [*dates.searchsorted(pd.date_range(dates[0], dates[-1], count + 1)[:-1]), len(dates)]
        return [
            [slice(start, min(start + _ROWS_AT_ONCE, stop)) for start in range(first, stop, _ROWS_AT_ONCE)]
            for first, stop in pairwise(edges)
            if stop > first
        ]

    @cached_property
    def _roots(self) -> list[np.ndarray]:
        """For each regression, L with X'X = L L'."""
        roots = []
        for period in self._periods:
            squares = 1e-6 * np.eye(self._traits.shape[1])
            for part in period:
                traits = self._traits[part].astype(float)
                squares += traits.T @ traits
            roots.append(np.linalg.cholesky(squares + 1e-9 * np.diag(squares.diagonal())))
            spill.release(self._traits)
        return roots

    def favoured_part(self, values: np.ndarray) -> np.ndarray:
        """The part of scores or weights, one a row, that survivorship would reward. Its mean on each date is 0.

        It is X b, where X holds the favoured traits and b = argmin |values − X b|² with b ≥ 0: non-negative least
        squares (Lawson and Hanson, 1974). So a lean away from a trait, such as momentum's, is not counted.
        Survivorship works against such a lean, and removing it could only hide a real edge.
        """
        favoured, width = np.empty(len(values)), self._traits.shape[1]
        for period, root in zip(self._periods, self._roots, strict=True):
            # |s − X b|² differs by a constant from |L⁻¹ X's − L'b|², and that problem is tiny.
            products = sum(values[part] @ self._traits[part].astype(float) for part in period)
            slopes = nnls(root.T, np.linalg.solve(root, products), maxiter=100 * width)[0]
            for part in period:
                favoured[part] = self._traits[part].astype(float) @ slopes
            spill.release(self._traits)
        return favoured

    def without_favoured(self, values: np.ndarray) -> np.ndarray:
        favoured = self.favoured_part(values)
        return np.subtract(values, favoured, out=favoured)


@dataclass(frozen=True)
class _ByDate:
    """Means and standard scores within each date, of rows in date order."""

    first_rows: np.ndarray
    sizes: np.ndarray

    def mean(self, values: np.ndarray) -> np.ndarray:
        if (known := np.isfinite(values)).all():
            return np.repeat(np.add.reduceat(values, self.first_rows) / self.sizes, self.sizes)
        sums, counts = (
            np.add.reduceat(one, self.first_rows, dtype=float) for one in (np.where(known, values, 0), known)
        )
        return np.repeat(sums / counts, self.sizes)

    def standardised(self, values: np.ndarray) -> np.ndarray:
        centred = values - self.mean(values)
        scores = centred / np.maximum(np.sqrt(self.mean(centred**2)), 1e-9)
        return np.where(np.isfinite(scores), scores, 0)


_Traits = Callable[[np.ndarray, _ByDate], list[np.ndarray]]


def _measures(inputs: FeatureInputs) -> Iterator[tuple[np.ndarray, _Traits]]:
    """Each measure of the bars, with the function that turns it into traits."""

    def bent(level: np.ndarray, by_date: _ByDate) -> list[np.ndarray]:
        score = by_date.standardised(level)
        return [-score, *(np.maximum(bend - score, 0) for bend in _BENDS)]

    for variance in _variances(inputs):
        yield variance, lambda own, by_date: [np.sqrt(own / by_date.mean(own))]
    for level in _levels(inputs):
        yield level, bent
    yield _above_own_low(inputs), lambda own, _: [np.exp(-own / near) for near in _NEAR_THE_LOW]


def _favoured_traits(data: MarketData, rows: np.ndarray) -> np.ndarray:
    """A column for each trait that survivorship favours, for the bars at positions `rows`.

    Each is known at its bar's close, is higher where hindsight helps more, and has a mean of 0 on each date.
    """
    inputs = FeatureInputs(data, None, {})
    parts = whole_dates(date_starts(data.prices["date"].to_numpy()[rows]), len(rows))

    matrix, width = spill.empty((len(rows), _MOST_TRAITS), np.float32, order="F"), 0

    def write(values: np.ndarray, traits: _Traits, first: int, part: tuple[slice, np.ndarray]) -> int:
        own = values[rows[part[0]]]
        by_date = _ByDate(part[1], np.diff(part[1], append=len(own)))
        for column, trait in enumerate(traits(own, by_date), first):
            matrix[part[0], column] = by_date.standardised(trait)
        return column + 1

    with np.errstate(all="ignore"):
        for values, traits in _measures(inputs):
            spill.release()
            width = max(map_in_threads(partial(write, values, traits, width), parts, rows=len(rows)))
            spill.release()
    return matrix[:, :width]


def _trailing_mean(values: np.ndarray, days: int, inputs: FeatureInputs) -> np.ndarray:
    return moving("mean", values, inputs.data.timeline.bars(days, least=3), least=1)


def _variances(inputs: FeatureInputs) -> Iterator[np.ndarray]:
    """Recent variance, measured in several ways, so that no feature measures it much better."""

    def of_returns(days: int) -> np.ndarray:
        return inputs.by_series(lambda bars: _trailing_mean(bars.step**2, days, inputs))

    yield from map(of_returns, (21, 63, 252))
    market = inputs.mean_by_date(inputs.by_series(lambda bars: bars.step))
    yield inputs.by_series(lambda bars, own: _trailing_mean((bars.step - own) ** 2, 63, inputs), market)
    del market
    yield inputs.by_series(lambda bars: _trailing_mean((bars.high - bars.low) ** 2, 21, inputs))


def _levels(inputs: FeatureInputs) -> Iterator[np.ndarray]:
    """The log return since the symbol's first bar, its log size now, and its largest size so far."""
    yield (size := inputs.by_series(lambda bars: bars.close - bars.close[0]))
    usual_volume = inputs.by_series(lambda bars: _trailing_mean(bars.log_volume, 63, inputs))
    if np.isfinite(usual_volume).any():
        # Today's price, since a trailing mean of the value traded would miss a fall of the last weeks.
        size = np.log(converted_close(inputs.data.bars) * splits_applied(inputs.data.bars)) + usual_volume
        yield size
    yield inputs.by_span(np.fmax.accumulate, size)


def _above_own_low(inputs: FeatureInputs) -> np.ndarray:
    """How far the price is above its lowest so far, in daily volatilities."""

    def above(bars: LogBars) -> np.ndarray:
        daily_variance = _trailing_mean(bars.step**2, 252, inputs) / inputs.data.timeline.trading_days
        return (bars.close - np.fmin.accumulate(bars.close)) / (np.sqrt(daily_variance) + QUIET)

    return inputs.by_series(above)
