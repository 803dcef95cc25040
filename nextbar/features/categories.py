"""Turns category codes into numbers. Registered models pickle this class, so it keeps its name and place."""

from collections.abc import Sequence
from typing import Self

import numpy as np
import pandas as pd
from sklearn.base import BaseEstimator, TransformerMixin

# A category counts as having this many more rows at the overall up rate, so that a rare one says little.
PRIOR_ROWS = 500


class CategoryUpRates(TransformerMixin, BaseEstimator):
    """Target encoding: a category becomes sum(label - mean label) / (its rows + PRIOR_ROWS), over training rows.

    An unseen category gets 0. Unlike one-hot columns, this keeps the matrix's shape when new categories appear.
    """

    def __init__(self, columns: Sequence[int] = ()) -> None:
        self.columns = columns

    def fit(self, features: np.ndarray, labels: np.ndarray) -> Self:
        surprise = pd.Series(labels - labels.mean())
        totals = (surprise.groupby(features[:, column]).agg(["sum", "count"]) for column in self.columns)
        self.effects_ = [
            (one.index.to_numpy(), (one["sum"] / (one["count"] + PRIOR_ROWS)).to_numpy()) for one in totals
        ]
        return self

    def transform(self, features: np.ndarray) -> np.ndarray:
        encoded = features.copy()
        for column, (codes, effects) in zip(self.columns, self.effects_, strict=True):
            encoded[:, column] = np.append(effects, 0)[pd.Index(codes).get_indexer(features[:, column])]
        return encoded
