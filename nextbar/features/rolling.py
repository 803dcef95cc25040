"""Rolling statistics of one symbol's price and volume, and the shape of its last bar. A number in a name counts bars.

They are not divided by volatility, since they are meant to be ranked within the date: `rank:rolling`.
"""

from collections.abc import Callable
from functools import partial

import numpy as np

from nextbar.features.feature import Feature
from nextbar.features.standard import of_one_symbol
from nextbar.features.windows import LogBars, change, correlation, covariance, moving, ratio, share, without_dust
from nextbar.study.timeline import Timeline

ROLLING_WINDOWS = {"day": (5, 10, 21, 63), "week": (4, 8, 13, 26), "month": (3, 6, 9, 12)}
_OPEN, _RANGE, _VOLUME = ("open",), ("high", "low"), ("volume",)

_Statistic = Callable[[LogBars, int], np.ndarray]


def _time(bars: LogBars) -> np.ndarray:
    return np.arange(len(bars.close), dtype=float)


def _slope(bars: LogBars, span: int) -> np.ndarray:
    return covariance(_time(bars), bars.close, span) / moving("var", _time(bars), span)


def _off_trend(bars: LogBars, span: int) -> np.ndarray:
    past_the_middle = _time(bars) - moving("mean", _time(bars), span)
    return bars.close - moving("mean", bars.close, span) - _slope(bars, span) * past_the_middle


def _in_channel(bars: LogBars, span: int) -> np.ndarray:
    lowest = moving("min", bars.low, span)
    return share(bars.close - lowest, moving("max", bars.high, span) - lowest)


def _balance(steps: np.ndarray, span: int) -> np.ndarray:
    """From -1 if every step was down to 1 if every step was up, counting each by its size."""
    return ratio(moving("mean", steps, span), moving("mean", np.abs(steps), span))


def _flow_spread(bars: LogBars, span: int) -> np.ndarray:
    flow = np.abs(bars.step) * np.exp(bars.log_volume)
    return ratio(moving("std", flow, span), moving("mean", flow, span))


# name: (its formula, the fields that it needs beyond the close)
_STATISTICS: dict[str, tuple[_Statistic, tuple[str, ...]]] = {
    "change": (lambda bars, span: change(bars.close, span), ()),
    "from_mean": (lambda bars, span: bars.close - moving("mean", bars.close, span), ()),
    "from_median": (lambda bars, span: bars.close - moving("median", bars.close, span), ()),
    "price_spread": (lambda bars, span: moving("std", bars.close, span), ()),
    "price_rank": (lambda bars, span: moving("rank", bars.close, span), ()),
    "slope": (_slope, ()),
    "trend_fit": (lambda bars, span: correlation(_time(bars), bars.close, span) ** 2, ()),
    "off_trend": (_off_trend, ()),
    "up_bars": (lambda bars, span: moving("mean", np.sign(bars.step.round(6)), span), ()),
    "gain_balance": (lambda bars, span: _balance(bars.step, span), ()),
    "from_high": (lambda bars, span: bars.close - moving("max", bars.high, span), _RANGE),
    "from_low": (lambda bars, span: bars.close - moving("min", bars.low, span), _RANGE),
    "in_channel": (_in_channel, _RANGE),
    "since_high": (lambda bars, span: moving("argmax", bars.high, span), _RANGE),
    "since_low": (lambda bars, span: moving("argmin", bars.low, span), _RANGE),
    "high_after_low": (
        lambda bars, span: moving("argmin", bars.low, span) - moving("argmax", bars.high, span),
        _RANGE,
    ),
    "price_with_volume": (lambda bars, span: correlation(bars.close, bars.log_volume, span), _VOLUME),
    "return_with_volume": (lambda bars, span: correlation(bars.step, change(bars.log_volume, 1), span), _VOLUME),
    "volume_from_mean": (lambda bars, span: bars.log_volume - moving("mean", bars.log_volume, span), _VOLUME),
    "volume_spread": (lambda bars, span: moving("std", bars.log_volume, span), _VOLUME),
    "volume_balance": (lambda bars, span: _balance(change(bars.log_volume, 1), span), _VOLUME),
    "flow_spread": (_flow_spread, _VOLUME),
}

_CANDLES: dict[str, tuple[Callable[[LogBars], np.ndarray], tuple[str, ...]]] = {
    "change_1": (lambda bars: bars.step, ()),
    "bar_length": (lambda bars: bars.high - bars.low, _RANGE),
    "from_typical": (lambda bars: bars.close - (bars.high + bars.low + bars.close) / 3, _RANGE),
    "body": (lambda bars: bars.close - bars.open, _OPEN),
    "body_share": (lambda bars: ratio(bars.close - bars.open, bars.high - bars.low), _OPEN + _RANGE),
    "upper_wick": (lambda bars: bars.high - np.maximum(bars.open, bars.close), _OPEN + _RANGE),
    "lower_wick": (lambda bars: np.minimum(bars.open, bars.close) - bars.low, _OPEN + _RANGE),
}


def _over(statistic: _Statistic, span: int, bars: LogBars) -> np.ndarray:
    return without_dust(statistic(bars, span))


def rolling_features(timeline: Timeline) -> list[Feature]:
    return [
        *(
            of_one_symbol(f"{name}_{span}", "rolling", partial(_over, statistic, span), span, needs)
            for name, (statistic, needs) in _STATISTICS.items()
            for span in ROLLING_WINDOWS[timeline.name]
        ),
        *(of_one_symbol(name, "candles", formula, 1, needs) for name, (formula, needs) in _CANDLES.items()),
    ]
