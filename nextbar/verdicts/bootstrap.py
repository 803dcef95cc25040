"""The circular block bootstrap (Politis and Romano, 1992) behind every test of skill and of profit."""

from dataclasses import dataclass

import numpy as np
import pandas as pd
from scipy import stats
from scipy.sparse import csr_array

LEVEL, DRAWS = 0.05, 1999
FEWEST_DATES, FEWEST_BLOCKS = 100, 8
_COLUMNS_AT_ONCE = 8  # few enough to stay in the processor's cache


@dataclass(frozen=True)
class MaxTest:
    """The result of `max_test`. Each series is indexed by the columns that were tested."""

    statistics: pd.Series  # t = mean / standard error; 0 for a column that never varies
    errors: pd.Series  # the standard error of the mean
    p_values: pd.Series  # each allows for picking among all the columns; NaN for a column with too few dates
    largest: np.ndarray  # in each draw, the largest statistic that luck gave; empty if no column has enough dates

    @property
    def critical(self) -> float:
        """The t statistic needed to pass at LEVEL, allowing for picking the best column."""
        return float(np.quantile(self.largest, 1 - LEVEL)) if len(self.largest) else np.nan

    @property
    def p_value(self) -> float | None:
        """The best column's p-value. None if no column has enough dates."""
        return float(self.p_values.min()) if self.p_values.notna().any() else None


def dates_needed(block: int, fewest_dates: int = FEWEST_DATES) -> int:
    return max(fewest_dates, FEWEST_BLOCKS * block)


def block_starts(dates: int, block: int, draws: int, *, seed: int) -> np.ndarray:
    """The first date of each block, as draws × blocks. A block wraps round from the last date to the first."""
    return np.random.default_rng(seed).integers(dates, size=(draws, max(round(dates / block), 1)))


def max_test(series: pd.DataFrame, block: int, *, seed: int, fewest_dates: int = FEWEST_DATES) -> MaxTest:
    """Is the largest column mean above zero? One-sided, by a circular block bootstrap of the largest t statistic.

    White's (2000) reality check, studentised within each draw as in Götze and Künsch (1996). `series` is dates ×
    columns in date order, NaN where a column has no value. All columns share the draws, so near copies count as one.
    A column with fewer dates than `dates_needed` takes no part.
    """
    series = series.dropna(how="all")
    testable = series.count().to_numpy() >= dates_needed(block, fewest_dates)
    errors = series.sem().fillna(0).to_numpy(dtype=float, copy=True)
    largest = np.full(DRAWS if testable.any() else 0, -np.inf)
    if testable.any():
        starts = _start_counts(len(series), block, seed)
        for columns in np.array_split(np.flatnonzero(testable), -(-testable.sum() // _COLUMNS_AT_ONCE)):
            errors[columns], drawn = _resample(series.iloc[:, columns].to_numpy(dtype=float), block, starts)
            largest = np.maximum(largest, drawn.max(axis=1))
    statistics = pd.Series(_ratio(series.mean().to_numpy(dtype=float), errors), series.columns)
    p_values = statistics.map(lambda statistic: share_reaching(largest, statistic)).where(testable)
    return MaxTest(statistics, pd.Series(errors, series.columns), p_values, largest)


def mean_intervals(daily: pd.DataFrame, block: int) -> pd.DataFrame:
    """A row for each column of `daily`: its mean, low and high (a 95% interval, NaN with too few dates), and dates.

    The interval is the mean ± Student's t × its standard error, which is taken between blocks since returns overlap.
    """
    test = max_test(daily, block, seed=0, fewest_dates=0)
    mean, dates = daily.mean(), daily.count()
    margin = (test.errors * stats.t.ppf(1 - LEVEL / 2, np.maximum(dates / block - 1, 1))).where(test.p_values.notna())
    return pd.DataFrame({"mean": mean, "low": mean - margin, "high": mean + margin, "dates": dates})


def share_reaching(draws: np.ndarray, statistic: float) -> float:
    """The bootstrap p-value: (1 + draws at or above the statistic) / (1 + draws), which is never 0."""
    return float((1 + (draws >= statistic).sum()) / (1 + len(draws)))


def t_statistic(series: np.ndarray, block: int) -> float:
    """The t statistic that `max_test` gives one column: Σx / √(Σ (block sum of x − mean)² / block length)."""
    values = series[~np.isnan(series)]
    if len(values) <= block or values.min() == values.max():
        return 0.0
    sums = _block_sums(values[:, None] - values.mean(), block)
    return float(values.sum() / np.sqrt((sums**2).sum() / block))


def _start_counts(dates: int, block: int, seed: int) -> csr_array:
    """How many blocks begin on each date, as draws × dates. Each draw's total is then one matrix product."""
    starts = block_starts(dates, block, DRAWS, seed=seed)
    offsets = np.arange(DRAWS + 1) * starts.shape[1]
    return csr_array((np.ones(starts.size), starts.ravel(), offsets), shape=(DRAWS, dates))


def _resample(values: np.ndarray, block: int, starts: csr_array) -> tuple[np.ndarray, np.ndarray]:
    """Each column's standard error, and its t statistic in each draw under the null hypothesis of a zero mean."""
    present = ~np.isnan(values)
    varies = np.nanmax(values, axis=0) > np.nanmin(values, axis=0)
    sums = _block_sums(np.where(present & varies, values - np.nanmean(values, axis=0), 0), block)
    counts = _block_sums(present.astype(float), block)
    errors = np.sqrt((sums**2).sum(axis=0) / block) / present.sum(axis=0)

    total, squares = starts @ sums, starts @ sums**2
    if present.all():
        spread = squares - total**2 / starts.indptr[1]
    else:
        mean = _ratio(total, starts @ counts)
        spread = squares - 2 * mean * (starts @ (sums * counts)) + mean**2 * (starts @ counts**2)
    # If only one of a draw's blocks has values for a column, its spread is rounding error.
    return errors, _ratio(total, np.sqrt(np.where(spread > 1e-12 * squares, spread, 0)))


def _block_sums(values: np.ndarray, block: int) -> np.ndarray:
    totals = np.cumsum(np.vstack([np.zeros_like(values[:1]), values, values[: block - 1]]), axis=0)
    return totals[block:] - totals[:-block]


def _ratio(above: np.ndarray, below: np.ndarray) -> np.ndarray:
    return np.divide(above, below, out=np.zeros_like(above), where=below > 0)
