"""The settings of one study, with their defaults, their limits and the presets."""

import hashlib
import json
import re
from collections.abc import Mapping
from datetime import time
from functools import cache
from pathlib import Path
from typing import Annotated, Any, Literal, Self, TypeVar
from zoneinfo import available_timezones

from pydantic import (
    AfterValidator,
    BaseModel,
    BeforeValidator,
    ConfigDict,
    Field,
    field_serializer,
    field_validator,
    model_validator,
)

from nextbar.errors import unknown
from nextbar.output.credentials import is_url
from nextbar.study import user_code
from nextbar.study.inputs import (
    YAHOO,
    AdjustedFor,
    CurrencyCode,
    Expectation,
    Place,
    RateSettings,
    ReturnSettings,
    TableSettings,
    UniverseSettings,
    Where,
    with_source_as,
)
from nextbar.study.parsing import (
    Keyword,
    Names,
    OptionalDate,
    keyword,
    listed,
    listed_or_none,
    return_or_column,
    validated,
)
from nextbar.study.timeline import IntervalName, Timeline, interval_name, timeline_of
from nextbar.study.trading import optimiser_name

# Named bundles of settings. Any setting that a study gives overrides its preset's.
PRESETS: dict[str, dict[str, Any]] = {
    "selection": {
        "label": "beats_median",
        "horizon": 5,
        "features": ("selection",),
        "weights": ("size",),
        "models": ("logistic", "conditional_ridge", "gradient_boosting", "ensemble"),
        # A fold's search sees too few rows to tell settings apart at this strength of signal.
        "tune": False,
        "params": {"logistic": {"C": 0.00005}},
        "trading": {"strategy": "rank", "smoothing": 10, "neutral": "beta"},
    },
}
_Settings = TypeVar("_Settings", bound=BaseModel)
STUDY_FORMAT = 2  # Format 1 took a file's TICKER for the symbol, even beside a PERMNO.
NO_SOURCE: dict[str, Any] = {"symbols": (), "files": (), "demo": False, "source": None}
MOST_SYMBOLS = 50_000
DEFAULT_MODELS = ("naive_bayes", "logistic", "linear_svm", "rbf_svm", "random_forest")
DEFAULT_STYLES = ("size", "beta", "volatility", "momentum", "long_reversal")
# The settings that say what a forecast is a forecast of.
OUTCOME_SETTINGS = {"label", "horizon", "dead_band", "interval", "barrier", "large_move"}
Weight = Literal["size", "uniqueness", "age"]


def _runner_name(given: str) -> str:
    if given not in ("threads", "dask") and ":" not in given:
        raise ValueError("choose threads, dask, or an address such as tcp://host:8786")
    return given


@cache
def _zone_spellings() -> dict[str, str]:
    """Listed once, since that reads hundreds of files and each model's card holds a study."""
    return {known.lower(): known for known in available_timezones()}


