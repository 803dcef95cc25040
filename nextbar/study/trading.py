"""The settings of one backtest. Light to import: the command line reads it for `--help`."""

from datetime import date
from typing import Any, Literal

from pydantic import BaseModel, ConfigDict, Field, ValidationError

from nextbar.errors import InputError, unknown

Strategy = Literal["long_flat", "long_short", "top_bottom", "sized"]

BASIS_POINTS = 10_000
MAX_COST_BPS = BASIS_POINTS  # The whole value of a trade.

_READ_BY_STRATEGY = {
    "long_flat": ("threshold",),
    "long_short": ("threshold", "band", "borrow_bps"),
    "top_bottom": ("top_k", "borrow_bps"),
    "sized": ("threshold", "borrow_bps"),
}


class BacktestSettings(BaseModel):
    """How probabilities become positions, what trading costs, and which dates are traded."""

    model_config = ConfigDict(frozen=True, extra="forbid", allow_inf_nan=False)

    strategy: Strategy = "long_flat"
    threshold: float | None = Field(
        default=None, ge=0, le=1, description="The probability above which to buy. Default: the training up rate."
    )
    band: float = Field(default=0.01, ge=0, le=1, description="long_short stays out this close to the threshold.")
    top_k: int = Field(default=1, ge=1, description="top_bottom buys this many symbols and shorts as many.")
    cost_bps: float = Field(
        default=5.0, ge=0, le=MAX_COST_BPS, description="Commission plus slippage per side, in basis points."
    )
    borrow_bps: float = Field(default=50.0, ge=0, description="The yearly fee on short positions, in basis points.")
    start: date | None = Field(default=None, description="The first traded date.")
    end: date | None = Field(default=None, description="The last traded date.")

    def __init__(self, **settings: Any) -> None:
        for name in settings.keys() - type(self).model_fields.keys():
            raise InputError(unknown("backtest setting", name, type(self).model_fields))
        try:
            super().__init__(**settings)
        except ValidationError as error:
            causes = (f"{found['loc'][0]} is {found['input']!r}. {found['msg']}." for found in error.errors())
            raise InputError(" ".join(causes)) from None
        if self.start and self.end and self.start > self.end:
            raise InputError(f"start ({self.start}) is after end ({self.end}). Swap them.")

    def key(self) -> str:
        """A text that is equal for equal trials. Settings that the strategy ignores are left out."""
        values = {name: getattr(self, name) for name in (*_READ_BY_STRATEGY[self.strategy], "cost_bps", "start", "end")}
        shown = (
            f"{name}={abs(value):.12g}" if isinstance(value, float) else f"{name}={value}"  # abs: -0.0 is 0.0
            for name, value in values.items()
            if value is not None
        )
        return " ".join((self.strategy, *shown))
