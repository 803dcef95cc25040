"""LightGBM's and XGBoost's parameters, importances and requirements."""

import json
from importlib.metadata import version

import lightgbm
import numpy as np
import pytest
import xgboost

from nextbar import InputError
from nextbar.data.simulated import simulate_market
from nextbar.models import boosters
from nextbar.models.model import Shape
from nextbar.tracking.pyfunc import save_model
from tests.stages import plan_of, ready_of, result_of

_RNG = np.random.default_rng(0)
# The first feature settles most of the outcome in one split. The others invite many splits that gain little.
FEATURES = np.column_stack([_RNG.integers(2, size=3000), _RNG.normal(size=(3000, 3))])
LABELS = (2 * FEATURES[:, 0] - 1 + _RNG.normal(size=3000) > 0).astype(int)


def model_of(name, params, **settings):
    return plan_of(models=name, params={name: params}, **settings).models[0]


def fitted(model):
    return model.estimator({}, Shape(3000, 4, 0)).fit(FEATURES, LABELS)


@pytest.mark.parametrize(
    ("name", "alias", "usual", "value"),
    [
        ("lightgbm", "eta", "learning_rate", 0.5),
        ("lightgbm", "num_trees", "n_estimators", 3),
        ("lightgbm", "colsample_bynode", "feature_fraction_bynode", 1.0),
        ("lightgbm", "min_data", "min_child_samples", 700),
        ("lightgbm", "l2_regularization", "reg_lambda", 500),
        ("lightgbm", "max_bins", "max_bin", 4),
        ("lightgbm:LGBMClassifier", "eta", "learning_rate", 0.5),
        ("xgboost", "eta", "learning_rate", 0.5),
        ("xgboost", "seed", "random_state", 7),
        ("xgboost", "num_boost_round", "n_estimators", 3),
    ],
)
def test_an_alias_does_what_the_usual_name_does(name, alias, usual, value):
    models = [model_of(name, {"n_jobs": 1} | params) for params in ({alias: value}, {usual: value}, {})]
    by_alias, by_name, default = (fitted(model).predict_proba(FEATURES) for model in models)
    np.testing.assert_array_equal(by_alias, by_name)
    assert not np.allclose(by_alias, default)
    assert usual not in models[0].defaults


def test_an_alias_that_is_searched_replaces_the_default_only_while_tuning():
    tuned, untuned = (model_of("xgboost", {}, search={"xgboost": {"eta": [0.1]}}, tune=tune) for tune in (True, False))
    assert "learning_rate" not in tuned.defaults and untuned.defaults["learning_rate"] == 0.06


@pytest.mark.parametrize(
    ("name", "params", "cause"),
    [
        ("lightgbm", {"max_detph": 3}, "'max_detph'. Did you mean 'max_depth'"),
        ("xgboost", {"learnig_rate": 0.1}, "Did you mean 'learning_rate'"),
        ("xgboost", {"num_leaves": 7}, "Unknown parameter 'num_leaves'"),
        ("xgboost:XGBRegressor", {"rate_drop": 0.1}, "Unknown parameter 'rate_drop'"),
        ("lightgbm:LGBMRegressor", {"gamma": 1}, "Unknown parameter 'gamma'"),
        ("lightgbm", {"eta": 0.1, "learning_rate": 0.2}, "eta and learning_rate are one parameter"),
    ],
)
def test_a_parameter_that_would_be_ignored_is_refused(name, params, cause):
    with pytest.raises(InputError, match=cause):
        model_of(name, params)


@pytest.mark.parametrize(
    ("name", "params"),
    [
        ("lightgbm", {"extra_trees": True, "path_smooth": 1.0}),
        ("xgboost", {"booster": "dart", "rate_drop": 0.1, "max_cached_hist_node": 64}),
        ("xgboost:XGBRanker", {"lambdarank_pair_method": "mean", "ndcg_exp_gain": False}),
    ],
)
def test_parameters_beyond_the_constructors_own_are_accepted(name, params):
    model = model_of(name, params, label="beats_median")
    assert params.items() <= model.estimator({}, Shape(100, 4, 0)).get_params().items()


def test_a_lightgbm_without_its_list_of_parameters_is_named(monkeypatch):
    boosters._lightgbm_names.cache_clear()
    monkeypatch.delattr(lightgbm.basic._ConfigAliases, "_get_all_param_aliases")
    with pytest.raises(InputError, match=r"cannot find the list of its parameters.*pip install"):
        model_of("lightgbm", {})


def gains_in(node, totals):
    """Add up a dumped tree's gains, in either library's format."""
    if isinstance(node, dict):
        if "split_gain" in node:
            totals[node["split_feature"]] += node["split_gain"]
        if "gain" in node:
            totals[int(node["split"][1:])] += node["gain"]
        node = list(node.values())
    for child in node if isinstance(node, list) else ():
        gains_in(child, totals)
    return totals


def test_gains_are_the_totals_over_the_trees_splits():
    light = lightgbm.LGBMClassifier(n_estimators=10, n_jobs=1, verbose=-1).fit(FEATURES, LABELS)
    extreme = xgboost.XGBClassifier(n_estimators=10, n_jobs=1).fit(FEATURES, LABELS)
    dumped = [json.loads(tree) for tree in extreme.get_booster().get_dump(with_stats=True, dump_format="json")]
    for estimator, trees in ((light, light.booster_.dump_model()["tree_info"]), (extreme, dumped)):
        gains = boosters.split_gains(estimator)
        np.testing.assert_allclose(gains, gains_in(trees, np.zeros(4)), rtol=1e-4)
        assert gains.argmax() == 0
    assert light.feature_importances_.argmin() == 0


def test_a_registered_model_requires_the_distributions_that_are_installed(tmp_path):
    bars = simulate_market(3, 400, seed=3).bars
    ready = ready_of(bars, models="lightgbm,xgboost,ensemble", features="returns", folds=1, tune=False)
    save_model(result_of(ready).forecaster("ensemble"), tmp_path / "model")
    pins = dict(line.partition("==")[::2] for line in (tmp_path / "model" / "requirements.txt").read_text().split())
    (name,) = pins.keys() & {"xgboost", "xgboost-cpu"}
    assert (pins[name], pins["lightgbm"]) == (version(name), version("lightgbm"))
