"""The simulator against a ledger that counts shares and cash, one order at a time."""

from itertools import cycle

import numpy as np
import pandas as pd
import pytest
from hypothesis import given
from hypothesis import strategies as st

from nextbar import simulate
from nextbar.backtest.market import Market, lay_signals
from nextbar.backtest.order_plan import plan_orders
from nextbar.data.actions import apply_actions
from nextbar.data.currencies import Currencies, with_rates
from nextbar.study.timeline import DAY
from nextbar.study.trading import BacktestSettings
from tests.backtest.cases import as_market, coin_flips, rich_bars
from tests.backtest.ledger import in_dollars, ledger
from tests.backtest.slow_weights import slow_weights

PRICES = ["open", "high", "low", "close"]


def awkward_bars(symbol, dates, rng):
    """A symbol that may list late, delist, skip days, pay dividends, break, and lack or repeat its opens."""
    if rng.random() < 0.6:
        dates = dates[dates.day_of_week < 5]
    dates = dates[rng.choice([0, 0, 9]) : rng.choice([len(dates), len(dates), -2, -12])]
    dates = dates[rng.random(len(dates)) > 0.1]
    size = len(dates)
    close = 50 * np.exp(np.cumsum(rng.normal(0, 0.03, size)))
    opens = close * np.exp(rng.normal(0, 0.02, size))
    opens = [opens, np.where(rng.random(size) < 0.2, np.nan, opens), np.roll(close, 1), opens * np.nan][rng.integers(4)]
    dividends = np.cumprod(np.where(rng.random(size) < 0.1, 1.02, 1))
    columns = {"open": opens, "close": close, "adj_close": close * dividends / dividends[-1]}
    return pd.DataFrame({"date": dates, "symbol": symbol, **columns, "after_drop": rng.random(size) < 0.04})


@given(
    seed=st.integers(0, 2**32 - 1),
    symbols=st.integers(1, 5),
    no_order=st.sampled_from([0, 0.3, 0.9]),
    cost_bps=st.floats(0, 100),
    borrow_bps=st.floats(0, 2000),
)
def test_equity_equals_a_share_by_share_ledger(seed, symbols, no_order, cost_bps, borrow_bps):
    rng = np.random.default_rng(seed)
    dates, names = pd.date_range("2024-01-01", periods=50), list("ABCDE"[:symbols])
    bars = pd.concat([awkward_bars(name, dates, rng) for name in names], ignore_index=True)
    weights = pd.DataFrame(rng.uniform(-0.4, 0.5, (len(dates), symbols)), index=dates, columns=names)
    weights = weights.mask(rng.random(weights.shape) < 0.2, 0).mask(rng.random(weights.shape) < no_order)
    weights = weights[weights.index.isin(bars["date"])]

    result = simulate(bars.sample(frac=1, random_state=0), weights, cost_bps=cost_bps, borrow_bps=borrow_bps)

    expected = ledger(bars, weights, cost_bps, borrow_bps)
    assert list(result.equity.index) == list(expected.index)
    np.testing.assert_allclose(result.equity, expected, rtol=0, atol=1e-9)
    assert len(result.trades.merge(bars, on=["date", "symbol"])) == len(result.trades)


STRATEGIES = [
    {"strategy": "long_flat", "smoothing": 3, "sizing": "inverse_volatility"},
    {"strategy": "long_short", "rebalance": "weekly", "max_weight": 0.15},
    {"strategy": "sized", "rebalance": "monthly", "smoothing": 2},
    {"strategy": "top_bottom", "top_k": 2},
    {"strategy": "top_bottom", "top_k": 0.3, "buffer": 1, "smoothing": 2},
    {"strategy": "top_bottom", "buffer": 1.5, "rebalance": "weekly", "neutral": "sector"},
    {"strategy": "top_bottom", "top_k": 2, "neutral": "beta", "sizing": "inverse_volatility"},
    {"strategy": "rank"},
    {"strategy": "rank", "smoothing": 5, "rebalance": "weekly", "neutral": "sector", "max_weight": 0.2},
    {"strategy": "rank", "neutral": "beta", "max_weight": 0.25},
    {"strategy": "rank", "neutral": "sector", "sizing": "inverse_volatility"},
]
COSTS = [
    {"spread": "spread", "cash_rate": 4},
    {"spread": "estimate", "cash_rate": "bills"},
    {"capital": 1e6, "impact": 0.7, "participation": 0.2},
]


def check_against_the_ledger(bars, predictions, horizon, tranches, **chosen):
    chosen = BacktestSettings(**chosen)
    market = Market(as_market(bars), set(bars["symbol"]))
    plan = plan_orders(market, lay_signals(market, predictions), chosen, horizon)
    book = plan.run()

    weights = slow_weights(bars, predictions, chosen, tranches)
    np.testing.assert_allclose(plan.decided, weights, atol=1e-7)
    exits = predictions.dropna() if "exit_date" in predictions else None
    decided = pd.DataFrame(plan.decided, weights.index, weights.columns)
    expected = ledger(bars, decided, chosen.cost_bps, chosen.borrow_bps, chosen, tranches, exits)
    np.testing.assert_allclose(book.equity, expected, rtol=0, atol=1e-9)
    if not chosen.cash_rate:
        assert book.profits().sum() == pytest.approx(expected.iloc[-1] - 1, abs=1e-9)
    assert len(book.trades()) > 10
    return book


