"""Turns a source's stamps into intraday bars.

An intraday bar's `date` is the instant at which it closes. `session` is the date of its session, and `session_close`
the instant at which that session is due to close. Instants are in UTC, with no zone attached.
"""

from collections.abc import Iterator
from dataclasses import dataclass, replace
from itertools import pairwise
from typing import Literal, Self
from zoneinfo import ZoneInfo, ZoneInfoNotFoundError

import numpy as np
import pandas as pd

from nextbar.data.loaded import Exclusion, Loaded
from nextbar.data.prices import series_starts
from nextbar.data.sessions import NEW_YORK, ROUND_THE_CLOCK
from nextbar.data.trading_hours import (
    HOUR,
    MINUTE,
    calendar_for_years,
    nanoseconds,
    own_hours,
    require_calendar,
    schedule_for,
)
from nextbar.errors import InputError, counted, some, unknown
from nextbar.study.settings import Study
from nextbar.study.timeline import SESSION, SESSION_CLOSE, has_sessions

# A column of stamped rows: the minutes by which each stamp was written ahead of UTC.
UTC_OFFSET = "utc_offset_minutes"
LONGEST_BAR = 12 * HOUR
_SECOND = 10**9
_FEWEST_STEPS = 20  # A thin symbol with fewer steps of one length is taken to have the others' length.
FEWEST_DAILY = 3  # bars, all over 12 hours apart, that show a symbol to be daily
_DOUBTFUL_SHARE = 1 / 3  # of the volume outside the regular session


@dataclass(frozen=True)
class Clock:
    """The settings that say what a source's intraday stamps mean."""

    bar_timezone: str | None = None
    stamps: Literal["start", "end"] = "start"
    calendar: str | None = None
    extended_hours: bool = False

    def __post_init__(self) -> None:
        if self.stamps not in ("start", "end"):
            raise InputError(unknown("value of `stamps`", str(self.stamps), ("start", "end")))
        if self.calendar:
            require_calendar(self.calendar)
        try:
            ZoneInfo(self.bar_timezone or "UTC")
        except (ZoneInfoNotFoundError, ValueError, TypeError, OSError):
            raise InputError(
                f"bar_timezone cannot be {self.bar_timezone!r}. Use a zone's name, such as UTC or America/New_York."
            ) from None

    @classmethod
    def of(cls, study: Study) -> Self:
        return cls(study.bar_timezone, study.stamps, study.calendar, study.extended_hours)

    def calendar_of(self, symbol: str, loaded: Loaded) -> str | None:
        """The calendar whose regular session a symbol is held to: the study's, or New York's for its securities."""
        is_security = loaded.kinds.get(symbol) not in (None, *ROUND_THE_CLOCK)
        listed = "XNYS" if is_security and loaded.timezones.get(symbol) == NEW_YORK else None
        return None if self.extended_hours else self.calendar or listed


def rows_by_symbol(bars: pd.DataFrame) -> Iterator[tuple[str, slice]]:
    firsts = np.flatnonzero(series_starts(bars[["symbol"]]))
    return zip(bars["symbol"].iloc[firsts], (slice(*ends) for ends in pairwise([*firsts, len(bars)])), strict=True)


def span_text(length: int) -> str:
    """A length in nanoseconds, as `interval` spells it: 5m or 1h."""
    size, unit = next(one for one in ((HOUR, "h"), (MINUTE, "m"), (_SECOND, "s"), (1, "ns")) if length % one[0] == 0)
    return f"{length // size}{unit}"


def bar_lengths(bars: pd.DataFrame) -> dict[str, int]:
    """Each symbol's commonest step between bars, in nanoseconds. A symbol with no step of 12 hours or less has none."""
    dates, found = nanoseconds(bars["date"]), {}
    is_last = dates == nanoseconds(bars[SESSION_CLOSE]) if has_sessions(bars) else np.zeros(len(dates), bool)
    for symbol, rows in rows_by_symbol(bars):
        steps = np.diff(dates[rows])
        is_short = (steps > 0) & (steps <= LONGEST_BAR)
        whole = is_short & ~is_last[rows][1:]  # A session's last bar may be short.
        lengths, counts = np.unique(steps[whole if whole.any() else is_short], return_counts=True)
        if len(lengths):
            found[symbol] = (int(lengths[counts.argmax()]), int(counts.max()))
    usual = max(found.values(), key=lambda one: one[1], default=(1, 0))[0]
    return {
        symbol: usual if count < _FEWEST_STEPS and length % usual == 0 else length
        for symbol, (length, count) in found.items()
    }


