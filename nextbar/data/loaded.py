"""What every source of bars returns."""

from dataclasses import dataclass, field

import pandas as pd

from nextbar.errors import some

VALUE_COLUMNS = ("open", "high", "low", "close", "adj_close", "volume", "dividend", "split")
CURRENCY = "currency"  # the header of a column that gives the currency of each bar's prices


@dataclass(frozen=True)
class Exclusion:
    symbol: str
    reason: str

    def __str__(self) -> str:
        return f"{self.symbol} is excluded: {self.reason}"


@dataclass(frozen=True)
class Extra:
    """The columns to read besides the fields. Names match whatever their case and punctuation.

    A name that the source lacks is skipped, since another source may have it.
    """

    numbers: tuple[str, ...] = ()  # as float64; text among them is an error
    categories: tuple[str, ...] = ()  # as str
    others: bool = False  # every remaining column too: float64 if all its cells are numbers, else str
    either: tuple[str, ...] = ()  # these columns, typed as the others would be


NO_EXTRA = Extra()
ALL_EXTRA = Extra(others=True)


@dataclass(frozen=True)
class FieldSources:
    """Where each field came from, in the files that share one layout."""

    files: tuple[str, ...]
    sources: dict[str, str]  # by field: a header in quotes, or words such as "the file's name"

    def __str__(self) -> str:
        return f"{some(self.files, 3)}: " + ", ".join(f"{name} from {text}" for name, text in self.sources.items())


@dataclass(frozen=True)
class SideRows:
    """The rows of a side table, a member list or a holdings file, and what the user must be told about them."""

    rows: pd.DataFrame
    notes: tuple[str, ...]
    origin: str  # what to call the source in a message


@dataclass(frozen=True)
class Loaded:
    """Bars, and everything that the user must be told about getting them.

    `bars` has `date` (naive datetime64[ns] at midnight), `symbol` (str), `close`, and whichever other
    `VALUE_COLUMNS` the source has, as float64, then any `Extra` columns under their headers. It is sorted by symbol
    and date, with a range index. Intraday bars are as `intraday` describes them.
    """

    bars: pd.DataFrame
    notes: tuple[str, ...] = ()
    excluded: tuple[Exclusion, ...] = ()
    timezones: dict[str, str] = field(default_factory=dict)  # by symbol, where the source says
    unused: tuple[str, ...] = ()  # the headers of the columns that were left out
    fields: tuple[FieldSources, ...] = ()
    kinds: dict[str, str] = field(default_factory=dict)  # by symbol: the kind of instrument, where the source says
    currencies: dict[str, str] = field(default_factory=dict)  # by symbol, where the source says
    lengths: dict[str, int] = field(default_factory=dict)  # of intraday bars, by symbol, in nanoseconds
