import numpy as np
import pandas as pd
import pytest

from nextbar.data.fills import tradable_prices
from nextbar.data.simulated import simulate_market


def at_open(bars, fill="auto"):
    return tradable_prices(bars, fill)["fill_at_open"].to_numpy()


def test_an_open_next_to_the_last_close_is_stale():
    bars = simulate_market(1, 500, edge="bounce").bars
    assert not at_open(bars)[10:].any() and at_open(bars, "open").all()


def test_a_missing_day_does_not_make_a_stale_open_real():
    assert not at_open(simulate_market(1, 500, edge="bounce").bars.drop(index=[200, 300, 301]))[10:].any()


def test_staleness_is_judged_against_the_symbols_own_volatility():
    bars = simulate_market(1, 500).bars
    gaps = 1 + 0.001 * np.random.default_rng(0).choice([-1, 1], 500)
    for power, real in ((0.2, True), (5, False)):
        close = bars["close"] ** power
        assert (at_open(bars.assign(close=close, open=close.shift() * gaps))[40:] == real).all()


@pytest.mark.parametrize("days", [1, 5, 21])
def test_real_overnight_moves_keep_their_open_fills_in_bars_of_any_length(days):
    bars = simulate_market(1, 4200).bars
    longer = bars.groupby(bars.index // days).agg({"date": "last", "symbol": "last", "open": "first", "close": "last"})
    assert at_open(longer).all()


def test_the_fill_is_judged_from_the_past_alone():
    real, stale = simulate_market(1, 300).bars, simulate_market(1, 300, edge="bounce").bars
    bars = pd.concat([real[:150], stale[150:]])
    whole = at_open(bars)
    assert whole[:180].all() and not whole[191:].any()
    for stop in (150, 170, 186, 200):
        np.testing.assert_array_equal(at_open(bars[:stop]), whole[:stop])


@pytest.mark.slow
def test_us_large_caps_lose_their_open_fills_only_where_opens_repeat_the_close(shared_data):
    bars = pd.read_parquet(shared_data / "us350.parquet").sort_values(["symbol", "date"], ignore_index=True)
    repeats = (bars["open"] / bars.groupby("symbol")["close"].shift() - 1).abs() <= 1e-6
    assert (repeats.rolling(40, min_periods=10).sum()[~at_open(bars)] >= 8).all()
    assert at_open(bars).mean() > 0.999
