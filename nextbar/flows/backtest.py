"""The backtest flow: trade a run's stored out-of-sample predictions."""

from dataclasses import asdict
from datetime import date
from typing import Any

from prefect import flow

from nextbar.output.progress import warn
from nextbar.output.records import records
from nextbar.pipeline.backtesting import plan_attempts
from nextbar.pipeline.provenance import REPORT
from nextbar.study.trading import BacktestSettings, Strategy
from nextbar.study.workspace import Workspace
from nextbar.tasks.artifacts import publish_summary
from nextbar.tasks.backtesting import judge_trials, load_run, trade, write_backtest
from nextbar.tasks.context import announcing_failure, study_context

_DEFAULT = BacktestSettings()


@flow(name="nextbar-backtest", persist_result=False)
def backtest(
    name: str | None = None,
    workspace: str | None = None,
    run: str | None = None,
    model: str | None = None,
    strategy: Strategy = _DEFAULT.strategy,
    threshold: float | None = None,
    band: float = _DEFAULT.band,
    top_k: int = _DEFAULT.top_k,
    cost_bps: float = _DEFAULT.cost_bps,
    borrow_bps: float = _DEFAULT.borrow_bps,
    start: date | None = None,
    end: date | None = None,
    sweep_models: list[str] | None = None,
    sweep_strategies: list[Strategy] | None = None,
    sweep_thresholds: list[float] | None = None,
) -> dict[str, Any]:
    """Would a model have paid after costs? Nothing is retrained, and every distinct try counts as a trial.

    Args:
        name: The study. It may be left out if the workspace has one.
        workspace: The workspace's absolute path.
        run: The MLflow id of a train run. Default: the latest.
        model: The model to trade. Default: the run's selected one.
        strategy: How probabilities become positions.
        threshold: The probability above which to buy. Default: the training up rate.
        band: long_short stays out while the probability is this close to the threshold.
        top_k: top_bottom buys this many symbols and shorts as many.
        cost_bps: Commission plus slippage per side, in basis points.
        borrow_bps: The yearly fee on short positions, in basis points.
        start: The first traded date.
        end: The last traded date.
        sweep_models: Try each of these models, or "all", in place of one.
        sweep_strategies: Try each of these strategies in place of one.
        sweep_thresholds: Try each of these thresholds in place of one.
    """
    with announcing_failure(name):
        fixed = {
            "band": band,
            "top_k": top_k,
            "cost_bps": cost_bps,
            "borrow_bps": borrow_bps,
            "start": start,
            "end": end,
        }
        levels: list[float | None] = [*sweep_thresholds] if sweep_thresholds else [threshold]
        settings = [
            BacktestSettings(strategy=one, threshold=level, **fixed)
            for one in sweep_strategies or [strategy]
            for level in levels
        ]
        space = Workspace.open(workspace)
        title = space.study(name or space.owner_of(run)).title
        with study_context(space, title) as context:
            tracker = context.tracker
            stored = load_run(tracker, run, sweep_models or ([model] if model else []))
            attempts = plan_attempts(stored, settings)
            result = trade(stored, attempts)
            best, traded = result.backtest, attempts[result.best].model
            with context.run("backtest", {"nextbar.study_run": stored.summary.run_id}) as (run_id, folder):
                verdict = judge_trials(tracker, run_id, stored, attempts, result)
                write_backtest(tracker, run_id, folder, stored, traded, result, verdict)

        for note in best.notes:
            warn(note)
        sides = {
            "strategy": asdict(best.strategy),
            "benchmark": asdict(best.benchmark),
            "day_late": asdict(best.day_late),
        }
        shown = [
            {"": side} | {key: values[key] for key in ("cagr", "sharpe", "max_drawdown")}
            for side, values in sides.items()
        ]
        publish_summary(f"{tracker.name}-backtest", [result.best, verdict.sentence], shown)
        return {
            "name": title,
            "run_id": run_id,
            "study_run_id": stored.summary.run_id,
            "link": tracker.link(run_id),
            "report": str(folder / REPORT),
            "files": {table: str(folder / f"{table}.csv") for table in ("equity", "positions", "trades")},
            "model": traded,
            "settings": best.settings.model_dump(mode="json") | {"start": f"{best.start:%F}", "end": f"{best.end:%F}"},
            "sharpe": best.strategy.sharpe,
            "benchmark_sharpe": best.benchmark.sharpe,
            "deflated_sharpe": verdict.deflated_sharpe,
            "trials": verdict.trials,
            "verdict": {"profitable": verdict.profitable, "sentence": verdict.sentence},
            "skill": stored.summary.verdict.model_dump(),
            "sharpe_interval": best.sharpe_interval and asdict(best.sharpe_interval),
            "gap_interval": best.gap_interval and asdict(best.gap_interval),
            "break_even_bps": best.break_even_bps,
            "statistics": sides,
            "sweep": records(result.table),
            "overfitting_probability": result.overfitting_probability,
            "notes": list(best.notes),
        }
