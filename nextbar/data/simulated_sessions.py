"""A simulated market of bars within the day, with the traits that make such bars look predictable when they are not."""

import numpy as np
import pandas as pd
from scipy.signal import lfilter

from nextbar.data.simulated import FACTOR_SHARE, SimulatedMarket
from nextbar.study.timeline import SESSION, SESSION_CLOSE

ZONE = "America/New_York"
_OPEN, _CLOSE, _EARLIEST, _LATEST = 570, 960, 240, 1200  # minutes after midnight
_SESSION_VOLATILITY, _NIGHT_VOLATILITY = 0.013, 0.008
# Outside regular hours, against an average bar: the size of a move, the volume and the spread; and the share of bars.
_THIN_MOVE, _THIN_VOLUME, _THIN_SPREAD, _THIN_PRESENCE = 0.4, 0.02, 4.0, 0.4


def simulate_sessions(
    symbols: int = 10,
    sessions: int = 250,
    minutes: int = 30,
    *,
    strength: float = 0.0,
    bounce: float = 0.0,
    same_side: float = 0.8,
    extended: bool = False,
    seed: int = 0,
) -> SimulatedMarket:
    """Intraday bars in New York's hours, on weekdays from 2021. With no `strength`, every expected return is zero.

    Volatility and volume are U-shaped within the day and cluster across days, and each session opens with a gap.

    Args:
        strength: The planted edge: each of the next two bars undoes this share of a bar's move, in volatilities.
        bounce: Half the spread, in volatilities of an average bar. Every open and close is at the bid or the ask.
        same_side: How often an open is on the same side of the spread as the close before it.
        extended: Add thin hours from 04:00 to 20:00, in which most bars are missing and the spread is wider.
    """
    rng = np.random.default_rng(seed)
    edges = (_EARLIEST, _OPEN, _CLOSE, _LATEST) if extended else (_OPEN, _CLOSE)
    first = _OPEN - (_OPEN - edges[0]) // minutes * minutes
    ends = np.minimum(np.arange(first, edges[-1], minutes) + minutes, edges[-1])
    lengths = np.diff(ends, prepend=first)
    elapsed = (ends - lengths / 2 - _OPEN) / (_CLOSE - _OPEN)
    is_regular = (elapsed > 0) & (elapsed <= 1)
    busy = 0.7 + 2 * np.exp(-8 * elapsed.clip(0)) + 0.9 * np.exp(-10 * (1 - elapsed).clip(0))
    shape = np.where(is_regular, busy / np.sqrt(np.mean(busy[is_regular] ** 2)), _THIN_MOVE)

    def shocks(rows: int) -> np.ndarray:
        draws = rng.standard_t(5, (rows, symbols + 1)) / np.sqrt(5 / 3)
        return np.sqrt(FACTOR_SHARE) * draws[:, :1] + np.sqrt(1 - FACTOR_SHARE) * draws[:, 1:]

    def each_session(values: np.ndarray) -> np.ndarray:
        return np.tile(values, sessions)[:, None]

    count, moods = sessions * len(ends), lfilter([0.08], [1, -0.95], rng.standard_normal((sessions, symbols + 1)), 0)
    mood = np.exp(moods[:, :1] + moods[:, 1:])
    average = _SESSION_VOLATILITY * np.sqrt(min(minutes / (_CLOSE - _OPEN), 1))
    volatility = average * each_session(shape * np.sqrt(lengths / lengths.max())) * mood.repeat(len(ends), axis=0)
    news = shocks(count)
    signal = -strength * lfilter([1, 1], [1], news, axis=0)
    move = (news + np.roll(signal, 1, axis=0) - volatility / 2) * volatility
    gap, at_night = np.zeros_like(move), _NIGHT_VOLATILITY * mood
    gap[:: len(ends)] = (shocks(sessions) - at_night / 2) * at_night
    close = 100 * np.exp(np.cumsum(gap + move, axis=0))
    opens = close * np.exp(-move)
    if bounce:
        half_spread = bounce * average * each_session(np.where(is_regular, 1, _THIN_SPREAD))
        side = rng.choice([-1, 1], close.shape)
        close *= 1 + half_spread * side
        opens *= 1 + half_spread * np.roll(side, 1, axis=0) * np.where(rng.random(close.shape) < same_side, 1, -1)
    wicks = np.exp(0.4 * volatility * np.abs(rng.standard_normal((2, *close.shape))))
    volume = 2500 * each_session(lengths * np.where(is_regular, shape, _THIN_VOLUME))
    columns = {
        "open": opens,
        "high": np.maximum(opens, close) * wicks[0],
        "low": np.minimum(opens, close) / wicks[1],
        "close": close,
        "volume": np.ceil(volume * np.exp(0.3 * rng.standard_normal(close.shape) + 0.2 * np.abs(news))),
    }

    days = pd.bdate_range("2021-01-04", periods=sessions, unit="ns").repeat(len(ends))

    def in_utc(after_midnight: np.ndarray | int) -> np.ndarray:
        local = days + pd.to_timedelta(np.resize(after_midnight, count), "min")
        return np.tile(local.tz_localize(ZONE).tz_convert(None).to_numpy("datetime64[ns]"), symbols)

    bars = pd.DataFrame(
        {
            "date": in_utc(ends),
            "symbol": pd.Series([f"S{number:04d}" for number in range(symbols)]).repeat(count).array,
            **{name: values.T.ravel() for name, values in columns.items()},
            SESSION: np.tile(days.to_numpy(), symbols),
            SESSION_CLOSE: in_utc(edges[-1]),
        },
        copy=False,
    )
    if not extended:
        return SimulatedMarket(bars, signal.T.ravel())
    traded = (each_session(is_regular) | (rng.random(close.shape) < _THIN_PRESENCE)).T.ravel()
    return SimulatedMarket(bars[traded].reset_index(drop=True), signal.T.ravel()[traded])
