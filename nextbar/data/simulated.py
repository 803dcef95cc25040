"""Simulated markets whose truth is known: a common factor, clustered volatility and fat tails."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Literal

import numpy as np
import pandas as pd
from scipy.signal import lfilter

Edge = Literal[
    "none",
    "linear",
    "weekly",
    "nonlinear",
    "market",
    "slow",
    "overnight",
    "bounce",
    "shifting",
    "uneven",
    "skewed",
    "sectors",
]

_DAILY_VOLATILITY = 0.015
_DRIFT = 0.02  # in volatilities a day
FACTOR_SHARE = 0.3
_GAP_SHARE = 0.2
_HALF_SPREAD, _STALE_GAP = 0.003, 0.0002
_SLOW_MEMORY, _SLOW_RISK = 0.998, 0.15
_SECTORS, _SECTOR_SHARE = 4, 0.3
_SPREAD_OF_SIZES, _SPREAD_OF_VOLATILITIES = 0.7, 0.2  # standard deviations of their logarithms
_LISTED_FOR_EACH_KEPT = 400 / 60

# Ways in which a list of symbols is drawn up with hindsight. Each scores the symbols, from days × symbols of log sizes.
SURVIVORS: dict[str, Callable[[np.ndarray], np.ndarray]] = {
    "ended largest": lambda sizes: sizes[-1],
    "rose most": lambda sizes: sizes[-1] - sizes[0],
    "never sank": lambda sizes: sizes.min(axis=0),
    "were once largest": lambda sizes: sizes.max(axis=0),
    "were largest late in the sample": lambda sizes: sizes[len(sizes) * 4 // 5],
}

DEMO_NOTE = (
    "These prices are simulated, with a planted edge: each session undoes about 15% of the day before. "
    "The results say nothing about any real market."
)


@dataclass(frozen=True)
class SimulatedMarket:
    bars: pd.DataFrame
    signal: np.ndarray  # row for row: the planted push on the next session, in volatilities


def slow_values(rng: np.random.Generator, days: int, symbols: int) -> np.ndarray:
    """Days × symbols of unit variance, with a half-life of 17 months, as a valuation ratio might have."""
    steps = rng.standard_normal((days, symbols))
    steps[1:] *= np.sqrt(1 - _SLOW_MEMORY**2)
    return lfilter([1], [1, -_SLOW_MEMORY], steps, axis=0)


def simulate_market(
    symbols: int = 10,
    days: int = 3000,
    *,
    edge: Edge = "none",
    strength: float = 0.0,
    seed: int = 0,
    fair: bool = False,
    unequal: bool = False,
) -> SimulatedMarket:
    """Bars on business days from 2000. These edges push tomorrow's session by `strength` volatilities:

    - `linear`: against today's return.
    - `weekly`: against the sum of the last five days' returns.
    - `nonlinear`: up, after a large move of either sign.
    - `market`: against the mean of all symbols' returns today, and so alike for all.
    - `slow`: with the extra column `value`. Symbols of like value also move together, even at no strength.

    The others hold nothing that can be timed and traded:

    - `overnight`: the linear push, but in the gap before the fill.
    - `bounce`: trading never stops, closes fall on the bid or the ask, and the open all but repeats the last close.
    - `shifting`: the up rate moves slowly, while volume and volatility trend.
    - `uneven`: calm symbols rise more often than wild ones.
    - `skewed`: many small falls and a few large rises.
    - `sectors`: symbols move with others of the extra column `sector`.

    Prices drift up in step with their volatility, so wild symbols earn more: a small edge for selection. With `fair`
    there is no drift, and every symbol's expected return is zero. With `unequal`, symbols differ in their usual
    volatility and in their starting size, which shows in their volume.
    """
    rng = np.random.default_rng(seed)
    value = slow_values(rng, days, symbols) if edge == "slow" else np.zeros((days, symbols))
    sector = np.arange(symbols) % _SECTORS

    def draw(columns: int) -> np.ndarray:
        if edge == "skewed":  # lognormal, with a skewness of 1.75
            return (rng.lognormal(-0.125, 0.5, (days, columns)) - 1) / np.sqrt(np.expm1(0.25))
        return rng.standard_t(5, (days, columns)) / np.sqrt(5 / 3)

    def shocks() -> np.ndarray:
        draws = draw(symbols + 1)
        own = draws[:, 1:]
        if edge == "sectors":
            own = np.sqrt(_SECTOR_SHARE) * draw(_SECTORS)[:, sector] + np.sqrt(1 - _SECTOR_SHARE) * own
        elif edge == "slow":
            own = own + _SLOW_RISK * value * draw(1)
        return np.sqrt(FACTOR_SHARE) * draws[:, :1] + np.sqrt(1 - FACTOR_SHARE) * own

    moods = lfilter([0.05], [1, -0.98], rng.standard_normal((days, symbols + 1)), axis=0)
    volatility = _DAILY_VOLATILITY * np.exp(moods[:, :1] + moods[:, 1:])
    sizes = np.ones(symbols)
    if unequal:
        sizes, wildness = np.exp(rng.normal(0, [[_SPREAD_OF_SIZES], [_SPREAD_OF_VOLATILITIES]], (2, symbols)))
        volatility *= wildness
    elapsed = np.linspace(0, 1, days)[:, None]
    drift = np.full((days, symbols), 0.0)
    if edge == "shifting":
        drift += 0.3 * (elapsed - 0.5)
        volatility *= np.exp(0.5 - elapsed)
    elif edge == "uneven":
        wildness = np.linspace(-1, 1, symbols)
        drift -= 0.12 * wildness
        volatility *= np.exp(0.7 * wildness)

    gap, session = np.sqrt(_GAP_SHARE) * shocks(), np.sqrt(1 - _GAP_SHARE) * shocks() + drift
    today = gap + session - drift
    signal = strength * _push(edge, today, value)
    if edge in ("linear", "weekly", "nonlinear", "market", "slow"):
        session[1:] += signal[:-1]
    elif edge == "overnight":
        gap[1:] += signal[:-1]

    # A constant drift, not one scaled by volatility, would let a model time the up rate from volatility alone.
    trend = -volatility / 2 if fair else _DRIFT
    close = 100 * np.exp(np.cumsum((gap + session + trend) * volatility, axis=0))
    opens = close * np.exp(-(session + trend) * volatility)
    if edge == "bounce":
        close *= 1 + _HALF_SPREAD * rng.choice([-1, 1], close.shape)
        opens[1:] = close[:-1] * (1 + rng.uniform(-_STALE_GAP, _STALE_GAP, close[1:].shape))
    wicks = np.exp(0.4 * volatility * np.abs(rng.standard_normal((2, days, symbols))))
    volume = 1e6 * sizes * np.exp(0.3 * rng.standard_normal((days, symbols)) + 0.2 * np.abs(today))
    columns = {
        "open": opens,
        "high": np.maximum(opens, close) * wicks[0],
        "low": np.minimum(opens, close) / wicks[1],
        "close": close,
        "volume": np.round(volume * (np.exp(2 * elapsed**2) if edge == "shifting" else 1)),
    }
    if edge == "slow":
        columns["value"] = value
    elif edge == "sectors":
        columns["sector"] = np.tile(np.char.add("sector ", sector.astype(str)), (days, 1))
    bars = pd.DataFrame(
        {
            "date": np.tile(pd.bdate_range("2000-01-03", periods=days).to_numpy("datetime64[ns]"), symbols),
            "symbol": pd.Series([f"S{number:04d}" for number in range(symbols)]).repeat(days).array,
            **{name: values.T.ravel() for name, values in columns.items()},
        }
    )
    return SimulatedMarket(bars, signal.T.ravel())


def simulated_demo() -> pd.DataFrame:
    """The bars of `demo: simulated`, which `DEMO_NOTE` describes."""
    bars = simulate_market(10, 2500, edge="linear", strength=0.15).bars
    return bars.assign(symbol=bars["symbol"].str.replace("S000", "SIMULATED"))


def on_simulated_prices(verdict: str) -> str:
    """A verdict's sentence, labelled in its opening words so that it cannot be quoted as a real result."""
    return verdict.replace(": ", " on simulated prices: ", 1)


