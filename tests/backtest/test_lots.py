from itertools import pairwise

import numpy as np
import pandas as pd
import pytest

from nextbar.data.files import read_bars, read_holdings
from nextbar.errors import InputError
from nextbar.live.holdings import match_holdings
from nextbar.live.orders import orders_for
from nextbar.study.trading import BacktestSettings, choice_in
from tests.backtest.cases import bars_of, coin_flips, panel, predicted, rich_bars, run_backtest
from tests.backtest.test_ledger import check_against_the_ledger
from tests.backtest.test_orders import BARS, DATES, FORECASTS, account, after

PRICES = {"ZED": 48.0, "YAK": 85.0, "WOK": 69.0, "EXACT": 30.0}


def orders_with(lot, holdings=None, capital=12_000, **columns):
    bars = panel(*(bars_of(symbol, [price]) for symbol, price in sorted(PRICES.items()))).assign(**columns)
    paper = account(DATES[0], bars=bars, forecasts=predicted(bars, 0.6), lot=lot)
    made = orders_for(paper, capital, holdings or {})
    return after({}, made.orders), " ".join(made.notes)


def test_orders_are_whole_lots_and_say_what_is_too_dear():
    assert orders_with(None)[0] == {"ZED": 62, "YAK": 35, "WOK": 43, "EXACT": 100}
    orders, notes = orders_with(100)
    assert orders == {"EXACT": 100} and "too small for one lot of WOK, YAK, ZED" in notes


def test_fractional_lots_give_short_decimals_and_a_rerun_orders_nothing():
    orders, _ = orders_with("0.001")
    assert orders == {"ZED": 62.5, "YAK": 35.294, "WOK": 43.478, "EXACT": 100}
    assert orders_with(0.001, orders) == ({}, "")


def test_an_odd_lot_is_left_and_named():
    orders, notes = orders_with(100, {"ZED": 250, "EXACT": 100})
    assert orders == {"ZED": -200} and "fraction of a lot is left in ZED." in notes


def test_a_column_gives_each_symbol_its_lot():
    orders, notes = orders_with("board_lot", board_lot=[100, 10, 0.5, np.nan])
    assert orders == {"EXACT": 100, "WOK": 40, "YAK": 35, "ZED": 62}
    assert "No value in the column board_lot, so traded in single shares: ZED." in notes
    with pytest.raises(InputError, match="board_lot has a value of 0"):
        orders_with("board_lot", board_lot=[100, 10, 0, 1])


@pytest.mark.parametrize(
    ("tranches", "chosen"),
    [(3, {"strategy": "long_short", "lot": 100}), (1, {"strategy": "rank", "rebalance": "weekly", "lot": "board"})],
)
def test_a_backtest_in_lots_equals_the_ledger(tranches, chosen):
    bars = rich_bars(1)
    bars["board"] = np.where(bars["symbol"] < "S3", 200, 0.5)
    check_against_the_ledger(bars, coin_flips(bars), 3, tranches, capital=5e5, **chosen)


def test_following_orders_in_lots_holds_the_paper_accounts_shares():
    settings = {"strategy": "long_short", "horizon": 3, "lot": 100, "capital": 1e6}
    closes, holdings = BARS.pivot(index="date", columns="symbol", values="close"), {}
    held = account(DATES[-1], **settings).book.held * 1e6 / closes
    for day, following in pairwise(DATES[:9]):
        paper = account(day, **settings)
        holdings = after(holdings, orders_for(paper, paper.book.equity[-1] * 1e6, holdings).orders)
        assert pd.Series(holdings).reindex(held.columns, fill_value=0).tolist() == held.loc[following].round(6).tolist()
    assert any(holdings.values())


def test_a_backtest_needs_capital_to_round_and_a_lot_is_no_new_try():
    plain, unsized, sized = (BacktestSettings(**one) for one in ({}, {"lot": 100}, {"lot": "100", "capital": 1e5}))
    assert unsized.key() == plain.key() and sized.key().endswith("lot=100")
    assert choice_in(sized.key()) == choice_in(plain.key())
    assert "Give capital" in " ".join(run_backtest(BARS, FORECASTS, unsized, horizon=1).notes)
    result = run_backtest(BARS, FORECASTS, sized, horizon=1)
    assert "whole lots of 100 shares" in result.cost_description
    assert set((result.trades["shares"] * 1e5).round(6)) == {100, -100}


@pytest.mark.parametrize("lot", [0, "-100", "nan", [1, 2]])
def test_an_impossible_lot_is_refused(lot):
    with pytest.raises(InputError, match="number of shares"):
        BacktestSettings(lot=lot)


def test_a_brokers_holdings_and_lots_of_100_on_indian_symbols(shared_data):
    bars = read_bars(shared_data / "traps" / "orders_bars.csv")
    bars = bars[bars["symbol"].isin([f"{name}.NS" for name in PRICES])]
    last = bars["date"].max()
    held = match_holdings(
        read_holdings(shared_data / "traps" / "holdings_no_suffix.csv"), pd.Index(bars["symbol"].unique())
    )

    def orders(holdings, **settings):
        paper = account(
            last, bars=bars, forecasts=predicted(bars[bars["date"] == last], 0.5), threshold=0.01, **settings
        )
        return after({}, orders_for(paper, 12_000, holdings).orders)

    assert orders({}, lot=100) == {"EXACT.NS": 100}
    assert orders(held.shares) == {"ZED.NS": 62 - 50, "YAK.NS": 35, "WOK.NS": 43, "EXACT.NS": 100}
