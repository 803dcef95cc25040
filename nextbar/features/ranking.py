"""Work within each date, which features, styles and verdicts all need: ranks, and slices of whole dates."""

import bottleneck as bn
import numpy as np

from nextbar.data.prices import whole_groups

_ROWS_AT_ONCE = 32_768
_WIDE = 200  # cells in a line, from which a call for each line costs less than sorting the missing ones


def ranks_by_line(grid: np.ndarray) -> np.ndarray:
    """Each line's ranks, from 1. Ties share their mean rank, and NaN stays NaN.

    No NaN reaches NumPy's sort, which one would make five times as slow.
    """
    known = ~np.isnan(grid)
    if grid.shape[1] < _WIDE:
        missing_last = np.where(known, np.minimum(grid, np.finfo(float).max, dtype=float), np.inf)
        return np.where(known, bn.rankdata(missing_last, axis=1), np.nan)
    ranks = np.full(grid.shape, np.nan)
    for line, values, is_known in zip(ranks, grid, known, strict=True):
        line[is_known] = bn.rankdata(values[is_known])
    return ranks


def date_starts(dates: np.ndarray) -> np.ndarray:
    """The position of each date's first row, for rows in date order."""
    return np.flatnonzero(np.append(True, dates[1:] != dates[:-1]))[: len(dates)]


def whole_dates(first_rows: np.ndarray, rows: int) -> list[tuple[slice, np.ndarray]]:
    """Slices of rows in date order that fit the processor's cache, each with where its dates begin within it.

    `first_rows` is each date's first row.
    """
    parts = whole_groups(first_rows, rows, _ROWS_AT_ONCE)
    return [(part, first_rows[slice(*first_rows.searchsorted([part.start, part.stop]))] - part.start) for part in parts]
