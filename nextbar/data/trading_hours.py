"""Which session an intraday bar belongs to, and when that session closes: by a calendar, or by the bars' own hours.

Instants are whole nanoseconds since 1970 in UTC, and a session's date is its midnight.
"""

from dataclasses import dataclass
from functools import lru_cache
from typing import Any

import numpy as np
import pandas as pd

from nextbar.errors import InputError, unknown

MINUTE = 60 * 10**9
HOUR, DAY = 60 * MINUTE, 24 * 60 * MINUTE
_MINUTES_A_DAY = DAY // MINUTE
_FRIDAY, _SATURDAY, _SUNDAY = 4, 5, 6

SHORTEST_NIGHT = 45  # minutes. Most futures rest for an hour.
_STRAY_SHARE = 0.01  # A time of day with fewer bars than this, per bar at the busiest time, counts as closed.
_RECENT_SESSIONS, _RECENT_FRIDAYS = 5, 2  # enough that a half day does not pass for the usual close


def require_calendar(name: str) -> None:
    import exchange_calendars

    if name not in exchange_calendars.get_calendar_names():
        raise InputError(unknown("calendar", name, exchange_calendars.get_calendar_names(include_aliases=False)))


@lru_cache(8)
def calendar_for_years(name: str, first_year: int, last_year: int) -> Any:
    """An exchange's calendar that covers as much of these years as it knows, or None if it knows none of them."""
    import exchange_calendars

    require_calendar(name)
    known = exchange_calendars.get_calendar(name)
    start = max(pd.Timestamp(first_year, 1, 1), known.bound_min() or pd.Timestamp.min)
    end = min(pd.Timestamp(last_year, 12, 31), known.bound_max() or pd.Timestamp.max)
    if start >= end:
        return None
    return known if known.first_session <= start and end <= known.last_session else type(known)(start, end)


def nanoseconds(times: pd.Series | np.ndarray) -> np.ndarray:
    """Naive times are taken as UTC."""
    return np.asarray(times if isinstance(times, np.ndarray) else times.to_numpy("M8[ns]"), "M8[ns]").view(np.int64)


@dataclass(frozen=True)
class Schedule:
    """An exchange's periods of trading, in order. A session with a lunch break has two."""

    opens: np.ndarray
    closes: np.ndarray
    sessions: np.ndarray
    session_closes: np.ndarray

    def period_of(self, bar_closes: np.ndarray) -> np.ndarray:
        """For each bar, the last period that opens before the bar closes."""
        return (self.opens.searchsorted(bar_closes) - 1).clip(0)


def schedule_for(name: str, instants: np.ndarray) -> Schedule:
    """The schedule of a calendar over these instants. Raises InputError if it does not know their years."""
    first, last = pd.Timestamp(instants.min()), pd.Timestamp(instants.max())
    # A session can begin on the eve of its date, and end on the day after.
    calendar = calendar_for_years(name, (first - pd.Timedelta(days=2)).year, (last + pd.Timedelta(days=2)).year)
    if not calendar or first < (calendar.bound_min() or first) or last.normalize() > (calendar.bound_max() or last):
        raise InputError(
            f"The calendar {name} does not know all the sessions from {first:%F} to {last:%F}. "
            "Leave out `calendar`, or the bars beyond its years. A newer exchange-calendars may have them."
        )
    return _schedule_of(calendar)


@lru_cache(8)
def _schedule_of(calendar: Any) -> Schedule:
    table = calendar.schedule
    opens, closes, pauses, resumes = (
        nanoseconds(table[name]) for name in ("open", "close", "break_start", "break_end")
    )
    has_break = table["break_start"].notna().to_numpy() & (pauses < closes) & (resumes > opens)
    periods = np.column_stack([~has_break | (opens < pauses), has_break & (resumes < closes)])

    def in_order(morning: np.ndarray, afternoon: np.ndarray) -> np.ndarray:
        return np.column_stack([morning, afternoon])[periods]

    sessions = nanoseconds(table.index.to_numpy())
    return Schedule(
        in_order(opens, resumes),
        in_order(np.where(has_break, pauses, closes), closes),
        in_order(sessions, sessions),
        in_order(closes, closes),
    )


@dataclass(frozen=True)
class OwnHours:
    """One symbol's sessions, as its bars show them."""

    sessions: np.ndarray
    session_closes: np.ndarray
    hours: str  # for a note, such as "09:30 to 16:00"; empty for a market that trades round the clock


