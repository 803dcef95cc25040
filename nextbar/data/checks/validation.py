"""The calls to Great Expectations: validate a frame against rules."""

import logging
import threading
import warnings
from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager
from dataclasses import dataclass
from typing import Any, Literal
from unittest.mock import patch

import numpy as np
import pandas as pd

from nextbar.errors import NextbarError

Severity = Literal["critical", "warning", "info"]

# Great Expectations keeps its current context in a global.
_ONE_CONTEXT_AT_A_TIME = threading.Lock()
COLUMN_ARGUMENTS = ("column", "column_A", "column_B")
EXAMPLES = 10  # failing rows that are named
_ON_HEADERS = "expect_table_column"


@dataclass(frozen=True, eq=False)
class Rule:
    """An expectation's type, arguments and severity, with the description that Data Docs show for it."""

    type: str
    kwargs: Mapping[str, Any]
    severity: Severity
    description: str

    @property
    def columns(self) -> list[str]:
        named = [self.kwargs[name] for name in COLUMN_ARGUMENTS if name in self.kwargs]
        return named if self.type.startswith(_ON_HEADERS) else [*named, *self.kwargs.get("column_list", ())]

    def expectation(self, **more: Any) -> Any:
        kind = great_expectations().expectations.registry.get_expectation_impl(self.type)
        return kind(**{**self.kwargs, "severity": self.severity, **more})


@dataclass(frozen=True, eq=False)
class Outcome:
    rule: Rule
    passed: bool
    result: dict[str, Any]  # Great Expectations' counts, and its observed value
    rows: np.ndarray  # the positions of the rows that fail, if the rule judges rows
    examples: pd.DataFrame  # the first of those rows: their symbol and date, and the rule's columns

    def flags(self, length: int) -> np.ndarray:
        flagged = np.zeros(length, bool)
        flagged[self.rows] = True
        return flagged


class Unevaluable(NextbarError):
    def __init__(self, rule: Rule, reason: str) -> None:
        super().__init__(f"The expectation {rule.description} cannot be evaluated: {reason.strip().rstrip('.'):.300}.")


def great_expectations() -> Any:
    """Import the library, which takes seconds, and leave the process's warnings as they were."""
    show_warning = warnings.showwarning
    import great_expectations as gx

    # The import calls logging.captureWarnings(True), which would hide every later warning, even the user's own.
    if warnings.showwarning is not show_warning:
        logging.captureWarnings(False)
    return gx


@contextmanager
def new_context() -> Iterator[Any]:
    gx = great_expectations()
    base = gx.data_context.types.base
    settings = base.DataContextConfig(
        store_backend_defaults=base.InMemoryStoreBackendDefaults(init_temp_docs_sites=False),
        progress_bars=base.ProgressBarsConfig(globally=False),
        analytics_enabled=False,
    )
    # Below this size in bytes each batch is hashed, twice, which takes longer than its checks. Nothing reads the hash.
    without_hashing = patch.object(gx.execution_engine.pandas_execution_engine, "HASH_THRESHOLD", 0, create=True)
    with _ONE_CONTEXT_AT_A_TIME, without_hashing:
        yield gx.get_context(mode="ephemeral", project_config=settings)


def validate(frame: pd.DataFrame, rules: Sequence[Rule], *, whole: bool = False) -> list[Outcome]:
    """An outcome for each rule, in order. Raises Unevaluable for one that Great Expectations cannot apply.

    Great Expectations copies a batch for each column with gaps. So each rule is given only the columns that it reads,
    unless the frame is small enough to go `whole`.
    """
    frame = frame.reset_index(drop=True)
    batches: dict[tuple[str, ...] | None, list[int]] = {}
    for number, rule in enumerate(rules):
        batches.setdefault(tuple(frame) if whole else _columns_read(rule, frame), []).append(number)
    results: dict[int, Any] = {}
    with new_context() as context:
        asset = context.data_sources.add_pandas("nextbar").add_dataframe_asset("frame")
        definition = asset.add_batch_definition_whole_dataframe("whole")
        for columns, numbers in batches.items():
            part = frame[:0] if columns is None else frame[list(columns)]
            # Great Expectations compares float32 values one at a time, which is slow.
            part = part.astype({name: "float64" for name, kind in part.dtypes.items() if kind == "float32"})
            # Assigned directly: the constructor compares each expectation with every other, which is slow.
            suite = great_expectations().ExpectationSuite("batch")
            suite.expectations = [rules[number].expectation(meta={"number": number}) for number in numbers]
            validated = definition.get_batch({"dataframe": part}).validate(
                suite, result_format={"result_format": "COMPLETE", "return_unexpected_index_query": False}
            )
            results |= {result.expectation_config.meta["number"]: result for result in validated.results}
    return [_outcome(rule, results[number], frame) for number, rule in enumerate(rules)]


def _columns_read(rule: Rule, frame: pd.DataFrame) -> tuple[str, ...] | None:
    """The columns that a rule needs, or None if it reads only the headers and their types."""
    if rule.type.startswith(_ON_HEADERS):
        return None
    condition = str(rule.kwargs.get("row_condition", ""))
    return tuple(name for name in frame if name in rule.columns or name in condition) or tuple(frame)[:1]


def _outcome(rule: Rule, validated: Any, frame: pd.DataFrame) -> Outcome:
    result = dict(validated.result)
    rows = np.array(result.pop("unexpected_index_list", None) or [], np.intp)
    shown = [name for name in dict.fromkeys(("symbol", "date", *rule.columns)) if name in frame]
    # `exception_info` is one record, or a mapping with a record for each metric that failed.
    records = validated.exception_info or {}
    records = [records] if "raised_exception" in records else records.values()
    for record in records:
        if record["raised_exception"]:
            raise Unevaluable(rule, str(record["exception_message"]))
    return Outcome(rule, bool(validated.success), result, rows, frame[shown].take(rows[:EXAMPLES]))
