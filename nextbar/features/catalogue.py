"""The built-in features.

Registered models store these names, so a name keeps its formula for good: a changed formula gets a new name.
"""

from collections.abc import Callable

from nextbar.features.calendar import calendar_features
from nextbar.features.cross_section import cross_section_features
from nextbar.features.feature import Feature
from nextbar.features.rolling import rolling_features
from nextbar.features.standard import standard_features
from nextbar.study.intervals import BarInterval

# `all` meant these in the first release, and keeps that meaning.
GROUPS_IN_ALL = ("returns", "volatility", "trend", "volume", "range", "market")
GROUPS_OF_THE_DATE = ("market", "market_state", "calendar")

# Each lists its features, with windows that suit the interval.
FAMILIES: list[Callable[[BarInterval], list[Feature]]] = [
    standard_features,
    rolling_features,
    cross_section_features,
    calendar_features,
]


def catalogue(interval: BarInterval) -> dict[str, Feature]:
    return {feature.name: feature for family in FAMILIES for feature in family(interval)}
