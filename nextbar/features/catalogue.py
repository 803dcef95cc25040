"""The built-in features.

Registered models store these names, so a name keeps its formula for good: a changed formula gets a new name.
"""

from collections.abc import Callable

from nextbar.features.feature import Feature
from nextbar.features.standard import standard_features
from nextbar.study.intervals import BarInterval

# `all` meant these in the first release, and keeps that meaning.
GROUPS_IN_ALL = ("returns", "volatility", "trend", "volume", "range", "market")

# Each lists its features, with windows that suit the interval.
FAMILIES: list[Callable[[BarInterval], list[Feature]]] = [standard_features]


def catalogue(interval: BarInterval) -> dict[str, Feature]:
    return {feature.name: feature for family in FAMILIES for feature in family(interval)}
