"""Small markets and predictions for the backtest tests."""

import numpy as np
import pandas as pd


def bars_of(symbol, closes, opens=None, dates=None, **columns):
    """One symbol's bars, on business days from Monday 2024-01-01 unless `dates` are given."""
    dates = pd.bdate_range("2024-01-01", periods=len(closes)) if dates is None else pd.to_datetime(dates)
    prices = {"close": closes} if opens is None else {"open": opens, "close": closes}
    bars = pd.DataFrame(prices, dtype=float)
    return bars.assign(date=dates.as_unit("ns"), symbol=symbol, **columns)


def panel(*symbols):
    return pd.concat(symbols, ignore_index=True)


def random_bars(symbol, dates, rng):
    path = 100 * np.exp(np.cumsum(rng.normal(0.0002, 0.01, 2 * len(dates))))
    return bars_of(symbol, path[1::2], path[::2], dates)


def weights_of(**by_symbol):
    weights = pd.DataFrame(by_symbol, dtype=float)
    return weights.set_axis(pd.bdate_range("2024-01-01", periods=len(weights)))


def predicted(bars, probability, up_rate=0.5):
    return bars[["date", "symbol"]].assign(probability=probability, up_rate=up_rate)


def coin_flips(bars, seed=0):
    return predicted(bars, np.random.default_rng(seed).uniform(0.4, 0.6, len(bars)))
