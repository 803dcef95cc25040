"""Parses dates (text in many spellings, timestamps, Unix times, spreadsheet serial numbers) into trading days."""

import re
import unicodedata
from dataclasses import dataclass, field, replace
from datetime import date, datetime
from functools import lru_cache
from itertools import islice, pairwise
from statistics import median

import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.compute as pc

from nextbar.data.files.names import key
from nextbar.data.files.numbers import looks_like_number
from nextbar.data.files.settings import Settings
from nextbar.data.files.table import Body, Row, as_mask, distinct, matches, quoted
from nextbar.errors import InputError, counted, some

YEARS = range(1700, 2200)

# A date with an optional time and zone. Both Python's and Arrow's regex engines must accept it.
_TIMESTAMP = (
    r"^(?P<day>.*?)(?:(?:T|,? +|_)(?P<hour>\d{1,2}):(?P<minute>\d\d)(?::\d\d(?:[.,]\d+)?)?"
    r" ?(?P<half>[AaPp][Mm])? ?(?P<zone>(?:[A-Z]{1,4})? ?(?:[-+]\d\d?(?::?\d\d)?)?))?$"
)
_YYYYMMDD = r"(1[89]|2[01])\d\d(0[1-9]|1[0-2])(0[1-9]|[12]\d|3[01])"

_CACHE_SIZE = 1 << 15  # Parsed cells are cached, since the files of a folder share their dates.
_MONTH_NAMES = (
    "january januar janvier janv enero ene janeiro gennaio gen",
    "february februar février févr febrero fevereiro fev febbraio",
    "march märz mrz mars marzo março",
    "april avril abril aprile",
    "may mai mayo maio maggio",
    "june juni juin junio junho giugno",
    "july juli juillet juil julio julho luglio",
    "august août agosto",
    "september sept septembre septiembre setembro settembre",
    "october oktober octobre octubre outubro ottobre",
    "november novembre noviembre novembro",
    "december dezember décembre diciembre dezembro dicembre",
)
_MONTHS = {
    key(spelling): number
    for number, names in enumerate(_MONTH_NAMES, 1)
    for name in names.split()
    for spelling in (name, name[:3])
    if spelling != "jui"
}
_WEEKDAY = re.compile(r"^(mon|tue|wed|thu|fri|sat|sun)[a-z]*\.?,? ")
_PART = r"(\d{1,4}|[^\W\d_]{3,10})"
_THREE_PARTS = re.compile(rf"{_PART}([-/., 年년]*){_PART}([-/., 月월]*){_PART}[.日일]?")
_FORMATS = {"dmy": "%d/%m/%Y", "mdy": "%m/%d/%Y", "ymd": "%Y/%m/%d"}
# Midnight in Auckland, the first large market to start a day, is 11:00 UTC in summer.
_LATE_HOUR = 11
_EVENING_HOUR = 18
_SERIALS = (10_000, 80_000)  # spreadsheet serial numbers from 1927 to 2119
_WEEKDAY_SHARE = 0.1  # Sundays must outnumber Fridays, or the reverse, by this share of a symbol's late stamps.
_Mask = np.ndarray | bool


@lru_cache(_CACHE_SIZE)
def looks_like_date(cell: str, date_format: str | None, bare_numbers: bool) -> bool:
    """Whether a cell could be a date. 20240313 and Unix times count only if `bare_numbers` is true."""
    cell = cell.strip()
    if not 5 <= len(cell) <= 60:
        return False
    if date_format and _strptime(cell, date_format):
        return True
    if re.fullmatch(r"-?\d+([.,]\d*)?", cell):
        return bare_numbers and re.fullmatch(rf"({_YYYYMMDD}|-?\d{{9,19}})(\.0+)?", cell) is not None
    stamp = re.match(_TIMESTAMP, cell)
    return stamp is not None and bool(_possible_dates(stamp["day"]))


@lru_cache(_CACHE_SIZE)
def _strptime(cell: str, date_format: str) -> datetime | None:
    try:
        moment = datetime.strptime(cell, date_format)
    except ValueError:
        return None
    return moment if moment.year in YEARS else None


