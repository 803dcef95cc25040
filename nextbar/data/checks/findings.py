"""Turns measurements into findings: rows of symbol, date, check, severity and message.

A pattern such as a split shows in no single column. So a check gives each suspect case a value, and Great Expectations
tests those values against the check's limit.
"""

from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass, replace
from typing import Any, Literal

import numpy as np
import pandas as pd

from nextbar.data.checks.validation import EXAMPLES, Outcome, Rule, validate
from nextbar.errors import counted

FINDING_TYPES = {"symbol": "str", "date": "datetime64[ns]", "check": "str", "severity": "str", "message": "str"}


@dataclass(frozen=True)
class Check:
    name: str
    severity: Literal["error", "warning"]
    limit: float  # the largest value that passes
    measure: str  # what the value is, in words for Data Docs


@dataclass(frozen=True)
class Measured:
    """One check's value for each case (a bar, a run, a symbol or a feature) that has anything to measure."""

    check: Check
    symbols: np.ndarray
    dates: np.ndarray
    values: np.ndarray
    message: Callable[[int], str]  # words the finding, given a failed case's position
    spans: np.ndarray | None = None  # for an error in bars: each case's first row, and the row after its last
    detail: str = ""  # more text for Data Docs
    failed: Sequence[int] | np.ndarray = ()  # the positions of the cases above the limit, once `judge` has found them


def chosen_cases(*choices: tuple[Measured, np.ndarray]) -> Measured:
    """Join measurements of one check that have spans, keeping the cases that each one's mask chooses."""
    cases = [(measured, case) for measured, chosen in choices for case in np.flatnonzero(chosen).tolist()]
    joined_values: dict[str, Any] = {
        name: np.concatenate([getattr(measured, name)[chosen] for measured, chosen in choices])
        for name in ("symbols", "dates", "values", "spans")
    }
    return Measured(choices[0][0].check, message=lambda at: cases[at][0].message(cases[at][1]), **joined_values)


def judge(measurements: Sequence[Measured], checked: str = "") -> tuple[list[Measured], list[Outcome]]:
    """Return the measurements that exceed their check's limit, and every check's outcome for Data Docs.

    `checked` is all that the checks looked at, such as "1,000 bars". Their cases are only the suspects among that.
    """
    suspected = [measured for measured in measurements if len(measured.values)]
    cases = [
        pd.DataFrame({"symbol": one.symbols, "date": one.dates, one.check.name: np.asarray(one.values, float)})
        for one in suspected
    ]
    outcomes = validate(pd.concat(cases), list(map(_rule, suspected)), whole=True) if cases else []
    offsets = np.cumsum([0, *map(len, cases)])
    judged = [
        replace(measured, failed=outcome.rows - offset)
        for measured, outcome, offset in zip(suspected, outcomes, offsets, strict=False)
    ]
    return [one for one in judged if len(one.failed)], [_outcome(one, checked) for one in judged]


def _rule(measured: Measured) -> Rule:
    check = measured.check
    return Rule(
        "expect_column_values_to_be_between",
        {"column": check.name, "max_value": check.limit},
        "critical" if check.severity == "error" else "warning",
        f"At most {check.limit:g}: {check.measure}.{measured.detail}",
    )


def _outcome(measured: Measured, checked: str) -> Outcome:
    """Great Expectations' own counts are shares of the suspects, so the findings are counted against `checked`."""
    failed = np.asarray(measured.failed, np.intp)
    first = failed[:EXAMPLES]
    where = {"symbol": measured.symbols[first], "date": measured.dates[first]}
    examples = pd.DataFrame(where | {"message": list(map(measured.message, first))}).astype(str).fillna("")
    result = {"observed_value": f"{counted(len(failed), 'finding')} in {checked}"}
    return Outcome(_rule(measured), not len(failed), result, failed, examples)


def as_findings(failures: Sequence[Measured]) -> pd.DataFrame:
    """The findings frame, with a row for each failed case."""
    return findings_of(
        (one.symbols[case], one.dates[case], one.check.name, one.check.severity, one.message(case))
        for one in failures
        for case in one.failed
    )


def findings_of(rows: Iterable[tuple[Any, ...]]) -> pd.DataFrame:
    return joined(pd.DataFrame(list(rows), columns=list(FINDING_TYPES)).astype(FINDING_TYPES))


def joined(*findings: pd.DataFrame) -> pd.DataFrame:
    """Combine frames of findings, sorted with errors first and then by symbol and date."""
    return pd.concat(findings).sort_values(["severity", "symbol", "date"], ignore_index=True)


def refusal_for(findings: pd.DataFrame) -> str | None:
    """The message that stops a run: the first three errors among the findings, or None if there is no error."""
    return " ".join(findings.loc[findings["severity"] == "error", "message"].head(3)) or None
