"""Checks of the bars' dates: wrong spacing, missing trading days, and filler rows on days with no session."""

import numpy as np
import pandas as pd

from nextbar.data.checks.bar_arrays import BarArrays
from nextbar.data.checks.findings import Check, Measured
from nextbar.data.trading_hours import calendar_for_years
from nextbar.errors import counted, some
from nextbar.study.timeline import DAY, MONTH, TIMELINES, WEEK, Timeline

# The fewest calendar days between two bars of each length. A holiday can shorten a week, and February a month.
FEWEST_DAYS = {"intraday": 0, "daily": 1, "weekly": 4, "monthly": 20, "quarterly": 50}
SHORTEST_RUN, SHORTEST_SYMBOL = 8, 3  # wrong gaps in a row that make an error; fewer if they are all a symbol has
LONGEST_HOLIDAY = 4  # weekdays; with no calendar, a longer gap counts as missing days
ACTIVE_BARS, ACTIVE_SYMBOLS = 20, 2  # it takes 2 symbols, each traded on its last 20 sessions, to reveal a holiday

NOT_DAILY = Check("not_daily", "error", 0, "bars in a row that are intraday, weekly or monthly")
WRONG_INTERVAL = Check("wrong_interval", "error", 0, "bars in a row that are shorter or longer than the rest should be")
MISSING_DAYS = Check("missing_days", "warning", 0, "a symbol's trading days, weeks or months with no bar")
FILLER = Check("closed_day", "warning", 0, "a symbol's rows that repeat the last close on a day with no session")


def bars_interval(bars: pd.DataFrame) -> Timeline:
    """Whether bars are daily, weekly or monthly, by their median gap. They must be sorted by symbol and date."""
    steps = BarArrays(bars).steps
    steps = steps[np.isfinite(steps)]
    usual = np.median(steps) if len(steps) else 1
    return MONTH if usual >= FEWEST_DAYS["monthly"] else WEEK if usual >= FEWEST_DAYS["weekly"] else DAY


def off_interval(panel: BarArrays, timeline: Timeline) -> np.ndarray:
    """Flag the bars in long runs that are too far apart, or too close together, for `timeline`."""
    lengths = list(FEWEST_DAYS.values())
    own = list(FEWEST_DAYS).index(timeline.adjective)
    flagged = _in_long_runs(panel, panel.steps >= lengths[own + 1])
    if timeline.is_daily:
        return flagged | _intraday(panel)
    return flagged | _in_long_runs(panel, panel.steps < lengths[own])


def measure_spacing(panel: BarArrays, flagged: np.ndarray, timeline: Timeline, wanted: Timeline) -> Measured:
    """Describe the `flagged` runs. `timeline` is the length that the bars are checked at, and `wanted` the study's."""
    last_of = dict(zip(*panel.runs(flagged), strict=True))

    def describe(row: int) -> str:
        usual = np.median(panel.steps[row + 1 : max(last_of[row], row + 1) + 1])
        seen = [name for name, days in FEWEST_DAYS.items() if usual >= days][-1]
        if seen == "intraday":
            return "Most dates have several bars, as in intraday data. Give every symbol bars of one length."
        if seen == "quarterly":
            return f"The bars are about {usual:.0f} days apart. The longest interval that can be used is a month."
        cause = f"The bars look {seen}, and {timeline.adjective} ones are expected."
        if FEWEST_DAYS[seen] <= FEWEST_DAYS[wanted.adjective]:
            return f"{cause} Give every symbol bars of one length."
        name = next(one.name for one in TIMELINES.values() if one.adjective == seen)
        return f"{cause} For a {seen} study, pass --interval {name} (the setting interval)."

    return panel.by_run(NOT_DAILY if timeline.is_daily else WRONG_INTERVAL, flagged, describe)


def _in_long_runs(panel: BarArrays, odd_step: np.ndarray) -> np.ndarray:
    """Flag the bars in long runs of `odd_step`. A run's last bar is spared if ordinary bars follow it."""
    # One short gap among long ones does not end a run: it is a partial week or month, or one cut by holidays.
    lone = np.flatnonzero(~odd_step & ~panel.starts & (np.roll(odd_step, 1) | np.roll(odd_step, -1)))
    around = panel.window(np.where(panel.starts, np.float32("nan"), odd_step), lone, np.array([-2, -1, 1, 2]))
    odd_step = odd_step.copy()
    odd_step[lone[~(around == 0).any(axis=1) & (np.nansum(around, axis=1) >= 2)]] = True

    first, last = panel.runs(odd_step)
    ends_symbol = np.roll(panel.starts, -1)[last]
    needed = np.where(panel.starts[first - 1] & ends_symbol, SHORTEST_SYMBOL, SHORTEST_RUN)
    flagged = np.zeros(len(odd_step), bool)
    for run in np.flatnonzero(last - first + 1 >= needed):
        flagged[first[run] - 1 : last[run] + ends_symbol[run]] = True
    return flagged


def _intraday(panel: BarArrays) -> np.ndarray:
    """Flag the bars that share a date, in symbols that average three or more bars a date: intraday, not duplicates."""
    dates = panel.symbol_sum(panel.steps != 0)
    return panel.shares_date & (np.bincount(panel.codes) >= 3 * dates)[panel.codes]


