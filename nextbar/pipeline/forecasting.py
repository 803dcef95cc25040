"""One day's forecasts: which dates are due, which version makes each, and how its features are doing."""

from bisect import bisect_right, insort
from dataclasses import dataclass, replace

import numpy as np
import pandas as pd

from nextbar.data.feeds import DeadFeed, dead_feeds, was_interrupted
from nextbar.data.market import Column, MarketData
from nextbar.data.remarks import Remarks
from nextbar.features.drift import DRIFT_DATES, Drift
from nextbar.features.feature import Feature
from nextbar.models.forecaster import Forecaster, UnloadableModel
from nextbar.output.progress import warn
from nextbar.pipeline.gaps import periods
from nextbar.pipeline.today import Today
from nextbar.study.settings import Study
from nextbar.tracking.ledger import Ledger
from nextbar.tracking.registry import DamagedVersion, Registry, Version, serving

CATCH_UP_DATES = 30


@dataclass(frozen=True, eq=False)
class Forecasts:
    rows: pd.DataFrame  # date, symbol, probability, model_version, after_the_fact
    studies: dict[int, Study]  # by version: what it was trained to predict
    drift: list[Drift]
    dead_feeds: list[DeadFeed]


def version_for(registry: Registry, day: pd.Timestamp) -> Version | None:
    return serving(day, registry.holder(), registry.versions())


def pending(today: Today, ledger: Ledger) -> pd.DataFrame:
    """The dates and symbols to forecast: the day's own, those of missed days, and bars that came late."""
    data, day, entries = today.screened, today.day.date, ledger.entries()
    entries = entries[entries["line"] == today.study.line]
    dates = pd.DatetimeIndex(data.bars["date"].unique()).sort_values()
    runs = ledger.days(today.study.line)
    if (earlier := [run for run in runs if run <= day]) and (dates > max(earlier)).sum() > CATCH_UP_DATES:
        warn(f"The last forecasts were on {max(earlier):%F}. A gap of over {CATCH_UP_DATES} dates is not caught up.")
    due = dates[_spanned(dates, [*runs, day])].intersection(dates[-CATCH_UP_DATES:])
    rows = data.bars.loc[data.members & data.bars["date"].isin(due), ["date", "symbol"]]
    first = entries.groupby("symbol")["date"].min().reindex(rows["symbol"]).to_numpy()
    rows = rows[(rows["date"] == day) | (rows["date"].to_numpy() > first)]

    def keys(table: pd.DataFrame) -> pd.MultiIndex:
        return pd.MultiIndex.from_arrays([periods(table["date"], data.interval), table["symbol"]])

    return rows[~keys(rows).isin(keys(entries[entries["date"] > dates[-CATCH_UP_DATES - 2 :][0]]))]


def _spanned(dates: pd.DatetimeIndex, runs: list[pd.Timestamp]) -> np.ndarray:
    """Each run answers for the dates since the run before it. A first run, or a replay far away, only for its own."""
    spanned, seen = np.zeros(len(dates), bool), list[int]()
    for end in dates.searchsorted(pd.DatetimeIndex(runs), "right"):
        before = seen[: bisect_right(seen, end)]
        spanned[before[-1] if before and end - before[-1] <= CATCH_UP_DATES else max(end - 1, 0) : end] = True
        insort(seen, end)
    return spanned


def dates_by_version(registry: Registry, wanted: pd.DataFrame, day: pd.Timestamp) -> dict[Version, list[pd.Timestamp]]:
    """Each date is forecast by a version that was trained on nothing after it."""
    champion, versions = registry.holder(), registry.versions()
    served: dict[Version, list[pd.Timestamp]] = {}
    for date in sorted({*wanted["date"], day}):
        if version := serving(date, champion, versions):
            served.setdefault(version, []).append(date)
    return served


def unloadable_versions(registry: Registry, today: Today, wanted: pd.DataFrame) -> list[Version]:
    """Of those that the day and the missed days need."""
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
    """The wanted forecasts, and the state of the day's features."""
    data, day, parts, studies = today.screened, today.day.date, [], {}
    drift: list[Drift] = []
    dead: list[DeadFeed] = []
    for version, own in dates_by_version(registry, wanted, day).items():
        try:
            forecaster = registry.forecaster(version)
        except DamagedVersion:
            if day in own:
                raise
            warn(f"The days from {own[0]:%F} to {own[-1]:%F} are not caught up: version {version.number} is damaged.")
            continue
        rows, measured = forecaster.forecast(_as_it_was_trained(data, forecaster), since=own[0])
        parts.append(rows[rows["date"].isin(own)].merge(wanted).assign(model_version=version.number))
        studies[version.number] = forecaster.card.study
        if day in own:
            drift, dead = _feature_health(data, forecaster, measured)
    rows = pd.concat(parts).sort_values(["date", "symbol"], ignore_index=True)
    return Forecasts(rows.assign(after_the_fact=_after_the_fact(rows, today)), studies, drift, dead)


def _feature_health(data: MarketData, forecaster: Forecaster, drift: list[Drift]) -> tuple[list[Drift], list[DeadFeed]]:
    """A feed that stopped is no change in the market, so the features that read it are not said to drift."""
    reads = {feature.name: _columns_read(data, feature) for feature in forecaster.features.features}
    columns = list(dict.fromkeys(column for own in reads.values() for column in own))
    dead = dead_feeds(data, columns)
    window = data.interval.bars(DRIFT_DATES, least=data.interval.warm_up)
    faulty = {one.column for one in dead} | {one.name for one in columns if was_interrupted(data, one, window)}
    silent = tuple(name for name, own in reads.items() if faulty.intersection(column.name for column in own))
    sound = reads.keys() - silent
    # A feature with several outputs adds a suffix to its name.
    return [one for one in drift if one.feature in sound or not one.feature.startswith(silent)], dead


def _columns_read(data: MarketData, feature: Feature) -> list[Column]:
    if feature.function:
        return data.columns
    return [data.find(name) for name in (*feature.needs, *feature.numbers, *feature.categories)]


def _as_it_was_trained(data: MarketData, forecaster: Forecaster) -> MarketData:
    """Functions of the first release saw prices alone."""
    if forecaster.card.format > 1:
        return data
    own = [column.header for column in data.columns if not column.table]
    return replace(data, bars=data.bars.drop(columns=own), tables=(), remarks=Remarks())


def _after_the_fact(rows: pd.DataFrame, today: Today) -> list[bool]:
    bars, day = today.read.bars, today.day.date
    recent = bars[bars["date"] > day - pd.Timedelta(days=14)]
    always_open = set(recent.loc[recent["date"].dt.day_of_week == 5, "symbol"])
    return [
        made_for < day or today.sessions.is_late(day, symbol, trades_weekends=symbol in always_open)
        for made_for, symbol in zip(rows["date"], rows["symbol"], strict=True)
    ]
