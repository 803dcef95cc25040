"""Writes a training run to MLflow: its settings, a child run for each model, its report and its JSON result."""

import json
from collections.abc import Mapping
from dataclasses import asdict, dataclass
from functools import partial
from itertools import chain
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.parquet as pq

import nextbar
from nextbar.data import spill
from nextbar.errors import some
from nextbar.models.cache import code_version
from nextbar.models.catalogue import BASELINE
from nextbar.models.fitting import Fit
from nextbar.models.scores import metrics
from nextbar.output.credentials import masked
from nextbar.output.formats import paragraphs, records
from nextbar.output.storage import atomic, csv_text, write_bytes, write_csv, write_text
from nextbar.output.threads import map_in_threads
from nextbar.report.figures import model_artifacts, run_artifacts
from nextbar.report.html import run_report
from nextbar.report.summary import label_outcome, summarise
from nextbar.study.file import write_study
from nextbar.study.settings import Study
from nextbar.study.timeline import Timeline
from nextbar.tracking.registry import Registry, Version
from nextbar.tracking.store import Tracker
from nextbar.train.artifacts import INPUTS, PREDICTIONS, REPORT, SUMMARY, Provenance
from nextbar.train.fit import TrainingResult
from nextbar.train.promote import Decision
from nextbar.verdicts.comparison import LATER_METRICS, METRICS, Comparison
from nextbar.verdicts.factors import FactorAnalysis

# By kind of run that no command takes for the study's latest, unless it is named: what begins its name in MLflow.
ASIDE = {"replay": "replay: ", "experiment": "experiment: ", "one_off": "one-off: "}
_NO_SETTINGS = {"data_hash", "code_version", "name", "end"}
_LONGEST_VALUE = 32


def log_settings(tracker: Tracker, run_id: str, study: Study, data_hash: str) -> None:
    settings = study.model_dump(
        mode="json", exclude={"format", "daily_at", "timezone", "retrain_after", "runner"}, exclude_none=True
    )
    given = {name: value for name, value in settings.items() if value not in ([], {})}
    params = {name: ", ".join(map(str, value)) if isinstance(value, list) else value for name, value in given.items()}
    code = f"{nextbar.__version__}+{code_version()}"
    tracker.log(
        run_id, params=params | {"data_hash": data_hash, "code_version": code}, tags={"nextbar.line": study.target}
    )
    tracker.log_dataset(run_id, study.title, data_hash, study.files or study.symbols or ["the demo"])


def log_models(tracker: Tracker, parent: str, result: TrainingResult) -> dict[str, str]:
    """A child run for each row of the leaderboard. Returns their ids by model."""
    plan, comparison = result.ready.plan, result.comparison
    keys = {model.name: plan.model_key(model) for model in plan.models}
    children = {}
    # Worst first, because the UI lists the newest run on top.
    rows = comparison.leaderboard[::-1].to_dict("records")
    measured = [row["name"] for row in rows if row["name"] in comparison.probabilities]
    diagnosed = map_in_threads(partial(_diagnose, comparison, result.factors), measured, rows=len(comparison.rows))
    for row in rows:
        name = row["name"]
        tags = {"mlflow.parentRunId": parent, "nextbar.selected": str(name == comparison.selected).lower()}
        tags |= {"nextbar.model_key": keys[name]} if name in keys else {}
        tags |= {"nextbar.error": row["error"]} if pd.notna(row["error"]) else {}
        with tracker.run(name, "baseline" if name == BASELINE else "model", tags) as children[name]:
            if name in comparison.probabilities:
                _log_model(tracker, children[name], comparison, row, next(diagnosed))
    return children


_Diagnosis = tuple[list[tuple[str, int, float]], dict[str, bytes]]


def _diagnose(comparison: Comparison, factors: FactorAnalysis | None, name: str) -> _Diagnosis:
    """A model's metrics by fold, and its figures and tables."""
    steps = []
    for fold, part in comparison.folds.items():
        labels = comparison.rows["label"].to_numpy()[part]
        known = ~np.isnan(labels)
        measured = metrics(labels[known], comparison.probabilities[name][part][known])
        steps += [(f"fold_{metric}", fold, value) for metric, value in measured.items()]
    return steps, model_artifacts(comparison, name, factors=factors)


def _log_model(tracker: Tracker, run_id: str, comparison: Comparison, row: dict, diagnosis: _Diagnosis) -> None:
    name, (steps, files), params = row["name"], diagnosis, {"model": row["name"]}
    scores = {metric: row[metric] for metric in (*METRICS, *LATER_METRICS, "auc_low", "auc_high", "statistic")}
    if fits := comparison.fits.get(name):
        params |= fits[-1].params | ({"shortcuts": "; ".join(fits[-1].shortcuts)} if fits[-1].shortcuts else {})
        scores |= fits[-1].facts | {"walk_forward_error": 1 - row["accuracy"]}
        files |= tuning_tables(fits) | ({"output.txt": fits[-1].output.encode()} if fits[-1].output else {})
    if name in comparison.attributions:
        files["attribution.csv"] = csv_text(comparison.attributions[name]).encode()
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


def write_predictions(folder: Path, comparison: Comparison, timeline: Timeline) -> None:
    parts = map(timeline.zoned, comparison.predictions_in_parts())
    tables = (pa.Table.from_pandas(part, preserve_index=False).replace_schema_metadata() for part in parts)
    first = next(tables)
    # Without Arrow's own schema, readers get symbols and models as plain text.
    settings = {"store_schema": False, "use_dictionary": ["date", "symbol", "model", "fold", "label", "up_rate"]}
    settings["write_statistics"] = ["date", "model"]  # Readers filter by these, and the others would double the time.
    settings["write_batch_size"] = 65_536  # A fifth quicker than the default of 1,024 values.
    with atomic(folder / PREDICTIONS) as partial, pq.ParquetWriter(partial, first.schema, **settings) as writer:
        for table in chain([first], tables):
            writer.write_table(table)


