"""Tasks of the daily flow."""

import json
from dataclasses import asdict, dataclass

import numpy as np
import pandas as pd

from nextbar.data.loaded import Loaded
from nextbar.data.prices import adjust
from nextbar.data.restatement import compare_history
from nextbar.data.sessions import Sessions
from nextbar.data.snapshots import load_snapshot
from nextbar.errors import NextbarError, some
from nextbar.features.drift import Drift
from nextbar.features.labels import compute_labels
from nextbar.models.forecaster import Forecaster, UnloadableModel
from nextbar.output.progress import say, warn
from nextbar.study.settings import Study
from nextbar.tasks.session import Session, announce
from nextbar.tasks.step import step
from nextbar.tracking.ledger import Ledger
from nextbar.tracking.pyfunc import FORECASTER_FOLDER
from nextbar.tracking.registry import Registry, Version, serving

CATCH_UP_DATES = 30
DRIFTED_FEATURES, DRIFT_REST_DATES = 2, 5
_TOLD = 10
_LINE = {"label", "horizon", "dead_band"}


@dataclass(frozen=True, eq=False)
class Forecasts:
    rows: pd.DataFrame  # date, symbol, probability, model_version, after_the_fact
    drift: list[Drift]


@step
def report_restatements(session: Session, loaded: Loaded, earlier_hash: str) -> list[dict[str, str]]:
    """What the source changed in the history that the last run saw. Nothing is spliced: each run reads it all."""
    try:
        old, new = load_snapshot(session.workspace.snapshots, earlier_hash), loaded.bars
    except NextbarError as error:
        warn(f"The history cannot be compared with the last run's. {error}")
        return []
    old = old[old["date"] <= new["date"].max()]
    changes = compare_history(old, new[new["date"] >= old["date"].min()]) if len(old) else []
    for change in sorted(changes, key=lambda change: change.kind != "restated")[:_TOLD]:
        (warn if change.kind == "restated" else say)(change.message)
    if restated := [change.symbol for change in changes if change.kind == "restated"]:
        announce("data.restated", session.tracker.name, f"The source changed past returns of {some(restated)}.")
    return [{"symbol": change.symbol, "kind": change.kind, "message": change.message} for change in changes]


@step
def score_forecasts(ledger: Ledger, study: Study, entries: pd.DataFrame, bars: pd.DataFrame) -> pd.DataFrame:
    """The outcomes that have become known, each from both ends of today's one price basis."""
    waiting = entries[entries["outcome"].isna()]
    outcomes = [waiting[["line", "date", "symbol", "outcome"]][:0]]
    for line, settings in (ledger.lines() | {study.line: study.model_dump(include=_LINE)}).items():
        if len(rows := waiting[waiting["line"] == line]):
            prices = adjust(bars)
            prices = prices[prices["date"] >= rows["date"].min()]
            known = (
                prices[["date", "symbol"]].join(compute_labels(prices, Study(**settings))).dropna(subset="label_end")
            )
            known["outcome"] = known["label"].map({1.0: "up", 0.0: "down"}).fillna("flat")
            outcomes.append(rows[["line", "date", "symbol"]].merge(known[["date", "symbol", "outcome"]]))
    return pd.concat(outcomes, ignore_index=True)


def pending(bars: pd.DataFrame, entries: pd.DataFrame, day: pd.Timestamp) -> pd.DataFrame:
    """The dates and symbols to forecast: the day's own, and those missed since each symbol's last forecast."""
    earliest = np.sort(bars["date"].unique())[-CATCH_UP_DATES - 1 :][0]
    rows = bars.loc[bars["date"] > earliest, ["date", "symbol"]]
    last = entries[entries["date"] <= day].groupby("symbol")["date"].max()
    if len(last) and last.max() < earliest:
        warn(f"The last forecasts were on {last.max():%F}. A gap of over {CATCH_UP_DATES} dates is not caught up.")
    done_to = last[last >= earliest].reindex(rows["symbol"]).fillna(day - pd.Timedelta(days=1))
    return rows[rows["date"].to_numpy() > done_to.to_numpy()]


def dates_by_version(registry: Registry, dates: set[pd.Timestamp]) -> dict[Version, list[pd.Timestamp]]:
    """Each date is forecast by a version that was trained on nothing after it."""
    champion, versions = registry.holder(), registry.versions()
    plan: dict[Version, list[pd.Timestamp]] = {}
    for date in sorted(dates):
        if version := serving(date, champion, versions):
            plan.setdefault(version, []).append(date)
    return plan


def is_loadable(registry: Registry, version: Version) -> bool:
    with registry.files(version) as folder:
        try:
            Forecaster.load(folder / FORECASTER_FOLDER)
        except UnloadableModel:
            return False
    return True


@step
def forecast(
    registry: Registry, bars: pd.DataFrame, wanted: pd.DataFrame, day: pd.Timestamp, sessions: Sessions
) -> Forecasts:
    parts = []
    drift: list[Drift] = []
    for version, own in dates_by_version(registry, {*wanted["date"], day}).items():
        with registry.files(version) as folder:
            rows, measured = Forecaster.load(folder / FORECASTER_FOLDER).forecast(bars, since=own[0])
        parts.append(rows[rows["date"].isin(own)].merge(wanted).assign(model_version=version.number))
        drift = measured if day in own else drift
    rows = pd.concat(parts).sort_values(["date", "symbol"], ignore_index=True)
    return Forecasts(rows.assign(after_the_fact=_after_the_fact(rows, bars, sessions, day)), drift)


def _after_the_fact(rows: pd.DataFrame, bars: pd.DataFrame, sessions: Sessions, day: pd.Timestamp) -> list[bool]:
    recent = bars[bars["date"] > day - pd.Timedelta(days=14)]
    always_open = set(recent.loc[recent["date"].dt.day_of_week == 5, "symbol"])
    return [
        date < day or sessions.is_late(day, symbol, trades_weekends=symbol in always_open)
        for date, symbol in zip(rows["date"], rows["symbol"], strict=True)
    ]


@step
def write_ledger(
    ledger: Ledger,
    study: Study,
    forecasts: Forecasts,
    outcomes: pd.DataFrame,
    restated: list[dict[str, str]],
    day: pd.Timestamp,
    data_hash: str,
) -> None:
    made_at = pd.Timestamp.now("UTC").isoformat(timespec="seconds")
    stamp = {"line": study.line, "data_hash": data_hash, "made_at": made_at}
    details = {"drift": json.dumps([asdict(one) for one in forecasts.drift]), "restated": json.dumps(restated)}
    ledger.append(
        lines=pd.DataFrame([study.model_dump(include=_LINE) | {"line": study.line}]),
        forecasts=forecasts.rows.assign(**stamp),
        outcomes=outcomes.assign(data_hash=data_hash, scored_at=made_at),
        days=pd.DataFrame([{"date": day} | stamp | details]),
    )


def retrain_reason(
    study: Study, versions: list[Version], bars: pd.DataFrame, drift: list[Drift], day: pd.Timestamp
) -> str | None:
    """Age runs from the latest training, not the champion's, so that a rollback is not undone the next day."""
    trained = max(one.data_end for one in versions if one.data_end <= day)
    age = bars.loc[bars["date"] > trained, "date"].nunique()
    if age >= study.retrain_after:
        return f"The latest model is {age} dates old."
    drifted = [one.feature for one in drift if one.drifted]
    if len(drifted) >= DRIFTED_FEATURES and age >= DRIFT_REST_DATES:
        return f"These features have drifted: {some(drifted)}."
    return None
