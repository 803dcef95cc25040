"""The returns that could have been traded, which every label is made from."""

import numpy as np
import pandas as pd

from nextbar.data.fills import UNCHANGED
from nextbar.data.market import MarketData
from nextbar.features.windows import change, realised


def forward_moves(data: MarketData, horizon: int) -> pd.DataFrame:
    """What a position that is decided at each bar's close goes on to earn. None reaches past its unbroken series.

    - `forward_return`: from the next bar's fill to the fill `horizon` bars later, on the date `label_end`.
    - `volatility`: the trailing volatility of a return over `horizon` bars.
    - `weight`: how much the row counts in fitting.
    """
    prices = data.prices
    by_series = prices.groupby("series", sort=False)[["open", "close", "date"]]

    def fill(bars_ahead: int) -> pd.Series:
        bar = by_series.shift(-bars_ahead)
        return bar["open"].where(prices["fill_at_open"]).fillna(bar["close"])

    series = np.split(np.log(prices["close"].to_numpy()), np.flatnonzero(np.diff(prices["series"].to_numpy())) + 1)
    volatility = np.concatenate([realised(change(close, 1), data.interval.warm_up) for close in series])
    return pd.DataFrame(
        {
            "label_end": by_series.shift(-1 - horizon)["date"],
            "forward_return": fill(1 + horizon) / fill(1) - 1,
            "volatility": volatility * np.sqrt(horizon),
            "weight": 1.0,
        }
    )


def sign_of(move: pd.Series, dead_band: float) -> pd.Series:
    return (move > 0).astype(float).where(move.abs() > max(dead_band, UNCHANGED))
