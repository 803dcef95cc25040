"""Trading days on which a symbol has no bar."""

import numpy as np
import pandas as pd

from nextbar.data.checks.panel import BarArrays
from nextbar.data.checks.suite import Check, Measured
from nextbar.errors import InputError, counted, unknown
from nextbar.study.timeline import DAY, WEEK, Timeline

LONGEST_HOLIDAY = 4  # weekdays

MISSING_DAYS = Check("missing_days", "warning", 0, "a symbol's trading days, weeks or months with no bar")


def measure_missing_days(panel: BarArrays, calendar: str | None, judged: np.ndarray, timeline: Timeline) -> Measured:
    """Each gap is dated at the bar after it. Only gaps before the `judged` bars count."""
    if timeline != DAY:
        periods = np.rint(np.nan_to_num(panel.steps) / (7 if timeline == WEEK else 365.25 / 12))
        return panel.by_symbol(
            MISSING_DAYS,
            (periods - 1).clip(0) * judged,
            lambda count, when: f"No bar for {counted(count, timeline.name)}. Bars resume {when}.",
        )
    missing = np.zeros(len(panel.bars), int)
    if len(missing):
        missing = _skipped(panel, _exchange_days(panel, calendar)) if calendar else _skipped_without_calendar(panel)
    basis = f"the {calendar} calendar" if calendar else "the dates of the other bars"
    return panel.by_symbol(
        MISSING_DAYS,
        missing * judged,
        lambda count, when: f"No bar on {counted(count, 'trading day')}, going by {basis}. Bars resume {when}.",
    )


def closed_by_calendar(panel: BarArrays, calendar: str) -> np.ndarray:
    """Bars dated on a day with no session, within the years that the calendar knows."""
    sessions = _exchange_days(panel, calendar)
    if not len(sessions):
        return np.zeros(len(panel.days), bool)
    return (panel.days > sessions[0]) & (panel.days < sessions[-1]) & ~np.isin(panel.days, sessions)


def _skipped(panel: BarArrays, trading_days: np.ndarray) -> np.ndarray:
    """How many of `trading_days` fall between each bar and the one before it."""
    origin = panel.days.min()
    every_day = np.arange(origin, panel.days.max() + 1)
    before, through = (np.searchsorted(trading_days, every_day, side) for side in ("left", "right"))
    at = panel.days - origin
    return np.where(panel.starts, 0, before[at] - through[np.roll(at, 1)]).clip(0)


def _exchange_days(panel: BarArrays, name: str) -> np.ndarray:
    import exchange_calendars

    names = exchange_calendars.get_calendar_names()
    if name not in names:
        raise InputError(unknown("calendar", name, exchange_calendars.get_calendar_names(include_aliases=False)))
    # Some calendars know their holidays only between two years.
    known = exchange_calendars.get_calendar(name)
    start = max(pd.Timestamp(panel.bars["date"].min().year, 1, 1), known.bound_min() or pd.Timestamp.min)
    end = min(pd.Timestamp(panel.bars["date"].max().year, 12, 31), known.bound_max() or pd.Timestamp.max)
    if start >= end:
        return np.array([], int)
    covering = known if known.first_session <= start and end <= known.last_session else type(known)(start, end)
    return covering.sessions.to_numpy("datetime64[D]").astype(int)


def _skipped_without_calendar(panel: BarArrays) -> np.ndarray:
    every_day = np.arange(panel.days.min(), panel.days.max() + 1)
    weekend_bars = np.minimum(panel.symbol_sum(panel.weekdays == 5), panel.symbol_sum(panel.weekdays == 6))
    always_open = (weekend_bars > 0.1 * np.bincount(panel.codes))[panel.codes]

    at = panel.days - every_day[0]

    def per_day(rows: np.ndarray) -> np.ndarray:
        return np.bincount(at[rows & ~always_open], minlength=len(every_day))

    ending = per_day(np.roll(panel.starts, -1))
    listed = np.cumsum(per_day(panel.starts) - ending) + ending
    most_trade = per_day(~always_open) > listed / 2
    # A symbol that trades while most others rest keeps other holidays, so their dates say nothing about it.
    keeps_own_days = (panel.symbol_sum(~most_trade[at]) > 0)[panel.codes]

    weekdays = _skipped(panel, every_day[(every_day + 3) % 7 < 5])
    by_peers = np.where(keeps_own_days, 0, _skipped(panel, every_day[most_trade]))
    return np.where(always_open, _skipped(panel, every_day), np.where(weekdays > LONGEST_HOLIDAY, weekdays, by_peers))
