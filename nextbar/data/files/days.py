"""Calendar days as people spell them."""

import re
import unicodedata
from datetime import date, datetime
from functools import lru_cache
from itertools import pairwise
from statistics import median

from nextbar.data.files.aliases import key
from nextbar.data.files.settings import Settings
from nextbar.errors import InputError

YEARS = range(1700, 2200)

# The same pattern serves Python and Arrow.
STAMP = (
    r"^(?P<day>.*?)(?:(?:T|,? +|_)(?P<hour>\d{1,2}):(?P<minute>\d\d)(?::\d\d(?:[.,]\d+)?)?"
    r" ?(?P<half>[AaPp][Mm])? ?(?P<zone>(?:[A-Z]{1,4})? ?(?:[-+]\d\d?(?::?\d\d)?)?))?$"
)
COMPACT = r"(1[89]|2[01])\d\d(0[1-9]|1[0-2])(0[1-9]|[12]\d|3[01])"

_REMEMBERED = 1 << 15  # The files of a folder share their dates.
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


@lru_cache(_REMEMBERED)
def looks_like_date(cell: str, date_format: str | None, bare_numbers: bool) -> bool:
    cell = cell.strip()
    if not 5 <= len(cell) <= 60:
        return False
    if date_format and stated_time(cell, date_format):
        return True
    if re.fullmatch(r"-?\d+([.,]\d*)?", cell):
        return bare_numbers and re.fullmatch(rf"({COMPACT}|-?\d{{9,19}})(\.0+)?", cell) is not None
    stamp = re.match(STAMP, cell)
    return stamp is not None and bool(_readings(stamp["day"]))


@lru_cache(_REMEMBERED)
def stated_time(cell: str, date_format: str) -> datetime | None:
    try:
        moment = datetime.strptime(cell, date_format)
    except ValueError:
        return None
    return moment if moment.year in YEARS else None


def read_days(cells: list[str], settings: Settings) -> tuple[list[date | None], list[str]]:
    """The day in each distinct cell, or None, and notes. The cells come in the order of the file."""
    readings = [_readings(cell) for cell in cells]
    kinds: dict[str, list[int]] = {}
    for at, cell in enumerate(cells):
        if readings[at]:
            kinds.setdefault(_kind(cell), []).append(at)
    days: list[date | None] = [None] * len(cells)
    notes = []
    for kind, members in kinds.items():
        if settings.date_format and kind != "year first":
            continue  # These contradict the stated format. A workbook's true dates, which come year first, cannot.
        order = _order([cells[at] for at in members], [readings[at] for at in members], settings)
        for at in members:
            days[at] = readings[at].get(order)
        if not re.search(r"\d{4}", example := cells[members[0]]):
            notes.append(f"years have two digits: {example} was read as {days[members[0]]}.")
    _refuse_half_converted(kinds, cells, days)
    return days, notes


@lru_cache(_REMEMBERED)
def _kind(cell: str) -> str:
    if re.match(r"\d{4}", cell):
        return "year first"
    return "named month" if re.search(r"[^\W\d_]{3}", cell) else "numbers"


@lru_cache(_REMEMBERED)
def _readings(cell: str) -> dict[str, date]:
    """Every day that a cell could mean, by the order of its parts."""
    text = _WEEKDAY.sub("", unicodedata.normalize("NFKC", cell).lower())
    text = re.sub(r"(?<=\d)(st|nd|rd|th)\b| de(?= )", "", text)
    if re.fullmatch(COMPACT, text):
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


def _order(cells: list[str], readings: list[dict[str, date]], settings: Settings) -> str:
    """The one order of day, month and year that fits all the cells."""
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
            choices = [(day, _format(cell, order)) for day, order in reversed(meanings.items())]
            raise InputError(
                f"{cell} could be {' or '.join(f'{day.day} {day:%B %Y}' for day, _ in choices)}, and no other date "
                "settles it. " + settings.remedy("date_format", " or ".join(f"'{form}'" for _, form in choices))
            )
    return orders[0]


def _format(cell: str, order: str) -> str:
    """The strftime format that reads a cell in this order."""
    letters = iter(order)

    def code(part: re.Match[str]) -> str:
        letter = next(letters, "d")
        return "%b" if part[0].isalpha() else "%Y" if len(part[0]) == 4 else f"%{letter}"

    return re.sub(r"\d+|[^\W\d_]+", code, cell)


def _refuse_half_converted(kinds: dict[str, list[int]], cells: list[str], days: list[date | None]) -> None:
    """A spreadsheet set to the other order swaps day and month wherever it can, and leaves the rest as text."""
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
