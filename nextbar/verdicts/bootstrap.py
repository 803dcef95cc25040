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
    critical: float  # the statistic to beat; mean − critical × error is a lower bound that allows for the picking

    @property
    def p_value(self) -> float | None:
        """The best column's. None if no column has enough dates."""
        return float(self.p_values.min()) if self.p_values.notna().any() else None


def dates_needed(block: int, fewest_dates: int = FEWEST_DATES) -> int:
    return max(fewest_dates, FEWEST_BLOCKS * block)


def block_starts(dates: int, block: int, draws: int, *, seed: int) -> np.ndarray:
    """Draws × blocks: where each block begins. A block that runs past the last date goes on from the first."""
    return np.random.default_rng(seed).integers(dates, size=(draws, max(round(dates / block), 1)))


def max_test(
    series: pd.DataFrame, block: int, *, seed: int, fewest_dates: int = FEWEST_DATES, at_most: pd.Series | None = None
) -> MaxTest:
    """Is the largest column mean above zero? One-sided, by a circular block bootstrap of the largest t statistic.

    White's (2000) reality check, studentised within each draw as in Götze and Künsch (1996). `series` is dates ×
    columns in date order, NaN where a column has no value. All columns share the draws, so near copies count as one.
    A column with fewer dates than `dates_needed` takes no part. `at_most` caps the statistics, row for row.
    """
    series = series.dropna(how="all")
    judged = series.count().to_numpy() >= dates_needed(block, fewest_dates)
    errors = series.sem().fillna(0).to_numpy(dtype=float, copy=True)
    largest = np.full(DRAWS, -np.inf)
    if judged.any():
        picks = _picks(len(series), block, seed)
        for columns in np.array_split(np.flatnonzero(judged), -(-judged.sum() // _COLUMNS_AT_ONCE)):
            errors[columns], drawn = _resample(series.iloc[:, columns].to_numpy(dtype=float), block, picks)
            largest = np.maximum(largest, drawn.max(axis=1))
    statistics = _ratio(series.mean().to_numpy(dtype=float), errors)
    if at_most is not None:
        statistics = np.minimum(statistics, at_most.to_numpy())
    p_values = (1 + (largest[:, None] >= statistics).sum(axis=0)) / (1 + DRAWS)
    return MaxTest(
        pd.Series(statistics, series.columns),
        pd.Series(errors, series.columns),
        pd.Series(p_values, series.columns).where(judged),
        float(np.quantile(largest, 1 - LEVEL)) if judged.any() else np.nan,
    )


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
