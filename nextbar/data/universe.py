"""Which symbols count on each date: the members of an index, or the most traded."""

from dataclasses import dataclass, replace

import numpy as np
import pandas as pd

from nextbar.data.prices import (
    RATE_AT_OPEN,
    ClosedSessions,
    converted_close,
    dates_of,
    later_splits,
    series_starts,
    value_traded,
)
from nextbar.study.inputs import UniverseSettings
from nextbar.study.timeline import DAY, Timeline, has_sessions


@dataclass(frozen=True, eq=False)
class Universe:
    """`spells` has symbol, first and last, both included; a missing `last` is a member still."""

    settings: UniverseSettings
    spells: pd.DataFrame | None = None
    origin: str = ""

    def as_of(self, day: pd.Timestamp) -> "Universe":
        if self.spells is None:
            return self
        begun = self.spells[self.spells["first"] <= day].reset_index(drop=True)
        return replace(self, spells=begun.assign(last=begun["last"].where(begun["last"] < day)))

    def members(self, bars: pd.DataFrame, timeline: Timeline) -> np.ndarray:
        """For each bar, whether its symbol is in the universe at that close.

        Intraday bars go by the latest close of a session, since a day's members may have been picked by that day.
        """
        # The price as it was traded: on adjusted prices, a minimum would know which stocks later split.
        price = converted_close(bars, RATE_AT_OPEN) * later_splits(bars) if self.settings.min_price else None
        traded = value_traded(bars) if self.settings.top else None
        if not has_sessions(bars):
            return self._members(bars, price, traded, timeline)
        sessions = ClosedSessions.of(bars)
        price = None if price is None else price[np.append(sessions.first_rows[1:], len(bars)) - 1]
        traded = None if traded is None else np.add.reduceat(np.nan_to_num(traded), sessions.first_rows)
        return sessions.spread(self._members(sessions.days, price, traded, DAY), False)

    def _members(
        self, bars: pd.DataFrame, price: np.ndarray | None, traded: np.ndarray | None, timeline: Timeline
    ) -> np.ndarray:
        inside = np.ones(len(bars), bool) if self.spells is None else _in_a_spell(bars, self.spells)
        if price is not None and self.settings.min_price:
            inside &= price >= self.settings.min_price
        if self.settings.top:
            window = timeline.bars(self.settings.window)
            value = pd.Series(traded).groupby(np.cumsum(series_starts(bars)))
            medians = value.rolling(window, min_periods=min(window, timeline.warm_up)).median().to_numpy()
            places = pd.Series(np.where(inside & (medians > 0), medians, np.nan)).groupby(bars["date"].to_numpy())
            inside = places.rank(method="first", ascending=False).to_numpy() <= self.settings.top
        return inside

    def share_without_bars(self, bars: pd.DataFrame) -> float | None:
        """The share of member-days, within the bars' dates, that have no bar. None without a member list."""
        if self.spells is None:
            return None
        bars = ClosedSessions.of(bars).days if has_sessions(bars) else bars
        dates = dates_of(bars).to_numpy()
        first = self.spells["first"].to_numpy()
        last = self.spells["last"].fillna(pd.Timestamp.max).to_numpy()
        member_days = int((dates.searchsorted(last, "right") - dates.searchsorted(first)).sum())
        return 1 - _in_a_spell(bars, self.spells).sum() / member_days if member_days else 1.0

    def rule(self) -> str:
        """A phrase that tells the user which symbols are in the universe."""
        top = self.settings.top
        price = self.settings.min_price
        parts = [
            self.spells is not None and f"the members in {self.origin} on each date",
            top and f"the top {top:,} by median value traded over the last {self.settings.window} trading days",
            price and f"at a price of {price:g} or more",
        ]
        return ", ".join(part for part in parts if part)


def _in_a_spell(bars: pd.DataFrame, spells: pd.DataFrame) -> np.ndarray:
    inside = np.zeros(len(bars), bool)
    dates = bars["date"].to_numpy()
    rows_of = bars.groupby("symbol", observed=True).indices
    lasts = spells["last"].fillna(pd.Timestamp.max).to_numpy()
    for symbol, first, last in zip(spells["symbol"], spells["first"].to_numpy(), lasts, strict=True):
        if (rows := rows_of.get(symbol)) is not None:
            symbol_dates = dates[rows[0] : rows[-1] + 1]
            inside[rows[symbol_dates.searchsorted(first) : symbol_dates.searchsorted(last, "right")]] = True
    return inside
