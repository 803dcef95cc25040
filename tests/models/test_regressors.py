"""Regressors and rankers: what they are fitted on, and that they work wherever a classifier does."""

import lightgbm
import numpy as np
import pandas as pd
import pytest
import xgboost
from scipy.stats import rankdata, spearmanr
from sklearn.base import BaseEstimator
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import RobustScaler

import nextbar
from nextbar import InputError
from nextbar.data.simulated import simulate_market
from nextbar.models.forecaster import Forecaster
from nextbar.models.targets import group_sizes, targets
from nextbar.report.figures import model_artifacts
from tests.stages import plan_of, ready_of, result_of

BARS = simulate_market(8, 450, edge="linear", strength=0.5, seed=3).bars
QUICK = {"features": "returns", "folds": 2, "tune": False}
SELECTION = QUICK | {"label": "beats_median"}
FEW_TREES = {"n_estimators": 15, "max_depth": 3, "n_jobs": 1}


def test_targets_by_hand():
    dates, labels = np.array([1, 1, 1, 1, 2, 2, 2]), np.array([0, 1, 0, 1, 1, 0, 1], np.int8)
    returns = np.array([-0.02, 0.5, 0.0, 0.01, 0.03, -0.04, np.nan])

    def target(fit_on, kind="regressor", dates=dates):
        return targets(fit_on, kind, labels, returns, dates)

    np.testing.assert_allclose(target("rank") / 12**0.5, [-3 / 8, 3 / 8, -1 / 8, 1 / 8, 1 / 4, -1 / 4, 0], rtol=1e-6)
    np.testing.assert_allclose(target("rank", dates=None) / 3**0.5 * 6, [-3, 5, -1, 1, 3, -5, 0], rtol=1e-6)
    np.testing.assert_allclose(target("size", dates=None) / 3**0.5 * 6, [-1, 5, -5, -3, 1, 3, 0], rtol=1e-6)
    excess = np.array([-0.1425, 0.3775, -0.1225, -0.1125, 0.035, -0.035, 0])
    np.testing.assert_allclose(target("return"), excess / excess.std(), rtol=1e-6)
    assert target("label").tolist() == [-1, 1, -1, 1, 1, -1, 1]
    assert target("rank", "ranker").tolist() == [0, 4, 1, 3, 3, 1, 2]


def test_a_date_with_too_many_rows_is_cut_into_even_groups():
    assert group_sizes(np.repeat([1, 2, 3], [4, 20_002, 10_000])).tolist() == [4, 6667, 6667, 6668, 10_000]


def test_ridge_is_the_closed_form_on_ranks_within_dates():
    ready = ready_of(BARS, models="ridge", params={"ridge": {"alpha": 300}}, **SELECTION)
    fold = ready.folds.prepared(ready.folds.folds.tested[-1])
    by_date = [fold.returns[fold.dates == date] for date in np.unique(fold.dates)]
    ranks = np.concatenate([(rankdata(one) - 0.5) / len(one) - 0.5 for one in by_date]) * 12**0.5
    centred = fold.train - fold.train.mean(axis=0, dtype=float)
    slopes = np.linalg.solve(centred.T @ centred + 300 * np.eye(centred.shape[1]), centred.T @ ranks)
    fit = result_of(ready).comparison.fits["ridge"][-1]
    np.testing.assert_allclose(fit.pipeline[-1].coef_, slopes, atol=1e-5)
    assert fit.params == {"fit_on": "rank", "alpha": 300}


@pytest.mark.parametrize("ranker", ["lightgbm:LGBMRanker", "xgboost:XGBRanker"])
def test_a_ranker_is_tuned_blended_explained_and_served(tmp_path, ranker):
    settings = {"params": {ranker: FEW_TREES}, "search": {ranker: {"fit_on": ["rank", "label"]}}, "weights": "size"}
    ready = ready_of(BARS, models=[ranker, "ridge", "logistic", "ensemble"], **SELECTION | settings | {"tune": True})
    result = result_of(ready, explain=True)
    comparison = result.comparison
    assert comparison.verdict.skill and (comparison.leaderboard["rank_ic"].dropna() > 0.2).sum() == 4
    assert len({one.merit for one in comparison.fits[ranker][-1].searched}) == 2
    assert comparison.importance(ranker)["feature"][0] == comparison.importance("ridge")["feature"][0] == "return_1"
    files = model_artifacts(comparison, ranker)
    assert "impurity_importance.csv" in files and "not_explained.txt" not in files

    (forecaster := result.forecaster("ensemble")).save(tmp_path)
    served = Forecaster.load(tmp_path).predict(BARS)["probability"]
    np.testing.assert_allclose(served, forecaster.probabilities(ready.dataset.take(slice(None))), atol=1e-6)


