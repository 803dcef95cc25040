"""Writes the outcomes of checks as a Data Docs page. It is one file, so that it opens offline and inside MLflow."""

import html
import json
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any

from nextbar.data.checks.validation import Outcome, great_expectations, new_context
from nextbar.output.storage import write_text

_VIEWS = Path(__file__).with_name("views")
_FAILURES = {"critical": "Error", "warning": "Warning", "info": "Info"}
_SHOWN = (
    "observed_value",
    "element_count",
    "unexpected_count",
    "unexpected_percent",
    "missing_count",
    "missing_percent",
)


def write_docs(folder: Path, pages: Mapping[str, Sequence[Outcome]]) -> None:
    """Write `folder / "index.html"`, with a part for each key of `pages`."""
    great_expectations()
    from great_expectations.render import RenderedDocumentContent
    from great_expectations.render.view import DefaultJinjaPageView

    with new_context():
        parts = [_part(name, outcomes) for name, outcomes in pages.items()]
        view = DefaultJinjaPageView(custom_views_directory=str(_VIEWS))
        # Great Expectations looks among its own templates first, so ours has another name.
        page = view.render(RenderedDocumentContent([]), "offline_page.j2", subject=folder.name, pages=parts)
    write_text(folder / "index.html", page)


def _part(name: str, outcomes: Sequence[Outcome]) -> dict[str, Any]:
    """The rendered sections, one for each column. Those with a failure come first."""
    from great_expectations.core import ExpectationValidationResult
    from great_expectations.render.renderer import ValidationResultsColumnSectionRenderer

    by_column: dict[str | None, list[Any]] = {}
    for one in sorted(outcomes, key=lambda outcome: outcome.passed):
        # Data Docs do not show the severity themselves.
        status = "Passed" if one.passed else _FAILURES[one.rule.severity]
        expectation = one.rule.expectation(
            description=_as_text(f"{status}: {one.rule.description}"),
            **{key: _as_text(value) for key, value in one.rule.kwargs.items() if key.startswith("column")},
        )
        result = ExpectationValidationResult(one.passed, expectation.configuration, _as_text(_shown(one)))
        by_column.setdefault(one.rule.kwargs.get("column"), []).append(result)
    renderer = ValidationResultsColumnSectionRenderer()
    sections = [renderer.render(results).to_json_dict() for results in by_column.values()]
    return {"name": name, "passed": sum(one.passed for one in outcomes), "checks": len(outcomes), "sections": sections}


def _shown(outcome: Outcome) -> dict[str, Any]:
    """What a page shows of an outcome: its counts, and the symbol and date of the first failing rows."""
    from great_expectations.util import convert_to_json_serializable

    # Through JSON, because the renderers refuse NumPy's numbers.
    shown = json.loads(json.dumps(convert_to_json_serializable({key: outcome.result.get(key) for key in _SHOWN})))
    if shown["unexpected_percent"] is None:  # The renderers give a count only with its share.
        shown["unexpected_count"] = None
    examples = outcome.examples.astype(str).fillna("missing")
    return shown | {"partial_unexpected_list": [", ".join(filter(None, row)) for row in examples.to_numpy()]}


def _as_text(value: Any) -> Any:
    """Escape a value for Data Docs, which insert it as raw HTML and read `$` as a template placeholder."""
    if isinstance(value, Mapping):
        return {_as_text(key): _as_text(one) for key, one in value.items()}
    if isinstance(value, list | tuple | set):
        return [_as_text(one) for one in value]
    return html.escape(value, quote=True).replace("$", "&#36;") if isinstance(value, str) else value
