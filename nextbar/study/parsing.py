"""Reads the values of settings as people type them, and says what is wrong with each."""

import math
import re
from collections.abc import Mapping
from datetime import date, datetime
from numbers import Real
from typing import Annotated, Any, TypeVar

from dateutil.parser import parse
from pydantic import BaseModel, BeforeValidator, Field, ValidationError

from nextbar.errors import InputError, unknown
from nextbar.output.credentials import masked

_Settings = TypeVar("_Settings", bound=BaseModel)


def parse_date(value: Any) -> Any:
    """A date from any spelling that has one meaning. Raises ValueError otherwise."""
    if isinstance(value, datetime):
        return value.date()
    if not isinstance(value, str):
        return value
    text = value.strip()
    year_first = text[:4].isdigit()
    try:
        # Read twice: with two defaults to expose a missing year, month or day, and in two orders to expose 03/04.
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


def listed(value: Any) -> Any:
    """Accept `a, b` where a list is expected."""
    return [part for part in re.split(r"\s*[,;]\s*", value.strip()) if part] if isinstance(value, str) else value


def listed_or_none(value: Any) -> Any:
    return () if value in (None, "none") else listed(value)


def return_or_column(value: Any) -> float | str:
    """A return as a fraction, from -0.3 or `-30%`, or else the name of a column. Raises ValueError otherwise."""
    if isinstance(value, str) and (text := value.strip()):
        try:
            value = float(text.replace("\N{MINUS SIGN}", "-").removesuffix("%")) / (100 if text.endswith("%") else 1)
        except ValueError:
            return text
    if isinstance(value, bool) or not isinstance(value, Real) or not -1 <= float(value) < math.inf:
        raise ValueError("give a fraction of the last close from -1 up, such as -0.3, or the name of a column")
    return float(value)


def keyword(value: Any) -> Any:
    """A name in lower case with underscores: `Random Forest` becomes `random_forest`. Import paths stay as typed."""
    if callable(value) or hasattr(value, "fit"):
        raise ValueError("name it by import path, as file.py:name")
    if isinstance(value, str) and not re.search("[:.]", value):
        return re.sub(r"[\s-]+", "_", value.strip().lower())
    return value


Keyword = BeforeValidator(keyword)
Names = Annotated[tuple[Annotated[str, Keyword], ...], BeforeValidator(listed), Field(min_length=1, max_length=1000)]
OptionalDate = Annotated[date | None, BeforeValidator(parse_date)]


def validated(kind: type[_Settings], settings: Mapping[str, Any]) -> _Settings:
    """Build settings, or raise one InputError that says what is wrong with each."""
    for key in settings:
        if key not in kind.model_fields:
            raise InputError(unknown("setting", key, kind.model_fields))
    try:
        return kind.model_validate(settings)
    except ValidationError as error:
        problems: dict[str, str] = {}
        for problem in error.errors():
            reason = problem["msg"].removeprefix("Value error, ").rstrip(".")
            where = ".".join(map(str, problem["loc"]))
            text = (
                f"Setting {where} cannot be {masked(repr(problem['input'])):.80}"
                if where
                else "These settings conflict"
            )
            problems.setdefault(where.partition(".")[0], f"{text}: {reason[0].lower()}{reason[1:]}.")
        raise InputError(" ".join(problems.values())) from None
