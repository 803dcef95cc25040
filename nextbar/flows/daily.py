"""The daily flow: refresh the data, score earlier forecasts, forecast, and retrain when due."""

from collections.abc import Callable
from contextlib import suppress
from dataclasses import asdict
from datetime import UTC, date, datetime, timedelta
from functools import partial
from typing import Annotated, Any

import pandas as pd
from prefect import flow, get_client
from prefect.runtime import deployment, flow_run
from prefect.states import AwaitingRetry
from pydantic import AwareDatetime, Field

from nextbar.errors import NextbarError, some
from nextbar.live.daily import (
    DayRecord,
    as_json,
    due_retrain,
    forecast,
    forecasts_due,
    note_ledger,
    record_day,
    require_ledger,
    revise_after_retrain,
    unloadable_versions,
    version_for,
)
from nextbar.live.overview import problems_of, publish_overview
from nextbar.live.status import totals
from nextbar.live.timetable import require_live_interval
from nextbar.live.today import Today, open_day
from nextbar.output.failures import explained
from nextbar.output.formats import records
from nextbar.output.progress import say, warn
from nextbar.study.settings import Study
from nextbar.study.workspace import Workspace
from nextbar.tasks import step
from nextbar.tasks.context import StudyContext, announce, announcing_failure, study_context
from nextbar.tasks.pages import MOST_ROWS, daily_page, index_page, train_page
from nextbar.tracking.ledger import Ledger
from nextbar.tracking.registry import Registry
from nextbar.train.retrain import Training, refit_from_snapshot, retrainings


@flow(name="nextbar-daily", persist_result=False)
def daily(
    name: str | None = None,
    workspace: str | None = None,
    as_of: Annotated[AwareDatetime | date | None, Field(union_mode="left_to_right")] = None,
    retries: int = 4,
    retry_minutes: float = 30,
    new_ledger: bool = False,
) -> dict[str, Any]:
    """Add the day's forecasts to the study's ledger. Repeating a day, a holiday and stale data add nothing.

    Args:
        name: The study. Not needed if the workspace has only one study.
        workspace: The workspace's absolute path, or its URL with no password.
        as_of: Replay this past day, using no later data. For intraday bars, also an instant with its zone.
        retries: How many more runs a deployment may schedule, while today's bars are late or cannot be read.
        retry_minutes: The minutes to wait before each retry.
        new_ledger: Start a new ledger, if the study's was lost.
    """
    with announcing_failure(name):
        space, retry_later = Workspace.open(workspace), partial(_schedule_retry, 0 if as_of else retries, retry_minutes)
        with study_context(space, space.study(name).title) as context:
            study = space.study(name)  # Read again: another run may have changed it while we waited.
            require_live_interval(study)
            registry, ledger = Registry(context.tracker, study), Ledger.of(space, study.title)
            try:
                with explained():
                    if not new_ledger:
                        require_ledger(context.tracker, ledger)
                    today, record, retrained = _run_day(context, registry, study, ledger, as_of, retry_later)
            except Exception as error:
                with suppress(Exception):  # What failed the run may fail its page too.
                    publish_overview(registry, study, [f"The last daily run failed. {error}"])
                    index_page(space)
                raise
            if not ledger.is_empty:
                note_ledger(context.tracker)
            page = step(publish_overview)(registry, study, problems_of(record), today)
            daily_page(registry, study, record, page)
            return _day_as_json(study, record, ledger, today, retrained) | {"page": page}


def _run_day(
    context: StudyContext,
    registry: Registry,
    study: Study,
    ledger: Ledger,
    as_of: date | None,
    retry_later: Callable[[], bool],
) -> tuple[Today | None, DayRecord, dict[str, Any] | None]:
    """The day's data unless it was skipped, its record, and the JSON of any retrain."""
    try:
        today = step(open_day)(registry, study, as_of)
    except NextbarError:
        retry_later()
        raise
    if not isinstance(today, Today):
        record = DayRecord(today, today.message)
        _announce_day(study, record, will_retry=record.is_incomplete and retry_later())
        return None, record, None

    wanted = forecasts_due(today, ledger)
    retrained = _train_missing_models(context, registry, today, wanted)
    record = step(record_day)(registry, today, step(forecast)(registry, today, wanted), ledger)
    _announce_day(study, record, will_retry=record.is_incomplete and retry_later())
    if not retrained and (reason := due_retrain(registry, today, record)):
        try:
            retrained = _retrain(context, retrainings(registry, today.study), reason)
        except Exception:
            daily_page(registry, study, record)  # The day's forecasts stand.
            raise
        record = step(revise_after_retrain)(registry, today, record, ledger)
        if record.revised:
            _announce_forecasts(study, record)
    return today, record, retrained


