"""Permutation importance: its estimate, its intervals, where its rows go, and the ranking that it shows."""

from dataclasses import replace
from functools import cache

import numpy as np
import pandas as pd
import pytest
from sklearn.inspection import permutation_importance as oracle
from sklearn.linear_model import LogisticRegression
from sklearn.metrics import roc_auc_score

from nextbar.data.simulated import simulate_market
from nextbar.models import importance
from nextbar.models.importance import group_importance, importance_table, permutation_importance
from nextbar.report.explanations import importance_chart
from tests.stages import ready_of


class Weighted:
    """A linear classifier that is not known to be one. It counts the rows that it scores."""

    def __init__(self, weights):
        self.weights, self.rows = np.asarray(weights, float), 0

    def decision_function(self, features):
        self.rows += len(features)
        return features @ self.weights


@cache
def any_fold():
    data = ready_of(simulate_market(2, 400).bars, features="returns", folds=1).folds
    return data.prepared(data.folds.tested[0])


def fold_of(features, labels, **others):
    blocks = np.arange(len(labels)) * 20 // len(labels)
    return replace(any_fold(), test=features, test_labels=labels.astype(float), test_blocks=blocks, **others)


def test_the_auc_lost_is_scikit_learns_and_the_shortcut_for_linear_models_changes_nothing():
    rng = np.random.default_rng(0)
    features = rng.normal(size=(6000, 4))
    labels = features @ [1, -0.5, 0.2, 0] + rng.normal(size=6000) > 0.5
    model, fold = LogisticRegression().fit(features, labels), fold_of(features, labels)
    lost = permutation_importance(model, fold, 0)
    expected = oracle(model, features, labels, scoring="roc_auc", n_repeats=10, random_state=0).importances_mean
    assert lost.mean().tolist() == pytest.approx(expected, rel=0.05, abs=0.002)
    pd.testing.assert_frame_equal(permutation_importance(Weighted(model.coef_[0]), fold, 0), lost, atol=1e-6)
    assert importance_table([lost], "feature")["rank"].tolist()[:3] == [1, 2, 3]


def test_the_blocks_average_to_the_auc_of_tied_scores():
    rng = np.random.default_rng(1)
    scores, labels = rng.integers(4, size=500), rng.random(500) < 0.3
    by_block = importance._auc_by_block(scores, labels, rng.integers(7, size=500), 7)
    assert by_block.mean() == pytest.approx(roc_auc_score(labels, scores))


def test_errors_are_honest_when_a_feature_helps_in_some_months_and_hurts_in_others():
    """No feature helps on average, so every true importance is zero. Rows alone would give far too small an error."""
    rng, tables = np.random.default_rng(2), []
    for seed in range(60):
        features, moods = rng.normal(size=(2000, 5)), rng.normal(0, 0.4, (20, 5)).repeat(100, axis=0)
        labels = (features * moods).sum(axis=1) + rng.normal(size=2000) > 0
        lost = permutation_importance(Weighted([3, 2, 1, 1, 1]), fold_of(features, labels), seed)
        tables.append(importance_table([lost], "feature"))
    every = pd.concat(tables)
    assert 0.85 < (every["importance"] / every["error"]).std() < 1.25
    assert sum(table["rank"].notna().any() for table in tables) <= 4


def test_rows_go_to_the_features_that_the_model_leans_on():
    counts = importance._share_out(np.array([1, 1, *[0.001] * 58]), 80_000, 120_000)
    assert counts.sum() <= 120_000 and counts[:2].min() >= 40_000 and counts.min() >= importance.FEWEST_ROWS


def test_a_group_shows_what_its_features_hide_and_many_features_cost_no_more():
    rng = np.random.default_rng(0)
    signal = rng.normal(size=6000)
    features = np.column_stack([signal[:, None] + rng.normal(size=(6000, 50)), rng.normal(size=(6000, 100))])
    model = Weighted([1] * 50 + [0] * 100)
    fold = fold_of(features, signal > 0, groups=("alike",) * 50 + ("noise",) * 100)
    assert permutation_importance(model, fold, 0).mean().max() < 0.01
    assert model.rows <= importance.ROW_BUDGET + 151 * importance.FEWEST_ROWS + len(signal)
    assert group_importance(model, fold, 0).mean().to_dict() == pytest.approx({"alike": 0.5, "noise": 0}, abs=0.03)


@pytest.mark.parametrize(
    ("means", "ranked", "order", "words"),
    [
        ([0, 0.1, 0.2, 0.15], [], "abcd", "No feature is shown to matter, so there is no ranking"),
        ([0, 5, 0.1, 5.1], [], "bdac", "2 of 4 features matter. The data does not settle which matters most"),
        ([0, 5, 9, 5.1], ["c"], "cbda", "The most important is c. The order of the rest is not settled"),
    ],
)
def test_a_chart_shows_no_order_that_the_intervals_do_not_support(means, ranked, order, words):
    noise = pd.DataFrame(np.random.default_rng(3).normal(size=(50, 4)), columns=list("abcd"))
    table = importance_table([noise - noise.mean() + means], "feature")
    chart = importance_chart("", "feature", table)
    assert table.dropna(subset="rank")["feature"].tolist() == ranked
    assert "".join(chart.panels[0].names) == order and words in chart.caption
