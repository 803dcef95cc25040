"""Measurements in, findings out: a Great Expectations suite holds each check's limit and severity."""

import html
import threading
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any, Literal

import numpy as np
import pandas as pd

# Great Expectations keeps its current context in a global.
_ONE_CONTEXT_AT_A_TIME = threading.Lock()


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


@dataclass(frozen=True)
class FailedCheck:
    measured: Measured
    cases: np.ndarray
    is_error: bool


def validate(name: str, measurements: Sequence[Measured], docs: Path | None) -> list[FailedCheck]:
    """Validate one table, with a row per case and a column per check. Data Docs go to `docs / name`."""
    import great_expectations as gx
    from great_expectations.data_context.types import base
    from great_expectations.expectations import ExpectColumnValuesToBeBetween
    from great_expectations.expectations.metadata_types import FailureSeverity

    offsets = np.cumsum([0, *(len(measured.values) for measured in measurements)])
    table = pd.DataFrame({"case": np.arange(offsets[-1])})
    for measured, offset in zip(measurements, offsets, strict=False):
        # Any other float type is compared one value at a time.
        table[measured.check.name] = pd.Series(measured.values, np.arange(len(measured.values)) + offset, "float64")
    # Data Docs write values into their pages as they are.
    table["symbol"] = [html.escape(str(symbol)) for measured in measurements for symbol in measured.symbols]
    table["date"] = np.datetime_as_string(np.concatenate([measured.dates for measured in measurements]), "D")

    settings = base.DataContextConfig(
        store_backend_defaults=base.InMemoryStoreBackendDefaults(init_temp_docs_sites=False),
        progress_bars=base.ProgressBarsConfig(globally=False),
        analytics_enabled=False,
    )
    expectations = [
        ExpectColumnValuesToBeBetween(
            column=check.name,
            max_value=check.limit,
            severity=FailureSeverity.CRITICAL if check.severity == "error" else FailureSeverity.WARNING,
            # Data Docs do not show the severity themselves.
            description=f"{check.severity.capitalize()} above {check.limit:g}: {check.measure}.",
        )
        for check in (measured.check for measured in measurements)
    ]
    with _ONE_CONTEXT_AT_A_TIME:
        context = gx.get_context(mode="ephemeral", project_config=settings)
        asset = context.data_sources.add_pandas("nextbar").add_dataframe_asset(name)
        batch = asset.add_batch_definition_whole_dataframe(name).get_batch({"dataframe": table})
        suite = gx.ExpectationSuite(name, expectations=expectations)
        outcome: Any = batch.validate(
            suite,
            result_format={"result_format": "COMPLETE", "unexpected_index_column_names": ["case", "symbol", "date"]},
        )
        results = {result.expectation_config.kwargs["column"]: result for result in outcome.results}
        failures = [
            FailedCheck(
                measured,
                np.array([row["case"] for row in result.result["unexpected_index_list"]]) - offset,
                result.expectation_config.severity == FailureSeverity.CRITICAL,
            )
            for measured, offset in zip(measurements, offsets, strict=False)
            if not (result := results[measured.check.name]).success
        ]
        if docs is not None:
            _write_docs(context, suite, outcome, docs / name)
    return failures


def _write_docs(context: Any, suite: Any, outcome: Any, folder: Path) -> None:
    from great_expectations.core import RunIdentifier
    from great_expectations.data_context.types import resource_identifiers as keys

    run = outcome.meta["run_id"] = RunIdentifier(run_name=suite.name)
    key = keys.ValidationResultIdentifier(keys.ExpectationSuiteIdentifier(suite.name), run, suite.name)
    context.suites.add(suite)
    context.validation_results_store.set(key, outcome)
    site = {
        "class_name": "SiteBuilder",
        "show_how_to_buttons": False,
        "store_backend": {"class_name": "TupleFilesystemStoreBackend", "base_directory": str(folder.resolve())},
        "site_index_builder": {"class_name": "DefaultSiteIndexBuilder"},
    }
    context.add_data_docs_site(suite.name, site)
    context.build_data_docs()
    # No page shows these animations, and they are most of the site's size.
    for animation in (folder / "static" / "images").glob("*.gif"):
        animation.unlink()


def as_findings(failures: Sequence[FailedCheck]) -> pd.DataFrame:
    """A row per failed case: errors first, then by symbol and date."""
    rows = [
        (
            failure.measured.symbols[case],
            failure.measured.dates[case],
            failure.measured.check.name,
            "error" if failure.is_error else "warning",
            failure.measured.message(case),
        )
        for failure in failures
        for case in failure.cases
    ]
    columns = {"symbol": "str", "date": "datetime64[ns]", "check": "str", "severity": "str", "message": "str"}
    findings = pd.DataFrame(rows, columns=list(columns)).astype(columns)
    return findings.sort_values(["severity", "symbol", "date"], ignore_index=True)
