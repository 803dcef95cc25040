import json
import subprocess
import sys
from pathlib import Path

import pandas as pd
import pytest
from prefect import get_client
from sklearn.metrics import roc_auc_score

import nextbar
from nextbar.data.simulated import simulate_market
from nextbar.models.catalogue import CATALOGUE
from tests.fake_yahoo import FakeYahoo
from tests.flows.user import BARS, DAYS, QUICK, TRAINED_TO, eventually


def test_a_run_is_logged_as_a_parent_with_a_child_for_each_model(first_run):
    user, result = first_run
    parent = user.mlflow.get_run(result["run_id"])
    assert parent.info.status == "FINISHED"
    assert parent.data.params["data_hash"] == result["data_hash"]
    assert parent.data.tags["nextbar.verdict"] == result["verdict"]["sentence"]
    assert {"roc.png", "leaderboard.csv", "predictions.parquet", "report.html", "data_docs"} <= {
        file.path for file in user.mlflow.list_artifacts(result["run_id"])
    }
    children = {run.info.run_name: run for run in user.runs(f"tags.mlflow.parentRunId = '{result['run_id']}'")}
    assert set(children) == {"logistic", "baseline"}
    child = children["logistic"]
    assert {"roc.png", "importance.png", "confusion_matrix.png", "model"} <= {
        file.path for file in user.mlflow.list_artifacts(child.info.run_id)
    }
    scored = pd.read_parquet(result["predictions"]).query("model == 'logistic'").dropna(subset="label")
    assert child.data.metrics["pooled_auc"] == pytest.approx(roc_auc_score(scored["label"], scored["probability"]))
    by_fold = {point.step: point.value for point in user.mlflow.get_metric_history(child.info.run_id, "fold_auc")}
    expected = {fold: roc_auc_score(rows["label"], rows["probability"]) for fold, rows in scored.groupby("fold")}
    assert by_fold == pytest.approx(expected)
    assert child.data.metrics["auc"] == pytest.approx(sum(expected.values()) / len(expected))
    assert user.mlflow.get_model_version_by_alias("prices", "champion").tags["verdict"] == result["verdict"]["sentence"]


def test_each_model_and_fold_is_a_prefect_task(first_run):
    user, result = first_run
    own = {"flow_runs": {"id": {"any_": [user.mlflow.get_run(result["run_id"]).data.tags["nextbar.flow_run"]]}}}

    def task_names():
        with get_client(sync_client=True) as client:
            return {task["name"] for task in client.request("POST", "/task_runs/filter", json=own).json()}

    assert eventually(lambda: {*(f"logistic fold {number}" for number in range(3)), "logistic refit"} <= task_names())


def test_the_flow_and_evaluate_give_the_same_predictions(first_run):
    user, result = first_run
    direct = nextbar.evaluate(
        nextbar.read_bars(user.prices), models="logistic", tune=False, folds=2, end=DAYS[TRAINED_TO]
    )
    pd.testing.assert_frame_equal(pd.read_parquet(result["predictions"]), direct.predictions, check_exact=True)


def test_the_champion_loads_in_a_new_process(first_run):
    user, result = first_run
    code = (
        f"import nextbar, mlflow; mlflow.set_tracking_uri({result['tracking_uri']!r});"
        "model = mlflow.pyfunc.load_model('models:/prices@champion');"
        f"print(model.predict(nextbar.read_bars({str(user.prices)!r})).tail(3)"
        ".to_json(orient='records', date_format='iso'))"
    )
    forecasts = json.loads(subprocess.check_output([sys.executable, "-c", code], cwd=user.workspace.parent))
    assert [(one["symbol"], one["date"][:10]) for one in forecasts] == [(f"S000{n}", DAYS[-1]) for n in range(3)]
    assert all(0 < one["probability"] < 1 for one in forecasts)


