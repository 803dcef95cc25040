"""SVMs for many more rows than features. Stored models name this module, so it keeps its name."""

from typing import Self

import numpy as np
from sklearn.kernel_approximation import Nystroem
from sklearn.metrics.pairwise import pairwise_kernels
from sklearn.pipeline import Pipeline
from sklearn.svm import LinearSVC

_MOST_STEPS, _ROWS_AT_ONCE = 30, 8192
_KERNEL_ROWS = 4096
_USUAL = {"penalty": "l2", "loss": "squared_hinge", "fit_intercept": True, "intercept_scaling": 1, "class_weight": None}


class NewtonSVC(LinearSVC):
    """Finds `LinearSVC`'s optimum by Newton's method (Mangasarian, 2002), several times as fast as liblinear.

    It minimises |w|² / 2 + C Σ weight × max(0, 1 − y w·x)², where x ends with a 1 for the intercept. Given the rows
    inside the margin, that is a ridge regression on y. It is solved again until those rows stay the same.
    liblinear takes over if they never do, and for any other loss, penalty or intercept.
    """

    def fit(self, features: np.ndarray, labels: np.ndarray, sample_weight: np.ndarray | None = None) -> Self:
        classes = np.unique(labels)
        if len(classes) == 2 and all(getattr(self, name) == value for name, value in _USUAL.items()):
            weights = 2 * self.C * (np.ones(len(labels)) if sample_weight is None else sample_weight)
            if (found := _minimise(features, np.where(labels == classes[1], 1.0, -1.0), weights)) is not None:
                self.coef_, self.intercept_ = found[None, :-1], found[-1:]
                self.classes_, self.n_features_in_ = classes, features.shape[1]
                return self
        super().fit(features, labels, sample_weight)
        return self


class NystroemSVC(Pipeline):
    """A `Nystroem` map and then a linear SVM. It scores a row without mapping it, which takes half the time.

    The score is K N' w + b, where K holds the kernel's values and N is the map's matrix. So N' w is worked out first.
    """

    def decision_function(self, features: np.ndarray) -> np.ndarray:
        mapping, svm = self[0], self[-1]
        slopes, scores = mapping.normalization_.T @ svm.coef_.ravel(), np.empty(len(features))
        for start in range(0, len(features), _KERNEL_ROWS):
            rows = slice(start, start + _KERNEL_ROWS)
            scores[rows] = _kernel(mapping, features[rows]) @ slopes
        return scores + svm.intercept_


def _kernel(mapping: Nystroem, features: np.ndarray) -> np.ndarray:
    """Rows × the map's components. The usual kernel, RBF, takes under half of scikit-learn's time this way."""
    if mapping.kernel != "rbf" or mapping.gamma is None:
        shape = {name: value for name in ("gamma", "degree", "coef0") if (value := getattr(mapping, name)) is not None}
        return pairwise_kernels(features, mapping.components_, mapping.kernel, filter_params=True, **shape)
    # |x − c|² = |x|² − 2 x·c + |c|², as one product. Its terms cancel, so it needs double precision.
    rows, centres = features.astype(float), mapping.components_.astype(float)
    rows = np.column_stack([rows, np.einsum("ij,ij->i", rows, rows), np.ones(len(rows))])
    centres = np.column_stack([-2 * centres, np.ones(len(centres)), (centres**2).sum(axis=1)])
    return np.exp(rows @ (-mapping.gamma * centres.T), dtype=np.result_type(features, np.float32), casting="same_kind")


def _minimise(features: np.ndarray, signs: np.ndarray, weights: np.ndarray) -> np.ndarray | None:
    width = features.shape[1] + 1
    # Z'WZ over the rows inside the margin, where Z is the features, a 1 and the sign. Later steps change few rows.
    sums = np.zeros((width + 1, width + 1))
    was_inside, is_inside = np.zeros(len(signs), bool), np.ones(len(signs), bool)
    for _ in range(_MOST_STEPS):
        changed = np.flatnonzero(is_inside != was_inside)
        for start in range(0, len(changed), _ROWS_AT_ONCE):
            rows = changed[start : start + _ROWS_AT_ONCE]
            terms = np.column_stack([features[rows], np.ones(len(rows)), signs[rows]])
            sums += terms.T @ (terms * np.where(is_inside[rows], weights[rows], -weights[rows])[:, None])
        found = np.linalg.solve(sums[:width, :width] + np.eye(width), sums[:width, width])
        scores = features @ found[:-1].astype(features.dtype) + found[-1]
        was_inside, is_inside = is_inside, signs * scores < 1
        if (is_inside == was_inside).all():
            return found
    return None
