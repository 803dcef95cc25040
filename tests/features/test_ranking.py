import numpy as np
import pytest
from scipy.stats import rankdata

from nextbar.features.ranking import ranks_by_line, whole_dates


@pytest.mark.parametrize("width", [1, 7, 500])
def test_ranks_are_scipys_with_ties_infinities_and_gaps(width):
    grid = np.random.default_rng(0).choice([-np.inf, -1, 0, 0.5, 2, np.inf, np.nan], size=(30, width))
    grid[3] = np.nan
    expected = np.where(np.isnan(grid), np.nan, rankdata(np.nan_to_num(grid, nan=10, posinf=9), axis=1))
    np.testing.assert_array_equal(ranks_by_line(grid), expected)


def test_slices_of_whole_dates_cover_every_row_once():
    sizes = np.array([5, 40_000, 1, 30_000, 3_000, 70_000, 2])
    first_rows = np.cumsum(sizes) - sizes
    parts = whole_dates(first_rows, sizes.sum())
    assert len(parts) > 2 and [rows.start for rows, _ in parts[1:]] == [rows.stop for rows, _ in parts[:-1]]
    assert np.concatenate([rows.start + firsts for rows, firsts in parts]).tolist() == first_rows.tolist()
    assert parts[-1][0].stop == sizes.sum()
