"""Ranks and means by date and by symbol, for rows in which symbols come and go."""

from collections.abc import Callable, Iterable, Iterator, Mapping
from functools import cached_property
from threading import Lock

import bottleneck as bn
import numpy as np
import pandas as pd

from nextbar.data.prices import whole_groups
from nextbar.features.ranking import date_starts, ranks_by_line, whole_dates
from nextbar.output.threads import map_in_threads
from nextbar.study.timeline import Timeline, has_sessions, sessions_by_date

_CELLS_AT_ONCE = 100_000


class CrossSections:
    """Lays rows in date order out as a grid with a line for each date, where ranking is far quicker than by groupby."""

    def __init__(self, dates: pd.Series | np.ndarray) -> None:
        dates = np.asarray(dates)
        first_rows = date_starts(dates)
        sizes, self.dates = np.diff(first_rows, append=len(dates)), pd.Index(dates[first_rows])
        self._used = np.arange(sizes.max(initial=1)) < sizes[:, None]

    def grid(self, values: np.ndarray | pd.Series) -> np.ndarray:
        """Lay out one value per row as dates × symbols. NaN pads the dates that have fewer symbols."""
        grid = np.full(self._used.shape, np.nan)
        grid[self._used] = values
        return grid

    def rows(self, grid: np.ndarray) -> np.ndarray:
        return grid[self._used]

    def ranks(self, values: np.ndarray | pd.Series) -> np.ndarray:
        """A grid of ranks less their date's mean. Ties share a rank, and NaN stays NaN."""
        return _centred_ranks(self.grid(values))


class DateBlocks:
    """Rows in date order, as the `CrossSections` of a few dates at a time. One grid of a large market is slow."""

    def __init__(self, dates: pd.Series | np.ndarray) -> None:
        dates = np.asarray(dates)
        first_rows = date_starts(dates)
        self.dates, self._rows = pd.Index(dates[first_rows]), len(dates)
        parts = whole_groups(first_rows, len(dates), _CELLS_AT_ONCE) or [slice(0)]
        self._blocks = [(part, CrossSections(dates[part])) for part in parts]

    def apply(self, formula: Callable[..., np.ndarray], *arrays: np.ndarray) -> np.ndarray:
        """Join the results of `formula`, which gets each block's `CrossSections` and its part of each of `arrays`."""

        def of_block(block: tuple[slice, CrossSections]) -> np.ndarray:
            return formula(block[1], *(array[block[0]] for array in arrays))

        return np.concatenate(list(map_in_threads(of_block, self._blocks, rows=self._rows)))

    def ranks(self, values: np.ndarray) -> np.ndarray:
        """Each row's value in `CrossSections.ranks`. A float32 holds it exactly."""
        return self.apply(lambda sections, own: sections.rows(sections.ranks(own)).astype(np.float32), values)

    def rank_ics(self, score_ranks: Mapping[str, np.ndarray], returns: np.ndarray) -> pd.DataFrame:
        """Dates × models: the `rank_ic` with `returns`, of each model's result of `ranks`."""

        def of_block(sections: CrossSections, moves: np.ndarray, *ranks: np.ndarray) -> np.ndarray:
            outcome = sections.ranks(moves)
            return np.column_stack([rank_ic(sections.grid(own), outcome) for own in ranks])

        return pd.DataFrame(self.apply(of_block, returns, *score_ranks.values()), self.dates, list(score_ranks))

    def quantiles(self, values: np.ndarray, count: int) -> np.ndarray:
        """Each row's place in `quantiles`, or 0 if it has none."""

        def places(sections: CrossSections, own: np.ndarray) -> np.ndarray:
            return np.nan_to_num(sections.rows(quantiles(sections.ranks(own), count))).astype(np.int8)

        return self.apply(places, values)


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
        dates = rows["date"].to_numpy()
        self._first_rows = date_starts(dates)
        self.dates = pd.DatetimeIndex(dates[self._first_rows], name="date")
        self.day = np.repeat(np.arange(len(self.dates)), np.diff(self._first_rows, append=len(dates)))
        self._symbol = rows["symbol"].astype("category").array
        self.trailing, self._fewest_trailing = timeline.trailing, timeline.fewest_trailing
        self._windows: dict[int, tuple[np.ndarray, np.ndarray]] = {}
        self._windows_lock = Lock()  # Models are measured in threads.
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

        def scaled(sections: CrossSections, own: np.ndarray) -> np.ndarray:
            ranks = sections.ranks(own)
            counts = np.count_nonzero(~np.isnan(ranks), axis=1, keepdims=True)
            return sections.rows(ranks / np.where(counts > 1, counts, np.nan))

        return self.blocks.apply(scaled, values)

    def less_trailing_means(self, values: np.ndarray, windows: Iterable[int]) -> Iterator[np.ndarray]:
        """For each window, the values less the symbol's mean over that many dates, the row's own included.

        The values must all be known.
        """
        totals = pd.Series(values, dtype=float, copy=False).groupby(self._symbol, observed=False).cumsum().to_numpy()
        for first, counts in map(self._window, windows):
            left = np.empty(len(values))
            for part, _ in self.parts:
                sums = totals[part] - totals.take(first[part]) + values.take(first[part])
                left[part] = values[part] - sums / counts[part]
            yield left

    @cached_property
    def has_history(self) -> np.ndarray:
        """Whether the symbol has enough recent rows for a trailing mean."""
        return self._window(self.trailing)[1] >= self._fewest_trailing

    def previous(self, values: np.ndarray) -> np.ndarray:
        """The value on the same symbol's previous row."""
        return pd.Series(values, copy=False).groupby(self._symbol, observed=False).shift().to_numpy()

    @cached_property
    def blocks(self) -> DateBlocks:
        return DateBlocks(self.day)

    def _window(self, dates: int) -> tuple[np.ndarray, np.ndarray]:
        """Where each row's trailing window of its symbol's rows begins, and how many rows it holds."""
        with self._windows_lock:
            if dates not in self._windows:
                first, counts = np.empty((2, len(self.day)), np.int32)
                for rows in self._by_symbol:
                    # Symbols are laid a whole window apart on one line, so that no window reaches into another's.
                    places = self._symbol.codes[rows].astype(int) * (len(self.dates) + dates) + self.day[rows]
                    begins = places.searchsorted(places - dates, "right")
                    first[rows], counts[rows] = rows[begins], np.arange(len(rows)) + 1 - begins
                self._windows[dates] = first, counts
        return self._windows[dates]

    @cached_property
    def _by_symbol(self) -> list[np.ndarray]:
        """The rows' positions in order of symbol, for a few whole symbols at a time."""
        order, sizes = np.argsort(self._symbol.codes, kind="stable").astype(np.int32), np.bincount(self._symbol.codes)
        return [order[part] for part in whole_groups(np.cumsum(sizes) - sizes, len(order), _CELLS_AT_ONCE)]
