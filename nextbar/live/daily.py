"""`nextbar daily`: which forecasts are due, making them, and recording them in the ledger."""

import json
from bisect import bisect_right, insort
from concurrent.futures import ThreadPoolExecutor
from dataclasses import asdict, dataclass, field, replace
from functools import partial

import numpy as np
import pandas as pd

from nextbar.data.loaded import VALUE_COLUMNS
from nextbar.data.market import Column, MarketData
from nextbar.data.prices import rows_where, symbols_of
from nextbar.data.sessions import ForecastDay
from nextbar.data.snapshots import load_snapshot
from nextbar.data.stored import BARS, StoredMarket
from nextbar.errors import InputError, NextbarError, some
from nextbar.features.drift import DRIFT_DATES, Drift
from nextbar.features.feature import Feature
from nextbar.live.feeds import DeadFeed, Restatement, compare_history, dead_feeds, was_interrupted
from nextbar.live.forecasts import reads_alike
from nextbar.live.scoring import Scores, definition, open_gaps, score_forecasts
from nextbar.live.status import FORECAST_COLUMNS, recorded_for
from nextbar.live.today import Today, open_day
from nextbar.models.forecaster import Forecaster, UnloadableModel
from nextbar.output.progress import say, warn
from nextbar.storage.blobs import Blob
from nextbar.study.settings import Study
from nextbar.tracking.ledger import Ledger, Reading
from nextbar.tracking.registry import DamagedVersion, Registry, Version, serving
from nextbar.tracking.store import Tracker
from nextbar.train.retrain import MOST_ABSENT, as_read_today, retrain_reason

CATCH_UP_DATES = 30  # Missed dates are forecast later, up to this many back. Within the day it counts sessions.
_RESTATEMENTS_SHOWN = 10
_HAS_LEDGER = "nextbar.has_ledger"  # a tag of the experiment, since MLflow outlasts a worker's disk
_SAME_PROBABILITY = 1e-6  # Re-based prices change a probability by less.


@dataclass(frozen=True, eq=False)
class Forecasts:
    rows: pd.DataFrame  # the new ones: date, symbol, probability, model_version, after_the_fact
    of_the_day: pd.DataFrame  # the same columns, for all the day's own, whether or not the ledger has them
    studies: dict[int, Study]  # by version: what it was trained to predict
    drift: list[Drift]
    dead_feeds: list[DeadFeed]


@dataclass(frozen=True, eq=False)
class DayRecord:
    day: ForecastDay
    message: str
    version: Version | None = None  # the model version that forecasts this day
    forecasts: pd.DataFrame = field(default_factory=lambda: pd.DataFrame(columns=FORECAST_COLUMNS))  # for this day only
    added: int = 0
    revised: int = 0
    corrected: int = 0
    absent: list[str] = field(default_factory=list)  # symbols that were lately forecast, and lack the day's bar
    newly_absent: list[str] = field(default_factory=list)  # absent symbols that had a forecast the date before
    drift: list[Drift] = field(default_factory=list)
    dead_feeds: list[DeadFeed] = field(default_factory=list)
    restated: list[Restatement] = field(default_factory=list)

    @property
    def drifted(self) -> list[str]:
        return [one.feature for one in self.drift if one.drifted]

    @property
    def is_incomplete(self) -> bool:
        """Whether a bar is late, so that another run within hours may add forecasts."""
        return self.day.awaited or bool(self.newly_absent)


def require_ledger(tracker: Tracker, ledger: Ledger) -> None:
    """A new ledger in place of a lost one would restart the live record and the paper account without a word."""
    if tracker.tag(_HAS_LEDGER) and ledger.is_empty:
        raise InputError(
            f"The study {tracker.name} has made forecasts, and its ledger is not in {tracker.workspace.location}. "
            "Restore it or, for workers that keep no files, share the workspace with `nextbar init`. To start a new "
            "ledger, pass --new-ledger."
        )


def note_ledger(tracker: Tracker) -> None:
    tracker.set_tag(_HAS_LEDGER, "true")


