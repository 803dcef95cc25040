"""The steps of a daily run, as tasks, and what it tells Prefect."""

from dataclasses import asdict
from typing import Any

from nextbar.errors import some
from nextbar.output.progress import say, warn
from nextbar.output.records import records
from nextbar.pipeline import forecasting
from nextbar.pipeline.forecasting import DayRecord, Today
from nextbar.pipeline.retraining import Training
from nextbar.tasks.artifacts import publish_summary
from nextbar.tasks.context import StudyContext, announce
from nextbar.tasks.step import step
from nextbar.tracking.ledger import Ledger
from nextbar.tracking.live import totals

open_day = step(forecasting.open_day)
forecast = step(forecasting.forecast)
record_day = step(forecasting.record_day)


def retrain(context: StudyContext, trainings: list[Training], reason: str) -> dict[str, Any]:
    """Run each training, and return the JSON of the last."""
    # Imported here: most days train nothing, and need not load the libraries that draw figures.
    from nextbar.tasks.training import train_study

    say(f"Retraining. {reason}")
    for training in trainings:
        trained = train_study(context, training)
        if training.refit_of or trained.registered[0][1].role == "replay":
            context.tracker.log(trained.provenance.run_id, tags={"nextbar.replay": "true"})
    return {"reason": reason} | trained.registration()


def tell_day(context: StudyContext, today: Today, record: DayRecord) -> None:
    """The day's events, and its summary in the Prefect UI."""
    title = today.study.title
    if today.day.skipped == "stale":
        announce("data.stale", title, today.day.message)
    if record.added:
        for feed in record.dead_feeds:
            announce("data.stale", title, feed.message)
        if record.drifted:
            warn(message := f"These features have drifted from their training range: {some(record.drifted)}.")
            announce("drift.detected", title, message)
    if restated := [change.symbol for change in record.restated if change.kind == "restated"]:
        announce("data.restated", title, f"The source changed past returns of {some(restated)}.")
    if record.version:
        sentences = [record.message, record.version.record.verdict]
        publish_summary(f"{context.tracker.name}-daily", sentences, records(record.forecasts[:100]))


def day_as_json(today: Today, record: DayRecord, ledger: Ledger, retrained: dict[str, Any] | None) -> dict[str, Any]:
    return {
        "name": today.study.title,
        "date": f"{today.day.date:%F}",
        "skipped": today.day.skipped,
        "message": record.message,
        "verdict": record.version and record.version.record.verdict,
        "forecasts": records(record.forecasts),
        "added": record.added,
        "excluded": [asdict(one) for one in today.screened.remarks.excluded] if today.screened else [],
        "restated": forecasting.as_json(record.restated),
        "missing": [
            {"column": one.column, "since": f"{one.since:%F}", "message": one.message} for one in record.dead_feeds
        ],
        "drifted": record.drifted,
        "retrained": retrained,
        "ledger": totals(ledger.entries(), today.study.line),
    }
