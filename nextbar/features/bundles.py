"""Names that stand for a choice of features from several groups."""

from collections.abc import Callable

from nextbar.features.cross_section import SPANS
from nextbar.features.rolling import ROLLING_WINDOWS
from nextbar.study.intervals import BarInterval


def _selection(interval: BarInterval) -> list[str]:
    """One or two of each kind, since the rest say the same and every feature costs fitting time."""
    shortest, short, long, longest = ROLLING_WINDOWS[interval.name]
    spans = SPANS[interval.name]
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


BUNDLES: dict[str, Callable[[BarInterval], list[str]]] = {"selection": _selection}
