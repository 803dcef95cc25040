"""Trades a run's stored predictions and records the result."""

from dataclasses import asdict, dataclass
from pathlib import Path

import pandas as pd

from nextbar.backtest.results import ProfitVerdict, Sweep
from nextbar.backtest.runner import sweep
from nextbar.data.market import MarketData
from nextbar.errors import InputError, some, unknown
from nextbar.output.progress import say
from nextbar.output.storage import write_bytes, write_csv, write_text
from nextbar.pipeline.provenance import PREDICTIONS, REPORT, SUMMARY, stored_market
from nextbar.report.figures import backtest_artifacts
from nextbar.report.html import backtest_report
from nextbar.report.summary import SUMMARY_FORMAT, RunSummary
from nextbar.study.trading import BacktestSettings
from nextbar.study.workspace import require_format
from nextbar.tracking.store import Tracker
from nextbar.tracking.trials import count_trials
from nextbar.verdicts.profit import judge_profit

MOST_TRIALS = 500
_STATISTICS = ("total_return", "cagr", "sharpe", "period_sharpe", "max_drawdown", "turnover")


@dataclass(frozen=True, eq=False)
class StoredRun:
    summary: RunSummary
    figures: dict[str, bytes]
    data: MarketData
    predictions: dict[str, pd.DataFrame]  # of the models asked for
    model_keys: dict[str, str]


@dataclass(frozen=True)
class Attempt:
    model: str
    settings: BacktestSettings

    @property
    def label(self) -> str:
        return f"{self.model} {self.settings.key()}"


def load_run(tracker: Tracker, run_id: str | None, models: list[str]) -> StoredRun:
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
    wanted = sorted(keys) if models == ["all"] else models or [matching[0].data.tags["nextbar.selected"]]
    for model in wanted:
        if model not in keys:
            raise InputError(unknown("model", model, sorted(keys)))
    pictures = [
        file.path for file in tracker.client.list_artifacts(run_id) if file.path.endswith((".png", "charts.json"))
    ]
    with tracker.downloaded(run_id, SUMMARY, PREDICTIONS, *pictures) as folder:
        summary = RunSummary.model_validate_json((folder / SUMMARY).read_bytes())
        require_format(f"The run {run_id}", summary.format, SUMMARY_FORMAT)
        return StoredRun(
            summary,
            {name: (folder / name).read_bytes() for name in pictures},
            stored_market(tracker, run_id),
            {model: pd.read_parquet(folder / PREDICTIONS, filters=[("model", "==", model)]) for model in wanted},
            keys,
        )


def plan_attempts(run: StoredRun, settings: list[BacktestSettings]) -> dict[str, Attempt]:
    attempts = {
        attempt.label: attempt for model in run.predictions for one in settings if (attempt := Attempt(model, one))
    }
    if len(attempts) > MOST_TRIALS:
        raise InputError(f"This sweep has {len(attempts):,} trials, and the limit is {MOST_TRIALS}. Try fewer.")
    return attempts


def trade(run: StoredRun, attempts: dict[str, Attempt]) -> Sweep:
    say(f"Simulating {len(attempts)} trials" if len(attempts) > 1 else f"Simulating {next(iter(attempts))}")
    trials = {label: (run.predictions[one.model], one.settings) for label, one in attempts.items()}
    return sweep(run.data.bars, trials, horizon=run.summary.horizon)


def judge_trials(
    tracker: Tracker, parent: str, run: StoredRun, attempts: dict[str, Attempt], result: Sweep
) -> ProfitVerdict:
    """Log each trial as a child run, and deflate by all that the study's experiment now holds."""
    for row in result.table.to_dict("records"):
        attempt = attempts[row["trial"]]
        tags = {
            "mlflow.parentRunId": parent,
            "nextbar.model_key": run.model_keys[attempt.model],
            "nextbar.settings": attempt.settings.key(),
        }
        with tracker.run(attempt.label, "trial", tags) as child:
            params = attempt.settings.model_dump(exclude_none=True) | {"model": attempt.model}
            tracker.log(child, params=params, metrics={name: row[name] for name in _STATISTICS})
    trials = count_trials(tracker)
    return judge_profit(result.backtest, trials=trials.count, trial_sharpes=trials.sharpes)


def write_backtest(
    tracker: Tracker, run_id: str, folder: Path, run: StoredRun, model: str, result: Sweep, verdict: ProfitVerdict
) -> None:
    best = result.backtest
    for name in ("equity", "positions", "trades", "by_year", "by_symbol"):
        write_csv(folder / f"{name}.csv", getattr(best, name))
    write_csv(folder / "sweep.csv", result.table)
    figures = backtest_artifacts(best)
    for name, content in figures.items():
        write_bytes(folder / name, content)
    write_text(
        folder / REPORT, backtest_report(run.summary, run.figures | figures, sweep=result, verdict=verdict, model=model)
    )
    tracker.log(
        run_id,
        params=best.settings.model_dump(exclude_none=True) | {"model": model, "study_run": run.summary.run_id},
        metrics=asdict(best.strategy)
        | {f"benchmark_{name}": value for name, value in asdict(best.benchmark).items()}
        | {
            "deflated_sharpe": verdict.deflated_sharpe,
            "trials": verdict.trials,
            "break_even_bps": best.break_even_bps,
            "day_late_sharpe": best.day_late.sharpe,
            "overfitting_probability": result.overfitting_probability,
        },
        tags={"nextbar.verdict": verdict.sentence, "mlflow.note.content": verdict.sentence},
    )
