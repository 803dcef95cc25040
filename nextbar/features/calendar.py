"""Where a bar falls in the calendar. From its date alone: which days will trade is not in the bars until they have."""

from collections.abc import Callable
from functools import partial
from typing import Any

import numpy as np
import pandas as pd

from nextbar.features.feature import Feature, FeatureInputs
from nextbar.study.timeline import Timeline

_WEEKDAYS = ("monday", "tuesday", "wednesday", "thursday", "friday")


def _weekdays_left(dates: pd.DatetimeIndex) -> np.ndarray:
    days = dates.to_numpy("datetime64[D]")
    return np.busday_count(days + 1, (days.astype("datetime64[M]") + 1).astype("datetime64[D]"))


def _turn_of_month(dates: pd.DatetimeIndex) -> np.ndarray:
    return (_weekdays_left(dates) <= 1) | (dates.day <= 3)


def _expiry_week(dates: pd.DatetimeIndex) -> np.ndarray:
    friday = dates.day + 4 - dates.day_of_week
    return (friday >= 15) & (friday <= 21)


def _of_dates(formula: Callable[[pd.DatetimeIndex], Any], inputs: FeatureInputs) -> np.ndarray:
    dates = pd.DatetimeIndex(inputs.data.prices["date"].unique()).sort_values()
    return np.asarray(formula(dates), dtype=float)[inputs.day]


def _is_weekday(number: int, dates: pd.DatetimeIndex) -> np.ndarray:
    return np.asarray(dates.day_of_week == number)


_OF_ANY_BAR: dict[str, Callable[[pd.DatetimeIndex], Any]] = {
    # A point on a circle, so that December lies beside January.
    "year_sine": lambda dates: np.sin(2 * np.pi * dates.day_of_year / 365.25),
    "year_cosine": lambda dates: np.cos(2 * np.pi * dates.day_of_year / 365.25),
    "january": lambda dates: dates.month == 1,
    "december": lambda dates: dates.month == 12,
    "month_of_quarter": lambda dates: (dates.month - 1) % 3 + 1,
}
_OF_DAYS: dict[str, Callable[[pd.DatetimeIndex], Any]] = {
    **{name: partial(_is_weekday, number) for number, name in enumerate(_WEEKDAYS)},
    "weekdays_left_in_month": _weekdays_left,
    "turn_of_month": _turn_of_month,
    "expiry_week": _expiry_week,
}


def calendar_features(timeline: Timeline) -> list[Feature]:
    formulas = _OF_ANY_BAR | (_OF_DAYS if timeline.is_daily else {})
    return [Feature(name, "calendar", partial(_of_dates, formula)) for name, formula in formulas.items()]
