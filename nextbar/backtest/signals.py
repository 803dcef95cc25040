"""One model's predictions as dates × symbols, and which symbols may be held on each date."""

from dataclasses import dataclass

import numpy as np
import pandas as pd

from nextbar.backtest.grid import latest_row
from nextbar.backtest.market import Market
from nextbar.errors import InputError, some

# On the day, nobody can tell a delisting from a holiday. Past this many days with no bar, a symbol loses its place.
LONGEST_HOLIDAY_DAYS = 10
EXIT_COLUMNS = ("exit_date", "exit_price", "short_exit_price")
TRADED_COLUMNS = ("date", "symbol", "probability", "up_rate", *EXIT_COLUMNS)


@dataclass(frozen=True, eq=False)
class Exits:
    """Where a prediction's label left its position early, at a barrier. NaN for one that ran its whole horizon."""

    row: np.ndarray
    price: np.ndarray  # adjusted
    short_price: np.ndarray | None = None  # where a bar touched both barriers, each side leaves at its worse one


@dataclass(frozen=True, eq=False)
class Signals:
    """Where a symbol's market is closed, the predictions of its last bar stand."""

    probability: np.ndarray
    up_rate: np.ndarray
    predicted: np.ndarray  # the members' bars that have a prediction
    admitted: np.ndarray  # members, from their first prediction since they joined or were listed
    eligible: np.ndarray  # those of them that still seem to be listed
    exits: Exits | None


def lay_signals(market: Market, predictions: pd.DataFrame) -> Signals:
    """`predictions` has date, symbol, probability and up_rate, and may have the `EXIT_COLUMNS`."""
    grid = market.grid
    predictions = predictions.dropna(subset="probability")
    if predictions.empty:
        raise InputError("There are no out-of-sample predictions to trade. Train on more history.")
    codes, symbols = pd.factorize(predictions["symbol"])
    column = grid.symbols.get_indexer(symbols.astype("str"))[codes]
    row = grid.dates.get_indexer(predictions["date"])
    without_bar = (row < 0) | (column < 0) | ~grid.has_bar[row, column]
    if without_bar.any():
        raise InputError(
            f"Some predictions for {some(predictions['symbol'][without_bar].unique())} have no bar. "
            "Backtest on the bars that the model was tested on."
        )
    predicted = np.zeros_like(grid.has_bar)
    predicted[row, column] = True
    if predicted.sum() < len(predictions):
        raise InputError("Some dates and symbols have more than one prediction. Backtest one model's rows at a time.")
    predicted &= market.members
    if not predicted.any():
        raise InputError("No prediction is for a member of the universe, so there is nothing to trade.")

    admitted = market.members & (latest_row(predicted) >= np.maximum(latest_row(~market.members | grid.after_gap), 0))
    holiday = max(pd.Timedelta(days=LONGEST_HOLIDAY_DAYS), grid.timeline.length)
    eligible = admitted & (market.last_bar >= grid.dates.searchsorted(grid.dates - holiday)[:, None])

    def standing(values: np.ndarray | pd.Series) -> np.ndarray:
        laid = np.full(predicted.shape, np.nan)
        laid[row, column] = np.asarray(values, dtype=float)
        return np.where(eligible, np.take_along_axis(laid, market.last_bar, axis=0), np.nan)

    exits = None
    if "exit_date" in predictions and predictions["exit_date"].notna().any():
        exit_row = grid.dates.get_indexer(predictions["exit_date"])
        prices = (standing(predictions[name]) for name in EXIT_COLUMNS[1:] if name in predictions)
        exits = Exits(standing(np.where(exit_row < 0, np.nan, exit_row)), *prices)
    probability, up_rate = standing(predictions["probability"]), standing(predictions["up_rate"])
    return Signals(probability, up_rate, predicted, admitted, eligible, exits)
