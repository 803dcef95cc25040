"""Patterns that no column shows by itself, such as a split: measured here, and judged by Great Expectations."""

from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass
from typing import Any, Literal

import numpy as np
import pandas as pd

from nextbar.data.checks.validation import Outcome, Rule, validate

FINDING_TYPES = {"symbol": "str", "date": "datetime64[ns]", "check": "str", "severity": "str", "message": "str"}


@dataclass(frozen=True)
class Check:
    name: str
    severity: Literal["error", "warning"]
    limit: float  # the largest value that passes
    measure: str


@dataclass(frozen=True)
class Measured:
    """One check's value for each case (a bar, a run, a symbol or a feature) that has anything to measure."""

    check: Check
    symbols: np.ndarray
    dates: np.ndarray
    values: np.ndarray
    message: Callable[[int], str]  # for a failed case, by its position
    spans: np.ndarray | None = None  # for an error in bars: each case's first row, and the row after its last
    detail: str = ""  # for Data Docs


@dataclass(frozen=True)
class FailedCheck:
    measured: Measured
    cases: np.ndarray
    is_error: bool


def judge(measurements: Sequence[Measured]) -> tuple[list[FailedCheck], list[Outcome]]:
    """Validate one table, with a row per case and a column per check. A check with no case costs nothing."""
    measurements = [measured for measured in measurements if len(measured.values)]
    if not measurements:
        return [], []
    offsets = np.cumsum([0, *(len(measured.values) for measured in measurements)])
    cases = [
        pd.DataFrame({"symbol": one.symbols, "date": one.dates, one.check.name: np.asarray(one.values, float)})
        for one in measurements
    ]
    rules = [
        Rule(
            "expect_column_values_to_be_between",
            {"column": one.check.name, "max_value": one.check.limit},
            "critical" if one.check.severity == "error" else "warning",
            f"At most {one.check.limit:g}: {one.check.measure}.{one.detail}",
        )
        for one in measurements
    ]
    outcomes = validate(pd.concat(cases), rules, whole=True)
    failures = [
        FailedCheck(measured, outcome.rows - offset, outcome.rule.severity == "critical")
        for measured, outcome, offset in zip(measurements, outcomes, offsets, strict=False)
        if not outcome.passed
    ]
    return failures, outcomes


def as_findings(failures: Sequence[FailedCheck]) -> pd.DataFrame:
    """A row per failed case."""
    return findings_of(
        (
            failure.measured.symbols[case],
            failure.measured.dates[case],
            failure.measured.check.name,
            "error" if failure.is_error else "warning",
            failure.measured.message(case),
        )
        for failure in failures
        for case in failure.cases
    )


def findings_of(rows: Iterable[tuple[Any, ...]]) -> pd.DataFrame:
    return joined(pd.DataFrame(list(rows), columns=list(FINDING_TYPES)).astype(FINDING_TYPES))


def joined(*findings: pd.DataFrame) -> pd.DataFrame:
    """Errors first, then by symbol and date."""
    return pd.concat(findings).sort_values(["severity", "symbol", "date"], ignore_index=True)


def refusal_for(findings: pd.DataFrame) -> str | None:
    """The first few errors, if there are any."""
    return " ".join(findings.loc[findings["severity"] == "error", "message"].head(3)) or None
