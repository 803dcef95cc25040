"""Features for choosing among symbols: market-adjusted returns, risk, abnormal volume, seasonality and liquidity.

The market's return is the mean over the date's members. A number in a name counts bars.
"""

from collections.abc import Callable
from dataclasses import dataclass
from functools import partial

import numpy as np

from nextbar.data.prices import value_traded
from nextbar.features.feature import Feature, FeatureInputs
from nextbar.features.time_series import of_one_symbol
from nextbar.features.windows import QUIET, LogBars, correlation, covariance, denoised, lag, moving, ratio, realised
from nextbar.study.timeline import Timeline

# Daily returns are clipped at this before averaging, so that one symbol cannot move the market's return.
WILDEST_DAY = 0.25
# A bar with this many times the usual volume is taken to have had news.
HEAVY_VOLUME = 2.0
SEASON_YEARS, VOLUME_YEARS = 10, 3


@dataclass(frozen=True)
class Spans:
    """Window lengths, in bars."""

    week: int
    month: int
    quarter: int
    year: int
    usual: int  # over which usual volume and volatility are measured
    beta: int


SPANS = {
    "day": Spans(week=5, month=21, quarter=63, year=252, usual=63, beta=252),
    "week": Spans(week=1, month=4, quarter=13, year=52, usual=26, beta=52),
    "month": Spans(week=1, month=1, quarter=3, year=12, usual=12, beta=36),
}


def _spans(inputs: FeatureInputs) -> Spans:
    return SPANS[inputs.data.timeline.windows]


def _market(inputs: FeatureInputs) -> np.ndarray:
    most = WILDEST_DAY * np.sqrt(inputs.data.timeline.trading_days)
    return inputs.mean_by_date(inputs.by_series(lambda bars: np.clip(bars.step, -most, most)))


def _beta(inputs: FeatureInputs) -> np.ndarray:
    """The trailing market beta: cov(return, market) / var(market)."""
    spans = _spans(inputs)

    def slope(bars: LogBars, market: np.ndarray) -> np.ndarray:
        market = np.where(np.isnan(bars.step), np.nan, market)
        variance = np.maximum(moving("var", market, spans.beta, spans.usual), QUIET**2)
        return covariance(bars.step, market, spans.beta, spans.usual) / variance

    return inputs.by_series(slope, inputs.once(_market))


def _residual(inputs: FeatureInputs) -> np.ndarray:
    """The residual return: return - beta x market, with the previous bar's beta, or 1 until a beta is known."""
    return inputs.by_series(
        lambda bars, beta, market: bars.step - np.nan_to_num(lag(beta, 1), nan=1) * market,
        inputs.once(_beta),
        inputs.once(_market),
    )


def _residual_volatility(inputs: FeatureInputs) -> np.ndarray:
    return _of(_residual, partial(realised, bars=_spans(inputs).usual), inputs)


def _clipped_residual(inputs: FeatureInputs) -> np.ndarray:
    most = 4 * inputs.once(_residual_volatility)
    return np.clip(inputs.once(_residual), -most, most)


def _abnormal_volume(inputs: FeatureInputs) -> np.ndarray:
    """Log volume less its trailing mean, less the date's average of that difference."""
    usual = _spans(inputs).usual
    above = inputs.by_series(lambda bars: bars.log_volume - lag(moving("mean", bars.log_volume, usual), 1))
    return above - inputs.mean_by_date(above)


def _on_heavy_volume(inputs: FeatureInputs) -> np.ndarray:
    return inputs.once(_residual) * (inputs.once(_abnormal_volume) > np.log(HEAVY_VOLUME))


def _on_usual_volume(inputs: FeatureInputs) -> np.ndarray:
    return inputs.once(_residual) - inputs.once(_on_heavy_volume)


def _value_traded(inputs: FeatureInputs) -> np.ndarray:
    value = value_traded(inputs.data.bars)
    return np.where(value > 0, value, np.nan)


_Piece = Callable[[FeatureInputs], np.ndarray]