def with_sessions(loaded: Loaded, clock: Clock, length: pd.Timedelta | None = None) -> Loaded:
    """Intraday bars from rows whose `date` is a stamp, in UTC or with a zone, sorted by symbol and stamp.

    `length` is that of the source's bars, if the source states it. Bars that already have their sessions keep their
    closing instants, and are only held to the calendar. Rows outside a calendar's regular session are left out.
    """
    stamped = loaded.bars
    stamps = nanoseconds(stamped["date"])
    lengths = dict.fromkeys(stamped["symbol"].unique(), length.value) if length else bar_lengths(stamped)
    usual, is_closed = int(pd.Series(lengths or {"": MINUTE}).mode()[0]), has_sessions(stamped)
    closes, sessions, session_closes = np.empty((3, len(stamps)), np.int64)
    kept, report = np.ones(len(stamps), bool), _Report(stamped, clock)
    excluded = list(loaded.excluded)

    for symbol, rows in rows_by_symbol(stamped):
        if symbol not in lengths and not is_closed and len(np.unique(stamps[rows])) >= FEWEST_DAILY:
            excluded.append(Exclusion(symbol, "Its bars are over 12 hours apart, and the others are intraday."))
            kept[rows] = False
            continue
        starts, ends = _edges(stamps[rows], lengths.setdefault(symbol, usual), is_closed or clock.stamps == "end")
        if calendar := clock.calendar_of(symbol, loaded):
            schedule = schedule_for(calendar, ends)
            period = schedule.period_of(ends)
            opens, shuts = schedule.opens[period], schedule.closes[period]
            kept[rows] = (starts < shuts) & (ends > opens)
            closes[rows], sessions[rows] = np.minimum(ends, shuts), schedule.sessions[period]
            session_closes[rows] = schedule.session_closes[period]
            report.by_calendar(symbol, calendar, rows, kept[rows])
            if not is_closed:
                report.on_edges(symbol, starts, ends, opens, shuts)
            if not kept[rows].any():
                excluded.append(Exclusion(symbol, f"None of its bars lies in a session of {calendar}. {_CHECK_ZONE}"))
        elif is_closed:
            closes[rows] = ends
            sessions[rows], session_closes[rows] = (nanoseconds(stamped[name])[rows] for name in _SESSION_COLUMNS)
        else:
            zone = _zone_of(symbol, loaded, clock)
            offsets = _offsets(stamped, rows, starts, zone)
            own = own_hours(starts, ends, offsets, never_shuts=loaded.kinds.get(symbol) == "CRYPTOCURRENCY")
            closes[rows], sessions[rows], session_closes[rows] = ends, own.sessions, own.session_closes
            report.by_own_hours(symbol, own.hours, zone or ("local time" if offsets.any() else "UTC"))

    if len(kept) and not kept.any():
        raise InputError(str(excluded[-1]))
    times = zip(("date", *_SESSION_COLUMNS), (closes, sessions, session_closes), strict=True)
    bars = stamped.drop(columns=UTC_OFFSET, errors="ignore").assign(**{name: one.view("M8[ns]") for name, one in times})
    return replace(
        loaded,
        bars=bars if kept.all() else bars[kept].reset_index(drop=True),
        notes=(*loaded.notes, *report.notes()),
        excluded=tuple(excluded),
        lengths=loaded.lengths if is_closed else lengths,
    )


_SESSION_COLUMNS = (SESSION, SESSION_CLOSE)
_CHECK_ZONE = "Check --bar-timezone and --calendar (`bar_timezone` and `calendar`)."


def _edges(stamps: np.ndarray, length: int, name_the_end: bool) -> tuple[np.ndarray, np.ndarray]:
    """When each bar starts and ends. Bars do not overlap, so one that is closely followed or preceded is short."""
    if name_the_end and length >= MINUTE:  # Binance ends a bar at 09:59:59.999.
        stamps = np.where(-stamps % MINUTE <= _SECOND, stamps + -stamps % MINUTE, stamps)
    distinct = stamps[np.diff(stamps, prepend=stamps[0] - 1) > 0]
    at = np.cumsum(np.diff(stamps, prepend=stamps[0]) > 0)
    steps = np.minimum(np.diff(distinct), length)
    if name_the_end:
        return stamps - np.append(length, steps)[at], stamps
    return stamps, stamps + np.append(steps, length)[at]


