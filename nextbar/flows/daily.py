"""The daily flow: refresh the bars, score earlier forecasts, forecast, and retrain when due."""

from dataclasses import asdict
from datetime import date
from typing import Any

import pandas as pd
from prefect import flow

from nextbar.data.loaded import Loaded
from nextbar.data.sessions import ForecastDay, Sessions, check_calendar
from nextbar.data.snapshots import load_snapshot
from nextbar.data.sources import within
from nextbar.errors import some
from nextbar.models.forecaster import Card
from nextbar.output.progress import say, warn
from nextbar.output.records import records
from nextbar.study.settings import Study
from nextbar.study.workspace import Workspace
from nextbar.tasks import forecasting
from nextbar.tasks.artifacts import publish_summary
from nextbar.tasks.data import check_bars, load_bars, snapshot
from nextbar.tasks.session import Session, announce, announcing_failure, study_session
from nextbar.tracking.ledger import Ledger
from nextbar.tracking.live import FORECAST_COLUMNS, totals
from nextbar.tracking.pyfunc import FORECASTER_FOLDER
from nextbar.tracking.registry import Registry, Version, serving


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
        with study_session(space, space.study(name).title) as session:
            study = space.study(name)  # Again: the run that held the lock may have changed it.
            check_calendar(study)
            loaded = load_bars(study.model_copy(update={"end": as_of}), space)
            sessions = Sessions(study, loaded.timezones, as_of, pd.Timestamp.now("UTC"))
            loaded = _finished_bars(loaded, study, sessions)
            day = sessions.day(loaded.bars["date"].max())
            ledger = Ledger(session.folder)
            result: dict[str, Any] = {
                "name": study.title,
                "date": f"{day.date:%F}",
                "skipped": day.skipped,
                "message": day.message,
            }
            result |= {
                "verdict": None,
                "forecasts": [],
                "added": 0,
                "excluded": [],
                "restated": [],
                "drifted": [],
                "retrained": None,
            }
            if day.skipped == "stale":
                announce("data.stale", study.title, day.message)
            if not day.skipped:
                result |= _forecast_day(session, study, loaded, sessions, day, ledger)
            return result | {"ledger": totals(ledger.entries(), study.line)}


def _finished_bars(loaded: Loaded, study: Study, sessions: Sessions) -> Loaded:
    last = sessions.last_finished()
    if unfinished := int((loaded.bars["date"] > last).sum()):
        warn(f"Left out {unfinished:,} bars dated after {last:%F}, the last finished session.")
        return within(loaded, study.model_copy(update={"end": last.date()}))
    return loaded


def _forecast_day(
    session: Session, study: Study, loaded: Loaded, sessions: Sessions, day: ForecastDay, ledger: Ledger
) -> dict[str, Any]:
    registry, checked = Registry(session.tracker, study), check_bars(loaded, study)
    bars, retrained = checked.bars, None
    if not serving(day.date, registry.holder(), registry.versions()):
        retrained = _retrain(session, study, loaded, f"No model was trained on the bars up to {day.date:%F} alone.")
    version = serving(day.date, registry.holder(), registry.versions())
    assert version is not None

    entries = ledger.entries()
    wanted = forecasting.pending(bars, entries[entries["line"] == study.line], day.date)
    # Missed days may need an earlier version too.
    for needed in forecasting.dates_by_version(registry, {*wanted["date"], day.date}):
        if not forecasting.is_loadable(registry, needed):
            retrained = _refit_from_snapshot(session, registry, needed)
    made = forecasting.forecast(registry, bars, wanted, day.date, sessions)
    outcomes = forecasting.score_forecasts(ledger, study, pd.concat([entries, made.rows.assign(line=study.line)]), bars)

    restated = []
    if len(made.rows) or len(outcomes):
        earlier = ledger.last_day(study.line, day.date) or version.tags
        restated = forecasting.report_restatements(session, loaded, earlier["data_hash"])
        data_hash = snapshot(loaded.bars, session.workspace)
        forecasting.write_ledger(ledger, study, made, outcomes, restated, day.date, data_hash)

    entries = ledger.entries()
    today = entries.loc[(entries["line"] == study.line) & (entries["date"] == day.date), FORECAST_COLUMNS]
    if absent := sorted(set(bars["symbol"].unique()) - set(today["symbol"])):
        warn(f"No forecast for {some(absent)}: no bar on {day.date:%F}, or too few before it.")
    drifted = [one.feature for one in made.drift if one.drifted]
    if drifted and len(made.rows):
        warn(message := f"These features have drifted from their training range: {some(drifted)}.")
        announce("drift.detected", study.title, message)
    if not retrained and (reason := forecasting.retrain_reason(study, registry.versions(), bars, made.drift, day.date)):
        retrained = _retrain(session, study, loaded, reason)

    message = f"Added {len(made.rows):,} forecasts and scored {len(outcomes):,}."
    if len(today) and not (len(made.rows) or len(outcomes)):
        message = f"{day.date:%F} is already in the ledger. Nothing was added."
    publish_summary(f"{session.tracker.name}-daily", [message, version.tags["verdict"]], records(today[:100]))
    return {
        "message": message,
        "verdict": version.tags["verdict"],
        "forecasts": records(today),
        "added": len(made.rows),
        "excluded": [asdict(one) for one in checked.excluded],
        "restated": restated,
        "drifted": drifted,
        "retrained": retrained,
    }


def _retrain(session: Session, study: Study, loaded: Loaded, reason: str) -> dict[str, Any]:
    # Imported here: most days train nothing, and need not load the libraries that draw figures.
    from nextbar.flows.train import train_study, with_champion_kind

    say(f"Retraining. {reason}")
    bounded = study.model_copy(update={"end": loaded.bars["date"].max().date()})
    result = train_study(session, with_champion_kind(session, bounded), loaded=loaded)
    if result["promotion"]["role"] == "replay":
        session.tracker.log(result["run_id"], tags={"nextbar.replay": "true"})
    return {"reason": reason} | {key: result[key] for key in ("run_id", "model_uri", "promotion")}


def _refit_from_snapshot(session: Session, registry: Registry, version: Version) -> dict[str, Any]:
    from nextbar.flows.train import train_study

    reason = f"The installed libraries cannot load version {version.number}."
    say(f"Refitting from its snapshot. {reason}")
    with registry.files(version) as folder:
        card = Card.load(folder / FORECASTER_FOLDER)
        same = {"models": (version.tags["model_setting"],), "lag_context": card.recipe.lag_context}
        bars = load_snapshot(session.workspace.snapshots, version.tags["data_hash"])
        result = train_study(session, card.study.model_copy(update=same), loaded=Loaded(bars))
    return {"reason": reason} | {key: result[key] for key in ("run_id", "model_uri", "promotion")}