def version_for(registry: Registry, day: pd.Timestamp) -> Version | None:
    return serving(day, registry.holder(), registry.versions())


def forecasts_due(today: Today, ledger: Ledger) -> pd.DataFrame:
    """The dates and symbols to forecast: the day's own, those of missed days, and bars that came late."""
    data, day, entries = today.screened, today.day.date, ledger.entries()
    entries = entries[entries["line"] == today.study.target]
    dates = data.dates
    runs = ledger.days(today.study.target)
    timeline, most = data.timeline, CATCH_UP_DATES * data.timeline.bars_a_session
    if (earlier := [run for run in runs if run <= day]) and (dates > max(earlier)).sum() > most:
        gap = f"{CATCH_UP_DATES} {'sessions' if timeline.is_intraday else 'dates'}"
        warn(f"The last forecasts were on {timeline.text(max(earlier))}. A gap of over {gap} is not caught up.")
    covered = _covered_by_runs(timeline.keys(dates), timeline.keys(pd.DatetimeIndex([*runs, day])), most)
    due = dates[covered].intersection(dates[-most:])
    rows = data.bars.loc[data.members & data.bars["date"].isin(due), ["date", "symbol"]]

    def keys(table: pd.DataFrame) -> pd.MultiIndex:
        return pd.MultiIndex.from_arrays([data.timeline.keys(table["date"]), table["symbol"]])

    return rows[~keys(rows).isin(keys(entries[entries["date"] > dates[-most - 2 :][0]]))]


def _covered_by_runs(dates: np.ndarray, runs: np.ndarray, most: int) -> np.ndarray:
    """Which dates some run covers: those since the run before it, or just its own if none came shortly before."""
    covered, seen = np.zeros(len(dates), bool), list[int]()
    for end in dates.searchsorted(runs, "right"):
        at = bisect_right(seen, end)
        covered[seen[at - 1] if at and end - seen[at - 1] <= most else max(end - 1, 0) : end] = True
        insort(seen, end)
    return covered


def dates_by_version(registry: Registry, wanted: pd.DataFrame, day: pd.Timestamp) -> dict[Version, list[pd.Timestamp]]:
    """The dates that each model version forecasts. No date goes to a version that was trained on later bars."""
    champion, versions = registry.holder(), registry.versions()
    served: dict[Version, list[pd.Timestamp]] = {}
    for date in sorted({*wanted["date"], day}):
        if version := serving(date, champion, versions):
            served.setdefault(version, []).append(date)
    return served


def unloadable_versions(registry: Registry, today: Today, wanted: pd.DataFrame) -> list[Version]:
    """The versions that today's forecasts need and that the installed libraries cannot load."""
    found = []
    for version in dates_by_version(registry, wanted, today.day.date):
        try:
            registry.forecaster(version)
        except UnloadableModel:
            found.append(version)
        except DamagedVersion:  # No refit can mend it, and `forecast` says so.
            continue
    return found


def forecast(registry: Registry, today: Today, wanted: pd.DataFrame) -> Forecasts:
    """Make the `wanted` forecasts, and check the day's features for drift and for feeds that have stopped."""
    data, day, parts, studies = today.screened, today.day.date, [], {}
    drift: list[Drift] = []
    dead: list[DeadFeed] = []
    for version, own in dates_by_version(registry, wanted, day).items():
        try:
            forecaster = registry.forecaster(version)
        except DamagedVersion:
            if day in own:
                raise
            first, last = map(data.timeline.text, (own[0], own[-1]))
            warn(f"The days from {first} to {last} are not caught up: version {version.number} is damaged.")
            continue
        as_trained = today.as_trained(forecaster.card.study, registry.tracker.workspace.cache)
        rows, measured = forecaster.forecast(as_trained, since=own[0])
        parts.append(rows[rows["date"].isin(own)].assign(model_version=version.number))
        studies[version.number] = forecaster.card.study
        if day in own:
            drift, dead = _feature_health(data, forecaster, measured)
    rows = pd.concat(parts).sort_values(["date", "symbol"], ignore_index=True)
    rows = rows.assign(after_the_fact=_after_the_fact(rows, today))
    return Forecasts(rows.merge(wanted), rows[rows["date"] == day], studies, drift, dead)


