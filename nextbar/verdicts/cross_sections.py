"""Ranks and means by date and by symbol, for rows in which symbols come and go."""

from functools import cached_property

import bottleneck as bn
import numpy as np
import pandas as pd

from nextbar.features.ranking import ranks_by_line, whole_dates
from nextbar.study.timeline import Timeline, has_sessions, sessions_by_date

_CELLS_AT_ONCE = 100_000


class CrossSections:
    """Lays rows out as a grid with a line for each date, where ranking is many times quicker than in a groupby."""

    def __init__(self, dates: pd.Series) -> None:
        line, self.dates = pd.factorize(dates, sort=True)
        place = dates.groupby(line).cumcount().to_numpy()
        self._width = place.max(initial=0) + 1
        self._cell = line * self._width + place

    def grid(self, values: np.ndarray | pd.Series) -> np.ndarray:
        """Lay out one value per row as dates × symbols. NaN pads the dates that have fewer symbols."""
        grid = np.full((len(self.dates), self._width), np.nan)
        grid.ravel()[self._cell] = values
        return grid

    def rows(self, grid: np.ndarray) -> np.ndarray:
        return grid.ravel()[self._cell]

    def ranks(self, values: np.ndarray | pd.Series) -> np.ndarray:
        """A grid of ranks less their date's mean. Ties share a rank, and NaN stays NaN."""
        return _centred_ranks(self.grid(values))