def _parse_days(cells: list[str], settings: Settings) -> tuple[list[date | None], list[str]]:
    """Parses distinct cells, given in the file's order. Returns each one's date (or None), and notes."""
    readings = [_possible_dates(cell) for cell in cells]
    kinds: dict[str, list[int]] = {}
    for at, cell in enumerate(cells):
        if readings[at]:
            kinds.setdefault(_spelling_kind(cell), []).append(at)
    days: list[date | None] = [None] * len(cells)
    notes = []
    for kind, members in kinds.items():
        if settings.date_format and kind != "year first":
            continue  # These do not fit `date_format`. Year-first dates, such as a workbook's, are always read.
        order = _day_month_order([cells[at] for at in members], [readings[at] for at in members], settings)
        for at in members:
            days[at] = readings[at].get(order)
        if not re.search(r"\d{4}", example := cells[members[0]]):
            notes.append(f"years have two digits: {example} was read as {days[members[0]]}.")
    _refuse_half_converted(kinds, cells, days)
    return days, notes


@lru_cache(_CACHE_SIZE)
def _spelling_kind(cell: str) -> str:
    if re.match(r"\d{4}", cell):
        return "year first"
    return "named month" if re.search(r"[^\W\d_]{3}", cell) else "numbers"


@lru_cache(_CACHE_SIZE)
def _possible_dates(cell: str) -> dict[str, date]:
    """Every date that a cell could mean, keyed by the order of its parts: "dmy", "mdy" or "ymd"."""
    text = _WEEKDAY.sub("", unicodedata.normalize("NFKC", cell).lower())
    text = re.sub(r"(?<=\d)(st|nd|rd|th)\b| de(?= )", "", text)
    if re.fullmatch(_YYYYMMDD, text):
        parts = [text[:4], text[4:6], text[6:]]
    elif found := _THREE_PARTS.fullmatch(text):
        parts = [found[1], found[3], found[5]]
        # Only a month's name can do without separators, as in 03JAN2023.
        if parts[1].isdigit() and not (found[2] and found[4]):
            return {}
        if "," in (found[2], found[4]) and all(map(str.isdigit, parts)):
            return {}
    else:
        return {}
    readings = {}
    for order in _FORMATS:
        year, month, day = (parts[order.index(letter)] for letter in "ymd")
        if not (year.isdigit() and len(year) in (2, 4) and day.isdigit() and len(day) <= 2):
            continue
        number = int(month) if month.isdigit() and len(month) <= 2 else _MONTHS.get(key(month), 0)
        full = int(year)
        if len(year) == 2:
            full += 2000 if 2000 + full <= date.today().year + 1 else 1900
        try:
            if full in YEARS:
                readings[order] = date(full, number, int(day))
        except ValueError:
            continue
    return readings


def _day_month_order(cells: list[str], readings: list[dict[str, date]], settings: Settings) -> str:
    """The order of day, month and year that fits all the cells. It is an error if none fits, or if two disagree."""
    fits = {order: sum(order in reading for reading in readings) for order in _FORMATS}
    orders = [order for order, count in fits.items() if count == len(readings)]
    if not orders:
        best = max(fits, key=lambda order: fits[order])
        odd = next(at for at, reading in enumerate(readings) if best not in reading)
        usual = next((at for at, reading in enumerate(readings) if not reading.keys() & readings[odd].keys()), 0)
        raise InputError(
            f"the dates {cells[usual]} and {cells[odd]} do not put day and month in the same order. "
            "Correct the dates, or export the file again."
        )
    if len(orders) == 1:
        return orders[0]
    if "ymd" in orders and len(readings) > 2 and settings.reads == "bars":
        # With two-digit years, taking the day for the year makes neighbouring bars a year apart.
        steps = {o: median(abs((b[o] - a[o]).days) for a, b in pairwise(readings)) for o in orders}
        orders = [order for order in orders if steps[order] < 360] or orders
    for cell, reading in zip(cells, readings, strict=True):
        meanings = {reading[order]: order for order in reversed(orders)}
        if len(meanings) > 1:
            choices = [(day, _strftime_format(cell, order)) for day, order in reversed(meanings.items())]
            raise InputError(
                f"{cell} could be {' or '.join(f'{day.day} {day:%B %Y}' for day, _ in choices)}, and no other date "
                "settles it. " + settings.remedy("date_format", " or ".join(f"'{form}'" for _, form in choices))
            )
    return orders[0]


def _strftime_format(cell: str, order: str) -> str:
    """The strftime format that reads a cell in this order."""
    letters = iter(order)

    def code(part: re.Match[str]) -> str:
        letter = next(letters, "d")
        return "%b" if part[0].isalpha() else "%Y" if len(part[0]) == 4 else f"%{letter}"

    return re.sub(r"\d+|[^\W\d_]+", code, cell)


