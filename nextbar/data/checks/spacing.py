"""How far apart the bars are: their own interval, and the stretches that have another."""

import numpy as np
import pandas as pd

from nextbar.data.checks.panel import BarArrays
from nextbar.data.checks.suite import Check, Measured
from nextbar.study.timeline import DAY, MONTH, WEEK, Timeline

# The fewest calendar days between two bars of each length. A holiday can shorten a week, and February a month.
FEWEST_DAYS = {"intraday": 0, "daily": 1, "weekly": 4, "monthly": 20, "quarterly": 50}
ADJECTIVES = {DAY: "daily", WEEK: "weekly", MONTH: "monthly"}
SHORTEST_RUN, SHORTEST_SYMBOL = 8, 3  # steps from one bar to the next

NOT_DAILY = Check("not_daily", "error", 0, "bars in a row that are intraday, weekly or monthly")
WRONG_INTERVAL = Check("wrong_interval", "error", 0, "bars in a row that are shorter or longer than the rest should be")


def bars_interval(bars: pd.DataFrame) -> Timeline:
    """The length of most of these bars, which are sorted by symbol and date. Intraday bars count as daily."""
    steps = BarArrays(bars).steps
    steps = steps[np.isfinite(steps)]
    usual = np.median(steps) if len(steps) else 1
    return MONTH if usual >= FEWEST_DAYS["monthly"] else WEEK if usual >= FEWEST_DAYS["weekly"] else DAY


def off_interval(panel: BarArrays, timeline: Timeline) -> np.ndarray:
    """The bars of long runs that are too far apart for the interval, or too close."""
    lengths = list(FEWEST_DAYS.values())
    own = list(FEWEST_DAYS).index(ADJECTIVES[timeline])
    flagged = _in_long_runs(panel, panel.steps >= lengths[own + 1])
    if timeline.is_daily:
        return flagged | _intraday(panel)
    return flagged | _in_long_runs(panel, panel.steps < lengths[own])


def measure_spacing(panel: BarArrays, flagged: np.ndarray, timeline: Timeline, wanted: Timeline) -> Measured:
    """`interval` is what the bars are screened as, and `wanted` is the study's."""
    last_of = dict(zip(*panel.runs(flagged), strict=True))

    def describe(row: int) -> str:
        usual = np.median(panel.steps[row + 1 : max(last_of[row], row + 1) + 1])
        seen = [name for name, days in FEWEST_DAYS.items() if usual >= days][-1]
        if seen == "intraday":
            return f"Most dates have several bars, as in intraday data. Use {ADJECTIVES[wanted]} bars."
        if seen == "quarterly":
            return f"The bars are about {usual:.0f} days apart. The longest interval that can be used is a month."
        cause = f"The bars look {seen}, and {ADJECTIVES[timeline]} ones are expected."
        if FEWEST_DAYS[seen] <= FEWEST_DAYS[ADJECTIVES[wanted]]:
            return f"{cause} Give every symbol bars of one length."
        name = next(one.name for one, adjective in ADJECTIVES.items() if adjective == seen)
        return f"{cause} For a {seen} study, pass --interval {name} (the setting interval)."

    return panel.by_run(NOT_DAILY if timeline.is_daily else WRONG_INTERVAL, flagged, describe)


def _in_long_runs(panel: BarArrays, odd_step: np.ndarray) -> np.ndarray:
    """A run's last bar belongs to the ordinary bars after it, if there are any."""
    # One short step among long ones is a part of a week or month: the first, the last, or one cut by holidays.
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
    """Bars that share a date, in a symbol that averages three or more a date. They go either way: this names why."""
    dates = panel.symbol_sum(panel.steps != 0)
    return panel.shares_date & (np.bincount(panel.codes) >= 3 * dates)[panel.codes]