class Study(BaseModel):
    """docs/studies.md describes each setting."""

    model_config = ConfigDict(frozen=True, extra="forbid", allow_inf_nan=False)

    format: int = STUDY_FORMAT
    name: Annotated[str, Field(min_length=1, max_length=100)] | None = None
    preset: Annotated[str, Keyword] | None = None

    symbols: Annotated[tuple[str, ...], BeforeValidator(listed), Field(max_length=MOST_SYMBOLS)] = ()
    files: Annotated[
        tuple[Place, ...], BeforeValidator(lambda value: [value] if isinstance(value, str) else value)
    ] = ()
    demo: Annotated[bool | Literal["simulated"], Keyword] = False
    start: OptionalDate = None
    end: OptionalDate = None
    columns: dict[Annotated[str, Keyword], str] = {}
    date_format: str | None = None
    decimal: Literal[".", ","] | None = None
    encoding: str | None = None
    calendar: str | None = None
    on_error: Annotated[Literal["exclude", "drop", "stop"], Keyword] = "drop"
    interval: Annotated[IntervalName, BeforeValidator(interval_name)] = "day"
    fill: Annotated[Literal["auto", "open", "close", "same_close"], Keyword] = "auto"
    tables: Annotated[dict[Annotated[str, Field(pattern=r"^\w[\w -]*$")], TableSettings], Field(max_length=100)] = {}
    universe: UniverseSettings | None = None
    expectations: Annotated[tuple[Expectation, ...], Field(max_length=200)] = ()
    holdout: OptionalDate = None

    features: Names = ("all",)
    regimes: bool = False
    lag_context: bool | None = None
    label: Annotated[str, Keyword] = "direction"
    horizon: int = Field(default=1, ge=1, le=260)
    dead_band: float = Field(default=0.0, ge=0, lt=1)
    extremes: float = Field(default=0.3, gt=0, le=0.5)
    barrier: float = Field(default=1.0, gt=0)
    large_move: float | None = Field(default=None, gt=0)
    weights: Annotated[tuple[Annotated[Weight, Keyword], ...], BeforeValidator(listed_or_none)] = ()

    models: Names = DEFAULT_MODELS
    params: dict[Annotated[str, Keyword], dict[str, Any]] = {}
    search: dict[Annotated[str, Keyword], dict[str, list[Any]]] = {}
    most_rows: dict[Annotated[str, Keyword], Annotated[int, Field(ge=1000)]] = {}
    tune: bool = True
    folds: int = Field(default=5, ge=1, le=100)
    window: int | None = Field(default=None, ge=60)
    seed: int = Field(default=0, ge=0, lt=2**32)

    trading: dict[Annotated[str, Keyword], Any] = {}

    daily_at: time = time(18, 0)
    timezone: str = "America/New_York"
    retrain_after: int = Field(default=21, ge=1)

    adjusted_for: Annotated[AdjustedFor | None, Keyword] = None
    currency: CurrencyCode | None = None
    currencies: Annotated[
        dict[str, CurrencyCode], BeforeValidator(lambda value: {"*": value} if isinstance(value, str) else value)
    ] = {}
    rates: RateSettings | None = None

    styles: Annotated[tuple[Annotated[str, Keyword], ...], BeforeValidator(listed_or_none)] = DEFAULT_STYLES
    delisting_return: Annotated[float | str, BeforeValidator(return_or_column)] = 0.0
    where: Where = {}
    prefer_ticker: bool | None = None  # None: as the saved study of this name does, or else no

    bar_timezone: str | None = None
    stamps: Annotated[Literal["start", "end"], Keyword] = "start"
    extended_hours: bool = False
    returns: ReturnSettings | None = None
    overnight: bool = True
    source: str | None = Field(default=None, exclude=True)  # It is kept in `files`.
    runner: Annotated[str, AfterValidator(_runner_name)] = "threads"

    @model_validator(mode="before")
    @classmethod
    def _source_among_files(cls, given: Any) -> Any:
        return with_source_as("files", dict(given)) if isinstance(given, Mapping) else given

    @model_validator(mode="before")
    @classmethod
    def _upgraded(cls, given: Any) -> Any:
        if not isinstance(given, Mapping) or str(given.get("format")) != "1":
            return given
        reads_files = not given.get("symbols") and str(given.get("demo")).lower() != "true"
        return {"prefer_ticker": reads_files or None, **given, "format": STUDY_FORMAT}

    @model_validator(mode="before")
    @classmethod
    def _over_the_preset(cls, given: Any) -> Any:
        preset = keyword(given.get("preset")) if isinstance(given, Mapping) else None
        if preset is None:
            return given
        if str(preset) not in PRESETS:
            raise ValueError(unknown("preset", str(preset), PRESETS))
        return PRESETS[preset] | dict(given)

    @model_validator(mode="after")
    def _returns_fill_at_once(self) -> Self:
        """A next return is the stated outcome of its row. Waiting for another close would skip a week or a month."""
        if self.returns and self.fill == "auto" and (self.returns.period == "next" or not self.timeline.is_daily):
            object.__setattr__(self, "fill", "same_close")
        return self

    @field_validator("format")
    @classmethod
    def _readable(cls, version: int) -> int:
        if version > STUDY_FORMAT:
            raise ValueError(f"this nextbar reads study format {STUDY_FORMAT} and older, so upgrade it")
        return version

    @field_validator("symbols")
    @classmethod
    def _as_yahoo_spells_them(cls, symbols: tuple[str, ...]) -> tuple[str, ...]:
        return tuple(dict.fromkeys(part.upper() for text in symbols for part in re.split(r"[\s,;]+", text) if part))

    @field_validator("models", "features", "weights", "styles")
    @classmethod
    def _once_each(cls, names: tuple[str, ...]) -> tuple[str, ...]:
        return tuple(dict.fromkeys(names))

    @field_validator("name")
    @classmethod
    def _printable(cls, name: str | None) -> str | None:
        if name is not None and not (name.isprintable() and name.strip()):
            raise ValueError("use visible characters on one line")
        return name and name.strip()

    @field_validator("timezone", "bar_timezone")
    @classmethod
    def _known_zone(cls, zone: str | None) -> str | None:
        if zone is None:
            return None
        spellings = _zone_spellings()
        if zone.lower() not in spellings:
            raise ValueError("use a zone name such as America/New_York or Europe/London")
        return spellings[zone.lower()]

    @field_serializer("trading", when_used="json")
    def _functions_by_name(self, trading: dict[str, Any]) -> dict[str, Any]:
        return {name: optimiser_name(value) if callable(value) else value for name, value in trading.items()}

    @model_validator(mode="after")
    def _consistent(self) -> Self:
        if self.start and self.end and self.start > self.end:
            raise ValueError(f"start ({self.start}) is after end ({self.end}), so swap them")
        if self.start and self.holdout and self.start >= self.holdout:
            raise ValueError(f"holdout ({self.holdout}) is not after start ({self.start}), so move one of them")
        if sum(map(bool, (self.symbols, self.files, self.demo))) > 1:
            raise ValueError("a study has one source, so give symbols, or files, or demo")
        if len(self.files) > 1 and any(map(user_code.is_function, self.files)):
            raise ValueError("a function is a study's only source, so let it join the other files")
        if not (self.overnight or self.timeline.is_intraday):
            raise ValueError("`overnight: false` needs bars within the day, so give an `interval` such as 1h")
        if self.rates and not self.currency:
            raise ValueError("rates convert to the account's currency, so give `currency` too, such as USD")
        if self.returns and (self.symbols or self.demo or self.timeline.is_intraday):
            raise ValueError("`returns` names a column of daily, weekly or monthly files, so leave it out")
        if self.returns and (self.adjusted_for or (self.universe and self.universe.min_price)):
            raise ValueError("`adjusted_for` and `min_price` need prices, so leave them out with `returns`")
        if self.where and (self.symbols or self.demo):
            raise ValueError("`where` picks rows of files, so leave it out")
        return self

    @property
    def title(self) -> str:
        """The study's name or, if it has none, one made from its symbols or files."""
        if self.name or self.demo:
            return self.name or ("simulated" if self.demo == "simulated" else "demo")
        parts = sorted(self.symbols) or sorted(_file_title(file) for file in self.files)
        return "-".join(parts) if len(parts) <= 4 else f"{parts[0]}-and-{len(parts) - 1}-more-{digest(parts)[:6]}"

    @property
    def target(self) -> str:
        """A name for what is predicted, such as `beats_median-5`. Each target has a champion of its own."""
        label = re.sub(r"\W+", "_", user_code.short_name(self.label), flags=re.ASCII)
        band = f"-band-{self.dead_band:g}" if self.dead_band else ""
        size = {"triple_barrier": self.barrier, "large_move": self.large_move}.get(self.label)
        band += f"-at-{size:g}" if size else ""
        interval = "" if self.interval == "day" else f"-{self.interval}"
        return f"{label}-{self.horizon}{band}{interval}" + ("" if self.overnight else "-in-session")

    @property
    def label_column(self) -> str | None:
        """The NAME of `label: column:NAME`."""
        prefix = user_code.COLUMN_PREFIX.match(self.label)
        return self.label[prefix.end() :].strip() if prefix and prefix["kind"].lower() == "column" else None

    @property
    def outcome_columns(self) -> tuple[str, ...]:
        """The user's columns that outcomes are made from, which are read whatever the features."""
        return tuple(name for name in (self.label_column, self.delisting_return) if isinstance(name, str))

    @property
    def timeline(self) -> Timeline:
        return timeline_of(self.interval, overnight=self.overnight)

    @property
    def has_source(self) -> bool:
        return bool(self.symbols or self.files or self.demo)

    @property
    def places(self) -> list[str]:
        """The files, URLs and functions that its data comes from."""
        blocks = (*self.tables.values(), self.universe, self.rates)
        return [*self.files, *(block.file for block in blocks if block and block.file and block.file != YAHOO)]

    @property
    def code_files(self) -> list[Path]:
        """The files of the user's code that it names."""
        named = (*self.features, *self.styles, *self.models, self.label, str(self.trading.get("optimiser")))
        return list(dict.fromkeys(filter(None, map(user_code.source_file, (*named, *self.places)))))

    def anchored(self, folder: Path) -> Self:
        """The study with each relative path made absolute, starting from `folder`."""

        def absolute(file: str) -> str:
            if user_code.is_function(file):
                return user_code.anchor(file, folder)
            return file if is_url(file) else str((folder / Path(file).expanduser()).absolute())

        def with_absolute_file(block: _Settings) -> _Settings:
            return (
                block.model_copy(update={"file": absolute(file)}) if (file := getattr(block, "file", None)) else block
            )

        anchored: dict[str, Any] = {
            "files": tuple(map(absolute, self.files)),
            "tables": {name: with_absolute_file(table) for name, table in self.tables.items()},
            "universe": self.universe and with_absolute_file(self.universe),
            "rates": with_absolute_file(self.rates) if self.rates and self.rates.file != YAHOO else self.rates,
            "label": user_code.anchor(self.label, folder),
            "features": tuple(user_code.anchor_feature(name, folder) for name in self.features),
            "styles": tuple(user_code.anchor_feature(name, folder) for name in self.styles),
            "models": tuple(user_code.anchor(name, folder) for name in self.models),
            "params": {user_code.anchor(name, folder): value for name, value in self.params.items()},
            "most_rows": {user_code.anchor(name, folder): value for name, value in self.most_rows.items()},
            "search": {user_code.anchor(name, folder): value for name, value in self.search.items()},
        }
        if isinstance(optimiser := self.trading.get("optimiser"), str):
            anchored["trading"] = self.trading | {"optimiser": user_code.anchor(optimiser.strip(), folder)}
        if isinstance(factors := self.trading.get("factor_returns"), str) and Path(absolute(factors)).is_file():
            anchored["trading"] = {**anchored.get("trading", self.trading), "factor_returns": absolute(factors)}
        # Only what changes, so that the study still knows which settings were given.
        return self.model_copy(update={name: value for name, value in anchored.items() if value != getattr(self, name)})


def _file_title(place: str) -> str:
    path = Path(place.partition("?")[0] if is_url(place) else place)
    return (path.parent.name or "files") if re.search(r"[*?]", path.name) else path.stem


def digest(value: Any) -> str:
    return hashlib.sha256(json.dumps(value, sort_keys=True, default=repr).encode()).hexdigest()


def with_changes(study: Study, changes: Mapping[str, Any]) -> Study:
    """A saved study with these settings laid over it. A new source replaces the old, and a preset its own settings."""
    kept = study.model_dump(exclude=set(PRESETS.get(keyword(changes.get("preset")), ())))
    return validated(Study, kept | (NO_SOURCE if changes.keys() & NO_SOURCE.keys() else {}) | dict(changes))
