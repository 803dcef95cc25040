"""What a fitted classifier relies on."""

from typing import Any

import numpy as np
from sklearn.ensemble import RandomForestClassifier
from sklearn.neighbors import KNeighborsClassifier
from sklearn.svm import SVC

from nextbar.models.forests import out_of_bag_error
from nextbar.models.preparation import Prepared, sample
from nextbar.models.scores import auc, raw_scores

IMPORTANCE_ROWS, SLOW_PREDICTOR_ROWS, MARGIN_ROWS = 5_000, 500, 10_000


def permutation_importance(classifier: Any, fold: Prepared, seed: int) -> np.ndarray:
    """The AUC that the fold's test rows lose when each feature is shuffled."""
    most = SLOW_PREDICTOR_ROWS if isinstance(classifier, SVC | KNeighborsClassifier) else IMPORTANCE_ROWS
    known = np.flatnonzero(~np.isnan(fold.test_labels))
    rows = known[sample(len(known), most, seed)]
    features, labels = fold.test[rows], fold.test_labels[rows]
    order = np.random.default_rng(seed).permutation(len(rows))
    # One call for all features: a forest's fixed cost per call exceeds its cost for this many rows.
    copies = np.tile(features, (features.shape[1] + 1, 1, 1))
    for column in range(features.shape[1]):
        copies[column + 1, :, column] = features[order, column]
    scores = raw_scores(classifier, copies.reshape(-1, features.shape[1])).reshape(len(copies), -1)
    intact, *shuffled = (auc(labels, one) for one in scores)
    return intact - np.array(shuffled)


def fit_facts(classifier: Any, features: np.ndarray, labels: np.ndarray, seed: int) -> dict[str, float]:
    """Figures that only some kinds of model have, from the rows that it was fitted on."""
    if isinstance(classifier, RandomForestClassifier) and classifier.bootstrap:
        return {"out_of_bag_error": out_of_bag_error(classifier, features, labels, seed)}
    if isinstance(classifier, SVC):
        return {"support_vector_share": len(classifier.support_) / len(labels)}
    if getattr(classifier[-1] if hasattr(classifier, "steps") else classifier, "loss", "") in (
        "hinge",
        "squared_hinge",
    ):
        rows = sample(len(labels), MARGIN_ROWS, seed)
        margins = (2 * labels[rows] - 1) * raw_scores(classifier, features[rows])
        return {"support_vector_share": float((margins <= 1).mean())}
    return {}