def _of(piece: _Piece, formula: Callable[[np.ndarray], np.ndarray], inputs: FeatureInputs) -> np.ndarray:
    return inputs.by_span(formula, inputs.once(piece))


def _trailing(statistic: str, piece: _Piece, span: int, inputs: FeatureInputs) -> np.ndarray:
    return _of(piece, partial(moving, statistic, bars=span), inputs)


def _in_volatilities(piece: _Piece, span: int, inputs: FeatureInputs) -> np.ndarray:
    return _trailing("mean", piece, span, inputs) * np.sqrt(span) / inputs.once(_residual_volatility)


def _volatility_trend(inputs: FeatureInputs) -> np.ndarray:
    longer = _of(_residual, partial(realised, bars=_spans(inputs).beta), inputs)
    return np.log(inputs.once(_residual_volatility) / longer)


def _skew(span: int, values: np.ndarray) -> np.ndarray:
    return moving("mean", values * values * values, span) / realised(values, span) ** 3


def _residual_momentum(spans: Spans, residual: np.ndarray) -> np.ndarray:
    """mean(residual) / std(residual) over the year up to a month ago, after Blitz, Huij and Martens (2011)."""
    span = spans.year - spans.month
    return lag(ratio(moving("mean", residual, span), moving("std", residual, span)), spans.month)


def _market_correlation(inputs: FeatureInputs) -> np.ndarray:
    span = _spans(inputs).beta
    return inputs.by_series(lambda bars, market: correlation(bars.step, market, span), inputs.once(_market))


def _in_earlier_periods(span: int, ahead: int, period: int, periods: int, values: np.ndarray) -> np.ndarray:
    """Seasonality: the mean of the `span` bars that end `ahead` bars from now, taken 1 to `periods` periods ago."""
    means = moving("mean", values, span)
    earlier = np.array([lag(means, period * count - ahead) for count in range(1, periods + 1)])
    return np.nansum(earlier, axis=0) / (~np.isnan(earlier)).sum(axis=0)


def _size(inputs: FeatureInputs) -> np.ndarray:
    return _of(_value_traded, lambda value: moving("mean", np.log(value), _spans(inputs).usual), inputs)


def _illiquidity(inputs: FeatureInputs) -> np.ndarray:
    """The log of Amihud's (2002) illiquidity: mean(|return| / value traded in millions)."""

    def impact(bars: LogBars, value: np.ndarray) -> np.ndarray:
        return np.log(np.maximum(moving("mean", np.abs(bars.step) * 1e6 / value, _spans(inputs).usual), 1e-12))

    return inputs.by_series(impact, inputs.once(_value_traded))


def _market_state(span: int | None, inputs: FeatureInputs) -> np.ndarray:
    """The market's move over `span` dates, in its own volatilities; with no span, the log of that volatility."""
    market = np.empty(inputs.day.max(initial=0) + 1)
    market[inputs.day] = inputs.once(_market)
    volatility = realised(market, inputs.data.timeline.warm_up)
    state = np.log(volatility) if span is None else moving("mean", market, span) * np.sqrt(span) / volatility
    return state[inputs.day]


def _when_known(piece: _Piece, inputs: FeatureInputs) -> np.ndarray:
    # A symbol's bar is set against the market's bar of the same date, and it is the result that lags.
    return inputs.when_known(denoised(piece(inputs.simultaneous)))


def _mean_move(part: Callable[[LogBars], np.ndarray], span: int, ago: int, bars: LogBars) -> np.ndarray:
    return denoised(lag(moving("mean", part(bars), span), ago))


def _volume_trend(spans: Spans, bars: LogBars) -> np.ndarray:
    return moving("mean", bars.log_volume, spans.quarter) - moving("mean", bars.log_volume, spans.year)


