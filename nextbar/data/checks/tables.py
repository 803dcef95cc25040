"""The first gate's look at side tables."""

import re
from collections.abc import Sequence
from pathlib import Path

import pandas as pd

from nextbar.data.checks import columns
from nextbar.data.checks.datadocs import write_docs
from nextbar.data.checks.expectations import as_own_findings, validate_own
from nextbar.data.checks.suite import findings_of, joined
from nextbar.data.checks.validation import Outcome, Rule, validate
from nextbar.data.tables import KEYS, SideTable
from nextbar.errors import counted
from nextbar.study.inputs import Expectation

_CHECKS = {
    "expect_column_values_to_not_be_null": ("missing_key", "has no value"),
    "expect_column_values_to_be_unique": ("duplicate_key", "repeats"),
    "expect_compound_columns_to_be_unique": ("duplicate_key", "repeat"),
    "expect_column_values_to_be_between": ("infinite_value", "is infinite"),
    "expect_column_proportion_of_non_null_values_to_be_between": ("empty_column", "has no value"),
}


def check_tables(
    tables: Sequence[SideTable], *, expectations: Sequence[Expectation] = (), docs: Path | None = None
) -> pd.DataFrame:
    """Findings on each table's keys and values, and on the `expectations` that are on it.

    Data Docs go to `docs / "tables"`.
    """
    findings, pages = [findings_of([])], {}
    for number, table in enumerate(tables, 1):
        outcomes = validate(table.rows, _rules(table))
        asked = validate_own(table.rows, expectations, table.name)
        failed = [one for one in outcomes if not one.passed and one.rule.type in _CHECKS]
        findings += [findings_of(_finding(one, table) for one in failed), as_own_findings(asked, table.name)]
        pages[f"{number}-{re.sub(r'[^A-Za-z0-9_]+', '-', table.name):.60}"] = [*outcomes, *asked]
    if docs is not None and pages:
        write_docs(docs / "tables", pages)
    return joined(*findings)


def _rules(table: SideTable) -> list[Rule]:
    keys = [key for key in KEYS if key in table.rows]
    rules = [columns.has_columns(keys), columns.has_rows(), columns.unique(keys), *map(columns.never_missing, keys)]
    for name in table.columns[: columns.MOST_COLUMNS] if len(table.rows) else ():
        rules.append(columns.has_values(name, "warning"))
        if pd.api.types.is_float_dtype(table.rows[name]):
            rules.append(columns.between(name, -columns.FINITE, columns.FINITE, "warning", "Numbers are finite."))
    return rules


def _finding(failed: Outcome, table: SideTable) -> tuple[object, ...]:
    check, problem = _CHECKS[failed.rule.type]
    extent = f"{counted(len(failed.rows), 'row')}" if len(failed.rows) else "any row"
    is_error = failed.rule.severity == "critical"
    message = f"Table {table.name} ({table.origin}): {' and '.join(failed.rule.columns)} {problem} on {extent}."
    return "", pd.NaT, check, "error" if is_error else "warning", message + " Correct or remove those rows." * is_error
