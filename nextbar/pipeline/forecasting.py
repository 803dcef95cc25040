"""One day's forecasts: which dates are due, which version makes each, and what goes into the ledger."""

import json
from dataclasses import asdict, dataclass, field, replace
from datetime import date

import numpy as np
import pandas as pd

from nextbar.data.feeds import DeadFeed, dead_feeds
from nextbar.data.gate import screen
from nextbar.data.loaded import VALUE_COLUMNS
from nextbar.data.market import MarketData
from nextbar.data.remarks import Remarks
from nextbar.data.restatement import Restatement, compare_history
from nextbar.data.sessions import ForecastDay, Sessions, check_calendar
from nextbar.data.snapshots import load_snapshot, save_snapshot
from nextbar.data.sources import load_market, within
from nextbar.errors import NextbarError, some
from nextbar.features.drift import Drift
from nextbar.models.forecaster import Forecaster, UnloadableModel
from nextbar.output.progress import say, warn
from nextbar.pipeline.prepare import columns_in_use, tell
from nextbar.pipeline.retraining import as_read_today
from nextbar.pipeline.scoring import LINE_SETTINGS, score_forecasts
from nextbar.study.intervals import DAY
from nextbar.study.settings import Study
from nextbar.tracking.ledger import Ledger
from nextbar.tracking.live import FORECAST_COLUMNS
from nextbar.tracking.registry import Registry, Version, serving

CATCH_UP_DATES = 30
_TOLD = 10


@dataclass(frozen=True, eq=False)
class Today:
    """What a daily run has to work with. `screened` is None on a day that is skipped."""

    study: Study  # the saved one, ending on the last finished session
    sessions: Sessions
    day: ForecastDay
    read: MarketData | None = None
    screened: MarketData | None = None


@dataclass(frozen=True, eq=False)
class Forecasts:
    rows: pd.DataFrame  # date, symbol, probability, model_version, after_the_fact
    drift: list[Drift]
    dead_feeds: list[DeadFeed]


@dataclass(frozen=True, eq=False)
class DayRecord:
    """What a daily run added to the ledger."""

    message: str
    version: Version | None = None  # that serves the day
    forecasts: pd.DataFrame = field(default_factory=lambda: pd.DataFrame(columns=FORECAST_COLUMNS))  # the day's own
    added: int = 0
    drift: list[Drift] = field(default_factory=list)
    dead_feeds: list[DeadFeed] = field(default_factory=list)
    restated: list[Restatement] = field(default_factory=list)

    @property
    def drifted(self) -> list[str]:
        return [one.feature for one in self.drift if one.drifted]


def open_day(registry: Registry, study: Study, as_of: date | None) -> Today:
    """Read and check the data as the champion needs it, up to the last finished session."""
    check_calendar(study)
    if study.holdout and (as_of is None or as_of >= study.holdout):
        message = (
            f"The dates from {study.holdout} on are sealed, and forecasts would reveal them. Nothing was added. "
            "When `nextbar holdout` has judged the model, run the study without `holdout`."
        )
        sessions = Sessions(study, {}, as_of, pd.Timestamp.now("UTC"))
        return Today(study, sessions, ForecastDay(sessions.asked, "holdout", message))
    champion, bounded = registry.holder(), study.model_copy(update={"end": as_of})
    inputs = as_read_today(registry.card(champion).study, bounded) if champion else bounded
    inputs = inputs.model_copy(update={"start": study.start})
    data = load_market(inputs, cache=registry.tracker.workspace.cache)
    sessions = Sessions(study, data.timezones, as_of, pd.Timestamp.now("UTC"), kinds=data.kinds)
    last = sessions.last_finished()
    if unfinished := int((data.bars["date"] > last).sum()):
        warn(f"Left out {unfinished:,} bars dated after {last:%F}, the last finished session.")
        data = within(data, None, last.date()).as_of(last)
    study, day = study.model_copy(update={"end": last.date()}), sessions.day(data.bars["date"].max())
    if day.skipped and data.interval is DAY:
        return Today(study, sessions, day)
    say(f"Checking {len(data.bars):,} bars")
    screened = screen(data, inputs.model_copy(update={"end": last.date()}))
    tell(screened.remarks)
    if data.interval is not DAY:
        day = _last_period(screened, last)
    return Today(study, sessions, day, data, None if day.skipped else screened)


