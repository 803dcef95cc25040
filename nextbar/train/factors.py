"""Gathers what factor analysis needs from a run: its scores, later returns, categories and liquidity."""

import bottleneck
import numpy as np
import pandas as pd

from nextbar.data.fills import fills_after
from nextbar.data.market import MarketData
from nextbar.models.fitting import tested_scores
from nextbar.train.prepare import TrainingData
from nextbar.verdicts.comparison import Comparison
from nextbar.verdicts.factors import FactorAnalysis, analyse_factors

LIQUIDITY_DAYS = 21


def factor_analysis(ready: TrainingData, comparison: Comparison) -> FactorAnalysis | None:
    """Of every model's out-of-sample scores. None for a timing study, whose scores are not meant to rank symbols."""
    if ready.plan.label.question != "selection":
        return None
    data, rows = ready.data, comparison.rows[["date", "forward_return"]]
    in_bars = ready.dataset.matrix.rows[-len(rows) :]
    if (category := _category(ready)) is not None:
        rows = rows.assign(category=category.to_numpy()[in_bars])
    if (data.prices["volume"] > 0).any():
        rows = rows.assign(liquidity=_value_traded(data)[in_bars])

    def returns_between(first: int, last: int) -> np.ndarray:
        return (
            fills_after(data.prices, 1 + last, in_bars).price / fills_after(data.prices, 1 + first, in_bars).price - 1
        )

    scores = {name: tested_scores(fits) for name, fits in comparison.fits.items()}
    return analyse_factors(rows, scores, returns_between, data.timeline.block_length, ready.plan.study.horizon)


def _category(ready: TrainingData) -> pd.Series | None:
    """The first that a feature reads, or else the first column of text."""
    if named := ready.plan.features.categories:
        return ready.data.column(next(iter(named)))
    columns = map(ready.data.values, ready.data.columns)
    return next((values for values in columns if values.dtype.kind == "O"), None)


def _value_traded(data: MarketData) -> np.ndarray:
    """The trailing median, or NaN for a symbol that reports no volume."""
    window = data.timeline.bars(LIQUIDITY_DAYS)
    traded = (data.bars["close"] * data.bars["volume"]).groupby(data.prices["series"].to_numpy())
    usual = traded.transform(lambda own: bottleneck.move_median(own.to_numpy(), min(window, len(own)), 1))
    return usual.where(traded.transform("max") > 0).to_numpy()
