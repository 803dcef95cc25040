"""What a daily run adds to the ledger, and what it has to tell."""

import json
from dataclasses import asdict, dataclass, field
from functools import partial
from pathlib import Path

import pandas as pd

from nextbar.data.feeds import DeadFeed
from nextbar.data.loaded import VALUE_COLUMNS
from nextbar.data.market import MarketData
from nextbar.data.restatement import Restatement, compare_history
from nextbar.data.sessions import ForecastDay
from nextbar.data.snapshots import load_snapshot, save_day, save_snapshot
from nextbar.errors import NextbarError, some
from nextbar.features.drift import Drift
from nextbar.output.progress import say, warn
from nextbar.pipeline.forecasting import Forecasts, version_for
from nextbar.pipeline.gaps import open_gaps, periods
from nextbar.pipeline.retraining import MOST_ABSENT, retrain_reason
from nextbar.pipeline.scoring import Scores, definition, score_forecasts
from nextbar.pipeline.today import Today
from nextbar.tracking.ledger import Ledger
from nextbar.tracking.live import FORECAST_COLUMNS
from nextbar.tracking.registry import Registry, Version

_TOLD = 10


@dataclass(frozen=True, eq=False)
class DayRecord:
    day: ForecastDay
    message: str
    version: Version | None = None  # that serves the day
    forecasts: pd.DataFrame = field(default_factory=lambda: pd.DataFrame(columns=FORECAST_COLUMNS))  # the day's own
    added: int = 0
    corrected: int = 0
    absent: list[str] = field(default_factory=list)  # symbols that were lately forecast, and lack the day's bar
    newly_absent: list[str] = field(default_factory=list)  # those of them that had a forecast the date before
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


def record_day(registry: Registry, today: Today, made: Forecasts, ledger: Ledger) -> DayRecord:
    """Score the earlier forecasts, and add them and the new ones to the ledger, all or none."""
    study, data, day = today.study, today.screened, today.day.date
    version = version_for(registry, day)
    assert version is not None
    definitions = {number: definition(trained) for number, trained in made.studies.items()}
    new = made.rows.assign(line=study.line, definition=made.rows["model_version"].map(definitions))
    entries = pd.concat([ledger.entries(with_definitions=True), new], ignore_index=True)
    gaps = open_gaps(data, entries, today.sessions.trading_days)
    scores = score_forecasts(entries, data, gaps, partial(_sources_of, registry))

    restated = []
    if is_new := bool(len(made.rows) or len(scores.outcomes) or len(scores.corrections)):
        snapshots, last = registry.tracker.workspace.snapshots, ledger.last_day(study.line, day)
        earlier_hash = last["data_hash"] if last else version.record.data_hash
        restated = _restatements(snapshots, today, earlier_hash)
        # Later days build on this one, and should not have to open the training run's whole history to do so.
        is_base = today.is_cut and not last
        bars = today.read.bars
        data_hash = save_snapshot(snapshots, bars) if is_base else save_day(snapshots, bars, earlier_hash)
        inputs = _save_inputs(snapshots, today.read, ledger.last_inputs())
        _append(ledger, today, made, scores, restated, data_hash, inputs)

    entries = entries[entries["line"] == study.line].astype({"after_the_fact": bool})
    is_own = periods(entries["date"], data.interval) == periods(pd.Series([day]), data.interval)[0]
    own = entries.loc[is_own, FORECAST_COLUMNS].sort_values("symbol")
    absent = sorted(set(gaps.loc[gaps["date"] == day, "symbol"]) - set(own["symbol"]))
    before = entries[~is_own & (entries["date"] < day)]
    newly_absent = sorted(set(before.loc[before["date"] == before["date"].max(), "symbol"]).intersection(absent))
    _tell(today, own, absent, made, scores)
    message = f"Added {len(made.rows):,} forecasts and scored {len(scores.outcomes):,}."
    if len(own) and not is_new:
        message = f"{day:%F} is already in the ledger. Nothing was added."
    return DayRecord(
        today.day,
        message,
        version,
        own,
        added=len(made.rows),
        corrected=len(scores.corrections),
        absent=absent,
        newly_absent=newly_absent,
        drift=made.drift,
        dead_feeds=made.dead_feeds,
        restated=restated,
    )


