"""Trades a run's stored predictions and records the result."""

from concurrent.futures import ThreadPoolExecutor
from dataclasses import asdict, dataclass
from functools import partial
from pathlib import Path
from typing import Any

import pandas as pd
import pyarrow.parquet as pq

from nextbar.backtest.market import TRADED_COLUMNS
from nextbar.backtest.results import ProfitVerdict, Sweep
from nextbar.data import spill
from nextbar.data.market import MarketData
from nextbar.errors import InputError, some
from nextbar.output.formats import paragraphs, records
from nextbar.output.storage import write_bytes, write_csv, write_long_csv, write_text
from nextbar.report.figures import backtest_artifacts
from nextbar.report.html import backtest_report
from nextbar.report.summary import RunSummary, open_summary
from nextbar.research.sweep import Trial, chosen_models, sides, trial_records
from nextbar.study.settings import Study
from nextbar.tracking.store import Tracker
from nextbar.tracking.tries import compared_models, past_trials, save_returns, stored_returns
from nextbar.train.artifacts import PREDICTIONS, REPORT, SUMMARY, stored_market
from nextbar.verdicts.profit import judge_among_tries

_STATISTICS = ("total_return", "cagr", "sharpe", "period_sharpe", "max_drawdown", "turnover")


@dataclass(frozen=True, eq=False)
class StoredRun:
    summary: RunSummary
    figures: dict[str, bytes]
    data: MarketData
    predictions: dict[str, pd.DataFrame]  # of the models asked for
    model_keys: dict[str, str]


def load_run(tracker: Tracker, study: Study, run_id: str | None, models: list[str]) -> StoredRun:
    """The named run, or the latest. With no `models`, its selected one."""
    runs = tracker.finished_runs("train")
    matching = [run for run in runs if run.info.run_id.startswith(run_id or "")]
    # What a daily run trained for a past date is nobody's latest run.
    matching = [run for run in matching if run_id or "nextbar.replay" not in run.data.tags]
    if not matching or (run_id and len(matching) > 1):
        known = some((f"{run.info.run_id} ({run.info.run_name})" for run in runs), 10)
        missing = f"no single finished run {run_id!r}" if run_id else "no finished run"
        raise InputError(
            f"The study {tracker.name} has {missing}. " + (f"Choose from: {known}." if runs else "Run it first.")
        )
    run_id = matching[0].info.run_id
    keys = {
        child.info.run_name: child.data.tags["nextbar.model_key"]
        for child in tracker.finished_runs("model", deleted_too=True)
        if child.data.tags["mlflow.parentRunId"] == run_id
    }
    wanted = chosen_models(models, keys, matching[0].data.tags["nextbar.selected"])
    data = stored_market(tracker, run_id)
    if study.holdout and data.bars["date"].max().date() >= study.holdout:
        raise InputError(
            f"The run {run_id[:8]} was scored on dates from {study.holdout} on, which the study now seals. "
            "Run the study again, and backtest that run."
        )
    pictures = [
        file.path for file in tracker.client.list_artifacts(run_id) if file.path.endswith((".png", "charts.json"))
    ]
    with tracker.downloaded(run_id, SUMMARY, PREDICTIONS, *pictures) as folder:
        return StoredRun(
            open_summary((folder / SUMMARY).read_bytes(), run_id),
            {name: (folder / name).read_bytes() for name in pictures},
            data,
            {model: _predictions_of(model, folder / PREDICTIONS) for model in wanted},
            keys,
        )


def _predictions_of(model: str, file: Path) -> pd.DataFrame:
    columns = [name for name in pq.read_schema(file).names if name in TRADED_COLUMNS]
    return spill.spilled_frame(pd.read_parquet(file, columns=columns, filters=[("model", "==", model)]))


def judge_trials(
    tracker: Tracker, parent: str, run: StoredRun, attempts: dict[str, Trial], result: Sweep
) -> ProfitVerdict:
    """Store each trial's returns and log it as a child run. Then judge the best among all that the study has tried."""
    trials = trial_records(result, attempts, run.model_keys)
    for row in result.table.to_dict("records"):
        attempt, trial = attempts[row["trial"]], trials[row["trial"]]
        save_returns(tracker, trial, result.returns[attempt.label])
        tags = {"mlflow.parentRunId": parent, "nextbar.model_key": trial.model, "nextbar.settings": trial.settings}
        with tracker.run(attempt.label, "trial", tags) as child:
            params = attempt.settings.model_dump(exclude_none=True) | {"model": attempt.model}
            tracker.log(child, params=params, metrics={name: row[name] for name in _STATISTICS})
    model, returns_of = trials[result.best].model, partial(stored_returns, tracker)
    return judge_among_tries(result.backtest, model, past_trials(tracker), returns_of, compared_models(tracker))


def write_backtest(
    tracker: Tracker, run_id: str, folder: Path, run: StoredRun, model: str, result: Sweep, verdict: ProfitVerdict
) -> None:
    best = result.backtest
    for name in ("equity", "by_year", "by_symbol"):
        write_csv(folder / f"{name}.csv", getattr(best, name))
    with ThreadPoolExecutor() as pool:
        list(pool.map(write_long_csv, (folder / "positions.csv", folder / "trades.csv"), (best.positions, best.trades)))
    if len(best.capacity):
        write_csv(folder / "capacity.csv", best.capacity)
    write_csv(folder / "sweep.csv", result.table)
    figures = backtest_artifacts(best)
    for name, content in figures.items():
        write_bytes(folder / name, content)
    write_text(
        folder / REPORT,
        backtest_report(run.summary, run.figures | figures, sweep=result, verdict=verdict, model=model, run_id=run_id),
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
        "verdict": {"profitable": verdict.profitable, "p_value": verdict.p_value, "sentence": verdict.sentence},
        "skill": run.summary.verdict.model_dump(),
        "sharpe_interval": best.sharpe_interval and asdict(best.sharpe_interval),
        "gap_interval": best.gap_interval and asdict(best.gap_interval),
        "break_even_bps": best.break_even_bps,
        "statistics": sides(best),
        "capacity": records(best.capacity),
        "sweep": records(result.table),
        "overfitting_probability": result.overfitting_probability,
        "notes": list(best.notes),
    }
