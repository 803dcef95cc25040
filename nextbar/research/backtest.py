"""`nextbar backtest`: loads a run's stored predictions, judges their trials, and writes the report and the tables."""

from dataclasses import asdict, dataclass
from pathlib import Path
from typing import TYPE_CHECKING, Any

import pandas as pd
import pyarrow.parquet as pq

from nextbar.backtest.market import TRADED_COLUMNS
from nextbar.backtest.results import ProfitVerdict, Sweep
from nextbar.data import spill
from nextbar.data.market import MarketData
from nextbar.errors import InputError, some
from nextbar.output.formats import paragraphs, records
from nextbar.output.progress import warn
from nextbar.output.storage import write_bytes, write_csv, write_long_csv, write_text
from nextbar.report.chart import CHARTS
from nextbar.report.figures import backtest_artifacts
from nextbar.report.html import backtest_report
from nextbar.report.summary import RunSummary, open_summary
from nextbar.research.record import RunEntry
from nextbar.research.sweep import Trial, chosen_models, statistics_of
from nextbar.research.tries import open_record, record_trials
from nextbar.research.upgrade import import_run, model_keys_by_run
from nextbar.study.settings import Study
from nextbar.study.timeline import session_dates, without_zone
from nextbar.tracking.store import Tracker
from nextbar.train.artifacts import PREDICTIONS, REPORT, SUMMARY, stored_market

if TYPE_CHECKING:
    from mlflow.entities import Run

_STATISTICS = ("total_return", "cagr", "sharpe", "period_sharpe", "max_drawdown", "turnover")


@dataclass(frozen=True, eq=False)
class StoredRun:
    """What a backtest needs of a training run."""

    summary: RunSummary
    figures: dict[str, bytes]
    data: MarketData
    predictions: dict[str, pd.DataFrame]  # of the models asked for
    entry: RunEntry


def load_run(tracker: Tracker, study: Study, run_id: str | None, models: list[str]) -> StoredRun:
    """The run whose id starts with `run_id`, or else the latest. With no `models`, the selected model is loaded."""
    runs = tracker.finished_runs("train")
    matching = [run for run in runs if run.info.run_id.startswith(run_id or "")]
    matching = matching if run_id else _of_the_saved_study(matching)
    if not matching or (run_id and len(matching) > 1):
        known = some((f"{run.info.run_id} ({run.info.run_name})" for run in runs), 10)
        missing = f"no single finished run {run_id!r}" if run_id else "no finished run"
        raise InputError(
            f"The study {tracker.name} has {missing}. " + (f"Choose from: {known}." if runs else "Run it first.")
        )
    run_id = matching[0].info.run_id
    record = open_record(tracker.workspace)
    entry = next((one for one in record.runs() if one.run_id == run_id), None)
    entry = entry or import_run(record, tracker, matching[0], model_keys_by_run(tracker)[run_id])
    wanted = chosen_models(models, entry.model_keys, entry.selected)
    data = stored_market(tracker, run_id)
    if study.holdout and session_dates(data.bars).max().date() >= study.holdout:
        raise InputError(
            f"The run {run_id[:8]} was scored on dates from {study.holdout} on, which the study now seals. "
            "Run the study again, and backtest that run."
        )
    figures = [file.path for file in tracker.client.list_artifacts(run_id) if file.path.endswith((".png", CHARTS))]
    with tracker.downloaded(run_id, SUMMARY, PREDICTIONS, *figures) as folder:
        return StoredRun(
            open_summary((folder / SUMMARY).read_bytes(), run_id),
            {name: (folder / name).read_bytes() for name in figures},
            data,
            {model: _predictions_of(model, folder / PREDICTIONS) for model in wanted},
            entry,
        )


def _of_the_saved_study(runs: list["Run"]) -> list["Run"]:
    """Without replays, experiments and runs with a `start` of their own."""
    runs = [run for run in runs if not run.data.tags.keys() & {"nextbar.replay", "nextbar.experiment"}]
    if runs and "nextbar.one_off" in runs[0].data.tags:
        warn(f"The latest run had a `start` of its own. To trade that one, give the run {runs[0].info.run_id[:8]}.")
    return [run for run in runs if "nextbar.one_off" not in run.data.tags]


def _predictions_of(model: str, file: Path) -> pd.DataFrame:
    columns = [name for name in pq.read_schema(file).names if name in TRADED_COLUMNS]
    return spill.spilled_frame(without_zone(pd.read_parquet(file, columns=columns, filters=[("model", "==", model)])))


