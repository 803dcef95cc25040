"""What the earlier releases stored about tries still counts."""

import json
import shutil

import pandas as pd
import pytest

from nextbar.data.simulated import simulate_market
from nextbar.research.record import ResearchRecord
from nextbar.research.sweep import plan_trials, trade, trading_settings
from nextbar.research.tries import open_record, record_trials, record_try
from nextbar.study.file import write_study
from nextbar.study.settings import digest
from nextbar.study.workspace import Workspace
from nextbar.tracking.store import Tracker
from tests.stages import ready_of, result_of

ADDED_IN_FORMAT_2 = ("model_keys", "listed", "is_automatic", "from_labels", "unsealed")


def backtest(record, result, **settings):
    predictions = result.comparison.predictions()
    trials = plan_trials(["logistic"], trading_settings(result.ready.plan.label, settings))
    swept = trade(result.ready.data, {"logistic": predictions[predictions["model"] == "logistic"]}, trials, 1)
    return record_trials(record, record.runs()[0], trials, swept)


def store_as_released(release, workspace, result, today, scratch):
    """Store the run and the trials of the record `today` where that release kept them."""
    (entry,), tracker, study = today.runs(), Tracker(workspace, "old"), result.ready.plan.study
    workspace.save(study)
    with tracker.run("train", "train", {"nextbar.selected": entry.selected, "nextbar.skill": "false"}) as run_id:
        write_study(scratch / "study.yaml", study)
        result.comparison.predictions().to_parquet(scratch / "predictions.parquet")
        tracker.client.log_artifacts(run_id, str(scratch))
        for name, key in entry.model_keys.items():
            with tracker.run(name, "model", {"mlflow.parentRunId": run_id, "nextbar.model_key": key}):
                pass
    (returns := workspace.folder("old") / "trials").mkdir()
    with tracker.run("backtest", "backtest", {"nextbar.study_run": run_id}) as parent:
        for trial in today.trials():
            tags = {"mlflow.parentRunId": parent, "nextbar.model_key": trial.model_key}
            with tracker.run("trial", "trial", tags | {"nextbar.settings": trial.settings}) as child:
                tracker.log(child, metrics={"period_sharpe": trial.period_sharpe})
            file = returns / f"{digest([trial.model_key, trial.settings])[:24]}.parquet"
            today.returns(trial).to_frame().to_parquet(file)
    tracker.client.delete_run(child)
    if release == "0.1.0":
        shutil.rmtree(returns)
        return
    (folder := workspace.root / "research").mkdir()
    stored = entry.model_dump(mode="json", exclude=set(ADDED_IN_FORMAT_2)) | {"format": 1, "run_id": run_id}
    (folder / f"{run_id}.json").write_text(json.dumps(stored))
    today.evidence(entry).to_parquet(folder / f"{run_id}.parquet")
    (folder / "has-earlier-runs").touch()
    tracker.client.delete_experiment(tracker.experiment_id)


@pytest.mark.slow
@pytest.mark.parametrize("release", ["0.1.0", "0.2.0"])
def test_runs_compared_models_and_trials_are_brought_into_the_record_once(release, tmp_path):
    bars = simulate_market(3, 600, edge="linear", strength=0.2, seed=5).bars
    settings = {"models": "logistic,naive_bayes", "features": "returns", "tune": False, "folds": 2}
    today, workspace = ResearchRecord(), Workspace.open(tmp_path / "workspace", create=True)
    result = record_try(today, result_of(ready_of(bars, name="old", **settings)), "0", "run")
    backtest(today, result, threshold=[0.48, 0.52])
    (scratch := tmp_path / "scratch").mkdir()
    store_as_released(release, workspace, result, today, scratch)

    record = open_record(workspace)
    assert [(run.format, len(run.model_keys)) for run in record.runs()] == [(2, 2)]
    for ours, theirs in zip(record.trials(), today.trials(), strict=True):
        if release == "0.2.0":
            pd.testing.assert_series_equal(record.returns(ours), today.returns(theirs), check_freq=False)
        else:
            assert record.returns(ours) is None
    # MLflow is not read again.
    (workspace.root / "mlflow.db").write_text("damaged")
    record = open_record(workspace)
    verdict = backtest(record, result, threshold=0.5)
    assert verdict.trials == 4
    assert release == "0.1.0" or verdict == backtest(today, result, threshold=0.5)
    assert record_try(record, result, "1", "run").comparison.verdict.tries == 1
    assert backtest(record, result, threshold=0.5).trials == 4
