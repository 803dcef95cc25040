"""Reads the date in a cell of text, in many spellings, and settles the order of day and month for a column."""

import calendar
import re
import unicodedata
from datetime import date, datetime
from functools import lru_cache
from itertools import pairwise
from statistics import median

from nextbar.data.files.names import key
from nextbar.data.files.settings import Settings
from nextbar.errors import InputError

YEARS = range(1700, 2200)

# A date with an optional time and zone. Both Python's and Arrow's regex engines must accept it.
TIMESTAMP = (
    r"^(?P<day>.*?)(?:(?:T|,? +|_)(?P<hour>\d{1,2}):(?P<minute>\d\d)(?::(?P<second>\d\d(?:[.,]\d+)?))?"
    r" ?(?P<half>[AaPp][Mm])? ?(?P<zone>(?:[A-Z]{1,4})? ?(?:[-+]\d\d?(?::?\d\d)?)?))?$"
)
YYYYMMDD = r"(1[89]|2[01])\d\d(0[1-9]|1[0-2])(0[1-9]|[12]\d|3[01])"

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
# 201903, 2019-03, 2019M3 and 2019-Mar; then 03/2019 and March 2019.
_YEAR_MONTHS = (
    re.compile(r"(?P<year>1[89]\d\d|2[01]\d\d)(?P<month>\d\d)(\.0)?"),
    re.compile(r"(?P<year>\d{4})[-/ Mm](?P<month>\d\d?|[^\W\d_]{3,10})"),
    re.compile(r"(?P<month>\d\d?|[^\W\d_]{3,10})[-/ ](?P<year>\d{4})"),
)
_FORMATS = {"dmy": "%d/%m/%Y", "mdy": "%m/%d/%Y", "ymd": "%Y/%m/%d"}


@lru_cache(_CACHE_SIZE)
def looks_like_date(cell: str, date_format: str | None, bare_numbers: bool) -> bool:
    """Whether a cell could be a date. 20240313 and Unix times count only if `bare_numbers` is true."""
    cell = cell.strip()
    if not 5 <= len(cell) <= 60:
        return False
    if date_format and parse_as(cell, date_format):
        return True
    if re.fullmatch(r"-?\d+([.,]\d*)?", cell):
        return bare_numbers and re.fullmatch(rf"({YYYYMMDD}|-?\d{{9,19}})(\.0+)?", cell) is not None
    stamp = re.match(TIMESTAMP, cell)
    return stamp is not None and bool(_possible_dates(stamp["day"]))


@lru_cache(_CACHE_SIZE)
def parse_as(cell: str, date_format: str) -> datetime | None:
    try:
        moment = datetime.strptime(cell, date_format)
    except ValueError:
        return None
    return moment if moment.year in YEARS else None


@lru_cache(_CACHE_SIZE)
def month_end(cell: str) -> date | None:
    """The last day of the month that a cell such as 201903 or Mar 2019 names. None for any other cell."""
    match = next(filter(None, (pattern.fullmatch(cell) for pattern in _YEAR_MONTHS)), None)
    if not match:
        return None
    year = int(match["year"])
    month = int(match["month"]) if match["month"].isdecimal() else _MONTHS.get(key(match["month"]), 0)
    return date(year, month, calendar.monthrange(year, month)[1]) if year in YEARS and 1 <= month <= 12 else None


def parse_days(cells: list[str], settings: Settings) -> tuple[list[date | None], list[str]]:
    """Parses distinct cells, given in the file's order. Returns each one's date (or None), and notes."""
    readings = [_possible_dates(cell) for cell in cells]
    kinds: dict[str, list[int]] = {}
    for position, cell in enumerate(cells):
        if readings[position]:
            kinds.setdefault(_spelling_kind(cell), []).append(position)
    days: list[date | None] = [None] * len(cells)
    notes = []
    for kind, members in kinds.items():
        if settings.date_format and kind != "year first":
            continue  # These do not fit `date_format`. Year-first dates, such as a workbook's, are always read.
        order = _day_month_order(
            [cells[position] for position in members], [readings[position] for position in members], settings
        )
        for position in members:
            days[position] = readings[position].get(order)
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
    if re.fullmatch(YYYYMMDD, text):
        parts = [text[:4], text[4:6], text[6:]]
    elif match := _THREE_PARTS.fullmatch(text):
        parts = [match[1], match[3], match[5]]
        # Only a month's name can do without separators, as in 03JAN2023.
        if parts[1].isdigit() and not (match[2] and match[4]):
            return {}
        if "," in (match[2], match[4]) and all(map(str.isdigit, parts)):
            return {}
    else:
        return {}
    readings = {}
    for order in _FORMATS:
        year, month, day = (parts[order.index(letter)] for letter in "ymd")
        if not (year.isdigit() and len(year) in (2, 4) and day.isdigit() and len(day) <= 2):
            continue
        number = int(month) if month.isdigit() and len(month) <= 2 else _MONTHS.get(key(month), 0)
        full_year = int(year)
        if len(year) == 2:
            full_year += 2000 if 2000 + full_year <= date.today().year + 1 else 1900
        try:
            if full_year in YEARS:
                readings[order] = date(full_year, number, int(day))
        except ValueError:
            continue
    return readings


def _day_month_order(cells: list[str], readings: list[dict[str, date]], settings: Settings) -> str:
    """The order of day, month and year that fits all the cells. It is an error if none fits, or if two disagree."""
    fits = {order: sum(order in reading for reading in readings) for order in _FORMATS}
    orders = [order for order, count in fits.items() if count == len(readings)]
    if not orders:
        best_order = max(fits, key=lambda order: fits[order])
        odd_cell = next(position for position, reading in enumerate(readings) if best_order not in reading)
        usual_cell = next(
            (position for position, reading in enumerate(readings) if not reading.keys() & readings[odd_cell].keys()), 0
        )
        raise InputError(
            f"the dates {cells[usual_cell]} and {cells[odd_cell]} do not put day and month in the same order. "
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
    converted_days, text_days = (
        [day for position in kinds.get(kind, []) if (day := days[position])] for kind in ("year first", "numbers")
    )
    if (
        not text_days
        or not converted_days
        or any(day.day > 12 for day in converted_days)
        or any(day.day <= 12 for day in text_days)
    ):
        return
    months = {(day.year, day.month) for day in text_days}
    as_written = sum((day.year, day.month) in months for day in converted_days)
    if sum((day.year, day.day) in months for day in converted_days) >= as_written:
        raise InputError(
            f"dates past the 12th are text, like {cells[kinds['numbers'][0]]}, and the others are true dates, like "
            f"{converted_days[0]}: a spreadsheet has probably swapped their days and months. Use the original export."
        )
