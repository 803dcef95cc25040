"""Labels: what is to be predicted, made from the return that could have been traded."""

from collections.abc import Callable, Mapping
from dataclasses import dataclass, field, replace
from functools import partial
from typing import Any, Literal

import numpy as np
import pandas as pd

from nextbar.data.market import MarketData
from nextbar.errors import InputError, unknown
from nextbar.features.barriers import triple_barrier
from nextbar.features.label_functions import from_function
from nextbar.features.moves import forward_moves, sign_of
from nextbar.study import user_code
from nextbar.study.settings import Study

# By default, a day's move is large past this. It grows with the square root of the days that a label spans.
LARGE_DAILY_MOVE = 0.015

Question = Literal["timing", "selection"]


@dataclass(frozen=True)
class Label:
    """`formula` gets the frame of `forward_moves`, and returns it with a `label` and any other column changed."""

    name: str
    question: Question
    event: str  # what a probability is the probability of, to follow "the probability that it"
    formula: Callable[[pd.DataFrame, MarketData, Study], pd.DataFrame]
    study: Study = field(default_factory=Study)
    function: Callable[..., Any] | None = None  # the user's, behind it
    code: user_code.UserCode | None = None  # that function's file

    @property
    def key(self) -> str:
        """Equal for labels whose forecasts can be compared."""
        return self.study.line

    def compute(self, data: MarketData) -> pd.DataFrame:
        """Row for row with the bars: the columns of `forward_moves`, and `label`.

        A label is 1, 0, or NaN where it is not yet known or there was no clear move.
        """
        return self.formula(forward_moves(data, self.study.horizon), data, self.study)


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


def _top_vs_bottom(moves: pd.DataFrame, data: MarketData, study: Study) -> pd.DataFrame:
    """The middle keeps its label and loses its weight: to score only the extremes is to pick rows by hindsight."""
    by_date = moves["forward_return"].where(data.members).groupby(data.prices["date"])
    rank, count = by_date.rank(), by_date.transform("count")
    from_an_end = np.minimum(rank, count + 1 - rank)
    is_extreme = from_an_end <= np.maximum(np.floor(study.extremes * count + 0.5), 1)
    return _beats_median(moves, data, study).assign(weight=is_extreme.astype(float))


def _large_move(moves: pd.DataFrame, data: MarketData, study: Study) -> pd.DataFrame:
    """A fixed size. Against trailing volatility, even a random walk has skill: the estimate's own error reverts."""
    size = study.large_move or LARGE_DAILY_MOVE * np.sqrt(study.horizon * data.interval.trading_days)
    move = moves["forward_return"]
    return moves.assign(label=(move.abs() > size).astype(float).where(move.notna()))


LABELS = {
    label.name: label
    for label in (
        Label("direction", "timing", "rises", _direction),
        Label("beats_median", "selection", "beats the median symbol", _beats_median),
        Label("top_vs_bottom", "selection", "beats the median symbol", _top_vs_bottom),
        Label("triple_barrier", "timing", "gains before a barrier or its time ends the trade", triple_barrier),
        Label("large_move", "timing", "makes a large move, up or down", _large_move),
    )
}


def function_label(name: str, function: Callable[..., Any], study: Study) -> Label:
    return Label(name, "timing", f"gets a 1 from {name}", partial(from_function, name, function), study, function)


def choose_label(study: Study, sources: Mapping[str, bytes] | None = None) -> Label:
    """`sources` stand in for the file of a user's function."""
    if user_code.is_import_path(study.label):
        code = user_code.load(study.label, (sources or {}).get(study.label))
        return replace(function_label(code.name, code.target, study), code=code)
    if study.label not in LABELS:
        raise InputError(unknown("label", study.label, LABELS) + " Or name a function as file.py:name.")
    if study.label == "large_move" and "size" in study.weights:
        raise InputError("Weights by size would favour the label large_move's own 1s. Leave `size` out of `weights`.")
    return replace(LABELS[study.label], study=study)
