import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from scipy.special import expit
from sklearn import metrics as oracle
from sklearn.ensemble import RandomForestClassifier

from nextbar.models.calibration import calibrate
from nextbar.models.importance import fit_facts
from nextbar.models.scores import metrics


@given(st.lists(st.tuples(st.booleans(), st.integers(1, 9)), max_size=60))
def test_metrics_agree_with_scikit_learn(pairs):
    labels, tenths = np.array([(0, 5), (1, 5), *pairs]).T
    probability, said = tenths / 10, tenths > 5
    assert metrics(labels, probability) == pytest.approx(
        {
            "auc": oracle.roc_auc_score(labels, probability),
            "log_loss": oracle.log_loss(labels, probability),
            "brier": oracle.brier_score_loss(labels, probability),
            "accuracy": oracle.accuracy_score(labels, said),
            "precision": oracle.precision_score(labels, said, zero_division=0),
            "recall": oracle.recall_score(labels, said),
            "f1": oracle.f1_score(labels, said),
        }
    )


def calibrated(scores, labels):
    return calibrate(scores, labels, np.arange(len(labels)) // 10, training_scores=scores, up_rate=labels.mean())


def test_calibration_recovers_a_true_slope_and_level():
    rng = np.random.default_rng(0)
    scores = rng.normal(size=100_000)
    fitted = calibrated(scores, (rng.random(len(scores)) < expit(0.2 + 0.8 * scores)).astype(float))
    assert (fitted.slope, fitted.intercept) == pytest.approx((0.8, 0.2), abs=0.03)


@pytest.mark.parametrize("truth", [-50, -1, 0])
def test_calibration_is_timid_but_never_reversed_when_the_held_out_past_disagrees(truth):
    rng = np.random.default_rng(0)
    scores = rng.normal(size=2000)
    assert 0 < calibrated(scores, (rng.random(2000) < expit(truth * scores)).astype(float)).slope < 0.1


def test_a_perfect_ranking_gets_confident_probabilities():
    scores = np.random.default_rng(0).normal(size=300)
    assert calibrated(scores, (scores > 0).astype(float))(np.array(1.0)) > 0.99


def test_out_of_bag_error_agrees_with_scikit_learn():
    rng = np.random.default_rng(0)
    features = rng.normal(size=(500, 3)).astype(np.float32)
    labels = (features[:, 0] + rng.normal(size=500) > 0).astype(int)
    forest = RandomForestClassifier(40, max_depth=3, oob_score=True, random_state=0).fit(features, labels)
    assert fit_facts(forest, features, labels, 0)["out_of_bag_error"] == pytest.approx(1 - forest.oob_score_)
