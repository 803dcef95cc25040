"""The report, as one HTML file that needs no network, and short HTML views for notebooks.

ECharts draws the charts in the browser. The library and the charts' data are gzipped into the page, since every run
stores a report. The page's content security policy lets only the library and `charts.js` run, and nothing load.
"""

import base64
import gzip
import hashlib
import json
import math
import re
from calendar import month_abbr
from collections.abc import Mapping
from dataclasses import is_dataclass
from datetime import date
from functools import cache
from importlib.resources import files
from typing import TYPE_CHECKING, Any

import pandas as pd
from jinja2 import Environment, PackageLoader, StrictUndefined
from pydantic import TypeAdapter

from nextbar.backtest.results import Backtest, ProfitVerdict, Sweep
from nextbar.errors import some
from nextbar.output.formats import records
from nextbar.report import trading
from nextbar.report.chart import CHARTS, Chart, Diagnostics
from nextbar.report.equity import backtest_charts, monthly_returns
from nextbar.report.summary import RunSummary
from nextbar.study.timeline import timeline_of
from nextbar.verdicts.bootstrap import LEVEL
from nextbar.verdicts.wording import STATISTICS

if TYPE_CHECKING:
    from nextbar.verdicts.comparison import Comparison

# For a run stored by 0.1.0 or 0.2.0, a report shows its PNGs. All but these are of the selected model alone.
_PICTURES_OF_ALL_MODELS = ("auc_intervals", "roc", "reliability", "features_ic")


def run_report(summary: RunSummary, figures: Mapping[str, bytes]) -> str:
    """A training run's report. `figures` are the run's artifacts, by file name."""
    charts = _diagnostics(figures, summary, summary.selected, with_rivals=True)
    return _page("run.html", summary, charts, model=summary.selected, run_folder="")


def backtest_report(
    summary: RunSummary,
    figures: Mapping[str, bytes],
    sweep: Sweep,
    verdict: ProfitVerdict,
    *,
    model: str,
    run_id: str = "",
) -> str:
    """`figures` are the training run's artifacts. `model` is the one that the sweep's best trial traded."""
    backtest = sweep.backtest
    months = monthly_returns(backtest.equity)
    shared, differences = trading.differences(sweep.table)
    return _page(
        "backtest.html",
        summary,
        _diagnostics(figures, summary, model, with_rivals=False) | backtest_charts(backtest),
        run_id=run_id,
        run_folder=f"../{summary.run_id}/",
        costs=trading.CostTotals.of(backtest),
        holdings=trading.largest_holdings(backtest),
        sectors=records(backtest.by_sector.sort_values("bet", ascending=False, kind="stable")),
        counting=trading.how_trials_count(sweep.table, verdict),
        shared=shared,
        sweep=sweep,
        backtest=backtest,
        profit=verdict,
        model=model,
        month_names=month_abbr[1:],
        months=dict(zip(months.index, records(months), strict=True)),
        widest_month=months.drop(columns="year").abs().max(axis=None) or 1,
        years=records(backtest.by_year),
        symbols=records(backtest.by_symbol.sort_values("profit", ascending=False, kind="stable")),
        trials=records(
            sweep.table.assign(differences=differences).sort_values("sharpe", ascending=False, kind="stable")
        ),
    )


def study_page(charts: Mapping[str, Chart], **values: object) -> str:
    """A study's current page. `live.overview` gathers its values."""
    return _with_charts("study.html", charts, **values)


def evaluation_view(comparison: "Comparison") -> str:
    """The verdict and the leaderboard for a notebook. The styles do not affect the rest of the page."""
    return _render(
        "evaluation_view.html",
        verdict=comparison.verdict,
        leaderboard=records(comparison.leaderboard),
        selected=comparison.selected,
    )


def backtest_view(backtest: Backtest, verdict: ProfitVerdict) -> str:
    """The verdict and the statistics for a notebook. The styles do not affect the rest of the page."""
    return _render("backtest_view.html", backtest=backtest, profit=verdict)


