"""long_top, weights by a column, quarterly rebalancing and the volatility target."""

import numpy as np
import pandas as pd
import pytest

from nextbar.backtest.strategies import rebalance_dates
from nextbar.errors import InputError
from nextbar.live.orders import orders_for
from nextbar.study.timeline import DAY, MONTH
from nextbar.study.trading import BacktestSettings, choice_in, ignored_notes
from tests.backtest.cases import bars_of, coin_flips, panel, predicted, random_bars, rich_bars, run_backtest
from tests.backtest.test_ledger import check_against_the_ledger
from tests.backtest.test_orders import BARS, DATES, FORECASTS, account, after

LEVERED = {"volatility_target": 0.3, "max_leverage": 2}


def backtest(bars=BARS, forecasts=FORECASTS, horizon=1, **settings):
    return run_backtest(bars, forecasts, BacktestSettings(**settings), horizon=horizon)


@pytest.mark.parametrize(
    ("tranches", "chosen"),
    [
        (4, {"strategy": "long_top", "top_k": 5}),
        (4, {"strategy": "long_top", "top_k": 0.4, "buffer": 1.5, "smoothing": 2, "weight_by": "spread"}),
        (4, {"strategy": "long_top", "top_k": 2, "cash_rate": 4, "capital": 1e6, "lot": 10, **LEVERED}),
        (1, {"strategy": "long_top", "top_k": 2, "buffer": 1, "rebalance": "weekly", "volatility_target": 0.1}),
        (1, {"strategy": "sized", "rebalance": "quarterly", "weight_by": "spread", "sizing": "inverse_volatility"}),
        (4, {"strategy": "top_bottom", "top_k": 2, "weight_by": "spread"}),
        (1, {"strategy": "rank", "neutral": "sector", "max_weight": 0.4, **LEVERED}),
    ],
)
def test_each_book_equals_the_slow_weights_and_the_ledger(tranches, chosen):
    bars = rich_bars(2)
    check_against_the_ledger(bars, coin_flips(bars), 4, tranches, **chosen)


def test_long_top_is_judged_against_holding_and_described():
    bars = BARS.assign(size=1.0)
    result = backtest(
        bars, strategy="long_top", top_k=2, weight_by="size", rebalance="quarterly", volatility_target="9%"
    )
    assert result.benchmark_name == "buy and hold" and result.shape.names_short == 0
    for words in ("2 symbols with the highest", "the column size", "volatility of 9%", "at 100%", "trades quarterly"):
        assert words in result.description
    assert "Shorts" not in result.cost_description
    with pytest.raises(InputError, match="would hold every symbol"):
        backtest(strategy="long_top", top_k=6)


def test_a_missing_size_takes_the_median_and_a_negative_one_is_refused():
    bars = panel(*(bars_of(symbol, [10.0]) for symbol in "ABCD"))

    def orders(sizes):
        paper = account(DATES[0], bars=bars.assign(cap=sizes), forecasts=predicted(bars, 0.6), weight_by="cap")
        return orders_for(paper, 1000, {})

    made = orders([1, 2, 5, np.nan])
    assert after({}, made.orders) == {"A": 10, "B": 20, "C": 50, "D": 20}
    assert made.notes == ("No cap, so sized as the median symbol: D.",)
    with pytest.raises(InputError, match="cannot be negative"):
        orders([1, 2, -5, 1])


def test_quarters_end_on_their_last_weekday_or_the_close_after_a_holiday():
    quarterly, days = BacktestSettings(rebalance="quarterly"), pd.bdate_range("2024-02-01", "2025-01-10")
    days = days.drop("2024-03-29")
    due = days[rebalance_dates(days, quarterly, DAY)].strftime("%F")
    assert list(due) == ["2024-02-01", "2024-04-01", "2024-06-28", "2024-09-30", "2024-12-31"]
    months = pd.date_range("2024-01-01", periods=12, freq="BME")
    assert list(months[rebalance_dates(months, quarterly, MONTH)].month) == [1, 3, 6, 9, 12]


@pytest.mark.parametrize("horizon", [1, 10])
def test_the_realised_volatility_is_near_the_target_with_or_without_tranches(horizon):
    dates, rng = pd.bdate_range("2020-01-01", periods=700), np.random.default_rng(0)
    bars = panel(*(random_bars(f"S{number:02}", dates, rng) for number in range(20)))
    forecasts = coin_flips(bars)[bars["date"] > dates[70]]
    result = backtest(bars, forecasts, horizon, strategy="long_top", top_k=2, volatility_target=0.1, max_leverage=5)
    assert result.strategy.volatility == pytest.approx(0.1, rel=0.1)


def test_later_prices_change_no_earlier_weight():
    changed = BARS.assign(close=BARS["close"] * np.where(BARS["date"] > DATES[25], FORECASTS["probability"], 1))
    first, second = (account(DATES[-1], bars=bars, **LEVERED).plan.decided for bars in (BARS, changed))
    np.testing.assert_array_equal(first[:26], second[:26])
    assert not np.allclose(first[26], second[26])


def test_borrowing_and_a_binding_cap_are_reported_in_backtests_and_orders():
    chosen = {"strategy": "long_top", "top_k": 3, "volatility_target": 1, "max_leverage": 2}
    for notes in (backtest(**chosen).notes, orders_for(account(DATES[-1], **chosen), 1e6, {}).notes):
        text = " ".join(notes)
        assert "up to 100%. That cash is free here" in text and "20 decisions have too few earlier bars" in text
        assert "max_leverage=2 kept the book below its volatility target at 11 of 31 decisions" in text
    charged = backtest(**chosen, cash_rate=5)
    assert "It pays cash_rate" in " ".join(charged.notes)
    assert charged.strategy.total_return < backtest(**chosen).strategy.total_return - 0.001
    assert "borrows" not in " ".join(backtest(**chosen | {"max_leverage": 1}).notes)


def test_each_new_control_is_a_new_try_and_an_idle_cap_is_none():
    choices = [{}, {"weight_by": "cap"}, {"rebalance": "quarterly"}, {"volatility_target": 0.3}, LEVERED]
    assert len({choice_in(BacktestSettings(**one).key()) for one in choices}) == len(choices)
    idle = BacktestSettings(max_leverage=2)
    assert idle.key() == "long_flat cost_bps=5" and ignored_notes([idle])[0].startswith("max_leverage was ignored")
