"""The settings of one backtest. Light to import: the command line reads it for `--help`.

The fields of `BacktestSettings` are the one declaration of these settings. Flags, the flow's form, sweeps, the
notebook and a study's `trading` block all follow from it.
"""

import hashlib
from collections.abc import Callable, Collection
from contextlib import suppress
from dataclasses import dataclass
from datetime import date
from functools import cached_property
from numbers import Real
from pathlib import Path
from typing import Any, Literal
from urllib.parse import quote

from pydantic import BaseModel, ConfigDict, Field, ValidationError, ValidationInfo, field_serializer, field_validator

from nextbar.errors import InputError, unknown
from nextbar.study import user_code

Strategy = Literal["long_flat", "long_short", "top_bottom", "sized", "rank", "long_top", "custom"]
Rebalance = Literal["daily", "weekly", "monthly", "quarterly", "bar", "hourly", "session"]
Sizing = Literal["equal", "inverse_volatility"]

BASIS_POINTS = 10_000
MAX_COST_BPS = BASIS_POINTS  # The whole value of a trade.
BETA, STYLES, ESTIMATE, HOLD, CASH = "beta", "styles", "estimate", "hold", "cash"

_READ_BY_STRATEGY = {
    "long_flat": ("threshold",),
    "long_short": ("threshold", "band", "borrow_bps"),
    "top_bottom": ("top_k", "borrow_bps"),
    "sized": ("threshold", "borrow_bps"),
    "rank": ("borrow_bps",),
    "long_top": ("top_k",),
    "custom": ("optimiser", "borrow_bps"),
}
_STRATEGY_SETTINGS = ("threshold", "band", "top_k", "borrow_bps", "optimiser")
_BACKTEST_ONLY = ("start", "end", "benchmark", "factor_returns", "factor_units")
CONTROLS = (
    "smoothing",
    "rebalance",
    "buffer",
    "neutral",
    "weight_by",
    "sizing",
    "max_weight",
    "volatility_target",
    "max_leverage",
)
_MARKET_COSTS = ("spread", "capital", "impact", "participation", "cash_rate")
# Costs describe the market, not a choice of strategy, so trials that differ only in costs count as one try.
COSTS = ("cost_bps", "borrow_bps", *_MARKET_COSTS, "lot")
_KEYWORDS = {"neutral": (BETA,), "spread": (ESTIMATE,)}


@dataclass(frozen=True)
class Optimiser:
    """A user's function from scores to weights."""

    name: str
    function: Callable[..., Any]
    digest: str  # of its code, so that an edit makes a new try

    @classmethod
    def of(cls, given: str | Callable[..., Any]) -> "Optimiser":
        loaded = user_code.load(given) if isinstance(given, str) else user_code.UserCode("", given, None)
        function = loaded.target
        # A method or a callable object also depends on its object's attributes.
        method, owner = getattr(function, "__func__", type(function).__call__), getattr(function, "__self__", function)
        code = loaded.source or repr(user_code.describe([function, method, getattr(owner, "__dict__", None)])).encode()
        return cls(optimiser_name(given), function, hashlib.sha256(code).hexdigest()[:12])


def optimiser_name(given: str | Callable[..., Any]) -> str:
    if isinstance(given, str):
        return user_code.short_name(given)
    return getattr(getattr(given, "func", given), "__name__", type(given).__name__).strip("<>")


def _number_or_name(value: Any) -> Any:
    """A flag or a form gives a number as text."""
    with suppress(ValueError):
        return float(value) if isinstance(value, str) else value
    return value


