"""What every model must do."""

import mlflow
import numpy as np
import pytest

from nextbar import InputError
from nextbar.data.simulated import simulate_market
from nextbar.models.catalogue import CATALOGUE, REGRESSORS
from nextbar.tracking.pyfunc import save_model
from tests.stages import plan_of, ready_of, result_of

# Past the size at which kernel SVMs stop being exact in the last fold, and under it in the first.
BARS = simulate_market(4, 900, edge="linear", strength=0.5, seed=3).bars
VARIANTS = [
    *((name, {}) for name in CATALOGUE | REGRESSORS),
    ("linear_svm", {"loss": "hinge"}),
    ("decision_tree", {"criterion": "entropy"}),
    ("sklearn.ensemble:ExtraTreesClassifier", {"n_estimators": 20, "max_depth": 5}),
    ("ridge", {"fit_on": "return"}),
    ("sklearn.ensemble:ExtraTreesRegressor", {"n_estimators": 20, "max_depth": 5}),
]


@pytest.mark.parametrize(("name", "params"), VARIANTS)
def test_a_model_learns_repeats_itself_and_survives_mlflow(tmp_path, name, params):
    ready = ready_of(BARS, models=[name], params={name: params}, folds=2, regimes=True)
    (model,), result = ready.plan.models, result_of(ready)
    first, second = result.comparison, result_of(ready, workers=2).comparison
    assert first.leaderboard["auc"][0] > 0.6
    assert ((first.probabilities[name] > 0) & (first.probabilities[name] < 1)).all()
    np.testing.assert_array_equal(first.probabilities[name], second.probabilities[name])
    assert len(first.fits[name][-1].searched) == (len(model.grid) if model.space else 0)

    forecaster = result.forecaster()
    save_model(forecaster, tmp_path / "model")
    as_users_have_them = BARS.astype({"volume": "int64", "symbol": "category", "date": "datetime64[us]"})[::-1]
    forecasts = mlflow.pyfunc.load_model(tmp_path / "model").predict(as_users_have_them)
    assert list(forecasts) == ["date", "symbol", "probability"]
    np.testing.assert_allclose(
        forecasts["probability"], forecaster.probabilities(ready.dataset.take(slice(None))), atol=1e-6
    )


def test_an_approximation_is_recorded_only_past_its_size():
    fits = result_of(ready_of(BARS, models=["rbf_svm"], folds=2, tune=False)).comparison.fits["rbf_svm"]
    assert [fit.shortcuts for fit in fits[1:]] == [[], ["kernel approximated by a Nyström map of 100 components"]]


@pytest.mark.parametrize(
    ("settings", "cause"),
    [
        ({"models": ["logistik"]}, "Did you mean 'logistic'"),
        ({"models": ["no.such:Model"]}, "does not load"),
        ({"models": ["sklearn.cluster:KMeans"]}, "gives no score"),
        ({"search": {"logistic": {"C": []}}}, "no values for C"),
        ({"search": {"logistic": {"C": [-1]}}}, "logistic cannot be built"),
        ({"search": {"logistic": {"depth": [1]}}}, "depth"),
        ({"search": {"rbf_svm": {"gamma": ["wide"]}}}, "gamma"),
        ({"search": {"forest": {}}}, "In search: Unknown model 'forest'"),
        ({"search": {"knn": {"n_neighbors": list(range(1, 999))}}, "models": ["knn"]}, "998 combinations"),
        ({"params": {"linear_svm": {"loss": "huber"}}}, "loss"),
    ],
)
def test_impossible_models_are_refused_without_data(settings, cause):
    with pytest.raises(InputError, match=cause):
        plan_of(**settings)
