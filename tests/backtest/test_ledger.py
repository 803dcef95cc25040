"""The simulator against a ledger that counts shares and cash, one order at a time."""

import math

import numpy as np
import pandas as pd
from hypothesis import given
from hypothesis import strategies as st

from nextbar import simulate
from nextbar.data.prices import adjust


def ledger(bars, weights, cost_bps, borrow_bps):
    bars = bars.assign(fill_at_open=adjust(bars)["fill_at_open"])
    last_date = bars.groupby("symbol")["date"].max()
    shares, marks, waiting, previous_bar = dict.fromkeys(weights, 0.0), dict.fromkeys(weights, 0.0), {}, {}
    cash, equity, yesterday = 1.0, {}, None

    def worth():
        return cash + sum(shares[symbol] * marks[symbol] for symbol in shares)

    for date, today in bars.groupby("date"):
        for symbol in shares:
            if last_date[symbol] < date and (last_date.max() - last_date[symbol]).days > 7:
                cash, shares[symbol] = cash + shares[symbol] * marks[symbol], 0.0
        short = -sum(min(shares[symbol], 0) * marks[symbol] for symbol in shares)
        fee = short * borrow_bps / 1e4 * (date - (yesterday or date)).days / 365

        opens, closes, broken = {}, {}, set()
        for bar in today.itertuples():
            if previous_bar.get(bar.symbol, bar).fill_at_open and not math.isnan(bar.open):
                opens[bar.symbol] = bar.open * bar.adj_close / bar.close
            closes[bar.symbol], previous_bar[bar.symbol] = bar.adj_close, bar
            if bar.after_drop:
                broken.add(bar.symbol)

        for prices in (opens, closes):
            for symbol, price in prices.items():
                if symbol in broken:
                    shares[symbol] *= marks[symbol] / price
                    broken.remove(symbol)
                marks[symbol] = price
            before_costs = worth()
            for symbol in prices.keys() & waiting.keys():
                bought = waiting.pop(symbol) * before_costs / prices[symbol] - shares[symbol]
                shares[symbol] += bought
                cash -= (bought + abs(bought) * cost_bps / 1e4) * prices[symbol]
        cash -= fee
        equity[date], yesterday = worth(), date
        waiting |= weights.loc[date].dropna().to_dict()
    return pd.Series(equity)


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
