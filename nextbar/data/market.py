"""Everything that a study knows about its market, with the time at which each part became known."""

import re
from collections.abc import Mapping
from dataclasses import dataclass, field, replace
from datetime import date
from functools import cached_property

import numpy as np
import pandas as pd

from nextbar.data import spill
from nextbar.data.actions import without_dividends
from nextbar.data.currencies import Currencies
from nextbar.data.files import column_key as key
from nextbar.data.fills import OF_AN_INDEX, Fill, checked_delisting_returns, tradable_prices
from nextbar.data.loaded import VALUE_COLUMNS, Exclusion, FieldSources
from nextbar.data.periods import table_values
from nextbar.data.prices import (
    DERIVED_COLUMNS,
    IN_PANEL,
    RATE_AT_CLOSE,
    SPLITS_AFTER_END,
    dates_of,
    later_splits,
    rows_where,
    series_starts,
)
from nextbar.data.remarks import Remarks
from nextbar.data.tables import SideTable
from nextbar.data.universe import Universe
from nextbar.errors import InputError, some
from nextbar.study.inputs import AdjustedFor
from nextbar.study.timeline import DAY, SESSION, SESSION_CLOSE, Timeline, has_sessions, session_dates

_BAR_FIELDS = ("date", "symbol", *VALUE_COLUMNS, *DERIVED_COLUMNS, OF_AN_INDEX)
_OF_THE_LABEL = "(the label) "  # begins the header of a column that is hidden from features


@dataclass(frozen=True)
class Column:
    """A column of the bars, or of one of the tables."""

    header: str
    table: SideTable | None = None

    @property
    def name(self) -> str:
        return f"{self.table.name}.{self.header}" if self.table else self.header


