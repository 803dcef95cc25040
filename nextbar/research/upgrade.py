"""Brings the runs of the first release, which kept no evidence, into the research record."""

from datetime import UTC, datetime
from typing import TYPE_CHECKING

import pandas as pd

from nextbar.features.labels import LABELS
from nextbar.output.progress import say, warn
from nextbar.study.file import read_study
from nextbar.study.settings import Study
from nextbar.tracking.store import Tracker
from nextbar.tracking.tries import ResearchRecord, RunEntry, evidence_hash, try_key
from nextbar.train.artifacts import PREDICTIONS
from nextbar.verdicts.evidence import evidence_from_predictions

if TYPE_CHECKING:
    from mlflow.entities import Run


def import_runs(record: ResearchRecord) -> None:
    """Deleted runs too: they were still tried."""
    known = {entry.run_id for entry in record.runs()}
    for file in record.workspace.study_files():
        tracker = Tracker(record.workspace, file.parent.name)
        children = tracker.finished_runs("model", deleted_too=True)
        for run in tracker.finished_runs("train", deleted_too=True):
            run_id = run.info.run_id
            if run_id not in known and run.data.tags["nextbar.workspace"] == record.workspace.id:
                say(f"Adding the earlier run {run_id[:8]} to the research record")
                own = [child.data.tags for child in children if child.data.tags["mlflow.parentRunId"] == run_id]
                try:
                    record.add(*_entry(tracker, run, try_key(tags["nextbar.model_key"] for tags in own)))
                except Exception as error:  # MLflow's error differs with the store, and one lost run must not stop all.
                    warn(f"The run {run_id[:8]} cannot count as a try, since its files are unreadable: {error}")


def stored_evidence(tracker: Tracker, run_id: str) -> tuple[pd.DataFrame, Study, list[str]]:
    """A run's evidence from its labels alone, its study and its symbols."""
    with tracker.downloaded(run_id, PREDICTIONS, "study.yaml") as folder:
        study, predictions = read_study(folder / "study.yaml"), pd.read_parquet(folder / PREDICTIONS)
    question = LABELS[study.label].question if study.label in LABELS else "timing"
    evidence = evidence_from_predictions(predictions, question=question, horizon=study.horizon, timeline=study.timeline)
    return evidence, study, sorted(predictions["symbol"].unique())


def _entry(tracker: Tracker, run: "Run", key: str) -> tuple[RunEntry, pd.DataFrame]:
    evidence, study, symbols = stored_evidence(tracker, run.info.run_id)
    if "lag_context" not in run.data.params:  # Its study file has the value that the run found.
        study = study.model_copy(update={"lag_context": None})
    entry = RunEntry(
        run_id=run.info.run_id,
        name=study.title,
        made_by="first release",
        made_at=datetime.fromtimestamp(run.info.start_time / 1000, UTC),
        key=key,
        evidence_hash=evidence_hash(evidence),
        symbols=tuple(symbols),
        first_date=evidence.index[0].date(),
        last_date=evidence.index[-1].date(),
        selected=run.data.tags["nextbar.selected"],
        auc=run.data.metrics.get("best_auc"),
        skill=run.data.tags["nextbar.skill"] == "true",
        p_value=run.data.metrics.get("p_value"),
        settings=study.model_dump(mode="json"),
    )
    return entry, evidence