def _train_missing_models(
    context: StudyContext, registry: Registry, today: Today, wanted: pd.DataFrame
) -> dict[str, Any] | None:
    """Train any model that the day's forecasts need and that the registry lacks or cannot load."""
    day, retrained = today.day.date, None
    if not version_for(registry, day):
        reason = f"No model was trained on the bars up to {today.study.timeline.text(day)} alone."
        retrained = _retrain(context, retrainings(registry, today.study), reason)
    for version in unloadable_versions(registry, today, wanted):
        reason = f"The installed libraries cannot load version {version.number}."
        retrained = _retrain(context, [refit_from_snapshot(registry, version)], reason)
    return retrained


def _schedule_retry(retries: int, minutes: float) -> bool:
    """Schedule a new run, which holds no lock while it waits. Return False if there is no deployment or retry left."""
    if retries <= 0 or not deployment.id:
        return False
    with get_client(sync_client=True) as client:
        client.create_flow_run_from_deployment(
            deployment.id,
            parameters=flow_run.parameters | {"retries": retries - 1},
            state=AwaitingRetry(scheduled_time=datetime.now(UTC) + timedelta(minutes=minutes)),
        )
    say(f"Prefect will try again in {minutes:g} minutes.")
    return True


def _retrain(context: StudyContext, trainings: list[Training], reason: str) -> dict[str, Any]:
    """Run each training, and return the JSON of the last."""
    # Imported here: most days train nothing, and need not load the libraries that draw figures.
    from nextbar.tasks.training import train_study
    from nextbar.train.record import set_aside

    say(f"Retraining. {reason}")
    for training in trainings:
        trained = train_study(context, training, is_automatic=True)
        train_page(context.tracker, trained, names_run=False)
        if not training.refit_of and trained.registered[0][1].role == "replay":
            set_aside(context.tracker, trained.provenance.run_id, "replay")
    return {"reason": reason} | trained.registration()


def _announce_day(study: Study, record: DayRecord, *, will_retry: bool) -> None:
    """Emit the day's Prefect events. Late bars are announced only after the last retry."""
    title = study.title
    if record.day.skipped == "stale" and not will_retry:
        announce("data.stale", title, record.message)
    if record.newly_absent and not will_retry:
        when = study.timeline.text(record.day.date)
        announce("data.stale", title, f"The bars of {when} are missing for {some(record.newly_absent)}.")
    if record.added:
        for feed in record.dead_feeds:
            announce("data.stale", title, feed.message)
        if record.drifted:
            warn(message := f"These features have drifted from their training range: {some(record.drifted)}.")
            announce("drift.detected", title, message)
    if restated := [change.symbol for change in record.restated if change.kind == "restated"]:
        announce("data.restated", title, f"The source changed past returns of {some(restated)}.")
    if record.added or record.revised:
        _announce_forecasts(study, record)


def _announce_forecasts(study: Study, record: DayRecord) -> None:
    """An event's size is limited, so of many forecasts it carries the highest and the lowest."""
    ranked = record.forecasts.sort_values("probability", ascending=False, kind="stable")
    rows = records(study.timeline.zoned(ranked))
    rows = rows if len(rows) <= MOST_ROWS else [*rows[: MOST_ROWS // 2], *rows[-MOST_ROWS // 2 :]]
    listed = some((f"{one['symbol']} {one['probability']:.1%}" for one in rows), 10)
    message = f"{len(ranked):,} forecasts from {study.timeline.text(record.day.date)}: {listed}."
    announce("forecast.made", study.title, message, date=study.timeline.iso(record.day.date), forecasts=rows)


def _day_as_json(
    study: Study,
    record: DayRecord,
    ledger: Ledger,
    today: Today | None,
    retrained: dict[str, Any] | None,
) -> dict[str, Any]:
    return {
        "name": study.title,
        "date": study.timeline.iso(record.day.date),
        "skipped": record.day.skipped,
        "message": record.message,
        "verdict": record.version and record.version.record.verdict,
        "heading": record.version and record.version.record.forecast_heading(study),
        "forecasts": records(study.timeline.zoned(record.forecasts)),
        "added": record.added,
        "revised": record.revised,
        "excluded": [asdict(one) for one in today.screened.remarks.excluded] if today else [],
        "absent": record.absent,
        "corrected": record.corrected,
        "restated": as_json(record.restated),
        "missing": [
            {"column": one.column, "since": study.timeline.iso(one.since), "message": one.message}
            for one in record.dead_feeds
        ],
        "drifted": record.drifted,
        "retrained": retrained,
        "ledger": totals(ledger.entries(), study.target),
    }
