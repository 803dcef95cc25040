"""Tasks that write a comparison of models to MLflow, and its report."""

import json
from pathlib import Path

import pandas as pd

import nextbar
from nextbar.models.cache import code_version
from nextbar.models.candidates import Candidate
from nextbar.models.fitting import Fit
from nextbar.models.preparation import FoldData
from nextbar.models.scores import metrics
from nextbar.output.storage import atomic, csv_text, write_bytes, write_csv, write_text
from nextbar.report.figures import model_artifacts, run_artifacts
from nextbar.report.html import run_report
from nextbar.report.summary import summarise
from nextbar.study.file import write_study
from nextbar.study.settings import Study
from nextbar.tasks.data import Checked
from nextbar.tasks.step import step
from nextbar.tracking.store import Tracker
from nextbar.tracking.trials import model_key
from nextbar.verdicts.comparison import BASELINE, METRICS, Comparison

PREDICTIONS, SUMMARY, REPORT = "predictions.parquet", "summary.json", "report.html"


def log_settings(tracker: Tracker, run_id: str, study: Study, data_hash: str) -> None:
    settings = study.model_dump(mode="json", exclude={"format", "daily_at", "timezone", "retrain_after"})
    given = {name: value for name, value in settings.items() if value not in (None, [], {})}
    params = {name: ", ".join(value) if isinstance(value, list) else value for name, value in given.items()}
    code = f"{nextbar.__version__}+{code_version()}"
    tracker.log(
        run_id, params=params | {"data_hash": data_hash, "code_version": code}, tags={"nextbar.line": study.line}
    )


@step
def log_models(
    tracker: Tracker, parent: str, comparison: Comparison, study: Study, candidates: list[Candidate]
) -> dict[str, str]:
    """A child run for each row of the leaderboard. Returns their ids by model."""
    keys = {candidate.name: model_key(study, candidate) for candidate in candidates}
    children = {}
    # Worst first, because the UI lists the newest run on top.
    for row in comparison.leaderboard[::-1].to_dict("records"):
        name = row["name"]
        tags = {"mlflow.parentRunId": parent, "nextbar.selected": str(name == comparison.selected).lower()}
        tags |= {"nextbar.model_key": keys[name]} if name in keys else {}
        tags |= {"nextbar.error": row["error"]} if pd.notna(row["error"]) else {}
        with tracker.run(name, "baseline" if name == BASELINE else "model", tags) as children[name]:
            if name in comparison.probabilities:
                _log_model(tracker, children[name], comparison, row)
    return children


def _log_model(tracker: Tracker, run_id: str, comparison: Comparison, row: dict) -> None:
    name = row["name"]
    scores = {metric: row[metric] for metric in (*METRICS, "auc_low", "auc_high", "statistic")}
    steps = [
        (f"fold_{metric}", int(fold), value)
        for fold, rows in comparison.scored(name).groupby("fold")
        for metric, value in metrics(rows["label"].to_numpy(), rows["probability"].to_numpy()).items()
    ]
    files, params = model_artifacts(comparison, name), {"model": name}
    if fits := comparison.fits.get(name):
        params |= fits[-1].params | ({"shortcuts": "; ".join(fits[-1].shortcuts)} if fits[-1].shortcuts else {})
        scores |= fits[-1].facts | {"walk_forward_error": 1 - row["accuracy"]}
        files |= tuning_tables(fits)
    tracker.log(run_id, params=params, metrics=scores, steps=steps)
    tracker.log_files(run_id, files)


def tuning_tables(fits: list[Fit]) -> dict[str, bytes]:
    folds = [
        {
            "fold": number,
            "params": json.dumps(fit.params),
            "shortcuts": "; ".join(fit.shortcuts),
            "seconds": fit.seconds,
        }
        for number, fit in enumerate(fits)
    ]
    trials = [
        {"fold": number, "params": json.dumps(trial.params), "validation_auc": trial.auc}
        for number, fit in enumerate(fits)
        for trial in fit.trials
    ]
    tables = {"folds.csv": folds, "tuning_trials.csv": trials}
    return {name: csv_text(pd.DataFrame(rows)).encode() for name, rows in tables.items() if rows}


@step
def write_report(
    tracker: Tracker,
    run_id: str,
    folder: Path,
    comparison: Comparison,
    data: FoldData,
    checked: Checked,
    data_hash: str,
) -> None:
    study, verdict = data.study, comparison.verdict
    summary = summarise(
        comparison,
        name=study.title,
        run_id=run_id,
        study=study,
        data_hash=data_hash,
        findings=checked.findings,
        excluded=checked.excluded,
        notes=checked.notes,
        first_date=checked.bars["date"].min().date(),
        close_fill_share=data.dataset.close_fill_share,
    )
    figures = run_artifacts(comparison)
    for name, content in figures.items():
        write_bytes(folder / name, content)
    write_text(folder / REPORT, run_report(summary, figures))
    write_text(folder / SUMMARY, summary.model_dump_json())
    write_csv(folder / "leaderboard.csv", comparison.leaderboard)
    write_csv(folder / "findings.csv", checked.findings)
    write_study(folder / "study.yaml", study.model_copy(update={"lag_context": data.dataset.recipe.lag_context}))
    with atomic(folder / PREDICTIONS) as partial:
        comparison.predictions().astype({"symbol": "str", "model": "str"}).to_parquet(partial, index=False)

    best = comparison.leaderboard.iloc[0]
    tracker.log(
        run_id,
        metrics={"p_value": verdict.p_value, "detectable_auc": verdict.detectable_auc, "best_auc": best["auc"]},
        tags={
            "nextbar.selected": comparison.selected,
            "nextbar.skill": str(verdict.skill).lower(),
            "nextbar.verdict": verdict.sentence,
            "mlflow.note.content": f"`{verdict.sentence}`",
        },
    )
