"""The built-in features.

Registered models store these names, so a name keeps its formula for good: a changed formula gets a new name.
"""

from collections.abc import Callable

from nextbar.features.calendar import calendar_features
from nextbar.features.cross_section import SPANS, cross_section_features
from nextbar.features.feature import Feature
from nextbar.features.rolling import ROLLING_WINDOWS, rolling_features
from nextbar.features.standard import standard_features
from nextbar.study.timeline import Timeline


def _selection(timeline: Timeline) -> list[str]:
    """One or two of each kind, since the rest say the same and every feature costs fitting time."""
    shortest, short, long, longest = ROLLING_WINDOWS[timeline.name]
    spans = SPANS[timeline.name]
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
    ranked = [*(f"{name}_{span}" for name, own in windows.items() for span in own), *others, *others_of_risk, *groups]
    # The market's state is alike for all symbols. It lets trees learn when each ranking works.
    return [*(f"rank:{name}" for name in ranked), "market_state"]


BUNDLES: dict[str, Callable[[Timeline], list[str]]] = {"selection": _selection}


# `all` meant these in the first release, and keeps that meaning.
GROUPS_IN_ALL = ("returns", "volatility", "trend", "volume", "range", "market")
GROUPS_OF_THE_DATE = ("market", "market_state", "calendar")

# Each lists its features, with windows that suit the interval.
FAMILIES: list[Callable[[Timeline], list[Feature]]] = [
    standard_features,
    rolling_features,
    cross_section_features,
    calendar_features,
]


def catalogue(timeline: Timeline) -> dict[str, Feature]:
    return {feature.name: feature for family in FAMILIES for feature in family(timeline)}
