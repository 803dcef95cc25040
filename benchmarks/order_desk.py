"""A tiny study for `order_histories`: its vendor, its commands without Prefect, and the orders that it should give."""

from dataclasses import dataclass
from itertools import count
from pathlib import Path

import numpy as np
import pandas as pd

from nextbar.backtest.market import Market
from nextbar.data.opening import open_market
from nextbar.data.simulated import simulate_market
from nextbar.data.sources import Frames, read_market
from nextbar.live.daily import (
    DayRecord,
    due_retrain,
    forecast,
    forecasts_due,
    record_day,
    revise_after_retrain,
    version_for,
)
from nextbar.live.orders import make_orders, orders_for
from nextbar.live.paper import follow
from nextbar.live.today import Today, open_day
from nextbar.study.settings import Study
from nextbar.study.trading import BacktestSettings
from nextbar.study.workspace import Workspace
from nextbar.tracking.ledger import Ledger
from nextbar.tracking.registry import Registry
from nextbar.tracking.store import Tracker
from nextbar.train.artifacts import Provenance, snapshot_data
from nextbar.train.fit import fit_and_judge
from nextbar.train.prepare import prepare
from nextbar.train.promote import decide_roles, register
from nextbar.train.record import write_predictions
from nextbar.train.retrain import Training, retrainings

FIRST_DAY, CAPITAL = 330, 1e5
BARS = simulate_market(5, 1600, edge="linear", strength=0.3, seed=7).bars
DATES, SYMBOLS = pd.DatetimeIndex(BARS["date"].unique()), list(BARS["symbol"].unique())
MOOD = pd.DataFrame({"date": DATES, "mood": np.random.default_rng(0).normal(size=len(DATES))})
MEMBERS = pd.DataFrame({"symbol": SYMBOLS, "first": [*[DATES[0]] * 4, DATES[FIRST_DAY + 3]], "last": pd.NaT})
HOLDINGS = dict(zip(SYMBOLS, (100, -50, 20, -5, 1), strict=True))
PRICES = ["open", "high", "low", "close"]
WRONG_BY = {"wrong bar": 1.25, "bad tick": 0.1, "halved bar": 0.5}
FAULTS = (*WRONG_BY, "late bar", "late symbol", "late table row")
_NAMES = count()


@dataclass(frozen=True)
class Fault:
    kind: str
    symbol: str
    day: pd.Timestamp


