"""Locked bars, halts and delistings: the account and the labels follow one rule."""

import numpy as np
import pandas as pd
import pytest

from nextbar import InputError, read_bars, simulate
from nextbar.backtest.market import Market
from nextbar.data.market import MarketData
from nextbar.data.stored import StoredMarket
from nextbar.features.labels import choose_label, forward_moves
from nextbar.live.orders import orders_for
from nextbar.live.paper import follow
from nextbar.study.settings import Study
from nextbar.study.trading import BacktestSettings
from tests.backtest.cases import bars_of, panel, run_backtest

nan = np.nan


def limited(prices, locked, symbol="A"):
    """Bars that open and close at one price. All but the `locked` rows have a range around it."""
    prices = np.array(prices, dtype=float)
    width = np.where(np.isin(np.arange(len(prices)), locked), 1, 1.01)
    return bars_of(symbol, prices, prices, high=prices * width, low=prices / width)


UP, DOWN = limited([10, 10, 11, 12.1, 12.5, 13], [2, 3]), limited([10, 10, 9, 8.1, 8, 7.6], [2, 3])


def run(bars, weights, **settings):
    return simulate(bars, pd.DataFrame({"A": weights}, index=bars["date"].unique()[: len(weights)]), **settings)


def forecasts(bars):
    return bars[["date", "symbol"]].assign(probability=0.9, up_rate=0.5)


@pytest.mark.parametrize(("name", "equity", "told"), [("limit_up", 1.0, "limit"), ("long_halt", 20 / 101, "a halt")])
def test_the_shared_traps(shared_data, name, equity, told):
    bars = read_bars(shared_data / "traps" / f"{name}.csv")
    result = simulate(bars, pd.DataFrame({"ZED": [1]}, index=[bars["date"].min()]))
    assert result.equity.iloc[-1] == pytest.approx(equity)
    assert any(told in note for note in result.notes)


@pytest.mark.parametrize(
    ("bars", "weights", "prices"),
    [
        (UP, [nan, 1], [12.5]),
        (UP, [nan, -0.5], [11]),
        (UP, [1, 0], [10, 11]),
        (UP, [-0.5, 0], [10, 12.5]),
        (UP, [nan, 1, 0], []),  # replaced while it waited
        (DOWN, [1, 0], [10, 8]),
        (DOWN, [nan, 1], [9]),
    ],
)
def test_only_the_side_that_the_limit_stops_must_wait(bars, weights, prices):
    assert list(run(bars, weights).trades["price"]) == prices


def test_an_order_that_waited_is_sized_when_it_fills():
    assert run(UP, [nan, 0.5]).positions["A"].iloc[4] == pytest.approx(0.5)


@pytest.mark.parametrize("settings", [{}, {"capital": 1e4}, {"rebalance": "monthly"}])
@pytest.mark.parametrize("horizon", [1, 3])
def test_no_strategy_buys_at_limit_up(settings, horizon):
    bars = UP.assign(volume=1e9)
    trades = run_backtest(bars, forecasts(bars[1:]), BacktestSettings(**settings), horizon=horizon).trades
    assert trades["price"].iloc[0] == 12.5


def test_an_order_that_a_limit_stopped_is_still_on_todays_list():
    bars = UP[:4]
    account = follow(Market(MarketData(bars), ["A"]), forecasts(bars[1:]), BacktestSettings(rebalance="monthly"), 1)
    made = orders_for(account, 1210, {})
    assert list(made.orders["shares"]) == [100] and any("price limit" in note for note in made.notes)


def test_labels_start_and_end_where_both_sides_can_trade():
    moves, dates = forward_moves(MarketData(UP), 1), UP["date"]
    np.testing.assert_allclose(moves["forward_return"], [0.25, nan, nan, 0.04, nan, nan])
    assert list(moves["label_end"][:4]) == list(dates[[4, 3, 4, 5]])
    np.testing.assert_allclose(forward_moves(MarketData(UP), 3)["forward_return"][:2], [0.25, 0.04])


def test_a_barrier_is_not_left_at_a_locked_price():
    quiet = 10 * (1 + 0.005 * (-1) ** np.arange(30))
    bars = limited([*quiet, 10, 9, 8.1, 8, 8, 8, 8, 8], [31, 32])
    moves = choose_label(Study(label="triple_barrier", horizon=5)).compute(MarketData(bars))
    assert moves.loc[29, ["exit_price", "exit_date"]].tolist() == [8, bars["date"][33]]
    assert moves.loc[30, "forward_return"] == 0


GONE = panel(bars_of("A", [10, 10, 12], [10, 10, 11], dlret=[nan, nan, -0.5]), bars_of("B", [5] * 15, [5] * 15))


@pytest.mark.parametrize(("given", "paid"), [(0, 12), (-0.3, 8.4), ("-30%", 8.4), ("dlret", 6)])
def test_labels_and_accounts_get_the_same_delisting_return(given, paid):
    data = MarketData(GONE, delisting_return=Study(delisting_return=given).delisting_return)
    frames = {}
    stored = StoredMarket.write(data, lambda name, frame: frames.update({name: frame}) or name)
    data = StoredMarket.model_validate_json(stored.model_dump_json()).read(frames.get)

    moves = forward_moves(data, 5)
    np.testing.assert_allclose(1 + moves["forward_return"][:3], [paid / 10, paid / 11, nan])
    assert moves["label_end"][0] == pd.Timestamp("2024-01-11")  # over a week after the last bar
    assert run(GONE, [1], delisting_return=given).equity.iloc[-1] == pytest.approx(paid / 10)

    calls = forecasts(GONE).assign(probability=np.where(GONE["symbol"] == "A", 0.9, 0.1))
    result = run_backtest(data, calls, BacktestSettings(cost_bps=0, rebalance="monthly"), horizon=1)
    assert result.strategy.total_return == pytest.approx((paid / 10 - 1) / 2)
    assert result.by_symbol["profit"].sum() == pytest.approx(result.strategy.total_return)
    assert any("-30%, the total return would be -8.0%" in note for note in result.notes) == (paid != 8.4)


def test_a_total_loss_is_ruin():
    assert run(GONE, [1], delisting_return=-1).equity.iloc[-1] == 0


@pytest.mark.parametrize(
    ("given", "told"), [(-30, "such as -0.3"), (True, "such as -0.3"), ("other", "no column"), ("dlret", "holds -50")]
)
def test_a_delisting_return_that_is_no_fraction_is_refused(given, told):
    with pytest.raises(InputError, match=told):
        run(GONE.assign(dlret=GONE["dlret"] * 100), [1], delisting_return=given)
