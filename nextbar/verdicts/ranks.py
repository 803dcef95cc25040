"""Ranks within a date, and the rank IC: each date's Spearman correlation of scores with returns."""

import bottleneck as bn
import numpy as np
import pandas as pd

from nextbar.output import spill


class CrossSections:
    """Lays rows out as a grid with a line for each date, where ranking is many times quicker than in a groupby."""

    def __init__(self, dates: pd.Series) -> None:
        line, self.dates = pd.factorize(dates, sort=True)
        place = dates.groupby(line).cumcount().to_numpy()
        self._width = place.max(initial=0) + 1
        self._cell = spill.spilled(line * self._width + place)

    def grid(self, values: np.ndarray | pd.Series) -> np.ndarray:
        """NaN pads the dates that have fewer rows."""
        grid = np.full((len(self.dates), self._width), np.nan)
        grid.ravel()[self._cell] = values
        return grid

    def rows(self, grid: np.ndarray) -> np.ndarray:
        return grid.ravel()[self._cell]

    def ranks(self, values: np.ndarray | pd.Series) -> np.ndarray:
        """A grid of ranks less their date's mean. Ties share a rank, and NaN stays NaN."""
        return _centred_ranks(self.grid(values))


def rank_ic(scores: np.ndarray, returns: np.ndarray) -> np.ndarray:
    """By date, from two grids of `CrossSections.ranks`, over the rows that have a return. Every row has a score.

    NaN where the returns cannot be ranked. Equal scores give 0: leaving out the dates with no view would flatter.
    """
    scores = among(scores, returns)
    together, spread = bn.nansum(scores * returns, axis=1), bn.nansum(returns * returns, axis=1)
    scale = np.sqrt(spread * bn.nansum(scores * scores, axis=1))
    return np.divide(together, scale, out=np.where(spread > 0, 0.0, np.nan), where=scale > 0)


def among(ranks: np.ndarray, present: np.ndarray) -> np.ndarray:
    """The ranks among the rows where `present` is not NaN."""
    lost = np.isnan(present) & ~np.isnan(ranks)
    changed, ranks = lost.any(axis=1), ranks.copy()
    ranks[changed] = _centred_ranks(np.where(lost[changed], np.nan, ranks[changed]))
    return ranks


def quantiles(ranks: np.ndarray, count: int) -> np.ndarray:
    """From 1, the lowest, to `count`, cut as `pandas.qcut` cuts. NaN on a date with fewer rows than that."""
    steps = np.count_nonzero(~np.isnan(ranks), axis=1, keepdims=True) - 1.0
    steps[steps < max(count - 1, 1)] = np.nan
    return np.maximum(np.ceil((ranks + steps / 2) * count / steps), 1)


def _centred_ranks(grid: np.ndarray) -> np.ndarray:
    return bn.nanrankdata(grid, axis=1) - (np.count_nonzero(~np.isnan(grid), axis=1, keepdims=True) + 1) / 2
