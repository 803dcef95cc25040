"""The feature groups that `all` stands for. A number in a name counts bars."""

from collections.abc import Callable
from dataclasses import dataclass
from functools import partial

import numpy as np

from nextbar.features.feature import Feature, FeatureInputs
from nextbar.features.windows import QUIET, LogBars, change, ewma, lag, moving, realised, share
from nextbar.study.timeline import Timeline

# In volatilities. One crash must not set the scale of a feature.
EXTREME = 6.0
# After this many spans, an exponential average has forgotten where it began, to the precision of a feature.
_FORGOTTEN = 8
_RANGE = ("high", "low")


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
    "day": _Windows((1, 5, 10, 21, 63, 252), 5, 21, 63, 252, (50, 200), 32),
    "week": _Windows((1, 2, 4, 13, 26, 52), 4, 13, 26, 52, (10, 40), 16),
    "month": _Windows((1, 2, 3, 6, 12), 3, 6, 12, 12, (6, 12), 9),
}


def scaled(move: np.ndarray, bars: LogBars, span: float = 1) -> np.ndarray:
    """A move over `span` bars, in volatilities."""
    return np.clip(move / (bars.volatility * np.sqrt(span)), -EXTREME, EXTREME)


def of_one_symbol(
    name: str, group: str, formula: Callable[[LogBars], np.ndarray], lookback: int = 0, needs: tuple[str, ...] = ()
) -> Feature:
    """A feature that needs nothing but a symbol's own bars."""
    return Feature(name, group, partial(FeatureInputs.by_series, formula=formula), needs, lookback)


def _return(span: int, bars: LogBars) -> np.ndarray:
    return scaled(change(bars.close, span), bars, span)


def _lagged_return(ago: int, bars: LogBars) -> np.ndarray:
    return scaled(lag(bars.step, ago), bars)


def _above_average(span: int, bars: LogBars) -> np.ndarray:
    return scaled(bars.close - moving("mean", bars.close, span), bars, span / 3)


def _volatility_ratio(short: int, long: int, bars: LogBars) -> np.ndarray:
    return np.clip(np.log(realised(bars.step, short) / realised(bars.step, long)), -3, 3)


def _parkinson(bars: LogBars) -> np.ndarray:
    ranged = realised(bars.high - bars.low, bars.volatility_window) / np.sqrt(4 * np.log(2))
    return np.clip(np.log(ranged / bars.volatility), -3, 3)


def _rsi(bars: LogBars) -> np.ndarray:
    # Wilder's smoothing over 14 bars is a span of 27.
    return share(ewma(np.maximum(bars.step, 0), 27), ewma(np.abs(bars.step), 27))


def _macd(bars: LogBars) -> np.ndarray:
    line = ewma(bars.close, 12) - ewma(bars.close, 26)
    return scaled(line - ewma(line, 9), bars)


def _stochastic(bars: LogBars) -> np.ndarray:
    lowest = moving("min", bars.close, 14)
    return share(bars.close - lowest, moving("max", bars.close, 14) - lowest)


def _volume_ratio(short: int, long: int, bars: LogBars) -> np.ndarray:
    return np.clip(moving("mean", bars.log_volume, short) - moving("mean", bars.log_volume, long), -3, 3)


def _volatility(span: int, bars: LogBars) -> np.ndarray:
    return np.log(realised(bars.step, span))


def _ewma_volatility(span: int, bars: LogBars) -> np.ndarray:
    return np.log(np.sqrt(ewma(bars.step**2, span)) + QUIET)


def _across_symbols(statistic: str, source: str, inputs: FeatureInputs) -> np.ndarray:
    return (inputs.mean_by_date if statistic == "market" else inputs.rank_by_date)(inputs.feature(source))


def standard_features(timeline: Timeline) -> list[Feature]:
    windows = _WINDOWS[timeline.name]
    short, medium, long = windows.short, windows.medium, windows.long
    own = of_one_symbol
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
        own("stochastic_14", "trend", _stochastic, 14),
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
