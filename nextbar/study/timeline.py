"""Time, for bars of one length: what identifies a bar, when it ends, and how many bars make a span.

Code that needs any of these asks a study's `Timeline`, and does no calendar arithmetic of its own.

An intraday bar's `date` is the instant at which it closes, in UTC with no zone attached. It has two more columns:
`session`, the date of its session, and `session_close`, the instant at which that session is scheduled to close.
"""

import math
import re
from dataclasses import dataclass, replace
from datetime import date
from functools import cache
from typing import Any

import numpy as np
import pandas as pd

IntervalName = str  # as `interval_name` spells it: day, week, month, or such as 5m and 1h
SESSION, SESSION_CLOSE = "session", "session_close"
LONGEST_INTRADAY_MINUTES = 720
_US_SESSION_MINUTES = 390
DAYS_A_YEAR, TRADING_DAYS_A_YEAR = 365.25, 252
_DAY, _MINUTE = pd.Timedelta(days=1), pd.Timedelta(minutes=1)
LONGEST_HALT = 365 * _DAY  # A symbol that returns after a longer gap counts as a new listing.


@dataclass(frozen=True, kw_only=True)
class Timeline:
    """The length of a bar, and all that follows from it. The whole numbers count bars."""

    name: IntervalName
    adjective: str
    trading_days: float  # in one bar: for intraday bars, the share of a session
    length: pd.Timedelta  # the most calendar time that one bar covers
    longest_gap: pd.Timedelta  # between two bars of a symbol; a longer one is a halt, or comes before a new listing
    warm_up: int  # a symbol's first bars, which get no prediction because its volatility is not yet known
    block: int  # the shortest run of dates that a bootstrap keeps together
    trailing: int  # the window of the trailing means that the timing verdict subtracts
    fewest_trailing: int
    fewest_to_train: int
    fewest_in_fold: int
    fewest_to_judge: int
    overnight: bool = True  # whether a label or a position on intraday bars may last past its session's close

    @property
    def is_daily(self) -> bool:
        return self.name == "day"

    @property
    def is_intraday(self) -> bool:
        return self.length < _DAY

    @property
    def bars_a_session(self) -> int:
        """1 for daily and longer bars. Intraday bars are taken to keep US hours until they are `measured_on`."""
        return self.bars(1)

    @property
    def windows(self) -> str:
        """Which set of window lengths the features use. Intraday bars count as many bars as daily ones do."""
        return "day" if self.is_intraday else self.name

    @property
    def unit(self) -> str:
        """What to call one bar in a sentence: `day`, `week`, `month`, or such as `5-minute bar`."""
        return f"{self.adjective} bar" if self.is_intraday else self.name

    def measured_on(self, bars: pd.DataFrame) -> "Timeline":
        """This timeline for a market whose sessions are as long as those of `bars`, which have its length."""
        if not (self.is_intraday and len(bars) and has_sessions(bars)):
            return self
        first_rows = ~bars["date"].duplicated().to_numpy()
        counts = bars[SESSION][first_rows].value_counts()
        # The upper quartile, since half days and the two ends of the data are short.
        usual = min(int(counts.quantile(0.75, interpolation="higher")), math.ceil(_DAY / self.length))
        return replace(_intraday(self.length // _MINUTE, usual), overnight=self.overnight)

    def sessions(self, bars: int) -> int:
        """The sessions that so many intraday bars fill, rounded up. Longer bars count as themselves."""
        return math.ceil(bars / self.bars_a_session)

    def text(self, moment: pd.Timestamp) -> str:
        """A bar's date for a sentence, such as `2024-03-28` or `2024-03-28 14:30 UTC`."""
        return f"{moment:%F %H:%M} UTC" if self.is_intraday else f"{moment:%F}"

    def iso(self, moment: pd.Timestamp) -> str:
        """A bar's date for JSON, such as `2024-03-28` or `2024-03-28T14:30:00+00:00`."""
        return f"{moment:%FT%T}+00:00" if self.is_intraday else f"{moment:%F}"

    def zoned(self, table: pd.DataFrame) -> pd.DataFrame:
        """A result as users get it: for intraday bars, with the UTC zone on its index and columns of instants."""
        if not self.is_intraday:
            return table
        instants = [name for name, kind in table.dtypes.items() if name != SESSION and _is_naive(kind)]
        table = table.assign(**{str(name): table[name].dt.tz_localize("UTC") for name in instants})
        return table.tz_localize("UTC") if _is_naive(table.index.dtype) else table

    def bars(self, trading_days: float, least: int = 1) -> int:
        """The number of bars that spans about this many trading days."""
        return max(round(trading_days / self.trading_days), least)

    def block_length(self, horizon: int) -> int:
        """The bars in one block of a bootstrap: enough that the labels of different blocks hardly overlap."""
        return max(self.block, 4 * horizon)

    def keys(self, dates: np.ndarray | pd.Series | pd.Index) -> np.ndarray:
        """What identifies each date's bar: the last calendar day of its day, week (a Sunday) or month.

        A weekly bar's own date cannot identify it, since that date moves if Friday's prices arrive late.
        An intraday bar is identified by the instant at which it closes.
        """
        if self.is_intraday:
            return np.asarray(dates, "datetime64[ns]")
        days = np.asarray(dates, "datetime64[D]")
        if self.name == "month":
            days = (days.astype("datetime64[M]") + 1).astype("datetime64[D]") - 1
        elif self.name == "week":
            days = days + (6 - (days.view(np.int64) + 3) % 7)  # Day 0, 1970-01-01, was a Thursday.
        return days.astype("datetime64[ns]")

    def first_days(self, dates: np.ndarray | pd.Series | pd.Index) -> np.ndarray:
        """The first calendar day of each date's day, week or month. For an intraday bar, the UTC day of its start."""
        if self.is_intraday:
            return DAY.keys(self.keys(dates) - self.length.to_timedelta64())
        if self.name == "month":
            return np.asarray(dates, "datetime64[M]").astype("datetime64[ns]")
        return self.keys(dates) - (self.length - _DAY).to_timedelta64()

    def last_weekdays(self, dates: np.ndarray | pd.Series | pd.Index) -> np.ndarray:
        """The last weekday of each date's week or month."""
        return np.busday_offset(self.keys(dates).astype("datetime64[D]"), 0, roll="backward").astype("datetime64[ns]")

    def next_close(self, bar: pd.Timestamp) -> pd.Timestamp:
        """The first date on which the bar after this one can be finished. A session's short last bar ends sooner."""
        if self.is_intraday:
            return bar + self.length
        following = self.keys(pd.DatetimeIndex([bar])) + _DAY
        return pd.Timestamp((following if self.is_daily else self.last_weekdays(following))[0])

    def is_long_gap(self, dates: np.ndarray | pd.Series | pd.Index) -> np.ndarray:
        """For each date, whether it comes more than `longest_gap` after the date before it."""
        return elapsed_days(dates) > self.longest_gap / _DAY

    def is_new_listing(self, dates: np.ndarray | pd.Series | pd.Index) -> np.ndarray:
        """For each date, whether it comes more than `LONGEST_HALT` after the date before it."""
        return elapsed_days(dates) > LONGEST_HALT / _DAY

    def holiday(self, days: int) -> pd.Timedelta:
        """How long a symbol may go without a bar, if its exchange is shut for this many calendar days."""
        return pd.Timedelta(days=days) + (pd.Timedelta(0) if self.is_daily else self.length)

    def at_least_a_bar(self, days: int) -> pd.Timedelta:
        """This many calendar days, or one bar's length if that is longer."""
        return max(pd.Timedelta(days=days), self.length)

    def is_stale(self, last_bar: pd.Timestamp, last_session: pd.Timestamp) -> bool:
        """Whether weekly or monthly bars are over two periods behind. A trading day takes about 1.5 calendar days."""
        return (last_session - last_bar).days > 2 * 1.5 * self.trading_days

    def ends_a_period(self, dates: pd.DatetimeIndex, *, quarterly: bool = False) -> np.ndarray:
        """Whether each date is the first on or after the last weekday of a week or month. The first date always is.

        With `quarterly`, only March, June, September and December count.
        """
        period = self.keys(np.busday_offset(dates.to_numpy().astype("datetime64[D]"), 1, roll="backward"))
        if quarterly:
            period = period.astype("datetime64[M]").astype(int) // 3
        return np.concatenate([[True], period[1:] > period[:-1]])

    def known_up_to(self, dates: np.ndarray | pd.Series, lag: int, series_starts: np.ndarray) -> np.ndarray:
        """For each bar, the latest date of a value that is known at its close, if values arrive `lag` bars late.

        `dates` are sorted within each symbol, and `series_starts` marks each symbol's first bar.
        """
        days = np.asarray(dates, "datetime64[D]")
        if lag <= 1:
            return days - lag
        row = np.arange(len(days))
        first, wanted = np.maximum.accumulate(np.where(series_starts, row, 0)), row - (lag - 1)
        # Before a symbol's first bar, weekdays stand in for the bars that it does not have.
        short = np.maximum(first - wanted, 0) * round(self.trading_days)
        reached = days[np.maximum(wanted, first)]
        reached[short > 0] = np.busday_offset(reached[short > 0], -short[short > 0], roll="forward")
        return reached - 1

    def periods_per_year(self, dates: pd.DatetimeIndex, first: int, last: int) -> int:
        """Bars a year between two positions in `dates`, to annualise by: about 252 for stocks, and 365 for crypto."""
        # At least a year is measured, so that the answer does not depend on how many weekends a short run holds.
        first = min(first, int(dates.searchsorted(dates[last] - pd.Timedelta(weeks=52))))
        steps = elapsed_days(dates[first : last + 1])[1:]
        if not len(steps):
            return self.bars(TRADING_DAYS_A_YEAR)
        # A long gap in every symbol's bars is not part of any year of trading.
        steps = steps[steps <= max(self.longest_gap / _DAY, 3 * np.median(steps))]
        return max(round(DAYS_A_YEAR / steps.mean()), 1)


def _is_naive(kind: Any) -> bool:
    return isinstance(kind, np.dtype) and kind.kind == "M"


def has_sessions(bars: pd.DataFrame) -> bool:
    """Whether these are intraday bars, with the columns `session` and `session_close`."""
    return SESSION in bars and SESSION_CLOSE in bars


def session_dates(bars: pd.DataFrame) -> pd.Series:
    """The day to which each bar belongs: an intraday bar's session, or any other bar's own date."""
    return bars[SESSION if has_sessions(bars) else "date"]


def sessions_by_date(bars: pd.DataFrame) -> pd.Series:
    """The day of each distinct date, indexed by date. Where markets' sessions overlap, it is the latest so far."""
    if not has_sessions(bars):
        return pd.Series(dates := np.sort(bars["date"].unique()), dates)
    return bars[SESSION].groupby(bars["date"].to_numpy()).max().cummax()


def without_zone(table: pd.DataFrame) -> pd.DataFrame:
    """The reverse of `Timeline.zoned`, for a table's columns."""
    instants = table.select_dtypes("datetimetz")
    return table.assign(**{str(name): column.dt.tz_convert(None) for name, column in instants.items()})


def elapsed_days(dates: np.ndarray | pd.Series | pd.Index) -> np.ndarray:
    """Calendar days since the date before, and 0 for the first."""
    moments = np.asarray(dates)
    return np.diff(moments, prepend=moments[:1]) / np.timedelta64(1, "D")


def after_long_gaps(dates: pd.Series, first_bar: np.ndarray) -> np.ndarray:
    """Whether each bar follows a long gap, for bars of unknown length. `first_bar` marks each symbol's first.

    A symbol's median spacing says whether its bars are daily, weekly or monthly. Longer bars have no long gaps.
    """
    if not ((np.diff(dates.to_numpy()) > DAY.longest_gap.to_timedelta64()) & ~first_bar[1:]).any():
        return np.zeros(len(dates), bool)
    days = dates.diff().dt.days.mask(first_bar)
    usual = days.groupby(np.cumsum(first_bar)).transform("median")
    limits = [timeline.longest_gap.days for timeline in (DAY, WEEK, MONTH)]
    return (days > np.select([usual <= 4, usual <= 10, usual <= 35], limits, np.inf)).to_numpy()


def day_before(day: date) -> pd.Timestamp:
    """The last date that a cut before `day` keeps."""
    return pd.Timestamp(day) - _DAY


DAY = Timeline(
    name="day",
    adjective="daily",
    trading_days=1,
    length=_DAY,
    longest_gap=45 * _DAY,
    warm_up=21,
    block=10,
    trailing=250,
    fewest_trailing=20,
    fewest_to_train=190,
    fewest_in_fold=15,
    fewest_to_judge=100,
)
WEEK = Timeline(
    name="week",
    adjective="weekly",
    trading_days=5,
    length=7 * _DAY,
    longest_gap=60 * _DAY,
    warm_up=13,
    block=4,
    trailing=104,
    fewest_trailing=13,
    fewest_to_train=100,
    fewest_in_fold=8,
    fewest_to_judge=60,
)
MONTH = Timeline(
    name="month",
    adjective="monthly",
    trading_days=21,
    length=31 * _DAY,
    longest_gap=100 * _DAY,
    warm_up=12,
    block=4,
    trailing=60,
    fewest_trailing=12,
    fewest_to_train=60,
    fewest_in_fold=6,
    fewest_to_judge=48,
)
TIMELINES: dict[str, Timeline] = {timeline.name: timeline for timeline in (DAY, WEEK, MONTH)}

_SPELLINGS = {
    "minute": ("m", "min", "mins", "minute", "minutes", "minutely", "t"),
    "hour": ("h", "hr", "hrs", "hour", "hours", "hourly"),
    "day": ("d", "day", "days", "daily"),
    "week": ("w", "wk", "week", "weeks", "weekly"),
    "month": ("mo", "mn", "mon", "month", "months", "monthly"),
}
_UNITS = {spelling: unit for unit, spellings in _SPELLINGS.items() for spelling in spellings}


def interval_name(given: Any) -> IntervalName:
    """The one name of an interval that is spelled as `60m`, `1H`, `5 min`, `M15` or `1d`. Raises ValueError."""
    text = re.sub(r"[\s_-]+", "", given) if isinstance(given, str) else ""
    if text in ("M", "1M", "3M", "6M", "12M"):
        raise ValueError("M means months to some vendors and minutes to others, so write such as 1m, or month")
    found = re.fullmatch(r"(\d{0,4})([a-z]+)", re.sub(r"^([a-z]+)(\d+)$", r"\2\1", text.lower()), re.ASCII)
    count, unit = (int(found[1] or 1), _UNITS.get(found[2])) if found else (0, None)
    minutes = count * {"minute": 1, "hour": 60}.get(unit or "", 0)
    if 1 <= minutes <= LONGEST_INTRADAY_MINUTES:
        return f"{minutes}m" if minutes % 60 else f"{minutes // 60}h"
    if minutes == 24 * 60:
        return "day"
    if unit and unit in TIMELINES and count == 1:
        return unit
    raise ValueError("give minutes or hours from 1m to 12h, or day, week or month")


def timeline_of(interval: IntervalName, *, overnight: bool = True) -> Timeline:
    """The timeline of an interval, spelled as `interval_name` spells it."""
    if interval in TIMELINES:
        return TIMELINES[interval]
    minutes = int(interval[:-1]) * (60 if interval.endswith("h") else 1)
    return replace(_intraday(minutes, math.ceil(_US_SESSION_MINUTES / minutes)), overnight=overnight)


@cache
def _intraday(minutes: int, a_session: int) -> Timeline:
    """Each count is the daily one, or a number of sessions if that is more: a session's bars share their news."""
    hours = "hourly" if minutes == 60 else f"{minutes // 60}-hour"
    return Timeline(
        name=interval_name(f"{minutes}m"),
        adjective=f"{minutes}-minute" if minutes % 60 else hours,
        trading_days=1 / a_session,
        length=minutes * _MINUTE,
        longest_gap=DAY.longest_gap,
        # It is part of the features' formulas, so it cannot depend on the market.
        warm_up=max(DAY.warm_up, math.ceil(_US_SESSION_MINUTES / minutes)),
        block=max(DAY.block, 2 * a_session),
        trailing=max(DAY.trailing, 20 * a_session),
        fewest_trailing=max(DAY.fewest_trailing, a_session),
        fewest_to_train=max(DAY.fewest_to_train, 10 * a_session),
        fewest_in_fold=max(DAY.fewest_in_fold, a_session),
        fewest_to_judge=max(DAY.fewest_to_judge, 30 * a_session),
    )