def _feature_health(data: MarketData, forecaster: Forecaster, drift: list[Drift]) -> tuple[list[Drift], list[DeadFeed]]:
    """The drift and the dead feeds. Features that read a dead feed are left out of the drift: the cause is known."""
    reads = {feature.name: _columns_read(data, feature) for feature in forecaster.features.features}
    columns = list(dict.fromkeys(column for own in reads.values() for column in own))
    dead = dead_feeds(data, columns)
    window = data.timeline.bars(DRIFT_DATES, least=data.timeline.warm_up)
    faulty = {one.column for one in dead} | {one.name for one in columns if was_interrupted(data, one, window)}
    silent = tuple(name for name, own in reads.items() if faulty.intersection(column.name for column in own))
    sound = reads.keys() - silent
    # A feature with several outputs adds a suffix to its name.
    return [one for one in drift if one.feature in sound or not one.feature.startswith(silent)], dead


def _columns_read(data: MarketData, feature: Feature) -> list[Column]:
    if feature.function:
        return data.columns
    return [data.find(name) for name in (*feature.needs, *feature.numbers, *feature.categories)]


def _after_the_fact(rows: pd.DataFrame, today: Today) -> list[bool]:
    """Whether each forecast comes too late to trade, because the next session has already opened."""
    bars, day = today.read.bars, today.day.date
    if today.timetable:
        return [*(rows["date"] < day) | today.timetable.is_late(day, today.sessions.now.tz_convert(None))]
    recent = bars[bars["date"] > day - pd.Timedelta(days=14)]
    always_open = set(recent.loc[recent["date"].dt.day_of_week == 5, "symbol"])
    return [
        made_for < day or today.sessions.is_late(day, symbol, trades_weekends=symbol in always_open)
        for made_for, symbol in zip(rows["date"], rows["symbol"], strict=True)
    ]


def record_day(registry: Registry, today: Today, made: Forecasts, ledger: Ledger) -> DayRecord:
    """Score earlier forecasts, and add their outcomes and the new and revised forecasts to the ledger at once."""
    study, data, day = today.study, today.screened, today.day.date
    version = version_for(registry, day)
    assert version is not None
    definitions = {number: definition(trained) for number, trained in made.studies.items()}
    new = made.rows.assign(line=study.target, definition=made.rows["model_version"].map(definitions))
    entries = pd.concat([ledger.entries(with_definitions=True), new], ignore_index=True)
    gaps = open_gaps(data, entries, today.sessions.trading_days)
    scores = score_forecasts(entries, data, gaps, partial(_sources_of, registry))

    revisions = _revisions(today, made, ledger)
    has_rows = any(map(len, (made.rows, revisions, scores.outcomes, scores.corrections)))
    snapshots, last = registry.tracker.workspace.snapshots, ledger.last_day(study.target, day)
    earlier_hash = last["data_hash"] if last else version.record.data_hash
    restated, message = [], f"{data.timeline.text(day)} is already in the ledger. Nothing was added."
    if has_rows or today.is_current:
        # Snapshots are stored as changes to an earlier one. Recent bars alone should not depend on the whole history.
        earlier = ledger.last_inputs() | ({} if today.is_cut and not last else {BARS: earlier_hash})
        with ThreadPoolExecutor(1) as pool:
            saving = pool.submit(StoredMarket.save, snapshots, today.read, earlier)
            restated = _restatements(snapshots, today, earlier_hash) if has_rows else []
        reading = Reading(day, today.read.bars["date"].max(), saving.result().references)
        if has_rows or reading != ledger.last_reading(study.target):
            restated = restated if has_rows else _restatements(snapshots, today, earlier_hash)
            _append(ledger, today, reading, made, revisions, scores, restated)
            message = f"{data.timeline.text(day)} is already in the ledger. Orders now use the bars as they stand."

    entries = entries[entries["line"] == study.target]
    is_own = data.timeline.keys(entries["date"]) == data.timeline.keys(pd.Series([day]))[0]
    own = recorded_for(day, study, ledger)
    absent = sorted(set(gaps.loc[gaps["date"] == day, "symbol"]) - set(own["symbol"]))
    before = entries[~is_own & (entries["date"] < day)]
    newly_absent = sorted(set(before.loc[before["date"] == before["date"].max(), "symbol"]).intersection(absent))
    _warn_of_gaps(today, own, absent, made, scores)
    if len(own) and version.number not in set(own["model_version"]):  # A replay leaves the day's forecasts as they are.
        version = next((one for one in registry.versions() if one.number == own["model_version"].max()), version)
    if has_rows or own.empty:
        revised = f", revised {len(revisions):,}" if len(revisions) else ""
        message = f"Added {len(made.rows):,} forecasts{revised} and scored {len(scores.outcomes):,}."
    return DayRecord(
        today.day,
        message,
        version,
        own,
        added=len(made.rows),
        revised=len(revisions),
        corrected=len(scores.corrections),
        absent=absent,
        newly_absent=newly_absent,
        drift=made.drift,
        dead_feeds=made.dead_feeds,
        restated=restated,
    )


