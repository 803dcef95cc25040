"""The classifier behind `ensemble`. Registered models pickle this class, so it keeps its name and place."""

from collections.abc import Sequence
from typing import Any, Self

import numpy as np
from sklearn.base import BaseEstimator, ClassifierMixin
from sklearn.pipeline import Pipeline

from nextbar.models.calibration import ScoreScaler
from nextbar.models.scores import raw_scores


def estimators_in(estimator: Any) -> list[Any]:
    """The members of a blend and the steps of a pipeline, or else the estimator itself."""
    if isinstance(estimator, Blend):
        return [part for member, _ in estimator.members for part in estimators_in(member)]
    if isinstance(estimator, Pipeline):
        return [part for _, step in estimator.steps for part in estimators_in(step)]
    return [estimator]


class Blend(ClassifierMixin, BaseEstimator):
    """Averages the scores of fitted estimators. Each of `members` is an estimator and the scaler of its scores."""

    classes_ = np.array([0, 1])

    def __init__(self, members: Sequence[tuple[Any, ScoreScaler]] = ()) -> None:
        self.members = members

    def __sklearn_is_fitted__(self) -> bool:
        return True

    def fit(self, features: np.ndarray, labels: np.ndarray) -> Self:
        """Do nothing: the members are already fitted, but a scikit-learn pipeline requires this method."""
        return self

    def decision_function(self, features: np.ndarray) -> np.ndarray:
        return np.asarray(np.mean([scaler(raw_scores(one, features)) for one, scaler in self.members], axis=0))