class Grouped(BaseEstimator):
    """A ranker that fails unless each of its groups is some of one date's rows. Its first feature is the date."""

    def fit(self, features, grades, group):
        firsts = np.cumsum(group) - group
        assert np.flatnonzero(np.diff(features[:, 0], prepend=np.inf)).tolist() == firsts.tolist()
        assert sum(group) == len(grades) <= 1000 and set(grades) == {0, 1, 2, 3, 4}
        return self

    def predict(self, features):
        return features[:, 0]


def test_a_sample_of_rows_is_still_grouped_by_date():
    bars = BARS.assign(day=BARS.groupby("symbol").cumcount().astype(float))
    settings = SELECTION | {"features": "column:day", "most_rows": {f"{__name__}:Grouped": 1000}}
    assert result_of(ready_of(bars, models=f"{__name__}:Grouped", **settings)).warnings == []


class LeastSquares(BaseEstimator):
    def fit(self, features, wanted):
        self.slopes_ = np.linalg.lstsq(features, wanted[:, None])[0]
        return self

    def predict(self, features):
        return features @ self.slopes_


def test_objects_and_pipelines_are_models_too():
    models = {
        "plain": LeastSquares(),
        "boosted": xgboost.XGBRegressor(**FEW_TREES),
        "piped": make_pipeline(RobustScaler(), lightgbm.LGBMRanker(**FEW_TREES)),
    }
    result = nextbar.evaluate(BARS, models=models, **SELECTION)
    assert (result.leaderboard.set_index("name")["rank_ic"][list(models)] > 0.2).all()


def test_a_regressor_follows_a_label_that_is_not_about_direction():
    rng = np.random.default_rng(0)
    wild = rng.random(1500) < 0.5
    steps = rng.normal(0, np.where(np.roll(wild, 2), 0.04, 0.005))
    bars = pd.DataFrame({"date": pd.bdate_range("2010", periods=1500), "close": 50 * np.exp(steps.cumsum())})
    bars = bars.assign(symbol="A", wild=wild.astype(float))
    settings = QUICK | {"features": "column:wild", "models": "ridge"}

    def is_large(bars):
        move = bars["close"].pct_change().shift(-2)
        return (move.abs() > 0.015).astype(float).where(move.notna())

    for label in ("large_move", is_large):
        assert nextbar.evaluate(bars, label=label, **settings).leaderboard["auc"][0] > 0.8


def test_the_network_learns_an_interaction_that_ridge_cannot():
    rng = np.random.default_rng(0)
    bars = simulate_market(8, 700, seed=1).bars[["date", "symbol"]]
    first, second, noise = rng.normal(size=(3, 8, 700))
    steps = 0.01 * (0.5 * np.roll(first * second, 2, axis=1) + noise)
    bars = bars.assign(close=50 * np.exp(steps.cumsum(axis=1)).ravel(), a=first.ravel(), b=second.ravel())
    settings = SELECTION | {"features": "column:a,column:b", "models": "ridge,neural_network"}
    result = result_of(ready_of(bars, **settings))
    ics = result.comparison.leaderboard.set_index("name")["rank_ic"]
    assert ics["neural_network"] > 0.2 > 0.06 > ics["ridge"] and result.warnings == []


def test_probabilities_keep_the_order_of_the_predicted_returns():
    ready = ready_of(BARS, models="ridge", params={"ridge": {"fit_on": "return"}}, **QUICK)
    forecaster, features = result_of(ready).forecaster(), ready.dataset.take(slice(None))
    probabilities = forecaster.probabilities(features)
    assert spearmanr(probabilities, forecaster.pipeline.predict(features))[0] > 0.99999
    assert probabilities.mean() == pytest.approx(ready.dataset.keys["label"].mean(), abs=0.005)


@pytest.mark.parametrize(
    ("settings", "cause"),
    [
        ({"models": "lightgbm:LGBMRanker"}, "is a ranker.*label: beats_median"),
        ({"models": "logistic", "params": {"logistic": {"fit_on": "rank"}}}, "always fitted on the label"),
        ({"models": "ridge", "search": {"ridge": {"fit_on": ["rank", "ranks"]}}}, "'ranks'.*rank or return or label"),
        ({"models": "ridge", "label": "large_move", "params": {"ridge": {"fit_on": "return"}}}, "to size or label"),
        (
            {"models": "xgboost:XGBRanker", "params": {"xgboost:XGBRanker": {"fit_on": "return"}}, **SELECTION},
            "to rank or label",
        ),
    ],
)
def test_a_target_that_does_not_suit_is_refused_without_data(settings, cause):
    with pytest.raises(InputError, match=cause):
        plan_of(**settings)