def _last_period(data: MarketData, last_session: pd.Timestamp) -> ForecastDay:
    """A weekly or monthly study forecasts from its last finished bar, on whichever day it is run."""
    last_bar, interval = data.bars["date"].max(), data.interval
    if (last_session - last_bar).days <= 2 * 1.5 * interval.trading_days:
        return ForecastDay(last_bar)
    message = f"The data is stale: its last finished {interval.name} is that of {last_bar:%F}. Nothing was added."
    return ForecastDay(last_session, "stale", message)


def version_for(registry: Registry, day: pd.Timestamp) -> Version | None:
    return serving(day, registry.holder(), registry.versions())


def pending(today: Today, ledger: Ledger) -> pd.DataFrame:
    """The dates and symbols to forecast: the day's own, and those missed since each symbol's last forecast."""
    assert today.screened is not None
    bars, day, entries = today.screened.bars, today.day.date, ledger.entries()
    earliest = np.sort(bars["date"].unique())[-CATCH_UP_DATES - 1 :][0]
    rows = bars.loc[bars["date"] > earliest, ["date", "symbol"]]
    last = entries[(entries["line"] == today.study.line) & (entries["date"] <= day)].groupby("symbol")["date"].max()
    if len(last) and last.max() < earliest:
        warn(f"The last forecasts were on {last.max():%F}. A gap of over {CATCH_UP_DATES} dates is not caught up.")
    done_to = last[last >= earliest].reindex(rows["symbol"]).fillna(day - pd.Timedelta(days=1))
    return rows[rows["date"].to_numpy() > done_to.to_numpy()]


def dates_by_version(registry: Registry, dates: set[pd.Timestamp]) -> dict[Version, list[pd.Timestamp]]:
    """Each date is forecast by a version that was trained on nothing after it."""
    champion, versions = registry.holder(), registry.versions()
    served: dict[Version, list[pd.Timestamp]] = {}
    for day in sorted(dates):
        if version := serving(day, champion, versions):
            served.setdefault(version, []).append(day)
    return served


def unloadable_versions(registry: Registry, today: Today, wanted: pd.DataFrame) -> list[Version]:
    """Of those that the day and the missed days need."""
    found = []
    for version in dates_by_version(registry, {*wanted["date"], today.day.date}):
        try:
            registry.forecaster(version)
        except UnloadableModel:
            found.append(version)
    return found


def forecast(registry: Registry, today: Today, wanted: pd.DataFrame) -> Forecasts:
    """The wanted forecasts, and the state of the day's features."""
    assert today.screened is not None
    data, day, parts = today.screened, today.day.date, []
    drift: list[Drift] = []
    dead: list[DeadFeed] = []
    for version, own in dates_by_version(registry, {*wanted["date"], day}).items():
        forecaster = registry.forecaster(version)
        rows, measured = forecaster.forecast(_as_it_was_trained(data, forecaster), since=own[0])
        parts.append(rows[rows["date"].isin(own)].merge(wanted).assign(model_version=version.number))
        if day in own:
            features = forecaster.features
            dead = dead_feeds(data, data.columns if features.has_functions else columns_in_use(data, features))
            # A feed that has died is no change in the market, and no retrain can mend it.
            silent = tuple(
                one.name for one in features.features if dead and (one.function or one.numbers or one.categories)
            )
            drift = [one for one in measured if not one.feature.startswith(silent)]
    rows = pd.concat(parts).sort_values(["date", "symbol"], ignore_index=True)
    return Forecasts(rows.assign(after_the_fact=_after_the_fact(rows, today)), drift, dead)


def _as_it_was_trained(data: MarketData, forecaster: Forecaster) -> MarketData:
    """Functions of the first release saw prices alone."""
    if forecaster.card.format > 1:
        return data
    own = [column.header for column in data.columns if not column.table]
    return replace(data, bars=data.bars.drop(columns=own), tables=(), remarks=Remarks())


