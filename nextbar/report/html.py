"""The report, as one HTML file with no script, and short HTML views for notebooks.

A chart's lines and bars are SVG paths. Its text is HTML, which keeps its size on a phone and uses the reader's fonts.
"""

import base64
from calendar import month_abbr
from collections.abc import Mapping
from typing import TYPE_CHECKING

import numpy as np
from jinja2 import Environment, PackageLoader, StrictUndefined
from pydantic import TypeAdapter

from nextbar.backtest.results import Backtest, ProfitVerdict, Sweep
from nextbar.errors import some
from nextbar.output.formats import records
from nextbar.report.chart import CHARTS, Box, Chart, Diagnostics, Line, Panel
from nextbar.report.equity import backtest_charts, monthly_returns
from nextbar.report.summary import RunSummary

if TYPE_CHECKING:
    from nextbar.verdicts.comparison import Comparison

# A run stored by 0.1.0 has no charts.json, so its reports show these PNGs instead.
_PICTURES = ("auc_intervals", "roc", "reliability", "importance")
SIDE = 1000  # of the SVG square that holds a panel. The page stretches it to any width.
MOST_POINTS = 1600  # in one SVG line


def run_report(summary: RunSummary, figures: Mapping[str, bytes]) -> str:
    """A training run's report. `figures` are the run's artifacts, by file name."""
    charts = _diagnostics(figures, summary.selected, with_rivals=True)
    return _render("run.html", run=summary, charts=charts, model=summary.selected)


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
    return _render(
        "backtest.html",
        run=summary,
        run_id=run_id,
        charts=_diagnostics(figures, model, with_rivals=False) | backtest_charts(backtest),
        sweep=sweep,
        backtest=backtest,
        profit=verdict,
        model=model,
        month_names=month_abbr[1:],
        months=dict(zip(months.index, records(months), strict=True)),
        widest_month=months.drop(columns="year").abs().max(axis=None) or 1,
        years=records(backtest.by_year),
        symbols=records(backtest.by_symbol.sort_values("profit", ascending=False, kind="stable")),
        trials=records(sweep.table.sort_values("sharpe", ascending=False, kind="stable")),
    )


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


def _diagnostics(figures: Mapping[str, bytes], model: str, *, with_rivals: bool) -> dict[str, Chart | bytes]:
    if CHARTS not in figures:
        return {name: figures[f"{name}.png"] for name in _PICTURES if f"{name}.png" in figures}
    stored = TypeAdapter(Diagnostics).validate_json(figures[CHARTS])
    own = stored.models[model]
    return {**own, **stored.overview} if with_rivals else {**stored.overview, **own}


def _render(template: str, **values: object) -> str:
    return _TEMPLATES.get_template(template).render(**values)


def _format_number(value: float | None, form: str, sign: str = "") -> str:
    # "z" keeps a small loss from showing as -0.00.
    return "–" if value is None else format(value, f"{sign}z,{form}").replace("-", "−")


def line_path(line: Line, panel: Panel, *, dots: bool = False) -> str:
    """The SVG path of a line. With `dots`, each point is a zero-length stroke, which round caps draw as a dot."""
    xs, ys = _svg_coordinates(panel, line.x, line.y)
    steps, drawing = [], False
    for at in _points_to_draw(ys):
        if known := bool(np.isfinite(xs[at] + ys[at])):
            steps.append(f"{'L' if drawing and not dots else 'M'}{xs[at]:.1f} {ys[at]:.1f}{'h0' * dots}")
        drawing = known
    return "".join(steps)


def box_path(box: Box, panel: Panel) -> str:
    (left, right), (bottom, top) = _svg_coordinates(panel, [box.left, box.right], [box.bottom, box.top])
    return f"M{left:.1f} {bottom:.1f}H{right:.1f}V{top:.1f}H{left:.1f}z"


def grid_path(panel: Panel) -> str:
    xs, ys = _svg_coordinates(panel, list(panel.x.ticks), list(panel.y.ticks))
    return "".join([*(f"M{x:.1f} 0V{SIDE}" for x in xs), *(f"M0 {y:.1f}H{SIDE}" for y in ys)])


def _svg_coordinates(panel: Panel, xs: list[float], ys: list[float]) -> tuple[np.ndarray, np.ndarray]:
    return SIDE * panel.x.share(xs), SIDE * (1 - panel.y.share(ys))


def _points_to_draw(ys: np.ndarray) -> np.ndarray:
    """The indices to draw. A long line keeps the high and low of each short stretch, so that no crash is hidden."""
    if len(ys) <= MOST_POINTS:
        return np.arange(len(ys))
    stretches = np.array_split(np.arange(len(ys)), MOST_POINTS // 2)
    # A NaN counts as both the highest and the lowest, so gaps stay too.
    kept = [stretch[pick(ys[stretch])] for stretch in stretches for pick in (np.argmin, np.argmax)]
    return np.unique([0, *kept, len(ys) - 1])


_TEMPLATES = Environment(
    loader=PackageLoader("nextbar.report"),
    autoescape=True,
    undefined=StrictUndefined,
    trim_blocks=True,
    lstrip_blocks=True,
)
_TEMPLATES.globals.update(SIDE=SIDE, line_path=line_path, box_path=box_path, grid_path=grid_path)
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
    "base64": lambda content: base64.b64encode(content).decode(),
}
