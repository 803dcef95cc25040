"""The options that say how to read an ambiguous file, and the limits on the size of the input."""

import io
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from datetime import UTC, datetime
from typing import Literal

from nextbar.data.intraday import Clock
from nextbar.data.loaded import NO_EXTRA, VALUE_COLUMNS, Extra
from nextbar.errors import InputError, unknown
from nextbar.study.inputs import ReturnSettings
from nextbar.study.settings import MOST_SYMBOLS

LIMITS = {
    "rows": 50_000_000,
    "symbols": MOST_SYMBOLS,
    "files": 50_000,
    "rows of holdings": 200_000,
    "cells": 1_000_000_000,  # in a Parquet or Feather file
    "bytes in a file": 8_000_000_000,  # unpacked
    "characters in a line": 4_000_000,
    "bytes in an unpacked workbook": 1_000_000_000,
    "cells in a workbook": 30_000_000,
}
HEAD_ROWS = 100  # The header and the first bar must be within this many rows of the top.
FIELDS = ("date", "symbol", *VALUE_COLUMNS)
_BAR_FIELDS = (*FIELDS, "time")
TABLE_KEYS = ("date", "symbol", "published")
_MEMBER_FIELDS = ("symbol", "first", "last", "date", "added", "removed", "action")
_HOLDING_FIELDS = ("symbol", "shares", "side")
_FRAME_REMEDIES = {
    "columns": "Rename the frame's columns: bars need date and close.",
    "date_format": "Convert the column with pandas.to_datetime first.",
    "decimal": "Convert the column with pandas.to_numeric first.",
    "where": "Filter the frame first.",
}
Where = Mapping[str, str | int | Sequence[str | int]]  # by header: the value, or the values, of the rows to keep


@dataclass(frozen=True)
class Settings:
    """The user's options (see `read_bars`), and the kind of input that is being read."""

    columns: Mapping[str, str] = field(default_factory=dict)
    date_format: str | None = None
    decimal: str | None = None
    encoding: str | None = None
    extra: Extra = NO_EXTRA
    in_memory: bool = False  # whether the input is a DataFrame and not a file
    reads: Literal["bars", "table", "universe", "holdings"] = "bars"
    where: Where = field(default_factory=dict)
    prefer_permno: bool = False  # whether PERMNO is the symbol in a table that has tickers too
    returns: ReturnSettings | None = None  # the column to read as `close`, in place of all prices
    clock: Clock = field(default_factory=Clock)

    def __post_init__(self) -> None:
        if not isinstance(self.columns, Mapping):
            raise InputError(f"columns must map fields to headers, like {{'close': 'Last'}}: {self.columns!r}.")
        for name in self.columns:
            if self.reads == "bars" and name not in _BAR_FIELDS:
                raise InputError(
                    f"{unknown('column', str(name), _BAR_FIELDS)} Put the field first: --column close=Last."
                )
            if self.reads == "holdings" and name not in _HOLDING_FIELDS:
                raise InputError(f"{unknown('column', str(name), _HOLDING_FIELDS)} Put the field first: shares=Qty.")
            if self.reads == "universe" and name not in _MEMBER_FIELDS:
                raise InputError(
                    f"{unknown('column', str(name), _MEMBER_FIELDS)} Put the field first: {{first: Added}}."
                )
        if self.returns:
            in_place_of_prices = dict.fromkeys(VALUE_COLUMNS, "") | {"close": self.returns.column}
            object.__setattr__(self, "columns", {**self.columns, **in_place_of_prices})
        if not isinstance(self.where, Mapping) or not all(map(self.values_of, self.where)):
            raise InputError(f"where must map headers to values, like {{'SERIES': 'EQ'}}: {self.where!r}.")
        if self.decimal not in (None, ".", ","):
            raise InputError(f"decimal must be '.' or ',', not {self.decimal!r}.")
        if self.date_format is not None and not _is_full_date_format(self.date_format):
            raise InputError(
                f"date_format {self.date_format!r} does not spell a day, a month and a year. "
                "Use strftime codes, such as '%d/%m/%Y'."
            )
        try:
            io.TextIOWrapper(io.BytesIO(), self.codec)
        except (LookupError, TypeError, ValueError):
            raise InputError(
                f"Unknown encoding {self.encoding!r}. Use one of Python's names, such as cp1252, shift_jis or utf-16."
            ) from None

    @property
    def codec(self) -> str:
        return self.encoding or "utf-8-sig"

    @property
    def has_flags(self) -> bool:
        return self.reads in ("bars", "holdings")

    def values_of(self, header: str) -> list[str]:
        """The values that `where` allows under a header."""
        values = self.where[header]
        return [str(value) for value in (values if isinstance(values, list | tuple | set) else [values])]

    def remedy(self, setting: str, example: str) -> str:
        """A sentence that tells the user how to set an option. For `columns`, `example` is like "close=HEADER"."""
        if not self.has_flags:
            example = f"{{{example.replace('=', ': ')}}}" if setting in ("columns", "where") else example
            return f"Set the {self.reads}'s `{setting}` to {example}."
        if self.in_memory:
            return _FRAME_REMEDIES[setting]
        flag = "--column" if setting == "columns" else "--" + setting.replace("_", "-")
        return f"Pass {flag} {example}" + (f" (`{setting}` in a study or in Python)." if self.reads == "bars" else ".")


def _is_full_date_format(date_format: str) -> bool:
    day = datetime(2013, 11, 25, tzinfo=UTC)
    try:
        return datetime.strptime(day.strftime(date_format), date_format).date() == day.date()
    except Exception:  # A repeated code raises re.error, an unknown one ValueError, and a number TypeError.
        return False


class LimitError(InputError):
    """The input is larger than one of `LIMITS` allows. Unlike other errors in a file, it stops the whole reading."""


def check_limit(count: int, what: str, remedy: str = "Keep only the symbols and dates that you need.") -> None:
    if count > LIMITS[what]:
        raise LimitError(f"past the limit of {LIMITS[what]:,} {what}. {remedy}")
