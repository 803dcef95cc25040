"""The forecasts that orders follow: made again from the bars as they stand, by the models that were in use.

A strategy with smoothing, tranches or a buffer needs the forecasts of earlier dates too. The ledger cannot supply them,
since its rows depend on the days on which `daily` ran, and on what the source showed then.
"""

import math
from collections.abc import Iterator
from datetime import date
from functools import cache

import pandas as pd

from nextbar.backtest.strategies import bars_between_rebalances
from nextbar.data.market import MarketData
from nextbar.errors import NextbarError, some
from nextbar.study.settings import Study
from nextbar.study.timeline import session_dates, without_zone
from nextbar.study.trading import BacktestSettings
from nextbar.tracking.ledger import Ledger
from nextbar.tracking.registry import Registry, Version, serving
from nextbar.train.artifacts import PREDICTIONS

LEAST_DAYS = 63  # trading days, for orders that wait out a holiday or a participation cap
HALF_LIVES = 20  # Smoothing gives all older forecasts together under a millionth of the weight.
_FIXED_WARM_UP = pd.Timedelta(days=365)
_COLUMNS = ["date", "symbol", "probability", "model_version", "up_rate"]
_READ_SETTINGS = ("start", "tables", "universe", "on_error", "fill", "currency", "currencies")


def reads_alike(first: Study, second: Study) -> bool:
    """Whether two studies turn the same bars into the same market data."""
    return all(getattr(first, name) == getattr(second, name) for name in _READ_SETTINGS)


def dates_needed(
    registry: Registry, data: MarketData, settings: BacktestSettings, horizon: int, last: pd.Timestamp | None = None
) -> pd.DatetimeIndex:
    """The dates whose forecasts decide the strategy's positions on the `last` one, by default that of the data."""
    timeline, dates = data.timeline, data.dates
    dates = dates if last is None else dates[dates <= last]
    held = horizon + 2 * bars_between_rebalances(settings, timeline)
    first = dates[-(timeline.bars(LEAST_DAYS) + held + math.ceil(HALF_LIVES * settings.smoothing)) :][0]
    if settings.buffer or settings.strategy == "custom":
        # A buffer or an optimiser can keep a position for any length of time, so the first date must never move.
        first = min([first, *(one.data_end - _FIXED_WARM_UP for one in _champions(registry))])
    return dates[dates >= first]


def _champions(registry: Registry) -> list[Version]:
    """The champion and those before it. A model that was trained for a replay is not among them."""
    champion = registry.holder()
    lineage = champion.record.lineage if champion else 0
    return [one for one in registry.versions() if one.record.crowned_at and one.record.lineage == lineage]


def forecasts_on(
    dates: pd.DatetimeIndex, registry: Registry, latest: Version, data: MarketData
) -> tuple[pd.DataFrame, list[str]]:
    """Out-of-sample forecasts for `dates`, and notes.

    The `latest` version forecasts the dates from the end of its training data on. An earlier date goes to the last
    champion that was trained on no later bar. Before the first champion, its walk-forward predictions stand in.
    """
    champions, served = _champions(registry), dict[Version | None, list[pd.Timestamp]]()
    for day in dates:
        served.setdefault(serving(day, latest, champions), []).append(day)
    unserved = served.pop(None, [])
    models = {version: own for version, own in served.items() if version}

    parts, failed = [], {}
    for version, made in _forecast_each(registry, models, data):
        if isinstance(made, NextbarError):
            failed[version.number] = made
            made = _recorded(registry, data, models[version])
        parts.append(made)
    notes = []
    if failed:
        notes.append(
            f"Version {some(failed)} cannot forecast from today's bars, so the ledger's forecasts stand in, as they "
            f"were made and where it has any. {failed[max(failed)]}"
        )
    if unserved:
        try:
            parts.append(_walk_forward(registry, next(iter(models), latest), data, unserved))
        except NextbarError as error:
            notes.append(f"There are no forecasts up to {unserved[-1]:%F} to warm the strategy up with. {error}")
    found = [part.reindex(columns=_COLUMNS) for part in parts if len(part)]
    return pd.concat(found, ignore_index=True) if found else pd.DataFrame(columns=_COLUMNS), notes


