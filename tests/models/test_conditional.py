"""The ridge whose slopes move with the market's state, and its place in the selection preset."""

from pathlib import Path

import numpy as np
import pytest
from sklearn.linear_model import RidgeClassifier

from nextbar.data.simulated import simulate_market
from nextbar.models import conditional
from nextbar.models.conditional import ConditionalRidge
from nextbar.models.forecaster import Forecaster
from nextbar.study.file import read_study
from nextbar.train.plan import Plan
from tests.stages import plan_of, ready_of, result_of

BARS = simulate_market(20, 900, seed=5).bars
LINEAR = {"preset": "selection", "models": "logistic,conditional_ridge", "folds": 2}
# The keys that nextbar 0.2.0 gives the models of selection_0_2.yaml.
SAVED_KEYS = {"logistic": "2a8f4e05bcf5dc4b", "gradient_boosting": "78a6a787cc9e634a", "ensemble": "affa092ca6cb1fa1"}


@pytest.mark.parametrize("states", [(), (1, 4)])
@pytest.mark.parametrize("weighted", [False, True])
def test_it_is_scikit_learns_ridge_on_the_products(monkeypatch, states, weighted):
    monkeypatch.setattr(conditional, "_VALUES_AT_ONCE", 1000)
    rng = np.random.default_rng(0)
    features = rng.normal(0, 1.5, (700, 6)).astype(np.float32)
    labels = (features[:, 0] * features[:, 1] + features[:, 2] + rng.normal(size=700) > 0.5).astype(np.int8)
    weights = rng.exponential(size=700) if weighted else None
    others = [features[:, column] for column in range(6) if column not in states]
    scaled = [0.3 * features[:, column].clip(-2, 2) for column in states]
    products = np.column_stack([*others, *scaled, *(state * other for state in scaled for other in others)])

    oracle = RidgeClassifier(alpha=50).fit(products.astype(float), labels, weights)
    ours = ConditionalRidge(states, alpha=50, state_scale=0.3).fit(features, labels, weights)
    np.testing.assert_allclose(ours.decision_function(features), oracle.decision_function(products), atol=1e-4)


def test_too_many_slopes_are_refused():
    with pytest.raises(ValueError, match="2,376 slopes, and the limit is 2,000"):
        ConditionalRidge((0, 1, 2, 3, 4)).fit(np.zeros((2, 400)), np.array([0, 1]))


def reversing_after_falls(days=3000):
    """A symbol's own move reverses after a month in which the market fell, and goes on after one in which it rose.

    The best possible AUC is about 0.6. The first fold needs a few years to tell the slow states apart.
    """
    rng, bars = np.random.default_rng(1), simulate_market(20, days).bars
    market, own = rng.normal(0, 0.01, days), rng.normal(0, 0.01, (days, 20))
    for day in range(22, days):
        own[day] += 0.25 * np.sign(market[day - 22 : day - 1].sum()) * own[day - 2]
    close = 100 * np.exp((market[:, None] + own).cumsum(axis=0))
    return bars.assign(**dict.fromkeys(("open", "high", "low", "close"), close.T.ravel()))


def test_it_finds_an_edge_that_changes_sign_with_the_market_and_serves_it(tmp_path):
    bars = reversing_after_falls()
    ready = ready_of(bars, **LINEAR, features="rank:change_1,rank:change_5,market_state", horizon=1, fill="close")
    result = result_of(ready)
    auc = result.comparison.leaderboard.set_index("name")["auc"]
    assert auc["conditional_ridge"] > 0.55 > 0.52 > auc["logistic"]
    assert result.comparison.selected == "conditional_ridge" and result.comparison.verdict.skill

    (forecaster := result.forecaster()).save(tmp_path)
    served = Forecaster.load(tmp_path).predict(bars)["probability"]
    np.testing.assert_allclose(served, forecaster.probabilities(ready.dataset.take(slice(None))), atol=1e-6)


def test_later_bars_change_no_earlier_score():
    cut = np.unique(BARS["date"])[700]
    other = simulate_market(20, 900, seed=6).bars
    changed = BARS.where(BARS["date"] <= cut, other)
    first, second = (result_of(ready_of(bars, **LINEAR)).comparison for bars in (BARS, changed))
    early = (first.rows["date"] <= cut).to_numpy()
    ours, theirs = (one.probabilities["conditional_ridge"] for one in (first, second))
    np.testing.assert_allclose(ours[early], theirs[early], rtol=0, atol=1e-9)
    assert early.any() and not np.allclose(ours[~early], theirs[~early], rtol=0, atol=1e-6)


def test_a_fit_says_when_the_features_hold_no_state():
    fits = result_of(ready_of(BARS, **LINEAR, features="returns")).comparison.fits["conditional_ridge"]
    assert fits[-1].shortcuts == ["its slopes are fixed, since `features` has none of the group market_state"]


def test_a_study_saved_before_the_preset_had_this_model_does_not_gain_it():
    file = Path(__file__).with_name("selection_0_2.yaml")
    saved, fresh = Plan.from_study(read_study(file)), plan_of(preset="selection", files="prices.csv")
    assert {model.name: saved.model_key(model) for model in saved.models} == SAVED_KEYS
    kept = {model.name for model in fresh.models if fresh.model_key(model) in SAVED_KEYS.values()}
    assert kept == {"logistic", "gradient_boosting"} and fresh.model("conditional_ridge")
