"""Writes a training run to MLflow, with its report."""

import json
from itertools import chain
from pathlib import Path

import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.parquet as pq

import nextbar
from nextbar.models.cache import code_version
from nextbar.models.choosing import BASELINE
from nextbar.models.fitting import Fit
from nextbar.models.scores import metrics
from nextbar.output import spill
from nextbar.output.markdown import paragraphs
from nextbar.output.storage import atomic, csv_text, write_bytes, write_csv, write_text
from nextbar.pipeline.compare import Result
from nextbar.pipeline.naming import describe_training, name_training
from nextbar.pipeline.provenance import INPUTS, PREDICTIONS, REPORT, SUMMARY, Provenance
from nextbar.report.figures import model_artifacts, run_artifacts
from nextbar.report.html import run_report
from nextbar.report.summary import summarise
from nextbar.study.file import write_study
from nextbar.study.settings import Study
from nextbar.tracking.store import Tracker
from nextbar.verdicts.comparison import LATER_METRICS, METRICS, Comparison


def log_settings(tracker: Tracker, run_id: str, study: Study, data_hash: str) -> None:
    settings = study.model_dump(
        mode="json", exclude={"format", "daily_at", "timezone", "retrain_after"}, exclude_none=True
    )
    given = {name: value for name, value in settings.items() if value not in ([], {})}
    params = {name: ", ".join(map(str, value)) if isinstance(value, list) else value for name, value in given.items()}
    code = f"{nextbar.__version__}+{code_version()}"
    tracker.log(
        run_id, params=params | {"data_hash": data_hash, "code_version": code}, tags={"nextbar.line": study.line}
    )


def log_models(tracker: Tracker, parent: str, result: Result) -> dict[str, str]:
    """A child run for each row of the leaderboard. Returns their ids by model."""
    plan, comparison = result.ready.plan, result.comparison
    keys = {model.name: plan.model_key(model) for model in plan.models}
    children = {}
    # Worst first, because the UI lists the newest run on top.
    for row in comparison.leaderboard[::-1].to_dict("records"):
        name = row["name"]
        tags = {"mlflow.parentRunId": parent, "nextbar.selected": str(name == comparison.selected).lower()}
        tags |= {"nextbar.model_key": keys[name]} if name in keys else {}
        tags |= {"nextbar.error": row["error"]} if pd.notna(row["error"]) else {}
        with tracker.run(name, "baseline" if name == BASELINE else "model", tags) as children[name]:
            if name in comparison.probabilities:
                _log_model(tracker, children[name], result, row)
    return children


def _log_model(tracker: Tracker, run_id: str, result: Result, row: dict) -> None:
    comparison, name = result.comparison, row["name"]
    scores = {metric: row[metric] for metric in (*METRICS, *LATER_METRICS, "auc_low", "auc_high", "statistic")}
    steps = []
    for fold, part in comparison.folds.items():
        labels = comparison.rows["label"].to_numpy()[part]
        known = ~np.isnan(labels)
        measured = metrics(labels[known], comparison.probabilities[name][part][known])
        steps += [(f"fold_{metric}", fold, value) for metric, value in measured.items()]
    files, params = model_artifacts(comparison, name, factors=result.factors), {"model": name}
    if fits := comparison.fits.get(name):
        params |= fits[-1].params | ({"shortcuts": "; ".join(fits[-1].shortcuts)} if fits[-1].shortcuts else {})
        scores |= fits[-1].facts | {"walk_forward_error": 1 - row["accuracy"]}
        files |= tuning_tables(fits) | ({"output.txt": fits[-1].output.encode()} if fits[-1].output else {})
    tracker.log(run_id, params=params, metrics=scores, steps=steps)
    tracker.log_files(run_id, files)
    spill.release()


def tuning_tables(fits: list[Fit]) -> dict[str, bytes]:
    folds = [
        {
            "fold": number,
            "params": json.dumps(fit.params, default=repr),
            "shortcuts": "; ".join(fit.shortcuts),
            "seconds": fit.seconds,
        }
        for number, fit in enumerate(fits)
    ]
    searched = [
        {"fold": number, "params": json.dumps(combination.params, default=repr), "validation_auc": combination.auc}
        for number, fit in enumerate(fits)
        for combination in fit.searched
    ]
    tables = {"folds.csv": folds, "tuning_trials.csv": searched}
    return {name: csv_text(pd.DataFrame(rows)).encode() for name, rows in tables.items() if rows}


def write_predictions(folder: Path, comparison: Comparison) -> None:
    parts = comparison.predictions_in_parts()
    tables = (pa.Table.from_pandas(part, preserve_index=False).replace_schema_metadata() for part in parts)
    first = next(tables)
    # Without Arrow's own schema, readers get symbols and models as plain text.
    settings = {"store_schema": False, "use_dictionary": ["date", "symbol", "model", "fold", "label", "up_rate"]}
    with atomic(folder / PREDICTIONS) as partial, pq.ParquetWriter(partial, first.schema, **settings) as writer:
        for table in chain([first], tables):
            writer.write_table(table)


def write_report(tracker: Tracker, folder: Path, result: Result, provenance: Provenance) -> None:
    """The run's own files, and its verdict as tags."""
    ready, comparison, run_id = result.ready, result.comparison, provenance.run_id
    study, verdict, remarks = ready.plan.study, comparison.verdict, ready.remarks
    summary = summarise(
        comparison,
        name=study.title,
        run_id=run_id,
        study=study,
        data_hash=provenance.read.bars,
        findings=remarks.findings,
        excluded=remarks.excluded,
        notes=(*remarks.notes, *result.warnings),
        first_date=ready.data.bars["date"].min().date(),
        close_fill_share=ready.dataset.close_fill_share,
        inputs=ready.data.inputs,
    )
    figures = run_artifacts(comparison, factors=result.factors)
    for name, content in figures.items():
        write_bytes(folder / name, content)
    write_text(folder / REPORT, run_report(summary, figures))
    write_text(folder / SUMMARY, summary.model_dump_json())
    write_csv(folder / "leaderboard.csv", comparison.leaderboard)
    write_csv(folder / "findings.csv", remarks.findings)
    write_study(folder / "study.yaml", study)
    write_text(folder / INPUTS, provenance.model_dump_json())

    name_training(tracker, run_id, result)
    best = comparison.leaderboard.iloc[0]
    tracker.log(
        run_id,
        metrics={
            "p_value": verdict.p_value,
            "p_value_all_tries": verdict.p_value_all_tries,
            "tries": verdict.tries,
            "detectable_auc": verdict.detectable_auc,
            "best_auc": best["auc"],
            "best_evidence": best["statistic"],
            "best_rank_ic": best["rank_ic"],
            "delay_share": verdict.delay_share,
        },
        tags={
            "nextbar.screened_hash": provenance.screened.bars,
            "nextbar.selected": comparison.selected,
            "nextbar.question": verdict.question,
            "nextbar.skill": str(verdict.skill).lower(),
            "nextbar.verdict": verdict.sentence,
            "mlflow.note.content": paragraphs(verdict.sentence, *describe_training(result, comparison.selected)),
        },
    )
