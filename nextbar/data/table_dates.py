"""Warns where a side table's dates show that its values count before they can have been known."""

import numpy as np
import pandas as pd

from nextbar.data.market import MarketData
from nextbar.data.remarks import Remarks
from nextbar.data.tables import SideTable
from nextbar.errors import counted
from nextbar.study.timeline import MONTH, Timeline, session_dates

_NEARLY_ALL = 0.9
_PERIODS = {1: "month", 3: "quarter", 6: "half-year", 12: "year"}  # by their length in months
_SOONEST_REPORT = 5  # trading days from a quarter's end. The earliest companies report after about two weeks.
_NEAR_MONTH_END = np.timedelta64(7, "D")  # A fiscal year of 52 or 53 weeks ends within a week of a month's end.


def look_ahead_remarks(data: MarketData) -> Remarks:
    """A warning for each such table. The verdict repeats it, since the audit takes a table's dates on trust."""
    tables = [table for table in data.tables if table.dated_by and len(table.rows)]
    if not tables:
        return Remarks()
    bar_dates = np.sort(session_dates(data.bars).unique()).astype("datetime64[D]")
    found = (
        _published_at_period_end(table)
        if table.settings.known
        else _inside_its_period(table, bar_dates) or _too_soon_after_a_quarter(table, data.timeline)
        for table in tables
    )
    warnings = tuple(filter(None, found))
    return Remarks(warnings, assumptions=warnings)


def _published_at_period_end(table: SideTable) -> str | None:
    published = table.rows["published"].to_numpy("datetime64[D]")
    if "date" in table.rows:
        at_the_end = (published == table.rows["date"].to_numpy("datetime64[D]")) & _near_a_months_end(published)
    else:
        at_the_end = published == MONTH.keys(published)
    if at_the_end.mean() < _NEARLY_ALL:
        return None
    return (
        f"The table {table.name} may look ahead: by {table.settings.known}, "
        f"{'every' if at_the_end.all() else 'nearly every'} row is published on its period's last day, and figures "
        "come out weeks later. Give the real dates under `known`, or a `lag` that covers the delay."
    )


def _inside_its_period(table: SideTable, bar_dates: np.ndarray) -> str | None:
    """For rows that are dated by the first day of their month or quarter, as FRED's are."""
    days = np.unique(table.rows["date"].to_numpy("datetime64[D]"))
    months = days.astype("datetime64[M]")
    if (days != months).any() or not (length := _months_in_a_period(table)):
        return None
    following = (months + length).astype("datetime64[D]")
    # The bars after each row's date and within its period. A row counts from the `lag`-th bar after its date.
    inside = int((bar_dates.searchsorted(following) - bar_dates.searchsorted(days, "right")).max())
    if table.lag > inside:
        return None
    period = _PERIODS[length]
    return (
        f"The table {table.name} may look ahead: its rows are dated by a {period}'s first day, and with "
        f"`lag: {table.lag}` they reach bars inside that {period}. Give a `lag` of {inside + 1} plus the delay of "
        "publication or, if values are known on their dates, name that column under `known`."
    )


def _too_soon_after_a_quarter(table: SideTable, timeline: Timeline) -> str | None:
    """For companies' figures that are dated by the last day of their quarter or year."""
    if "symbol" not in table.rows or table.lag * max(timeline.trading_days, 1) > _SOONEST_REPORT:
        return None
    at_the_end = _near_a_months_end(table.rows["date"].to_numpy("datetime64[D]"))
    if at_the_end.mean() < _NEARLY_ALL or (length := _months_in_a_period(table)) < 3:
        return None
    return (
        f"The table {table.name} may look ahead: its rows are dated by a {_PERIODS[length]}'s end and count "
        f"{counted(table.lag, 'bar')} later, but companies report weeks later. Give the dates of publication under "
        "`known`, or a `lag` that covers the delay."
    )


def _near_a_months_end(days: np.ndarray) -> np.ndarray:
    return (days - _NEAR_MONTH_END).astype("datetime64[M]") != (days + _NEAR_MONTH_END).astype("datetime64[M]")


def _months_in_a_period(table: SideTable) -> int:
    """The usual step between a symbol's rows, in months. 0 unless it is one of `_PERIODS`."""
    rows = table.rows.sort_values("date")
    dates = rows.groupby("symbol")["date"] if "symbol" in rows else rows["date"]
    step = dates.diff().median()
    months = 0 if pd.isna(step) else round(step / MONTH.length)
    return months if months in _PERIODS else 0