def own_hours(starts: np.ndarray, closes: np.ndarray, offsets: np.ndarray, *, never_shuts: bool = False) -> OwnHours:
    """The sessions of one symbol's bars, with no calendar. `offsets` turn each bar's instants into local times.

    The longest time of day with no bars is the night, and the day is cut in the middle of it. A session is dated by
    the day that holds most of it, so futures that open on Sunday evening belong to Monday. With no night, a session
    is a UTC day.
    """
    night = None if never_shuts else _night(starts + offsets, closes + offsets)
    if night is None:
        return _round_the_clock(starts, closes)
    begins, minutes = night
    middle = (begins + minutes // 2) * MINUTE
    # Under a day of bars cannot tell a night from the end of the data, so they keep their own dates.
    cut = (middle + DAY // 2) % DAY - DAY // 2 if closes[-1] - starts[0] > DAY else 0
    sessions = (starts + offsets - cut) // DAY * DAY
    first, last, own = _session_rows(sessions)
    opened, closed = (starts + offsets - sessions)[first], (closes + offsets - sessions)[last]
    shifts = np.zeros(len(first), np.int64) if offsets.any() else _clock_changes(opened, sessions[first])
    expected = _latest_of_recent(closed - shifts, _RECENT_SESSIONS, DAY + cut) + shifts
    hours = " to ".join(f"{one // 60 % 24:02}:{one % 60:02}" for one in (begins + minutes, begins))
    return OwnHours(sessions, np.maximum((sessions[first] + expected - offsets[first])[own], closes), hours)


def _night(starts: np.ndarray, closes: np.ndarray) -> tuple[int, int] | None:
    """The minute of the day at which the longest stretch with no bars begins, and its length. None if it is short."""
    begins = starts // MINUTE % _MINUTES_A_DAY
    ends = begins + (-(-closes // MINUTE) - starts // MINUTE)
    changes = np.bincount(begins, minlength=2 * _MINUTES_A_DAY) - np.bincount(ends, minlength=2 * _MINUTES_A_DAY)
    bars = np.cumsum(changes).reshape(2, -1).sum(axis=0)
    trading = np.flatnonzero(bars > _STRAY_SHARE * bars.max())
    rests = np.diff(trading, append=trading[0] + _MINUTES_A_DAY) - 1
    return (int(trading[rests.argmax()]) + 1, int(rests.max())) if rests.max() >= SHORTEST_NIGHT else None


def _round_the_clock(starts: np.ndarray, closes: np.ndarray) -> OwnHours:
    """UTC days. Where weekends are off, as in FX, Sunday evening belongs to Monday and Friday closes early."""
    sessions = starts // DAY * DAY
    weekdays = (starts // DAY + 3) % 7  # Day 0, 1970-01-01, was a Thursday.
    rests = (np.diff(starts) > DAY) & (weekdays[:-1] == _FRIDAY)
    if not rests.any() or (weekdays == _SATURDAY).mean() > _STRAY_SHARE:
        return OwnHours(sessions, np.maximum(sessions + DAY, closes), "")
    sessions = sessions + DAY * (weekdays == _SUNDAY)
    _, last, own = _session_rows(sessions)
    expected, fridays = np.full(len(last), DAY), weekdays[last] == _FRIDAY
    expected[fridays] = _latest_of_recent((closes - sessions)[last[fridays]], _RECENT_FRIDAYS, DAY)
    return OwnHours(sessions, np.maximum(sessions + expected[own], closes), "")


def _session_rows(sessions: np.ndarray) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """The first and the last row of each session, and each row's session, numbered from 0."""
    begins = np.diff(sessions, prepend=sessions[0] - 1) != 0
    return np.flatnonzero(begins), np.flatnonzero(np.roll(begins, -1)), np.cumsum(begins) - 1


def _latest_of_recent(closed: np.ndarray, count: int, at_first: int) -> np.ndarray:
    """For each session, the latest closing time of the `count` sessions before it."""
    return pd.Series(closed).rolling(count, min_periods=1).max().shift().fillna(at_first).to_numpy(np.int64)


def _clock_changes(opened: np.ndarray, sessions: np.ndarray) -> np.ndarray:
    """How far the exchange's clock has moved against UTC: after a weekend, a steady open comes an hour off."""
    moves = np.diff(opened, prepend=opened[0])
    follows_weekend = np.diff(sessions, prepend=sessions[0]) > DAY
    was_steady = np.append(False, moves[:-1] == 0)
    return np.cumsum(np.where(follows_weekend & was_steady & (np.abs(moves) == HOUR), moves, 0))
