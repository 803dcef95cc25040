"""Rows that a vendor wrote for a day on which the market was closed. An order must not fill on one."""

import numpy as np
import pandas as pd

from nextbar.data.checks.panel import BarArrays
from nextbar.data.checks.sessions import closed_by_calendar
from nextbar.data.checks.spacing import FEWEST_DAYS
from nextbar.data.checks.suite import Check, Measured
from nextbar.errors import counted, some

ACTIVE_BARS, ACTIVE_SYMBOLS = 20, 2

FILLER = Check("closed_day", "warning", 0, "a symbol's rows that repeat the last close on a day with no session")


def without_fillers(bars: pd.DataFrame) -> tuple[pd.DataFrame, list[str]]:
    """Bars sorted by symbol and date, less their closed-day rows, and a note if there were any."""
    kept, measured = remove_fillers(BarArrays(bars), None)
    return kept.bars.reset_index(drop=True), [filler_note(measured)] if len(measured.values) else []


def filler_note(measured: Measured) -> str:
    return f"Removed {counted(measured.values.sum(), 'filler row')} of {some(measured.symbols)}, dated on closed days."


def remove_fillers(panel: BarArrays, calendar: str | None) -> tuple[BarArrays, Measured]:
    """An idle row goes only if the market was closed. A thinly traded stock's day with no trade is a real bar."""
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
    """Rows with nothing new: flat at the last close with no volume, or a copy of the row before."""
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
    """Dates on which no symbol traded, though some had traded on each of their recent sessions."""
    day = panel.days - panel.days.min()
    quiet = (np.bincount(day, weights=~idle) == 0)[day]
    if not (quiet & ~weekends).any():
        return np.zeros(len(idle), bool)
    traded = ~idle & (panel.column("volume") > 0)
    sessions = pd.Series(panel.count_so_far(traded))
    at_last_miss = sessions.where((~traded & ~quiet & ~weekends) | panel.starts).ffill()
    active = (sessions - at_last_miss >= ACTIVE_BARS).to_numpy()
    return quiet & (np.bincount(day, weights=active) >= ACTIVE_SYMBOLS)[day]
