"""Features that compare a symbol with the rest of the panel on the same date."""

import re
from collections.abc import Mapping

import numpy as np
import pandas as pd

# name: (statistic over the date's symbols, the feature that it summarises)
CONTEXT = {
    "market_return_1": ("mean", "return_1"),
    "market_return_5": ("mean", "return_5"),
    "rank_return_5": ("rank", "return_5"),
    "rank_return_252": ("rank", "return_252"),
}
_OTHER_HOLIDAYS = 0.01


def across_symbols(statistic: str, values: np.ndarray, prices: pd.DataFrame, *, lagged: bool) -> np.ndarray:
    by_date = pd.Series(values, dtype=float).groupby(prices["date"].to_numpy())
    result = by_date.transform("mean") if statistic == "mean" else (by_date.rank() - 0.5) / by_date.transform("count")
    return (result.groupby(prices["series"].to_numpy()).shift() if lagged else result).to_numpy()


def closes_differ(bars: pd.DataFrame, timezones: Mapping[str, str]) -> bool:
    """Whether the symbols seem to close at different hours: by time zone, by ticker suffix, or by their holidays."""
    spans = bars.groupby("symbol", observed=True)["date"].agg(["min", "max", "count"])
    if len({(timezones.get(symbol), _market_suffix(symbol)) for symbol in spans.index}) > 1:
        return True
    dates = np.sort(bars["date"].unique())
    possible = dates.searchsorted(spans["max"].to_numpy(), "right") - dates.searchsorted(spans["min"].to_numpy())
    return bool((1 - spans["count"] / possible > _OTHER_HOLIDAYS).any())


def _market_suffix(symbol: str) -> str:
    # .A, .B and .C are share classes, not exchanges.
    found = re.search(r"(=[XF]|-(USDT?|EUR|BTC)|\.(?![ABC]$)[A-Z]{1,3})$", symbol.upper())
    return found[0] if found else ""