def _refuse_half_converted(kinds: dict[str, list[int]], cells: list[str], days: list[date | None]) -> None:
    """Refuses dates damaged by a spreadsheet, which swaps day and month up to the 12th and leaves the rest as text."""
    converted, left = ([day for at in kinds.get(kind, []) if (day := days[at])] for kind in ("year first", "numbers"))
    if not left or not converted or any(day.day > 12 for day in converted) or any(day.day <= 12 for day in left):
        return
    months = {(day.year, day.month) for day in left}
    as_written = sum((day.year, day.month) in months for day in converted)
    if sum((day.year, day.day) in months for day in converted) >= as_written:
        raise InputError(
            f"dates past the 12th are text, like {cells[kinds['numbers'][0]]}, and the others are true dates, like "
            f"{converted[0]}: a spreadsheet has probably swapped their days and months. Use the original export."
        )


# LATE: at this time of day the exchange may already be on the next date. MAYBE_LATE: only if the time is in UTC.
LATE, MAYBE_LATE = 2, 1


@dataclass(frozen=True)
class Dates:
    days: np.ndarray  # datetime64[ns] at midnight, NaT where there is no date
    late: np.ndarray  # LATE, MAYBE_LATE or 0
    notes: list[str] = field(default_factory=list)
    zone: str | None = None  # such as Asia/Tokyo, if the timestamps name one


def read_dates(column: pa.ChunkedArray, settings: Settings) -> Dates:
    """Parses a column of dates or timestamps. Each row keeps the date that is written, whatever its UTC offset."""
    codes, cells = distinct(column)
    if pa.types.is_timestamp(cells.type) or pa.types.is_date(cells.type):
        dates = _from_times(pd.DatetimeIndex(cells.to_pandas(date_as_object=False)))
    else:
        if pa.types.is_floating(cells.type):  # Whole numbers, so that none is written with an exponent.
            cells = pc.if_else(pc.is_finite(cells), cells, None).cast(pa.int64(), safe=False)
        dates = _from_text(pc.utf8_trim(cells.cast(pa.string()).fill_null(""), " \t\u00a0\"'"), settings)
    return replace(dates, days=dates.days[codes], late=dates.late[codes])


