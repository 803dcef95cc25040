"""The list of built-in features, the selection preset's choice among them, and the calendar features.

Registered models store these names, so a name keeps its formula for good: a changed formula gets a new name.
"""

from collections.abc import Callable
from functools import partial
from typing import Any

import numpy as np
import pandas as pd

from nextbar.features.cross_section import SPANS, cross_section_features
from nextbar.features.feature import Feature, FeatureInputs
from nextbar.features.intraday import intraday_features
from nextbar.features.time_series import ROLLING_WINDOWS, rolling_features, standard_features
from nextbar.study.timeline import Timeline, session_dates

# `all` meant these in the first release, and keeps that meaning. Only intraday bars have the last two.
GROUPS_IN_ALL = ("returns", "volatility", "trend", "volume", "range", "market", "session_so_far", "time_of_day")
# Alike for all symbols of a date, or ranks already.
GROUPS_OF_THE_DATE = ("market", "market_state", "calendar", "time_of_day")

_WEEKDAYS = ("monday", "tuesday", "wednesday", "thursday", "friday")


def _weekdays_left(dates: pd.DatetimeIndex) -> np.ndarray:
    days = dates.to_numpy("datetime64[D]")
    return np.busday_count(days + 1, (days.astype("datetime64[M]") + 1).astype("datetime64[D]"))


def _expiry_week(dates: pd.DatetimeIndex) -> np.ndarray:
    friday = dates.day + 4 - dates.day_of_week
    return (friday >= 15) & (friday <= 21)


def _of_dates(formula: Callable[[pd.DatetimeIndex], Any], inputs: FeatureInputs) -> np.ndarray:
    day, dates = pd.factorize(session_dates(inputs.data.prices))
    return np.asarray(formula(pd.DatetimeIndex(dates)), dtype=float)[day]


_OF_ANY_BAR: dict[str, Callable[[pd.DatetimeIndex], Any]] = {
    # A point on a circle, so that December lies beside January.
    "year_sine": lambda dates: np.sin(2 * np.pi * dates.day_of_year / 365.25),
    "year_cosine": lambda dates: np.cos(2 * np.pi * dates.day_of_year / 365.25),
    "january": lambda dates: dates.month == 1,
    "december": lambda dates: dates.month == 12,
    "month_of_quarter": lambda dates: (dates.month - 1) % 3 + 1,
}
_OF_DAYS: dict[str, Callable[[pd.DatetimeIndex], Any]] = {
    **{name: partial(lambda day, dates: dates.day_of_week == day, number) for number, name in enumerate(_WEEKDAYS)},
    "weekdays_left_in_month": _weekdays_left,
    "turn_of_month": lambda dates: (_weekdays_left(dates) <= 1) | (dates.day <= 3),
    "expiry_week": _expiry_week,
}


def calendar_features(timeline: Timeline) -> list[Feature]:
    """Features of the date alone. They count weekdays, since the bars do not say which later days will trade."""
    formulas = _OF_ANY_BAR | (_OF_DAYS if timeline.windows == "day" else {})
    return [Feature(name, "calendar", partial(_of_dates, formula)) for name, formula in formulas.items()]


def _selection(timeline: Timeline) -> list[str]:
    """The selection preset's features: one or two of each kind, since the rest add fitting time and little else."""
    shortest, short, long, longest = ROLLING_WINDOWS[timeline.windows]
    spans = SPANS[timeline.windows]
    week, month, quarter, year = spans.week, spans.month, spans.quarter, spans.year
    windows = {
        "change": (1, shortest, long),
        "from_mean": (short, longest),
        "slope": (short,),
        "off_trend": (long, longest),
        "from_high": (shortest, long, longest),
        "from_low": (long,),
        "in_channel": (short,),
        "since_high": (long,),
        "up_bars": (long,),
        "price_spread": (shortest, longest),
        "return_with_volume": (short,),
        "price_with_volume": (long,),
        "volume_from_mean": (long,),
        "volume_spread": (long, longest),
        "flow_spread": (longest,),
        "residual_return": (week, month),
        "overnight": (week, month, year),
        "intraday": (week, month),
        "abnormal_volume": (week,),
        "heavy_volume_return": (week, quarter, year),
        "usual_volume_return": (month,),
    }
    others = ("bar_length", "upper_wick", "from_typical", "residual_momentum", "beta", "market_correlation")
    others_of_risk = ("residual_volatility", "residual_volatility_trend", "residual_skew", "best_residual")
    groups = ("long_run", "seasonality", "liquidity")
    if timeline.is_intraday:
        del windows["overnight"], windows["intraday"]
        groups = ("long_run", "session_so_far", "liquidity")
    ranked = [*(f"{name}_{span}" for name, own in windows.items() for span in own), *others, *others_of_risk, *groups]
    # The market's state is alike for all symbols. It lets trees learn when each ranking works.
    return [*(f"rank:{name}" for name in ranked), "market_state"]


BUNDLES: dict[str, Callable[[Timeline], list[str]]] = {"selection": _selection}


# Each function lists its features, with windows that suit the bars' length.
FAMILIES: list[Callable[[Timeline], list[Feature]]] = [
    standard_features,
    rolling_features,
    cross_section_features,
    calendar_features,
    intraday_features,
]


def catalogue(timeline: Timeline) -> dict[str, Feature]:
    return {feature.name: feature for family in FAMILIES for feature in family(timeline)}
