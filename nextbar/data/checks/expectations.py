"""A study's own expectations: refusing those that cannot run, and saying which failed."""

import json
import re
from collections.abc import Iterable, Sequence
from dataclasses import replace
from difflib import get_close_matches

import pandas as pd

from nextbar.data.checks.suite import findings_of
from nextbar.data.checks.validation import COLUMN_ARGUMENTS, Outcome, Rule, Unevaluable, validate
from nextbar.data.files import column_key
from nextbar.errors import InputError, counted, some, unknown
from nextbar.study.inputs import Expectation

_SEVERITIES = {"critical": "error", "warning": "warning", "info": "info"}
_SET_ELSEWHERE = {"severity", "description", "meta", "notes", "result_format", "catch_exceptions", "id", "batch_id"}


def check_expectations(expectations: Sequence[Expectation], tables: Iterable[str]) -> None:
    """Refuse an unknown target, type or argument, before any data is read."""
    targets = ["bars", "dataset", *tables]
    for expectation in expectations:
        if expectation.on not in targets:
            raise InputError(f"In the setting expectations: {unknown('`on`', expectation.on, targets)}")
        _as_rule(expectation)


def validate_own(frame: pd.DataFrame, expectations: Sequence[Expectation], on: str) -> list[Outcome]:
    """The outcomes of those that are `on` this frame."""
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
    """A finding for each failed expectation, whose `check` is its type."""
    return findings_of(
        ("", pd.NaT, one.rule.type, _SEVERITIES[one.rule.severity], _failure(one, on))
        for one in outcomes
        if not one.passed
    )


def _spelt_as_in(frame: pd.DataFrame, rule: Rule) -> Rule:
    """`pe` means the column P/E, and `Close` the close, as they do among a study's features."""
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
    from great_expectations.compatibility.pydantic import ValidationError
    from great_expectations.expectations.registry import (
        get_expectation_impl,
        list_registered_expectation_implementations,
    )

    kinds = list_registered_expectation_implementations()
    if expectation.type not in kinds:
        nearest = get_close_matches(expectation.type.lower(), kinds, n=1)
        raise InputError(
            f"Unknown expectation type {expectation.type!r}."
            + (f" Did you mean {nearest[0]!r}?" if nearest else "")
            + " Use one of Great Expectations' own, such as expect_column_values_to_be_between."
        )
    # As the saved study will hold them, so that a date means the same in the first run and in later ones.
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
    allowed = [name for name in get_expectation_impl(rule.type).__fields__ if name not in _SET_ELSEWHERE]
    if strange := [name for name in kwargs if name not in allowed]:
        raise InputError(f"In the expectation {rule.type}: {unknown('argument', strange[0], allowed)}")
    try:
        rule.expectation()
    except ValidationError as error:
        problem = error.errors()[0]
        where = f"{problem['loc'][0]}: ".removeprefix("__root__: ")
        raise InputError(
            f"The expectation {rule.description} has bad kwargs. {where}{problem['msg'].rstrip('.')}."
        ) from None
    return rule