def test_yahoo_trains_a_study_and_names_the_symbol_it_does_not_know(user, monkeypatch):
    yahoo = FakeYahoo(BARS).install(monkeypatch)
    result = user.invoke("run", "s0000", "S0001", "BRK.B", *QUICK)
    assert result.exit_code == 0
    assert "BRK.B is excluded" in result.stderr and "BRK-B" in result.stderr
    assert "Skill found" in result.stdout and "report.html" in result.stdout
    assert user("daily", "--name", "BRK.B-S0000-S0001", "--as-of", DAYS[-1])["added"] == 2

    assert "NOPE" in user.refused("run", "NOPE")
    yahoo.offline = True
    assert "network" in user.refused("run", "S0002", code=1)


def test_bad_input_gets_one_message_and_leaves_nothing_running(user, monkeypatch):
    yahoo = FakeYahoo(BARS).install(monkeypatch)
    folder = user.workspace.parent
    (folder / "empty.csv").touch()
    BARS.groupby("symbol").head(60).to_csv(folder / "short.csv", index=False)
    rising = BARS[["date", "symbol", "close"]][:700]
    rising.loc[400:, "close"] = rising["close"][400] * 1.001 ** pd.RangeIndex(300)
    rising.to_csv(folder / "rising.csv", index=False)
    for arguments, cause in [
        (["--file", folder / "absent.csv"], "absent.csv"),
        (["--file", folder / "empty.csv"], "empty"),
        (["--file", folder / "short.csv"], "history"),
        (["--file", folder / "rising.csv"], "only one class"),
        (["--file", user.prices, "--start", "2030-01-01"], "No bars lie between"),
        (["S0000", "--horizon", "soon"], "horizon cannot be 'soon'"),
        (["S0000", "--models", "forest"], "Did you mean 'random_forest'"),
        (["S0000", "--models", "my.missing:Model"], "does not load"),
        (["S0000", "--demo"], "one source"),
        (["prices.csv"], "--file"),
        ([], "no bars to use"),
    ]:
        assert cause in user.refused("run", *arguments)
    assert yahoo.requests == 0
    assert not user.runs("status = 'RUNNING'")
    stopped = user.runs("status = 'FAILED'")[-1]
    assert "history" in stopped.data.tags["nextbar.error"]
    assert [file.path for file in user.mlflow.list_artifacts(stopped.info.run_id)] == ["data_docs"]
    assert [file.parent.name for file in user.workspace.glob("studies/*/study.yaml")] == ["prices"]


def test_only_what_is_new_is_fitted_and_nothing_stale_is_returned(user):
    folder = user.workspace.parent
    again = ["run", "--name", "prices", "--end", DAYS[TRAINED_TO]]
    assert user(*again)["fits"] == {"fitted": 0, "cached": 4}
    counts = user(*again, "--models", "logistic,sklearn.dummy:DummyClassifier")["fits"]
    assert counts == {"fitted": 3, "cached": 4}

    BARS.assign(volume=BARS["volume"] + 1000 * (BARS.index == 100)).to_csv(user.prices, index=False)
    assert user(*again, "--models", "logistic")["fits"]["cached"] == 0

    (folder / "study.yaml").write_text("files: prices.csv\nfeatures: [volume, mine:signal]")
    aucs = []
    for formula in ("bars.close.pct_change()", "bars.close.pct_change(60)"):
        (folder / "mine.py").write_text(f"def signal(bars): return {formula}")
        result = user("run", "--study", folder / "study.yaml", *QUICK)
        assert result["fits"]["cached"] == 0
        aucs.append(result["models"][0]["auc"])
    assert aucs[0] > aucs[1] + 0.05

    # The model keeps its own copy of the function.
    (folder / "mine.py").unlink()
    assert user("daily", "--as-of", DAYS[-1])["added"] == 3


def test_another_file_of_the_same_name_is_pointed_out(user):
    other = user.prices.parent / "other" / "prices.csv"
    other.parent.mkdir()
    BARS[:700].to_csv(other, index=False)
    assert f"The study prices used {user.prices}." in user.invoke("run", "--file", other, *QUICK).stderr


