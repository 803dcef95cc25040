"""The study's `trading`, followed on live forecasts: today's for orders, and the ledger's for the paper account."""

from collections.abc import Collection
from dataclasses import dataclass, replace
from typing import Any

import numpy as np
import pandas as pd

from nextbar.backtest.account import Book
from nextbar.backtest.grid import latest_row
from nextbar.backtest.market import BETA_DAYS, SPREAD_DAYS, Market, lay_signals
from nextbar.backtest.optimiser import RETURNS_DAYS
from nextbar.backtest.order_plan import OrderPlan, plan_orders
from nextbar.backtest.performance import drawdown
from nextbar.data.checks import bars_interval
from nextbar.data.loaded import ALL_EXTRA
from nextbar.data.market import MarketData
from nextbar.data.opening import open_market, without_old_bars
from nextbar.data.prices import symbols_of
from nextbar.data.sources import load_rates, load_table, load_universe
from nextbar.data.stored import StoredMarket
from nextbar.errors import InputError, NextbarError
from nextbar.features.feature_set import FeatureSet
from nextbar.features.labels import choose_label
from nextbar.features.styles import styles_of
from nextbar.live.forecasts import dates_needed, forecasts_on, on_bars, reads_alike, with_up_rates
from nextbar.live.status import recorded_for
from nextbar.live.today import Today
from nextbar.output.formats import records
from nextbar.research.sweep import trading_settings
from nextbar.research.tries import open_record
from nextbar.study.settings import Study
from nextbar.study.timeline import DAY
from nextbar.study.trading import (
    BETA,
    ESTIMATE,
    BacktestSettings,
    ignored_live_notes,
    ignored_lot_notes,
    ignored_notes,
    names_the_styles,
)
from nextbar.study.workspace import Workspace, slug
from nextbar.tracking.ledger import Ledger, Reading
from nextbar.tracking.registry import Registry, Version, serving
from nextbar.tracking.store import Tracker
from nextbar.train.retrain import as_read_today

RANGE = (0.05, 0.95)  # the quantiles of the backtest's returns that the paper account is shown beside
AtHand = tuple[Registry, Today | None]  # what a daily run has opened, and need not open again


@dataclass(frozen=True, eq=False)
class PaperAccount:
    """The backtest's own account, fed with live forecasts from their first date to the last bar."""

    market: Market
    plan: OrderPlan
    book: Book


def follow(
    market: Market,
    forecasts: pd.DataFrame,
    settings: BacktestSettings,
    horizon: int,
    opens_on: pd.Timestamp | None = None,
) -> PaperAccount:
    plan = plan_orders(market, lay_signals(market, forecasts), settings, horizon, live=True, opens_on=opens_on)
    return PaperAccount(market, plan, plan.run())


def wanted_weights(account: PaperAccount) -> tuple[np.ndarray, np.ndarray]:
    """Each symbol's weight if the pending orders filled at the last close, and whether it has a pending order."""
    plan, book = account.plan, account.book
    decided_on = latest_row(~np.isnan(plan.decided))[-1]
    is_new = decided_on >= np.maximum(latest_row(plan.grid.tradable)[-1], 0)
    has_order = (is_new | book.is_waiting) & ~plan.grid.delisted[-1]
    decided = plan.decided[decided_on, np.arange(len(has_order))]
    standing = (book.held[-1] + book.unfilled - has_order * book.oldest_tranche) / (book.equity[-1] or np.inf)
    weights = (standing + np.where(has_order, decided, 0) / plan.orders.tranches) * plan.listed[-1]
    return weights.round(12) + 0.0, has_order


@dataclass(frozen=True, eq=False)
class LiveState:
    """Forecasts to trade, and the study's market as the last daily run read it."""

    registry: Registry
    settings: BacktestSettings
    forecasts: pd.DataFrame  # date, symbol, probability, model_version, and `up_rate` where the strategy needs it
    data: MarketData
    horizon: int
    notes: tuple[str, ...]
    latest: MarketData | None = None  # the shorter bars that weekly or monthly ones were made from, to the last one
    opens_on: pd.Timestamp | None = None  # Forecasts before this date are not traded, and only feed smoothing.
    styles: FeatureSet | None = None  # the study's, if `neutral` may need them

    def account(self, also: Collection[str] = ()) -> PaperAccount:
        """Run the account, over the forecast symbols and any of `also` that have bars."""
        data = self.data
        # A symbol that is held may have no recent bar.
        if not also and (lookback := self._lookback()) is not None:
            data = without_old_bars(data, self.forecasts["date"].min(), lookback)
        market = Market(data, {*self.forecasts["symbol"].unique(), *also}, styles=self.styles)
        return follow(market, self.forecasts, self.settings, self.horizon, self.opens_on)

    def _lookback(self) -> int | None:
        """The bars before a date that its orders and costs read. None if the settings name a column or a function."""
        settings, styles = self.settings, self.styles.features if self.styles else ()
        is_built_in = (
            settings.spread in (None, ESTIMATE)
            and not (settings.weight_by or isinstance(settings.cash_rate, str))
            and (settings.neutral in (None, BETA) or names_the_styles(settings.neutral or ""))
            and not any(style.function for style in styles)
        )
        return max(BETA_DAYS, SPREAD_DAYS, RETURNS_DAYS, *(one.lookback for one in styles)) if is_built_in else None


