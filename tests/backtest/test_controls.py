"""Rebalancing, neutrality, membership, gaps and costs, on cases that can be worked out by eye."""

import numpy as np
import pandas as pd
import pytest

from nextbar import InputError, simulate
from nextbar.backtest.market import Market, lay_signals
from nextbar.backtest.strategies import rebalance_dates, target_weights
from nextbar.study.timeline import DAY, MONTH, WEEK
from nextbar.study.trading import BacktestSettings
from tests.backtest.cases import (
    as_market,
    bars_of,
    coin_flips,
    panel,
    predicted,
    random_bars,
    rich_bars,
    run_backtest,
    weights_of,
)
from tests.backtest.test_ledger import STRATEGIES

BARS = rich_bars(0)


def weights(bars, predictions, **settings):
    market = Market(as_market(bars), set(bars["symbol"]))
    found = target_weights(market, lay_signals(market, predictions), BacktestSettings(**settings))
    return pd.DataFrame(found, market.grid.dates, market.grid.symbols), market


def backtest(bars, predictions, horizon=1, data=None, **settings):
    chosen = BacktestSettings(**{"cost_bps": 0, "borrow_bps": 0} | settings)
    return run_backtest(as_market(bars, **data or {}), predictions, chosen, horizon=horizon)


@pytest.mark.parametrize("settings", STRATEGIES)
def test_no_weight_changes_when_later_bars_are_rewritten_or_removed(settings):
    predictions = coin_flips(BARS)
    whole, _ = weights(BARS, predictions, **settings)
    for day in ("2024-02-08", "2024-04-03"):  # a Thursday in a long gap, and just after a delisting
        known = BARS["date"] <= day
        rewritten = panel(BARS[known], rich_bars(1).query("date > @day")).sort_values(["symbol", "date"])
        for bars in (BARS[known].reset_index(drop=True), rewritten.reset_index(drop=True)):
            later = coin_flips(bars[bars["date"] > day], seed=1)
            found, _ = weights(bars, panel(predictions[known], later), **settings)
            np.testing.assert_allclose(found[:day], whole[:day], atol=1e-9)


@pytest.mark.parametrize(
    ("rebalance", "expected"),
    [("weekly", ["03-20", "03-22", "04-01", "04-05"]), ("monthly", ["03-20", "04-01"])],
)
def test_a_rebalance_that_falls_on_a_holiday_comes_after_it(rebalance, expected):
    dates = pd.bdate_range("2024-03-20", "2024-04-09").drop("2024-03-29")
    due = rebalance_dates(dates, BacktestSettings(rebalance=rebalance), DAY)
    assert list(dates[due].strftime("%m-%d")) == expected


def test_a_neutral_book_is_neutral_under_sizing_and_a_cap():
    bars = panel(
        *(BARS.query("symbol == 'S0'").assign(symbol=name, sector=name[0]) for name in ("a1", "a2", "b1", "b2"))
    )
    bars["close"] = bars["adj_close"] = bars["close"] * np.exp(np.random.default_rng(0).normal(0, 0.01, len(bars)))
    settings = {"strategy": "rank", "sizing": "inverse_volatility", "max_weight": 0.3}
    found, _ = weights(bars, coin_flips(bars), neutral="sector", **settings)
    np.testing.assert_allclose([found["a1"] + found["a2"], found["b1"] + found["b2"]], 0, atol=1e-12)
    assert 0.25 < found.abs().max(axis=None) <= 0.3
    found, market = weights(bars, coin_flips(bars), neutral="beta", **settings)
    np.testing.assert_allclose((found * market.beta).sum(axis=1), 0, atol=1e-12)
    assert found.abs().sum(axis=1).min() > 0.2


def test_equal_probabilities_hold_nothing():
    for settings in ({}, {"smoothing": 3}, {"neutral": "beta"}):
        assert not weights(BARS, predicted(BARS, 0.53), strategy="rank", **settings)[0].any(axis=None)


def test_a_leaver_is_sold_whole_on_the_next_bar_and_leaves_the_benchmark():
    bars = panel(bars_of("A", [10] * 20, member=True), bars_of("B", [10] * 10 + [20] * 10, member=np.arange(20) < 7))
    for settings in ({"horizon": 5}, {"rebalance": "monthly"}):
        result = backtest(bars, predicted(bars, 0.9), **settings)
        assert result.positions.query("symbol == 'B'")["date"].max() == bars["date"][7]
        assert result.strategy.total_return == result.benchmark.total_return == 0
        assert any("Left the universe" in note for note in result.notes)


@pytest.mark.parametrize("alone", [True, False])
def test_a_long_gap_is_a_delisting_and_a_new_listing(alone):
    dates = pd.bdate_range("2020-01-01", "2024-03-01")
    kept = dates.delete(slice(30, -30))
    bars = bars_of("A", [10] * 30 + [50] * 30, dates=kept, after_gap=np.arange(60) == 30)
    bars = bars if alone else panel(bars, bars_of("B", [10] * len(dates), dates=dates, after_gap=False))
    result = backtest(bars, predicted(bars, 0.9), horizon=3)
    assert (result.strategy.total_return, result.benchmark.total_return) == pytest.approx((0, 0))
    assert result.periods_per_year == pytest.approx(261, abs=8)
    assert list(result.positions.query("symbol == 'A'")["date"]) == list(kept.delete([0, 30]))

    own = simulate(bars.drop(columns="after_gap"), pd.DataFrame({"A": [1, 1]}, index=kept[[0, 29]]))
    assert (own.equity.iloc[-1], len(own.trades), own.positions["A"].iloc[-1]) == (1, 1, 0)
    assert any("long gap" in note for note in own.notes)