class Desk:
    """One study in a workspace. `bars` are the true ones, to the end of time."""

    def __init__(self, root: Path, bars: pd.DataFrame = BARS, **settings: object) -> None:
        self.name, self.bars, self.models = f"desk-{next(_NAMES)}", bars.copy(), {}
        self.workspace, self.files = Workspace.open(root / "workspace", create=True), root / self.name
        self.files.mkdir()
        MEMBERS.to_csv(self.files / "members.csv", index=False)
        pd.DataFrame(HOLDINGS.items(), columns=["symbol", "shares"]).to_csv(self.files / "held.csv", index=False)
        usual = {
            "files": str(self.files / "bars.parquet"),
            "tables": {"moods": {"file": str(self.files / "moods.parquet"), "lag": 0}},
            "universe": {"file": str(self.files / "members.csv")},
            "features": ("return_1", "return_5", "column:mood"),
            "horizon": 3,
            "retrain_after": 15,
        }
        self.workspace.save(Study(name=self.name, models="logistic", tune=False, folds=1, **usual | settings))
        self.tracker, self.ledger = Tracker(self.workspace, self.name), Ledger(self.workspace.folder(self.name))

    @property
    def study(self) -> Study:
        return self.workspace.study(self.name)

    @property
    def registry(self) -> Registry:
        return Registry(self.tracker, self.study)

    def trade(self, trading: dict) -> None:
        self.workspace.save(self.study.model_copy(update={"trading": trading}))

    def split(self, symbol: str, ratio: float) -> None:
        """The vendor re-bases the symbol's whole history."""
        own = self.bars["symbol"] == symbol
        self.bars.loc[own, PRICES] /= ratio
        self.bars.loc[own, "volume"] *= ratio

    def publish(self, day: pd.Timestamp, fault: Fault | None = None) -> None:
        bars, moods = self.bars[self.bars["date"] <= day].copy(), MOOD[MOOD["date"] <= day]
        if fault:
            of_symbol = bars["symbol"] == fault.symbol
            the_bar = of_symbol & (bars["date"] == fault.day)
            bars.loc[the_bar, PRICES] *= WRONG_BY.get(fault.kind, 1)
            bars = bars[~(the_bar & (fault.kind == "late bar") | of_symbol & (fault.kind == "late symbol"))]
            moods = moods[moods["date"] != fault.day] if fault.kind == "late table row" else moods
        bars.to_parquet(self.files / "bars.parquet", index=False)
        moods.to_parquet(self.files / "moods.parquet", index=False)

    def train(self, study: Study | None = None) -> None:
        for training in retrainings(self.registry, study or self.study):
            self._train(training)

    def _train(self, training: Training) -> None:
        """The steps of a training run that leave something for orders: no audit, figures or report."""
        tracker, registry, plan = self.tracker, self.registry, training.plan
        read = read_market(plan.study, plan.extra)
        result = fit_and_judge(prepare(open_market(plan.study, read=read), plan, checked=False))
        (decision,) = decide_roles(registry, result, is_retrain=training.is_retrain)
        forecaster, tags = result.forecaster(), {"nextbar.model_key": plan.model_key(plan.model(decision.model))}
        with tracker.run("train", "train", tags) as run_id:
            write_predictions(folder := self.files / run_id, result.comparison, result.ready.data.timeline)
            tracker.client.log_artifacts(run_id, str(folder))
            stored = snapshot_data(tracker, read)
            provenance = Provenance(run_id=run_id, read=stored, screened=stored)
            version = register(registry, run_id, forecaster, decision, result, provenance)
        walk_forward = pd.concat(result.comparison.predictions_in_parts()).query("model == 'logistic'")
        self.models[version.number] = forecaster, walk_forward[["date", "symbol", "probability", "up_rate"]]
        registry.assign(version, decision.role, decision.reason)

    def daily(self, as_of: pd.Timestamp | None = None) -> DayRecord:
        """The daily flow's steps, in its order. An `as_of` with a zone is an instant."""
        registry, ledger = self.registry, self.ledger
        today = open_day(registry, self.study, as_of.date() if as_of and not as_of.tz else as_of)
        if not isinstance(today, Today):
            return DayRecord(today, today.message)
        if lacks_model := not version_for(registry, today.day.date):
            self.train(today.study)
        record = record_day(registry, today, forecast(registry, today, forecasts_due(today, ledger)), ledger)
        if not lacks_model and due_retrain(registry, today, record):
            self.train(today.study)
            record = revise_after_retrain(registry, today, record, ledger)
        return record

    def orders(self) -> dict:
        return make_orders(self.workspace, self.study, CAPITAL, str(self.files / "held.csv"))

    def untroubled_orders(self, bars: pd.DataFrame) -> pd.DataFrame:
        """The orders of an account that has had each day's true `bars`, and each champion since its data ended.

        It reads no ledger, snapshot or stored model, and begins with the first champion's first prediction.
        """
        study, registry, day = self.study, self.registry, bars["date"].max()
        data = read_market(study, frames=Frames(bars, {"moods": MOOD}, MEMBERS), as_of=day.date())
        champion = registry.holder()
        earlier = [one for one in registry.versions() if one.record.crowned_at and one.data_end < champion.data_end]
        in_turn = [one for one in (*sorted(earlier, key=lambda one: one.data_end), champion) if one.data_end <= day]
        in_turn = list({one.data_end: one for one in in_turn}.values())
        forecasts = self.models[in_turn[0].number][1]
        for version in in_turn:
            forecaster = self.models[version.number][0]
            own = forecaster.forecast(data, since=version.data_end)[0].assign(up_rate=forecaster.card.up_rate)
            forecasts = pd.concat([forecasts[forecasts["date"] < version.data_end], own], ignore_index=True)
        account = follow(Market(data, SYMBOLS), forecasts, BacktestSettings(**study.trading), study.horizon)
        return orders_for(account, CAPITAL, HOLDINGS).orders
