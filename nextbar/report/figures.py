"""Every figure by name: as matplotlib figures for a notebook, and as the files that are logged with a run."""

from calendar import month_abbr
from collections.abc import Mapping
from itertools import cycle
from weakref import WeakKeyDictionary

import numpy as np
import pandas as pd
from matplotlib.figure import Figure
from pydantic_core import to_json

from nextbar.backtest.results import Backtest
from nextbar.errors import InputError, unknown
from nextbar.models.fitting import FailedFit
from nextbar.models.rules import SignedScore
from nextbar.models.scores import auc_by, confusion
from nextbar.output.storage import csv_text
from nextbar.report import skill
from nextbar.report.chart import BLUE, CHARTS, GREY, MUTED, ORANGE, PALETTE, Chart, Diagnostics
from nextbar.report.equity import backtest_charts, monthly_returns
from nextbar.report.explanations import EXPLANATIONS, Files, Subject, features_ic_chart, importance_chart
from nextbar.report.sheet import MARGIN, Drawing, Sheet, on_sheet
from nextbar.report.skill import Curves, factor_charts
from nextbar.report.summary import label_outcome
from nextbar.verdicts.comparison import BASELINE, Comparison
from nextbar.verdicts.factors import FactorAnalysis

# Each model's curves, cached: several figures show them, and computing them sorts every row.
_CURVES: WeakKeyDictionary[Comparison, dict[str, Curves]] = WeakKeyDictionary()
# The PNG of each chart, by its JSON: the selected model's charts are logged with the model and with the run.
_PNGS: WeakKeyDictionary[Comparison, dict[bytes, bytes]] = WeakKeyDictionary()


def plot(
    comparison: Comparison, name: str, model: str | None = None, *, factors: FactorAnalysis | None = None
) -> Figure:
    """Return the figure `name` for `model`. With no model, show all models if the figure can, or else the selected one.

    `factors`, here and below, adds a selection study's factor figures.
    """
    if model is not None and model not in comparison.probabilities:
        raise InputError(unknown("model", model, comparison.probabilities))
    files = _model_files(comparison, model or comparison.selected, factors)
    drawings = {file.removesuffix(".png"): content for file, content in files.items() if isinstance(content, Drawing)}
    if model is None:
        drawings |= _overview(comparison)
    if name in ("importance", "group_importance") and not comparison.has_importance(model or comparison.selected):
        raise InputError(
            f"Importance was not measured for {model or comparison.selected}. Call evaluate with importance=True, and "
            "name a fitted model: a rule has none."
        )
    return _figure_named(drawings, name, _event_caption(comparison))


def plot_backtest(backtest: Backtest, name: str = "equity") -> Figure:
    return _figure_named(_backtest_drawings(backtest), name)


def model_artifacts(comparison: Comparison, name: str, *, factors: FactorAnalysis | None = None) -> dict[str, bytes]:
    """The files to log for one fitted model or the baseline. `not_explained.txt` lists any explanation that failed."""
    return _encoded(_model_files(comparison, name, factors), comparison)


def run_artifacts(comparison: Comparison, *, factors: FactorAnalysis | None = None) -> dict[str, bytes]:
    """The files to log for a training run: figures of all the models, and the chart data that reports draw."""
    overview = _overview(comparison)
    by_model = {name: _model_charts(comparison, _trace(comparison, name), factors) for name in comparison.fits}
    shown = {f"{name}.png": chart for name, chart in (by_model[comparison.selected] | overview).items()}
    stored = to_json(Diagnostics(overview, by_model), inf_nan_mode="strings")
    return _encoded(shown, comparison) | {CHARTS: stored}


def backtest_artifacts(backtest: Backtest) -> dict[str, bytes]:
    return {f"{name}.png": on_sheet(drawing).png() for name, drawing in _backtest_drawings(backtest).items()}


def _overview(comparison: Comparison) -> dict[str, Chart]:
    ranked = comparison.leaderboard[comparison.leaderboard["name"].isin(list(comparison.probabilities))]
    colours = dict(zip(ranked["name"], cycle(PALETTE))) | {BASELINE: GREY}
    traces = [_trace(comparison, name, colours[name], name == comparison.selected) for name in ranked["name"]]
    charts = {
        "auc_intervals": skill.auc_intervals(ranked, colours),
        "roc": skill.roc("ROC of every model", traces),
        "reliability": skill.reliability("Reliability", [trace for trace in traces if trace.name != BASELINE]),
    }
    if len(measured := comparison.features_ic.dropna(subset="rank_ic")):
        charts["features_ic"] = features_ic_chart(measured, comparison.label.question)
    return charts


def _model_charts(comparison: Comparison, trace: skill.Trace, factors: FactorAnalysis | None) -> dict[str, Chart]:
    """The charts of one model that the HTML report shows."""
    name = trace.name
    charts = {"roc": skill.roc(f"ROC: {name}", [trace])}
    if name in comparison.fits:
        charts["reliability"] = skill.reliability(f"Reliability: {name}", [trace])
        if comparison.has_importance(name):
            charts["importance"] = importance_chart(
                f"Permutation importance: {name}", "feature", comparison.importance(name)
            )
        if len(groups := comparison.group_importance(name)):
            charts["group_importance"] = importance_chart(f"Importance by group: {name}", "group", groups)
    moment = "bar" if comparison.label.study.timeline.is_intraday else "date"
    return charts | (factor_charts(name, factors.tables(name), moment) if factors else {})


