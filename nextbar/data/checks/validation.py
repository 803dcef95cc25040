"""The calls to Great Expectations: validate a frame against rules, and write the outcomes as Data Docs pages."""

import html
import logging
import threading
import warnings
from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path
from typing import Any, Literal

import numpy as np
import pandas as pd

from nextbar.errors import NextbarError

Severity = Literal["critical", "warning", "info"]

# Great Expectations keeps its current context in a global.
_ONE_CONTEXT_AT_A_TIME = threading.Lock()
COLUMN_ARGUMENTS = ("column", "column_A", "column_B")
_ON_HEADERS = "expect_table_column"

_SEVERITIES = {"critical": "Error", "warning": "Warning", "info": "Info"}
_COUNTS = ("element_count", "unexpected_count", "unexpected_percent", "missing_count", "missing_percent")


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
    with _ONE_CONTEXT_AT_A_TIME:
        yield gx.get_context(mode="ephemeral", project_config=settings)


def validate(frame: pd.DataFrame, rules: Sequence[Rule], *, whole: bool = False) -> list[Outcome]:
    """An outcome for each rule, in order. Raises Unevaluable for one that Great Expectations cannot apply.

    Great Expectations hashes a batch, and copies it for each column with gaps. So each rule is given only the columns
    that it reads, unless the frame is small enough to go `whole`.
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
    return Outcome(rule, bool(validated.success), result, rows, frame[shown].take(rows[:10]))


def write_docs(folder: Path, pages: Mapping[str, Sequence[Outcome]]) -> None:
    """Write a Data Docs site with a page for each key of `pages`. The keys must be valid file names."""
    site = {
        "class_name": "SiteBuilder",
        "show_how_to_buttons": False,
        "store_backend": {"class_name": "TupleFilesystemStoreBackend", "base_directory": str(folder.resolve())},
        "site_index_builder": {"class_name": "DefaultSiteIndexBuilder"},
    }
    with new_context() as context:
        for name, outcomes in pages.items():
            _store(context, name, outcomes)
        context.add_data_docs_site(folder.name, site)
        context.build_data_docs()
    # No page shows these animations, and they are most of the site's size.
    for animation in (folder / "static" / "images").glob("*.gif"):
        animation.unlink()


def _store(context: Any, name: str, outcomes: Sequence[Outcome]) -> None:
    gx = great_expectations()
    core, keys = gx.core, gx.data_context.types.resource_identifiers
    # Data Docs do not show the severity themselves.
    expectations = [
        one.rule.expectation(
            description=_as_text(f"{_SEVERITIES[one.rule.severity]}: {one.rule.description}"),
            **{key: _as_text(value) for key, value in one.rule.kwargs.items() if key.startswith("column")},
        )
        for one in outcomes
    ]
    results = [
        core.ExpectationValidationResult(one.passed, expectation.configuration, _as_text(_shown(one)))
        for one, expectation in zip(outcomes, expectations, strict=True)
    ]
    passed, run = sum(one.passed for one in outcomes), core.RunIdentifier(run_name=name)
    statistics = {
        "evaluated_expectations": len(results),
        "successful_expectations": passed,
        "unsuccessful_expectations": len(results) - passed,
        "success_percent": 100 * passed / len(results),
    }
    meta = {"run_id": run, "great_expectations_version": gx.__version__, "batch_spec": {"data_asset_name": name}}
    suite = gx.ExpectationSuite(name)
    suite.expectations = expectations
    context.suites.add(suite)
    context.validation_results_store.set(
        keys.ValidationResultIdentifier(keys.ExpectationSuiteIdentifier(name), run, name),
        core.ExpectationSuiteValidationResult(passed == len(results), results, name, statistics=statistics, meta=meta),
    )


def _shown(outcome: Outcome) -> dict[str, Any]:
    """What a page shows of an outcome: its counts, and the symbol and date of the first failing rows."""
    shown = {key: outcome.result[key] for key in (*_COUNTS, "observed_value") if key in outcome.result}
    examples = outcome.examples.astype(str).fillna("missing")
    return shown | {"partial_unexpected_list": [", ".join(row) for row in examples.to_numpy()]}


def _as_text(value: Any) -> Any:
    """Escape a value for Data Docs, which insert it as raw HTML and read `$` as a template placeholder."""
    if isinstance(value, Mapping):
        return {_as_text(key): _as_text(one) for key, one in value.items()}
    if isinstance(value, list | tuple | set):
        return [_as_text(one) for one in value]
    return html.escape(value, quote=True).replace("$", "&#36;") if isinstance(value, str) else value