def _revisions(today: Today, made: Forecasts, ledger: Ledger) -> pd.DataFrame:
    """The day's forecasts that the ledger has with another probability or version. None, in a replay of the past."""
    recorded = recorded_for(today.day.date, today.study, ledger)
    # A revision keeps the date of its first row, which is earlier if a week's last bar came late.
    both = made.of_the_day.drop(columns="date").merge(recorded, on="symbol", suffixes=("", "_before"))
    has_moved = (both["probability"] - both["probability_before"]).abs() > _SAME_PROBABILITY
    is_revised = has_moved | (both["model_version"] != both["model_version_before"])
    return both.loc[is_revised & today.is_current, FORECAST_COLUMNS]


def revise_after_retrain(registry: Registry, today: Today, record: DayRecord, ledger: Ledger) -> DayRecord:
    """Forecast the day again if the retrain gave a new champion, since the orders will follow that one."""
    study, day = today.study, today.day.date
    version, reading = version_for(registry, day), ledger.last_reading(study.target)
    if not (version and reading and today.is_current) or version == record.version:
        return record
    if reads_alike(as_read_today(registry.card(version).study, study), today.inputs):
        made = forecast(registry, today, today.screened.bars.loc[[], ["date", "symbol"]])
        revisions = _revisions(today, made, ledger)
        ledger.append(definitions=_definitions(study, made), revisions=revisions.assign(**_stamp(study, reading)))
        revised = len(revisions)
    else:  # The new champion needs other data, such as an earlier start.
        again = open_day(registry, study.model_copy(update={"end": None}), today.as_of)
        if not isinstance(again, Today):
            return record
        revised = record_day(registry, again, forecast(registry, again, forecasts_due(again, ledger)), ledger).revised
    return replace(
        record,
        message=f"{record.message} The new champion, version {version.number}, revised {revised:,}.",
        version=version,
        forecasts=recorded_for(day, study, ledger),
        revised=record.revised + revised,
    )


def due_retrain(registry: Registry, today: Today, record: DayRecord) -> str | None:
    """The reason to retrain now, or None. A retrain waits while a feed is dead or many symbols lack their bar."""
    reason = retrain_reason(today.study, registry.versions(), today.screened.bars, record.drift, today.day.date)
    lacking = [feed.column for feed in record.dead_feeds]
    if len(record.absent) > MOST_ABSENT * (len(record.absent) + len(record.forecasts)):
        lacking += record.absent
    if reason and lacking:
        warn(f"{reason} The retrain waits for {some(lacking)}.")
    return None if lacking else reason