class BacktestSettings(BaseModel):
    """How probabilities become positions, what trading costs, and which dates are traded. Values may be text."""

    model_config = ConfigDict(frozen=True, extra="forbid", allow_inf_nan=False)

    strategy: Strategy = Field(default="long_flat", description="How probabilities become positions.")
    threshold: float | None = Field(
        default=None, ge=0, le=1, description="The probability above which to buy. Default: the training up rate."
    )
    band: float = Field(default=0.01, ge=0, le=1, description="long_short stays out this close to the threshold.")
    top_k: int | float = Field(
        default=1, description="The symbols that long_top buys, or their share (0.1). top_bottom shorts as many too."
    )
    smoothing: float = Field(default=0.0, ge=0, le=1000, description="Smooth the signal, with this half-life in bars.")
    rebalance: Rebalance = Field(
        default="daily", description="How often to trade. Left out, it is every bar, however short or long."
    )
    buffer: float = Field(
        default=0.0, ge=0, description="Keep a symbol until it leaves the first top_k × (1 + buffer) places."
    )
    neutral: str | None = Field(
        default=None, description="Balance longs and shorts in beta, styles, a feature, or a column's categories."
    )
    sizing: Sizing = Field(default="equal", description="inverse_volatility holds less of what moves more.")
    max_weight: float | None = Field(
        default=None, gt=0, le=1, description="The cap on one symbol, as a share of equity. The excess stays in cash."
    )
    cost_bps: float = Field(
        default=5.0, ge=0, le=MAX_COST_BPS, description="Commission plus slippage per side, in basis points."
    )
    borrow_bps: float = Field(default=50.0, ge=0, description="The yearly fee on short positions, in basis points.")
    spread: str | None = Field(
        default=None, description="Also pay half the bid-ask spread: a column of it in basis points, or estimate."
    )
    capital: float | None = Field(
        default=None, gt=0, le=1e15, description="The starting equity. It turns on price impact and participation."
    )
    impact: float = Field(
        default=1.0, ge=0, le=100, description="The cost of trading a whole bar's usual volume, in bar volatilities."
    )
    participation: float = Field(default=0.1, gt=0, le=1, description="The largest share of a bar's volume to trade.")
    cash_rate: float | str = Field(
        default=0.0, description="What cash earns, in percent a year: a number, or a column of the bars or a table."
    )
    benchmark: str | None = Field(
        default=None, description="What to beat: hold, cash or a symbol. Default: cash for a neutral book, else hold."
    )
    start: date | None = Field(default=None, description="The first traded date.")
    end: date | None = Field(default=None, description="The last traded date.")
    lot: float | str | None = Field(
        default=None, description="Trade multiples of this many shares: a number, such as 100 or 0.0001, or a column."
    )
    weight_by: str | None = Field(
        default=None, description="Size positions in proportion to this column, such as the market value."
    )
    volatility_target: float | None = Field(
        default=None, gt=0, le=2, description="Scale the book to this yearly volatility: 0.1 or 10%."
    )
    max_leverage: float = Field(
        default=1.0, gt=0, le=20, description="Caps longs plus shorts over equity, with volatility_target or custom."
    )
    optimiser: str | Callable[..., Any] | None = Field(
        default=None, description="The strategy custom: your function from scores to weights, as file.py:name."
    )
    factor_returns: str | None = Field(
        default=None, description="Regress the returns on this file, or table of the study, of factors' returns."
    )
    factor_units: Literal["percent", "fractions"] | None = Field(
        default=None, description="Whether factor_returns writes a gain of 1% as 1 (percent) or 0.01 (fractions)."
    )

    def __init__(self, /, **settings: Any) -> None:
        for name in settings.keys() - type(self).model_fields.keys():
            raise InputError(unknown("backtest setting", name, type(self).model_fields))
        # Leaving out what was reset makes `model_fields_set` the settings that the user chose.
        chosen = {name: value for name, value in settings.items() if not _asks_for_default(value)}
        try:
            super().__init__(**({"strategy": "custom"} if chosen.get("optimiser") is not None else {}) | chosen)
        except ValidationError as error:
            reasons = {str(found["loc"][0]): found["msg"].removeprefix("Value error, ") for found in error.errors()}
            causes = (f"{name} is {settings[name]!r}. {reason}." for name, reason in reasons.items())
            raise InputError(" ".join(causes)) from None
        self._refuse_impossible_mixes()

    @field_validator("*", mode="before")
    @classmethod
    def _as_typed(cls, value: Any, info: ValidationInfo) -> Any:
        """Read values as people type them: Top-Bottom, 10%."""
        name = str(info.field_name)
        if isinstance(value, bool):
            raise ValueError("It cannot be true or false")
        if name == "factor_returns" and isinstance(value, Path):
            return str(value)
        if not isinstance(value, str):
            return value
        text = value.strip()
        if name == "factor_units":
            return {"%": "percent", "fraction": "fractions"}.get(text.lower(), text.lower())
        if name in ("strategy", "rebalance", "sizing") or text.lower() in _KEYWORDS.get(name, ()):
            return text.lower().replace("-", "_")
        if name == "cash_rate":
            with suppress(ValueError):
                return float(text.removesuffix("%"))
        if name in ("top_k", "buffer", "max_weight", "participation", "volatility_target") and text.endswith("%"):
            with suppress(ValueError):
                return float(text[:-1]) / 100
        return text

    @field_validator("top_k")
    @classmethod
    def _count_or_share(cls, value: float) -> float:
        if 0 < value <= 0.5:
            return value
        if value >= 1 and value == int(value):
            return int(value)
        raise ValueError("It must be a whole number of symbols, or a share of them up to 0.5")

    @field_validator("cash_rate", mode="wrap")
    @classmethod
    def _rate_or_column(cls, value: Any, validate: Any) -> float | str:
        value = _number_or_name(value)
        if not isinstance(value, str | int | float) or not (isinstance(value, str) or -50 <= value <= 1000):
            raise ValueError("It must be a rate from -50 to 1000 percent a year, or the name of a column")
        return validate(value)

    @field_validator("lot", mode="wrap")
    @classmethod
    def _shares_or_column(cls, value: Any, validate: Any) -> float | str | None:
        value = _number_or_name(value)
        if not (isinstance(value, str | None) or (isinstance(value, Real) and 1e-9 <= float(value) <= 1e9)):
            raise ValueError("It must be a number of shares from 1e-9 to 1e9, or the name of a column")
        return validate(value)

    @field_serializer("optimiser")
    def _as_text(self, optimiser: str | Callable[..., Any] | None) -> str | None:
        return optimiser_name(optimiser) if callable(optimiser) else optimiser

    def _refuse_impossible_mixes(self) -> None:
        if self.start and self.end and self.start > self.end:
            raise InputError(f"start ({self.start}) is after end ({self.end}). Swap them.")
        if self.neutral and not self.is_neutral:
            raise InputError(
                f"neutral={self.neutral} needs a book that is always both long and short, and {self.strategy} is not. "
                "Choose the strategy rank or top_bottom, or set neutral to none."
            )
        if self.factor_returns and not self.factor_units:
            raise InputError(
                "factor_returns needs factor_units: percent if it writes a gain of 1% as 1, "
                "or fractions if it writes 0.01 or 1%."
            )
        if self.buffer and not self.picks_top_k:
            raise InputError(
                f"buffer keeps symbols in the places of top_bottom or long_top, and {self.strategy} has none. "
                "Set buffer to 0, and slow this strategy with smoothing or rebalance."
            )
        if self.strategy == "custom" and self.optimiser is None:
            raise InputError("The strategy custom needs your function from scores to weights. Give it as optimiser.")
        if self.strategy == "custom" and (changed := self._changed("sizing", "weight_by")):
            raise InputError(f"The optimiser sizes its own positions. Set {changed[0]} to none.")
        if self.capital is None and (changed := self._changed("impact", "participation")):
            raise InputError(f"{changed[0]} depends on the size of the account. Give capital too.")

    @property
    def is_neutral(self) -> bool:
        """Whether the book is built to be as much short as long."""
        return self.strategy in ("rank", "top_bottom")

    @property
    def trades_every_bar(self) -> bool:
        """`daily` is the default for bars of any length. For intraday bars, `study_settings` replaces it."""
        return self.rebalance in ("daily", "bar")

    @property
    def picks_top_k(self) -> bool:
        return self.strategy in ("top_bottom", "long_top")

    @property
    def ranks_symbols(self) -> bool:
        """Whether the strategy reads each date's ranks, and not the probabilities themselves."""
        return self.is_neutral or self.picks_top_k

    @property
    def reads_up_rate(self) -> bool:
        return self.threshold is None and "threshold" in _READ_BY_STRATEGY[self.strategy]

    @property
    def moves_whole_book(self) -> bool:
        """Whether each decision replaces every position. Other strategies hold a decision for the label's horizon."""
        return self.strategy in ("rank", "custom")

    @property
    def is_scaled(self) -> bool:
        """Whether the book's leverage can vary, so that `max_leverage` applies."""
        return self.strategy == "custom" or self.volatility_target is not None

    @cached_property
    def loaded_optimiser(self) -> Optimiser:
        """Loaded on first use, so that a stored model opens without the file."""
        assert self.optimiser is not None
        return Optimiser.of(self.optimiser)

    @property
    def judged_against(self) -> str:
        return self.benchmark or (CASH if self.is_neutral else HOLD)

    def was_given(self, name: str) -> bool:
        """Whether the user gave this setting a value, even one equal to its default."""
        return name in self.model_fields_set and getattr(self, name) is not None

    def key(self) -> str:
        """The text that identifies a trial, such as `long_flat cost_bps=5`. Ignored settings are left out.

        Stored trials are found by this key, so a setting added later appears only if it is not the default.
        """
        read = (*_READ_BY_STRATEGY[self.strategy], "cost_bps", "start", "end")
        values = {name: getattr(self, name) for name in (*read, *self._changed(*CONTROLS, *_MARKET_COSTS))}
        values["lot"] = self.capital and self.lot
        if not self.is_scaled:
            values.pop("max_leverage", None)
        if "optimiser" in values:
            values["optimiser"] = f"{self.loaded_optimiser.name.replace(':', '.')}-{self.loaded_optimiser.digest}"
        shown = (f"{name}={as_word(value)}" for name, value in values.items() if value is not None)
        return " ".join((self.strategy, *shown))

    def _changed(self, *names: str) -> list[str]:
        return [name for name in names if getattr(self, name) != type(self).model_fields[name].default]


