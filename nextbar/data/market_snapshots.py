"""All of a run's market data, kept as snapshots and found again by their hashes."""

from pathlib import Path
from typing import Self

from pydantic import BaseModel, ConfigDict

from nextbar.data.fills import Fill
from nextbar.data.market import MarketData
from nextbar.data.snapshots import load_snapshot, pin_snapshot, save_snapshot
from nextbar.data.tables import SideTable
from nextbar.data.universe import Universe
from nextbar.study.inputs import TableSettings, UniverseSettings
from nextbar.study.intervals import INTERVALS, IntervalName


class _StoredTable(BaseModel):
    name: str
    rows: str
    settings: TableSettings
    origin: str


class _StoredUniverse(BaseModel):
    settings: UniverseSettings
    spells: str | None
    origin: str


class MarketSnapshot(BaseModel):
    """Each frame is named by its hash. The first release stored `bars` alone."""

    model_config = ConfigDict(frozen=True)

    bars: str
    tables: tuple[_StoredTable, ...] = ()
    universe: _StoredUniverse | None = None
    interval: IntervalName = "day"
    timezones: dict[str, str] = {}
    fill: Fill = "auto"

    @classmethod
    def save(cls, folder: Path, data: MarketData) -> Self:
        universe = None
        if data.universe:
            spells = None if data.universe.spells is None else save_snapshot(folder, data.universe.spells)
            universe = _StoredUniverse(settings=data.universe.settings, spells=spells, origin=data.universe.origin)
        return cls(
            bars=save_snapshot(folder, data.bars),
            tables=tuple(
                _StoredTable(
                    name=one.name, rows=save_snapshot(folder, one.rows), settings=one.settings, origin=one.origin
                )
                for one in data.tables
            ),
            universe=universe,
            interval=data.interval.name,
            timezones=dict(data.timezones),
            fill=data.fill,
        )

    def load(self, folder: Path) -> MarketData:
        tables = tuple(
            SideTable(one.name, load_snapshot(folder, one.rows), one.settings, one.origin) for one in self.tables
        )
        universe = None
        if stored := self.universe:
            universe = Universe(
                stored.settings, load_snapshot(folder, stored.spells) if stored.spells else None, stored.origin
            )
        bars = load_snapshot(folder, self.bars)
        return MarketData(bars, tables, universe, INTERVALS[self.interval], self.timezones, fill=self.fill)

    def pin(self, folder: Path) -> None:
        """Keep its frames from being pruned."""
        for name in (self.bars, *(table.rows for table in self.tables), self.universe and self.universe.spells):
            if name:
                pin_snapshot(folder, name)
