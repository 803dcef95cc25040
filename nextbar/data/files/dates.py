"""Parses a column of dates (text, timestamps, Unix times or spreadsheet serial numbers) into days and times."""

import re
from collections.abc import Callable
from dataclasses import dataclass, field, replace
from datetime import timedelta
from itertools import islice

import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.compute as pc

from nextbar.data.files.date_spellings import (
    TIMESTAMP,
    YEARS,
    YYYYMMDD,
    looks_like_date,
    month_end,
    parse_as,
    parse_days,
)
from nextbar.data.files.numbers import looks_like_number
from nextbar.data.files.settings import Settings
from nextbar.data.files.table import Body, Row, as_mask, distinct, matches, quoted
from nextbar.data.trading_hours import DAY, HOUR, MINUTE, nanoseconds
from nextbar.errors import InputError, counted, some

# Midnight in Auckland, the first large market to start a day, is 11:00 UTC in summer.
_LATE_HOUR = 11
_EVENING_HOUR = 18
_SERIALS = (10_000, 80_000)  # spreadsheet serial numbers from 1927 to 2119
_WEEKDAY_SHARE = 0.1  # Sundays must outnumber Fridays, or the reverse, by this share of a symbol's late stamps.
_PERIOD_LABEL = re.compile(r"(?i)(FY ?)?(19|20)\d\d|FY.*|.*(Q[1-4]|H[12]).*")
_A_MINUTE = timedelta(minutes=1)
_Mask = np.ndarray | bool


# LATE: at this time of day the exchange may already be on the next date. MAYBE_LATE: only if the time is in UTC.
LATE, MAYBE_LATE = 2, 1


@dataclass(frozen=True)
class Dates:
    days: np.ndarray  # datetime64[ns] at midnight, NaT where there is no date
    late: np.ndarray  # LATE, MAYBE_LATE or 0
    notes: list[str] = field(default_factory=list)
    zone: str | None = None  # such as Asia/Tokyo, if the timestamps name one
    times: np.ndarray | None = None  # nanoseconds since midnight, as written. None for a column of plain dates.
    offsets: np.ndarray | None = None  # of the times, in minutes ahead of UTC. NaN for a time with no zone.

    @property
    def has_times(self) -> bool:
        return self.times is not None and bool(self.times.any())

    @property
    def instants(self) -> np.ndarray:
        """In nanoseconds. A time with no zone is taken as UTC."""
        if self.times is None or self.offsets is None:
            return nanoseconds(self.days)
        return nanoseconds(self.days) + self.times - np.nan_to_num(self.offsets).astype(np.int64) * MINUTE


def read_dates(column: pa.ChunkedArray, settings: Settings) -> Dates:
    """Parses a column of dates or timestamps. Each row keeps the date that is written, whatever its UTC offset."""
    codes, cells = distinct(column)
    if pa.types.is_timestamp(cells.type) or pa.types.is_date(cells.type):
        dates = _from_times(pd.DatetimeIndex(cells.to_pandas(date_as_object=False)))
    else:
        # Whole numbers, so that none is written with an exponent. A serial number's fraction is its time of day.
        if pa.types.is_floating(cells.type) and not _SERIALS[0] <= (pc.max(cells).as_py() or 0) < _SERIALS[1]:
            cells = pc.if_else(pc.is_finite(cells), cells, None).cast(pa.int64(), safe=False)
        dates = _from_text(pc.utf8_trim(cells.cast(pa.string()).fill_null(""), " \t\u00a0\"'"), settings)
    by_row = replace(dates, days=dates.days[codes], late=dates.late[codes], times=None, offsets=None)
    if settings.reads != "bars" or dates.times is None or dates.offsets is None:
        return by_row
    times = np.where(np.isnat(dates.days), 0, dates.times)
    by_row.days[(times < 0)[codes]] = np.datetime64("NaT", "ns")
    return replace(by_row, times=times[codes], offsets=dates.offsets[codes])