def names_the_styles(neutral: str | None) -> bool:
    """Whether `neutral` is `styles`. For a study with styles of its own, their names follow a colon."""
    return (neutral or "").lower().partition(":")[0] == STYLES


def _asks_for_default(value: object) -> bool:
    return isinstance(value, str) and value.strip().lower() in ("", "none")


def ignored_notes(tried: Collection[BacktestSettings]) -> list[str]:
    """A note for each setting that the user gave and that none of the tried strategies reads."""
    strategies, notes = list(dict.fromkeys(one.strategy for one in tried)), []
    if any(one.factor_units and not one.factor_returns for one in tried):
        notes.append("factor_units was ignored, because it applies only with factor_returns.")
    for name in _STRATEGY_SETTINGS:
        readers = [strategy for strategy, read in _READ_BY_STRATEGY.items() if name in read]
        if any(one.was_given(name) for one in tried) and set(strategies).isdisjoint(readers):
            notes.append(
                f"{name} was ignored, because it does not apply to the strategy {' or '.join(strategies)}. "
                f"Leave it out, or choose {' or '.join(readers)}."
            )
    if any(one.was_given("max_leverage") for one in tried) and not any(one.is_scaled for one in tried):
        notes.append("max_leverage was ignored, because it caps only a volatility_target or the strategy custom.")
    return notes


def ignored_lot_notes(settings: BacktestSettings) -> list[str]:
    """A note if a simulated account cannot round to lots, because it has no size."""
    if settings.lot is None or settings.capital:
        return []
    return ["lot rounds orders, but these results hold fractions of shares. Give capital to trade whole lots here too."]


def ignored_live_notes(settings: BacktestSettings) -> list[str]:
    """A note for each given setting that orders and the paper account do not read."""
    return [
        f"{name} was ignored, because only backtests read it." for name in _BACKTEST_ONLY if settings.was_given(name)
    ]


def as_word(value: object) -> str:
    # Adding 0 turns -0.0 into 0.0. Quoting keeps a column's name to one word.
    return f"{value + 0.0:.12g}" if isinstance(value, float) else quote(str(value))


def choice_in(key: str) -> str:
    """A trial's key without its costs. Trials that share this text count as one try."""
    return " ".join(part for part in key.split() if part.partition("=")[0] not in COSTS)


def costs_in(key: str) -> str:
    """The costs in a trial's key that every strategy pays, which leaves out the borrow fee."""
    return " ".join(part for part in key.split() if part.partition("=")[0] in set(COSTS) - {"borrow_bps"})
