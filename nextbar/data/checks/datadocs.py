"""Data Docs: Great Expectations' pages on what was expected of the data, and what was found."""

import html
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any

from nextbar.data.checks.validation import Outcome, new_context

_SEVERITIES = {"critical": "Error", "warning": "Warning", "info": "Info"}
_COUNTS = ("element_count", "unexpected_count", "unexpected_percent", "missing_count", "missing_percent")


def write_docs(folder: Path, pages: Mapping[str, Sequence[Outcome]]) -> None:
    """A site with a page for each name, which must be fit for a file."""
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
    import great_expectations as gx
    from great_expectations import core
    from great_expectations.data_context.types import resource_identifiers as keys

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
    """The counts, and the first failing rows by their symbol and date."""
    shown = {key: outcome.result[key] for key in (*_COUNTS, "observed_value") if key in outcome.result}
    examples = outcome.examples.astype(str).fillna("missing")
    return shown | {"partial_unexpected_list": [", ".join(row) for row in examples.to_numpy()]}


def _as_text(value: Any) -> Any:
    """Data Docs write values and descriptions into their pages as they are, and read `$` as a template's mark."""
    if isinstance(value, Mapping):
        return {_as_text(key): _as_text(one) for key, one in value.items()}
    if isinstance(value, list | tuple | set):
        return [_as_text(one) for one in value]
    return html.escape(value, quote=True).replace("$", "&#36;") if isinstance(value, str) else value