def _zone_of(symbol: str, loaded: Loaded, clock: Clock) -> str | None:
    if clock.calendar:
        year = loaded.bars["date"].iloc[0].year
        if calendar := calendar_for_years(clock.calendar, year, year):
            return str(calendar.tz)
    return loaded.timezones.get(symbol) or (clock.bar_timezone if clock.bar_timezone != "UTC" else None)


def _offsets(stamped: pd.DataFrame, rows: slice, instants: np.ndarray, zone: str | None) -> np.ndarray:
    """What to add to each instant to get the exchange's own time, as far as that is known."""
    if zone:
        local = pd.DatetimeIndex(instants.view("M8[ns]"), tz="UTC").tz_convert(zone).tz_localize(None)
        return nanoseconds(local.to_numpy()) - instants
    if UTC_OFFSET in stamped:
        return stamped[UTC_OFFSET].to_numpy()[rows].astype(np.int64) * MINUTE
    return np.zeros(len(instants), np.int64)


class _Report:
    """Gathers what the user must be told about all the symbols into a few notes."""

    def __init__(self, stamped: pd.DataFrame, clock: Clock) -> None:
        self.clock = clock
        self.volume = stamped["volume"].to_numpy(float) if "volume" in stamped else np.zeros(len(stamped))
        self.outside: dict[str, dict[str, np.ndarray]] = {}  # by calendar and symbol: bars, their volume, all volume
        self.hours: dict[str, str] = {}
        self.straddling: list[str] = []
        self.other_edge: list[str] = []

    def by_calendar(self, symbol: str, calendar: str, rows: slice, inside: np.ndarray) -> None:
        if not inside.all():
            volume = self.volume[rows]
            totals = [(~inside).sum(), np.nansum(volume[~inside]), np.nansum(volume)]
            self.outside.setdefault(calendar, {})[symbol] = np.array(totals)

    def on_edges(self, symbol: str, starts: np.ndarray, ends: np.ndarray, opens: np.ndarray, shuts: np.ndarray) -> None:
        runs_on = np.append(starts[1:] == ends[:-1], False)
        if (((starts < opens) & (ends > opens)) | ((starts < shuts) & (ends > shuts) & runs_on)).any():
            self.straddling.append(symbol)
        # Read by the wrong edge, all bars move by one: a session loses a bar at one end, and gains one at the other.
        first, last, after = (starts == opens).sum(), (ends == shuts).sum(), (starts == shuts).sum()
        is_late = after > last / 2 > 5 * first
        is_early = np.isin(ends, opens).sum() > first / 2 > 5 * last
        if is_late if self.clock.stamps == "start" else is_early:
            self.other_edge.append(symbol)

    def by_own_hours(self, symbol: str, hours: str, zone: str) -> None:
        if hours:
            self.hours[symbol] = f"{hours} {zone}"

    def notes(self) -> list[str]:
        notes = []
        for calendar, by_symbol in self.outside.items():
            bars, volume, all_volume = np.sum(list(by_symbol.values()), axis=0)
            share = volume / all_volume if all_volume > 0 else 0
            remedy = _CHECK_ZONE if share > _DOUBTFUL_SHARE else "--extended-hours (`extended_hours`) keeps them."
            notes.append(
                f"Left out {counted(int(bars), 'bar')} of {some(by_symbol)} outside the regular session of {calendar}"
                + f", with {share:.1%} of the volume" * bool(share)
                + f". {remedy}"
            )
        if self.other_edge:
            other = "end" if self.clock.stamps == "start" else "start"
            notes.append(
                f"The stamps of {some(self.other_edge)} are one bar off the session's hours, as if they named each "
                f"bar's {other}. If they do, pass --stamps {other} (`stamps`)."
            )
        if self.straddling:
            notes.append(
                f"Bars of {some(self.straddling)} that span an open or a close were kept, with any trades outside the "
                "session. Shorter bars would leave those out."
            )
        if self.hours:
            symbol, hours = next(iter(self.hours.items()))
            remedy = " Pass --calendar (`calendar`), such as XNYS, for half days and to leave out extended hours."
            notes.append(
                f"The sessions of {some(self.hours)} were taken from their bars: {symbol} trades from {hours}."
                + remedy * (not self.clock.extended_hours)
            )
        return notes
