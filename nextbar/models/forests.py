"""Grows a forest of bounded trees on many rows, and measures its out-of-bag error."""

import numpy as np
from sklearn.ensemble import RandomForestClassifier

from nextbar.models.catalogue import ROWS_PER_TREE
from nextbar.models.preparation import sample

POOL_ROWS, TREES_PER_POOL, OUT_OF_BAG_ROWS = 4 * ROWS_PER_TREE, 5, 10_000


def _pools(forest: RandomForestClassifier, rows: int, seed: int) -> list[np.ndarray]:
    """The rows that each few trees draw from, or none if all draw from every row."""
    if forest.max_samples != ROWS_PER_TREE or forest.oob_score or rows <= POOL_ROWS:
        return []
    rng = np.random.default_rng(seed)
    return [np.sort(rng.choice(rows, POOL_ROWS, replace=False)) for _ in range(0, forest.n_estimators, TREES_PER_POOL)]


def grow(
    forest: RandomForestClassifier,
    features: np.ndarray,
    labels: np.ndarray,
    seed: int,
    weights: np.ndarray | None = None,
) -> None:
    """scikit-learn passes over all rows for each tree, however few it draws. Small random pools halve the time."""
    trees, pools = forest.n_estimators, _pools(forest, len(labels), seed)
    if not pools:
        forest.fit(features, labels, weights)
    for number, pool in enumerate(pools, 1):
        forest.set_params(warm_start=number > 1, n_estimators=min(number * TREES_PER_POOL, trees))
        forest.fit(features[pool], labels[pool], None if weights is None else weights[pool])


def out_of_bag_error(forest: RandomForestClassifier, features: np.ndarray, labels: np.ndarray, seed: int) -> float:
    """As scikit-learn's `oob_score`, on a sample: with bounded trees nearly every row is out of every bag."""
    rows = np.arange(len(labels))[sample(len(labels), OUT_OF_BAG_ROWS, seed)]
    sampled, pools = features[rows], _pools(forest, len(labels), seed)
    votes, voters = np.zeros(len(rows)), np.zeros(len(rows))
    for number, (tree, bag) in enumerate(zip(forest.estimators_, forest.estimators_samples_, strict=True)):
        unseen = ~np.isin(rows, pools[number // TREES_PER_POOL][bag] if pools else bag, kind="table")
        votes += unseen * tree.predict_proba(sampled)[:, 1]
        voters += unseen
    return float(((votes > voters / 2) != labels[rows])[voters > 0].mean())
