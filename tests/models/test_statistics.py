import numpy as np
import pandas as pd
import pytest
import statsmodels.api as sm
from arch.bootstrap import CircularBlockBootstrap
from hypothesis import given
from hypothesis import strategies as st
from scipy.signal import lfilter
from scipy.special import expit
from scipy.stats import norm
from sklearn import metrics as oracle
from sklearn.ensemble import RandomForestClassifier

from nextbar.models.calibration import calibrate
from nextbar.models.forests import grow
from nextbar.models.importance import fit_facts
from nextbar.models.scores import metrics
from nextbar.verdicts.skill import auc_intervals, daily_evidence, max_test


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


def test_daily_evidence_equals_a_slow_direct_calculation():
    rng = np.random.default_rng(0)
    rows = pd.MultiIndex.from_product([range(300), ["A", "B"]], names=["date", "symbol"]).to_frame(index=False)
    rows = rows.assign(label=rng.choice([0, 1, np.nan], 600), up_rate=rng.random(600), score=rng.random(600))
    rows = rows[(rows["symbol"] == "A") | (rows["date"] > 90)]
    terms = {}
    for row in rows.dropna().itertuples():
        own = rows[(rows["symbol"] == row.symbol) & rows["date"].between(row.date - 249, row.date)]["score"]
        if len(own) >= 20:
            terms.setdefault(row.date, []).append((row.score - own.mean()) * (row.label - row.up_rate))
    evidence, _ = daily_evidence(rows, {"model": rows["score"].to_numpy()})
    assert evidence["model"].to_dict() == pytest.approx({date: np.mean(values) for date, values in terms.items()})


def test_one_models_test_agrees_with_newey_west():
    series = lfilter([1], [1, -0.5], np.random.default_rng(0).normal(size=4000))
    series += 0.045 - series.mean()
    fitted = sm.OLS(series, np.ones(4000)).fit(cov_type="HAC", cov_kwds={"maxlags": 19})
    test = max_test(pd.DataFrame({"only": series}), horizon=5, seed=0)
    assert test.statistics["only"] == pytest.approx(fitted.tvalues[0], rel=0.02)
    assert test.p_value == pytest.approx(norm.sf(fitted.tvalues[0]), abs=0.02)


def test_picking_the_best_costs_more_for_independent_models_than_for_copies():
    noise = pd.DataFrame(np.random.default_rng(0).normal(size=(4000, 8)))
    noise = noise - noise.mean() + np.array([0.03] + [0] * 7)
    alone = max_test(noise[[0]], 1, seed=0).p_value
    assert max_test(noise, 1, seed=0).p_value == pytest.approx(1 - (1 - alone) ** 8, abs=0.05)
    assert max_test(pd.concat([noise[0], 9 * noise[0]], axis=1, keys=["a", "b"]), 1, seed=0).p_value == alone


def test_a_cap_lowers_the_statistic_and_raises_the_p_value():
    evidence = pd.DataFrame({"only": np.random.default_rng(0).normal(0.2, 1, 1000)})
    assert max_test(evidence, 1, seed=0).p_value < 0.01
    capped = max_test(evidence, 1, seed=0, at_most=pd.Series({"only": 1.0}))
    assert capped.p_value == pytest.approx(norm.sf(1), abs=0.03)


def test_a_model_that_never_varies_has_no_evidence():
    assert max_test(pd.DataFrame({"constant": np.zeros(500)}), 1, seed=0).p_value == 1


def test_the_auc_interval_agrees_with_arch():
    rng = np.random.default_rng(0)
    scores = rng.normal(size=(600, 1)) + rng.normal(size=(600, 4))
    labels = (0.1 * scores + rng.normal(size=(600, 1)) + rng.normal(size=(600, 4)) > 0).astype(float)
    bootstrap = CircularBlockBootstrap(10, labels, scores, seed=0)
    theirs = bootstrap.conf_int(lambda y, s: oracle.roc_auc_score(y.ravel(), s.ravel()), 500, method="percentile")
    ours = auc_intervals(pd.Series(np.arange(600).repeat(4)), labels.ravel(), {"m": scores.ravel()}, 1, seed=0)["m"]
    np.testing.assert_allclose(
        oracle.roc_auc_score(labels.ravel(), scores.ravel()) + np.array(ours), theirs[:, 0], atol=0.005
    )


def test_out_of_bag_error_agrees_with_scikit_learn():
    rng = np.random.default_rng(0)
    features = rng.normal(size=(500, 3)).astype(np.float32)
    labels = (features[:, 0] + rng.normal(size=500) > 0).astype(int)
    forest = RandomForestClassifier(40, max_depth=3, oob_score=True, random_state=0).fit(features, labels)
    assert fit_facts(forest, features, labels, 0)["out_of_bag_error"] == pytest.approx(1 - forest.oob_score_)


def test_a_pooled_forest_is_out_of_bag_on_the_right_rows():
    rng = np.random.default_rng(0)
    features, labels = rng.normal(size=(50_000, 1)).astype(np.float32), rng.integers(2, size=50_000)
    forest = RandomForestClassifier(12, max_samples=10_000, random_state=0)
    grow(forest, features, labels, 0)
    # Its trees memorise noise, so a row that was wrongly taken for unseen would lower the error.
    assert len(forest.estimators_) == 12 and 1 - forest.score(features, labels) < 0.4
    assert fit_facts(forest, features, labels, 0)["out_of_bag_error"] == pytest.approx(0.5, abs=0.02)