@pytest.mark.parametrize("case", range(len(STRATEGIES)))
def test_each_strategy_and_cost_equals_the_ledger(case):
    bars, chosen = rich_bars(case), STRATEGIES[case]
    tranches = 1 if chosen["strategy"] == "rank" else {"weekly": 2, "monthly": 1}.get(chosen.get("rebalance"), 7)
    check_against_the_ledger(bars, coin_flips(bars, case), 7, tranches, **chosen, **COSTS[case % len(COSTS)])


@pytest.mark.parametrize("costs", [{}, COSTS[2], COSTS[2] | {"lot": 100}])
def test_positions_leave_at_the_labels_barriers(costs):
    bars, rng = rich_bars(0), np.random.default_rng(0)
    soon = rng.integers(1, 9, len(bars))
    later = bars.iloc[np.minimum(np.arange(len(bars)) + soon, len(bars) - 1)].set_axis(bars.index)
    touched = (soon <= 4) & (later["symbol"] == bars["symbol"]) & (later["date"] > bars["date"])
    price = later["high"] * later["adj_close"] / later["close"]
    predictions = coin_flips(bars).assign(exit_date=later["date"].where(touched), exit_price=price.where(touched))
    predictions["short_exit_price"] = predictions["exit_price"] * rng.choice([1, 1.02], len(bars))
    book = check_against_the_ledger(bars, predictions, 4, 4, strategy="long_short", **costs)
    trades = book.trades()
    assert (trades["fill"] == "barrier").sum() > 50
    assert trades["value"].abs().sum() == pytest.approx(book.turned_over().sum())


def as_traded(seed):
    """`rich_bars` in three units, with declared splits and dividends for an adjusted close. Also the rates."""
    bars, rng = rich_bars(seed).drop(columns="adj_close"), np.random.default_rng(seed)
    units = dict(zip(bars["symbol"].unique(), cycle(["USD", "GBp", "JPY"])))
    days = pd.date_range("2023-12-20", "2024-06-01")
    days = days[rng.random(len(days)) > 0.2]
    walks = np.exp(rng.normal(0, 0.01, (2, len(days))).cumsum(axis=1))
    rates = pd.DataFrame({"USD": 1.0, "GBp": 0.0125 * walks[0], "JPY": walks[1] / 150}, days)

    is_later = bars["symbol"].duplicated()
    split = pd.Series(rng.choice([1, 4, 1.5, 0.2], len(bars), p=[0.94, 0.02, 0.02, 0.02])).where(is_later, 1)
    shares = split.groupby(bars["symbol"]).cumprod()
    pays = is_later & (rng.random(len(bars)) < 0.1)
    fallen = (1 / (1 + 0.02 * pays)).groupby(bars["symbol"]).cumprod()
    scale = fallen / shares / bars["symbol"].map(units).map(rates.iloc[0])
    bars[PRICES] = bars[PRICES].mul(scale, axis=0)
    dividend = 0.02 * bars["close"] * pays
    actions = {"split": split.where(split != 1, 0), "dividend": dividend, "volume": bars["volume"] * shares}
    return bars.assign(**actions, currency=bars["symbol"].map(units)), rates


def as_pairs(rates):
    return pd.DataFrame({"GBP/USD": 100 * rates["GBp"], "USD/JPY": 1 / rates["JPY"]}).rename_axis("date").reset_index()


@pytest.mark.parametrize("seed", range(2))
def test_splits_dividends_and_currencies_equal_a_ledger_of_real_shares(seed):
    bars, rates = as_traded(seed)
    bars = bars.drop(columns=["after_gap", "member"])
    dates, names = np.sort(bars["date"].unique()), bars["symbol"].unique()
    weights = pd.DataFrame(np.random.default_rng(seed).uniform(-0.2, 0.3, (len(dates), len(names))), dates, names)
    weights.iloc[np.arange(len(dates)) % 4 > 0] = np.nan
    money = {"adjusted_for": "nothing", "currency": "USD", "rates": as_pairs(rates)}
    result = simulate(bars, weights, cost_bps=10, borrow_bps=100, **money)
    np.testing.assert_allclose(result.equity, ledger(in_dollars(bars, rates), weights, 10, 100), rtol=0, atol=1e-9)


@pytest.mark.parametrize("adjusted_for", ["nothing", "splits"])
def test_lots_are_of_real_shares_at_their_price_in_dollars(adjusted_for):
    traded, rates = as_traded(2)
    bars = traded.copy()
    if adjusted_for == "splits":
        shares = traded["split"].replace(0, 1).groupby(traded["symbol"]).cumprod()
        later = shares.groupby(traded["symbol"]).transform("last") / shares
        bars[[*PRICES, "dividend"]] = bars[[*PRICES, "dividend"]].div(later, axis=0)
        bars["volume"] *= later
    pairs = as_pairs(rates).melt("date", var_name="symbol", value_name="close")
    currencies = Currencies(dict(zip(bars["symbol"], bars["currency"], strict=True)), pairs, "USD")
    bars = with_rates(bars.assign(**apply_actions(bars, adjusted_for).columns), currencies, DAY)[0]

    chosen = BacktestSettings(strategy="long_short", lot=100, **COSTS[2])
    market = Market(as_market(bars), set(bars["symbol"]))
    plan = plan_orders(market, lay_signals(market, coin_flips(bars)), chosen, 3)
    decided = pd.DataFrame(plan.decided, plan.grid.dates, plan.grid.symbols)
    expected = ledger(in_dollars(traded, rates), decided, chosen.cost_bps, chosen.borrow_bps, chosen, 3)
    np.testing.assert_allclose(plan.run().equity, expected, rtol=0, atol=1e-9)
    assert len(plan.run().trades()) > 100
