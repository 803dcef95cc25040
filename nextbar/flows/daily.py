"""The daily flow: refresh the data, score earlier forecasts, forecast, and retrain when due."""

from datetime import date
from typing import Any

import pandas as pd
from prefect import flow

from nextbar.errors import NextbarError
from nextbar.live.daily import DayRecord, due_retrain, pending, unloadable_versions, version_for
from nextbar.live.today import Today
from nextbar.study.workspace import Workspace
from nextbar.tasks.context import StudyContext, announcing_failure, study_context
from nextbar.tasks.forecasting import day_as_json, forecast, open_day, record_day, retrain, tell_day
from nextbar.tasks.retries import Retries
from nextbar.tracking.ledger import Ledger
from nextbar.tracking.registry import Registry
from nextbar.train.retrain import refit_from_snapshot, retrainings


@flow(name="nextbar-daily", persist_result=False)
def daily(
    name: str | None = None,
    workspace: str | None = None,
    as_of: date | None = None,
    retries: int = 4,
    retry_minutes: float = 30,
) -> dict[str, Any]:
    """Add the day's forecasts to the study's ledger. Repeating a day, a holiday and stale data add nothing.

    Args:
        name: The study. It may be left out if the workspace has one.
        workspace: The workspace's absolute path.
        as_of: Replay this past day, seeing nothing after it. Default: today.
        retries: How many more runs a deployment may schedule, while today's bars are late or cannot be read.
        retry_minutes: The wait before each of them.
    """
    with announcing_failure(name):
        space, later = Workspace.open(workspace), Retries(0 if as_of else retries, retry_minutes)
        with study_context(space, space.study(name).title) as context:
            study = space.study(name)  # Again: the run that held the lock may have changed it.
            registry, ledger = Registry(context.tracker, study), Ledger(context.folder)
            try:
                today = open_day(registry, study, as_of)
            except NextbarError:
                later.schedule()
                raise
            if not isinstance(today, Today):
                record = DayRecord(today, today.message)
                tell_day(context, study, record, will_retry=record.is_incomplete and later.schedule())
                return day_as_json(study, record, ledger)

            wanted = pending(today, ledger)
            retrained = _ready_models(context, registry, today, wanted)
            record = record_day(registry, today, forecast(registry, today, wanted), ledger)
            tell_day(context, study, record, will_retry=record.is_incomplete and later.schedule())
            if not retrained and (reason := due_retrain(registry, today, record)):
                retrained = retrain(context, retrainings(registry, today.study), reason)
            return day_as_json(study, record, ledger, today.screened.remarks.excluded, retrained)


def _ready_models(
    context: StudyContext, registry: Registry, today: Today, wanted: pd.DataFrame
) -> dict[str, Any] | None:
    """Train what the day's forecasts need and the registry lacks."""
    day, retrained = today.day.date, None
    if not version_for(registry, day):
        reason = f"No model was trained on the bars up to {day:%F} alone."
        retrained = retrain(context, retrainings(registry, today.study), reason)
    for version in unloadable_versions(registry, today, wanted):
        reason = f"The installed libraries cannot load version {version.number}."
        retrained = retrain(context, [refit_from_snapshot(registry, version)], reason)
    return retrained
