"""Reads the instants of a table's rows, and tells from their spacing which symbols are intraday."""

import re
from collections.abc import Callable
from dataclasses import dataclass, replace

import numpy as np
import pandas as pd
import pyarrow.compute as pc

from nextbar.data.files.date_spellings import looks_like_date
from nextbar.data.files.dates import Dates, read_dates, times_of_day
from nextbar.data.files.names import TIME_HEADERS, find_column, key
from nextbar.data.files.settings import Settings
from nextbar.data.files.table import Body, Layout, Row, distinct, matches, quoted
from nextbar.data.intraday import FEWEST_DAILY, LONGEST_BAR
from nextbar.data.trading_hours import DAY, MINUTE, nanoseconds
from nextbar.errors import InputError, counted
from nextbar.study.timeline import SESSION, SESSION_CLOSE

# Two bars a session make half of the steps short, and a daily file's stray rows far fewer.
_SHORT_SHARE, _FEWEST_SHORT = 1 / 3, 2
_Gather = Callable[[np.ndarray], np.ndarray]  # from a value for each row of the table to one for each bar


@dataclass(frozen=True)
class TimeColumns:
    """The columns, besides the date, that say when a bar was."""

    time: int | None = None
    sessions: tuple[int, ...] = ()  # `session` and `session_close`, in bars that nextbar has read before

    @property
    def all(self) -> list[int]:
        return [*self.sessions, *([] if self.time is None else [self.time])]


@dataclass(frozen=True)
class Stamps:
    """A value for each bar of a table."""

    instants: np.ndarray  # in UTC
    offsets: np.ndarray  # the minutes by which each was written ahead of UTC
    intraday: frozenset[int]  # the codes of the symbols that this table shows to be intraday
    lacks_zone: bool = False  # some have no zone, and none was stated, so they were taken as UTC
    sessions: tuple[np.ndarray, ...] = ()  # as in `TimeColumns`. The instants are then the bars' closes.


def find_time_columns(layout: Layout, first_row: Row, settings: Settings) -> TimeColumns:
    header, unused = layout.header, [column for column in range(len(layout.header)) if column not in layout.used]
    if SESSION in header and SESSION_CLOSE in header:
        return TimeColumns(sessions=(header.index(SESSION), header.index(SESSION_CLOSE)))
    if "time" in settings.columns:
        name = str(settings.columns["time"])
        return TimeColumns(find_column(name, header, "to read as time", "--column (`columns`)") if name else None)
    named = [column for column in unused if key(header[column]) in TIME_HEADERS]
    beside = layout.date + 1
    is_clock = beside in unused and re.fullmatch(r"\d\d?:\d\d(:\d\d)?", "".join(first_row[beside : beside + 1]))
    return TimeColumns(named[0] if named else beside if is_clock else None)


