"""Sample weights, the boosted models and the ensemble."""

import sys

import numpy as np
import pandas as pd
import pytest
from scipy.stats import spearmanr

from nextbar import InputError
from nextbar.data.simulated import simulate_market
from nextbar.models.catalogue import CATALOGUE
from nextbar.models.fold_data import excess_size, move_size, uniqueness
from nextbar.models.forecaster import Forecaster
from nextbar.models.model import Shape
from nextbar.models.scores import raw_scores
from nextbar.models.training import choose_rows, draw_by_weight, takes_weights, train
from tests.stages import dataset_of, plan_of, ready_of, result_of

BARS = simulate_market(6, 500, edge="linear", strength=0.5, seed=3).bars
QUICK = {"features": "returns", "folds": 2, "tune": False}


def test_sizes():
    keys = pd.DataFrame(
        {"date": [1] * 3 + [2] * 3, "forward_return": [0, 0.01, 0.03, -0.5, 0, np.nan], "volatility": 0.02}
    )
    np.testing.assert_allclose(excess_size(keys), [1, 0, 2, 1, 1, 0])
    np.testing.assert_allclose(move_size(keys), [0, 0.5, 1.5, 2, 0, 0])


def test_uniqueness_matches_a_count_of_open_positions_and_needs_no_later_bar():
    settings = {"label": "triple_barrier", "horizon": 8, "features": "return_1"}
    keys = dataset_of(BARS[:1000], **settings).keys
    found, dates = uniqueness(keys), keys["date"].unique()
    for at in range(0, 900, 37):
        row = keys.iloc[at]
        own = keys[keys["symbol"] == row["symbol"]]
        days = dates[(dates > row["date"]) & (dates <= row["label_end"])]
        expected = np.mean([1 / ((own["date"] < day) & ~(own["label_end"] < day)).sum() for day in days])
        assert found[at] == pytest.approx(expected)
    early = dataset_of(BARS[:1000].query("date < '2001-01-01'").reset_index(drop=True), **settings).keys
    ended = early["label_end"].notna().to_numpy()
    np.testing.assert_allclose(uniqueness(early)[ended], found[: len(early)][ended])


def test_rows_count_alike_by_default_and_older_ones_less_by_age():
    def weights(**settings):
        folds = ready_of(BARS, **QUICK, **settings).folds
        return folds.prepared(folds.folds.tested[0]).weights

    assert weights() is None
    by_age = weights(weights="age")
    assert (by_age.mean(), by_age[0] / by_age[-1]) == pytest.approx((1, 0.25))
    assert (np.diff(by_age) >= 0).all()


def test_rows_are_drawn_in_proportion_to_their_weights():
    weights = np.random.default_rng(0).exponential(size=500) * (np.arange(500) % 5 > 0)
    drawn = np.bincount(draw_by_weight(weights, 2000, 1), minlength=500)
    assert np.abs(drawn - 2000 * weights / weights.sum()).max() < 1


@pytest.mark.parametrize("rows", [600, 2500])
@pytest.mark.parametrize("model", CATALOGUE.values(), ids=CATALOGUE)
def test_a_model_follows_the_heavy_rows(model, rows):
    features = np.random.default_rng(0).normal(size=(rows, 2))
    heavy = np.arange(rows) % 3 == 0
    labels = ((features[:, 0] > 0) == heavy).astype(int)
    chosen, weights = choose_rows(model, rows, np.where(heavy, 2.9, 0.05), rows, 0)
    classifier = model.estimator({}, Shape(rows, 2, 0))
    train(model, classifier, features[chosen], labels[chosen], weights, np.zeros(rows))
    follows = spearmanr(raw_scores(classifier, features), features[:, 0])[0] > 0
    assert follows == takes_weights(model) == (model.name != "knn")


def test_a_note_names_the_models_that_take_no_weights():
    ready = ready_of(BARS, checked=True, models="logistic,knn,ensemble", weights="size", **QUICK)
    assert "These models take no weights, so their rows count alike: knn." in ready.remarks.notes


def test_the_ensemble_blends_the_fits_it_has_and_serves_the_same_blend(tmp_path):
    ready = ready_of(BARS, models="ensemble,logistic,gradient_boosting", weights="size,uniqueness,age", **QUICK)
    result = result_of(ready, explain=True)
    assert result.fitter.counts["fitted"] == 2 * 3
    fits = result.comparison.fits
    blended, *members = (fits[name][-1] for name in ("ensemble", "logistic", "gradient_boosting"))
    assert spearmanr(blended.scores, members[0].scores + members[1].scores)[0] > 0.99999
    served = blended.pipeline.decision_function(ready.dataset.take(ready.folds.folds.tested[-1].test))
    np.testing.assert_allclose(blended.scaler(served), blended.scores, atol=1e-5)
    assert result.comparison.leaderboard.set_index("name")["auc"]["ensemble"] > 0.6

    result.forecaster("ensemble").save(tmp_path)
    forecasts = Forecaster.load(tmp_path).predict(BARS)["probability"]
    refits = [result.forecaster(name) for name in ("logistic", "gradient_boosting")]
    features = ready.dataset.take(slice(None))
    total = sum(one.card.scaler(one.pipeline.decision_function(features)) for one in refits)
    assert spearmanr(forecasts, total)[0] > 0.99999


def test_the_ensemble_goes_on_without_a_model_that_failed(tmp_path):
    (file := tmp_path / "mine.py").write_text(
        "from sklearn.naive_bayes import GaussianNB\nclass Broken(GaussianNB):\n    def fit(self, x, y): raise OSError"
    )
    three = result_of(ready_of(BARS, models=["logistic", "naive_bayes", f"{file}:Broken", "ensemble"], **QUICK))
    assert three.comparison.fits["ensemble"][0].params == {"members": "logistic, naive_bayes"}
    two = result_of(ready_of(BARS, models=["logistic", f"{file}:Broken", "ensemble"], **QUICK))
    assert "ensemble failed: it needs two other models that did not fail" in two.warnings


def test_an_ensemble_of_other_models_is_another_model():
    plans = [plan_of(models=f"logistic,{other},ensemble") for other in ("knn", "naive_bayes")]
    assert len({plan.model_key(plan.model("ensemble")) for plan in plans}) == 2


@pytest.mark.parametrize("name", ["lightgbm", "xgboost"])
def test_an_installed_booster_learns(name):
    result = result_of(ready_of(BARS, models=name, weights="size", **QUICK | {"tune": True}))
    assert result.comparison.leaderboard["auc"][0] > 0.6
    assert len(result.forecaster().predict(BARS)) == 6 * (500 - 21)


@pytest.mark.parametrize(
    ("settings", "cause"),
    [
        ({"models": "lightgbm"}, "pip install lightgbm.*gradient_boosting"),
        ({"models": "logistic,ensemble"}, "needs two"),
        ({"models": "logistic,knn,ensemble", "params": {"ensemble": {"C": 1}}}, "no parameters"),
    ],
)
def test_what_cannot_be_fitted_is_refused_without_data(monkeypatch, settings, cause):
    monkeypatch.setitem(sys.modules, "lightgbm", None)
    with pytest.raises(InputError, match=cause):
        plan_of(**settings)


def test_the_preset_finds_a_planted_reversal():
    bars = simulate_market(12, 700, edge="linear", strength=0.5, seed=1).bars
    comparison = result_of(ready_of(bars, preset="selection", folds=1)).comparison
    assert comparison.verdict.skill
    assert set(comparison.fits) == {"logistic", "conditional_ridge", "gradient_boosting", "ensemble"}