def _forecast_each(
    registry: Registry, served: dict[Version, list[pd.Timestamp]], data: MarketData
) -> Iterator[tuple[Version, pd.DataFrame | NextbarError]]:
    """Each version's forecasts for its dates, oldest first, or why it cannot make them."""

    @cache
    def from_start(start: date | None) -> MarketData:
        return data.between(start, None) if start and session_dates(data.bars).min().date() < start else data

    for version, dates in served.items():
        try:
            forecaster = registry.forecaster(version)
            card = forecaster.card
            keys, matrix = forecaster.feature_rows(from_start(card.study.start), since=dates[0])
            rows = slice(keys["date"].searchsorted(dates[0]), keys["date"].searchsorted(dates[-1], "right"))
            made = keys.iloc[rows].assign(probability=forecaster.probabilities(matrix.take(rows)))
        except NextbarError as error:
            yield version, error
        else:
            yield version, made.assign(model_version=version.number, up_rate=card.up_rate or math.nan)


def _recorded(registry: Registry, data: MarketData, dates: list[pd.Timestamp]) -> pd.DataFrame:
    ledger = Ledger.of(registry.tracker.workspace, registry.tracker.name)
    rows = on_bars(ledger.latest(registry.target, dates[0] - data.timeline.length), data)
    return rows[rows["date"].isin(dates)]


def _walk_forward(registry: Registry, version: Version, data: MarketData, dates: list[pd.Timestamp]) -> pd.DataFrame:
    first = dates[0] - data.timeline.length
    wanted: list[tuple[str, str, object]] = [("model", "==", version.record.model)]
    wanted += [("date", ">=", first.tz_localize("UTC") if data.timeline.is_intraday else first)]
    with registry.tracker.downloaded(version.record.study_run, PREDICTIONS) as folder:
        rows = pd.read_parquet(
            folder / PREDICTIONS, columns=["date", "symbol", "probability", "up_rate"], filters=wanted
        )
    rows = on_bars(without_zone(rows).astype({"symbol": "str"}), data)
    return rows[rows["date"].isin(dates)].assign(model_version=version.number)


def on_bars(forecasts: pd.DataFrame, data: MarketData) -> pd.DataFrame:
    """The forecasts that have a bar, each with that bar's date. A week's date moves if Friday's bar came late."""
    timeline = data.timeline
    bars = data.bars.loc[data.bars["date"] >= forecasts["date"].min() - timeline.length, ["date", "symbol"]]
    keyed = forecasts.drop(columns="date").assign(period=timeline.keys(forecasts["date"]))
    return bars.assign(period=timeline.keys(bars["date"])).merge(keyed).drop(columns="period")


def with_up_rates(forecasts: pd.DataFrame, registry: Registry) -> tuple[pd.DataFrame, list[str]]:
    """Fill in `up_rate`, the default threshold, from each forecast's version. The notes name those that are gone."""
    lacking = set(forecasts.loc[forecasts["up_rate"].isna(), "model_version"])
    rates = {one.number: _up_rate(registry, one) for one in registry.versions() if one.number in lacking}
    gone = sorted(number for number in lacking if rates.get(number) is None)
    notes = [f"The forecasts of version {some(gone)} open no position: it is deleted or damaged."] if gone else []
    known = forecasts["model_version"].map(rates).astype(float)
    return forecasts.assign(up_rate=forecasts["up_rate"].astype(float).fillna(known)), notes


def _up_rate(registry: Registry, version: Version) -> float | None:
    """The share of ups in a version's training rows or, if it did not record that, in its run's last fold."""
    try:
        if (rate := registry.card(version).up_rate) is not None:
            return rate
        with registry.tracker.downloaded(version.record.study_run, PREDICTIONS) as folder:
            return float(pd.read_parquet(folder / PREDICTIONS, columns=["up_rate"])["up_rate"].iloc[-1])
    except NextbarError:
        return None
