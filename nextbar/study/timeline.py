"""Time, for bars of one length: what identifies a bar, when it ends, and how many bars make a span.

Code that needs any of these asks a study's `Timeline`, and does no calendar arithmetic of its own.
"""

from dataclasses import dataclass
from datetime import date
from typing import Literal

import numpy as np
import pandas as pd

IntervalName = Literal["day", "week", "month"]
DAYS_A_YEAR, TRADING_DAYS_A_YEAR = 365.25, 252
_DAY = pd.Timedelta(days=1)
LONGEST_HALT = 365 * _DAY  # A symbol that returns after a longer gap counts as a new listing.


@dataclass(frozen=True, kw_only=True)
class Timeline:
    """The length of a bar, and all that follows from it. The whole numbers but `trading_days` count bars."""

    name: IntervalName
    adjective: str
    trading_days: int  # in one bar
    length: pd.Timedelta  # the most calendar time that one bar covers
    longest_gap: pd.Timedelta  # between two bars of a symbol; a longer one is a halt, or comes before a new listing
    warm_up: int  # a symbol's first bars, which get no prediction because its volatility is not yet known
    block: int  # the shortest run of dates that a bootstrap keeps together
    trailing: int  # the window of the trailing means that the timing verdict subtracts
    fewest_trailing: int
    fewest_to_train: int
    fewest_in_fold: int
    fewest_to_judge: int

    @property
    def is_daily(self) -> bool:
        return self.name == "day"

    def bars(self, trading_days: int, least: int = 1) -> int:
        """The number of bars that spans about this many trading days."""
        return max(round(trading_days / self.trading_days), least)

    def block_length(self, horizon: int) -> int:
        """The dates in one block of a bootstrap: enough that the labels of different blocks hardly overlap."""
        return max(self.block, 4 * horizon)

    def keys(self, dates: np.ndarray | pd.Series | pd.Index) -> np.ndarray:
        """What identifies each date's bar: the last calendar day of its day, week (a Sunday) or month.

        A weekly bar's own date cannot identify it, since that date moves if Friday's prices arrive late.
        """
        days = np.asarray(dates, "datetime64[D]")
        if self.name == "month":
            days = (days.astype("datetime64[M]") + 1).astype("datetime64[D]") - 1
        elif self.name == "week":
            days = days + (6 - (days.view(np.int64) + 3) % 7)  # Day 0, 1970-01-01, was a Thursday.
        return days.astype("datetime64[ns]")

    def first_days(self, dates: np.ndarray | pd.Series | pd.Index) -> np.ndarray:
        """The first calendar day of each date's day, week or month."""
        if self.name == "month":
            return np.asarray(dates, "datetime64[M]").astype("datetime64[ns]")
        return self.keys(dates) - (self.length - _DAY).to_timedelta64()

    def last_weekdays(self, dates: np.ndarray | pd.Series | pd.Index) -> np.ndarray:
        """The last weekday of each date's week or month."""
        return np.busday_offset(self.keys(dates).astype("datetime64[D]"), 0, roll="backward").astype("datetime64[ns]")

    def next_close(self, bar: pd.Timestamp) -> pd.Timestamp:
        """The first date on which the bar after this one can be finished."""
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
        short = np.maximum(first - wanted, 0) * self.trading_days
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


def elapsed_days(dates: np.ndarray | pd.Series | pd.Index) -> np.ndarray:
    """Calendar days since the date before, and 0 for the first."""
    moments = np.asarray(dates)
    return np.diff(moments, prepend=moments[:1]) / np.timedelta64(1, "D")


def after_long_gaps(dates: pd.Series, first_bar: np.ndarray) -> np.ndarray:
    """Whether each bar follows a long gap, for bars of unknown length. `first_bar` marks each symbol's first.

    A symbol's median spacing says whether its bars are daily, weekly or monthly. Longer bars have no long gaps.
    """
    days = dates.diff().dt.days.mask(first_bar)
    gaps = days > DAY.longest_gap.days
    if gaps.any():
        usual = days.groupby(np.cumsum(first_bar)).transform("median")
        limits = [timeline.longest_gap.days for timeline in (DAY, WEEK, MONTH)]
        gaps = days > np.select([usual <= 4, usual <= 10, usual <= 35], limits, np.inf)
    return gaps.to_numpy()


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