def due_retrain(registry: Registry, today: Today, record: DayRecord) -> str | None:
    """Why to retrain now. A model is not trained on data that is known to be incomplete."""
    reason = retrain_reason(today.study, registry.versions(), today.screened.bars, record.drift, today.day.date)
    lacking = [feed.column for feed in record.dead_feeds]
    if len(record.absent) > MOST_ABSENT * (len(record.absent) + len(record.forecasts)):
        lacking += record.absent
    if reason and lacking:
        warn(f"{reason} The retrain waits for {some(lacking)}.")
    return None if lacking else reason


def _tell(today: Today, own: pd.DataFrame, absent: list[str], made: Forecasts, scores: Scores) -> None:
    bars, day = today.screened.bars, today.day.date
    members = bars.loc[today.screened.members & (bars["date"] == day), "symbol"]
    expected = {*(members if today.screened.universe else bars["symbol"].unique())}
    if absent:
        warn(f"No forecast for {some(absent)}: their bars of {day:%F} are missing. Outcomes that need them will wait.")
    if others := sorted(expected - {*own["symbol"], *absent}):
        warn(f"No forecast for {some(others)}: no bar on {day:%F}, or too few before it.")
    for feed in made.dead_feeds:
        warn(feed.message)
    if len(corrections := scores.corrections):
        symbols = some(corrections["symbol"].unique())
        warn(f"Corrected {len(corrections):,} outcomes of {symbols}, which rested on bars that have since changed.")


def _sources_of(registry: Registry, number: int) -> dict[str, bytes]:
    """Empty for a version that is deleted or damaged: today's files then serve."""
    try:
        return next((registry.sources(one) for one in registry.versions() if one.number == number), {})
    except NextbarError:
        return {}


def _restatements(snapshots: Path, today: Today, earlier_hash: str) -> list[Restatement]:
    """What the source changed in the history that the last run saw. Nothing is spliced: each run reads it all."""
    try:
        old = load_snapshot(snapshots, earlier_hash)
    except NextbarError as error:
        warn(f"The history cannot be compared with the last run's. {error}")
        return []
    new = today.read.bars.filter(["date", "symbol", *VALUE_COLUMNS])
    old = old[old["date"].between(new["date"].min() if today.is_cut else pd.Timestamp.min, new["date"].max())]
    changes = compare_history(old, new[new["date"] >= old["date"].min()]) if len(old) else []
    for change in sorted(changes, key=lambda change: change.kind != "restated")[:_TOLD]:
        (warn if change.kind == "restated" else say)(change.message)
    return changes


def as_json(changes: list[Restatement]) -> list[dict[str, str]]:
    return [{"symbol": change.symbol, "kind": change.kind, "message": change.message} for change in changes]


def _save_inputs(snapshots: Path, read: MarketData, earlier: dict[str, str]) -> dict[str, str]:
    """The hashes of the day's tables and members, by name."""
    frames = {f"table:{table.name}": table.rows for table in read.tables}
    if read.universe and read.universe.spells is not None:
        frames["members"] = read.universe.spells
    return {
        name: save_day(snapshots, rows, earlier[name]) if name in earlier else save_snapshot(snapshots, rows)
        for name, rows in frames.items()
    }


def _append(
    ledger: Ledger,
    today: Today,
    made: Forecasts,
    scores: Scores,
    restated: list[Restatement],
    data_hash: str,
    inputs: dict[str, str],
) -> None:
    study, made_at = today.study, pd.Timestamp.now("UTC").isoformat(timespec="seconds")
    stamp = {"line": study.line, "data_hash": data_hash, "made_at": made_at}
    day = {"line": study.line, "date": today.day.date}
    details = {"drift": json.dumps([asdict(one) for one in made.drift]), "restated": json.dumps(as_json(restated))}
    definitions = [(study.line, number, definition(trained)) for number, trained in made.studies.items()]
    ledger.append(
        lines=pd.DataFrame([study.model_dump(include={"label", "horizon", "dead_band"}) | {"line": study.line}]),
        definitions=pd.DataFrame(definitions, columns=["line", "model_version", "definition"]),
        forecasts=made.rows.assign(**stamp),
        outcomes=scores.outcomes.assign(data_hash=data_hash, scored_at=made_at),
        corrections=scores.corrections.assign(data_hash=data_hash, scored_at=made_at),
        inputs=pd.DataFrame(inputs.items(), columns=["name", "data_hash"]).assign(**day),
        days=pd.DataFrame([day | stamp | details]),
    )