@dataclass(frozen=True, eq=False)
class MarketData:
    """Bars sorted by symbol and date, with side tables and a universe. Each array that it gives has a value a bar."""

    bars: pd.DataFrame
    tables: tuple[SideTable, ...] = ()
    universe: Universe | None = None
    timeline: Timeline = DAY
    timezones: Mapping[str, str] = field(default_factory=dict)
    kinds: Mapping[str, str] = field(default_factory=dict)  # of instrument, by symbol, where the source says
    fill: Fill = "auto"
    remarks: Remarks = field(default_factory=Remarks)
    origin: str = "the bars"  # where they came from, for messages
    fields: tuple[FieldSources, ...] = ()  # which header became which field
    delisting_return: float | str = 0.0  # a number, or the name of a column
    adjusted_for: AdjustedFor | None = None
    currencies: Currencies = field(default_factory=Currencies)
    is_simulated: bool = False  # the demo with a planted edge, whose verdicts must say so
    shows_traded: bool = True  # whether users' functions get the close and the volume as traded

    @cached_property
    def prices(self) -> pd.DataFrame:
        """Adjusted prices, as `fills.tradable_prices` describes them."""
        return tradable_prices(self.bars, self.fill, delisting_return=self.delisting_returns, timeline=self.timeline)

    @cached_property
    def dates(self) -> pd.DatetimeIndex:
        return dates_of(self.bars)

    @property
    def delisting_returns(self) -> float | np.ndarray:
        """What a position would earn after each bar's close, if the listing ended there."""
        if not isinstance(name := self.delisting_return, str):
            return name
        # A panel's column of delisting returns is already part of its returns.
        return checked_delisting_returns(name, self.column(name)) if self.has_prices else 0.0

    @property
    def has_prices(self) -> bool:
        """False if the closes were compounded from returns, so that only their ratios mean anything."""
        return IN_PANEL not in self.bars

    def hiding_label(self, name: str) -> "MarketData":
        """With this column of the bars left out of `columns`, so that only `label_values` finds it."""
        hidden = {header: _OF_THE_LABEL + key(name) for header in self.bars if key(header) == key(name)}
        return replace(self, bars=self.bars.rename(columns=hidden))

    def label_values(self, name: str) -> pd.Series | None:
        """A column of the bars, hidden or not. None if there is none."""
        return self.hiding_label(name).bars.get(_OF_THE_LABEL + key(name))

    def as_quoted(self) -> "MarketData":
        """With each symbol's prices in its own currency, as features read them. Value traded stays converted."""
        return replace(self, bars=self.bars.drop(columns=RATE_AT_CLOSE)) if RATE_AT_CLOSE in self.bars else self

    @cached_property
    def members(self) -> np.ndarray:
        """Whether the symbol is in the universe at that close."""
        members = self.universe.members(self.bars, self.timeline) if self.universe else np.ones(len(self.bars), bool)
        return members if self.has_prices else members & self.bars[IN_PANEL].to_numpy(dtype=bool)

    @cached_property
    def _table_rows(self) -> dict[str, np.ndarray]:
        return {table.name: table.positions(self.bars, self.timeline) for table in self.tables}

    @property
    def columns(self) -> list[Column]:
        """The user's own columns: those of the bars that are not prices or volume, and those of the tables."""
        fields = (*_BAR_FIELDS, SESSION, SESSION_CLOSE) if has_sessions(self.bars) else _BAR_FIELDS
        own = [Column(header) for header in self.bars if header not in fields and not header.startswith(_OF_THE_LABEL)]
        return own + [
            Column(header, table) for table in self.tables for header in (*table.columns, *table.settings.derived)
        ]

    def find(self, name: str) -> Column:
        """The column that a study means by `pe`, `earnings.eps`, a table's own name, or `sector` for GICS Sector."""
        wanted, columns = key(name), self.columns
        fields = [Column(header) for header in VALUE_COLUMNS if header in self.bars]
        in_named_table = [one for one in columns if one.table and key(one.table.name) == wanted]
        for matches in (
            [one for one in (*fields, *columns) if key(one.name) == wanted][:1],
            [one for one in columns if key(one.header) == wanted],
            [one for one in in_named_table if key(one.header) == "close"] or in_named_table,
            [one for one in columns if wanted in map(key, re.split(r"[\s_.]+", one.header))],
        ):
            if len(matches) > 1:
                raise InputError(f"The column {name!r} could be {some(one.name for one in matches)}. Name one in full.")
            if matches:
                return matches[0]
        places = some([self.origin, *(table.origin for table in self.tables)])
        choices = f"Choose from: {some((one.name for one in columns), 20)}." if columns else "Add it, or add a table."
        raise InputError(f"There is no column {name!r} in {places}. {choices}")

    def column(self, name: str) -> pd.Series:
        """A column's numbers or text as they were known at each close."""
        return self.values(self.find(name))

    def values(self, column: Column) -> pd.Series:
        if column.table is None:
            return self.bars[column.header]
        return table_values(column.table, column.header, self.bars, self.timeline, self._table_rows[column.table.name])

    def backed_by_file(self, values: np.ndarray) -> np.ndarray:
        """The same numbers, in a file if they are many, so that `release_memory` frees them."""
        return spill.spilled(values)

    def release_memory(self) -> None:
        """Free the memory of large arrays that are backed by files. They are read again when next used."""
        spill.release()

    def as_of(self, day: pd.Timestamp) -> "MarketData":
        """The data without anything that is dated or published after `day`, which for intraday bars is an instant."""
        return self._cut((self.bars["date"] <= day).to_numpy(), self.last_day_known(day))

    def last_day_known(self, moment: pd.Timestamp) -> pd.Timestamp:
        """The latest date of a daily value that can be known at a bar's close. A session's own waits for its close."""
        if not has_sessions(self.bars):
            return moment
        so_far = (self.bars["date"] <= moment).to_numpy()
        if not so_far.any():
            return moment.normalize() - DAY.length
        sessions, closes = (self.bars[name].to_numpy()[so_far] for name in (SESSION, SESSION_CLOSE))
        latest = sessions.max()
        return pd.Timestamp(latest) - DAY.length * int(closes[sessions == latest].min() > moment)

    def _cut(self, kept: np.ndarray, day: pd.Timestamp) -> "MarketData":
        """Only the `kept` bars, which are each symbol's first ones, and the other inputs as of `day`."""
        bars = rows_where(self.bars, kept)
        if "split" in bars and (self.bars["split"][~kept] > 0).any():
            after_end = pd.Series(later_splits(self.bars)[kept]).groupby(bars["symbol"]).transform("last").round(9)
            bars = bars.assign(**{SPLITS_AFTER_END: after_end}) if (after_end != 1).any() else bars
        return replace(
            self,
            bars=bars,
            tables=tuple(table.as_of(day) for table in self.tables),
            universe=self.universe and self.universe.as_of(day),
            currencies=self.currencies.as_of(day),
        )

    def between(self, start: date | None, end: date | None) -> "MarketData":
        """The bars from `start` to `end`, both included, and the other inputs as they were known at `end`.

        Intraday bars go by the dates of their sessions.
        """
        if not (start or end):
            return self
        days = session_dates(self.bars)
        data = self._cut((days <= pd.Timestamp(end)).to_numpy(), pd.Timestamp(end)) if end else self
        if start:
            begun = session_dates(data.bars) >= pd.Timestamp(start)
            data = replace(data, bars=data.bars[begun].reset_index(drop=True))
        span = f"between {start or 'the start'} and {end or 'the end'}"
        if data.bars.empty:
            first, last = days.agg(["min", "max"])
            raise InputError(f"No bars lie {span}: they run from {first:%F} to {last:%F}. Choose dates in that range.")
        outside = sorted(set(self.bars["symbol"].unique()) - set(data.bars["symbol"].unique()))
        return data.noting(Remarks(excluded=tuple(Exclusion(one, f"It has no bars {span}.") for one in outside)))

    def since(self, first: pd.Timestamp) -> "MarketData":
        """The bars from `first` on. Unlike `between`, it keeps the fills and the members that earlier bars decided."""
        kept = (self.bars["date"] >= first).to_numpy()
        recent, prices = replace(self, bars=rows_where(self.bars, kept)), rows_where(self.prices, kept)
        prices["series"] = np.cumsum(series_starts(recent.bars)) - 1
        vars(recent).update(prices=prices, members=self.members[kept], dates=self.dates[self.dates >= first])
        return recent

    def only(self, symbols: list[str]) -> "MarketData":
        def of_these(rows: pd.DataFrame) -> pd.DataFrame:
            return rows[rows["symbol"].isin(symbols)].reset_index(drop=True) if "symbol" in rows else rows

        tables = tuple(replace(table, rows=of_these(table.rows)) for table in self.tables)
        return replace(self, bars=of_these(self.bars), tables=tables)

    def noting(self, remarks: Remarks) -> "MarketData":
        return replace(self, remarks=self.remarks + remarks)

    @property
    def inputs(self) -> list[str]:
        """A sentence for each input and its timing."""
        kind = "bars" if self.has_prices else "returns"
        sentences = [f"{self.timeline.adjective.capitalize()} {kind} from {self.origin}, each known at its close."]
        if own := [column.header for column in self.columns if not column.table]:
            sentences.append(f"Columns of the bars ({some(own, 10)}), each taken as known at its bar's close.")
        sentences += [
            f"Table {table.name} ({table.origin}: {some(table.columns, 10)}), {table.timing(self.timeline)}."
            for table in self.tables
        ]
        if self.currencies.account and RATE_AT_CLOSE in self.bars:
            units = some(sorted(set(self.currencies.quoted.values()) - {self.currencies.account}), 10)
            sentences.append(
                f"Prices in {units}, converted to {self.currencies.account} for returns and value traded: a close at "
                "its date's rate, and an open at the rate before. Features read the prices as quoted."
            )
        return [*sentences, *self.return_notes(), *self.universe_notes()]

    def return_notes(self) -> list[str]:
        """What the returns of opened data leave out: dividends, or the moves of exchange rates."""
        mixture = self.currencies.mixture(self.currencies.quoted)
        notes = [f"Returns leave out the exchange rates between {mixture}. Set `currency`."] if mixture else []
        return [*without_dividends(self.bars, self.adjusted_for), *notes] if self.has_prices else notes

    def universe_notes(self) -> list[str]:
        if not self.universe:
            return []
        note = f"Universe: {self.universe.rule()}. They hold {self.members.mean():.0%} of the bars."
        if (missing := self.universe.share_without_bars(self.bars)) is not None:
            flatters = " Members that failed or were bought are the likeliest to be missing, which flatters."
            note += f" {missing:.1%} of member-days have no bars.{flatters if missing else ''}"
        return [note]
