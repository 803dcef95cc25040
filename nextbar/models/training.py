"""Which of a fold's rows a model is fitted on, and how their weights reach it."""

from typing import Any

import numpy as np
from sklearn.ensemble import RandomForestClassifier
from sklearn.pipeline import Pipeline
from sklearn.utils.validation import has_fit_parameter

from nextbar.models.forests import grow
from nextbar.models.model import Model, Shape
from nextbar.models.preparation import sample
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