def _next_day_rows(days: np.ndarray, chosen: np.ndarray, symbols: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Two masks of the `chosen` rows: those that belong to the next day, and those whose weekdays cannot tell.

    16:00 UTC is both midnight in Hong Kong and an afternoon in Europe. Only the first falls on Sundays, not Fridays.
    """
    weekday = pd.DatetimeIndex(days[chosen]).day_of_week.to_numpy()
    stamps, fridays, sundays = (
        np.bincount(symbols[chosen][which], minlength=symbols.max() + 1)
        for which in (slice(None), weekday == 4, weekday == 6)
    )
    clear = np.abs(sundays - fridays) > _WEEKDAY_SHARE * stamps
    return chosen & (clear & (sundays > fridays))[symbols], chosen & ~clear[symbols]


def _lateness(hours: np.ndarray, minutes: np.ndarray, western: _Mask, naive: _Mask) -> np.ndarray:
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
    if (plain := _parse_iso(cells, settings)) is not None:
        return Dates(_midnights(plain), np.zeros(len(plain), np.int8))
    # 1.71029E+12 is not accepted: a spreadsheet has rounded its day away.
    numeric = matches(cells, r"^-?\d{1,19}([.,]\d*|\.\d{9,}[eE]\+?\d\d?)?$")
    numeric &= ~matches(cells, r"^0\d")  # 050109 is a date of six digits, not a serial number.
    compact = matches(cells, rf"^{_YYYYMMDD}(\d{{4}}|\d{{6}}|\.0+| \d{{6}})?$")
    if not settings.date_format:
        if compact.sum() * 2 > numeric.sum():
            cells = pc.if_else(compact, pc.utf8_slice_codeunits(cells, 0, 8), cells)
        elif numeric.sum() * 2 > matches(cells, r"\d").sum():
            numbers = pc.replace_substring(pc.if_else(numeric, cells, None), ",", ".").cast(pa.float64())
            return _from_numbers(numbers.to_numpy(zero_copy_only=False))

    day, hour, minute, half, zone = pc.extract_regex(cells, _TIMESTAMP).flatten()
    codes, spelled = distinct(pa.chunked_array([day.fill_null("")]))
    known, notes = _calendar_days(spelled, settings)
    days = _midnights(known)[codes]
    if settings.date_format and re.search("%[HIMTXc]", settings.date_format):
        for at, cell in enumerate(cells.to_pylist()):
            if time := _strptime(cell, settings.date_format):
                days[at] = np.datetime64(time.date())

    hours, minutes = (
        pc.if_else(pc.equal(part, ""), None, part).cast(pa.int32()).fill_null(0).to_numpy() for part in (hour, minute)
    )
    twelve_hour = as_mask(pc.not_equal(half, ""))
    hours = np.where(twelve_hour, hours % 12 + 12 * as_mask(pc.equal(pc.utf8_lower(half), "pm")), hours)
    western = matches(zone, r"^(Z|UTC|GMT)$|\+00(:?00)?$|-\d")
    naive = as_mask(pc.equal(zone, "")) & (not settings.date_format)
    return Dates(days, _lateness(hours, minutes, western, naive), notes)


def _parse_iso(cells: pa.Array, settings: Settings) -> np.ndarray | None:
    """The fast path for a column of nothing but YYYY-MM-DD. None for any other column."""
    try:
        return None if settings.date_format else cells.cast(pa.date32()).to_numpy(zero_copy_only=False)
    except pa.ArrowInvalid:
        return None


def _calendar_days(cells: pa.Array, settings: Settings) -> tuple[np.ndarray, list[str]]:
    if (plain := _parse_iso(cells, settings)) is not None:
        return plain, []
    texts = cells.to_pylist()
    stated = [_strptime(text, settings.date_format) if settings.date_format else None for text in texts]
    found, notes = _parse_days([text if not time else "" for text, time in zip(texts, stated, strict=True)], settings)
    days = [time.date() if time else day for time, day in zip(stated, found, strict=True)]
    return pa.array(days, pa.date32()).to_numpy(zero_copy_only=False), notes


def _from_numbers(numbers: np.ndarray) -> Dates:
    """Parses spreadsheet serial numbers, or Unix times in any unit from seconds to nanoseconds."""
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


def exchange_days(
    days: np.ndarray, late: np.ndarray, codes: np.ndarray, symbols: list[str], notes: list[str]
) -> np.ndarray:
    """Moves late timestamps to the next day, for symbols whose late stamps fall on Sundays instead of Fridays."""
    if not late.any():
        return days

    def named(rows: np.ndarray) -> str:
        return some(symbols[at] for at in np.unique(codes[rows]))

    moved, unsure = _next_day_rows(days, late == LATE, codes)
    unsure |= _next_day_rows(days, late == MAYBE_LATE, codes)[0]
    if moved.any():
        notes.append(
            f"dated {counted(moved.sum(), 'bar')} of {named(moved)} one day after their stamps, which fall from Sunday "
            "to Thursday, when the exchange's next day begins. If that is wrong, write plain dates instead."
        )
    if unsure.any():
        notes.append(
            f"the bars of {named(unsure)} are stamped late in the day, and keep the date of the stamp. "
            "If the exchange is by then on the next day, write plain dates instead."
        )
    return days + moved * np.timedelta64(1, "D")


def not_a_date(body: Body, at: int, row: int, lack: str, settings: Settings) -> InputError:
    """The error for a cell that is not a date. `lack` describes an empty one, as in "a price but no date"."""
    cell = body.columns[at][row].as_py()
    if cell is None:
        return InputError(f"{body.place(row)} has {lack}. Fill in the date or remove the row.")
    form = f" in the form {settings.date_format!r}" if settings.date_format else ""
    example = "'%y%m%d' or '%d%m%y'" if re.fullmatch(r"\d{6}", str(cell)) else "'%d/%m/%Y' or the like"
    return InputError(
        f"{body.place(row)}: {quoted(cell)} is not a date{form}. Correct it, or state how dates are written. "
        + settings.remedy("date_format", example)
    )


def is_dated(row: Row, settings: Settings) -> bool:
    """Whether a row has a date and, beside it, a number."""
    date = date_cell(row, settings)
    return date is not None and any(looks_like_number(cell) for at, cell in enumerate(row) if at != date)


def date_cell(row: Row, settings: Settings) -> int | None:
    # A number such as 20240313 counts as a date only in the first column: elsewhere it may be a volume.
    return next((at for at, cell in enumerate(row) if looks_like_date(cell, settings.date_format, at == 0)), None)


def date_columns(rows: list[Row], settings: Settings) -> list[int]:
    """The columns whose first cells are mostly dates."""

    def is_date(cell: str) -> bool:
        # A number of eight digits may be 20240313, but a longer one is as likely to be a company's value as a time.
        return looks_like_date(cell, settings.date_format, bare_numbers=len(cell) == 8)

    columns = [
        list(islice((cell for cell in column if any(map(str.isdigit, cell))), 5)) for column in zip(*rows, strict=True)
    ]
    return [at for at, cells in enumerate(columns) if 2 * sum(map(is_date, cells)) > len(cells)]
