"""Side tables, and their join to bars as of what was known at each close."""

from dataclasses import dataclass, replace
from functools import cached_property, partial

import numpy as np
import pandas as pd

from nextbar.data.prices import ClosedSessions, series_starts
from nextbar.errors import some
from nextbar.study.inputs import TableSettings
from nextbar.study.timeline import DAY, Timeline, has_sessions

KEYS = ("symbol", "date", "published")
# A date of publication names no hour or zone. Half a day before the next session's close, that date is over even for a
# market that trades through the night.
_PUBLISHED_BEFORE_CLOSE = np.timedelta64(12, "h")


@dataclass(frozen=True, eq=False)
class SideTable:
    """`rows` has some of `KEYS`, then values. `date` is the period that a row is about."""

    name: str
    rows: pd.DataFrame
    settings: TableSettings
    origin: str  # the file's name or the Yahoo symbol, for messages

    @property
    def columns(self) -> list[str]:
        return [column for column in self.rows if column not in KEYS]

    @property
    def dated_by(self) -> str | None:
        """The column from which a row's lag counts. None for a table by symbol alone."""
        return next((key for key in ("published", "date") if key in self.rows), None)

    @property
    def lag(self) -> int:
        # A publication may come after the close, so it counts from the next bar.
        return 1 if self.settings.known else self.settings.lag or 0

    def as_of(self, day: pd.Timestamp) -> "SideTable":
        if not self.dated_by:
            return self
        return replace(self, rows=self.rows[self.rows[self.dated_by] <= day].reset_index(drop=True))

    @cached_property
    def _updates(self) -> pd.DataFrame:
        """The rows in order of publication, without revisions of a period that a newer one has already replaced."""
        rows = self.rows.sort_values([key for key in ("published", "date") if key in self.rows], kind="stable")
        if "published" not in rows or "date" not in rows:
            return rows
        newest = (rows.groupby("symbol")["date"] if "symbol" in rows else rows["date"]).cummax()
        return rows[rows["date"] == newest]

    def positions(self, bars: pd.DataFrame, timeline: Timeline) -> np.ndarray:
        """For each bar, the position in `rows` of the row that was known at its close, or -1."""
        if not self.dated_by:
            return pd.Index(self.rows["symbol"]).get_indexer(bars["symbol"])
        updates = self._updates
        if updates.empty:
            return np.full(len(bars), -1)
        if has_sessions(bars):
            sessions = ClosedSessions.of(bars, _PUBLISHED_BEFORE_CLOSE if self.settings.known else None)
            return sessions.spread(self.positions(sessions.days, DAY), -1)
        bar_codes = np.zeros(len(bars), np.int64)
        row_codes = np.zeros(len(updates), np.int64)
        if "symbol" in updates:
            row_codes, symbols = pd.factorize(updates["symbol"])
            bar_codes = symbols.get_indexer(bars["symbol"])
        known_up_to = partial(timeline.known_up_to, bars["date"], series_starts=series_starts(bars))
        stamps = updates[self.dated_by].to_numpy("datetime64[D]")
        order = np.argsort(keys := sortable(row_codes, stamps), kind="stable")
        newest = keys[order].searchsorted(sortable(bar_codes, known_up_to(self.lag)), "right") - 1
        known_rows = order[newest]
        usable = (newest >= 0) & (row_codes[known_rows] == bar_codes)
        if self.settings.max_age is not None:
            usable &= stamps[known_rows] > known_up_to(self.lag + self.settings.max_age + 1)
        if "symbol" in updates and "after_gap" in bars:
            # A ticker that is listed anew may be another company's, so rows about the earlier listing do not count.
            periods = updates["date" if "date" in updates else "published"].to_numpy()
            usable &= ~(periods[known_rows] <= _end_of_earlier_listing(bars))
        return np.where(usable, updates.index.to_numpy()[known_rows], -1)

    def timing(self, timeline: Timeline) -> str:
        """A phrase that tells the user when the table's values count as known."""
        if not self.dated_by:
            return "by symbol alone, so today's values stand for every date, which can flatter"
        bar = "session" if timeline.is_intraday else "bar" if timeline.is_daily else f"{timeline.adjective} bar"
        if self.settings.known:
            arrival = f"known on the first {bar} after its date in {self.settings.known}"
        elif self.lag:
            when = "at the close " * timeline.is_intraday
            arrival = f"known {when}{self.lag} {bar}{'s' * (self.lag > 1)} after its date"
        else:
            arrival = "known at the close of its date"
        age = self.settings.max_age
        lifetime = "kept until the next" if age is None else f"missing after {age} more {bar}{'s' * (age != 1)}"
        keys = "symbol and date" if "symbol" in self.rows else "date"
        phrase = f"by {keys}; a value is {arrival}, and {lifetime}"
        if per_share := self.settings.per_share:
            phrase += f"; {some(per_share)} restated for the splits on later bars"
        if derived := self.settings.derived:
            phrase += f"; {some(derived)} derived by the {self.settings.period}, from the rows known at each bar"
        return phrase


def _end_of_earlier_listing(bars: pd.DataFrame) -> np.ndarray:
    """For each bar, the date of its symbol's last bar before it was listed anew. NaT in a symbol's first listing."""
    ends = bars["date"].shift().where(bars["after_gap"].to_numpy(bool))
    return ends.groupby(np.cumsum(series_starts(bars[["symbol"]]))).ffill().to_numpy()


def sortable(codes: np.ndarray, days: np.ndarray) -> np.ndarray:
    """One integer that sorts by symbol, then by date."""
    return (codes.astype(np.int64) << 32) + days.view(np.int64)
