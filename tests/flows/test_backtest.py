import shutil
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
import yaml
from prefect import get_client

import nextbar
from nextbar.flows.backtest import backtest
from nextbar.study.sweeps import SWEEPS
from nextbar.study.trading import BacktestSettings
from tests.flows.user import BARS, DAYS, TRAINED_TO


def test_a_backtest_trades_the_stored_predictions_on_the_runs_own_snapshot(user, first_run):
    user.prices.unlink()
    result = user("backtest")
    predictions = pd.read_parquet(first_run[1]["predictions"]).query("model == 'logistic'")
    weights = predictions.assign(weight=(predictions["probability"] > predictions["up_rate"]) / 3)
    expected = nextbar.simulate(
        BARS[BARS["date"] <= DAYS[TRAINED_TO]],
        weights.pivot(index="date", columns="symbol", values="weight"),
        cost_bps=5,
    ).equity
    equity = pd.read_csv(result["files"]["equity"], parse_dates=["date"], index_col="date")["equity"]
    np.testing.assert_allclose(equity, expected[equity.index], rtol=1e-9)

    run = user.mlflow.get_run(result["run_id"])
    assert run.data.tags["nextbar.study_run"] == first_run[1]["run_id"]
    assert run.data.metrics["sharpe"] == result["sharpe"] > result["benchmark_sharpe"]
    assert "report.html" in [file.path for file in user.mlflow.list_artifacts(result["run_id"])]
    assert "Skill found" in Path(result["report"]).read_text()
    with get_client(sync_client=True) as client:
        assert "benchmark" in client.request("GET", "/artifacts/prices-backtest/latest").json()["data"]


def test_every_distinct_try_counts_once(user):
    again = ["run", "--name", "prices", "--models", "logistic,naive_bayes"]
    user(*again)
    costly = ["backtest", "--model", "logistic", "--cost-bps", "20"]
    first = user(*costly)
    assert first["trials"] == 2
    user(*again)
    assert user(*costly)["trials"] == 2

    swept = user("backtest", "--model", "all", "--threshold", "0.48,0.52", "--strategy", "long_flat,long_short")
    assert (len(swept["sweep"]), swept["trials"]) == (8, 9)
    assert 0 <= swept["overfitting_probability"] <= 1
    assert swept["sharpe"] == pytest.approx(max(trial["sharpe"] for trial in swept["sweep"]))

    for run in user.runs("tags.`nextbar.kind` = 'trial'"):
        user.mlflow.delete_run(run.info.run_id)
    last = user(*costly)
    assert (last["trials"], last["sharpe"]) == (9, first["sharpe"])
    assert last["deflated_sharpe"] < first["deflated_sharpe"]


def test_a_check_of_costs_is_no_try_and_changes_no_verdict(user):
    study = user.workspace / "studies" / "prices" / "study.yaml"
    study.write_text(yaml.safe_dump(yaml.safe_load(study.read_text()) | {"trading": {"strategy": "rank"}}))
    assert user("backtest", "--smoothing", "0,2")["trials"] == 2
    before = user("backtest")
    assert (before["benchmark"], before["verdict"]["profitable"]) == ("cash", True)
    dear = user("backtest", "--smoothing", "0,2", "--cost-bps", "100", "--capital", "1e6")
    assert (dear["trials"], dear["verdict"]["profitable"], len(dear["capacity"])) == (2, False, 5)
    after = user("backtest")
    assert (after["verdict"], after["deflated_sharpe"]) == (before["verdict"], before["deflated_sharpe"])

    # As the first release left them: logged, with no returns.
    for returns in user.workspace.glob("research/trials/*.parquet"):
        returns.unlink()
    assert user("backtest")["trials"] == 2
    study.write_text(yaml.safe_dump(yaml.safe_load(study.read_text()) | {"holdout": DAYS[600]}))
    assert "now seals" in user.refused("backtest")


def test_the_form_describes_every_setting_and_a_bad_value_gets_one_message(user):
    form = backtest.parameters.model_dump_for_openapi()["properties"]
    assert form.keys() >= {*BacktestSettings.model_fields, *SWEEPS.values(), "sweep_models"}
    assert all(field["description"] for field in form.values())
    with pytest.raises(nextbar.InputError, match=r"^smoothing is 'fast'\. [^.]*\.$"):
        backtest(workspace=str(user.workspace), smoothing="fast")


def test_bad_requests_name_the_cause_and_count_as_no_trial(user, first_run):
    for arguments, cause in [
        (["--run", "xyz"], first_run[1]["run_id"]),
        (["--model", "knn"], "Choose from: logistic"),
        (["--name", "price"], "Did you mean 'prices'"),
        (["--cost-bps", "-1"], "cost_bps"),
        (["--strategy", "moon"], "long_flat"),
        (["--start", DAYS[5]], "out-of-sample"),
    ]:
        assert cause in user.refused("backtest", *arguments)
    idle = user("backtest", "--threshold", "1")
    assert (idle["sharpe"], idle["deflated_sharpe"], idle["trials"]) == (None, None, 1)
    assert user.invoke("backtest", "--threshold", "1").exit_code == 0


def test_a_moved_workspace_works(new_user):
    new_user("run", "--file", new_user.prices, "--models", "naive_bayes", "--folds", "1")
    new_user.workspace = Path(shutil.move(new_user.workspace, new_user.workspace.with_name("moved")))
    assert Path(new_user("backtest")["report"]).is_relative_to(new_user.workspace)
    assert new_user("daily", "--as-of", DAYS[-1])["added"] == 3
    assert not new_user.workspace.with_name("my workspace").exists()


def test_pruning_spares_what_models_and_the_ledger_need(user):
    user("daily", "--as-of", DAYS[TRAINED_TO + 1])

    def snapshots():
        return {file for file in user.workspace.glob("snapshots/*") if file.suffix != ".keep"}

    needed = snapshots()
    user.refused("run", "--name", "prices", "--end", DAYS[50])
    held = {one["kind"]: one for one in user("prune", "--dry-run")["holdings"]}
    assert 0 < held["snapshots"]["prunable_bytes"] < held["snapshots"]["bytes"]
    assert list(user.workspace.glob("cache/fits/*"))

    user("prune")
    assert snapshots() == needed and sorted(file.suffix for file in needed) == [".delta", ".parquet"]
    assert not list(user.workspace.glob("cache/fits/*"))
    assert user("backtest")["sharpe"] > 0
    assert user("daily", "--as-of", DAYS[TRAINED_TO + 2])["added"] == 3
