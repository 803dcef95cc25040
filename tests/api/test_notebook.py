import inspect
import os
import sys
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from matplotlib.figure import Figure
from sklearn.linear_model import LogisticRegression
from sklearn.naive_bayes import GaussianNB

import nextbar
from nextbar.api.evaluate import plan_and_frames
from nextbar.data.simulated import simulate_market

BARS = simulate_market(3, 500, edge="linear", strength=0.3, seed=4).bars
ESTIMATOR = LogisticRegression(C=0.1)


@pytest.fixture(scope="module")
def result():
    return nextbar.evaluate(
        BARS,
        models={"Mine": ESTIMATOR, "plain": "naive_bayes"},
        features={"day": "return_1", "all": "market_return_1", "reach": lambda bars: bars["high"] / bars["low"]},
        folds=2,
    )


def test_objects_go_in_and_the_feature_matrix_comes_out(result):
    assert set(result.leaderboard["name"]) == {"Mine", "plain", "baseline"} and result.verdict.skill
    assert not hasattr(ESTIMATOR, "coef_")
    assert list(result.features) == ["date", "symbol", "label", "day", "all", "reach"]
    both = result.features.merge(BARS, on=["date", "symbol"])
    np.testing.assert_allclose(both["reach"], both["high"] / both["low"], rtol=1e-6)


def test_a_forecaster_is_the_model_refitted_on_every_row(result):
    forecasts = result.forecaster("plain").predict(BARS)
    assert list(forecasts) == ["date", "symbol", "probability"]
    features, known = result.features[["day", "all", "reach"]], result.features["label"].notna()
    theirs = GaussianNB().fit(features[known], result.features["label"][known]).predict_proba(features)[:, 1]
    assert forecasts["probability"].corr(pd.Series(theirs), method="spearman") > 0.9999
    assert result.forecaster().card.model == result.selected
    with pytest.raises(nextbar.InputError, match="Did you mean 'plain'"):
        result.forecaster("plane")
    with pytest.raises(nextbar.InputError, match="answers change without S0002"):
        result.forecaster().predict(BARS[:1000])


def test_figures_and_an_html_view(result):
    assert isinstance(result.plot("roc"), Figure)
    assert "Mine" in result._repr_html_() and "<table" in result._repr_html_()


def test_lists_may_mix_names_and_objects():
    def reach(bars):
        return bars["high"] / bars["low"]

    settings = {"models": ["logistic", GaussianNB(), GaussianNB()], "features": ["rsi_14", reach, lambda bars: 1]}
    plan = plan_and_frames(BARS, settings)[0]
    assert [model.name for model in plan.models] == ["logistic", "GaussianNB_1", "GaussianNB_2"]
    assert [feature.name for feature in plan.features.features] == ["rsi_14", "reach", "feature"]
    with pytest.raises(nextbar.InputError, match="Did you mean 'return_5'"):
        plan_and_frames(BARS, {"features": "retrn_5"})
    with pytest.raises(nextbar.InputError, match="make it a column of the bars"):
        plan_and_frames(BARS, {"features": {"pe": BARS["close"]}})


def test_a_model_key_follows_an_objects_content_not_its_address():
    def key(window, penalty):
        settings = {"models": LogisticRegression(C=penalty), "features": lambda bars: bars["close"].pct_change(window)}
        plan = plan_and_frames(BARS, settings)[0]
        return plan.model_key(plan.models[0])

    assert key(5, 1) == key(5, 1)
    assert len({key(5, 1), key(6, 1), key(5, 2)}) == 3


def test_evaluate_keeps_time_zones_and_takes_columns_and_decimal():
    as_text = BARS.assign(close=BARS["close"].map(repr).str.replace(".", ",")).rename(columns={"close": "Fixing"})
    quick = {"models": "naive_bayes", "folds": 2}
    result = nextbar.evaluate(as_text, columns={"close": "Fixing"}, decimal=",", **quick)
    zoned = BARS.assign(
        date=[
            day.tz_localize("Asia/Tokyo" if symbol == "S0000" else "America/New_York")
            for day, symbol in zip(BARS["date"], BARS["symbol"], strict=True)
        ]
    )
    with pytest.warns(nextbar.DataWarning, match="close at different hours"):
        lagged = nextbar.evaluate(zoned, **quick)
    ours, theirs = (one.features.query("symbol == 'S0000'")["market_return_1"].to_numpy() for one in (lagged, result))
    np.testing.assert_array_equal(ours[1:], theirs[:-1])


@pytest.mark.parametrize("name", [name for name in nextbar.__all__ if name.islower()])
def test_public_functions_show_their_parameters(name):
    function = getattr(nextbar, name)
    named = [one for one in inspect.signature(function).parameters.values() if one.kind != one.VAR_KEYWORD]
    assert named and function.__doc__ and all(one.annotation is not one.empty for one in named)
    if name == "evaluate":
        assert [one.name for one in named if f"{one.name}: " not in function.__doc__] == []


@pytest.mark.slow
def test_the_example_notebook_runs(tmp_path, monkeypatch):
    import nbclient
    import nbformat

    monkeypatch.setenv("PATH", f"{Path(sys.executable).parent}{os.pathsep}{os.environ['PATH']}")
    notebook = nbformat.read(Path(__file__).parents[2] / "examples" / "notebook.ipynb", as_version=4)
    nbclient.NotebookClient(notebook, timeout=900, resources={"metadata": {"path": tmp_path}}).execute()
    shown = [kind for cell in notebook.cells for output in cell.get("outputs", ()) for kind in output.get("data", ())]
    assert shown.count("image/png") >= 2 and shown.count("text/html") >= 4
