"""Where the stages meet: inputs that are read twice, settings that change under a champion, and the seal."""

import pickle
from datetime import date
from types import SimpleNamespace

import numpy as np
import pandas as pd
import pytest

import nextbar
from nextbar.api.evaluate import plan_and_frames
from nextbar.data.loaded import ALL_EXTRA
from nextbar.data.resampling import resample
from nextbar.data.simulated import simulate_market
from nextbar.data.sources import read_market
from nextbar.live.status import export_ledger, study_status
from nextbar.research.tries import open_record, record_try
from nextbar.study.settings import Study
from nextbar.study.timeline import TIMELINES
from nextbar.study.user_code import describe
from nextbar.study.workspace import Workspace
from nextbar.tracking.ledger import Ledger
from nextbar.train.plan import Plan
from nextbar.train.prepare import prepare
from nextbar.train.promote import decide_roles
from nextbar.train.retrain import as_read_today
from tests.stages import plan_of, ready_of, result_of

BARS = simulate_market(4, 420, seed=1).bars
DAYS = BARS["date"][:420]
HALF = pd.factorize(BARS["symbol"])[0] // 2
QUICK = {"models": "naive_bayes", "features": "return_5", "tune": False, "folds": 2}


def features_of(bars, extra=None, **settings):
    plan, frames = plan_and_frames(bars, settings)
    return plan.features.compute(read_market(plan.study, extra or plan.extra, frames=frames)).values


@pytest.mark.parametrize(
    "sector",
    [
        pd.Categorical(np.array(["energy", "banks"])[HALF]),
        pd.Categorical(HALF),
        HALF * 10,
        pd.array(HALF, dtype="Int64"),
        HALF > 0,
        np.array(["010", "020"])[HALF],
        np.array(["10.0", "20.0"])[HALF],
    ],
)
def test_a_category_is_the_same_however_it_is_typed_and_read(sector):
    features = ["category:sector", "rank(sector):return_5"]
    values = features_of(BARS.assign(sector=sector), features=features)
    codes, ranks = values.T.reshape(2, -1, 4)
    assert (codes == codes[0, [0, 0, 2, 2]]).all() and codes[0, 0] != codes[0, 2]
    returns = features_of(BARS, features="return_5").reshape(-1, 4)
    np.testing.assert_array_equal(ranks, np.where(returns > returns[:, [1, 0, 3, 2]], 0.75, 0.25))
    # A daily run reads the bars before it knows which columns its models take for categories.
    np.testing.assert_array_equal(features_of(BARS.assign(sector=sector), ALL_EXTRA, features=features), values)


def test_a_result_pickles_and_its_forecaster_finds_a_column_by_one_word():
    bars = BARS.assign(**{"GICS Sector": np.array(["energy", "banks"])[HALF]})
    features = ["category:sector", lambda bars: bars["close"].pct_change()]
    result = nextbar.evaluate(bars, **QUICK | {"features": features})
    copy = pickle.loads(pickle.dumps(result))
    assert copy.verdict == result.verdict and copy.features.equals(result.features)
    forecaster = result_of(ready_of(bars, **QUICK | {"features": "return_5, category:sector"})).forecaster()
    assert len(forecaster.predict(bars)) == len(result.features)


def test_a_weekly_forecaster_takes_the_daily_bars_that_it_was_trained_on():
    bars = simulate_market(1, 1003).bars
    table = pd.Series(np.random.default_rng(0).normal(size=len(bars)), bars["date"], name="fear")
    settings = {"interval": "week", "features": "column:fear", "tables": {"mood": {"file": table, "lag": 1}}}
    result = nextbar.evaluate(bars, **QUICK | settings)
    with pytest.warns(nextbar.DataWarning, match="unfinished"):
        assert result.forecaster().predict(bars)["date"].tolist() == result.features["date"].tolist()


def test_a_feature_cannot_take_the_name_of_a_key():
    with pytest.raises(nextbar.InputError, match="cannot be named label"):
        features_of(BARS, features={"label": "return_5"})


def test_a_weekly_bar_keeps_a_value_from_the_middle_of_its_week():
    bars = BARS[:10].assign(surprise=[np.nan, 1, 2, np.nan, np.nan] + [np.nan] * 5)
    weekly, _ = resample(bars, TIMELINES["week"], DAYS[9])
    np.testing.assert_array_equal(weekly["surprise"], [2, np.nan])


def test_a_bar_dated_before_the_hold_out_that_closes_inside_it_is_sealed():
    bars = BARS[:240][["symbol", "close"]].assign(date=pd.date_range("2000-01-01", periods=240, freq="MS"))
    plan, frames = plan_and_frames(bars, QUICK | {"features": "returns", "interval": "month", "holdout": "2019-06-15"})
    assert prepare(read_market(plan.study, frames=frames), plan).data.bars["date"].max() == pd.Timestamp("2019-05-01")


