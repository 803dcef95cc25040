"""Market regimes as extra columns. Registered models pickle this class, so it keeps its name and place."""

from collections.abc import Sequence
from typing import Self

import numpy as np
from sklearn.base import BaseEstimator, TransformerMixin
from sklearn.cluster import DBSCAN, KMeans
from sklearn.neighbors import NearestNeighbors

CLUSTERS, FITTED_ROWS, NEIGHBOURS = 4, 4000, 10
REGIME_NAMES = (*(f"regime_{number}" for number in range(CLUSTERS)), "regime_outlier")
_STATE = ("ewma_volatility", "volatility_21_to_63", "return_21", "market_return_5")


def state_columns(names: Sequence[str]) -> list[int]:
    """The features that describe the market's state, or the first few if the study has none of them."""
    return [names.index(name) for name in _STATE if name in names] or list(range(min(len(names), len(_STATE))))


class Regimes(TransformerMixin, BaseEstimator):
    """Appends one-hot columns for a row's k-means cluster, calmest first, and a flag for DBSCAN outliers."""

    def __init__(self, columns: Sequence[int] = (0,), seed: int = 0) -> None:
        self.columns = columns
        self.seed = seed

    def fit(self, features: np.ndarray, labels: object = None) -> Self:
        rows = np.random.default_rng(self.seed).permutation(len(features))[:FITTED_ROWS]
        state = features[rows][:, self.columns].astype(float)
        centres = KMeans(CLUSTERS, n_init=3, random_state=self.seed).fit(state).cluster_centers_
        self.centres_ = NearestNeighbors(n_neighbors=1).fit(centres[np.argsort(centres[:, 0])])
        reach = NearestNeighbors(n_neighbors=NEIGHBOURS).fit(state).kneighbors(state)[0][:, -1]
        self.radius_ = max(float(np.quantile(reach, 0.9)), 1e-9)
        dense = DBSCAN(eps=self.radius_, min_samples=NEIGHBOURS).fit(state).components_
        self.dense_ = NearestNeighbors(n_neighbors=1).fit(dense)
        return self

    def transform(self, features: np.ndarray) -> np.ndarray:
        state = features[:, self.columns].astype(float)
        cluster = self.centres_.kneighbors(state, return_distance=False)
        outlier = self.dense_.kneighbors(state)[0] > self.radius_
        return np.hstack([features, cluster == np.arange(CLUSTERS), outlier], dtype=features.dtype)