def _diagnostics(
    figures: Mapping[str, bytes], run: RunSummary, model: str, *, with_rivals: bool
) -> dict[str, Chart | bytes]:
    if CHARTS not in figures:
        pictures = {file.removesuffix(".png"): content for file, content in figures.items() if file.endswith(".png")}
        return {name: one for name, one in pictures.items() if model == run.selected or name in _PICTURES_OF_ALL_MODELS}
    stored = TypeAdapter(Diagnostics).validate_json(figures[CHARTS])
    own = stored.models[model]
    return {**own, **stored.overview} if with_rivals else {**stored.overview, **own}


def _page(template: str, run: RunSummary, charts: Mapping[str, Chart | bytes], **values: object) -> str:
    timeline = timeline_of(run.interval)

    def when(moment: date | None) -> str:
        return timeline.text(pd.Timestamp(moment)) if moment else ""

    return _with_charts(template, charts, run=run, when=when, timeline=timeline, **values)


def _with_charts(template: str, charts: Mapping[str, Chart | bytes], **values: object) -> str:
    drawn = {name: chart for name, chart in charts.items() if isinstance(chart, Chart)}
    data = _packed(json.dumps(_for_script(drawn), separators=(",", ":")))
    return _render(template, charts=charts, chart_data=data, **_scripts(), **values)


@cache
def _scripts() -> dict[str, str]:
    folder = files("nextbar.report")
    library = (folder / "echarts" / "echarts.common.min.js").read_text(encoding="utf-8")
    own = (folder / "templates" / "charts.js").read_text(encoding="utf-8")
    digests = (base64.b64encode(hashlib.sha256(script.encode()).digest()).decode() for script in (library, own))
    allowed = " ".join(f"'sha256-{digest}'" for digest in digests)
    return {"chart_library": _packed(library), "chart_script": own, "allowed_scripts": allowed}


def _packed(text: str) -> str:
    return base64.b64encode(gzip.compress(text.encode(), 6, mtime=0)).decode()


def _for_script(value: Any, field: str = "") -> Any:
    """Charts as JSON values, with null for NaN. Numbers keep five digits, except `x`, which may be an instant."""
    if isinstance(value, float):
        return float(f"{value:.{11 if field == 'x' else 5}g}") if math.isfinite(value) else None
    if isinstance(value, list | tuple):
        return [_for_script(one, field) for one in value]
    if is_dataclass(value) or isinstance(value, dict):
        return {
            name: _for_script(one, name) for name, one in (value if isinstance(value, dict) else vars(value)).items()
        }
    return value


def _render(template: str, **values: object) -> str:
    return _TEMPLATES.get_template(template).render(**values)


def _format_number(value: float | None, form: str, sign: str = "") -> str:
    # "z" keeps a small loss from showing as -0.00.
    return "–" if value is None else format(value, f"{sign}z,{form}").replace("-", "−")


_TEMPLATES = Environment(
    loader=PackageLoader("nextbar.report"),
    autoescape=True,
    undefined=StrictUndefined,
    trim_blocks=True,
    lstrip_blocks=True,
)
_TEMPLATES.globals.update(LEVEL=LEVEL, STATISTICS=STATISTICS)
_TEMPLATES.tests["picture"] = lambda held: isinstance(held, bytes)
_TEMPLATES.filters |= {
    "number": lambda value, places=2: _format_number(value, f".{places}f"),
    "percent": lambda value, places=1: _format_number(value, f".{places}%"),
    "change": lambda value, places=1: _format_number(value, f".{places}%", "+"),
    "counted": lambda count, noun: f"{count:,} {noun}{'s' * (count != 1)}",
    "records": records,
    "some": some,
    "sentence": lambda text: text[:1].upper() + text[1:],
    "day": lambda when: f"{when:%Y-%m-%d}" if when else "",
    "instant": lambda text: re.sub(r"T(\d\d:\d\d).*", r" \1 UTC", text),
    "from_days": lambda days: f"{pd.Timestamp(round(days * 86_400), unit='s'):%F}",
    "base64": lambda content: base64.b64encode(content).decode(),
}