@pytest.mark.parametrize("every", ["ME", "QE"])
def test_the_steps_between_long_bars_are_no_gaps(every):
    dates = pd.date_range("2020-01-01", periods=6, freq=every).delete(3)
    result = simulate(bars_of("A", [10, 10, 20, 40, 80], dates=dates), pd.DataFrame({"A": [1]}, index=dates[:1]))
    assert result.equity.iloc[-1] == 8


@pytest.mark.parametrize(("timeline", "every", "periods"), [(WEEK, "W-FRI", 52), (MONTH, "BME", 12)])
def test_longer_bars_set_the_year_the_blocks_and_the_delisting_rule(timeline, every, periods):
    dates, rng = pd.date_range("2010-01-01", periods=70, freq=every), np.random.default_rng(0)
    bars = panel(random_bars("A", dates, rng), random_bars("B", dates[:-1], rng))
    result = backtest(bars, coin_flips(bars), data={"timeline": timeline}, strategy="rank", rebalance="monthly")
    assert result.periods_per_year == periods
    assert result.sharpe_interval is not None
    assert not any("Bars end early" in note for note in result.notes)


def test_the_studys_fill_is_obeyed():
    bars = bars_of("A", [10, 12, 12], [10, 11, 12])
    for fill, price in (("open", 11), ("close", 12)):
        assert backtest(bars, predicted(bars, 0.9), data={"fill": fill}).trades["price"][0] == price


def test_a_backtest_waits_for_a_bar_that_traded_and_so_does_simulate():
    for volume, price in (([5, 0, 0, 5], 13), ([0, 0, 0, 0], 11), ([5, np.nan, 5, 5], 11)):
        bars = bars_of("A", [10, 11, 12, 13], volume=volume)
        assert backtest(bars, predicted(bars, 0.9)).trades["price"][0] == price
        assert simulate(bars, weights_of(A=[1])).trades["price"][0] == price


def test_a_large_order_fills_over_several_bars_and_capacity_shows_it():
    bars = bars_of("A", [10] * 6, volume=3000)
    result = backtest(bars, predicted(bars, 0.9), capital=10_000, rebalance="monthly")
    assert list(result.trades["value"] * 10_000) == pytest.approx([3000, 3000, 3000, 1000])
    assert list(result.capacity["capital"]) == [100, 1000, 10_000, 100_000, 1_000_000]
    assert list(result.capacity["exposure"]) == pytest.approx([1, 1, 0.76, 0.09, 0.009])
    assert any("3 trades (75.0%) met the participation cap" in note for note in result.notes)


def test_the_estimated_spread_finds_a_planted_one():
    rng = np.random.default_rng(0)
    middle = 50 * np.exp(np.cumsum(rng.normal(0, 0.001, 300 * 200)))
    prints = (middle * (1 + 0.01 * rng.choice([-1, 1], len(middle)))).reshape(300, 200)
    bars = bars_of("A", prints[:, -1], high=prints.max(axis=1), low=prints.min(axis=1))
    assert Market(as_market(bars), ["A"]).estimated_spread[-1, 0] == pytest.approx(0.02, rel=0.1)


def test_the_description_gives_the_book_that_was_really_held():
    rng = np.random.default_rng(0)
    bars = panel(*(random_bars(f"S{n:02}", pd.bdate_range("2024-01-01", periods=40), rng) for n in range(30)))
    result = backtest(bars, coin_flips(bars), horizon=5, strategy="top_bottom", top_k=2)
    names = result.positions.query("weight > 0").groupby("date").size()
    assert result.shape.names_long == pytest.approx(names.mean()) and names.mean() > 6
    assert f"long {names.mean():.2g} symbols" in result.description and "5 parts" in result.description


@pytest.mark.parametrize(
    ("settings", "cause"),
    [
        ({"strategy": "rank", "neutral": "country"}, "neutral=country cannot be used. There is no column 'country'"),
        ({"strategy": "rank", "neutral": "category:spread"}, "different values|Name a column that symbols share"),
        ({"strategy": "top_bottom", "top_k": 3, "neutral": "sector"}, "needs 6 symbols to rank in one category"),
        ({"spread": "sector"}, "spread=sector needs a column of finite numbers"),
        ({"spread": "volume"}, "in basis points"),
        ({"cash_rate": "libor"}, "cash_rate=libor cannot be used"),
        ({"data": {"timeline": MONTH}, "rebalance": "weekly"}, "needs shorter bars"),
    ],
)
def test_settings_that_the_data_cannot_serve_are_refused(settings, cause):
    with pytest.raises(InputError, match=cause):
        backtest(BARS, coin_flips(BARS), **settings)
