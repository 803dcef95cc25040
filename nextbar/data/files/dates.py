"""A column of dates, times or Unix times as the exchange's dates."""

import re
from contextlib import suppress
from dataclasses import dataclass, field, replace

import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.compute as pc

from nextbar.data.files.days import COMPACT, STAMP, YEARS, read_days, stated_time
from nextbar.data.files.settings import Settings
from nextbar.data.files.table import distinct, flags

DAY = np.timedelta64(1, "D")
# Stamped so late in the day that the exchange may be on the next one, or so late only if the stamp is in UTC.
LATE, MAYBE_LATE = 2, 1

# Midnight in Auckland, the first large market to start a day, is 11:00 UTC in summer.
_LATE_HOUR = 11
_EVENING_HOUR = 18
_SERIALS = (10_000, 80_000)
_WEEKDAY_SHARE = 0.1


@dataclass(frozen=True)
class Dates:
    days: np.ndarray  # datetime64[ns] at midnight, NaT where there is no date
    late: np.ndarray  # LATE, MAYBE_LATE or 0
    notes: list[str] = field(default_factory=list)
    zone: str | None = None


def read_dates(column: pa.ChunkedArray, settings: Settings) -> Dates:
    codes, cells = distinct(column)
    if pa.types.is_timestamp(cells.type) or pa.types.is_date(cells.type):
        dates = _from_times(pd.DatetimeIndex(cells.to_pandas(date_as_object=False)))
    else:
        if pa.types.is_floating(cells.type):  # Whole numbers, so that none is written with an exponent.
            cells = pc.if_else(pc.is_finite(cells), cells, None).cast(pa.int64(), safe=False)
        dates = _from_text(pc.utf8_trim(cells.cast(pa.string()).fill_null(""), " \t\u00a0\"'"), settings)
    return replace(dates, days=dates.days[codes], late=dates.late[codes])


