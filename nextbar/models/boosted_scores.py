"""The scores of scikit-learn's histogram boosting for many rows, exactly, and several times as fast.

scikit-learn has no public view of these trees. If the private one changes, its own slower scoring is used.
"""

from collections.abc import Sequence
from contextlib import suppress

import numpy as np
from sklearn.ensemble import HistGradientBoostingClassifier

from nextbar.models.complete_trees import DEEPEST, leaves_reached
from nextbar.models.fold_data import row_slices

FEWEST_ROWS = 5_000  # Below this, copying the trees takes longer than it saves.
_ROWS_COMPARED = 64


def boosted_scores(estimator: HistGradientBoostingClassifier, features: np.ndarray) -> np.ndarray:
    """`estimator.decision_function(features)`."""
    if len(features) >= FEWEST_ROWS and features.dtype == np.float32 and np.isfinite(features).all():
        with suppress(AttributeError, LookupError, TypeError, ValueError):
            trees = [predictor.nodes for (predictor,) in estimator._predictors]
            if all(tree["depth"].max() <= DEEPEST and not tree["is_categorical"].any() for tree in trees):
                scores = _summed(trees, estimator._baseline_prediction.item(), features)
                if np.array_equal(scores[:_ROWS_COMPARED], estimator.decision_function(features[:_ROWS_COMPARED])):
                    return scores
    return np.asarray(estimator.decision_function(features))


def _summed(trees: Sequence[np.ndarray], baseline: float, features: np.ndarray) -> np.ndarray:
    splits, leaf_values = _completed(trees)
    # For a float32, lying above a threshold is the same as lying above the next float32 down from it.
    thresholds = splits["num_threshold"].astype(np.float32)
    thresholds = np.where(thresholds > splits["num_threshold"], np.nextafter(thresholds, -np.inf), thresholds)
    thresholds[splits["is_leaf"] == 1] = np.inf
    edges, positions = [], np.empty(splits.shape, int)
    for feature in range(features.shape[1]):
        nodes = splits["feature_idx"] == feature
        distinct, positions[nodes] = np.unique(thresholds[nodes], return_inverse=True)
        edges.append(distinct)
    scores = np.full(len(features), baseline)
    for rows in row_slices(len(features)):
        leaves = leaves_reached(features[rows], edges, splits["feature_idx"], positions)
        for values in map(np.take, leaf_values, leaves):
            scores[rows] += values
    return scores


def _completed(trees: Sequence[np.ndarray]) -> tuple[np.ndarray, np.ndarray]:
    """Trees × nodes in the order of `complete_trees`, and trees × the leaves' values. An early leaf is repeated."""
    nodes, sizes = np.concatenate(trees), [len(tree) for tree in trees]
    roots = (np.cumsum(sizes) - sizes)[:, None]
    level, levels = roots, []
    for _ in range(max(nodes["depth"].max(), 1)):
        levels.append(own := nodes[level])
        level = np.hstack([np.where(own["is_leaf"], level, roots + own[side]) for side in ("left", "right")])
    return np.hstack(levels), nodes["value"][level]