def simulate_survivors(
    symbols: int, days: int, *, kept: str = "ended largest", edge: Edge = "none", strength: float = 0.0, seed: int = 0
) -> pd.DataFrame:
    """The bars of the `symbols` that a rule of `SURVIVORS` keeps, out of a fair market nearly seven times as large."""
    listed = round(symbols * _LISTED_FOR_EACH_KEPT)
    bars = simulate_market(listed, days, edge=edge, strength=strength, seed=seed, fair=True, unequal=True).bars
    close, volume = (bars[name].to_numpy().reshape(listed, days).T for name in ("close", "volume"))
    best = np.argsort(SURVIVORS[kept](np.log(close * np.median(volume, axis=0))))[-symbols:]
    return bars[np.isin(np.arange(listed), best).repeat(days)].reset_index(drop=True)


def simulate_half_opened(symbols: int, days: int, *, seed: int = 0) -> pd.DataFrame:
    """Indices whose night's move can be predicted, and whose open shows only 45% of it. The session cannot be."""
    bars = simulate_market(symbols, days, edge="overnight", strength=0.25, seed=seed, fair=True).bars
    last_close = bars.groupby("symbol")["close"].shift()
    opens = (last_close * (bars["open"] / last_close) ** 0.45).fillna(bars["open"])
    return bars.assign(open=opens, high=np.maximum(bars["high"], opens), low=np.minimum(bars["low"], opens))


def simulate_limits(symbols: int, days: int, *, seed: int = 0) -> pd.DataFrame:
    """A fair market in which no price may lie more than 10% from the last close, so that large news locks it for days.

    On one night in 100, news moves a symbol's value up or down by 10% to 50%.
    """
    bars, rng = simulate_market(symbols, days, seed=seed, fair=True).bars, np.random.default_rng([seed, 1])
    shape, names = (days, symbols), ["open", "high", "low", "close"]
    news = rng.choice([-1, 0, 1], shape, p=[0.005, 0.99, 0.005]) * rng.uniform(0.1, 0.5, shape)
    prices = bars[names].to_numpy().reshape(symbols, days, 4).swapaxes(0, 1) * np.cumprod(1 + news, axis=0)[..., None]
    for day in range(1, days):
        last_close = prices[day - 1, :, 3:]
        prices[day] = np.minimum(np.maximum(prices[day], 0.9 * last_close), 1.1 * last_close)
    return bars.assign(**dict(zip(names, prices.swapaxes(0, 1).reshape(-1, 4).T, strict=True)))


def _push(edge: Edge, today: np.ndarray, value: np.ndarray) -> np.ndarray:
    """Days × symbols, with a variance near 1."""
    if edge == "weekly":
        return -lfilter(np.ones(5), [np.sqrt(5)], today, axis=0)
    if edge == "nonlinear":
        return (np.minimum(np.abs(today), 2) - 0.7) / 0.55
    if edge == "market":
        common = today.mean(axis=1, keepdims=True) / np.sqrt(FACTOR_SHARE + (1 - FACTOR_SHARE) / today.shape[1])
        return np.broadcast_to(-common, today.shape)
    return value if edge == "slow" else -today