def _model_files(comparison: Comparison, name: str, factors: FactorAnalysis | None) -> Files:
    (known, labels), trace = _labelled_rows(comparison), _trace(comparison, name)
    probabilities = comparison.probabilities[name][known]
    files: Files = {f"{stem}.png": chart for stem, chart in _model_charts(comparison, trace, factors).items()}
    if factors:
        files |= {f"factor_{stem}.csv": table for stem, table in factors.tables(name).items()}
    files["confusion_matrix.png"] = skill.confusion_matrix(name, confusion(labels, probabilities))
    if name in comparison.fits:
        years, symbols = comparison.years_and_symbols
        by_year, by_symbol = auc_by(years, labels, probabilities), auc_by(symbols, labels, probabilities)
        files |= {
            "thresholds.png": skill.thresholds(name, trace.curves),
            "auc_by_year.png": skill.auc_by_year(name, by_year, pd.Series(map(len, years.values()), list(years))),
            "auc_by_year.csv": by_year.rename_axis("year").reset_index(name="auc"),
            "auc_by_symbol.png": skill.auc_by_symbol(name, by_symbol),
            "auc_by_symbol.csv": by_symbol.rename_axis("symbol").reset_index(name="auc"),
            **_explain(comparison, name),
        }
    return files


def _explain(comparison: Comparison, name: str) -> Files:
    importance, last = comparison.importance(name), comparison.fits[name][-1]
    if last.pipeline and isinstance(last.pipeline[-1], SignedScore):
        return {}  # A rule's name says all that it does.
    files: Files = {"importance.csv": importance}
    if len(groups := comparison.group_importance(name)):
        files["group_importance.csv"] = groups
    subject, failures = Subject(comparison, name, last.pipeline, last.facts, importance), []
    for explanation in EXPLANATIONS:
        try:
            files |= explanation(subject)
        except Exception as error:  # A user's classifier can raise anything, and its scores still stand.
            failures.append(f"No {explanation.__name__.replace('_', ' ')} for {name}. {FailedFit.of(error).reason}\n")
    return files | ({"not_explained.txt": "".join(failures)} if failures else {})


def _trace(comparison: Comparison, name: str, colour: str = BLUE, highlighted: bool = True) -> skill.Trace:
    curves = _CURVES.setdefault(comparison, {})
    if name not in curves:
        known, labels = _labelled_rows(comparison)
        curves[name] = Curves.of(labels, comparison.probabilities[name][known])
    auc = comparison.leaderboard.set_index("name")["pooled_auc"][name]
    return skill.Trace(name, auc, curves[name], colour, highlighted)


def _labelled_rows(comparison: Comparison) -> tuple[np.ndarray, np.ndarray]:
    """Which rows have a label, and those labels."""
    labels = comparison.rows["label"].to_numpy()
    known = ~np.isnan(labels)
    return known, labels[known].astype(np.int8)


def _backtest_drawings(backtest: Backtest) -> dict[str, Drawing]:
    return {**backtest_charts(backtest), "monthly_returns": _monthly_table(monthly_returns(backtest.equity))}


def _monthly_table(months: pd.DataFrame) -> Sheet:
    sheet = Sheet("Monthly returns", "In percent, after costs.", 0.35 + 0.23 * len(months))
    largest = months.drop(columns="year").abs().max(axis=None) or 1
    for column, heading in enumerate([*month_abbr[1:], "Year"]):
        sheet.write(0.85 + 0.48 * column, sheet.height - 0.1, heading, size=8.5, colour=MUTED, ha="center")
    for row, (year, returns) in enumerate(months.iterrows()):
        y = sheet.height - 0.33 - 0.23 * row
        sheet.write(MARGIN, y, str(year), size=8.5, colour=MUTED)
        for column, value in enumerate(returns):
            if not np.isnan(value):
                x = 0.85 + 0.48 * column
                sheet.tile(x, y, 0.46, 0.21, ORANGE if value < 0 else BLUE, min(abs(value) / largest, 1))
                sheet.write(x, y, f"{100 * value:z.1f}", size=8, ha="center", bold=column == 12)
    return sheet


def _figure_named(drawings: Mapping[str, Drawing], name: str, note: str = "") -> Figure:
    if name not in drawings:
        raise InputError(unknown("figure", str(name), drawings))
    return on_sheet(drawings[name], note).figure()


def _event_caption(comparison: Comparison) -> str:
    """A logged figure is seen on its own, so its caption says what is predicted."""
    return f"The event: {label_outcome(comparison.label)}."


def _encoded(files: Mapping[str, Drawing | pd.DataFrame | str], comparison: Comparison) -> dict[str, bytes]:
    note, drawn = _event_caption(comparison), _PNGS.setdefault(comparison, {})

    def encode(content: Drawing | pd.DataFrame | str) -> bytes:
        if isinstance(content, Chart):
            if (key := to_json(content)) not in drawn:
                drawn[key] = on_sheet(content, note).png()
            return drawn[key]
        if isinstance(content, Sheet):
            return on_sheet(content, note).png()
        return (content if isinstance(content, str) else csv_text(content)).encode()

    return {file: encode(content) for file, content in files.items()}
