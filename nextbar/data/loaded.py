"""What every source of bars returns."""

from dataclasses import dataclass, field

import pandas as pd

VALUE_COLUMNS = ("open", "high", "low", "close", "adj_close", "volume", "dividend", "split")


@dataclass(frozen=True)
class Exclusion:
    symbol: str
    reason: str

    def __str__(self) -> str:
        return f"{self.symbol} is excluded: {self.reason}"


@dataclass(frozen=True)
class Loaded:
    """Bars, and everything that the user must be told about getting them.

    `bars` has `date` (naive datetime64[ns] at midnight), `symbol` (str), `close`, and whichever other
    `VALUE_COLUMNS` the source has, as float64. It is sorted by symbol and date, with a range index.
    """

    bars: pd.DataFrame
    notes: tuple[str, ...] = ()
    excluded: tuple[Exclusion, ...] = ()
    timezones: dict[str, str] = field(default_factory=dict)  # by symbol, where the source says