def _after_the_fact(rows: pd.DataFrame, today: Today) -> list[bool]:
    assert today.read is not None
    bars, day = today.read.bars, today.day.date
    recent = bars[bars["date"] > day - pd.Timedelta(days=14)]
    always_open = set(recent.loc[recent["date"].dt.day_of_week == 5, "symbol"])
    return [
        made_for < day or today.sessions.is_late(day, symbol, trades_weekends=symbol in always_open)
        for made_for, symbol in zip(rows["date"], rows["symbol"], strict=True)
    ]


def record_day(registry: Registry, today: Today, made: Forecasts, ledger: Ledger) -> DayRecord:
    """Score the earlier forecasts, and add them and the new ones to the ledger, all or none."""
    study, day, version = today.study, today.day.date, version_for(registry, today.day.date)
    assert today.read is not None and today.screened is not None and version is not None
    snapshots = registry.tracker.workspace.snapshots
    entries = pd.concat([ledger.entries(), made.rows.assign(line=study.line)])
    outcomes = score_forecasts(ledger, study, entries, today.screened)
    restated = []
    if len(made.rows) or len(outcomes):
        earlier = ledger.last_day(study.line, day)
        restated = _restatements(registry, today.read, earlier["data_hash"] if earlier else version.record.data_hash)
        _append(ledger, study, made, outcomes, restated, day, save_snapshot(snapshots, today.read.bars))

    entries = ledger.entries()
    own = entries.loc[(entries["line"] == study.line) & (entries["date"] == day), FORECAST_COLUMNS]
    bars = today.screened.bars
    expected = (
        bars["symbol"][today.screened.members & (bars["date"] == day)] if today.screened.universe else bars["symbol"]
    )
    if absent := sorted(set(expected.unique()) - set(own["symbol"])):
        warn(f"No forecast for {some(absent)}: no bar on {day:%F}, or too few before it.")
    for feed in made.dead_feeds:
        warn(feed.message)
    message = f"Added {len(made.rows):,} forecasts and scored {len(outcomes):,}."
    if len(own) and not (len(made.rows) or len(outcomes)):
        message = f"{day:%F} is already in the ledger. Nothing was added."
    return DayRecord(message, version, own, len(made.rows), made.drift, made.dead_feeds, restated)


def _restatements(registry: Registry, read: MarketData, earlier_hash: str) -> list[Restatement]:
    """What the source changed in the history that the last run saw. Nothing is spliced: each run reads it all."""
    try:
        old = load_snapshot(registry.tracker.workspace.snapshots, earlier_hash)
    except NextbarError as error:
        warn(f"The history cannot be compared with the last run's. {error}")
        return []
    new = read.bars.filter(["date", "symbol", *VALUE_COLUMNS])
    old = old[old["date"] <= new["date"].max()]
    changes = compare_history(old, new[new["date"] >= old["date"].min()]) if len(old) else []
    for change in sorted(changes, key=lambda change: change.kind != "restated")[:_TOLD]:
        (warn if change.kind == "restated" else say)(change.message)
    return changes


def as_json(changes: list[Restatement]) -> list[dict[str, str]]:
    return [{"symbol": change.symbol, "kind": change.kind, "message": change.message} for change in changes]


def _append(
    ledger: Ledger,
    study: Study,
    forecasts: Forecasts,
    outcomes: pd.DataFrame,
    restated: list[Restatement],
    day: pd.Timestamp,
    data_hash: str,
) -> None:
    made_at = pd.Timestamp.now("UTC").isoformat(timespec="seconds")
    stamp = {"line": study.line, "data_hash": data_hash, "made_at": made_at}
    details = {"drift": json.dumps([asdict(one) for one in forecasts.drift]), "restated": json.dumps(as_json(restated))}
    ledger.append(
        lines=pd.DataFrame([study.model_dump(include=LINE_SETTINGS) | {"line": study.line}]),
        forecasts=forecasts.rows.assign(**stamp),
        outcomes=outcomes.assign(data_hash=data_hash, scored_at=made_at),
        days=pd.DataFrame([{"date": day} | stamp | details]),
    )
