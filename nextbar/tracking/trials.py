"""What has been backtested in a study, so that the profit verdict can allow for it."""

from pathlib import Path

import pandas as pd

from nextbar.output.storage import atomic
from nextbar.study.settings import digest
from nextbar.tracking.store import Tracker
from nextbar.verdicts.profit_tries import PastTrial


def past_trials(tracker: Tracker) -> list[PastTrial]:
    """Oldest first. Deleted runs count too: they were still tried."""
    return [
        PastTrial(data.tags["nextbar.model_key"], data.tags["nextbar.settings"], data.metrics.get("period_sharpe"))
        for data in (run.data for run in reversed(tracker.finished_runs("trial", deleted_too=True)))
    ]


def compared_models(tracker: Tracker) -> set[str]:
    """Their keys."""
    return {run.data.tags["nextbar.model_key"] for run in tracker.finished_runs("model", deleted_too=True)}


def save_returns(tracker: Tracker, trial: PastTrial, returns: pd.Series) -> None:
    """By date, over cash. A repeat of the trial on newer bars replaces them."""
    with atomic(_file(tracker, trial)) as partial:
        returns.dropna().to_frame("return").to_parquet(partial)


def stored_returns(tracker: Tracker, trial: PastTrial) -> pd.Series | None:
    """None if they were never stored or cannot be read. The trial then counts as independent of the others."""
    try:
        return pd.read_parquet(_file(tracker, trial))["return"]
    except (OSError, ValueError):
        return None


def _file(tracker: Tracker, trial: PastTrial) -> Path:
    return tracker.workspace.folder(tracker.name) / "trials" / f"{digest([trial.model, trial.settings])[:24]}.parquet"