def weekday_signs(days: np.ndarray, chosen: np.ndarray, symbols: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """The chosen rows that seem to belong to the next day, and those for which their symbol's weekdays cannot tell.

    16:00 UTC is both midnight in Hong Kong and an afternoon in Europe. Only the first falls on Sundays and never
    on Fridays.
    """
    weekday = pd.DatetimeIndex(days[chosen]).day_of_week.to_numpy()
    stamps, fridays, sundays = (
        np.bincount(symbols[chosen][which], minlength=symbols.max() + 1)
        for which in (slice(None), weekday == 4, weekday == 6)
    )
    clear = np.abs(sundays - fridays) > _WEEKDAY_SHARE * stamps
    return chosen & (clear & (sundays > fridays))[symbols], chosen & ~clear[symbols]


def _lateness(
    hours: np.ndarray, minutes: np.ndarray, western: np.ndarray | bool, naive: np.ndarray | bool
) -> np.ndarray:
    # With no offset, an afternoon may be the close in Riyadh or Cairo, and 23:59 the end of their day.
    evening = naive & (hours >= _EVENING_HOUR) & (minutes % 30 == 0)
    return np.select([hours < _LATE_HOUR, western | evening, naive], [0, LATE, MAYBE_LATE]).astype(np.int8)


def _midnights(times: np.ndarray) -> np.ndarray:
    days = times.astype("datetime64[D]")
    known = (days >= np.datetime64(f"{YEARS.start}-01-01")) & (days < np.datetime64(f"{YEARS.stop}-01-01"))
    return np.where(known, days, np.datetime64("NaT", "D")).astype("datetime64[ns]")


def _from_times(times: pd.DatetimeIndex) -> Dates:
    local = times.tz_localize(None)
    days = _midnights(local.to_numpy())
    western = times.tz is not None and local <= times.tz_convert(None)
    late = _lateness(local.hour.to_numpy(), local.minute.to_numpy(), western, times.tz is None)
    zone = str(times.tz)
    return Dates(days, late, zone=zone if "/" in zone and not zone.startswith("Etc/") else None)


def _from_text(cells: pa.Array, settings: Settings) -> Dates:
    if (plain := _iso_days(cells, settings)) is not None:
        return Dates(_midnights(plain), np.zeros(len(plain), np.int8))
    # 1.71029E+12 is not accepted: a spreadsheet has rounded its day away.
    numeric = flags(pc.match_substring_regex(cells, r"^-?\d{1,19}([.,]\d*|\.\d{9,}[eE]\+?\d\d?)?$"))
    numeric &= ~flags(pc.match_substring_regex(cells, r"^0\d"))  # 050109 is a date of six digits, not a serial number.
    compact = flags(pc.match_substring_regex(cells, rf"^{COMPACT}(\d{{4}}|\d{{6}}|\.0+| \d{{6}})?$"))
    if not settings.date_format:
        if compact.sum() * 2 > numeric.sum():
            cells = pc.if_else(compact, pc.utf8_slice_codeunits(cells, 0, 8), cells)
        elif numeric.sum() * 2 > flags(pc.match_substring_regex(cells, r"\d")).sum():
            numbers = pc.replace_substring(pc.if_else(numeric, cells, None), ",", ".").cast(pa.float64())
            return _from_numbers(numbers.to_numpy(zero_copy_only=False))

    day, hour, minute, half, zone = pc.extract_regex(cells, STAMP).flatten()
    codes, spelled = distinct(pa.chunked_array([day.fill_null("")]))
    known, notes = _calendar_days(spelled, settings)
    days = _midnights(known)[codes]
    if settings.date_format and re.search("%[HIMTXc]", settings.date_format):
        for at, cell in enumerate(cells.to_pylist()):
            if time := stated_time(cell, settings.date_format):
                days[at] = np.datetime64(time.date())

    hours, minutes = (
        pc.if_else(pc.equal(part, ""), None, part).cast(pa.int32()).fill_null(0).to_numpy() for part in (hour, minute)
    )
    twelve_hour = flags(pc.not_equal(half, ""))
    hours = np.where(twelve_hour, hours % 12 + 12 * flags(pc.equal(pc.utf8_lower(half), "pm")), hours)
    western = flags(pc.match_substring_regex(zone, r"^(Z|UTC|GMT)$|\+00(:?00)?$|-\d"))
    naive = flags(pc.equal(zone, "")) & (not settings.date_format)
    return Dates(days, _lateness(hours, minutes, western, naive), notes)


def _iso_days(cells: pa.Array, settings: Settings) -> np.ndarray | None:
    """Most files have these, and they need no judgement."""
    if not settings.date_format:
        with suppress(pa.ArrowInvalid):
            return cells.cast(pa.date32()).to_numpy(zero_copy_only=False)
    return None


def _calendar_days(cells: pa.Array, settings: Settings) -> tuple[np.ndarray, list[str]]:
    if (plain := _iso_days(cells, settings)) is not None:
        return plain, []
    texts = cells.to_pylist()
    stated = [stated_time(text, settings.date_format) if settings.date_format else None for text in texts]
    found, notes = read_days([text if not time else "" for text, time in zip(texts, stated, strict=True)], settings)
    days = [time.date() if time else day for time, day in zip(stated, found, strict=True)]
    return pa.array(days, pa.date32()).to_numpy(zero_copy_only=False), notes


def _from_numbers(numbers: np.ndarray) -> Dates:
    size = np.abs(numbers)
    largest = np.nanmax(size)
    if largest < 1e8:
        serials = np.where((numbers >= _SERIALS[0]) & (numbers < _SERIALS[1]), np.floor(numbers), np.nan)
        dates = _from_times(pd.to_datetime(serials, unit="D", origin="1899-12-30"))
        known = np.flatnonzero(~np.isnat(dates.days))[:1]
        notes = [
            f"the dates are spreadsheet serial numbers: {serials[at]:.0f} was read as {str(dates.days[at])[:10]}."
            for at in known
        ]
        return replace(dates, notes=notes)
    per_second = np.full(len(numbers), 1000.0 ** np.searchsorted([1e11, 1e14, 1e17], largest))
    if 1e14 < largest < 1e17:  # Binance changed from milliseconds to microseconds in 2025.
        per_second[(size > 1e12) & (size < 4e12)] = 1000.0
    return _from_times(pd.to_datetime(np.floor(numbers / per_second), unit="s", utc=True, errors="coerce"))