def measure_missing_days(panel: BarArrays, calendar: str | None, judged: np.ndarray, timeline: Timeline) -> Measured:
    """Count the days, weeks or months missing just before each bar. Only bars flagged in `judged` count."""
    if not len(panel.bars):
        missing = np.zeros(0, int)
    elif timeline.is_daily:
        missing = _skipped(panel, _exchange_days(panel, calendar)) if calendar else _skipped_without_calendar(panel)
    else:
        every_period = np.unique(timeline.keys(np.arange(panel.days.min(), panel.days.max() + 1)))
        period = every_period.searchsorted(timeline.keys(panel.days))
        missing = np.nan_to_num(period - panel.previous(period) - 1).clip(0)
    basis = f"the {calendar} calendar" if calendar else "the dates of the other bars"

    def describe(count: int, when: str) -> str:
        if timeline.is_daily:
            return f"No bar on {counted(count, 'trading day')}, going by {basis}. Bars resume {when}."
        return f"No bar for {counted(count, timeline.name)}. Bars resume {when}."

    return panel.by_symbol(MISSING_DAYS, missing * judged, describe)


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
    calendar = calendar_for_years(name, panel.bars["date"].min().year, panel.bars["date"].max().year)
    return calendar.sessions.to_numpy("datetime64[D]").astype(int) if calendar else np.array([], int)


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


def without_fillers(bars: pd.DataFrame) -> tuple[pd.DataFrame, list[str]]:
    """Remove filler rows from bars sorted by symbol and date. Also return a note if there were any."""
    kept, measured = remove_fillers(BarArrays(bars), None)
    return kept.bars.reset_index(drop=True), [filler_note(measured)] if len(measured.values) else []


def filler_note(measured: Measured) -> str:
    return f"Removed {counted(measured.values.sum(), 'filler row')} of {some(measured.symbols)}, dated on closed days."


def remove_fillers(panel: BarArrays, calendar: str | None) -> tuple[BarArrays, Measured]:
    """Remove the idle rows of days when the market was closed. A thin stock's day with no trade is a real bar."""
    fillers = idle = _idle(panel)
    if idle.any():
        fillers = idle & _closed_at_weekends(panel, idle)
        fillers |= idle & _holidays(panel, idle, fillers)
        if calendar:
            fillers |= idle & closed_by_calendar(panel, calendar)
    measured = panel.by_symbol(
        FILLER,
        fillers,
        lambda count, when: (
            f"No trading and an unchanged price on {counted(count, 'row')} {when}, when the market was closed. "
            "Such filler rows are removed."
        ),
    )
    return panel.without(fillers), measured


def _idle(panel: BarArrays) -> np.ndarray:
    """Flag the rows with no new information: flat at the last close with no volume, or a copy of the row before."""
    close = panel.column("close")
    rows = np.flatnonzero((close == panel.previous(close)) & (panel.steps <= FEWEST_DAYS["weekly"]))
    rows = rows[~panel.shares_date[rows] & (close[rows] > 0)]

    def equals(name: str, other: np.ndarray) -> np.ndarray:
        return (panel.column(name)[rows] == other) | np.isnan(panel.column(name)[rows])

    def repeats(name: str) -> np.ndarray:
        return equals(name, panel.column(name)[rows - 1])

    ranged = ("open", "high", "low")
    flat = np.all([equals(name, close[rows]) for name in ranged], axis=0) & equals("volume", np.zeros(len(rows)))
    copied = np.all([repeats(name) for name in (*ranged, "volume")], axis=0)
    has_action = (panel.column("dividend")[rows] > 0) | (panel.column("split")[rows] > 0) | ~repeats("adj_close")
    idle = np.zeros(len(close), bool)
    idle[rows] = (flat | copied) & ~has_action
    return idle


def _closed_at_weekends(panel: BarArrays, idle: np.ndarray) -> np.ndarray:
    """Saturdays and Sundays, where the symbol has so far traded on that day far less often than on others."""
    closed = np.zeros(len(idle), bool)
    for day in (5, 6):
        on_day = panel.weekdays == day
        if (on_day & idle).any():
            traded_on_day = panel.count_so_far(on_day & ~idle) / panel.count_so_far(on_day).clip(1)
            traded_on_others = panel.count_so_far(~on_day & ~idle & ~panel.starts) / panel.count_so_far(~on_day).clip(1)
            closed |= on_day & (traded_on_day < traded_on_others / 4)
    return closed


def _holidays(panel: BarArrays, idle: np.ndarray, weekends: np.ndarray) -> np.ndarray:
    """Flag the dates on which no symbol traded, although ACTIVE_SYMBOLS of them usually trade every day."""
    day = panel.days - panel.days.min()
    quiet = (np.bincount(day, weights=~idle) == 0)[day]
    if not (quiet & ~weekends).any():
        return np.zeros(len(idle), bool)
    traded = ~idle & (panel.column("volume") > 0)
    sessions = pd.Series(panel.count_so_far(traded))
    at_last_miss = sessions.where((~traded & ~quiet & ~weekends) | panel.starts).ffill()
    active = (sessions - at_last_miss >= ACTIVE_BARS).to_numpy()
    return quiet & (np.bincount(day, weights=active) >= ACTIVE_SYMBOLS)[day]
