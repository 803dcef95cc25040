"""Permutation importance (Breiman, 2001): the AUC that a fitted classifier loses when features are shuffled."""

from collections.abc import Sequence
from typing import Any

import numpy as np
import pandas as pd
from sklearn.ensemble import RandomForestClassifier
from sklearn.neighbors import KNeighborsClassifier
from sklearn.svm import SVC

from nextbar.models.fold_data import FoldArrays, sample
from nextbar.models.scores import auc, raw_scores
from nextbar.models.training import out_of_bag_error

IMPORTANCE_ROWS, MARGIN_ROWS = 5_000, 10_000
# Rows scored in a fold, over all the shuffled copies: more features get fewer rows each, and take no longer.
ROW_BUDGET, FEWEST_ROWS = 120_000, 500
# With many features, single importances are noisy, so the groups' importances get more rows.
GROUP_ROWS_A_FEATURE, MOST_GROUP_ROWS = 120, 15_000
SLOW_PREDICTOR_SHARE = 0.1


def permutation_importance(classifier: Any, fold: FoldArrays, seed: int) -> np.ndarray:
    """The AUC that the fold's test rows lose when each feature is shuffled."""
    count = fold.test.shape[1]
    most = int(np.clip(ROW_BUDGET // (count + 1), FEWEST_ROWS, IMPORTANCE_ROWS))
    return _auc_lost(classifier, fold, [[column] for column in range(count)], most, seed)


def group_importance(classifier: Any, fold: FoldArrays, seed: int) -> pd.Series | None:
    """By group: the AUC lost when all its features are shuffled together. None if there is only one group."""
    # The columns after the features' own are the regimes.
    groups = pd.Series(fold.groups).reindex(range(fold.test.shape[1]), fill_value="regimes")
    columns = groups.groupby(groups, sort=False).indices
    if len(columns) < 2:
        return None
    most = int(np.clip(GROUP_ROWS_A_FEATURE * len(groups), IMPORTANCE_ROWS // 2, MOST_GROUP_ROWS))
    return pd.Series(_auc_lost(classifier, fold, list(columns.values()), most, seed), list(columns))


def mean_by_group(by_fold: Sequence[pd.Series | None]) -> pd.DataFrame:
    """Group, importance and its standard error over folds; most important first. Empty if none was measured."""
    folds = pd.DataFrame([one for one in by_fold if one is not None])
    table = pd.DataFrame({"group": folds.columns, "importance": folds.mean(), "error": folds.sem()})
    return table.sort_values("importance", ascending=False, kind="stable", ignore_index=True)


def _auc_lost(classifier: Any, fold: FoldArrays, shuffled: Sequence[Any], most: int, seed: int) -> np.ndarray:
    """The AUC lost by shuffling each set of columns in `shuffled`, on at most `most` test rows."""
    if isinstance(classifier, SVC | KNeighborsClassifier):
        most = max(int(SLOW_PREDICTOR_SHARE * most), FEWEST_ROWS // 2)
    known = np.flatnonzero(~np.isnan(fold.test_labels))
    rows = known[sample(len(known), most, seed)]
    features, labels = fold.read_test(rows), fold.test_labels[rows]
    mixed = features[np.random.default_rng(seed).permutation(len(rows))]
    # One call for all copies: a forest's fixed cost per call exceeds its cost for this many rows.
    copies = np.tile(features, (len(shuffled) + 1, 1, 1))
    for copy, columns in zip(copies[1:], shuffled, strict=True):
        copy[:, columns] = mixed[:, columns]
    scores = raw_scores(classifier, copies.reshape(-1, features.shape[1])).reshape(len(copies), -1)
    before, *after = (auc(labels, one) for one in scores)
    return before - np.array(after)


def fit_facts(classifier: Any, features: np.ndarray, labels: np.ndarray, seed: int) -> dict[str, float]:
    """Figures that only some kinds of model have, from the rows that it was fitted on."""
    if isinstance(classifier, RandomForestClassifier) and classifier.bootstrap:
        return {"out_of_bag_error": out_of_bag_error(classifier, features, labels, seed)}
    if isinstance(classifier, SVC):
        return {"support_vector_share": len(classifier.support_) / len(labels)}
    last_step = classifier[-1] if hasattr(classifier, "steps") else classifier
    if getattr(last_step, "loss", "") in ("hinge", "squared_hinge"):
        rows = sample(len(labels), MARGIN_ROWS, seed)
        margins = (2 * labels[rows] - 1) * raw_scores(classifier, features[rows])
        return {"support_vector_share": float((margins <= 1).mean())}
    return {}