def _next_day_rows(days: np.ndarray, is_late: np.ndarray, symbols: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Two masks of the `is_late` rows: those that belong to the next day, and those whose weekdays cannot tell.

    16:00 UTC is both midnight in Hong Kong and an afternoon in Europe. Only the first falls on Sundays, not Fridays.
    """
    weekday = pd.DatetimeIndex(days[is_late]).day_of_week.to_numpy()
    stamps, fridays, sundays = (
        np.bincount(symbols[is_late][which], minlength=symbols.max() + 1)
        for which in (slice(None), weekday == 4, weekday == 6)
    )
    is_clear = np.abs(sundays - fridays) > _WEEKDAY_SHARE * stamps
    return is_late & (is_clear & (sundays > fridays))[symbols], is_late & ~is_clear[symbols]


def _lateness(hours: np.ndarray, minutes: np.ndarray, is_western: _Mask, is_naive: _Mask) -> np.ndarray:
    # With no offset, an afternoon may be the close in Riyadh or Cairo, and 23:59 the end of their day.
    evening = is_naive & (hours >= _EVENING_HOUR) & (minutes % 30 == 0)
    return np.select([hours < _LATE_HOUR, is_western | evening, is_naive], [0, LATE, MAYBE_LATE]).astype(np.int8)


def _midnights(times: np.ndarray) -> np.ndarray:
    days = times.astype("datetime64[D]")
    in_range = (days >= np.datetime64(f"{YEARS.start}-01-01")) & (days < np.datetime64(f"{YEARS.stop}-01-01"))
    return np.where(in_range, days, np.datetime64("NaT", "D")).astype("datetime64[ns]")


def _from_times(times: pd.DatetimeIndex) -> Dates:
    local = times.tz_localize(None)
    days = _midnights(local.to_numpy())
    is_western = times.tz is not None and local <= times.tz_convert(None)
    lateness = _lateness(local.hour.to_numpy(), local.minute.to_numpy(), is_western, times.tz is None)
    zone = str(times.tz) if "/" in str(times.tz) and not str(times.tz).startswith("Etc/") else None
    offsets = np.full(len(days), np.nan) if times.tz is None else (local - times.tz_convert(None)).total_seconds() / 60
    since_midnight = (local - local.normalize()).to_numpy("m8[ns]").view(np.int64)
    return Dates(days, lateness, zone=zone, times=since_midnight, offsets=np.asarray(offsets, np.float32))


def _from_text(cells: pa.Array, settings: Settings) -> Dates:
    if (iso_days := _parse_iso(cells, settings)) is not None:
        return Dates(_midnights(iso_days), np.zeros(len(iso_days), np.int8))
    if not settings.date_format and (stamps := _parse_iso_stamps(cells)) is not None:
        return _from_times(stamps)
    if not settings.date_format and (months := _from_months(cells)):
        return months
    # 1.71029E+12 is not accepted: a spreadsheet has rounded its day away.
    is_numeric = matches(cells, r"^-?\d{1,19}([.,]\d*|\.\d{9,}[eE]\+?\d\d?)?$")
    is_numeric &= ~matches(cells, r"^0\d")  # 050109 is a date of six digits, not a serial number.
    is_compact = matches(cells, rf"^{YYYYMMDD}(\d{{4}}|\d{{6}}|\.0+| \d{{6}})?$")
    compact_times = None
    if not settings.date_format:
        if is_compact.sum() * 2 > is_numeric.sum():
            compact_times = pc.replace_substring_regex(cells, r"^(\d{8}) ?(\d\d)(\d\d)(\d\d)?$", r"\1 \2:\3:\4")
            cells = pc.if_else(is_compact, pc.utf8_slice_codeunits(cells, 0, 8), cells)
        elif is_numeric.sum() * 2 > matches(cells, r"\d").sum():
            numbers = pc.replace_substring(pc.if_else(is_numeric, cells, None), ",", ".").cast(pa.float64())
            return _from_numbers(numbers.to_numpy(zero_copy_only=False))

    parts = pc.extract_regex(cells, TIMESTAMP)
    day, hour, minute, _, half, zone = parts.flatten()
    times, offsets = _times_in(parts) if compact_times is None else times_of_day(pc.utf8_rtrim(compact_times, ":"))
    codes, spellings = distinct(pa.chunked_array([day.fill_null("")]))
    distinct_days, notes = _calendar_days(spellings, settings)
    days = _midnights(distinct_days)[codes]
    if settings.date_format and re.search("%[HIMTXc]", settings.date_format):
        for position, cell in enumerate(cells.to_pylist()):
            if time := parse_as(cell, settings.date_format):
                days[position] = np.datetime64(time.date())
                times[position] = pd.Timestamp(time.replace(tzinfo=None)).as_unit("ns").value % DAY
                offsets[position] = offsets[position] if (ahead := time.utcoffset()) is None else ahead / _A_MINUTE

    hours, minutes = _hours(hour, half), _numbers(minute)
    is_western = matches(zone, r"^(Z|UTC|GMT)$|\+00(:?00)?$|-\d")
    is_naive = as_mask(pc.equal(zone, "")) & (not settings.date_format)
    return Dates(days, _lateness(hours, minutes, is_western, is_naive), notes, times=times, offsets=offsets)


def times_of_day(cells: pa.Array) -> tuple[np.ndarray, np.ndarray]:
    """The `times` and `offsets` of `Dates`, for stamps as text. A time that no clock shows, such as 25:70, is -1."""
    return _times_in(pc.extract_regex(cells, TIMESTAMP))


def _times_in(parts: pa.StructArray) -> tuple[np.ndarray, np.ndarray]:
    _, hour, minute, second, half, zone = parts.flatten()
    minutes, seconds = _numbers(minute), _numbers(pc.replace_substring(second, ",", "."))
    times = (_hours(hour, half) * HOUR + minutes * MINUTE + np.round(seconds * 1e9)).astype(np.int64)
    codes, zones = distinct(pa.chunked_array([zone.fill_null("")]))
    offsets = np.array([_offset(text) for text in zones.to_pylist()], np.float32)[codes]
    return np.where((times > DAY) | (minutes >= 60) | (seconds > 60), -1, times), offsets


def _offset(zone: str) -> float:
    """Minutes ahead of UTC. Letters such as EST or IST say too little: they are used all year, or in several places."""
    if found := re.search(r"([-+])(\d\d?):?(\d\d)?$", zone):
        return int(f"{found[1]}1") * (60 * int(found[2]) + int(found[3] or 0))
    return 0 if zone.strip() in ("Z", "UTC", "GMT") else np.nan


def _numbers(part: pa.Array) -> np.ndarray:
    return pc.if_else(pc.equal(part, ""), None, part).cast(pa.float64()).fill_null(0).to_numpy()


def _hours(hour: pa.Array, half: pa.Array) -> np.ndarray:
    hours, is_afternoon = _numbers(hour), as_mask(pc.equal(pc.utf8_lower(half), "pm"))
    return np.where(as_mask(pc.not_equal(half, "")), hours % 12 + 12 * is_afternoon, hours)


def _parse_iso_stamps(cells: pa.Array) -> pd.DatetimeIndex | None:
    """The fast path for a column of nothing but YYYY-MM-DD HH:MM:SS with no zone. None for any other column."""
    try:
        return pd.DatetimeIndex(cells.cast(pa.timestamp("us")).to_numpy(zero_copy_only=False))
    except pa.ArrowInvalid:
        return None


def _from_months(cells: pa.Array) -> Dates | None:
    """Dates a column of years and months by each month's last day. None for any other column."""
    texts = cells.filter(matches(cells, r"^\d|^\S+[-/ ]\d{4}$"))
    if not len(texts) or not month_end(texts[0].as_py()):
        return None
    ends = [month_end(text) for text in texts.to_pylist()]
    months = np.unique(np.array(list(filter(None, ends)), "datetime64[M]"))
    # 200102 may also be 2 January 2020. Days would pass the 12th, and the first of each month would be a year apart.
    if matches(texts, r"^\d{6}").all() and (None in ends or (len(months) > 1 and np.diff(months).min() >= 12)):
        return None
    if 2 * ends.count(None) > len(ends):
        return None
    days = np.array([month_end(text) for text in cells.to_pylist()], "datetime64[ns]")
    note = f"the dates name months, and each was read as its last day: {texts[0]} as {ends[0]}."
    return Dates(days, np.zeros(len(days), np.int8), [note])


def _parse_iso(cells: pa.Array, settings: Settings) -> np.ndarray | None:
    """The fast path for a column of nothing but YYYY-MM-DD. None for any other column."""
    try:
        return None if settings.date_format else cells.cast(pa.date32()).to_numpy(zero_copy_only=False)
    except pa.ArrowInvalid:
        return None


def _calendar_days(cells: pa.Array, settings: Settings) -> tuple[np.ndarray, list[str]]:
    if (iso_days := _parse_iso(cells, settings)) is not None:
        return iso_days, []
    texts = cells.to_pylist()
    formatted_times = [parse_as(text, settings.date_format) if settings.date_format else None for text in texts]
    inferred_days, notes = parse_days(
        [text if not time else "" for text, time in zip(texts, formatted_times, strict=True)], settings
    )
    days = [time.date() if time else day for time, day in zip(formatted_times, inferred_days, strict=True)]
    return pa.array(days, pa.date32()).to_numpy(zero_copy_only=False), notes


def _from_numbers(numbers: np.ndarray) -> Dates:
    """Parses spreadsheet serial numbers, or Unix times in any unit from seconds to nanoseconds."""
    size = np.abs(numbers)
    largest = np.nanmax(size)
    if largest < 1e8:
        serials = np.where((numbers >= _SERIALS[0]) & (numbers < _SERIALS[1]), np.floor(numbers), np.nan)
        dates = _from_times(pd.to_datetime(serials, unit="D", origin="1899-12-30"))
        first_dated = np.flatnonzero(~np.isnat(dates.days))[:1]
        notes = [
            f"the dates are spreadsheet serial numbers: {serials[row]:.0f} was read as {str(dates.days[row])[:10]}."
            for row in first_dated
        ]
        # A serial number holds its time to about a microsecond.
        seconds = np.round(np.nan_to_num(numbers - serials) * 86_400)
        return replace(dates, notes=notes, times=seconds.astype(np.int64) * 10**9)
    per_second = np.full(len(numbers), 1000.0 ** np.searchsorted([1e11, 1e14, 1e17], largest))
    if 1e14 < largest < 1e17:  # Binance changed from milliseconds to microseconds in 2025.
        per_second[(size > 1e12) & (size < 4e12)] = 1000.0
    return _from_times(pd.to_datetime(np.floor(numbers / per_second), unit="s", utc=True, errors="coerce"))


def exchange_days(
    days: np.ndarray, late: np.ndarray, codes: np.ndarray, symbols: list[str], notes: list[str]
) -> np.ndarray:
    """Moves late timestamps to the next day, for symbols whose late stamps fall on Sundays instead of Fridays."""
    if not late.any():
        return days

    def named(rows: np.ndarray) -> str:
        return some(symbols[code] for code in np.unique(codes[rows]))

    is_moved, is_unsure = _next_day_rows(days, late == LATE, codes)
    is_unsure |= _next_day_rows(days, late == MAYBE_LATE, codes)[0]
    if is_moved.any():
        notes.append(
            f"dated {counted(is_moved.sum(), 'bar')} of {named(is_moved)} one day after their stamps, which fall "
            "from Sunday to Thursday, when the exchange's next day begins. If that is wrong, write plain dates instead."
        )
    if is_unsure.any():
        notes.append(
            f"the bars of {named(is_unsure)} are stamped late in the day, and keep the date of the stamp. "
            "If the exchange is by then on the next day, write plain dates instead."
        )
    return days + is_moved * np.timedelta64(1, "D")


def not_a_date(body: Body, column: int, row: int, lack: str, settings: Settings) -> InputError:
    """The error for a cell that is not a date. `lack` describes an empty one, as in "a price but no date"."""
    cell = body.columns[column][row].as_py()
    if cell is None:
        return InputError(f"{body.place(row)} has {lack}. Fill in the date or remove the row.")
    if _PERIOD_LABEL.fullmatch(str(cell)):
        return InputError(
            f"{body.place(row)}: {quoted(cell)} is not a date. It names a period, but not the day on which the period "
            "ends. Add a column of those days. " + settings.remedy("columns", "date=HEADER")
        )
    form = f" in the form {settings.date_format!r}" if settings.date_format else ""
    example = "'%y%m%d' or '%d%m%y'" if re.fullmatch(r"\d{6}", str(cell)) else "'%d/%m/%Y' or the like"
    return InputError(
        f"{body.place(row)}: {quoted(cell)} is not a date{form}. Correct it, or state how dates are written. "
        + settings.remedy("date_format", example)
    )


def is_dated(row: Row, settings: Settings) -> bool:
    """Whether a row has a date and, beside it, a number."""
    date = date_cell(row, settings)
    return date is not None and any(looks_like_number(cell) for column, cell in enumerate(row) if column != date)


def date_cell(row: Row, settings: Settings) -> int | None:
    # A number such as 20240313 counts as a date only in the first column: elsewhere it may be a volume.
    days = (column for column, cell in enumerate(row) if looks_like_date(cell, settings.date_format, column == 0))
    return next(days, 0 if row and month_end(row[0].strip()) else None)


def date_columns(rows: list[Row], settings: Settings) -> list[int]:
    """The columns whose first cells are mostly dates."""
    # A number of eight digits may be 20240313, but a longer one is as likely to be a company's value as a time.
    return columns_of(rows, lambda cell: looks_like_date(cell, settings.date_format, bare_numbers=len(cell) == 8))


def columns_of(rows: list[Row], fits: Callable[[str], object]) -> list[int]:
    """The columns in which most of the first cells that have a digit pass the test `fits`."""
    columns = [
        list(islice((cell for cell in cells_below if any(map(str.isdigit, cell))), 5))
        for cells_below in zip(*rows, strict=True)
    ]
    return [column for column, cells in enumerate(columns) if 2 * len(list(filter(fits, cells))) > len(cells)]