def test_a_failed_model_is_shown_and_the_others_go_on(user):
    (user.workspace.parent / "mine.py").write_text(
        "from sklearn.naive_bayes import GaussianNB\nclass Broken(GaussianNB):\n    def fit(self, X, y): 1 / 0\n"
    )
    result = user("run", "--name", "prices", "--models", f"logistic,{user.workspace.parent}/mine.py:Broken")
    failed = result["models"][-1]
    assert (failed["name"], failed["auc"], failed["error"]) == (
        "mine:Broken",
        None,
        "ZeroDivisionError: division by zero",
    )
    assert [run.info.run_name for run in user.runs("status = 'FAILED'")] == ["mine:Broken"]


def test_a_mixed_study_trains_and_backtests_with_no_invented_bar(user):
    coin = simulate_market(1, 980, seed=8).bars.assign(symbol="BTC-USD", date=pd.date_range(DAYS[0], periods=980))
    late, delisted = BARS[700:1400][400:], BARS[1400:][:500]
    bars = pd.concat(
        [BARS[:700].assign(symbol="^GSPC"), late.assign(symbol="NA"), delisted.assign(symbol="=1+1"), coin]
    )
    bars.to_csv(user.prices, index=False)
    name = "<b>it's {{ mixed }}/.."
    result = user("run", "--file", user.prices, "--name", name, *QUICK)
    traded = user("backtest", "--name", name)
    real = set(zip(bars["date"], bars["symbol"], strict=True))
    predictions, trades = (
        pd.read_parquet(result["predictions"]),
        pd.read_csv(traded["files"]["trades"], na_filter=False),
    )
    assert set(trades["symbol"]) == {"^GSPC", "NA", "'=1+1", "BTC-USD"}
    assert set(zip(predictions["date"], predictions["symbol"], strict=True)) <= real
    assert set(zip(pd.to_datetime(trades["date"]), trades["symbol"].str.lstrip("'"), strict=True)) <= real
    assert "<b>it" not in Path(traded["report"]).read_text()
    assert Path(traded["report"]).is_relative_to(user.workspace / "studies")


def test_all_nine_models_run_on_the_demo(user):
    result = user("run", "--demo", "--models", ",".join(CATALOGUE), "--folds", "2", "--start", "2012-01-01")
    assert {model["name"] for model in result["models"] if 0.4 < model["auc"] < 0.56} == {*CATALOGUE, "baseline"}
    (forest,) = user.runs("run_name = 'random_forest'")
    trials = pd.read_csv(
        user.mlflow.download_artifacts(forest.info.run_id, "tuning_trials.csv", str(user.workspace.parent))
    )
    assert set(trials.groupby("fold").size()) == {4}
    assert {"out_of_bag_error", "walk_forward_error"} <= set(forest.data.metrics)


def test_check_groups_findings_and_accounts_for_every_row(new_user):
    faulty = BARS.copy()
    faulty.loc[300:310, ["open", "high", "low", "close"]] *= 100
    faulty.to_csv(new_user.prices, index=False)
    shown = new_user.invoke("check", "--file", new_user.prices, "--on-error", "exclude")
    assert shown.exit_code == 2
    assert f"S0000 {DAYS[300]}" in shown.stdout and "S0000 is excluded" in shown.stdout
    result = json.loads(new_user.invoke("check", "--file", new_user.prices, "--json").stdout)
    # A change of units drops no bar. It restarts the history, and 11 bars are all warm-up.
    assert [loss["rows"] for loss in result["losses"]] == [0, 4 * 21 + 11, 4 * 2, 0]
    assert result["usable_rows"] == 2100 - 11 - 84 - 8
    assert new_user("check", "--demo")["bars"] == 10_062
    assert not new_user.workspace.exists()


def test_selfcheck_prints_both_rates(new_user):
    result = new_user("selfcheck", *QUICK, "--markets", "3", "--symbols", "4", "--days", "800", "--auc", "0.6")
    assert result["detections"]["claimed"] == 3 > result["false_alarms"]["claimed"]
    assert "too few" in new_user.refused("selfcheck", "--days", "100")
