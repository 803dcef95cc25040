"""The settings of a study's other inputs: returns, side tables, the universe, currencies and expectations."""

import re
from typing import Annotated, Any, Literal, NamedTuple, Self

from pydantic import AfterValidator, BaseModel, BeforeValidator, ConfigDict, Field, model_validator

from nextbar.errors import unknown
from nextbar.output.credentials import has_secret, is_url
from nextbar.study.user_code import is_function

# What a source's prices already allow for, where it has no adjusted close.
AdjustedFor = Literal["nothing", "splits", "splits_and_dividends"]
# Units in which exchanges quote, each with its currency and what it is worth in that.
MINOR_UNITS = {"GBp": ("GBP", 0.01), "ZAc": ("ZAR", 0.01), "ILA": ("ILS", 0.01), "USX": ("USD", 0.01)}
MINOR_UNITS |= {"KWF": ("KWD", 0.001)}
_OTHER_SPELLINGS = {"GBX": "GBp", "ZAC": "ZAc", "ZAX": "ZAc", "ILX": "ILA"}
_MINOR_BY_CASE = {"GBp": "GBp", "USd": "USX", "ZAr": "ZAc", "ILs": "ILA", "KWd": "KWF"}
YAHOO = "yahoo"


def currency_code(text: str) -> str:
    """A currency in capitals, or one of `MINOR_UNITS`. A small last letter marks a minor unit: GBp is not GBP."""
    code = text.strip()
    return _MINOR_BY_CASE.get(code) or _OTHER_SPELLINGS.get(code.upper(), code.upper())


def _valid_code(text: str) -> str:
    if not re.fullmatch("[A-Za-z]{3}|USD[A-Z]", code := currency_code(text)):
        raise ValueError("write a currency's code, such as USD, JPY, or GBp for pence")
    return code


CurrencyCode = Annotated[str, AfterValidator(_valid_code)]


def _values(given: Any) -> Any:
    """Accept one value, or `EQ, BE`, where a list is expected. Codes such as 10 become text."""
    values = given.split(",") if isinstance(given, str) else [given] if isinstance(given, int) else given
    return [str(value).strip() for value in values] if isinstance(values, list | tuple) else values


# By header: the values of the rows to keep.
Where = dict[str, Annotated[tuple[str, ...], BeforeValidator(_values), Field(min_length=1)]]


def _without_secret(place: str) -> str:
    if is_url(place) and has_secret(place):
        raise ValueError(
            "a study is stored and shown, so write ${NAME} for a secret in an environment variable, or "
            "${block:NAME} for one in a Secret block of Prefect"
        )
    return place


# A path, an fsspec URL, or the function that `source` names.
Place = Annotated[str, AfterValidator(_without_secret)]


def with_source_as(field: str, settings: dict[str, Any]) -> dict[str, Any]:
    """`source` is kept in the `field` for files, since a function stands wherever a file can."""
    if not (source := settings.get("source")):
        return {name: value for name, value in settings.items() if name != "source"}
    if settings.get(field):
        raise ValueError(f"give `source` or `{field}`, not both")
    if not is_function(source):
        raise ValueError("`source` names a function, as in loader.py:bars")
    return {name: value for name, value in settings.items() if name != "source"} | {field: source}


_LOWER_CASE = BeforeValidator(lambda text: text.strip().lower() if isinstance(text, str) else text)


class _Block(BaseModel):
    model_config = ConfigDict(frozen=True, extra="forbid", allow_inf_nan=False)

    @model_validator(mode="before")
    @classmethod
    def _known_keys(cls, given: Any) -> Any:
        if not isinstance(given, dict):
            return given
        settings = {str(key).strip().lower().replace(" ", "_").replace("-", "_"): given[key] for key in given}
        settings = with_source_as("file", settings) if "file" in cls.model_fields else settings
        for key in settings.keys() - cls.model_fields.keys():
            raise ValueError(unknown("setting", key, cls.model_fields))
        return settings


PERIOD_DAYS = {"week": 7.0, "month": 30.44, "quarter": 91.31, "half_year": 182.62, "year": 365.25}
MOST_STEPS, MOST_PERIODS = 2, 60
_STEP = re.compile(r"\s*(?P<kind>sum|prior|growth)\s*(?:\(\s*(?P<count>\d+)\s*\))?\s*:", re.IGNORECASE)


class Step(NamedTuple):
    """One prefix of a derived figure: `sum(4):` is the sum over 4 periods."""

    kind: str
    periods: int


def parse_derived(text: str) -> tuple[list[Step], str]:
    """The steps of a figure such as `growth(4):sum(4):revenue`, outermost first, and its column."""
    steps, rest = [], text
    while prefix := _STEP.match(rest):
        kind = prefix["kind"].lower()
        if kind == "sum" and not prefix["count"]:
            raise ValueError(f"{text!r} does not say how many periods to add. Write it as in sum(4):eps")
        steps.append(Step(kind, int(prefix["count"] or 1)))
        rest = rest[prefix.end() :]
    if not (0 < len(steps) <= MOST_STEPS and rest.strip()):
        raise ValueError(f"write {text!r} as a column after one or two of sum(N):, prior(N): and growth(N):")
    if not all(1 <= step.periods <= MOST_PERIODS for step in steps):
        raise ValueError(f"in {text!r}, give from 1 to {MOST_PERIODS} periods")
    return steps, rest.strip()


