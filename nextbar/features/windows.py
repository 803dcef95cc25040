"""One symbol's adjusted bars as arrays, and the backward-looking windows that features are built from."""

from dataclasses import dataclass
from functools import cached_property

import bottleneck
import numpy as np
from scipy.signal import lfilter

# Keeps a flat run from dividing by zero. Far below the daily volatility of any traded price.
QUIET = 1e-5
_ROUNDING = 1e-15  # what a running sum of squared returns may keep of moves that have left its window
# Moves are clipped at this many volatilities, so that one crash does not set the scale of a feature.
EXTREME = 6.0


@dataclass(frozen=True)
class LogBars:
    """One unbroken run of a symbol's bars. Prices are logs, so that a difference is a log return."""

    open: np.ndarray
    high: np.ndarray
    low: np.ndarray
    close: np.ndarray
    volume: np.ndarray
    volatility_window: int

    @cached_property
    def step(self) -> np.ndarray:
        return change(self.close, 1)

    @cached_property
    def log_volume(self) -> np.ndarray:
        # Zero volume means "not reported" for FX and indices.
        return np.log(np.where(self.volume > 0, self.volume, np.nan))

    @cached_property
    def volatility(self) -> np.ndarray:
        return realised(self.step, self.volatility_window)


def lag(values: np.ndarray, bars: int) -> np.ndarray:
    lagged = np.empty(len(values))
    lagged[:bars], lagged[bars:] = np.nan, values[: max(len(values) - bars, 0)]
    return lagged


def change(values: np.ndarray, bars: int) -> np.ndarray:
    return values - lag(values, bars)


def moving(statistic: str, values: np.ndarray, bars: int, least: int | None = None) -> np.ndarray:
    """One of Bottleneck's trailing statistics, once `least` values are there: by default, three quarters."""
    needed = least or bars - bars // 4
    if len(values) < needed:
        return np.full(len(values), np.nan)
    found = getattr(bottleneck, f"move_{statistic}")(values, min(bars, len(values)), needed)
    # Running sums leave a flat window a deviation of up to about 1e-6 of the earlier values, which a rank would order.
    if statistic == "std" and (found < 1e-5 * np.fmax.reduce(np.abs(values))).any():
        width = moving("max", values, bars, least) - moving("min", values, bars, least)
        found[width <= 1e-12 * np.fmax.accumulate(np.abs(values))] = 0
    return found


def covariance(first: np.ndarray, second: np.ndarray, bars: int, least: int | None = None) -> np.ndarray:
    """Trailing mean(xy) - mean(x) mean(y), over the bars on which both are known."""
    first, second = _paired(first, second)
    means = [moving("mean", values, bars, least) for values in (first * second, first, second)]
    return np.asarray(means[0] - means[1] * means[2])


def correlation(first: np.ndarray, second: np.ndarray, bars: int) -> np.ndarray:
    """Trailing Pearson correlation, or 0 where either series is flat."""
    spreads = [moving("std", values, bars) for values in _paired(first, second)]
    found = np.clip(covariance(first, second, bars) / (spreads[0] * spreads[1]), -1, 1)
    return np.where(np.minimum(*spreads) < QUIET, 0, found)


def _paired(first: np.ndarray, second: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    return first + 0 * second, second + 0 * first


def ratio(part: np.ndarray, whole: np.ndarray) -> np.ndarray:
    """`part / whole`, or 0 where `whole` is about zero."""
    return np.where(whole < 1e-9, 0, part / whole)


def denoised(values: np.ndarray) -> np.ndarray:
    """Round away the errors of running sums, which would otherwise break ties between equal values in a rank."""
    return values.round(9)


def realised(returns: np.ndarray, bars: int) -> np.ndarray:
    """Realised volatility: sqrt(mean(return^2)) over the last `bars` bars."""
    variance = moving("mean", returns**2, bars)
    return np.sqrt(np.where(variance < _ROUNDING, 0, variance)) + QUIET


def ewma(values: np.ndarray, span: int) -> np.ndarray:
    """The exponentially weighted mean of the known values so far, with alpha = 2 / (span + 1)."""
    decay, known = [1, 2 / (span + 1) - 1], ~np.isnan(values)
    return lfilter([1], decay, np.where(known, values, 0)) / lfilter([1], decay, known)


def share(part: np.ndarray, whole: np.ndarray) -> np.ndarray:
    """`part / whole` clipped to [0, 1], or 0.5 where `whole` is about zero."""
    return np.where(whole < 1e-9, 0.5, np.clip(part / whole, 0, 1))
