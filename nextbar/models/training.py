"""Which of a fold's rows a model is fitted on, and how their weights reach it."""

from typing import Any

import numpy as np
from sklearn.ensemble import RandomForestClassifier
from sklearn.pipeline import Pipeline
from sklearn.utils.validation import has_fit_parameter

from nextbar.models.catalogue import ROWS_PER_TREE
from nextbar.models.fold_data import sample
from nextbar.models.model import Model, Shape
from nextbar.models.weights import draw_by_weight


def choose_rows(
    model: Model, count: int, weights: np.ndarray | None, most: int, seed: int
) -> tuple[np.ndarray | slice, np.ndarray | None]:
    """At most `most` of `count` positions, and the weights that are left for the classifier to apply."""
    if weights is not None and model.draws_by_weight:
        return draw_by_weight(weights, min(count, most), seed), None
    rows = sample(count, most, seed)
    return rows, None if weights is None else weights[rows]


def takes_weights(model: Model) -> bool:
    return model.is_ensemble or _weight_parameter(model.classifier(model.grid[0], Shape(100, 10, 0))) is not None


def _weight_parameter(classifier: Any) -> str | None:
    if isinstance(classifier, Pipeline):
        name, last = classifier.steps[-1]
        return (inner := _weight_parameter(last)) and f"{name}__{inner}"
    return "sample_weight" if has_fit_parameter(classifier, "sample_weight") else None


def train(
    model: Model, classifier: Any, features: np.ndarray, labels: np.ndarray, weights: np.ndarray | None, seed: int
) -> None:
    """Fit the classifier, with the weights if it takes them."""
    if type(classifier) is RandomForestClassifier:
        grow(classifier, features, labels, seed, weights)
        return
    # Copies, since a classifier may write to what it is given. Features are large, and ours never do.
    weighting = {name: weights.copy()} if weights is not None and (name := _weight_parameter(classifier)) else {}
    classifier.fit(features.copy() if model.is_users else features, labels.copy(), **weighting)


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