def _of_own_bars(spans: Spans) -> list[Feature]:
    week, month, year, own = spans.week, spans.month, spans.year, of_one_symbol
    parts: dict[str, Callable[[LogBars], np.ndarray]] = {
        "overnight": lambda bars: bars.open - lag(bars.close, 1),
        "intraday": lambda bars: bars.close - bars.open,
    }
    return [
        own("momentum", "long_run", partial(_mean_move, lambda bars: bars.step, year - month, month), year),
        own("earlier_years", "long_run", partial(_mean_move, lambda bars: bars.step, 2 * year, year), 3 * year),
        own("from_year_high", "long_run", lambda bars: bars.close - moving("max", bars.close, year), year),
        *(
            own(f"{name}_{span}", "overnight", partial(_mean_move, part, span, 0), span, ("open",))
            for name, part in parts.items()
            for span in (week, month, year)
        ),
        own("volume_trend", "liquidity", partial(_volume_trend, spans), year, ("volume",)),
        Feature("value_traded", "liquidity", _size, ("volume",), spans.usual),
        Feature("illiquidity", "liquidity", _illiquidity, ("volume",), spans.usual),
    ]


def cross_section_features(timeline: Timeline) -> list[Feature]:
    spans = SPANS[timeline.windows]
    week, month, quarter, year = spans.week, spans.month, spans.quarter, spans.year
    # The order fills a bar later, so the coming week ends a bar later too.
    next_week, next_month = (week, week + 1), (month, month * 2 // 3 + 1)

    def across(name: str, group: str, piece: _Piece, lookback: int = 0, needs: tuple[str, ...] = ()) -> Feature:
        lookback += spans.beta + spans.usual + timeline.warm_up
        return Feature(name, group, partial(_when_known, piece), needs, lookback, across_symbols=True)

    def of_volume(name: str, piece: _Piece, lookback: int) -> Feature:
        return across(name, "abnormal_volume", piece, lookback, ("volume",))

    def seasonal(name: str, piece: _Piece, coming: tuple[int, int], period: int, periods: int) -> Feature:
        formula = partial(_in_earlier_periods, *coming, period, periods)
        needs = ("volume",) if piece is _abnormal_volume else ()
        return across(name, "seasonality", partial(_of, piece, formula), period * periods + month, needs)

    features = [
        *(
            across(f"residual_return_{span}", "residual", partial(_in_volatilities, _residual, span), span)
            for span in (1, week, month, quarter)
        ),
        across("residual_momentum", "residual", partial(_of, _residual, partial(_residual_momentum, spans)), year),
        across("beta", "risk", lambda inputs: inputs.once(_beta)),
        across("market_correlation", "risk", _market_correlation),
        across("residual_volatility", "risk", lambda inputs: np.log(inputs.once(_residual_volatility))),
        across("residual_volatility_trend", "risk", _volatility_trend, spans.beta),
        across("residual_skew", "risk", partial(_of, _residual, partial(_skew, spans.beta)), spans.beta),
        across("best_residual", "risk", partial(_trailing, "max", _residual, timeline.warm_up)),
        across("worst_residual", "risk", partial(_trailing, "min", _residual, timeline.warm_up)),
        *(
            of_volume(f"abnormal_volume_{span}", partial(_trailing, "mean", _abnormal_volume, span), span)
            for span in (1, week, month)
        ),
        *(
            of_volume(f"heavy_volume_return_{span}", partial(_in_volatilities, _on_heavy_volume, span), span)
            for span in (week, quarter, year)
        ),
        of_volume(f"usual_volume_return_{month}", partial(_in_volatilities, _on_usual_volume, month), month),
        seasonal("same_week", _clipped_residual, next_week, year, SEASON_YEARS),
        seasonal("same_month", _clipped_residual, next_month, year, SEASON_YEARS),
        seasonal("volume_due_yearly", _abnormal_volume, next_week, year, VOLUME_YEARS),
        seasonal("volume_due_quarterly", _abnormal_volume, next_week, quarter, 4),
        *(
            across(f"market_move_{span}", "market_state", partial(_market_state, span))
            for span in (1, week, month, year)
        ),
        across("market_volatility", "market_state", partial(_market_state, None)),
        *_of_own_bars(spans),
    ]
    # These two groups are about earlier years and about every bar's night, which intraday windows do not hold.
    return [one for one in features if not (timeline.is_intraday and one.group in ("seasonality", "overnight"))]
