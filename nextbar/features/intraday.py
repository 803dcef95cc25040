"""Features that only bars within the day have, and the levelled bars from which their standard features are made.

Levelled bars leave out the nights' gaps, and have each move and volume divided by what is usual at its time of day.
"""

from collections.abc import Callable
from functools import partial

import numpy as np
import pandas as pd

from nextbar.data.prices import session_starts
from nextbar.features.feature import Feature, FeatureInputs
from nextbar.features.time_of_day import day_shapes
from nextbar.features.windows import EXTREME, LogBars, lag
from nextbar.study.timeline import SESSION_CLOSE, Timeline

_HOUR = np.timedelta64(1, "h")


def _from_shape(name: str, inputs: FeatureInputs) -> np.ndarray:
    values = np.empty(len(inputs.data.prices))
    for rows, shape in day_shapes(inputs.data.prices, inputs.data.timeline):
        values[rows] = getattr(shape, name)
    return values


_scale, _steps, _gaps, _volume = (partial(_from_shape, name) for name in ("scale", "steps", "gaps", "volume"))


def _close(inputs: FeatureInputs) -> np.ndarray:
    return inputs.by_series(lambda _, steps: np.nancumsum(steps), _steps(inputs))


def _beside_close(name: str, inputs: FeatureInputs) -> np.ndarray:
    prices = inputs.data.prices
    return inputs.once(_close) + np.log(prices[name].to_numpy() / prices["close"].to_numpy()) / inputs.once(_scale)


_LEVELLED: tuple[Callable[[FeatureInputs], np.ndarray], ...] = (
    *(partial(_beside_close, name) for name in ("open", "high", "low")),
    _close,
    _volume,
)


def on_levelled_bars(formula: Callable[..., np.ndarray], inputs: FeatureInputs, *arrays: np.ndarray) -> np.ndarray:
    """As `FeatureInputs.by_series`. Only the differences between levelled prices mean anything."""

    def levelled(bars: LogBars, *parts: np.ndarray) -> np.ndarray:
        opens, high, low, close, volume, *others = parts
        return formula(LogBars(opens, high, low, close, volume, bars.volatility_window), *others)

    return inputs.by_series(levelled, *map(inputs.once, _LEVELLED), *arrays)


def _first_rows(inputs: FeatureInputs) -> np.ndarray:
    """For each bar, the position of the first bar of its session, or of its unbroken run if that began later."""
    prices = inputs.data.prices
    starts = session_starts(prices) | (np.diff(prices["series"].to_numpy(), prepend=-1) != 0)
    return np.maximum.accumulate(np.where(starts, np.arange(len(starts)), 0))


def _session_sum(values: np.ndarray, inputs: FeatureInputs) -> np.ndarray:
    return pd.Series(np.nan_to_num(values)).groupby(inputs.once(_first_rows), sort=False).cumsum().to_numpy()


def _session_volatility(inputs: FeatureInputs) -> np.ndarray:
    """The volatility of a move from the session's open to the bar's close."""
    return on_levelled_bars(lambda bars: bars.volatility, inputs) * np.sqrt(
        _session_sum(inputs.once(_scale) ** 2, inputs)
    )


def _opening_price(inputs: FeatureInputs) -> np.ndarray:
    prices = inputs.data.prices
    return prices["open"].fillna(prices["close"]).to_numpy()[inputs.once(_first_rows)]


def _since_open(inputs: FeatureInputs) -> np.ndarray:
    move = np.log(inputs.data.prices["close"].to_numpy() / _opening_price(inputs))
    return np.clip(move / inputs.once(_session_volatility), -EXTREME, EXTREME)


def _from_vwap(inputs: FeatureInputs) -> np.ndarray:
    """The close against the session's volume-weighted mean so far of (high + low + close) / 3."""
    prices = inputs.data.prices
    close, volume = prices["close"].to_numpy(), prices["volume"].to_numpy()
    typical = ((prices["high"] + prices["low"] + close) / 3).fillna(prices["close"]).to_numpy()
    vwap = _session_sum(typical * volume, inputs) / _session_sum(volume, inputs)
    # A random walk lies 1 / √3 as far from its mean as from its start.
    return np.clip(np.log(close / vwap) * np.sqrt(3) / inputs.once(_session_volatility), -EXTREME, EXTREME)


def _night_gap(inputs: FeatureInputs) -> np.ndarray:
    volatility = on_levelled_bars(lambda bars: bars.volatility, inputs)
    return np.clip(_gaps(inputs) / volatility, -EXTREME, EXTREME)


def _last_session(inputs: FeatureInputs) -> np.ndarray:
    """`since_open` at the last bar of the session before."""
    return inputs.by_series(lambda _, own: lag(own, 1), inputs.once(_since_open))[inputs.once(_first_rows)]


def _hours_to_close(inputs: FeatureInputs) -> np.ndarray:
    prices = inputs.data.prices
    return (prices[SESSION_CLOSE].to_numpy() - prices["date"].to_numpy()) / _HOUR


def _opening_hour(inputs: FeatureInputs) -> np.ndarray:
    dates = inputs.data.prices["date"].to_numpy()
    return dates - dates[inputs.once(_first_rows)] < _HOUR


def intraday_features(timeline: Timeline) -> list[Feature]:
    if not timeline.is_intraday:
        return []
    return [
        Feature("since_open", "session_so_far", lambda inputs: inputs.once(_since_open)),
        Feature("from_vwap", "session_so_far", _from_vwap, ("volume",)),
        Feature("night_gap", "session_so_far", _night_gap),
        Feature("last_session", "session_so_far", _last_session),
        Feature("hours_to_close", "time_of_day", _hours_to_close),
        # A point on a circle, so that a linear model can favour the middle of a session or the hours about midnight.
        Feature("day_sine", "time_of_day", lambda inputs: np.sin(np.pi * _hours_to_close(inputs) / 12)),
        Feature("day_cosine", "time_of_day", lambda inputs: np.cos(np.pi * _hours_to_close(inputs) / 12)),
        Feature("opening_hour", "time_of_day", _opening_hour),
        Feature("closing_hour", "time_of_day", lambda inputs: _hours_to_close(inputs) <= 1),
    ]
