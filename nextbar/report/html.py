"""The report: one page with its styles and figures inside it, and no script."""

import base64
from collections.abc import Mapping
from functools import cache

from jinja2 import Environment, PackageLoader, StrictUndefined

from nextbar.backtest.results import ProfitVerdict, Sweep
from nextbar.output.records import records
from nextbar.report.summary import RunSummary


def run_report(summary: RunSummary, figures: Mapping[str, bytes]) -> str:
    """`figures` are the run's artifacts."""
    return _templates().get_template("run.html").render(run=summary, figures=figures)


def backtest_report(
    summary: RunSummary, figures: Mapping[str, bytes], sweep: Sweep, verdict: ProfitVerdict, *, model: str
) -> str:
    """`figures` are the run's artifacts and the backtest's. `model` is the one that the sweep's best trial traded."""
    backtest = sweep.backtest
    return (
        _templates()
        .get_template("backtest.html")
        .render(
            run=summary,
            figures=figures,
            sweep=sweep,
            backtest=backtest,
            profit=verdict,
            model=model,
            years=records(backtest.by_year),
            symbols=records(backtest.by_symbol.sort_values("profit", ascending=False, kind="stable")),
            trials=records(sweep.table.sort_values("sharpe", ascending=False, kind="stable")),
        )
    )


def _figure(value: float | None, form: str) -> str:
    # "z" keeps a small loss from showing as -0.00.
    return "–" if value is None else format(value, f"z,{form}").replace("-", "−")


@cache
def _templates() -> Environment:
    templates = Environment(
        loader=PackageLoader("nextbar.report"),
        autoescape=True,
        undefined=StrictUndefined,
        trim_blocks=True,
        lstrip_blocks=True,
    )
    templates.filters |= {
        "number": lambda value, places=2: _figure(value, f".{places}f"),
        "percent": lambda value, places=1: _figure(value, f".{places}%"),
        "counted": lambda count, noun: f"{count:,} {noun}{'s' * (count != 1)}",
        "day": lambda when: f"{when:%Y-%m-%d}" if when else "",
        "base64": lambda content: base64.b64encode(content).decode(),
    }
    return templates