def _warn_of_gaps(today: Today, own: pd.DataFrame, absent: list[str], made: Forecasts, scores: Scores) -> None:
    bars, day = today.screened.bars, today.day.date
    members = bars.loc[today.screened.members & (bars["date"] == day), "symbol"]
    expected = {*(members if today.screened.universe else symbols_of(bars))}
    when = today.screened.timeline.text(day)
    if absent:
        warn(f"No forecast for {some(absent)}: their bars of {when} are missing. Outcomes that need them will wait.")
    if others := sorted(expected - {*own["symbol"], *absent}):
        warn(f"No forecast for {some(others)}: no bar on {when}, or too few before it.")
    for feed in made.dead_feeds:
        warn(feed.message)
    if len(corrections := scores.corrections):
        symbols = some(corrections["symbol"].unique())
        warn(f"Corrected {len(corrections):,} outcomes of {symbols}, which rested on bars that have since changed.")


def _sources_of(registry: Registry, number: int) -> dict[str, bytes]:
    """A version's copies of the user's code. Empty if it is deleted or damaged, so that today's files are used."""
    try:
        return next((registry.sources(one) for one in registry.versions() if one.number == number), {})
    except NextbarError:
        return {}


def _restatements(snapshots: Blob, today: Today, earlier_hash: str) -> list[Restatement]:
    """Report the past bars that the source has changed since the last run's snapshot."""
    try:
        old = load_snapshot(snapshots, earlier_hash)
    except NextbarError as error:
        warn(f"The history cannot be compared with the last run's. {error}")
        return []
    new = today.read.bars.filter(["date", "symbol", *VALUE_COLUMNS])
    first = new["date"].min() if today.is_cut else pd.Timestamp.min
    old = rows_where(old.filter(new.columns), old["date"].between(first, new["date"].max()).to_numpy())
    changes = compare_history(old, new[new["date"] >= old["date"].min()]) if len(old) else []
    for change in sorted(changes, key=lambda change: change.kind != "restated")[:_RESTATEMENTS_SHOWN]:
        (warn if change.kind == "restated" else say)(change.message)
    return changes


def as_json(changes: list[Restatement]) -> list[dict[str, str]]:
    return [{"symbol": change.symbol, "kind": change.kind, "message": change.message} for change in changes]


def _stamp(study: Study, reading: Reading) -> dict[str, str]:
    made_at = pd.Timestamp.now("UTC").isoformat(timespec="seconds")
    return {"line": study.target, "data_hash": reading.snapshots[BARS], "made_at": made_at}


def _definitions(study: Study, made: Forecasts) -> pd.DataFrame:
    rows = [(study.target, number, definition(trained)) for number, trained in made.studies.items()]
    return pd.DataFrame(rows, columns=["line", "model_version", "definition"])


def _append(
    ledger: Ledger,
    today: Today,
    reading: Reading,
    made: Forecasts,
    revisions: pd.DataFrame,
    scores: Scores,
    restated: list[Restatement],
) -> None:
    study, stamp = today.study, _stamp(today.study, reading)
    day = {"line": study.target, "date": today.day.date}
    scored = {"data_hash": stamp["data_hash"], "scored_at": stamp["made_at"]}
    details = {"drift": json.dumps([asdict(one) for one in made.drift]), "restated": json.dumps(as_json(restated))}
    inputs = [(name, data_hash) for name, data_hash in reading.snapshots.items() if name != BARS]
    ledger.append(
        lines=pd.DataFrame([study.model_dump(include={"label", "horizon", "dead_band"}) | {"line": study.target}]),
        definitions=_definitions(study, made),
        forecasts=made.rows.assign(**stamp),
        revisions=revisions.assign(**stamp),
        outcomes=scores.outcomes.assign(**scored),
        corrections=scores.corrections.assign(**scored),
        inputs=pd.DataFrame(inputs, columns=["name", "data_hash"]).assign(**day),
        readings=pd.DataFrame([reading.as_row(study.target)])[: int(today.is_current)],
        days=pd.DataFrame([day | stamp | details]),
    )
