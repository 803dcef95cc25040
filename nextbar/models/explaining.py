"""Why a model gave a symbol its probability."""

from dataclasses import dataclass

import numpy as np
import pandas as pd

from nextbar.data.market import MarketData
from nextbar.models.forecaster import Forecaster

MAIN_FEATURES = 3


@dataclass(frozen=True)
class Reason:
    feature: str
    value: float | None
    usual: float | None  # its median over all symbols in the last year
    effect: float  # the probability, less what it would be with this one feature at its usual value


def main_features(forecaster: Forecaster, data: MarketData) -> dict[str, list[Reason]]:
    """By symbol, for the last date of screened data: the features that move its probability most, largest first."""
    matrix = forecaster.features.compute(data)
    keys = data.prices[["date", "symbol"]].take(matrix.rows)
    last = keys["date"].iloc[-1]
    today, year = (int(keys["date"].searchsorted(day)) for day in (last, last - pd.Timedelta(days=365)))
    rows, usual = matrix.take(slice(today, None)), pd.DataFrame(matrix.take(slice(year, None))).median().to_numpy()

    # One call for all features: a model's fixed cost per call exceeds its cost for this many rows.
    copies = np.tile(rows, (len(usual) + 1, 1, 1))
    for column, value in enumerate(usual):
        copies[column + 1, :, column] = value
    probabilities = forecaster.probabilities(copies.reshape(-1, len(usual))).reshape(len(copies), -1)
    effects = (probabilities[0] - probabilities[1:]).T
    return {
        symbol: [
            Reason(matrix.names[column], _finite(values[column]), _finite(usual[column]), float(own[column]))
            for column in np.argsort(-np.abs(own), kind="stable")[:MAIN_FEATURES]
            if abs(own[column]) > 1e-12
        ]
        for symbol, values, own in zip(keys["symbol"].iloc[today:], rows, effects, strict=True)
    }


def _finite(value: float) -> float | None:
    return float(value) if np.isfinite(value) else None
