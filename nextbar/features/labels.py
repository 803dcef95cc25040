"""Labels: what is to be predicted, made from the return that could have been traded."""

from collections.abc import Callable
from dataclasses import dataclass, field, replace
from typing import Literal

import numpy as np
import pandas as pd

from nextbar.data.fills import UNCHANGED
from nextbar.data.market import MarketData
from nextbar.errors import InputError, unknown
from nextbar.features.windows import change, realised
from nextbar.study.intervals import DAY, BarInterval
from nextbar.study.settings import Study

TRAILING_DATES, FEWEST_TRAILING_DATES = DAY.trailing, DAY.fewest_trailing

Question = Literal["timing", "selection"]


@dataclass(frozen=True)
class Label:
    """`formula` gets the frame of `forward_moves`, and returns it with a `label` and any other column changed."""

    name: str
    question: Question
    event: str  # what a probability is the probability of, to follow "the probability that it"
    formula: Callable[[pd.DataFrame, MarketData, Study], pd.DataFrame]
    study: Study = field(default_factory=Study)

    @property
    def key(self) -> str:
        """Equal for labels whose forecasts can be compared."""
        return self.study.line

    def compute(self, data: MarketData) -> pd.DataFrame:
        """Row for row with the bars: the columns of `forward_moves`, and `label`.

        A label is 1, 0, or NaN where it is not yet known or there was no clear move.
        """
        return self.formula(forward_moves(data, self.study.horizon), data, self.study)


def forward_moves(data: MarketData, horizon: int) -> pd.DataFrame:
    """What a position that is decided at each bar's close goes on to earn. None reaches past its unbroken series.

    - `forward_return`: from the next bar's fill to the fill `horizon` bars later, on the date `label_end`.
    - `delayed_return`: the same, entered one bar later.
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
            "delayed_return": fill(2 + horizon) / fill(2) - 1,
            "volatility": volatility * np.sqrt(horizon),
            "weight": 1.0,
        }
    )


def sign_of(move: pd.Series, dead_band: float) -> pd.Series:
    return (move > 0).astype(float).where(move.abs() > max(dead_band, UNCHANGED))


def _direction(moves: pd.DataFrame, data: MarketData, study: Study) -> pd.DataFrame:
    return moves.assign(label=sign_of(moves["forward_return"], study.dead_band))


def _beats_median(moves: pd.DataFrame, data: MarketData, study: Study) -> pd.DataFrame:
    dates = data.prices["date"]
    move, end = moves["forward_return"].where(data.members), moves["label_end"].where(data.members)
    return moves.assign(
        label=sign_of(move - move.groupby(dates).transform("median"), study.dead_band),
        # The median is known only when the slowest symbol's window has closed.
        label_end=end.groupby(dates).transform("max").where(end.notna()),
    )


LABELS = {
    label.name: label
    for label in (
        Label("direction", "timing", "rises", _direction),
        Label("beats_median", "selection", "beats the median symbol", _beats_median),
    )
}


def choose_label(study: Study) -> Label:
    if study.label not in LABELS:
        raise InputError(unknown("label", study.label, LABELS))
    return replace(LABELS[study.label], study=study)


def trailing_up_rate(keys: pd.DataFrame, interval: BarInterval = DAY) -> pd.Series:
    """By date: the panel's share of ups among the labels that became known in the trailing window."""
    dates = pd.Index(keys["date"].unique()).sort_values()
    known = keys.groupby("label_end")["label"].agg(["sum", "count"]).reindex(dates, fill_value=0)
    totals = known.rolling(interval.trailing, min_periods=interval.fewest_trailing).sum()
    return totals["sum"] / totals["count"]
