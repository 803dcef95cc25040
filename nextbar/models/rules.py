"""One-line rules: a feature used as the score, as in `rule:momentum` or `rule:-column:pe`.

Registered models pickle `NormalScores` and `SignedScore`, so both keep their names and places.
"""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, replace
from typing import Any, Self

import numpy as np
from scipy.special import ndtri
from sklearn.base import BaseEstimator, ClassifierMixin, TransformerMixin

from nextbar.errors import InputError, some
from nextbar.features.feature import Feature
from nextbar.features.feature_set import FeatureSet
from nextbar.features.functions import function_feature
from nextbar.study.parsing import keyword
from nextbar.study.settings import Study
from nextbar.study.user_code import RULE_PREFIX

_KNOT_SHARES = np.linspace(0.01, 0.99, 50)
_TAIL_SLOPE = 0.25  # normal scores per e-fold of distance from the median, past the outer knots
_LARGEST = float(np.finfo(np.float32).max)


def rule_name(feature: str, sign: int) -> str:
    return f"rule:{'-' * (sign < 0)}{feature}"


@dataclass(frozen=True)
class Rule:
    """A feature, and whether its higher values (`sign` 1) or its lower values (−1) predict the label 1."""

    feature: Feature
    sign: int

    @classmethod
    def of(
        cls,
        setting: str,
        study: Study,
        inputs: Sequence[Feature] = (),
        sources: Mapping[str, bytes] | None = None,
        function: Callable[..., Any] | None = None,
    ) -> Self:
        """The rule that `setting` names. Its feature is `function`, or one of the study's `inputs`, or any other."""
        prefix = RULE_PREFIX.match(setting)
        assert prefix is not None
        sign, name = -1 if prefix["minus"] else 1, setting[prefix.end() :].strip()
        if function:
            return cls(function_feature(name, function), sign)
        found = [one for one in inputs if one.name == name and (one.function or one.setting)]
        try:
            found = found or [*FeatureSet.of([keyword(name)], study.timeline, sources=sources, exact=True).features]
        except InputError as error:
            raise InputError(f"In {setting}: {error}") from error
        if len(found) > 1:
            names = some([one.name for one in found])
            raise InputError(f"{setting} names a group of features, and a rule takes one. Choose among {names}.")
        if found[0].is_category:
            raise InputError(f"{setting} names categories, which have no order. Give a rule a numeric feature.")
        return cls(found[0], sign)

    @property
    def name(self) -> str:
        return rule_name(self.feature.name, self.sign)

    @property
    def setting(self) -> str:
        return rule_name(self.feature.key, self.sign)

    def among(self, inputs: FeatureSet) -> FeatureSet:
        """The rule's feature alone, with the `lag_context` of the study's `inputs`."""
        # Without a group, a feature that the bars cannot support is refused by name and never just left out.
        return FeatureSet((replace(self.feature, group=""),), inputs.lag_context, (self.feature.key,))


class NormalScores(TransformerMixin, BaseEstimator):
    """A strictly increasing map that makes the training values about standard normal. A missing value becomes 0.

    Fifty quantiles of the training values map to Φ⁻¹(their mid-rank), as in van der Waerden's scores. Between and
    beyond them the map is linear in asinh((x − median) / median distance from the median). So an outlier cannot crowd
    the other values into a tie, and values outside the training range keep their order.
    """

    def fit(self, values: np.ndarray, labels: None = None) -> Self:
        known = np.sort(values[np.isfinite(values)].astype(float))
        known = known if len(known) else np.zeros(1)
        self.median_ = float(np.median(known))
        distances = np.abs(known - self.median_)
        self.unit_ = float(np.median(distances[distances > 0])) if distances.any() else abs(self.median_) or 1.0
        knots = np.unique(np.quantile(known, _KNOT_SHARES, method="nearest"))
        self.knots_ = self._compressed(knots)
        self.scores_ = ndtri((known.searchsorted(knots) + known.searchsorted(knots, "right")) / (2 * len(known)))
        return self

    def transform(self, values: np.ndarray) -> np.ndarray:
        compressed = self._compressed(values)
        beyond = compressed - np.clip(compressed, self.knots_[0], self.knots_[-1])
        return np.nan_to_num(np.interp(compressed, self.knots_, self.scores_) + _TAIL_SLOPE * beyond, copy=False)

    def _compressed(self, values: np.ndarray) -> np.ndarray:
        return np.arcsinh((np.clip(values.astype(float), -_LARGEST, _LARGEST) - self.median_) / self.unit_)


class SignedScore(ClassifierMixin, BaseEstimator):
    """The classifier behind a rule: its only column, times `sign`. It has nothing to learn."""

    classes_ = np.array([0, 1])

    def __init__(self, sign: int = 1) -> None:
        self.sign = sign

    def __sklearn_is_fitted__(self) -> bool:
        return True

    def fit(self, features: np.ndarray, labels: np.ndarray) -> Self:
        return self

    def decision_function(self, features: np.ndarray) -> np.ndarray:
        return self.sign * features[:, 0]