def open_live(workspace: Workspace, study: Study, at_hand: AtHand | None = None) -> LiveState | None:
    """What orders follow: the models' forecasts from the bars as they stand. None before the first daily run."""
    ledger, (settings,) = Ledger.of(workspace, study.title), trading_settings(choose_label(study), {})
    if (reading := _unsealed_reading(ledger, study)) is None:
        return None
    registry, read, data = _last_day(workspace, study, reading, at_hand)
    last = data.bars["date"].max()
    version, inputs = _version_in_use(registry, study, ledger, last)
    as_trained = data
    if not reads_alike(inputs, study.model_copy(update={"start": inputs.start})):
        as_trained = _opened(inputs, _stored_day(workspace, inputs, reading.snapshots), reading)

    forecasts, notes = forecasts_on(
        dates_needed(registry, data, settings, study.horizon), registry, version, as_trained
    )
    forecasts = on_bars(forecasts, data)
    if not (forecasts["date"] == last).any():
        causes = " ".join(notes) or "Their histories are too short, or restart at errors that `nextbar check` lists."
        when = study.timeline.text(last)
        raise InputError(f"No symbol has a forecast from the bars of {when}, so there are no orders. {causes}")
    live = LiveState(registry, settings, forecasts, data, study.horizon, tuple(notes), _shorter_bars(study, read))
    return _ready_to_trade(live, study)


def open_paper(workspace: Workspace, study: Study, at_hand: AtHand | None = None) -> LiveState | None:
    """What the paper account follows: the ledger's record since the study went live. None if there is none."""
    ledger, (settings,) = Ledger.of(workspace, study.title), trading_settings(choose_label(study), {})
    if (reading := _unsealed_reading(ledger, study)) is None:
        return None
    registry, _, data = _last_day(workspace, study, reading, at_hand)
    entries, start = ledger.entries(), ledger.first_day(study.target)
    entries = entries[(entries["line"] == study.target) & entries["date"].between(start, data.bars["date"].max())]
    if (forecasts := on_bars(entries.assign(up_rate=np.nan), data)).empty:
        return None
    start, notes = forecasts["date"].min(), []
    if lost := len(entries) - len(forecasts):
        notes.append(f"{lost:,} forecasts are left out, because their bars are no longer in the study's data.")
    first_version = forecasts.loc[forecasts["date"] == start, "model_version"].max()
    version = next((one for one in registry.versions() if one.number == first_version), None)
    if settings.smoothing and version:
        dates = dates_needed(registry, data, settings, study.horizon, last=start)
        warm_up, told = forecasts_on(dates, registry, version, data)
        forecasts, notes = pd.concat([warm_up[warm_up["date"] < start], forecasts], ignore_index=True), notes + told
    return _ready_to_trade(
        LiveState(registry, settings, forecasts, data, study.horizon, tuple(notes), opens_on=start), study
    )


def _last_day(
    workspace: Workspace, study: Study, reading: Reading, at_hand: AtHand | None
) -> tuple[Registry, MarketData, MarketData]:
    """The registry, and the last daily run's data as it was read and as it was opened."""
    registry, today = at_hand or (Registry(Tracker(workspace, study.title), study), None)
    if today and today.is_current and today.day.date == reading.date and reads_alike(today.inputs, study):
        return registry, today.read, today.screened
    read = _stored_day(workspace, study, reading.snapshots)
    return registry, read, _opened(study, read, reading)


def _unsealed_reading(ledger: Ledger, study: Study) -> Reading | None:
    """The last daily run's data. None if there was no run, or the study went live only within its hold-out."""
    went_live = ledger.first_day(study.target)
    if went_live is None or (study.holdout and went_live.date() >= study.holdout):
        return None
    return ledger.last_reading(study.target)


def _opened(study: Study, read: MarketData, reading: Reading) -> MarketData:
    # The reading's week or month was finished, or nothing would have been forecast from it.
    return open_market(study, read=read, today=study.timeline.next_close(reading.date).date()).as_of(reading.date)


def _shorter_bars(study: Study, read: MarketData) -> MarketData | None:
    """The checked bars at their own length, if that is shorter than the study's. Their prices are more recent."""
    if study.timeline.length <= DAY.length:
        return None
    if (own := bars_interval(read.bars)).trading_days >= study.timeline.trading_days:
        return None
    return open_market(study, read=replace(read, timeline=own))


