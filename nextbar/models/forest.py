"""A random forest (Breiman, 2001) that splits on binned features. Stored models name this module, so it keeps its name.

scikit-learn's forest sorts the rows at every node. Counting them into bins, a whole level at once, is several times
as fast. Trees are stored as `complete_trees` describes.
"""

import math
from collections.abc import Iterable, Iterator, Mapping
from typing import Any, Self

import numpy as np
from sklearn.base import BaseEstimator, ClassifierMixin

from nextbar.models.complete_trees import DEEPEST, leaves_reached
from nextbar.models.fold_data import row_slices, sample

BINS = 64
OUT_OF_BAG_ROWS = 10_000
_EDGE_ROWS = 20_000
_TREES_AT_ONCE = 4


class BinnedForest(ClassifierMixin, BaseEstimator):
    """For labels of 0 and 1. The parameters mean what they do in `RandomForestClassifier`, with Gini's criterion."""

    def __init__(
        self,
        n_estimators: int = 100,
        max_depth: int = 6,
        min_samples_leaf: int = 1,
        max_features: int | float | str | None = "sqrt",
        max_samples: int = 10_000,
        random_state: int | None = None,
    ) -> None:
        self.n_estimators, self.max_depth, self.min_samples_leaf = n_estimators, max_depth, min_samples_leaf
        self.max_features, self.max_samples, self.random_state = max_features, max_samples, random_state

    @classmethod
    def takes(cls, params: Mapping[str, Any]) -> bool:
        """Whether it can stand in for a `RandomForestClassifier` with these parameters."""
        counts = [params.get(name) for name in ("n_estimators", "max_depth", "min_samples_leaf")]
        is_counted = all(type(count) is int and count > 0 for count in counts)
        return params.keys() <= cls().get_params().keys() and is_counted and params["max_depth"] <= DEEPEST

    def fit(self, features: np.ndarray, labels: np.ndarray, sample_weight: np.ndarray | None = None) -> Self:
        """As in scikit-learn, a row's weight is its chance of being drawn for a tree."""
        rng, (count, width) = np.random.default_rng(self.random_state), features.shape
        self.classes_, self.n_features_in_, seed = np.arange(2), width, int(rng.integers(2**32))
        self.edges_ = _edges(features[sample(count, _EDGE_ROWS, seed)])
        bins = np.empty((count, width), np.uint8)
        for part in row_slices(count):
            bins[part] = self._bins(features[part]).T
        bags = _draw(count, (self.n_estimators, self.max_samples), sample_weight, rng)
        batches = (bags[first : first + _TREES_AT_ONCE] for first in range(0, len(bags), _TREES_AT_ONCE))
        grown = [self._grow(bins.take(batch.ravel(), axis=0), labels.take(batch), rng) for batch in batches]
        self.features_, self.last_bins_, gains, self.up_rates_ = map(np.concatenate, zip(*grown, strict=True))

        shares = gains / np.maximum(gains.sum(axis=1, keepdims=True), 1e-12)
        self.feature_importances_ = np.bincount(self.features_.ravel(), shares.ravel(), width) / (shares.sum() or 1)
        rows = np.arange(count)[sample(count, OUT_OF_BAG_ROWS, seed)]
        self.out_of_bag_error_ = out_of_bag_error(self._votes(features[rows]), bags, rows, labels)
        return self

    def predict_proba(self, features: np.ndarray) -> np.ndarray:
        up = np.zeros(len(features))
        for part in row_slices(len(features)):
            for vote in self._votes(features[part]):
                up[part] += vote
        up /= self.n_estimators
        return np.column_stack([1 - up, up])

    def predict(self, features: np.ndarray) -> np.ndarray:
        return self.predict_proba(features).argmax(axis=1)

    def _bins(self, features: np.ndarray) -> np.ndarray:
        """Features × rows: how many of the feature's edges lie below the value."""
        bins = np.empty(features.shape[::-1], np.uint8)
        for own, values, edges in zip(bins, np.ascontiguousarray(features.T, np.float32), self.edges_, strict=True):
            np.add.reduce((values > edges[:, None]).view(np.uint8), out=own)
        return bins

    def _votes(self, features: np.ndarray) -> Iterator[np.ndarray]:
        """Each tree's up rate for each row."""
        return map(np.take, self.up_rates_, leaves_reached(features, self.edges_, self.features_, self.last_bins_))

    def _grow(self, bins: np.ndarray, labels: np.ndarray, rng: np.random.Generator) -> tuple[np.ndarray, ...]:
        """Grow a tree on each row of `labels`, whose rows of `bins` follow one another.

        Returns, by tree, each node's feature, last bin on the left and fall in impurity, and each leaf's up rate.
        """
        (trees, size), width = labels.shape, bins.shape[1]
        # Nodes are numbered across the trees, with the tree as the lowest digit.
        node, is_up, row_start = np.arange(trees).repeat(size), labels.ravel().astype(int), np.arange(len(bins)) * width
        levels = []
        for depth in range(self.max_depth):
            nodes = np.arange(trees << depth)
            tried = rng.random((width, len(nodes))).argsort(axis=0)[: _features_a_split(self.max_features, width)]
            first_cell, cells = (is_up * len(nodes) + node) * BINS, 2 * len(nodes) * BINS
            counts = [np.bincount(first_cell + bins.take(row_start + one.take(node)), minlength=cells) for one in tried]
            gains = _gains(np.reshape(counts, (len(tried), 2, len(nodes), BINS)), self.min_samples_leaf)
            place, last_bin = np.divmod(gains.transpose(1, 0, 2).reshape(len(nodes), -1).argmax(axis=1), BINS)
            feature, gain = tried[place, nodes], gains[place, nodes, last_bin]
            last_bin = np.where(gain > 0, last_bin, BINS).astype(np.uint8)
            node += len(nodes) * (bins.take(row_start + feature.take(node)) > last_bin.take(node))
            levels.append((feature, last_bin, gain))
        ups, rows = (np.bincount(node, weights, trees << self.max_depth) for weights in (is_up, None))
        by_node = (*map(np.concatenate, zip(*levels, strict=True)), ups / np.maximum(rows, 1))
        return tuple(values.reshape(-1, trees).T for values in by_node)


