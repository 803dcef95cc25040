"""Simulated markets whose truth is known: a common factor, clustered volatility and fat tails."""

from dataclasses import dataclass
from typing import Literal

import numpy as np
import pandas as pd
from scipy.signal import lfilter

Edge = Literal["none", "linear", "nonlinear", "overnight", "shifting", "uneven"]

_DAILY_VOLATILITY = 0.015
_FACTOR_SHARE = 0.3
_GAP_SHARE = 0.2


@dataclass(frozen=True)
class SimulatedMarket:
    bars: pd.DataFrame
    signal: np.ndarray  # row for row: the planted push on the next session, in volatilities


def simulate_market(
    symbols: int = 10, days: int = 3000, *, edge: Edge = "none", strength: float = 0.0, seed: int = 0
) -> SimulatedMarket:
    """Bars on business days from 2000.

    `linear` pushes tomorrow's session against today's return, and `nonlinear` pushes it up after a large move of
    either sign, by `strength` volatilities. The others hold nothing that can be timed and traded: `overnight` puts
    the push in the gap before the fill, `shifting` moves the up rate slowly while volume and volatility trend, and
    `uneven` makes calm symbols rise more often than wild ones.
    """
    rng = np.random.default_rng(seed)

    def shocks() -> np.ndarray:
        draws = rng.standard_t(5, (days, symbols + 1)) / np.sqrt(5 / 3)
        return np.sqrt(_FACTOR_SHARE) * draws[:, :1] + np.sqrt(1 - _FACTOR_SHARE) * draws[:, 1:]

    moods = lfilter([0.05], [1, -0.98], rng.standard_normal((days, symbols + 1)), axis=0)
    volatility = _DAILY_VOLATILITY * np.exp(moods[:, :1] + moods[:, 1:])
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
    signal = strength * ((np.minimum(np.abs(today), 2) - 0.7) / 0.55 if edge == "nonlinear" else -today)
    if edge in ("linear", "nonlinear"):
        session[1:] += signal[:-1]
    elif edge == "overnight":
        gap[1:] += signal[:-1]

    # A constant drift, not one scaled by volatility, would let a model time the up rate from volatility alone.
    close = 100 * np.exp(np.cumsum((gap + session + 0.02) * volatility, axis=0))
    opens = close * np.exp(-(session + 0.02) * volatility)
    wicks = np.exp(0.4 * volatility * np.abs(rng.standard_normal((2, days, symbols))))
    volume = 1e6 * np.exp(0.3 * rng.standard_normal((days, symbols)) + 0.2 * np.abs(today))
    columns = {
        "open": opens,
        "high": np.maximum(opens, close) * wicks[0],
        "low": np.minimum(opens, close) / wicks[1],
        "close": close,
        "volume": np.round(volume * (np.exp(2 * elapsed**2) if edge == "shifting" else 1)),
    }
    bars = pd.DataFrame(
        {
            "date": np.tile(pd.bdate_range("2000-01-03", periods=days).to_numpy("datetime64[ns]"), symbols),
            "symbol": pd.Series([f"S{number:04d}" for number in range(symbols)]).repeat(days).array,
            **{name: values.T.ravel() for name, values in columns.items()},
        }
    )
    return SimulatedMarket(bars, signal.T.ravel())