def _version_in_use(registry: Registry, study: Study, ledger: Ledger, day: pd.Timestamp) -> tuple[Version, Study]:
    """The version that forecasts from `day`, and the settings by which it reads the data."""
    versions = {one.number: one for one in registry.versions()}
    used = set(recorded_for(day, study, ledger)["model_version"])
    # A model that was trained for a replay serves only if that replay is the last day run.
    eligible = [one for one in versions.values() if one.record.crowned_at or one.number in used]
    version = serving(day, registry.holder(), eligible)
    if version is None:
        when = study.timeline.text(day)
        raise InputError(f"The last daily run was for {when}, and every model is later. Run `nextbar daily` first.")
    inputs = as_read_today(registry.card(version).study, study)
    if used and version.number not in used:
        # The stored data was read for another version, and may be of other symbols or tables.
        other = versions.get(max(used))
        is_related = other is not None and other.record.lineage == version.record.lineage
        if not (other and is_related and reads_alike(inputs, as_read_today(registry.card(other).study, study))):
            raise InputError(
                f"Version {version.number} reads other data than the last daily run did. Run `nextbar daily` first."
            )
    return version, inputs


def _ready_to_trade(live: LiveState, study: Study) -> LiveState:
    """Add the default thresholds and the styles where the strategy needs them, and the notes on ignored settings."""
    settings, forecasts, notes = live.settings, live.forecasts, list[str]()
    if settings.reads_up_rate:
        forecasts, notes = with_up_rates(forecasts, live.registry)
    ignored = (*ignored_notes([settings]), *ignored_live_notes(settings))
    styles = None if settings.neutral in (None, BETA) else styles_of(study)
    return replace(live, forecasts=forecasts, notes=(*ignored, *live.notes, *notes), styles=styles)


def _stored_day(workspace: Workspace, study: Study, references: dict[str, str]) -> MarketData:
    """The data that a daily run read. A table, member list or rate that the study has gained is read afresh."""
    data = StoredMarket.of(study, references).load(workspace.snapshots)
    stored = {table.name: table for table in data.tables}
    tables = tuple(
        stored.get(name) or load_table(name, settings, data.bars, ALL_EXTRA, cache=workspace.cache)[0]
        for name, settings in study.tables.items()
    )
    universe = data.universe or (load_universe(study.universe, data.bars)[0] if study.universe else None)
    data = replace(data, tables=tables, universe=universe)
    wanted = data.currencies.with_settings(symbols_of(data.bars), study.currency, study.currencies)
    return load_rates(study, data, cache=workspace.cache) if wanted.lacks_rates else data


def paper_status(workspace: Workspace, study: Study, at_hand: AtHand | None = None) -> dict[str, Any] | None:
    """What following the orders has earned. An error goes in `unavailable`, so that the rest of `status` shows."""
    try:
        if (live := open_paper(workspace, study, at_hand)) is None:
            return None
        account = live.account()
    except NextbarError as error:
        return {"unavailable": str(error)}
    book, dates = account.book, account.book.grid.dates
    made_late = live.forecasts[live.forecasts["date"] >= dates[0]].groupby("date")["after_the_fact"].any()
    expected = _backtest_range(live, len(dates) - 1)
    # The stored returns are over cash, so what cash has earned since the start is put back.
    interest = np.prod(1 + book.cash_return[1:])
    return {
        "settings": live.settings.key(),
        "start": study.timeline.iso(dates[0]),
        "end": study.timeline.iso(dates[-1]),
        "bars": len(dates) - 1,
        "forecast_dates": len(made_late),
        "dates_after_the_fact": int(made_late.sum()),
        "total_return": float(book.equity[-1] - 1),
        "costs": float(book.costs().sum()),
        "max_drawdown": float(drawdown(book.equity).min()),
        "backtest_range": expected and {"low": expected[0] * interest - 1, "high": expected[1] * interest - 1},
        "equity": records(study.timeline.zoned(pd.DataFrame({"date": dates, "equity": book.equity}))),
        "notes": [
            *live.notes,
            *account.plan.sizing_notes,
            *live.data.return_notes(),
            *ignored_lot_notes(live.settings),
        ],
    }


def _backtest_range(live: LiveState, bars: int) -> list[float] | None:
    """The `RANGE` quantiles of growth over all windows of `bars` bars, in the champion's matching backtest."""
    registry, key = live.registry, live.settings.key()
    if not bars or (champion := registry.holder()) is None:
        return None
    wanted = (registry.model_key(champion), key)
    record = open_record(registry.tracker.workspace)
    own_runs = {run.run_id for run in record.runs() if slug(run.name) == registry.tracker.name}
    for trial in reversed(record.trials()):
        is_wanted = trial.run_id in own_runs and (trial.model_key, trial.settings) == wanted
        if is_wanted and (returns := record.returns(trial)) is not None:
            growth = (1 + returns[: live.forecasts["date"].max()]).cumprod()
            stretches = (growth / growth.shift(bars)).dropna()
            return stretches.quantile(RANGE).tolist() if len(stretches) >= bars else None
    return None