def test_status_and_export_hide_what_the_ledger_held_before_the_seal(tmp_path):
    workspace, study = Workspace.open(tmp_path / "space", create=True), Study(name="live", holdout=DAYS[6])
    stamp = pd.DataFrame({"line": study.target, "date": DAYS[:10], "data_hash": ""})
    Ledger(workspace.folder("live")).append(
        forecasts=stamp.assign(symbol="A", probability=0.6, model_version=1, made_at="", after_the_fact=False),
        outcomes=stamp.assign(symbol="A", outcome=["up", "down"] * 5, scored_at="then"),
    )
    export_ledger(workspace, study, tmp_path / "out.csv")
    assert pd.read_csv(tmp_path / "out.csv")["outcome"].notna().tolist() == [True] * 4 + [False] * 2
    status = study_status(workspace, study)
    assert (status["ledger"], status["live"]["forecasts"]) == ({"forecasts": 6, "scored": 4}, 4)
    assert status["forecasts"][0]["date"] == f"{DAYS[5]:%F}"


def test_other_values_under_one_column_name_are_another_try(tmp_path):
    workspace = Workspace.open(tmp_path, create=True)

    def tries(seed, days=420):
        bars = BARS[:420].assign(signal=np.random.default_rng(seed).normal(size=420))[:days]
        result = result_of(ready_of(bars, **QUICK | {"features": "column:signal"}))
        return record_try(
            open_record(workspace), result, f"{len(list(tmp_path.rglob('*')))}", "evaluate"
        ).comparison.verdict.tries

    assert [tries(0, 400), tries(1, 400), tries(0, 400), tries(2, 400)] == [1, 2, 2, 3]
    # A retrain on newer bars adds no try, and takes none back.
    assert tries(2) == 3


def test_numpy_integers_and_keyword_defaults_tell_functions_apart():
    def over(window):
        return lambda bars: bars["close"].pct_change(window)

    def by_keyword(window):
        return lambda bars, *, window=window: bars["close"].pct_change(window)

    for make in (over, by_keyword):
        assert describe(make(np.int64(5))) == describe(make(5)) != describe(make(np.int64(6)))


def role_after(trained, **changes):
    """What the same model on the same bars becomes, when the champion's study had other settings."""
    plan, result = plan_of(**QUICK | trained), result_of(ready_of(BARS, **QUICK | changes))
    champion = SimpleNamespace(number=1, data_end=DAYS[400], record=SimpleNamespace(lineage=0, model="naive_bayes"))
    registry = SimpleNamespace(
        holder=lambda: champion,
        card=lambda _: SimpleNamespace(study=plan.study, symbols=tuple(BARS["symbol"].unique())),
        model_key=lambda _: plan.model_key(plan.models[0]),
        tracker=SimpleNamespace(workspace=SimpleNamespace(snapshots=None)),
    )
    [decision] = decide_roles(registry, result)
    return decision.role, decision.lineage, decision.reason


@pytest.mark.parametrize(
    ("before", "after"), [(None, "members.csv"), ({"top": 3}, None), ({"top": 3}, {"top": 2}), ("a.csv", "b.csv")]
)
def test_another_universe_makes_a_new_champion(before, after):
    assert role_after({"universe": before}, universe=after) == (
        "champion",
        1,
        "It has another universe than version 1.",
    )


def test_a_moved_member_list_or_another_on_error_leaves_the_model_the_same():
    refit = ("champion", 0, "It is a refit of version 1, and passed its checks.")
    assert role_after({"universe": "/old/members.csv"}, universe="/new/members.csv") == refit
    assert role_after({"on_error": "exclude"}) == refit


def test_a_champion_keeps_its_table_when_a_later_study_gives_the_name_to_another(tmp_path):
    def read_from(trained, saved):
        studies = (Study(tables={"signal": source | {"lag": 1}}) for source in (trained, saved))
        return as_read_today(*studies).tables["signal"].model_dump(include={"file", "symbol"}, exclude_none=True)

    (tmp_path / "a.csv").touch()
    own, moved, other = ({"file": str(tmp_path / name)} for name in ("a.csv", "new/a.csv", "b.csv"))
    assert read_from(own, other) == own and read_from(own, moved) == moved
    assert read_from({"file": str(tmp_path / "gone.csv")}, other) == other
    assert read_from({"symbol": "^VIX"}, {"symbol": "^VXN"}) == {"symbol": "^VIX"}


def test_a_classifier_in_net_py_is_no_feature_prefix(tmp_path):
    (tmp_path / "net.py").write_text("from sklearn.linear_model import LogisticRegression as Net")
    study = Study(models="net:Net", params={"net:Net": {"C": 2}}, features="net:return_5").anchored(tmp_path)
    plan = Plan.from_study(study)
    assert (plan.models[0].name, plan.models[0].defaults) == ("net:Net", {"C": 2})
    assert plan.features.features[0].name == "net:return_5"


@pytest.mark.parametrize("earliest", [date(2000, 2, 1), "2000-02-01"])
def test_an_expectation_on_dates_means_the_same_once_saved(earliest):
    rule = {"type": "expect_column_values_to_be_between", "kwargs": {"column": "date", "min_value": earliest}}
    ready = ready_of(BARS[:420], checked=True, expectations=[rule | {"severity": "warning"}], **QUICK)
    [message] = ready.remarks.findings.query("check == @rule['type']")["message"]
    assert "21" in message