def write_report(tracker: Tracker, folder: Path, result: TrainingResult, provenance: Provenance) -> None:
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
    if comparison.attributions:
        write_csv(folder / "attribution.csv", comparison.attributions[comparison.selected])
    if len(comparison.liquidity.table):
        write_csv(folder / "by_liquidity.csv", comparison.liquidity.table)
    write_csv(folder / "features_ic.csv", comparison.features_ic)
    write_csv(folder / "findings.csv", ready.data.timeline.zoned(remarks.findings))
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
            "best_rank_ic_beyond_styles": best["rank_ic_beyond_styles"],
            "p_value_beyond_styles": verdict.p_value_beyond_styles,
            "delay_share": verdict.delay_share,
            "p_value_beats_rule": comparison.best_rule.p_value if comparison.best_rule else None,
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


def train_name(params: Mapping[str, str], before: Mapping[str, str], last_date: str) -> str:
    """A run's name in MLflow: its label and last date, then the settings that differ from the run `before`."""
    changed = [name for name in (*params, *before) if before and params.get(name) != before.get(name)]
    shown = {name: params.get(name, "none") for name in changed if name not in {*_NO_SETTINGS, "label", "horizon"}}
    parts = [f"{name}={value}" if len(value) <= _LONGEST_VALUE else f"other {name}" for name, value in shown.items()]
    return "; ".join([f"train {params['label'].rpartition(':')[2]}-{params['horizon']} to {last_date}", *parts])


def name_training(tracker: Tracker, run_id: str, result: TrainingResult) -> None:
    earlier = (run for run in tracker.finished_runs("train") if not run.info.run_name.startswith((*ASIDE.values(),)))
    before = next((run.data.params for run in earlier), {})
    last_date = f"{result.comparison.rows['date'].iloc[-1]:%F}"
    tracker.rename(run_id, train_name(tracker.client.get_run(run_id).data.params, before, last_date))


def set_aside(tracker: Tracker, run_id: str, kind: str) -> None:
    """Mark a run as a kind in `ASIDE`. A replay is one that `daily` made for a past date or an old version."""
    tracker.log(run_id, tags={f"nextbar.{kind}": "true"})
    tracker.rename(run_id, ASIDE[kind] + tracker.client.get_run(run_id).info.run_name)


def describe_training(result: TrainingResult, model: str) -> list[str]:
    """What the model predicts, of which symbols and dates, and where it stands among the run's models."""
    keys, tested = result.ready.dataset.keys, result.comparison.rows["date"]
    label, symbols = result.ready.plan.label, sorted(keys["symbol"].unique())
    ranked = result.comparison.leaderboard.set_index("name")["statistic"].dropna()
    return [
        f"{model} gives the probability that {label_outcome(label)}. Symbols: {some(symbols, 10)}.",
        f"The data runs from {keys['date'].iloc[0]:%F} to {tested.iloc[-1]:%F}, and was tested out of sample from "
        f"{tested.iloc[0]:%F}.",
        f"Models are ranked by evidence, in standard errors above luck. {model} has {ranked[model]:.2f}, which is "
        f"place {ranked.index.get_loc(model) + 1} of {len(ranked)}.",
    ]


def describe_version(registry: Registry, version: Version, result: TrainingResult) -> None:
    text = paragraphs(*describe_training(result, version.record.model), version.record.verdict)
    base_rate = float(result.ready.dataset.keys["label"].mean())
    registry.describe(version, text, result.ready.plan.label.event, base_rate)


@dataclass(frozen=True, eq=False)
class Trained:
    result: TrainingResult
    provenance: Provenance
    folder: Path
    children: dict[str, str]  # each model's MLflow run
    registered: list[tuple[Version, Decision]]  # the selected model first; none for an experiment

    @property
    def description(self) -> list[str]:
        return describe_training(self.result, self.result.comparison.selected)

    def registration(self) -> dict[str, Any]:
        uri, promotion = None, {"role": "experiment", "reason": "An experiment registers no model."}
        for version, decision in self.registered[:1]:
            uri, promotion = version.uri, {"role": decision.role, "reason": decision.reason}
        return {"run_id": self.provenance.run_id, "model_uri": uri, "promotion": promotion}

    def as_json(self, tracker: Tracker) -> dict[str, Any]:
        ready, comparison = self.result.ready, self.result.comparison
        return {
            "name": ready.plan.study.title,
            **self.registration(),
            "tracking_uri": masked(tracker.uri),
            "link": tracker.link(*(self.children[name] for name in comparison.leaderboard["name"])),
            "runs_link": tracker.link(),
            "report": str(self.folder / REPORT),
            "predictions": str(self.folder / PREDICTIONS),
            "data_hash": self.provenance.read.bars,
            "selected": comparison.selected,
            "verdict": asdict(comparison.verdict),
            "best_rule": asdict(comparison.best_rule) if comparison.best_rule else None,
            "models": records(comparison.leaderboard),
            "attribution": records(comparison.attributions.get(comparison.selected, pd.DataFrame())),
            "by_liquidity": records(comparison.liquidity.table),
            "inputs": ready.data.inputs,
            "excluded": [asdict(one) for one in ready.remarks.excluded],
            "notes": [*ready.remarks.notes, *self.result.warnings],
            "fits": dict(self.result.fitter.counts),
        }
