"""Dates as people type them in settings."""

from datetime import date, datetime
from typing import Any

from dateutil.parser import parse


def parse_date(value: Any) -> Any:
    """A date from any spelling that has one meaning. Raises ValueError otherwise."""
    if isinstance(value, datetime):
        return value.date()
    if not isinstance(value, str):
        return value
    text = value.strip()
    year_first = text[:4].isdigit()
    try:
        # Two different defaults expose a missing year, month or day; two orders expose 03/04.
        readings: set[date] = {
            parse(text, default=default, dayfirst=day_first and not year_first).date()
            for default, day_first in ((datetime(2000, 1, 1), False), (datetime(2004, 3, 2), True))
        }
    except (ValueError, OverflowError):
        raise ValueError("it is not a date, so write it as YYYY-MM-DD") from None
    if len(readings) > 1:
        raise ValueError("it could mean more than one day, so write it as YYYY-MM-DD")
    day = readings.pop()
    if not 1700 <= day.year <= 2200:
        raise ValueError("the year must be between 1700 and 2200")
    return day
