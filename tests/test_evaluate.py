import subprocess
import sys

import numpy as np
import pandas as pd
import pytest
from sklearn.metrics import roc_auc_score

import nextbar
from nextbar.data.simulated import simulate_market
from nextbar.models.catalogue import CATALOGUE

BARS = simulate_market(3, 700, edge="linear", strength=0.3, seed=4).bars
QUICK = {"models": ["logistic", "naive_bayes"], "tune": False, "folds": 3}


def test_the_leaderboard_can_be_recomputed_from_the_predictions():
    result = nextbar.evaluate(BARS, **QUICK, importance=True)
    assert set(result.leaderboard["name"]) == {"logistic", "naive_bayes", "baseline"}
    for row in result.leaderboard.itertuples():
        own = result.predictions.query("model == @row.name").dropna(subset="label")
        by_fold = [roc_auc_score(fold["label"], fold["probability"]) for _, fold in own.groupby("fold")]
        assert row.auc == pytest.approx(sum(by_fold) / len(by_fold))
        assert row.pooled_auc == pytest.approx(roc_auc_score(own["label"], own["probability"]))
        assert row.auc_low <= row.auc <= row.auc_high
    assert result.verdict.skill and result.verdict.p_value < 0.01
    assert result.selected == result.leaderboard.set_index("name")["statistic"].idxmax()
    assert result.importance.query("model == 'logistic'")["feature"].iloc[0] in (
        "return_1",
        "market_return_1",
        "session",
    )


def test_rows_with_no_label_are_still_predicted():
    predictions = nextbar.evaluate(BARS, **QUICK, dead_band=0.005).predictions.query("model == 'logistic'")
    assert len(predictions) == (BARS["date"] >= predictions["date"].min()).sum()
    assert 0.1 < predictions["label"].isna().mean() < 0.6
    assert predictions["probability"].between(0, 1).all()


@pytest.mark.parametrize(
    "settings", [{"models": list(CATALOGUE)}, {"label": "beats_median", "window": 200, "models": "logistic"}]
)
def test_rewriting_later_bars_leaves_earlier_predictions_identical(settings):
    settings |= {"tune": True, "regimes": True, "horizon": 3, "folds": 2}
    # Two days into the last fold, where its purge matters most.
    cut = BARS["date"][21 + 441 + 2]
    other = simulate_market(3, 700, seed=5).bars
    prices = ["open", "high", "low", "close"]
    at_cut = BARS["date"] == cut
    other[prices] = other[prices].mul(np.repeat((BARS["close"] / other["close"])[at_cut].to_numpy(), 700), axis=0)
    rewritten = BARS.where(BARS["date"] <= cut, other)

    before, after = (nextbar.evaluate(bars, **settings).predictions.drop(columns="label") for bars in (BARS, rewritten))
    earlier = before["date"] <= cut
    assert set(before.loc[earlier, "fold"]) == {1, 2}
    pd.testing.assert_frame_equal(before[earlier], after[earlier], check_exact=True)
    assert not np.allclose(before.loc[~earlier, "probability"], after.loc[~earlier, "probability"])


def test_too_few_test_dates_give_no_p_value():
    verdict = nextbar.evaluate(BARS, **QUICK, horizon=20).verdict
    assert (verdict.skill, verdict.p_value) == (False, None)
    assert verdict.sentence.startswith("Not enough data to judge")


@pytest.mark.parametrize("days", [1, 15, 23, 120])
def test_too_little_history_is_refused(days):
    with pytest.raises(nextbar.InputError, match="history"):
        nextbar.evaluate(BARS.groupby("symbol").head(days), **QUICK)


def test_a_failing_model_is_shown_as_failed(tmp_path):
    (tmp_path / "mine.py").write_text(
        "from sklearn.naive_bayes import GaussianNB\n"
        "class Broken(GaussianNB):\n    def fit(self, X, y): raise RuntimeError('out of luck')\n"
    )
    broken = f"{tmp_path}/mine.py:Broken"
    with pytest.warns(nextbar.DataWarning, match="mine:Broken failed"):
        board = nextbar.evaluate(BARS, models=["logistic", broken], tune=False).leaderboard.set_index("name")
    assert board.loc["mine:Broken", "error"] == "RuntimeError: out of luck"
    with pytest.raises(nextbar.NextbarError, match="Every model failed"):
        nextbar.evaluate(BARS, models=[broken])


def test_a_faulty_symbol_is_excluded_by_name():
    faulty = BARS.copy()
    faulty.loc[300:310, ["open", "high", "low", "close"]] *= 100
    with pytest.warns(nextbar.DataWarning) as told:
        result = nextbar.evaluate(pd.concat([faulty, BARS[:10].assign(symbol="NEW")]), **QUICK, on_error="exclude")
    assert {str(warning.message).partition(":")[0] for warning in told} >= {"S0000 is excluded", "NEW is excluded"}
    assert set(result.predictions["symbol"]) == {"S0001", "S0002"}


def test_a_mistyped_setting_suggests_the_right_one():
    with pytest.raises(nextbar.InputError, match="Did you mean 'horizon'"):
        nextbar.evaluate(BARS, horizont=2)


@pytest.mark.parametrize(
    ("statement", "absent"),
    [
        ("import nextbar.cli", ["pandas", "pydantic", "prefect", "mlflow", "sklearn"]),
        ("from nextbar import evaluate, simulate", ["prefect", "mlflow", "matplotlib", "great_expectations"]),
    ],
)
def test_imports_stay_light(statement, absent):
    code = f"import sys; {statement}; print([name for name in {absent} if name in sys.modules])"
    assert subprocess.check_output([sys.executable, "-c", code], text=True) == "[]\n"
