"""The built-in features of one symbol.

Registered models store these names, so a name keeps its formula for good: a changed formula gets a new name.
"""

from collections.abc import Callable
from dataclasses import dataclass
from functools import partial

import numpy as np

from nextbar.features.windows import QUIET, LogBars, change, ewma, lag, moving, realised, share

# In volatilities. One crash must not set the scale of a feature.
EXTREME = 6.0


@dataclass(frozen=True)
class Feature:
    group: str
    compute: Callable[[LogBars], np.ndarray]
    needs: tuple[str, ...] = ()


def _scaled(move: np.ndarray, bars: LogBars, span: float = 1) -> np.ndarray:
    return np.clip(move / (bars.volatility * np.sqrt(span)), -EXTREME, EXTREME)


def _return(span: int, bars: LogBars) -> np.ndarray:
    return _scaled(change(bars.close, span), bars, span)


def _lagged_return(ago: int, bars: LogBars) -> np.ndarray:
    return _scaled(lag(bars.step, ago), bars)


def _above_average(span: int, bars: LogBars) -> np.ndarray:
    return _scaled(bars.close - moving("mean", bars.close, span), bars, span / 3)


def _volatility_ratio(short: int, long: int, bars: LogBars) -> np.ndarray:
    return np.clip(np.log(realised(bars.step, short) / realised(bars.step, long)), -3, 3)


def _parkinson(bars: LogBars) -> np.ndarray:
    ranged = realised(bars.high - bars.low, 21) / np.sqrt(4 * np.log(2))
    return np.clip(np.log(ranged / bars.volatility), -3, 3)


def _rsi(bars: LogBars) -> np.ndarray:
    # Wilder's smoothing over 14 bars is a span of 27.
    return share(ewma(np.maximum(bars.step, 0), 27), ewma(np.abs(bars.step), 27))


def _macd(bars: LogBars) -> np.ndarray:
    line = ewma(bars.close, 12) - ewma(bars.close, 26)
    return _scaled(line - ewma(line, 9), bars)


def _stochastic(bars: LogBars) -> np.ndarray:
    lowest = moving("min", bars.close, 14)
    return share(bars.close - lowest, moving("max", bars.close, 14) - lowest)


def _volume_ratio(short: int, long: int, bars: LogBars) -> np.ndarray:
    # Zero volume means "not reported" for FX and indices.
    volume = np.log(np.where(bars.volume > 0, bars.volume, np.nan))
    return np.clip(moving("mean", volume, short) - moving("mean", volume, long), -3, 3)


_RANGE = ("high", "low")

FEATURES: dict[str, Feature] = {
    **{f"return_{span}": Feature("returns", partial(_return, span)) for span in (1, 5, 10, 21, 63, 252)},
    **{f"lag_{ago}": Feature("returns", partial(_lagged_return, ago)) for ago in (1, 2)},
    "volatility_63": Feature("volatility", lambda bars: np.log(realised(bars.step, 63))),
    "ewma_volatility": Feature("volatility", lambda bars: np.log(np.sqrt(ewma(bars.step**2, 32)) + QUIET)),
    "volatility_5_to_21": Feature("volatility", partial(_volatility_ratio, 5, 21)),
    "volatility_21_to_63": Feature("volatility", partial(_volatility_ratio, 21, 63)),
    "range_volatility": Feature("volatility", _parkinson, _RANGE),
    **{f"above_average_{span}": Feature("trend", partial(_above_average, span)) for span in (50, 200)},
    "rsi_14": Feature("trend", _rsi),
    "macd": Feature("trend", _macd),
    "stochastic_14": Feature("trend", _stochastic),
    "volume_1_to_21": Feature("volume", partial(_volume_ratio, 1, 21), ("volume",)),
    "volume_5_to_63": Feature("volume", partial(_volume_ratio, 5, 63), ("volume",)),
    "gap": Feature("range", lambda bars: _scaled(bars.open - lag(bars.close, 1), bars), ("open",)),
    "session": Feature("range", lambda bars: _scaled(bars.close - bars.open, bars), ("open",)),
    "range": Feature("range", lambda bars: _scaled(bars.high - bars.low, bars), _RANGE),
    "close_in_range": Feature("range", lambda bars: share(bars.close - bars.low, bars.high - bars.low), _RANGE),
}