class TableSettings(_Block):
    """Where a side table comes from, and when each of its rows became known."""

    file: Place | None = None
    symbol: str | None = None  # a Yahoo symbol, in place of a file
    lag: int | None = Field(default=None, ge=0, le=2600)
    known: str | None = None
    max_age: int | None = Field(default=None, ge=0, le=26_000)
    columns: dict[str, str] = {}
    date_format: str | None = None
    decimal: Literal[".", ","] | None = None
    encoding: str | None = None
    where: Where = {}
    period: Literal["week", "month", "quarter", "half_year", "year"] | None = None  # what one row covers
    derived: dict[str, str] = {}  # further columns by name, each as `parse_derived` reads it
    per_share: Annotated[tuple[str, ...], BeforeValidator(_values)] = ()  # the columns that a split divides

    @model_validator(mode="before")
    @classmethod
    def _from_a_bare_path(cls, given: Any) -> Any:
        return {"file": given} if isinstance(given, str) else given

    @model_validator(mode="after")
    def _consistent(self) -> Self:
        if bool(self.file) == bool(self.symbol):
            raise ValueError("give a `file`, a `source` or a Yahoo `symbol`")
        if self.known and self.symbol:
            raise ValueError("Yahoo's bars have no publication date, so give `lag`")
        if self.where and self.symbol:
            raise ValueError("`where` picks rows of files, so leave it out")
        if self.known and self.lag is not None:
            raise ValueError("give `lag` or `known`, not both")
        if bool(self.derived) != bool(self.period):
            raise ValueError("`derived` counts in the table's `period`, such as quarter, so give both or neither")
        for text in self.derived.values():
            parse_derived(text)
        return self


class UniverseSettings(_Block):
    """Dated membership from a file, or the `top` symbols by trailing value traded."""

    file: Place | None = None
    columns: dict[str, str] = {}
    date_format: str | None = None
    encoding: str | None = None
    top: int | None = Field(default=None, ge=1)
    min_price: float = Field(default=0.0, ge=0)
    window: int = Field(default=63, ge=1, le=2600)  # trading days
    where: Where = {}

    @model_validator(mode="before")
    @classmethod
    def _from_a_bare_path(cls, given: Any) -> Any:
        return {"file": given} if isinstance(given, str) else given

    @model_validator(mode="after")
    def _consistent(self) -> Self:
        if not (self.file or self.top or self.min_price):
            raise ValueError("give a `file` of members, or a rule such as {top: 500, min_price: 5}")
        if self.where and not self.file:
            raise ValueError("`where` picks rows of the `file` of members, so give one")
        return self


class ReturnSettings(_Block):
    """A column of returns that stands in for prices."""

    column: Annotated[str, Field(min_length=1)]
    period: Annotated[Literal["past", "next"], _LOWER_CASE] = "past"  # the period up to a row's date, or after it
    unit: Annotated[Literal["fractions", "percent"] | None, _LOWER_CASE] = None  # None: as the values show

    @model_validator(mode="before")
    @classmethod
    def _from_words(cls, given: Any) -> Any:
        """Accept `ret`, or `ret,next,percent`."""
        if not isinstance(given, str):
            return given
        column, *words = (word.strip() for word in given.split(","))
        return {"column": column} | {"period" if word.lower() in ("past", "next") else "unit": word for word in words}

    @model_validator(mode="after")
    def _period_is_plain(self) -> Self:
        if "period" not in self.model_fields_set and re.search("lead|next|fwd|forward|future", self.column, re.I):
            raise ValueError(
                f"{self.column} sounds like the coming period's return, so give its `period` too: `next` or `past`, "
                f"as in --returns {self.column},next"
            )
        return self


class RateSettings(_Block):
    """Where exchange rates come from: a table, or Yahoo if `file` is `YAHOO`."""

    file: Place
    columns: dict[str, str] = {}
    date_format: str | None = None
    decimal: Literal[".", ","] | None = None
    encoding: str | None = None

    @model_validator(mode="before")
    @classmethod
    def _from_a_bare_path(cls, given: Any) -> Any:
        if not isinstance(given, str):
            return given
        return {"file": YAHOO if given.strip().lower() == YAHOO else given}


class Expectation(_Block):
    """An expectation in Great Expectations' own form, and what it is `on`: bars, dataset or a table's name."""

    on: str = "bars"
    type: str
    kwargs: dict[str, Any] = {}
    severity: Annotated[Literal["critical", "warning", "info"], _LOWER_CASE] = "critical"
