"""The one stored form of market data, for training runs, the days of the ledger and registered models."""

from collections.abc import Callable, Collection, Mapping
from functools import partial
from pathlib import Path
from typing import Self

import pandas as pd
from pydantic import BaseModel, ConfigDict

from nextbar.data.currencies import Currencies
from nextbar.data.fills import Fill
from nextbar.data.market import MarketData
from nextbar.data.snapshots import load_snapshot, pin_snapshot, save_day, save_snapshot
from nextbar.data.tables import SideTable
from nextbar.data.universe import Universe
from nextbar.storage.blobs import Blob
from nextbar.study.inputs import AdjustedFor, TableSettings, UniverseSettings
from nextbar.study.settings import Study
from nextbar.study.timeline import IntervalName, timeline_of

BARS, MEMBERS, TABLE = "bars", "members", "table:"
CURRENCIES, RATES = "currencies", "rates"


class _StoredTable(BaseModel):
    name: str
    rows: str
    settings: TableSettings
    origin: str


class _StoredUniverse(BaseModel):
    settings: UniverseSettings
    spells: str | None
    origin: str


class StoredMarket(BaseModel):
    """Market data with a reference in place of each frame: a snapshot's hash, or a file in a model's folder.

    The frames go by the names `bars`, `members`, `currencies`, `rates` and `table:NAME`.
    """

    model_config = ConfigDict(frozen=True)

    bars: str
    tables: tuple[_StoredTable, ...] = ()
    universe: _StoredUniverse | None = None
    interval: IntervalName = "day"
    timezones: dict[str, str] = {}
    fill: Fill = "auto"
    delisting_return: float | str = 0.0
    adjusted_for: AdjustedFor | None = None
    currency: str | None = None  # of the account
    currencies: str | None = None
    rates: str | None = None
    is_simulated: bool = False
    overnight: bool = True

    @classmethod
    def write(cls, data: MarketData, write_frame: Callable[[str, pd.DataFrame], str]) -> Self:
        """`write_frame` gets each frame with its name, stores it, and returns its reference."""
        tables = tuple(
            _StoredTable(
                name=one.name, rows=write_frame(TABLE + one.name, one.rows), settings=one.settings, origin=one.origin
            )
            for one in data.tables
        )
        universe = None
        if data.universe:
            spells = None if data.universe.spells is None else write_frame(MEMBERS, data.universe.spells)
            universe = _StoredUniverse(settings=data.universe.settings, spells=spells, origin=data.universe.origin)
        quoted, rates = data.currencies.quoted, data.currencies.rates
        units = pd.DataFrame(sorted(quoted.items()), columns=["symbol", "currency"], dtype="str")
        return cls(
            bars=write_frame(BARS, data.bars),
            tables=tables,
            universe=universe,
            interval=data.timeline.name,
            overnight=data.timeline.overnight,
            timezones=dict(data.timezones),
            fill=data.fill,
            delisting_return=data.delisting_return,
            adjusted_for=data.adjusted_for,
            currency=data.currencies.account,
            currencies=write_frame(CURRENCIES, units) if quoted else None,
            rates=None if rates is None else write_frame(RATES, rates),
            is_simulated=data.is_simulated,
        )

    def read(self, read_frame: Callable[[str], pd.DataFrame]) -> MarketData:
        """`read_frame` turns a reference into its frame."""
        tables = tuple(SideTable(one.name, read_frame(one.rows), one.settings, one.origin) for one in self.tables)
        universe = None
        if stored := self.universe:
            universe = Universe(stored.settings, read_frame(stored.spells) if stored.spells else None, stored.origin)
        bars = read_frame(self.bars)
        quoted = dict(read_frame(self.currencies).itertuples(index=False)) if self.currencies else {}
        return MarketData(
            bars,
            tables,
            universe,
            timeline_of(self.interval, overnight=self.overnight).measured_on(bars),
            self.timezones,
            fill=self.fill,
            delisting_return=self.delisting_return,
            adjusted_for=self.adjusted_for,
            currencies=Currencies(quoted, read_frame(self.rates) if self.rates else None, self.currency),
            is_simulated=self.is_simulated,
        )

    @classmethod
    def of(cls, study: Study, references: Mapping[str, str]) -> Self:
        """Frames by name, under a study's settings. A table or member list that has no frame is left out."""
        tables = tuple(
            _StoredTable(name=name, rows=references[TABLE + name], settings=settings, origin=f"the table {name}")
            for name, settings in study.tables.items()
            if TABLE + name in references
        )
        universe, rule = None, study.universe
        if rule and (MEMBERS in references or not rule.file):
            spells = references[MEMBERS] if rule.file else None
            universe = _StoredUniverse(settings=rule, spells=spells, origin=Path(rule.file or "").name)
        return cls(
            bars=references[BARS],
            tables=tables,
            universe=universe,
            interval=study.interval,
            overnight=study.overnight,
            fill=study.fill,
            delisting_return=study.delisting_return,
            currencies=references.get(CURRENCIES),
            rates=references.get(RATES),
        )

    @property
    def references(self) -> dict[str, str]:
        """By the name of each frame."""
        members = {MEMBERS: self.universe.spells} if self.universe and self.universe.spells else {}
        money = {name: frame for name, frame in ((CURRENCIES, self.currencies), (RATES, self.rates)) if frame}
        return {BARS: self.bars} | {TABLE + table.name: table.rows for table in self.tables} | members | money

    @classmethod
    def save(
        cls, folder: Blob, data: MarketData, earlier: Mapping[str, str] | None = None, intact: Collection[str] = ()
    ) -> Self:
        """As snapshots. A frame that has an `earlier` snapshot under its name is stored as its changes since."""

        def snapshot(name: str, frame: pd.DataFrame) -> str:
            if earlier and name in earlier:
                return save_day(folder, frame, earlier[name])
            return save_snapshot(folder, frame, intact)

        return cls.write(data, snapshot)

    def load(self, folder: Blob) -> MarketData:
        return self.read(partial(load_snapshot, folder))

    def pin(self, folder: Blob) -> None:
        """Keep its snapshots from being pruned."""
        for data_hash in self.references.values():
            pin_snapshot(folder, data_hash)
