"""Orders count money in the account's currency, and warn of holdings from before a split."""

import numpy as np
import pandas as pd
import pytest

from nextbar.backtest.market import Market
from nextbar.data.opening import open_market
from nextbar.data.sources import Frames, read_market
from nextbar.errors import InputError
from nextbar.live.orders import orders_for
from nextbar.live.paper import follow
from nextbar.study.settings import Study
from nextbar.study.trading import BacktestSettings
from tests.backtest.cases import bars_of, panel, predicted

QUOTES = {"A": (100, "USD"), "B.L": (8000, "GBp"), "C.T": (15_000, "JPY")}
BARS = panel(*(bars_of(symbol, [price] * 12, currency=unit) for symbol, (price, unit) in QUOTES.items()))
RATES = pd.DataFrame({"date": BARS["date"].unique(), "GBPUSD": 1.25, "USDJPY": 150.0})


def ordered(bars=BARS, rates=None, holdings=None, capital=90_000, probability=0.6, **settings):
    study = Study(**settings)
    data = open_market(study, read=read_market(study, frames=Frames(bars, rates=rates)))
    market, trading = Market(data, set(bars["symbol"])), BacktestSettings(cost_bps=0)
    made = orders_for(follow(market, predicted(data.bars, probability), trading, 1), capital, holdings or {})
    return made.orders.set_index("symbol"), " ".join(made.notes)


def test_three_shares_worth_100_dollars_get_the_same_orders():
    orders, notes = ordered(rates=RATES, currency="USD")
    assert orders["shares"].tolist() == [300] * 3 and orders["price"].tolist() == pytest.approx([100] * 3)
    assert list(zip(orders["quoted_price"], orders["quoted_currency"], strict=True)) == list(QUOTES.values())
    assert not notes
    assert ordered(rates=RATES, currency="GBP", capital=72_000)[0]["shares"].tolist() == [300] * 3


def test_mixed_currencies_without_rates_are_refused():
    with pytest.raises(InputError, match=r"several currencies, USD \(A\), GBp \(B.L\), JPY \(C.T\).* `currency: USD`"):
        ordered()
    with pytest.raises(InputError, match="no rate from GBP to USD"):
        ordered(currency="USD")
    assert "No currency is known for A, B.L, C.T" in ordered(BARS.drop(columns="currency"))[1]


def test_prices_in_pence_keep_the_capital_in_pence_until_a_currency_is_set():
    london = BARS[BARS["symbol"] == "B.L"]
    orders, notes = ordered(london, capital=80_000)
    assert orders["shares"].tolist() == [10] and "in GBp, and so is the capital" in notes
    assert ordered(london, capital=80_000, currency="GBP")[0]["shares"].tolist() == [1000]


def test_an_old_rate_and_a_jump_in_the_last_are_told():
    assert "GBP is over 7 days old" in ordered(rates=RATES[:3], currency="USD")[1]
    assert "JPY jumps" in ordered(rates=RATES.assign(USDJPY=[150] * 11 + [15]), currency="USD")[1]


@pytest.mark.parametrize("ratio", [10, 1.5, 0.2])
@pytest.mark.parametrize("source", ["raw", "adjusted", "undeclared"])
def test_a_holding_from_before_a_split_is_named(source, ratio):
    before = np.arange(12) < 9
    bars = bars_of("A", np.where(before & (source != "adjusted"), 30 * ratio, 30), split=ratio * (np.arange(12) == 9))
    if source == "undeclared":
        bars = bars.drop(columns="split").assign(adj_close=30.0)
    orders, notes = ordered(bars, holdings={"A": 3000 / ratio})
    assert orders["target"].tolist() == [3000] and "before its split of 2024-01-12, which would make it 3,000" in notes
    assert "split" not in ordered(bars, holdings={"A": 2950})[1]
    closing = np.where(np.arange(12) < 11, 0.6, 0.4)
    assert "before its split" in ordered(bars, holdings={"A": 3000 / ratio}, probability=closing)[1]
