import numpy as np
import pandas as pd
import pytest

from nextbar.backtest.market import Market
from nextbar.data.files import load_files, read_holdings
from nextbar.live.orders import orders_for
from nextbar.live.paper import follow
from nextbar.study.trading import BacktestSettings
from tests.backtest.cases import as_market, bars_of, coin_flips, panel, predicted, random_bars

DATES = pd.bdate_range("2024-01-01", periods=31)
BARS = panel(*(random_bars(symbol, DATES, np.random.default_rng(seed)) for seed, symbol in enumerate("ABCDEF")))
# Each open is all but the close before, so that orders sized at that close are what the backtest buys.
BARS["open"] = BARS.groupby("symbol")["close"].shift().fillna(100)
FORECASTS = coin_flips(BARS)


def account(day, horizon=1, bars=BARS, forecasts=FORECASTS, **settings):
    known = bars[bars["date"] <= day].reset_index(drop=True)
    market = Market(as_market(known, fill="open"), set(known["symbol"]))
    return follow(market, forecasts[forecasts["date"] <= day], BacktestSettings(borrow_bps=0, **settings), horizon)


def after(holdings, orders):
    signed = orders["shares"].where(orders["side"] == "buy", -orders["shares"]).set_axis(orders["symbol"])
    return pd.Series(holdings, dtype=float).add(signed, fill_value=0).to_dict()


@pytest.mark.parametrize(
    "settings",
    [
        {"strategy": "long_short", "horizon": 3},
        {"strategy": "top_bottom", "buffer": 1, "rebalance": "weekly", "horizon": 10},
        {"strategy": "rank", "smoothing": 4, "sizing": "inverse_volatility"},
        {"strategy": "long_top", "top_k": 2, "buffer": 1, "horizon": 3, "volatility_target": 0.2, "max_leverage": 2},
        {"optimiser": lambda scores, previous: (previous + scores - 0.5) / 2, "rebalance": "weekly"},
    ],
)
def test_following_the_orders_for_30_days_earns_the_paper_account(settings):
    closes = BARS.pivot(index="date", columns="symbol", values="close")
    cash, holdings, equity = 1e10, {}, []
    for day in DATES:
        equity.append(worth := cash + sum(shares * closes.loc[day, symbol] for symbol, shares in holdings.items()))
        paper = account(day, **settings)
        orders = orders_for(paper, worth, holdings).orders
        value = orders["shares"] * orders["price"]
        cash -= value.where(orders["side"] == "buy", -value).sum() + value.sum() * 5e-4
        holdings = after(holdings, orders)
        assert orders_for(paper, worth, holdings).orders.empty
    np.testing.assert_allclose(np.array(equity) / 1e10, paper.book.equity, atol=1e-6)
    assert abs(paper.book.equity[-1] - 1) > 1e-3


def test_orders_are_whole_shares_at_unadjusted_prices_with_sales_first():
    bars = panel(bars_of("A", [70], adj_close=35.0), bars_of("B", [30], adj_close=30.0), bars_of("C", [9], adj_close=9))
    paper = account(DATES[0], bars=bars, forecasts=predicted(bars, [0.6, 0.4, 0.5]), strategy="top_bottom")
    made = orders_for(paper, 1000, {"B": 4, "C": 2.5, "ELSE": 1})
    assert made.orders[["symbol", "side", "shares", "price", "weight"]].to_numpy().tolist() == [
        ["B", "sell", 20, 30, -0.5],
        ["C", "sell", 2, 9, 0],
        ["A", "buy", 7, 70, 0.5],
    ]
    assert "fraction of a share is left in C" in made.notes[0] and "ELSE" in made.notes[1]
    assert "is too small for one share of A" in orders_for(paper, 100, {}).notes[0]


def test_between_rebalances_holdings_stand_and_a_new_account_buys_in():
    weekly = {"strategy": "top_bottom", "rebalance": "weekly"}
    holdings = after({}, orders_for(account("2024-01-12", **weekly), 1e6, {}).orders)
    wednesday = account("2024-01-17", **weekly)
    assert orders_for(wednesday, 1e6, holdings).orders.empty
    fresh = orders_for(wednesday, 1e6, {})
    assert after({}, fresh.orders) == pytest.approx(holdings, rel=0.05)
    assert "targets of 2024-01-12" in fresh.notes[0]


def test_a_date_with_no_forecasts_keeps_the_shares():
    paper = account(DATES[10], forecasts=FORECASTS[~FORECASTS["date"].isin(DATES[3:8])], strategy="rank")
    assert list(np.flatnonzero(paper.book.traded.any(axis=1))) == [1, 2, 3, 9, 10]


def test_smoothing_decays_over_bars_that_have_no_forecast():
    bars = BARS[BARS["symbol"] == "A"]
    forecasts = predicted(bars, [0.54, *[np.nan] * 29, 0.49])
    paper = account(DATES[-1], bars=bars, forecasts=forecasts, strategy="sized", threshold=0.5, smoothing=10)
    # Three half-lives on, the first edge has an eighth of the weight of the last.
    assert paper.plan.decided[-1, 0] == pytest.approx((0.04 / 8 - 0.01) / (1 + 1 / 8) / 0.05)


def test_a_ticker_whose_bars_have_ended_gets_no_order_and_is_named(shared_data):
    bars = load_files([shared_data / "traps" / "orders_bars.csv"]).bars
    held = read_holdings(str(shared_data / "traps" / "holdings_renamed.csv")).rows.set_index("symbol")["shares"]
    made = orders_for(account(bars["date"].max(), bars=bars, forecasts=coin_flips(bars)), 12_000, held.to_dict())
    assert len(made.orders) and "OLDCO.NS" not in set(made.orders["symbol"])
    assert made.notes[0].startswith("No order for OLDCO.NS. The bars end on 2026-12-04.")


def test_a_symbol_on_a_holiday_of_its_own_keeps_its_order():
    bars = BARS[(BARS["symbol"] != "A") | ~BARS["date"].isin(DATES[[3, 9, -1]])]
    made = orders_for(account(DATES[-1], bars=bars, forecasts=coin_flips(bars), threshold=0), 1e6, {})
    assert "A" in set(made.orders["symbol"]) and "an older close for A." in made.notes[0]


def test_the_first_orders_say_that_they_have_no_history():
    notes = " ".join(orders_for(account(DATES[1], horizon=5, smoothing=5), 1e6, {}).notes)
    assert "5 tranches, and has 2" in notes and "Smoothing has 2 of the 10" in notes
