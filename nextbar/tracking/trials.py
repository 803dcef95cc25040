"""Counts what has been tried in a study, so that the deflated Sharpe ratio can allow for it."""

from dataclasses import dataclass
from pathlib import Path

from nextbar.models.candidates import Candidate
from nextbar.study import user_code
from nextbar.study.settings import Study, digest
from nextbar.tracking.store import Tracker

# Not `end`, nor the bars themselves: the same study on newer data is not another try.
_CHOICES = {"symbols", "demo", "start", "on_error", "features", "regimes", "lag_context", "label", "horizon"}
_CHOICES |= {"dead_band", "folds", "window", "seed"}


@dataclass(frozen=True)
class Trials:
    count: int
    sharpes: list[float]  # per period, of those that were backtested


def model_key(study: Study, candidate: Candidate) -> str:
    """Equal for a model that is run again with the same settings and the same code of the user's."""
    files = map(user_code.source_file, (*study.features, candidate.import_path or ""))
    code = [file.read_bytes() for file in files if file]
    model, choices = candidate.model, study.model_dump(include=_CHOICES)
    choices["files"] = sorted(Path(file).name for file in study.files)
    return digest([choices, code, candidate.name, model.defaults, model.space])[:16]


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
