"""Rules as models: `rule:FEATURE` and `rule:-FEATURE`."""

from functools import cache

import numpy as np
import pandas as pd
import pytest
from scipy.stats import rankdata

import nextbar
from nextbar.data.simulated import simulate_market
from nextbar.models.forecaster import Forecaster
from nextbar.models.rules import NormalScores
from nextbar.report.figures import model_artifacts
from tests.stages import plan_of, ready_of, result_of

pytestmark = pytest.mark.filterwarnings("ignore::nextbar.DataWarning")

QUICK = {"features": ["returns"], "folds": 2, "tune": False, "label": "beats_median"}
OTHERS = ["logistic", "naive_bayes", "ensemble"]
RULES = ["rule:-return_1", "rule:-column:pe", "rule:rsi_14"]


@cache
def bars():
    """Tomorrow reverses today. The column `pe` has gaps and outliers, and drifts out of its early range."""
    market = simulate_market(8, 500, edge="linear", strength=0.3).bars
    rng = np.random.default_rng(0)
    pe = rng.integers(5, 60, len(market)) + np.where(market["date"] > "2001-06", 500.0, 0)
    pe *= rng.choice([1, 1e9, -1e25, np.nan], len(market), p=[0.84, 0.04, 0.02, 0.1])
    return market.assign(pe=pe)


@cache
def result():
    return nextbar.evaluate(bars(), models=OTHERS + RULES, **QUICK)


def test_a_rule_is_judged_and_backtested_like_any_model():
    board = result().leaderboard.set_index("name")
    assert result().selected == "rule:-return_1" and result().verdict.skill
    assert board.loc["rule:-return_1", "rank_ic"] > 0.15 > 0.05 > abs(board.loc["rule:-column:pe", "rank_ic"])
    assert result().backtest("rule:-return_1", strategy="rank").model == "rule:-return_1"
    assert "not_explained.txt" not in model_artifacts(result()._result.comparison, "rule:-column:pe")


def test_a_rule_keeps_its_features_order_through_gaps_outliers_and_drift():
    rows = result().predictions.query("model == 'rule:-column:pe'").merge(bars()[["date", "symbol", "pe"]])
    for _, fold in rows.groupby("fold"):
        known = fold.dropna(subset="pe")
        for column in ("score", "probability"):
            assert rankdata(known[column]).tolist() == rankdata(-known["pe"]).tolist()
        assert fold.loc[fold["pe"].isna(), "score"].unique().tolist() == [0]


@pytest.mark.parametrize("past", [[np.nan], [7.0] * 9, [0.0] * 99 + [1.0], np.arange(100) * 1e-12])
def test_normal_scores_rise_strictly_whatever_they_were_fitted_on(past):
    values = np.array([-np.inf, -1e30, -1, 0, 1e-12, 0.5, 1, 7, 8, 1e30, np.inf])
    scores = NormalScores().fit(np.array(past)).transform(values)
    assert np.isfinite(scores).all() and (np.diff(scores) > 0).all()


def test_a_rule_changes_no_other_models_predictions_or_keys():
    alone = result_of(ready_of(bars(), models=OTHERS, **QUICK))
    mixed = result_of(ready_of(bars(), models=RULES + OTHERS, **QUICK))
    for name in (*OTHERS, "baseline"):
        assert np.array_equal(alone.comparison.probabilities[name], mixed.comparison.probabilities[name])
    keys = [[one.ready.plan.model_key(one.ready.plan.model(name)) for name in OTHERS] for one in (alone, mixed)]
    assert keys[0] == keys[1]
    assert alone.ready.dataset.fingerprint == mixed.ready.dataset.fingerprint
    assert mixed.forecaster("ensemble").card.recipe == alone.forecaster("ensemble").card.recipe


def test_a_stored_rule_forecasts_from_its_feature_alone(tmp_path):
    result().forecaster("rule:-column:pe").save(tmp_path)
    loaded = Forecaster.load(tmp_path)
    rows = loaded.predict(bars()[["date", "symbol", "close", "pe"]]).merge(bars()).dropna(subset="pe")
    assert list(loaded.card.features) == ["column:pe"]
    assert rankdata(rows["probability"]).tolist() == rankdata(-rows["pe"]).tolist()


def test_a_function_in_a_file_is_a_rule_and_is_stored_with_it(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    (file := tmp_path / "mine.py").write_text("def score(bars):\n    return bars['close'].pct_change()\n")
    plan = plan_of(models=[f"rule:-{file}:score"])
    found = nextbar.evaluate(bars(), models=["rule:-mine.py:score"], **QUICK)
    assert found.selected == "rule:-mine:score" and found.verdict.skill
    found.forecaster().save(tmp_path / "model")
    file.write_text("def score(bars):\n    return bars['close'].pct_change(2)\n")
    edited = plan_of(models=[plan.models[0].key])
    assert edited.model_key(edited.models[0]) != plan.model_key(plan.models[0])
    file.unlink()
    pd.testing.assert_frame_equal(
        Forecaster.load(tmp_path / "model").predict(bars()), found.forecaster().predict(bars())
    )


def test_a_rules_function_is_audited_for_look_ahead():
    with pytest.raises(nextbar.InputError, match="Look-ahead in peek"):
        nextbar.evaluate(bars(), models={"rule:peek": lambda own: own["close"].pct_change().shift(-1)}, **QUICK)


def test_spellings_of_a_rule():
    names = [model.name for model in plan_of(models="Rule: -Return 5, rule:rank:momentum, rule:column:P/E").models]
    assert names == ["rule:-return_5", "rule:rank:momentum", "rule:column:P/E"]


@pytest.mark.parametrize(
    ("settings", "message"),
    [
        ({"models": "rule:momentun"}, "In rule:momentun.*momentum"),
        ({"models": "rule:returns"}, "names a group.*return_1"),
        ({"models": "rule:category:sector"}, "have no order"),
        ({"models": "rule:return_1, rule:Return 1"}, "Two rules are named rule:return_1"),
        ({"models": "rule:return_1, logistic, ensemble"}, "Rules do not count"),
        ({"models": "rule:return_1", "params": {"rule:return_1": {"C": 1}}}, "nothing to fit"),
        ({"models": "rule:volume_1_to_21"}, "needs volume"),
        ({"models": "rule:column:empty"}, "missing on every row"),
    ],
)
def test_a_rule_that_cannot_work_is_refused(settings, message):
    with pytest.raises(nextbar.InputError, match=message):
        ready_of(bars().drop(columns="volume").assign(empty=np.nan), **QUICK | settings)
