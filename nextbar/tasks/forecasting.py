"""The steps of a daily run, as tasks, and what it tells Prefect."""

from collections.abc import Sequence
from dataclasses import asdict
from typing import Any

from nextbar.data.loaded import Exclusion
from nextbar.errors import some
from nextbar.live import daily, today
from nextbar.live.daily import DayRecord
from nextbar.live.status import totals
from nextbar.output.formats import records
from nextbar.output.progress import say, warn
from nextbar.study.settings import Study
from nextbar.tasks.context import StudyContext, announce
from nextbar.tasks.pages import daily_page, train_page
from nextbar.tasks.step import step
from nextbar.tracking.ledger import Ledger
from nextbar.tracking.registry import Registry
from nextbar.train.record import mark_replay
from nextbar.train.retrain import Training

open_day = step(today.open_day)
forecast = step(daily.forecast)
record_day = step(daily.record_day)


def retrain(context: StudyContext, trainings: list[Training], reason: str) -> dict[str, Any]:
    """Run each training, and return the JSON of the last."""
    # Imported here: most days train nothing, and need not load the libraries that draw figures.
    from nextbar.tasks.training import train_study

    say(f"Retraining. {reason}")
    for training in trainings:
        trained = train_study(context, training)
        train_page(context.tracker, trained, names_run=False)
        if not training.refit_of and trained.registered[0][1].role == "replay":
            mark_replay(context.tracker, trained.provenance.run_id)
    return {"reason": reason} | trained.registration()


def tell_day(context: StudyContext, study: Study, record: DayRecord, *, will_retry: bool) -> None:
    """The day's events, and its summary in the Prefect UI. A late bar is announced only after the last try."""
    title = study.title
    if record.day.skipped == "stale" and not will_retry:
        announce("data.stale", title, record.message)
    if record.newly_absent and not will_retry:
        announce("data.stale", title, f"The bars of {record.day.date:%F} are missing for {some(record.newly_absent)}.")
    if record.added:
        for feed in record.dead_feeds:
            announce("data.stale", title, feed.message)
        if record.drifted:
            warn(message := f"These features have drifted from their training range: {some(record.drifted)}.")
            announce("drift.detected", title, message)
    if restated := [change.symbol for change in record.restated if change.kind == "restated"]:
        announce("data.restated", title, f"The source changed past returns of {some(restated)}.")
    daily_page(Registry(context.tracker, study), study, record)


def day_as_json(
    study: Study,
    record: DayRecord,
    ledger: Ledger,
    excluded: Sequence[Exclusion] = (),
    retrained: dict[str, Any] | None = None,
) -> dict[str, Any]:
    return {
        "name": study.title,
        "date": f"{record.day.date:%F}",
        "skipped": record.day.skipped,
        "message": record.message,
        "verdict": record.version and record.version.record.verdict,
        "heading": record.version and record.version.record.forecast_heading(study),
        "forecasts": records(record.forecasts),
        "added": record.added,
        "excluded": [asdict(one) for one in excluded],
        "absent": record.absent,
        "corrected": record.corrected,
        "restated": daily.as_json(record.restated),
        "missing": [
            {"column": one.column, "since": f"{one.since:%F}", "message": one.message} for one in record.dead_feeds
        ],
        "drifted": record.drifted,
        "retrained": retrained,
        "ledger": totals(ledger.entries(), study.target),
    }