def judge_trials(
    tracker: Tracker, parent: str, run: StoredRun, trials: dict[str, Trial], result: Sweep
) -> ProfitVerdict:
    """Record the trials, and judge the best among all tries. Each trial also gets an MLflow run, for the UI alone."""
    verdict = record_trials(open_record(tracker.workspace), run.entry, trials, result)
    for row in result.table.to_dict("records"):
        trial = trials[row["trial"]]
        tags = {"nextbar.model_key": run.entry.model_keys[trial.model], "nextbar.settings": row["settings"]}
        with tracker.run(trial.label, "trial", tags | {"mlflow.parentRunId": parent}) as child:
            params = trial.settings.model_dump(exclude_none=True) | {"model": trial.model}
            tracker.log(child, params=params, metrics={name: row[name] for name in _STATISTICS})
    return verdict


def write_backtest(
    tracker: Tracker, run_id: str, folder: Path, run: StoredRun, model: str, result: Sweep, verdict: ProfitVerdict
) -> None:
    best, zoned = result.backtest, result.backtest.timeline.zoned
    for name in ("equity", "by_year", "by_symbol"):
        write_csv(folder / f"{name}.csv", zoned(getattr(best, name)))
    for name in ("positions", "trades"):
        write_long_csv(folder / f"{name}.csv", zoned(getattr(best, name)))
    if len(best.capacity):
        write_csv(folder / "capacity.csv", best.capacity)
    if len(best.by_sector):
        write_csv(folder / "by_sector.csv", best.by_sector)
    write_csv(folder / "attribution.csv", best.attribution.table)
    if (loadings := best.attribution.loadings) is not None:
        write_csv(folder / "factor_loadings.csv", loadings)
    write_csv(folder / "sweep.csv", result.table)
    for name, content in backtest_artifacts(best).items():
        write_bytes(folder / name, content)
    write_text(
        folder / REPORT,
        backtest_report(run.summary, run.figures, sweep=result, verdict=verdict, model=model, run_id=run_id),
    )
    source = f"From {best.start:%F} to {best.end:%F}, on the predictions of training run {run.summary.run_id}."
    note = paragraphs(verdict.sentence, best.description, source)
    tracker.log(
        run_id,
        params=best.settings.model_dump(exclude_none=True) | {"model": model, "study_run": run.summary.run_id},
        metrics=asdict(best.strategy)
        | {f"benchmark_{name}": value for name, value in asdict(best.benchmark).items()}
        | {
            "deflated_sharpe": verdict.deflated_sharpe,
            "p_value": verdict.p_value,
            "trials": verdict.trials,
            "break_even_bps": best.break_even_bps,
            "return_beyond_styles": best.attribution.table["return"].iloc[-1],
            "factor_alpha": None if loadings is None else loadings["loading"].iloc[-1],
            "day_late_sharpe": best.day_late.sharpe,
            "overfitting_probability": result.overfitting_probability,
        },
        tags={"nextbar.verdict": verdict.sentence, "mlflow.note.content": note},
    )
    picked = f" (highest Sharpe of {len(result.table):,})" if len(result.table) > 1 else ""
    tracker.rename(run_id, f"backtest {result.best}{picked}")


def as_json(
    tracker: Tracker, run_id: str, folder: Path, run: StoredRun, model: str, result: Sweep, verdict: ProfitVerdict
) -> dict[str, Any]:
    best = result.backtest
    return {
        "run_id": run_id,
        "study_run_id": run.summary.run_id,
        "link": tracker.link(run_id),
        "report": str(folder / REPORT),
        "files": {table: str(folder / f"{table}.csv") for table in ("equity", "positions", "trades")},
        "model": model,
        "settings": best.settings.model_dump(mode="json") | {"start": f"{best.start:%F}", "end": f"{best.end:%F}"},
        "description": best.description,
        "sharpe": best.strategy.sharpe,
        "benchmark": best.benchmark_name,
        "benchmark_sharpe": best.benchmark.sharpe,
        "deflated_sharpe": verdict.deflated_sharpe,
        "trials": verdict.trials,
        "verdict": {key: getattr(verdict, key) for key in ("profitable", "p_value", "sentence", "survivors_only")},
        "skill": run.summary.verdict.model_dump(),
        "sharpe_interval": best.sharpe_interval and asdict(best.sharpe_interval),
        "gap_interval": best.gap_interval and asdict(best.gap_interval),
        "break_even_bps": best.break_even_bps,
        "statistics": statistics_of(best),
        "capacity": records(best.capacity),
        "attribution": records(best.attribution.table),
        "factor_loadings": [] if best.attribution.loadings is None else records(best.attribution.loadings),
        "sweep": records(result.table),
        "overfitting_probability": result.overfitting_probability,
        "notes": [*best.notes, *best.attribution.notes],
    }
