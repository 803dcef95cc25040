"""Expectations on columns: the built-in rules, those that a study adds, and the check of side tables."""

import json
import re
import sys
from collections.abc import Iterable, Sequence
from dataclasses import replace
from difflib import get_close_matches
from pathlib import Path

import pandas as pd

from nextbar.data.checks.data_docs import write_docs
from nextbar.data.checks.findings import findings_of, joined
from nextbar.data.checks.validation import (
    COLUMN_ARGUMENTS,
    Outcome,
    Rule,
    Severity,
    Unevaluable,
    great_expectations,
    validate,
)
from nextbar.data.files import column_key
from nextbar.data.tables import KEYS, SideTable
from nextbar.errors import InputError, counted, some, unknown
from nextbar.study.inputs import Expectation

MOST_COLUMNS = 30  # the columns checked in one table: each expectation takes time, however few the rows
FINITE = sys.float_info.max

_SEVERITIES = {"critical": "error", "warning": "warning", "info": "info"}
_SET_ELSEWHERE = {"severity", "description", "meta", "notes", "result_format", "catch_exceptions", "id", "batch_id"}

# For each built-in expectation on a side table: the finding's check name, and the words for the fault.
_CHECKS = {
    "expect_column_values_to_not_be_null": ("missing_key", "has no value"),
    "expect_column_values_to_be_unique": ("duplicate_key", "repeats"),
    "expect_compound_columns_to_be_unique": ("duplicate_key", "repeat"),
    "expect_column_values_to_be_between": ("infinite_value", "is infinite"),
    "expect_column_proportion_of_non_null_values_to_be_between": ("empty_column", "has no value"),
}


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


def check_expectations(expectations: Sequence[Expectation], tables: Iterable[str]) -> None:
    """Refuse an unknown target, type or argument, before any data is read."""
    targets = ["bars", "dataset", *tables]
    for expectation in expectations:
        if expectation.on not in targets:
            raise InputError(f"In the setting expectations: {unknown('`on`', expectation.on, targets)}")
        _as_rule(expectation)


def validate_own(frame: pd.DataFrame, expectations: Sequence[Expectation], on: str) -> list[Outcome]:
    """Run the study's expectations whose target is `on` ("bars", "dataset" or a table's name) against `frame`."""
    rules = [_spelt_as_in(frame, _as_rule(expectation)) for expectation in expectations if expectation.on == on]
    for rule in rules:
        absent = [name for name in rule.columns if name not in frame]
        if absent and rule.type != "expect_column_to_exist":
            raise InputError(
                f"The expectation {rule.type} on {on} names a column that is not there: {absent[0]!r}. "
                f"Choose from: {some(frame, 40)}."
            )
    try:
        return validate(frame, rules) if rules else []
    except Unevaluable as error:
        raise InputError(f"{error} Check that its kwargs suit the values of {on}.") from None


def as_own_findings(outcomes: Sequence[Outcome], on: str) -> pd.DataFrame:
    """A finding for each of the study's expectations that failed. Its `check` is the expectation's type."""
    return findings_of(
        ("", pd.NaT, one.rule.type, _SEVERITIES[one.rule.severity], _failure(one, on))
        for one in outcomes
        if not one.passed
    )


def _spelt_as_in(frame: pd.DataFrame, rule: Rule) -> Rule:
    """Match a rule's column names to the frame's headers as features do: `pe` finds P/E, and `Close` finds close."""
    headers = {column_key(header): header for header in frame}

    def spelt(name: str) -> str:
        return name if name in frame else headers.get(column_key(name), name)

    names = {key: spelt(rule.kwargs[key]) for key in COLUMN_ARGUMENTS if key in rule.kwargs}
    listed = {"column_list": list(map(spelt, rule.kwargs["column_list"]))} if rule.kwargs.get("column_list") else {}
    return replace(rule, kwargs={**rule.kwargs, **names, **listed})


