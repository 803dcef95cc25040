"""Futures that were adjusted by differences get a warning, and those adjusted by ratios, like stocks, get none."""

import numpy as np
import pandas as pd
import pytest

import nextbar
from nextbar.data.checks.bar_arrays import BarArrays
from nextbar.data.checks.futures import measure_differences

DAYS = pd.bdate_range("2000-01-03", periods=2520)


def future(carry):
    """A contract that stays near 50, and its series adjusted both ways. Each quarter's roll gains `carry`."""
    price = 50 * np.exp(pd.Series(np.random.default_rng(0).normal(0, 0.015, len(DAYS))).rolling(60, 1).sum())
    gain = np.where(np.arange(len(DAYS)) % 63 == 0, carry, 0)
    later_points, later_shares = (one.sum() - one.cumsum() for one in (price * gain, gain))
    return price, price - later_points, price * np.exp(-later_shares)


@pytest.mark.parametrize(
    ("carry", "with_raw_close", "sign"),
    [(0.04, False, "stays below zero"), (-0.01, True, "a fixed distance")],
)
def test_each_sign_of_differences(carry, with_raw_close, sign):
    price, by_difference, by_ratio = future(carry)
    bars = pd.concat(
        pd.DataFrame({"date": DAYS, "symbol": symbol, "close": price if with_raw_close else one, "adj_close": one})
        for symbol, one in (("DIFFERENCE", by_difference), ("RATIO", by_ratio))
    )
    found = nextbar.check_bars(bars).query("check == 'difference_adjusted'")
    assert found[["symbol", "severity"]].to_numpy().tolist() == [["DIFFERENCE", "warning"]]
    assert sign in found["message"].iloc[0] and "by ratio" in found["message"].iloc[0]


def test_one_negative_close_and_a_code_for_a_missing_price_are_no_sign():
    close = future(0)[0]
    close[100], close[200:220] = -37.63, -1
    panel = BarArrays(pd.DataFrame({"date": DAYS, "symbol": "CL", "close": close}))
    assert not len(measure_differences(panel).symbols)


@pytest.mark.parametrize("name", ["us350", "us300_mixed", "sp500_with_leavers"])
def test_real_stocks_show_no_sign(shared_data, name):
    bars = pd.read_parquet(shared_data / f"{name}.parquet").sort_values(["symbol", "date"], ignore_index=True)
    assert list(measure_differences(BarArrays(bars)).symbols) == []
