"""The paper account: the study's `trading`, followed on the forecasts in its ledger."""

from collections.abc import Collection
from dataclasses import dataclass, replace
from typing import Any

import numpy as np
import pandas as pd

from nextbar.backtest.account import Book
from nextbar.backtest.grid import latest_row
from nextbar.backtest.market import Market, lay_signals
from nextbar.backtest.order_plan import OrderPlan, plan_orders
from nextbar.backtest.performance import drawdown
from nextbar.data.loaded import ALL_EXTRA
from nextbar.data.market import MarketData
from nextbar.data.opening import open_market
from nextbar.data.sources import load_table, load_universe
from nextbar.data.stored import BARS, StoredMarket
from nextbar.errors import NextbarError, some
from nextbar.features.labels import choose_label
from nextbar.output.formats import records
from nextbar.research.sweep import trading_settings
from nextbar.research.tries import open_record
from nextbar.study.settings import Study
from nextbar.study.trading import BacktestSettings, ignored_live_notes, ignored_lot_notes, ignored_notes
from nextbar.study.workspace import Workspace, slug
from nextbar.tracking.ledger import Ledger
from nextbar.tracking.registry import Registry, Version
from nextbar.tracking.store import Tracker
from nextbar.train.artifacts import PREDICTIONS

RANGE = (0.05, 0.95)  # the quantiles of the backtest's returns that the paper account is shown beside


@dataclass(frozen=True, eq=False)
class PaperAccount:
    """The backtest's own account, fed with live forecasts from their first date to the last bar."""

    market: Market
    plan: OrderPlan
    book: Book


def follow(market: Market, forecasts: pd.DataFrame, settings: BacktestSettings, horizon: int) -> PaperAccount:
    plan = plan_orders(market, lay_signals(market, forecasts), settings, horizon, live=True)
    return PaperAccount(market, plan, plan.run())


def wanted_weights(account: PaperAccount) -> tuple[np.ndarray, np.ndarray]:
    """Each symbol's weight if the pending orders filled at the last close, and whether it has a pending order."""
    plan, book = account.plan, account.book
    decided_on = latest_row(~np.isnan(plan.decided))[-1]
    has_order = (decided_on >= np.maximum(latest_row(plan.grid.tradable)[-1], 0)) & ~plan.grid.delisted[-1]
    decided = plan.decided[decided_on, np.arange(len(has_order))]
    standing = (book.held[-1] + book.unfilled - has_order * book.oldest_tranche) / (book.equity[-1] or np.inf)
    weights = (standing + np.where(has_order, decided, 0) / plan.orders.tranches) * plan.listed[-1]
    return weights.round(12) + 0.0, has_order


@dataclass(frozen=True, eq=False)
class LiveState:
    """A study's forecasts so far, and its market as the latest of them saw it."""

    registry: Registry
    settings: BacktestSettings
    forecasts: pd.DataFrame  # the ledger's entries, with `up_rate` where the strategy needs it
    data: MarketData
    horizon: int
    notes: tuple[str, ...]

    def account(self, also: Collection[str] = ()) -> PaperAccount:
        """Run the paper account, over the forecast symbols and any of `also` that have bars."""
        market = Market(self.data, {*self.forecasts["symbol"].unique(), *also})
        return follow(market, self.forecasts, self.settings, self.horizon)


def open_live(workspace: Workspace, study: Study) -> LiveState | None:
    """Load the ledger's forecasts, less sealed dates, and the bars of the latest. None if there are no forecasts."""
    ledger, (settings,) = Ledger(workspace.folder(study.title)), trading_settings(choose_label(study), {})
    forecasts = ledger.entries()
    forecasts = forecasts[forecasts["line"] == study.target]
    if study.holdout:
        forecasts = forecasts[forecasts["date"] < pd.Timestamp(study.holdout)]
    if forecasts.empty:
        return None
    last, registry = forecasts["date"].max(), Registry(Tracker(workspace, study.title), study)
    latest = forecasts[forecasts["date"] == last].sort_values("made_at").iloc[-1]
    read = _stored_day(workspace, study, ledger.inputs_on(study.target, last) | {BARS: latest["data_hash"]})
    # The last forecast's week or month was finished, or there would be no forecast.
    data = open_market(study, read=read, today=study.timeline.next_close(last).date()).as_of(last)

    with_bars = forecasts.merge(data.bars.loc[data.bars["date"] >= forecasts["date"].min(), ["date", "symbol"]])
    notes = [*ignored_notes([settings]), *ignored_live_notes(settings)]
    if lost := len(forecasts) - len(with_bars):
        notes.append(f"{lost:,} forecasts are left out, because their bars are no longer in the study's data.")
    rates = {}
    if settings.reads_up_rate:
        used = set(with_bars["model_version"])
        rates = {one.number: _up_rate(registry, one) for one in registry.versions() if one.number in used}
        if deleted := sorted(used - rates.keys()):
            notes.append(f"The forecasts of version {some(deleted)} open no position: it is no longer registered.")
    with_bars["up_rate"] = with_bars["model_version"].map(rates).astype(float)
    return LiveState(registry, settings, with_bars, data, study.horizon, tuple(notes))


def _stored_day(workspace: Workspace, study: Study, references: dict[str, str]) -> MarketData:
    """The data that a daily run read. A table or member list that the study has gained since comes from its source."""
    data = StoredMarket.of(study, references).load(workspace.snapshots)
    stored = {table.name: table for table in data.tables}
    tables = tuple(
        stored.get(name) or load_table(name, settings, data.bars, ALL_EXTRA, cache=workspace.cache)[0]
        for name, settings in study.tables.items()
    )
    universe = data.universe or (load_universe(study.universe, data.bars)[0] if study.universe else None)
    return replace(data, tables=tables, universe=universe)


def _up_rate(registry: Registry, version: Version) -> float:
    """The share of ups in a version's training rows or, if it did not record that, in its run's last fold."""
    if (rate := registry.card(version).up_rate) is not None:
        return rate
    with registry.tracker.downloaded(version.record.study_run, PREDICTIONS) as folder:
        return float(pd.read_parquet(folder / PREDICTIONS, columns=["up_rate"])["up_rate"].iloc[-1])


def paper_status(workspace: Workspace, study: Study) -> dict[str, Any] | None:
    """What following the orders has earned. An error goes in `unavailable`, so that the rest of `status` shows."""
    try:
        if (live := open_live(workspace, study)) is None:
            return None
        account = live.account()
    except NextbarError as error:
        return {"unavailable": str(error)}
    book = account.book
    dates, made_late = book.grid.dates, live.forecasts.groupby("date")["after_the_fact"].any()
    expected = _backtest_range(live, len(dates) - 1)
    # The stored returns are over cash, so what cash has earned since the start is put back.
    interest = np.prod(1 + book.cash_return[1:])
    return {
        "settings": live.settings.key(),
        "start": f"{dates[0]:%F}",
        "end": f"{dates[-1]:%F}",
        "bars": len(dates) - 1,
        "forecast_dates": len(made_late),
        "dates_after_the_fact": int(made_late.sum()),
        "total_return": float(book.equity[-1] - 1),
        "costs": float(book.costs().sum()),
        "max_drawdown": float(drawdown(book.equity).min()),
        "backtest_range": expected and {"low": expected[0] * interest - 1, "high": expected[1] * interest - 1},
        "equity": records(pd.DataFrame({"date": dates, "equity": book.equity})),
        "notes": [*live.notes, *account.plan.sizing_notes, *ignored_lot_notes(live.settings)],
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
