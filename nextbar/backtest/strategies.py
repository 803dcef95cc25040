"""Probabilities to target weights. Arrays are dates × symbols, and a row reads nothing later than its date."""

from dataclasses import dataclass

import numpy as np
import pandas as pd

from nextbar.backtest.grid import PriceGrid
from nextbar.errors import InputError, some
from nextbar.study.trading import BacktestSettings

FULL_SIZE_EDGE = 0.05  # `sized` holds a full position this far from the threshold.


@dataclass(frozen=True, eq=False)
class Signals:
    """One model's predictions. Where a symbol's market is closed, those of its last bar stand."""

    probability: np.ndarray
    up_rate: np.ndarray
    predicted: np.ndarray  # the bars that have a prediction
    listed: np.ndarray  # from a symbol's first prediction until it is delisted


def lay_signals(market: PriceGrid, predictions: pd.DataFrame) -> Signals:
    predictions = predictions[predictions["probability"].notna()]
    if predictions.empty:
        raise InputError("There are no out-of-sample predictions to trade. Train on more history.")
    codes, symbols = pd.factorize(predictions["symbol"])
    column = market.symbols.get_indexer(symbols.astype("str"))[codes]
    row = market.dates.get_indexer(predictions["date"])
    without_bar = (row < 0) | (column < 0) | ~market.has_bar[row, column]
    if without_bar.any():
        raise InputError(
            f"Some predictions for {some(predictions['symbol'][without_bar].unique())} have no bar. "
            "Backtest on the bars that the model was tested on."
        )
    predicted = np.zeros_like(market.has_bar)
    predicted[row, column] = True
    if predicted.sum() < len(predictions):
        raise InputError("Some dates and symbols have more than one prediction. Backtest one model's rows at a time.")

    listed = np.logical_or.accumulate(predicted, axis=0) & ~market.delisted
    last_bar = np.maximum.accumulate(market.has_bar * np.arange(len(market.dates))[:, None], axis=0)

    def standing(name: str) -> np.ndarray:
        values = np.full(predicted.shape, np.nan)
        values[row, column] = predictions[name].to_numpy(dtype=float)
        return np.where(listed, np.take_along_axis(values, last_bar, axis=0), np.nan)

    return Signals(standing("probability"), standing("up_rate"), predicted, listed)


def target_weights(signals: Signals, settings: BacktestSettings) -> np.ndarray:
    """The share of equity wanted in each symbol: 0 where there is no prediction or no threshold."""
    if settings.strategy == "top_bottom":
        return _top_and_bottom(signals.probability, settings.top_k)
    edge = np.nan_to_num(signals.probability - (signals.up_rate if settings.threshold is None else settings.threshold))
    if settings.strategy == "long_flat":
        side = edge > 0
    elif settings.strategy == "long_short":
        # Rounded, so that 0.51 is on the edge of a 0.01 band around 0.5 and not a hair outside it.
        side = np.sign(edge) * (np.abs(edge).round(12) > settings.band)
    else:
        side = np.clip(edge / FULL_SIZE_EDGE, -1, 1)
    return side * _equal_share(signals.listed)


def buy_and_hold(listed: np.ndarray) -> np.ndarray:
    """Equal weights on the first date and whenever a symbol joins or leaves, and no order in between."""
    changed = np.diff(listed, axis=0, prepend=False).any(axis=1, keepdims=True)
    return np.where(changed & listed, _equal_share(listed), np.nan)


def _equal_share(listed: np.ndarray) -> np.ndarray:
    return 1 / np.maximum(listed.sum(axis=1, keepdims=True), 1)


def _top_and_bottom(probability: np.ndarray, k: int) -> np.ndarray:
    most = int((~np.isnan(probability)).sum(axis=1).max())
    if 2 * k > most:
        remedy = f"Set top_k to {most // 2} or less." if most > 1 else "Choose another strategy."
        raise InputError(
            f"top_k={k} needs {2 * k} symbols to rank, but no date has predictions for more than {most}. {remedy}"
        )
    return (_places_among_lowest(-probability, k) - _places_among_lowest(probability, k)) / (2 * k)


def _places_among_lowest(values: np.ndarray, k: int) -> np.ndarray:
    """1 for each row's k lowest values. Those tied for the last places share them, so that names decide nothing."""
    known = ~np.isnan(values)
    cut = np.partition(np.where(known, values, np.inf), k - 1, axis=1)[:, [k - 1]]
    inside, tied = values < cut, values == cut
    places_left = k - inside.sum(axis=1, keepdims=True)
    return inside + tied * places_left / np.maximum(tied.sum(axis=1, keepdims=True), 1)