def _failure(outcome: Outcome, on: str) -> str:
    seen = ""
    if len(outcome.rows):
        first = outcome.examples[:1].astype(str).fillna("missing").iloc[0]
        where = ", ".join(f"{name} {value}" for name, value in first.items())
        extent = f"{counted(len(outcome.rows), 'row')} of {outcome.result['element_count']:,}"
        seen = f" It fails on {extent}, first at {where}."
    elif "observed_value" in outcome.result:
        seen = f" Observed: {outcome.result['observed_value']!s:.200}."
    remedy = " Correct the data, or lower the expectation's severity." * (outcome.rule.severity == "critical")
    return f"An expectation on {on} is not met: {outcome.rule.description}.{seen}{remedy}"


def _as_rule(expectation: Expectation) -> Rule:
    gx = great_expectations()
    registry = gx.expectations.registry
    kinds = registry.list_registered_expectation_implementations()
    if expectation.type not in kinds:
        nearest = get_close_matches(expectation.type.lower(), kinds, n=1)
        raise InputError(
            f"Unknown expectation type {expectation.type!r}."
            + (f" Did you mean {nearest[0]!r}?" if nearest else "")
            + " Use one of Great Expectations' own, such as expect_column_values_to_be_between."
        )
    # A saved study holds its kwargs as JSON. Convert them now, so that a date means the same in every run.
    kwargs = json.loads(json.dumps(expectation.kwargs, default=str))
    arguments = ", ".join(f"{name}={value!r:.80}" for name, value in kwargs.items())
    for bound in ("min_value", "max_value"):
        # Great Expectations cannot compare a column of dates with a day that has no time.
        if re.fullmatch(r"\d{4}-\d\d-\d\d", str(kwargs.get(bound))):
            kwargs[bound] += "T00:00:00"
    rule = Rule(expectation.type, kwargs, expectation.severity, f"{expectation.type}({arguments})")
    if not isinstance(kwargs.get("column_list", []), list) or not all(isinstance(name, str) for name in rule.columns):
        raise InputError(
            f"The expectation {rule.description} must name its columns as text: quote them, and list several as [a, b]."
        )
    allowed = [name for name in registry.get_expectation_impl(rule.type).__fields__ if name not in _SET_ELSEWHERE]
    if strange := [name for name in kwargs if name not in allowed]:
        raise InputError(f"In the expectation {rule.type}: {unknown('argument', strange[0], allowed)}")
    try:
        rule.expectation()
    except gx.compatibility.pydantic.ValidationError as error:
        problem = error.errors()[0]
        where = f"{problem['loc'][0]}: ".removeprefix("__root__: ")
        raise InputError(
            f"The expectation {rule.description} has bad kwargs. {where}{problem['msg'].rstrip('.')}."
        ) from None
    return rule


def check_tables(
    tables: Sequence[SideTable], *, expectations: Sequence[Expectation] = (), docs: Path | None = None
) -> pd.DataFrame:
    """Check each side table's keys, values and own expectations. Data Docs go to `docs / "tables"`."""
    findings, pages = [findings_of([])], {}
    for table in tables:
        outcomes = validate(table.rows, _table_rules(table))
        asked = validate_own(table.rows, expectations, table.name)
        failed = [one for one in outcomes if not one.passed and one.rule.type in _CHECKS]
        findings += [findings_of(_finding(one, table) for one in failed), as_own_findings(asked, table.name)]
        pages[table.name] = [*outcomes, *asked]
    if docs is not None and pages:
        write_docs(docs / "tables", pages)
    return joined(*findings)


def _table_rules(table: SideTable) -> list[Rule]:
    keys = [key for key in KEYS if key in table.rows]
    rules = [has_columns(keys), has_rows(), unique(keys), *map(never_missing, keys)]
    for name in table.columns[:MOST_COLUMNS] if len(table.rows) else ():
        rules.append(has_values(name, "warning"))
        if pd.api.types.is_float_dtype(table.rows[name]):
            rules.append(between(name, -FINITE, FINITE, "warning", "Numbers are finite."))
    return rules


def _finding(failed: Outcome, table: SideTable) -> tuple[object, ...]:
    check, problem = _CHECKS[failed.rule.type]
    extent = f"{counted(len(failed.rows), 'row')}" if len(failed.rows) else "any row"
    is_error = failed.rule.severity == "critical"
    message = f"Table {table.name} ({table.origin}): {' and '.join(failed.rule.columns)} {problem} on {extent}."
    return "", pd.NaT, check, "error" if is_error else "warning", message + " Correct or remove those rows." * is_error
