"""The daily flow: refresh the data, score earlier forecasts, forecast, and retrain when due."""

from datetime import date
from typing import Any

from prefect import flow

from nextbar.pipeline.forecasting import DayRecord, pending, unloadable_versions, version_for
from nextbar.pipeline.retraining import refit_from_snapshot, retrain_reason, retrainings
from nextbar.study.workspace import Workspace
from nextbar.tasks.context import announcing_failure, study_context
from nextbar.tasks.forecasting import day_as_json, forecast, open_day, record_day, retrain, tell_day
from nextbar.tracking.ledger import Ledger
from nextbar.tracking.registry import Registry


@flow(name="nextbar-daily", persist_result=False)
def daily(name: str | None = None, workspace: str | None = None, as_of: date | None = None) -> dict[str, Any]:
    """Add the day's forecasts to the study's ledger. Repeating a day, a holiday and stale data add nothing.

    Args:
        name: The study. It may be left out if the workspace has one.
        workspace: The workspace's absolute path.
        as_of: Replay this past day, seeing nothing after it. Default: today.
    """
    with announcing_failure(name):
        space = Workspace.open(workspace)
        with study_context(space, space.study(name).title) as context:
            study = space.study(name)  # Again: the run that held the lock may have changed it.
            registry, ledger = Registry(context.tracker, study), Ledger(context.folder)
            today = open_day(registry, study, as_of)
            day, record, retrained = today.day.date, DayRecord(today.day.message), None
            if today.screened:
                if not version_for(registry, day):
                    reason = f"No model was trained on the bars up to {day:%F} alone."
                    retrained = retrain(context, retrainings(registry, today.study), reason)
                wanted = pending(today, ledger)
                for version in unloadable_versions(registry, today, wanted):
                    reason = f"The installed libraries cannot load version {version.number}."
                    retrained = retrain(context, [refit_from_snapshot(registry, version)], reason)
                record = record_day(registry, today, forecast(registry, today, wanted), ledger)
            tell_day(context, today, record)
            if today.screened and not retrained:
                due = retrain_reason(study, registry.versions(), today.screened.bars, record.drift, day)
                retrained = retrain(context, retrainings(registry, today.study), due) if due else None
            return day_as_json(today, record, ledger, retrained)