def read_stamps(
    body: Body,
    dates: Dates,
    columns: TimeColumns,
    gather: _Gather,
    codes: np.ndarray,
    settings: Settings,
    notes: list[str],
) -> Stamps | None:
    """The stamps of a table's bars, or None if they are plainly daily or longer."""
    if columns.sessions:
        return _closing_instants(body, dates, columns, gather, codes, settings)
    if columns.time is not None and not dates.has_times and _may_be_intraday(codes, nanoseconds(gather(dates.days))):
        dates = _with_times(body, dates, columns.time, gather, settings)
    if dates.times is None or dates.offsets is None:
        return None
    written, offsets = nanoseconds(gather(dates.days)) + gather(dates.times), gather(dates.offsets)
    has_no_zone, offsets = np.isnan(offsets), np.nan_to_num(offsets).astype(np.int16)
    instants = written - offsets.astype(np.int64) * MINUTE
    intraday = intraday_symbols(codes, instants)
    if not intraday and len(pd.unique(written // DAY)) >= FEWEST_DAILY:
        return None
    if (zone := settings.clock.bar_timezone) and has_no_zone.any():
        instants[has_no_zone] = _in_utc(written[has_no_zone], codes[has_no_zone], zone, notes)
    return Stamps(instants, offsets, intraday, bool(has_no_zone.any()) and not zone)


def intraday_symbols(codes: np.ndarray, instants: np.ndarray) -> frozenset[int]:
    """The codes of the symbols whose bars often follow one another within 12 hours."""
    steps, changes = np.diff(instants), np.diff(codes)
    if ((changes < 0) | ((changes == 0) & (steps < 0))).any():
        order = np.lexsort((instants, codes))
        steps, codes = np.diff(instants[order]), codes[order]
    is_step = (np.diff(codes) == 0) & (steps > 0)
    every, short = (np.bincount(codes[1:], rows) for rows in (is_step, is_step & (steps <= LONGEST_BAR)))
    return frozenset(np.flatnonzero(short >= np.maximum(_SHORT_SHARE * every, _FEWEST_SHORT)).tolist())


def _may_be_intraday(codes: np.ndarray, days: np.ndarray) -> bool:
    """A daily file may have a column of times too, such as those of the last trade or of the download."""
    symbol_days = len(pd.unique((codes.astype(np.int64) << 20) + days // DAY))
    return len(pd.unique(days)) < FEWEST_DAILY or symbol_days <= (1 - _SHORT_SHARE) * len(days)


def _with_times(body: Body, dates: Dates, column: int, gather: _Gather, settings: Settings) -> Dates:
    """The dates with the times of another column: 09:30, 9:30 PM, 0930, 93000, or whole stamps."""
    codes, cells = distinct(body.text(column))
    first = next(filter(None, cells[:3].to_pylist()), "")
    if looks_like_date(first, settings.date_format, True):
        whole = read_dates(body.columns[column], settings)
        # A spreadsheet gives a bare time the date 1899-12-30 or 1900-01-01.
        if (whole.days > np.datetime64("1900-01-02")).any():
            return _if_mostly_read(whole, ~np.isnat(whole.days), body, column, gather, settings) or dates
    digits = pc.extract_regex(cells, r"^(?P<digits>\d{1,6})(?:\.0+)?$").flatten()[0]
    width = 6 if (pc.max(pc.utf8_length(digits)).as_py() or 0) > 4 else 4
    with_colons = pc.replace_substring_regex(pc.utf8_lpad(digits, width, "0"), r"(\d\d)(\d\d)(\d\d)?", r"\1:\2:\3")
    cells = pc.coalesce(pc.utf8_rtrim(with_colons, ":"), cells)
    times, offsets = times_of_day(pc.binary_join_element_wise("", cells, " "))
    is_read = matches(cells, r"\d:\d\d") & (times >= 0)
    timed = replace(dates, times=times[codes], offsets=offsets[codes])
    return _if_mostly_read(timed, is_read[codes], body, column, gather, settings) or dates


def _if_mostly_read(
    dates: Dates, is_read: np.ndarray, body: Body, column: int, gather: _Gather, settings: Settings
) -> Dates | None:
    """None for a column that only has the name of a time. A few cells that are not times are an error."""
    rows = gather(np.arange(len(is_read)))
    if is_read[rows].all():
        return dates
    if is_read[rows].mean() < 0.5 and "time" not in settings.columns:
        return None
    row = int(rows[~is_read[rows]].min())
    raise InputError(
        f"{body.place(row)}: {quoted(body.columns[column][row].as_py())} is not a time. Write it as 09:30."
    )


def _in_utc(written: np.ndarray, codes: np.ndarray, zone: str, notes: list[str]) -> np.ndarray:
    """Local times as instants. An hour that comes twice is told apart by the order of the rows."""
    local = pd.DatetimeIndex(written.view("M8[ns]"))
    instants = local.tz_localize(zone, ambiguous=np.ones(len(local), bool), nonexistent="NaT")
    if instants.hasnans:
        raise InputError(
            f"{local[instants.isna()][0]} did not exist in {zone}, whose clocks went forward then. The stamps are in "
            "another zone: correct --bar-timezone (`bar_timezone`)."
        )
    earlier = nanoseconds(instants.tz_convert(None).to_numpy()).copy()
    twice = np.flatnonzero(local.tz_localize(zone, ambiguous="NaT").isna())
    if len(twice):
        twice = twice if (np.diff(written) > 0).sum() >= (np.diff(written) < 0).sum() else twice[::-1]
        nights = [codes[twice], written[twice] // DAY]
        so_far = pd.Series(written[twice] // 10**9).groupby(nights).cummax().groupby(nights).shift()
        again = twice[(written[twice] // 10**9 <= so_far).to_numpy()]
        later = local[again].tz_localize(zone, ambiguous=np.zeros(len(again), bool))
        earlier[again] = nanoseconds(later.tz_convert(None).to_numpy())
        notes.append(
            f"placed {counted(len(twice), 'bar')} by the order of the rows, in the hour that comes twice when the "
            f"clocks of {zone} go back."
        )
    return earlier


def _closing_instants(
    body: Body, dates: Dates, columns: TimeColumns, gather: _Gather, codes: np.ndarray, settings: Settings
) -> Stamps:
    own_format = replace(settings, date_format=None)
    sessions, closes = (read_dates(body.columns[column], own_format) for column in columns.sessions)
    if (lacking := gather(np.isnat(sessions.days) | np.isnat(closes.days))).any():
        row = int(gather(np.arange(len(dates.days)))[lacking][0])
        raise InputError(f"{body.place(row)} has no `{SESSION}` or `{SESSION_CLOSE}`. Read all the bars in one way.")
    both = (nanoseconds(gather(sessions.days)), gather(closes.instants))
    symbols = frozenset(np.flatnonzero(np.bincount(codes)).tolist())
    return Stamps(gather(dates.instants), np.zeros(len(codes), np.int16), symbols, sessions=both)
