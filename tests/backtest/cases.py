"""Small markets and predictions for the backtest tests."""

import numpy as np
import pandas as pd

from nextbar.backtest.runner import sweep
from nextbar.data.market import MarketData
from nextbar.data.universe import Universe
from nextbar.study.inputs import UniverseSettings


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


def rich_bars(seed, symbols=7, days=90):
    """Holidays, halts, dividends, a late listing, a delisting, a long gap, changing members and extra columns."""
    rng = np.random.default_rng(seed)
    dates = pd.bdate_range("2024-01-01", periods=days).delete([9, 22])  # a Friday, and a month's last weekday
    common, frames = pd.Series(rng.normal(0, 0.01, len(dates)), dates), []
    for number in range(symbols):
        own = [dates, dates[12:], dates[:-25], dates.delete(slice(25, 62))][number] if number < 4 else dates
        own = own[rng.random(len(own)) > 0.04 * (number > 0)]
        size = len(own)
        close = 50 * np.exp(np.cumsum(common[own].to_numpy() * number / 3 + rng.normal(0, 0.005 * (1 + number), size)))
        opens = close * np.exp(rng.normal(0, 0.01, size))
        dividends = np.cumprod(np.where(rng.random(size) < 0.05, 1.02, 1))
        columns = {
            "open": opens if number != 4 else np.nan,
            "high": np.maximum(opens, close) * (1 + rng.uniform(0, 0.01, size)),
            "low": np.minimum(opens, close) * (1 - rng.uniform(0, 0.01, size)),
            "close": close,
            "adj_close": close * dividends / dividends[-1],
            "volume": rng.uniform(1e3, 2e4, size) * (rng.random(size) > 0.1) * (number != 5),
            "after_gap": np.diff(own, prepend=own[:1]) > np.timedelta64(45, "D"),
            "member": np.cumsum(rng.random(size) < 0.02 * (number > 3)) % 2 == 0,
            "sector": np.where((np.arange(size) < 40) | (number != 6), "ab"[number % 2], "b"),
            "spread": rng.uniform(5, 80, size),
            "bills": 2 + own.day_of_year.to_numpy() / 50,
        }
        idle = (columns["volume"] == 0) & (np.arange(size) % 3 > 0) & (number != 5)  # the others only lack a report
        columns |= {name: np.where(idle, close, columns[name]) for name in ("high", "low")}
        frames.append(pd.DataFrame({"date": own.as_unit("ns"), "symbol": f"S{number}", **columns}))
    return panel(*frames)


def as_market(bars, **given):
    """The `member` column becomes the universe."""
    if "member" not in bars:
        return MarketData(bars, **given)
    members = bars[bars["member"]]
    spells = members.groupby(["symbol", (~bars["member"]).cumsum()[bars["member"]]])["date"].agg(["first", "last"])
    universe = Universe(UniverseSettings(file="members.csv"), spells.reset_index("symbol"))
    return MarketData(bars.drop(columns="member"), universe=universe, **given)


def coin_flips(bars, seed=0):
    return predicted(bars, np.random.default_rng(seed).uniform(0.4, 0.6, len(bars)))


def run_backtest(data, predictions, settings, *, horizon, seed=0):
    return sweep(data, {settings.key(): (predictions, settings)}, horizon=horizon, seed=seed).backtest
