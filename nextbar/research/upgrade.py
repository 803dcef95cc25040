"""Brings what earlier releases stored into the research record. No other module knows their formats.

| Release | Runs | Compared models | Backtest trials |
|---|---|---|---|
| 0.1.0 | MLflow runs, with labels and no evidence | MLflow runs | MLflow runs, with no returns |
| 0.2.0 | The record, at format 1 | MLflow runs | MLflow runs, with returns in studies/NAME/trials |

Nothing is deleted, and an upgrade that was interrupted can run again. Deleted MLflow runs count: they were tried.
"""

from collections import defaultdict
from contextlib import suppress
from datetime import UTC, datetime
from typing import TYPE_CHECKING

import pandas as pd

from nextbar.features.labels import LABELS
from nextbar.output.progress import say, warn
from nextbar.research.record import RESEARCH_FORMAT, ResearchRecord, RunEntry, TrialEntry, evidence_hash, try_key
from nextbar.study.file import read_study
from nextbar.study.settings import Study, digest
from nextbar.study.timeline import without_zone
from nextbar.study.workspace import Workspace, slug
from nextbar.tracking.store import Tracker
from nextbar.train.artifacts import PREDICTIONS
from nextbar.verdicts.evidence import evidence_from_predictions

if TYPE_CHECKING:
    from mlflow.entities import Run


def upgrade_record(record: ResearchRecord, workspace: Workspace) -> None:
    entries = {entry.run_id: entry for entry in record.runs()}
    for name in workspace.names():
        tracker = Tracker(workspace, name, deleted_too=True)
        models = model_keys_by_run(tracker)
        for run in tracker.finished_runs("train", deleted_too=True):
            run_id = run.info.run_id
            try:
                if entry := entries.pop(run_id, None):
                    record.add_run(_at_format_2(entry, models[run_id], "nextbar.replay" in run.data.tags), None)
                elif workspace.made(run.data.tags["nextbar.workspace"]):
                    import_run(record, tracker, run, models[run_id])
            except Exception as error:  # MLflow's error differs with the store, and one lost run must not stop all.
                warn(f"The run {run_id[:8]} cannot count as a try, since its files are unreadable: {error}")
        _import_trials(record, tracker)
    # The rest came from `evaluate`, or failed before MLflow had their models. Their evidence names the models.
    for entry in entries.values():
        if entry.format == 1:
            names = record.evidence(entry).columns.unique("model")
            record.add_run(_at_format_2(entry, {name: try_key([entry.key, name]) for name in names}, False), None)


def model_keys_by_run(tracker: Tracker) -> dict[str, dict[str, str]]:
    """By the id of a train run: the keys of its compared models, by name."""
    keys = defaultdict[str, dict[str, str]](dict)
    for child in tracker.finished_runs("model", deleted_too=True):
        keys[child.data.tags["mlflow.parentRunId"]][child.info.run_name] = child.data.tags["nextbar.model_key"]
    return keys


def _at_format_2(entry: RunEntry, model_keys: dict[str, str], is_replay: bool) -> RunEntry:
    added = {"model_keys": model_keys, "is_automatic": is_replay, "from_labels": entry.made_by == "first release"}
    return entry.model_copy(update=added | {"format": RESEARCH_FORMAT}) if entry.format == 1 else entry


def import_run(record: ResearchRecord, tracker: Tracker, run: "Run", model_keys: dict[str, str]) -> RunEntry:
    """Add a run that only MLflow has: one of 0.1.0, or one that another workspace logged to a shared server."""
    say(f"Adding the earlier run {run.info.run_id[:8]} to the research record")
    evidence, study, predictions = _evidence_from_labels(tracker, run.info.run_id)
    if "lag_context" not in run.data.params:  # Its study file has the value that the run found.
        study = study.model_copy(update={"lag_context": None})
    entry = RunEntry(
        run_id=run.info.run_id,
        name=study.title,
        made_by="first release" if tracker.workspace.made(run.data.tags["nextbar.workspace"]) else "run",
        made_at=_started(run),
        key=try_key(model_keys.values()),
        evidence_hash=evidence_hash(evidence),
        symbols=tuple(sorted(predictions["symbol"].unique())),
        first_date=predictions["date"].min().date(),
        last_date=predictions["date"].max().date(),
        selected=run.data.tags["nextbar.selected"],
        auc=run.data.metrics.get("best_auc"),
        skill=run.data.tags["nextbar.skill"] == "true",
        p_value=run.data.metrics.get("p_value"),
        settings=study.model_dump(mode="json"),
        model_keys=model_keys,
        is_automatic="nextbar.replay" in run.data.tags,
        from_labels=True,
    )
    record.add_run(entry, evidence)
    return entry


def _import_trials(record: ResearchRecord, tracker: Tracker) -> None:
    recorded = [run.run_id for run in record.runs() if slug(run.name) == tracker.name]
    backtests = tracker.finished_runs("backtest", deleted_too=True)
    traded = {one.info.run_id: one.data.tags["nextbar.study_run"] for one in backtests}
    trials = {}
    for run in reversed(tracker.finished_runs("trial", deleted_too=True) if recorded else []):
        run_id = traded.get(run.data.tags["mlflow.parentRunId"], "")
        trial = TrialEntry(
            run_id=run_id if run_id in recorded else recorded[-1],  # A trial counts even if its run is lost.
            made_at=_started(run),
            model_key=run.data.tags["nextbar.model_key"],
            settings=run.data.tags["nextbar.settings"],
            period_sharpe=run.data.metrics.get("period_sharpe"),
        )
        record.add_trial(trial, None)
        # A repeat overwrote the file, so its returns are those of the newest such trial.
        trials[f"{digest([trial.model_key, trial.settings])[:24]}.parquet"] = trial
    for name, trial in trials.items():
        with suppress(OSError, ValueError):
            record.add_trial(trial, pd.read_parquet(tracker.workspace.folder(tracker.name) / "trials" / name)["return"])


def comparable_evidence(record: ResearchRecord, runs: tuple[RunEntry, RunEntry]) -> list[pd.DataFrame] | None:
    """The evidence of two runs, measured alike: if one has only labels, both go by labels. None if one cannot."""
    if runs[0].from_labels == runs[1].from_labels:
        return [record.evidence(run) for run in runs]
    if record.workspace is None or any(run.made_by == "evaluate" for run in runs):  # It stores no labels.
        return None
    return [
        record.evidence(run)
        if run.from_labels
        else _evidence_from_labels(Tracker(record.workspace, run.name), run.run_id)[0]
        for run in runs
    ]


def _evidence_from_labels(tracker: Tracker, run_id: str) -> tuple[pd.DataFrame, Study, pd.DataFrame]:
    """A run's evidence, with the study and the predictions that it was computed from."""
    with tracker.downloaded(run_id, PREDICTIONS, "study.yaml") as folder:
        study, predictions = read_study(folder / "study.yaml"), without_zone(pd.read_parquet(folder / PREDICTIONS))
    question = LABELS[study.label].question if study.label in LABELS else "timing"
    evidence = evidence_from_predictions(predictions, question=question, horizon=study.horizon, timeline=study.timeline)
    return evidence, study, predictions


def _started(run: "Run") -> datetime:
    return datetime.fromtimestamp(run.info.start_time / 1000, UTC)
