"""A window in which nothing moved has no deviation, whatever came before it."""

import numpy as np
import pandas as pd

from nextbar.data.simulated import simulate_market
from nextbar.features.windows import moving
from tests.stages import dataset_of


def test_flat_symbols_tie_in_ranks_of_deviations():
    bars = simulate_market(12, 900, seed=1).bars[["date", "symbol", "close", "volume"]]
    is_flat = bars["date"] > bars["date"].unique()[-80]
    bars[["close", "volume"]] = bars[["close", "volume"]].mask(is_flat).ffill()
    names = [f"{name}_{span}" for name in ("price_spread", "volume_spread", "flow_spread") for span in (5, 63)]
    dataset = dataset_of(bars, features=[f"rank:{name}" for name in (*names, "volatility_63", "volatility_5_to_21")])
    assert (dataset.take(slice(-12 * 10, None)) == 0.5).all()


def test_a_deviation_is_zero_only_where_the_window_is_flat():
    values = np.log(50) + np.random.default_rng(0).normal(0, 0.02, 3000).cumsum()
    values = np.concatenate([values, np.full(20, values[-1]), [np.nan], np.full(20, values[-1] + 1e-5)])
    windows = pd.Series(values).rolling(5, min_periods=4)
    expected, found = windows.apply(lambda one: np.nanstd(one - np.nanmax(one)), raw=True), moving("std", values, 5)
    np.testing.assert_array_equal(found == 0, expected == 0)
    np.testing.assert_allclose(found, expected, atol=1e-8)
