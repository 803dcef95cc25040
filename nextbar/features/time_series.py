"""Features of a symbol's own history: the standard groups that `all` stands for, `rolling` and `candles`.

A number in a name counts bars. `rolling` is not scaled by volatility, since it is meant to be ranked: `rank:rolling`.
"""

from collections.abc import Callable
from dataclasses import dataclass
from functools import partial

import numpy as np

from nextbar.features.feature import Feature, FeatureInputs
from nextbar.features.intraday import on_levelled_bars
from nextbar.features.windows import (
    EXTREME,
    QUIET,
    LogBars,
    change,
    correlation,
    covariance,
    denoised,
    ewma,
    lag,
    moving,
    ratio,
    realised,
    share,
)
from nextbar.study.timeline import Timeline

# After this many spans, an exponential average has forgotten where it began, to the precision of a feature.
_FORGOTTEN = 8
ROLLING_WINDOWS = {"day": (5, 10, 21, 63), "week": (4, 8, 13, 26), "month": (3, 6, 9, 12)}
_OPEN, _RANGE, _VOLUME = ("open",), ("high", "low"), ("volume",)

_Statistic = Callable[[LogBars, int], np.ndarray]


@dataclass(frozen=True)
class _Windows:
    returns: tuple[int, ...]
    short: int
    medium: int
    long: int
    year: int
    averages: tuple[int, int]
    ewma: int


_WINDOWS = {
    "day": _Windows((1, 5, 10, 21, 63, 252), short=5, medium=21, long=63, year=252, averages=(50, 200), ewma=32),
    "week": _Windows((1, 2, 4, 13, 26, 52), short=4, medium=13, long=26, year=52, averages=(10, 40), ewma=16),
    "month": _Windows((1, 2, 3, 6, 12), short=3, medium=6, long=12, year=12, averages=(6, 12), ewma=9),
}


def scaled(move: np.ndarray, bars: LogBars, span: float = 1) -> np.ndarray:
    """A move over `span` bars, in volatilities: move / (volatility x sqrt(span)), clipped at EXTREME."""
    return np.clip(move / (bars.volatility * np.sqrt(span)), -EXTREME, EXTREME)


def of_one_symbol(
    name: str, group: str, formula: Callable[[LogBars], np.ndarray], lookback: int = 0, needs: tuple[str, ...] = ()
) -> Feature:
    """A feature that needs nothing but a symbol's own bars."""
    return Feature(name, group, partial(FeatureInputs.by_series, formula=formula), needs, lookback)


def _of_levelled_bars(
    name: str, group: str, formula: Callable[[LogBars], np.ndarray], lookback: int = 0, needs: tuple[str, ...] = ()
) -> Feature:
    return Feature(name, group, partial(on_levelled_bars, formula), needs, lookback)


def _return(span: int, bars: LogBars) -> np.ndarray:
    return scaled(change(bars.close, span), bars, span)


def _lagged_return(ago: int, bars: LogBars) -> np.ndarray:
    return scaled(lag(bars.step, ago), bars)


def _above_average(span: int, bars: LogBars) -> np.ndarray:
    return scaled(bars.close - moving("mean", bars.close, span), bars, span / 3)


def _volatility_ratio(short: int, long: int, bars: LogBars) -> np.ndarray:
    return np.clip(np.log(realised(bars.step, short) / realised(bars.step, long)), -3, 3)


def _parkinson(bars: LogBars) -> np.ndarray:
    """The log of Parkinson's (1980) volatility, sqrt(mean(ln(high / low)^2) / (4 ln 2)), over realised volatility."""
    ranged = realised(bars.high - bars.low, bars.volatility_window) / np.sqrt(4 * np.log(2))
    return np.clip(np.log(ranged / bars.volatility), -3, 3)


def _rsi(bars: LogBars) -> np.ndarray:
    """Wilder's (1978) RSI from 0 to 1: mean gain / mean absolute move. His 14-bar smoothing is a span of 27."""
    return share(ewma(np.maximum(bars.step, 0), 27), ewma(np.abs(bars.step), 27))


def _macd(bars: LogBars) -> np.ndarray:
    """Appel's MACD histogram, in volatilities: EWMA(12) - EWMA(26) of the log close, less its own EWMA(9)."""
    line = ewma(bars.close, 12) - ewma(bars.close, 26)
    return scaled(line - ewma(line, 9), bars)


