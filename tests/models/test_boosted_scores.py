import numpy as np
import pytest
from sklearn.ensemble import HistGradientBoostingClassifier

from nextbar.models.boosted_scores import FEWEST_ROWS, boosted_scores
from nextbar.models.scores import raw_scores


def fitted(**params):
    """Column 1 has neighbouring float32 values, so its thresholds lie between two of them."""
    rng = np.random.default_rng(0)
    features = rng.normal(size=(20_000, 5)).astype(np.float32)
    steps = rng.integers(6, size=len(features))
    features[:, 1] = 1 + steps * np.finfo(np.float32).eps
    features[:, 2] = rng.integers(4, size=len(features))
    labels = features[:, 0] * features[:, 3] + steps % 2 + features[:, 2] % 2 + rng.normal(size=len(features)) > 1
    settings = {"max_iter": 55, "max_depth": 5, "early_stopping": False, "random_state": 0} | params
    return HistGradientBoostingClassifier(**settings).fit(features[:3000], labels[:3000]), features


def rows_scored_by(estimator, monkeypatch):
    counts, own = [], estimator.decision_function
    monkeypatch.setattr(estimator, "decision_function", lambda rows: counts.append(len(rows)) or own(rows))
    return counts


@pytest.mark.parametrize("params", [{}, {"max_depth": 1}, {"max_depth": 8}, {"min_samples_leaf": 2000}])
def test_the_scores_are_exactly_scikit_learns_without_its_walk(params, monkeypatch):
    estimator, features = fitted(**params)
    expected, counts = estimator.decision_function(features), rows_scored_by(estimator, monkeypatch)
    assert np.array_equal(raw_scores(estimator, features), expected)
    assert sum(counts) < FEWEST_ROWS


@pytest.mark.parametrize("params", [{"max_depth": None, "min_samples_leaf": 2}, {"categorical_features": [2]}])
def test_deep_trees_and_categories_are_left_to_scikit_learn(params):
    estimator, features = fitted(**params)
    assert np.array_equal(boosted_scores(estimator, features), estimator.decision_function(features))


def test_missing_values_and_double_precision_are_left_to_scikit_learn():
    estimator, features = fitted()
    doubles = features.astype(float)
    doubles[1000:, 1] += 0.6 * np.finfo(np.float32).eps
    features[1000::3, 0] = np.nan
    for rows in (doubles, features):
        assert np.array_equal(boosted_scores(estimator, rows), estimator.decision_function(rows))


def test_a_scikit_learn_that_scores_another_way_is_followed(monkeypatch):
    estimator, features = fitted()
    monkeypatch.setattr(estimator, "decision_function", lambda rows: rows[:, 0])
    assert np.array_equal(boosted_scores(estimator, features), features[:, 0])
