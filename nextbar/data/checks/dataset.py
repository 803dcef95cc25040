"""Checks the features and labels just before the models see them."""

from collections.abc import Callable, Iterator, Sequence
from dataclasses import replace
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd

from nextbar.data import spill
from nextbar.data.checks.data_docs import write_docs
from nextbar.data.checks.expectations import as_own_findings, has_columns, has_rows, has_values, unique, validate_own
from nextbar.data.checks.findings import Check, Measured, as_findings, findings_of, joined, judge
from nextbar.data.checks.validation import Outcome, Rule, validate
from nextbar.errors import counted
from nextbar.study.inputs import Expectation

FEATURE_RANGE = Check("feature_range", "error", 1e9, "a feature's largest magnitude")
EMPTY_FEATURE = Check("empty_feature", "warning", 0, "1 for a feature with no value")
CONSTANT_FEATURE = Check("constant_feature", "warning", 0, "1 for a feature with one value")
SHORT_HISTORY = Check("too_little_history", "error", 0, "the labelled dates still needed")

UNIQUE_KEYS = unique(["date", "symbol"])  # In the order of the rows, in which they are hashed quickest.
LABELS = Rule(
    "expect_column_values_to_be_in_set", {"column": "label", "value_set": [0, 1]}, "critical", "Labels are 0 or 1."
)
BALANCE = Rule(
    "expect_column_mean_to_be_between",
    {"column": "label", "min_value": 0.2, "max_value": 0.8},
    "warning",
    "Between 20% and 80% of the labels are 1. None or all is an error.",
)


def check_dataset(
    features: np.ndarray,
    names: Sequence[str],
    keys: pd.DataFrame,
    *,
    min_dates: int,
    expectations: Sequence[Expectation] = (),
    docs: Path | None = None,
) -> pd.DataFrame:
    """Findings on `features` (rows x `names`) and their `keys` (date, symbol, label, and any other columns).

    The matrix is never copied. The built-in expectations see each feature's extremes, and a study's own see the
    columns that they name. Data Docs go to `docs / "dataset"`.
    """
    # A view: only the columns that a rule reads are ever taken out of it.
    table = pd.concat([keys.reset_index(drop=True), pd.DataFrame(features, columns=list(names), copy=False)], axis=1)
    table = table.loc[:, ~table.columns.duplicated()]
    rules = [UNIQUE_KEYS, LABELS, BALANCE] if keys["label"].notna().any() else []
    if docs is not None:
        rules += [has_columns(keys), has_rows(), has_values("label", "info")]
    outcomes = validate(table, rules) if rules else []
    asked = validate_own(table, expectations, "dataset") if len(table) else []
    measurements = [*_features(features, names, describe=docs is not None), _history(keys, min_dates)]
    failures, patterns = judge(measurements, f"{counted(len(names), 'feature')} and {counted(len(keys), 'row')}")
    if docs is not None:
        write_docs(docs / "dataset", {"dataset": [*outcomes, *asked, *patterns]})
    of_keys = findings_of(finding for one in outcomes if not one.passed for finding in _of_keys(one, keys))
    return joined(as_findings(failures), of_keys, as_own_findings(asked, "dataset"))


def _overall(check: Check, values: Sequence[float] | np.ndarray, message: Callable[[int], str]) -> Measured:
    """A measurement whose cases have no symbol or date."""
    symbols, dates = np.full(len(values), "", object), np.full(len(values), "NaT", "datetime64[ns]")
    return Measured(check, symbols, dates, np.asarray(values, float), message)


def _features(features: np.ndarray, names: Sequence[str], *, describe: bool) -> list[Measured]:
    facts = [
        (np.fmin.reduce(values, initial=np.nan), np.fmax.reduce(values, initial=np.nan), np.isnan(values).sum())
        for values in spill.columns_of(features)
    ]
    lowest, highest, missing = np.array(facts, float).reshape(-1, 3).T
    largest = np.fmax(np.abs(lowest), np.abs(highest))
    measurements = [
        _overall(
            FEATURE_RANGE,
            largest,
            lambda at: (
                f"The feature {names[at]} reaches a magnitude of {largest[at]:g}, above the limit of "
                f"{FEATURE_RANGE.limit:g}. Look for a corrupt price or volume, or leave out the feature's group."
            ),
        ),
        _overall(
            EMPTY_FEATURE,
            np.isnan(largest) & (len(features) > 0),
            lambda at: f"The feature {names[at]} is missing on every row, so it adds nothing.",
        ),
        _overall(
            CONSTANT_FEATURE,
            (lowest == highest) & (len(features) > 1),
            lambda at: f"The feature {names[at]} is always {lowest[at]:g}, so it adds nothing.",
        ),
    ]
    if describe and len(features):
        ranges = "".join(
            f"\n{name}: {low:.4g} to {high:.4g}, {absent / len(features):.1%} missing"
            for name, low, high, absent in zip(names, lowest, highest, missing, strict=True)
        )
        measurements[0] = replace(measurements[0], detail=ranges)
    return measurements


def _history(keys: pd.DataFrame, min_dates: int) -> Measured:
    dates = keys["date"][keys["label"].notna()].nunique()
    return _overall(
        SHORT_HISTORY,
        [max(min_dates - dates, 0)],
        lambda _: (
            f"Too little history: {counted(dates, 'date')} with a label, and this study needs {min_dates:,}. "
            "Use a longer history (an earlier --start), fewer --folds, a shorter --horizon or less dead band."
        ),
    )


def _of_keys(failed: Outcome, keys: pd.DataFrame) -> Iterator[tuple[Any, ...]]:
    """Word a failed expectation on the keys or labels as findings."""

    def by_symbol(check: str, rows: pd.DataFrame, problem: str) -> Iterator[tuple[Any, ...]]:
        for symbol, first, count in rows.groupby("symbol", observed=True)["date"].agg(["min", "size"]).itertuples():
            yield symbol, first, check, "error", f"{counted(count, 'row')} with {problem}"

    rows = keys.take(failed.rows)
    if failed.rule is UNIQUE_KEYS:
        repeats = rows[rows.duplicated(["symbol", "date"])]
        yield from by_symbol("duplicate_key", repeats, "a repeated date. Keep one bar a date.")
    elif failed.rule is LABELS:
        yield from by_symbol("bad_label", rows, "a label that is not 0, 1 or missing.")
    elif failed.rule is BALANCE:
        ups = failed.result["observed_value"]
        share, commoner = max(ups, 1 - ups), "up" if ups > 0.5 else "down"
        if share == 1:
            remedy = "Use a longer history, a shorter --horizon or a narrower dead band."
            message = f"Every label is {commoner}, so there is only one class to learn. {remedy}"
            yield "", pd.NaT, "one_class", "error", message
        elif share < 1:
            message = f"{share:.0%} of the labels are {commoner}, so accuracy will flatter. Go by the AUC."
            yield "", pd.NaT, "imbalance", "warning", message
