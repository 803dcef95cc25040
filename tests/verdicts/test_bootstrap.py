import numpy as np
import pandas as pd
import pytest
import statsmodels.api as sm
from scipy.signal import lfilter
from scipy.stats import norm

from nextbar.verdicts.bootstrap import DRAWS, block_starts, max_test, t_statistic


def noise(dates, columns, means=0.0):
    values = pd.DataFrame(np.random.default_rng(0).normal(size=(dates, columns)))
    return values - values.mean() + means


def test_one_columns_test_agrees_with_newey_west():
    series = lfilter([1], [1, -0.5], np.random.default_rng(0).normal(size=4000))
    series += 0.045 - series.mean()
    fitted = sm.OLS(series, np.ones(4000)).fit(cov_type="HAC", cov_kwds={"maxlags": 19})
    test = max_test(pd.DataFrame({"only": series}), 20, seed=0)
    assert test.statistics["only"] == pytest.approx(fitted.tvalues[0], rel=0.02)
    assert t_statistic(series, 20) == pytest.approx(test.statistics["only"])
    assert test.p_value == pytest.approx(norm.sf(fitted.tvalues[0]), abs=0.02)


def test_picking_the_best_costs_more_for_independent_columns_than_for_copies():
    series = noise(4000, 12, np.array([0.03] + [0] * 11))
    alone = max_test(series[[0]], 10, seed=0).p_value
    test = max_test(series, 10, seed=0)
    assert test.p_value == pytest.approx(1 - norm.cdf(test.statistics.max()) ** 12, abs=0.03)
    assert max_test(pd.concat([series[0], 9 * series[0]], axis=1, keys=["a", "b"]), 10, seed=0).p_value == alone


def test_columns_on_different_dates_agree_with_a_slow_direct_bootstrap():
    series = noise(300, 3, 0.1)
    series.iloc[:120, 0] = series.iloc[200:, 1] = series.iloc[::3, 2] = np.nan
    centred, largest = (series - series.mean()).to_numpy(), []
    for starts in block_starts(300, 10, DRAWS, seed=3):
        blocks = centred[(starts[:, None] + np.arange(10)) % 300]
        residuals = np.nansum(blocks - np.nanmean(blocks, axis=(0, 1)), axis=1)
        largest.append((np.nansum(blocks, axis=(0, 1)) / np.sqrt((residuals**2).sum(axis=0))).max())
    test = max_test(series, 10, seed=3)
    assert test.critical == pytest.approx(np.quantile(largest, 0.95))
    assert test.p_values.tolist() == pytest.approx([(1 + sum(largest >= t)) / 2000 for t in test.statistics.to_numpy()])
    assert test.errors[0] == pytest.approx(max_test(series[[0]], 10, seed=3).errors[0], rel=0.05)


def test_a_column_with_too_few_dates_takes_no_part():
    series = noise(500, 2, np.array([0.05, 5]))
    series.iloc[99:, 1] = np.nan
    test = max_test(series, 10, seed=0)
    assert np.isnan(test.p_values[1]) and test.p_value == max_test(series[[0]], 10, seed=0).p_value
    assert max_test(series[[1]], 10, seed=0).p_value is None
    assert max_test(series[[0]], 63, seed=0).p_value is None
    assert max_test(series[[1]], 10, seed=0, fewest_dates=60).p_value < 0.01


@pytest.mark.parametrize("level", [0.0, 0.1])
def test_a_column_that_never_varies_has_no_evidence(level):
    assert max_test(pd.DataFrame({"constant": np.full(500, level)}), 10, seed=0).p_value == 1
