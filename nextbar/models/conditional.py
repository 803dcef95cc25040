"""The classifier behind `conditional_ridge`. Registered models pickle this class, so it keeps its name and place."""

from numbers import Real
from typing import Any, ClassVar, Self

import numpy as np
from sklearn.base import BaseEstimator, ClassifierMixin
from sklearn.utils._param_validation import Interval

# In standard deviations. A crash lies far outside the training rows, where a straight line is no guide.
WIDEST_STATE = 2.0
# A fit's time grows with the square of the number of slopes.
MOST_SLOPES = 2_000
_VALUES_AT_ONCE = 4_000_000


class ConditionalRidge(ClassifierMixin, BaseEstimator):
    """A linear classifier whose slopes move with the state of the market.

    score = sum over features j of x_j (b_j + sum over states k of c_jk s_k). The states s are the columns at the
    positions `states`, clipped at ±2 and multiplied by `state_scale`. The features x are the other columns and a
    constant. All columns must be standardised.

    b and c minimise sum(weight (y − score)²) + alpha (|b|² + |c|²), with y = ±1 and no penalty on the intercept. So a
    `state_scale` of 0.5 penalises a change of slope four times as much as a slope. The result is that of
    scikit-learn's RidgeClassifier on all the products, which for a million rows would take over a gigabyte.
    """

    classes_ = np.array([0, 1])
    _parameter_constraints: ClassVar[dict[str, Any]] = {
        "alpha": [Interval(Real, 0, None, closed="neither")],
        "state_scale": [Interval(Real, 0, None, closed="left")],
    }

    def __init__(self, states: tuple[int, ...] = (), alpha: float = 1.0, state_scale: float = 0.5) -> None:
        self.states, self.alpha, self.state_scale = states, alpha, state_scale

    def fit(self, features: np.ndarray, labels: np.ndarray, sample_weight: np.ndarray | None = None) -> Self:
        width = (len(self.states) + 1) * (features.shape[1] - len(self.states) + 1)
        if width > MOST_SLOPES:
            raise ValueError(
                f"{features.shape[1]:,} features, {len(self.states)} of them the market's state, need {width:,} "
                f"slopes, and the limit is {MOST_SLOPES:,}. Use fewer features, or leave this model out."
            )
        roots = np.ones(len(labels)) if sample_weight is None else np.sqrt(sample_weight)
        targets, rows = (2.0 * labels - 1) * roots, _VALUES_AT_ONCE // width
        squares, with_target = self.alpha * np.eye(width), np.zeros(width)
        squares[0, 0] = 0
        for part in (slice(start, start + rows) for start in range(0, len(labels), rows)):
            states, others = self._split(features[part])
            states *= roots[part, None]
            products = (states[:, :, None] * others[:, None, :]).reshape(-1, width)
            squares += products.T @ products
            with_target += targets[part].astype(products.dtype) @ products
        self.slopes_ = np.linalg.solve(squares, with_target).reshape(len(self.states) + 1, -1)
        return self

    def decision_function(self, features: np.ndarray) -> np.ndarray:
        states, others = self._split(features)
        return np.asarray(((others @ self.slopes_.T) * states).sum(axis=1))

    def _split(self, features: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """The states and the other features, each led by a column of ones."""
        columns, ones = list(self.states), np.ones((len(features), 1), np.float32)
        states = self.state_scale * features[:, columns].clip(-WIDEST_STATE, WIDEST_STATE)
        return np.hstack([ones, states]), np.hstack([ones, np.delete(features, columns, axis=1)])
