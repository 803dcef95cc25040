"""Sums and means over the dates and symbols of ragged rows."""

from functools import cached_property

import numpy as np
import pandas as pd

from nextbar.output import spill
from nextbar.study.intervals import BarInterval
from nextbar.verdicts.ranks import CrossSections


class Panel:
    """Rows in date order. Arrays are row for row unless a method says by date, and a NaN is left out of every sum."""

    def __init__(self, rows: pd.DataFrame, interval: BarInterval) -> None:
        self.day, dates = pd.factorize(rows["date"], sort=True)
        self.dates = pd.DatetimeIndex(dates, name="date")
        self._first_rows = self.day.searchsorted(np.arange(len(dates)))
        self._symbol = pd.factorize(rows["symbol"])[0].astype(np.int32)
        self.trailing, self._fewest_trailing = interval.trailing, interval.fewest_trailing
        self._windows: dict[int, tuple[np.ndarray, np.ndarray]] = {}

    def counts(self, values: np.ndarray) -> np.ndarray:
        """By date."""
        return np.add.reduceat(~np.isnan(values), self._first_rows, dtype=np.int32)

    def means(self, values: np.ndarray) -> np.ndarray:
        """By date. NaN where a date has no value."""
        counts = self.counts(values)
        totals = np.add.reduceat(np.where(np.isnan(values), 0.0, values), self._first_rows)
        return totals / np.where(counts > 0, counts, np.nan)

    def date_mean(self, values: np.ndarray) -> np.ndarray:
        return self.means(values)[self.day]

    def ranks(self, values: np.ndarray) -> np.ndarray:
        """Within the date, between −0.5 and 0.5 with a mean of 0. Ties share a rank, and a lone value has none."""
        counts = self.counts(values)[self.day]
        return self.sections.rows(self.sections.ranks(values)) / np.where(counts > 1, counts, np.nan)

    def trailing_mean(self, values: np.ndarray, dates: int) -> np.ndarray:
        """The symbol's mean over this many dates, the row's own included. The values must all be known."""
        first, counts = self._window(dates)
        totals = np.concatenate([[0], np.cumsum(values[self._by_symbol])])
        return self._in_date_order((totals[1:] - totals[first]) / counts)

    @cached_property
    def seasoned(self) -> np.ndarray:
        """Whether the symbol has enough recent rows for a trailing mean."""
        return self._in_date_order(self._window(self.trailing)[1] >= self._fewest_trailing)

    def previous(self, values: np.ndarray) -> np.ndarray:
        """The value on the symbol's row before."""
        return np.append(values, np.nan)[self._previous_row]

    @cached_property
    def _previous_row(self) -> np.ndarray:
        """-1 for a symbol's first."""
        is_first = np.diff(self._symbol[self._by_symbol], prepend=-1) != 0
        return spill.spilled(self._in_date_order(np.where(is_first, -1, np.roll(self._by_symbol, 1))))

    @cached_property
    def sections(self) -> CrossSections:
        return CrossSections(pd.Series(self.day))

    @cached_property
    def _by_symbol(self) -> np.ndarray:
        return spill.spilled(np.argsort(self._symbol, kind="stable"))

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
            self._windows[dates] = spill.spilled(first.astype(np.int32)), counts.astype(np.int16)
        return self._windows[dates]
