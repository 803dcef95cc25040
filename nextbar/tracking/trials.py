"""Counts what has been tried in a study, so that the deflated Sharpe ratio can allow for it."""

from dataclasses import dataclass

from nextbar.tracking.store import Tracker


@dataclass(frozen=True)
class Trials:
    count: int
    sharpes: list[float]  # per period, of those that were backtested


def count_trials(tracker: Tracker) -> Trials:
    """Each distinct model and backtest setting. A model never backtested counts once.

    Deleted runs count too: they were still tried.
    """
    sharpes = {
        (run.data.tags["nextbar.model_key"], run.data.tags["nextbar.settings"]): run.data.metrics.get("period_sharpe")
        for run in reversed(tracker.finished_runs("trial", deleted_too=True))
    }
    compared = {run.data.tags["nextbar.model_key"] for run in tracker.finished_runs("model", deleted_too=True)}
    untraded = compared - {model for model, _ in sharpes}
    return Trials(len(sharpes) + len(untraded), [sharpe for sharpe in sharpes.values() if sharpe is not None])
