"""Bars as NumPy arrays that know where each symbol starts, and helpers that group flagged bars into cases."""

from collections.abc import Callable
from dataclasses import dataclass
from functools import cached_property

import numpy as np
import pandas as pd

from nextbar.data.checks.findings import Check, Measured
from nextbar.data.prices import series_starts
from nextbar.errors import counted
from nextbar.study.timeline import elapsed_days, has_sessions, session_dates


@dataclass(frozen=True)
class BarArrays:
    """Bars sorted by symbol and date. The frame's index is each bar's position before any row was removed."""

    bars: pd.DataFrame

    @cached_property
    def starts(self) -> np.ndarray:
        return series_starts(self.bars[["symbol"]])

    @cached_property
    def codes(self) -> np.ndarray:
        """Each bar's symbol, numbered from 0."""
        return np.cumsum(self.starts, dtype=np.int32) - 1

    @cached_property
    def days(self) -> np.ndarray:
        """Each bar's date, or an intraday bar's session, in days since 1970."""
        return session_dates(self.bars).to_numpy("datetime64[D]").astype(np.int32)

    @cached_property
    def weekdays(self) -> np.ndarray:
        """Each bar's weekday, from 0 for Monday."""
        return ((self.days + 3) % 7).astype(np.int8)

    @cached_property
    def steps(self) -> np.ndarray:
        """The calendar days since the same symbol's previous bar. NaN on its first bar."""
        if has_sessions(self.bars):
            return np.where(self.starts, np.nan, elapsed_days(self.bars["date"])).astype(np.float32)
        return (self.days - self.previous(self.days)).astype(np.float32)

    @cached_property
    def shares_date(self) -> np.ndarray:
        again = self.steps == 0
        return again | np.roll(again, -1)

    def column(self, name: str) -> np.ndarray:
        """A column's values, or NaN where the source has no such column."""
        return self.bars[name].to_numpy(float) if name in self.bars else np.broadcast_to(np.nan, len(self.bars))

    def day(self, row: int) -> str:
        if has_sessions(self.bars):
            return f"{self.bars['date'].iloc[row]:%F %R} UTC"
        return str(np.datetime64(int(self.days[row]), "D"))

    def without(self, rows: np.ndarray) -> "BarArrays":
        return BarArrays(self.bars[~rows]) if rows.any() else self

    def previous(self, values: np.ndarray) -> np.ndarray:
        """The value on the same symbol's bar before, or NaN."""
        return np.where(self.starts, np.nan, np.roll(values, 1))

    def symbol_sum(self, values: np.ndarray) -> np.ndarray:
        return np.bincount(self.codes, weights=values)

    def count_so_far(self, flagged: np.ndarray) -> np.ndarray:
        """How many of the same symbol's bars are flagged, up to and including each one."""
        total = np.cumsum(flagged, dtype=np.int32)
        return total - (total - flagged)[self.starts][self.codes]

    def window(self, values: np.ndarray, rows: np.ndarray, offsets: np.ndarray) -> np.ndarray:
        """For each of `rows`, the values at `offsets` from it. NaN beyond the ends of its symbol."""
        wanted = rows[:, None] + offsets
        reached = wanted.clip(0, len(values) - 1)
        return np.where((wanted == reached) & (self.codes[reached] == self.codes[rows, None]), values[reached], np.nan)

    def runs(self, flagged: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """The first and the last row of each unbroken run of flagged bars."""
        continues = flagged & np.roll(flagged, 1) & ~self.starts
        return np.flatnonzero(flagged & ~continues), np.flatnonzero(flagged & ~np.roll(continues, -1))

    def measured(
        self,
        check: Check,
        rows: np.ndarray,
        values: np.ndarray,
        message: Callable[[int], str],
        spans: np.ndarray | None = None,
    ) -> Measured:
        at = self.bars[["symbol", "date"]].iloc[rows]
        return Measured(check, at["symbol"].to_numpy(object), at["date"].to_numpy(), values, message, spans)

    def by_run(self, check: Check, flagged: np.ndarray, message: Callable[[int], str]) -> Measured:
        """One case for each run of flagged bars, whose value is the run's length. `message` gets its first row."""
        first, last = self.runs(flagged)

        def describe(case: int) -> str:
            more = last[case] - first[case]
            extent = f" This goes on for {counted(more + 1, 'row')}, to {self.day(last[case])}." if more else ""
            return message(first[case]) + extent

        spans = np.column_stack([self.bars.index[first], self.bars.index[last] + 1])
        return self.measured(check, first, last - first + 1, describe, spans)

    def by_symbol(self, check: Check, amounts: np.ndarray, message: Callable[[int, str], str]) -> Measured:
        """One case for each symbol with a nonzero amount. Its value is the sum of the symbol's `amounts`.

        `message` gets that sum and a phrase such as "between 2024-01-02 and 2024-03-01".
        """
        rows = np.flatnonzero(amounts)
        _, at, count = np.unique(self.codes[rows], return_index=True, return_counts=True)
        first, last, totals = rows[at], rows[at + count - 1], np.add.reduceat(amounts[rows].astype(np.int64), at)

        def describe(case: int) -> str:
            start, end = self.day(first[case]), self.day(last[case])
            return message(totals[case], f"on {start}" if start == end else f"between {start} and {end}")

        return self.measured(check, first, totals, describe)