def _gains(counts: np.ndarray, smallest_leaf: int) -> np.ndarray:
    """The fall in Gini impurity × rows for a split after each bin. `counts` is features × (down, up) × nodes × bins."""
    totals = counts.cumsum(axis=-1, dtype=float)
    left_ups, left = totals[:, 1], totals[:, 0] + totals[:, 1]
    ups, rows = left_ups[..., -1:], left[..., -1:]
    right = rows - left
    is_allowed = np.minimum(left, right) >= smallest_leaf
    return 2 * is_allowed * (left_ups * rows - ups * left) ** 2 / np.maximum(left * right * rows, 1)


def _edges(features: np.ndarray) -> list[np.ndarray]:
    """Each feature's quantiles. A feature with few values gets a bin for each, however rare."""
    edges = []
    for values in np.sort(np.ascontiguousarray(features.T, np.float32)):
        distinct, quantiles = np.unique(values), values[np.arange(1, BINS) * len(values) // BINS]
        edges.append(distinct[:-1] if len(distinct) <= BINS else np.unique(quantiles))
    return edges


def _draw(count: int, shape: tuple[int, int], weights: np.ndarray | None, rng: np.random.Generator) -> np.ndarray:
    """Trees × positions, drawn with replacement. Sorted, so that memory is read in order."""
    shares = np.sort(rng.random(shape))
    if weights is None:
        return (shares * count).astype(int)
    edges = np.cumsum(weights, dtype=float)
    return edges.searchsorted(shares * edges[-1], "right")


def _features_a_split(setting: int | float | str | None, width: int) -> int:
    if isinstance(setting, str):
        return max(int({"sqrt": math.sqrt, "log2": math.log2}[setting](width)), 1)
    return max(int(setting * width), 1) if isinstance(setting, float) else setting or width


def out_of_bag_error(
    votes: Iterable[np.ndarray], bags: Iterable[np.ndarray], rows: np.ndarray, labels: np.ndarray
) -> float:
    """The error on `rows`, each judged by the trees that did not draw it. Each tree has `votes` for them, and a bag."""
    total, voters = np.zeros(len(rows)), np.zeros(len(rows))
    for vote, bag in zip(votes, bags, strict=True):
        unseen = ~np.isin(rows, bag, kind="table")
        total += unseen * vote
        voters += unseen
    return float(((total > voters / 2) != labels[rows])[voters > 0].mean())