def rank_ic(scores: np.ndarray, returns: np.ndarray) -> np.ndarray:
    """Spearman's correlation on each date, from two grids of `CrossSections.ranks`, over the rows that have a return.

    NaN where the returns cannot be ranked. A date with equal scores counts as 0, since leaving it out would flatter.
    """
    lines = max(_CELLS_AT_ONCE // max(scores.shape[1], 1), 1)
    parts = (slice(first, first + lines) for first in range(0, len(scores), lines))
    return np.concatenate([np.empty(0), *(_correlations(among(scores[at], returns[at]), returns[at]) for at in parts)])


def _correlations(scores: np.ndarray, returns: np.ndarray) -> np.ndarray:
    covariance, spread = bn.nansum(scores * returns, axis=1), bn.nansum(returns * returns, axis=1)
    scale = np.sqrt(spread * bn.nansum(scores * scores, axis=1))
    return np.divide(covariance, scale, out=np.where(spread > 0, 0.0, np.nan), where=scale > 0)


def among(ranks: np.ndarray, present: np.ndarray) -> np.ndarray:
    """Rank each date again, keeping only the cells where the grid `present` is not NaN."""
    lost = np.isnan(present) & ~np.isnan(ranks)
    if not (changed := lost.any(axis=1)).any():
        return ranks
    ranks = ranks.copy()
    ranks[changed] = _centred_ranks(np.where(lost[changed], np.nan, ranks[changed]))
    return ranks


def quantiles(ranks: np.ndarray, count: int) -> np.ndarray:
    """Each cell's quantile within its date, from 1 (lowest) to `count`, as `pandas.qcut`. NaN with too few symbols."""
    steps = np.count_nonzero(~np.isnan(ranks), axis=1, keepdims=True) - 1.0
    steps[steps < max(count - 1, 1)] = np.nan
    return np.maximum(np.ceil((ranks + steps / 2) * count / steps), 1)


def _centred_ranks(grid: np.ndarray) -> np.ndarray:
    ranks = ranks_by_line(grid)
    ranks -= (np.count_nonzero(~np.isnan(grid), axis=1, keepdims=True) + 1) / 2
    return ranks


class DatedRows:
    """Rows in date order. Methods take one value per row, skip NaN, and return one per row unless stated."""

    def __init__(self, rows: pd.DataFrame, timeline: Timeline) -> None:
        self.day, dates = pd.factorize(rows["date"], sort=True)
        self.dates = pd.DatetimeIndex(dates, name="date")
        self._first_rows = self.day.searchsorted(np.arange(len(dates)))
        self._symbol = pd.factorize(rows["symbol"])[0].astype(np.int32)
        self.trailing, self._fewest_trailing = timeline.trailing, timeline.fewest_trailing
        self._windows: dict[int, tuple[np.ndarray, np.ndarray]] = {}
        # The periods by which evidence is judged: the sessions of intraday bars, or else the dates themselves.
        self.periods, self._period = self.dates, None
        if has_sessions(rows):
            self._period, sessions = pd.factorize(sessions_by_date(rows))
            self.periods = pd.DatetimeIndex(sessions, name="date")

    def by_period(self, by_date: np.ndarray) -> np.ndarray:
        """One value for each of `periods`, from one for each date: a session's sum, over the mean count of values."""
        if self._period is None:
            return by_date
        known = ~np.isnan(by_date)
        sums, counts = (np.bincount(self._period, weights) for weights in (np.where(known, by_date, 0), known))
        return np.where(counts > 0, sums * np.count_nonzero(counts) / max(counts.sum(), 1), np.nan)

    @cached_property
    def parts(self) -> list[tuple[slice, np.ndarray]]:
        """The rows in `whole_dates`."""
        return whole_dates(self._first_rows, len(self.day))

    def counts(self, values: np.ndarray) -> np.ndarray:
        """The number of known values on each date."""
        return np.add.reduceat(~np.isnan(values), self._first_rows, dtype=np.int32)

    def means(self, values: np.ndarray) -> np.ndarray:
        """The mean on each date. NaN where a date has no value."""
        counts = self.counts(values)
        totals = np.add.reduceat(np.where(np.isnan(values), 0.0, values), self._first_rows)
        return totals / np.where(counts > 0, counts, np.nan)

    def date_mean(self, values: np.ndarray) -> np.ndarray:
        return self.means(values)[self.day]

    def ranks(self, values: np.ndarray) -> np.ndarray:
        """Ranks within the date, scaled to lie between −0.5 and 0.5. Ties share a rank. A lone value gets NaN."""
        counts = self.counts(values)[self.day]
        return self.sections.rows(self.sections.ranks(values)) / np.where(counts > 1, counts, np.nan)

    def trailing_mean(self, values: np.ndarray, dates: int) -> np.ndarray:
        """The symbol's mean over this many dates, the row's own included. The values must all be known."""
        first, counts = self._window(dates)
        totals = np.zeros(len(values) + 1)
        means, parts = np.empty(len(values)), [part for part, _ in self.parts]
        # In slices, since whole copies of a large market's rows would take gigabytes.
        for part in parts:
            totals[1:][part] = values[self._by_symbol[part]]
        np.cumsum(totals, out=totals)
        for part in parts:
            means[self._by_symbol[part]] = (totals[1:][part] - totals[first[part]]) / counts[part]
        return means

    @cached_property
    def has_history(self) -> np.ndarray:
        """Whether the symbol has enough recent rows for a trailing mean."""
        return self._in_date_order(self._window(self.trailing)[1] >= self._fewest_trailing)

    def previous(self, values: np.ndarray) -> np.ndarray:
        """The value on the same symbol's previous row."""
        return np.append(values, np.nan)[self._previous_row]

    @cached_property
    def _previous_row(self) -> np.ndarray:
        """The position of the same symbol's previous row, or -1 for its first row."""
        is_first = np.diff(self._symbol[self._by_symbol], prepend=-1) != 0
        return self._in_date_order(np.where(is_first, -1, np.roll(self._by_symbol, 1)))

    @cached_property
    def sections(self) -> CrossSections:
        return CrossSections(pd.Series(self.day))

    @cached_property
    def _by_symbol(self) -> np.ndarray:
        return np.argsort(self._symbol, kind="stable").astype(np.int32)

    def _in_date_order(self, by_symbol: np.ndarray) -> np.ndarray:
        values = np.empty_like(by_symbol)
        values[self._by_symbol] = by_symbol
        return values

    def _window(self, dates: int) -> tuple[np.ndarray, np.ndarray]:
        """In order of symbol: where each row's trailing window begins, and how many rows it holds."""
        if dates not in self._windows:
            # Symbols are laid a whole window apart on one line, so that no window reaches into another symbol.
            places = (self._symbol.astype(int) * (len(self.dates) + dates) + self.day)[self._by_symbol]
            first = places.searchsorted(places - dates, "right")
            counts = np.arange(len(places)) + 1 - first
            self._windows[dates] = first.astype(np.int32), counts.astype(np.int32)
        return self._windows[dates]
