"""The one block bootstrap, which the tests of skill, of profit, of pairs and across tries all share."""

from dataclasses import dataclass

import numpy as np
import pandas as pd
from scipy.sparse import csr_array

LEVEL, DRAWS = 0.05, 1999
FEWEST_DATES, FEWEST_BLOCKS = 100, 8
_COLUMNS_AT_ONCE = 8  # few enough to stay in the processor's cache


@dataclass(frozen=True)
class MaxTest:
    """Each series is indexed by the columns that were tested."""

    statistics: pd.Series  # the mean over its standard error; 0 for a column that never varies
    errors: pd.Series  # the standard error of the mean
    p_values: pd.Series  # each allows for picking among all the columns; NaN for a column with too few dates
    largest: np.ndarray  # in each draw, the largest statistic that luck gave; empty if no column has enough dates

    @property
    def critical(self) -> float:
        """The statistic to beat. Mean − critical × error is a lower bound that allows for the picking."""
        return float(np.quantile(self.largest, 1 - LEVEL)) if len(self.largest) else np.nan

    @property
    def p_value(self) -> float | None:
        """The best column's. None if no column has enough dates."""
        return float(self.p_values.min()) if self.p_values.notna().any() else None


def dates_needed(block: int, fewest_dates: int = FEWEST_DATES) -> int:
    return max(fewest_dates, FEWEST_BLOCKS * block)


def block_starts(dates: int, block: int, draws: int, *, seed: int) -> np.ndarray:
    """Draws × blocks: where each block begins. A block that runs past the last date goes on from the first."""
    return np.random.default_rng(seed).integers(dates, size=(draws, max(round(dates / block), 1)))


def max_test(series: pd.DataFrame, block: int, *, seed: int, fewest_dates: int = FEWEST_DATES) -> MaxTest:
    """Is the largest column mean above zero? One-sided, by a circular block bootstrap of the largest t statistic.

    White's (2000) reality check, studentised within each draw as in Götze and Künsch (1996). `series` is dates ×
    columns in date order, NaN where a column has no value. All columns share the draws, so near copies count as one.
    A column with fewer dates than `dates_needed` takes no part.
    """
    series = series.dropna(how="all")
    judged = series.count().to_numpy() >= dates_needed(block, fewest_dates)
    errors = series.sem().fillna(0).to_numpy(dtype=float, copy=True)
    largest = np.full(DRAWS if judged.any() else 0, -np.inf)
    if judged.any():
        picks = _picks(len(series), block, seed)
        for columns in np.array_split(np.flatnonzero(judged), -(-judged.sum() // _COLUMNS_AT_ONCE)):
            errors[columns], drawn = _resample(series.iloc[:, columns].to_numpy(dtype=float), block, picks)
            largest = np.maximum(largest, drawn.max(axis=1))
    statistics = pd.Series(_ratio(series.mean().to_numpy(dtype=float), errors), series.columns)
    p_values = statistics.map(lambda statistic: share_reaching(largest, statistic)).where(judged)
    return MaxTest(statistics, pd.Series(errors, series.columns), p_values, largest)


def share_reaching(draws: np.ndarray, statistic: float) -> float:
    """A p-value. The sample counts as one more draw, so that it is never 0."""
    return float((1 + (draws >= statistic).sum()) / (1 + len(draws)))


def t_statistic(series: np.ndarray, block: int) -> float:
    """What `max_test` would give one column, without the draws."""
    values = series[~np.isnan(series)]
    if len(values) <= block or values.min() == values.max():
        return 0.0
    sums = _block_sums(values[:, None] - values.mean(), block)
    return float(values.sum() / np.sqrt((sums**2).sum() / block))


def _picks(dates: int, block: int, seed: int) -> csr_array:
    """Draws × dates: how often a block begins on the date. A draw's total is then one matrix product."""
    starts = block_starts(dates, block, DRAWS, seed=seed)
    offsets = np.arange(DRAWS + 1) * starts.shape[1]
    return csr_array((np.ones(starts.size), starts.ravel(), offsets), shape=(DRAWS, dates))


def _resample(values: np.ndarray, block: int, picks: csr_array) -> tuple[np.ndarray, np.ndarray]:
    """Each column's standard error, and draws × columns of its t statistic were its true mean zero."""
    present = ~np.isnan(values)
    varies = np.nanmax(values, axis=0) > np.nanmin(values, axis=0)
    sums = _block_sums(np.where(present & varies, values - np.nanmean(values, axis=0), 0), block)
    counts = _block_sums(present.astype(float), block)
    errors = np.sqrt((sums**2).sum(axis=0) / block) / present.sum(axis=0)

    total, squares = picks @ sums, picks @ sums**2
    if present.all():
        spread = squares - total**2 / picks.indptr[1]
    else:
        mean = _ratio(total, picks @ counts)
        spread = squares - 2 * mean * (picks @ (sums * counts)) + mean**2 * (picks @ counts**2)
    # A draw that meets a column in one block alone has no spread, only rounding.
    return errors, _ratio(total, np.sqrt(np.where(spread > 1e-12 * squares, spread, 0)))


def _block_sums(values: np.ndarray, block: int) -> np.ndarray:
    totals = np.cumsum(np.vstack([np.zeros_like(values[:1]), values, values[: block - 1]]), axis=0)
    return totals[block:] - totals[:-block]


def _ratio(above: np.ndarray, below: np.ndarray) -> np.ndarray:
    return np.divide(above, below, out=np.zeros_like(above), where=below > 0)
