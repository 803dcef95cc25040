"""Sums and means over the dates and symbols of ragged rows."""

from functools import cached_property

import numpy as np
import pandas as pd

from nextbar.study.intervals import BarInterval
from nextbar.verdicts.ranks import CrossSections


class Panel:
    """Rows in date order. Arrays are row for row unless a method says by date, and a NaN is left out of every sum."""

    def __init__(self, rows: pd.DataFrame, interval: BarInterval) -> None:
        self.day, dates = pd.factorize(rows["date"], sort=True)
        self.dates = pd.DatetimeIndex(dates, name="date")
        self._symbol, self._interval = pd.factorize(rows["symbol"])[0], interval

    def counts(self, values: np.ndarray) -> np.ndarray:
        """By date."""
        return np.bincount(self.day, ~np.isnan(values), len(self.dates))

    def means(self, values: np.ndarray) -> np.ndarray:
        """By date. NaN where a date has no value."""
        counts = self.counts(values)
        totals = np.bincount(self.day, np.where(np.isnan(values), 0, values), len(self.dates))
        return totals / np.where(counts > 0, counts, np.nan)

    def date_mean(self, values: np.ndarray) -> np.ndarray:
        return self.means(values)[self.day]

    def ranks(self, values: np.ndarray) -> np.ndarray:
        """Within the date, between −0.5 and 0.5 with a mean of 0. Ties share a rank, and a lone value has none."""
        counts = self.counts(values)[self.day]
        return self.sections.rows(self.sections.ranks(values)) / np.where(counts > 1, counts, np.nan)

    def trailing_mean(self, values: np.ndarray) -> np.ndarray:
        """The symbol's mean over the trailing dates, this one included. The values must all be known."""
        first, last = self._windows
        totals = np.concatenate([[0], np.cumsum(values[self._by_symbol])])
        means = np.empty(len(values))
        means[self._by_symbol] = (totals[last + 1] - totals[first]) / (last + 1 - first)
        means[self._by_symbol[last + 1 - first < self._interval.fewest_trailing]] = np.nan
        return means

    def previous(self, values: np.ndarray) -> np.ndarray:
        """The value on the symbol's row before."""
        earlier, later = self._by_symbol[:-1], self._by_symbol[1:]
        shifted = np.full(len(values), np.nan)
        shifted[later] = np.where(self._symbol[earlier] == self._symbol[later], values[earlier], np.nan)
        return shifted

    @cached_property
    def sections(self) -> CrossSections:
        return CrossSections(pd.Series(self.day))

    @cached_property
    def _by_symbol(self) -> np.ndarray:
        return np.argsort(self._symbol, kind="stable")

    @cached_property
    def _windows(self) -> tuple[np.ndarray, np.ndarray]:
        """In order of symbol: the first and last position of each row's trailing window."""
        # Symbols are laid a whole window apart on one line, so that no window reaches into another symbol.
        places = (self._symbol * (len(self.dates) + self._interval.trailing) + self.day)[self._by_symbol]
        return places.searchsorted(places - self._interval.trailing, "right"), np.arange(len(places))
