"""The classifier behind `ensemble`. Registered models pickle this class, so it keeps its name and place."""

from collections.abc import Sequence
from typing import Any, Self

import numpy as np
from sklearn.base import BaseEstimator, ClassifierMixin

from nextbar.models.calibration import ScoreScaler
from nextbar.models.scores import raw_scores


def classifiers_in(classifier: Any) -> list[Any]:
    """The members of a blend, or else the classifier itself."""
    return [one for one, _ in classifier.members] if isinstance(classifier, Blend) else [classifier]


class Blend(ClassifierMixin, BaseEstimator):
    """Averages the scores of fitted classifiers. Each of `members` is a classifier and the scaler of its scores."""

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