def _volume_ratio(short: int, long: int, bars: LogBars) -> np.ndarray:
    return np.clip(moving("mean", bars.log_volume, short) - moving("mean", bars.log_volume, long), -3, 3)


def _volatility(span: int, bars: LogBars) -> np.ndarray:
    return np.log(realised(bars.step, span))


def _ewma_volatility(span: int, bars: LogBars) -> np.ndarray:
    return np.log(np.sqrt(ewma(bars.step**2, span)) + QUIET)


def _across_symbols(statistic: str, source: str, inputs: FeatureInputs) -> np.ndarray:
    return (inputs.mean_by_date if statistic == "market" else inputs.rank_by_date)(inputs.feature(source))


def standard_features(timeline: Timeline) -> list[Feature]:
    windows = _WINDOWS[timeline.windows]
    short, medium, long = windows.short, windows.medium, windows.long
    own = _of_levelled_bars if timeline.is_intraday else of_one_symbol
    return [
        *(own(f"return_{span}", "returns", partial(_return, span), span) for span in windows.returns),
        *(own(f"lag_{ago}", "returns", partial(_lagged_return, ago), ago + 1) for ago in (1, 2)),
        own(f"volatility_{long}", "volatility", partial(_volatility, long), long),
        own("ewma_volatility", "volatility", partial(_ewma_volatility, windows.ewma), _FORGOTTEN * windows.ewma),
        *(
            own(f"volatility_{recent}_to_{usual}", "volatility", partial(_volatility_ratio, recent, usual), usual)
            for recent, usual in ((short, medium), (medium, long))
        ),
        own("range_volatility", "volatility", _parkinson, needs=_RANGE),
        *(own(f"above_average_{span}", "trend", partial(_above_average, span), span) for span in windows.averages),
        own("rsi_14", "trend", _rsi, _FORGOTTEN * 27),
        own("macd", "trend", _macd, _FORGOTTEN * 26),
        own("stochastic_14", "trend", lambda bars: _place_between(bars.close, bars.close, bars.close, 14), 14),
        *(
            own(f"volume_{recent}_to_{usual}", "volume", partial(_volume_ratio, recent, usual), usual, ("volume",))
            for recent, usual in ((1, medium), (short, long))
        ),
        own("gap", "range", lambda bars: scaled(bars.open - lag(bars.close, 1), bars), needs=("open",)),
        own("session", "range", lambda bars: scaled(bars.close - bars.open, bars), needs=("open",)),
        own("range", "range", lambda bars: scaled(bars.high - bars.low, bars), needs=_RANGE),
        own("close_in_range", "range", lambda bars: share(bars.close - bars.low, bars.high - bars.low), needs=_RANGE),
        *(
            Feature(
                f"{statistic}_return_{span}",
                "market",
                partial(_across_symbols, statistic, f"return_{span}"),
                lookback=span,
                across_symbols=True,
            )
            for statistic, span in (("market", 1), ("market", short), ("rank", short), ("rank", windows.year))
        ),
    ]


def _time(bars: LogBars) -> np.ndarray:
    return np.arange(len(bars.close), dtype=float)


def _slope(bars: LogBars, span: int) -> np.ndarray:
    """The least-squares slope of the log close against time."""
    return covariance(_time(bars), bars.close, span) / moving("var", _time(bars), span)


def _off_trend(bars: LogBars, span: int) -> np.ndarray:
    past_the_middle = _time(bars) - moving("mean", _time(bars), span)
    return bars.close - moving("mean", bars.close, span) - _slope(bars, span) * past_the_middle


def _place_between(close: np.ndarray, low: np.ndarray, high: np.ndarray, span: int) -> np.ndarray:
    """The stochastic oscillator's %K: (close - lowest low) / (highest high - lowest low) over `span` bars."""
    lowest = moving("min", low, span)
    return share(close - lowest, moving("max", high, span) - lowest)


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
    "in_channel": (lambda bars, span: _place_between(bars.close, bars.low, bars.high, span), _RANGE),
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
    return denoised(statistic(bars, span))


def rolling_features(timeline: Timeline) -> list[Feature]:
    return [
        *(
            of_one_symbol(f"{name}_{span}", "rolling", partial(_over, statistic, span), span, needs)
            for name, (statistic, needs) in _STATISTICS.items()
            for span in ROLLING_WINDOWS[timeline.windows]
        ),
        *(of_one_symbol(name, "candles", formula, 1, needs) for name, (formula, needs) in _CANDLES.items()),
    ]
