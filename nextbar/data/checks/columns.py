"""The expectations that every study has of its real columns: schema, missing values, ranges and keys."""

import sys
from collections.abc import Iterable
from dataclasses import dataclass

import numpy as np
import pandas as pd

from nextbar.data.checks.validation import Outcome, Rule, Severity, validate

PRICES = ("close", "open", "high", "low", "adj_close")
MOST_COLUMNS = 30  # of a table: each expectation takes time, however few its rows
FINITE = sys.float_info.max


def has_columns(names: Iterable[str]) -> Rule:
    wanted = list(names)
    kwargs = {"column_set": wanted, "exact_match": False}
    return Rule("expect_table_columns_to_match_set", kwargs, "critical", f"The columns include {', '.join(wanted)}.")


def has_rows() -> Rule:
    return Rule("expect_table_row_count_to_be_between", {"min_value": 1}, "info", "There are rows.")


def unique(names: Iterable[str]) -> Rule:
    keys = list(names)
    words = f"No two rows have the same {' and '.join(keys)}."
    if len(keys) == 1:
        return Rule("expect_column_values_to_be_unique", {"column": keys[0]}, "critical", words)
    return Rule(
        "expect_compound_columns_to_be_unique", {"column_list": keys, "ignore_row_if": "never"}, "critical", words
    )


def never_missing(name: str) -> Rule:
    return Rule("expect_column_values_to_not_be_null", {"column": name}, "critical", "No value is missing.")


def has_values(name: str, severity: Severity) -> Rule:
    kwargs = {"column": name, "min_value": 0, "strict_min": True}
    words = "Some rows have a value. The observed value is their share."
    return Rule("expect_column_proportion_of_non_null_values_to_be_between", kwargs, severity, words)


def between(name: str, lowest: float, highest: float, severity: Severity, words: str, *, strict: bool = False) -> Rule:
    kwargs = {"column": name, "min_value": lowest, "max_value": highest, "strict_min": strict}
    return Rule("expect_column_values_to_be_between", kwargs, severity, words)


@dataclass(frozen=True)
class BarFaults:
    """The rows that fail the expectations on the bars as they came. The first gate acts on these."""

    out_of_range: dict[str, np.ndarray]  # by column: not positive and finite, or for the close, missing
    same_key: np.ndarray  # shares its symbol and date with another row
    outcomes: list[Outcome]


def validate_bars(bars: pd.DataFrame, *, describe: bool) -> BarFaults:
    """With `describe`, also the expectations that change no bar, and are there for Data Docs."""
    positive, or_absent = "Prices are positive and finite.", " A 0 is taken for a missing value."
    ranges = {
        name: between(name, 0, FINITE, "critical", positive + or_absent * (name != "close"), strict=True)
        for name in PRICES
        if name in bars
    }
    if "volume" in bars:
        ranges["volume"] = between("volume", 0, FINITE, "warning", "Volumes are finite and not negative.")
    keys, closes = unique(["symbol", "date"]), never_missing("close")
    rules = [keys, closes, *ranges.values()]
    if describe:
        optional = [name for name in bars if name not in ("symbol", "date", "close", "dividend", "split")]
        rules += [has_columns(["symbol", "date", "close"]), has_rows()]
        rules += [has_values(name, "info") for name in optional[:MOST_COLUMNS]]
    outcomes = dict(zip(rules, validate(bars.astype({"symbol": "category"}), rules), strict=True))
    out_of_range = {name: outcomes[rule].flags(len(bars)) for name, rule in ranges.items()}
    out_of_range["close"] |= outcomes[closes].flags(len(bars))
    return BarFaults(out_of_range, outcomes[keys].flags(len(bars)), list(outcomes.values()))
