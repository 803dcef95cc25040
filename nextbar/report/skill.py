"""Figures of how well out-of-sample probabilities match what happened."""

from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any

import numpy as np
import pandas as pd

from nextbar.report.chart import BLUE, INK, MUTED, ORANGE, Chart, Line, Panel, bars, columns
from nextbar.report.curves import Curves
from nextbar.report.lettering import CENTRE, RIGHT
from nextbar.report.scales import Scale, percent, shorten
from nextbar.report.sheet import Drawing, Sheet

_NAMED_SYMBOLS = 25


@dataclass(frozen=True)
class Trace:
    """One model's line in a figure."""

    name: str
    auc: float
    curves: Curves
    colour: str = BLUE
    leads: bool = True

    def line(self, x: np.ndarray, y: np.ndarray, *, dots: bool = False) -> Line:
        style: dict[str, Any] = {"width": 1.9, "dot": 4.5} if self.leads else {"width": 1, "dot": 2.5, "opacity": 0.65}
        return Line.of(x.round(5), y.round(5), self.colour, **style | ({} if dots else {"dot": 0}))


def roc(title: str, traces: list[Trace]) -> Chart:
    caption = "All folds pooled. A small edge hugs the diagonal, so the second panel magnifies the height above it."
    key = [(f"{shorten(_bare(trace.name), 17)}, AUC {trace.auc:.3f}", trace.colour) for trace in traces]
    x = Scale.unit("False positive rate")
    whole = [trace.line(trace.curves.false_positive, trace.curves.true_positive) for trace in reversed(traces)]
    lifts = [trace.line(trace.curves.false_positive, trace.curves.lift) for trace in reversed(traces)]
    y = Scale.over(np.concatenate([[-0.005, 0.005], *(line.y for line in lifts)]))
    panels = [
        Panel(x, Scale.unit(), [*whole, _diagonal(x)], heading="True positive rate"),
        Panel(x, y, [*lifts, Line.level(x, 0)], heading="True minus false positive rate"),
    ]
    return Chart(title, caption, panels, key, abreast=True)


def reliability(title: str, traces: list[Trace]) -> Chart:
    caption = "A point is about a tenth of the out-of-sample rows. On the dashed line, probabilities are right."
    key = [(_bare(trace.name), trace.colour) for trace in traces if len(traces) > 1]
    said = np.concatenate([trace.curves.said for trace in traces])
    happened = np.concatenate([said, *(trace.curves.happened for trace in traces)])
    x, y = Scale.over(said, "Probability given", show=percent), Scale.over(happened, show=percent)
    lines = [trace.line(trace.curves.said, trace.curves.happened, dots=True) for trace in reversed(traces)]
    return Chart(title, caption, [Panel(x, y, [_diagonal(x), *lines], heading="How often the event happened")], key)


def thresholds(name: str, curves: Curves) -> Chart:
    caption = "The share of events (true positives) and of other rows (false positives) that lie above a threshold."
    # A few extreme probabilities would squeeze the rest into a sliver.
    usual = curves.thresholds[2:-2] if len(curves.thresholds) > 100 else curves.thresholds
    x = Scale.over(usual, "Threshold")
    rates = [
        Line.of(curves.thresholds, curves.false_positive, ORANGE),
        Line.of(curves.thresholds, curves.true_positive),
    ]
    gap = [Line.level(x, 0), Line.of(curves.thresholds, curves.lift, INK)]
    panels = [
        Panel(x, Scale.unit(), rates, heading="Rates"),
        Panel(x, Scale.over([-0.005, 0.005, *curves.lift]), gap, heading="True minus false positive rate"),
    ]
    key = [("True positive rate", BLUE), ("False positive rate", ORANGE)]
    return Chart(f"Rates by threshold: {name}", caption, panels, key, abreast=True)


def confusion_matrix(name: str, counts: np.ndarray) -> Sheet:
    total = counts.sum()
    caption = (
        f"Out of sample, saying yes above a probability of 0.5. Right {counts.trace() / total:.1%} of the time; "
        f"always saying yes would be right {counts[1].sum() / total:.1%} of the time."
    )
    sheet = Sheet(f"Confusion matrix: {name}", caption, 2.4)
    across, rows = (2.75, 4.85), (1.6, 0.65)
    for x, y, answer, outcome in zip(across, rows, ("no", "yes"), ("Did not happen", "Happened"), strict=True):
        sheet.write(x, 2.22, f"Said {answer}", size=10, align=CENTRE)
        sheet.write(1.6, y, outcome, size=10, align=RIGHT)
    for (went, said), count in np.ndenumerate(counts):
        x, y = across[said], rows[went]
        sheet.tile(x, y, 2.05, 0.9, BLUE if went == said else ORANGE, count / counts.max())
        sheet.write(x, y + 0.1, f"{count:,}", size=14, bold=True, align=CENTRE)
        sheet.write(x, y - 0.18, f"{count / total:.1%}", align=CENTRE)
    return sheet


def auc_by_year(name: str, aucs: pd.Series) -> Chart:
    caption = f"Above 0.5 in {(aucs > 0.5).sum()} of {aucs.count()} years. The first and last may be partial."
    return Chart(f"AUC by year: {name}", caption, [columns(aucs.to_dict(), "AUC", centre=0.5)])


def auc_by_symbol(name: str, aucs: pd.Series) -> Drawing:
    """A bar each for a few symbols. For more, a histogram beside the best and the worst."""
    ranked = aucs.dropna().sort_values(ascending=False, kind="stable")
    title = f"AUC by symbol: {name}"
    caption = f"Above 0.5 for {(ranked > 0.5).sum():,} of {len(ranked):,}. One symbol's AUC is mostly noise."
    if undefined := len(aucs) - len(ranked):
        caption += f" {undefined:,} had only one outcome, and so no AUC."
    if len(aucs) <= _NAMED_SYMBOLS:
        return Chart(
            title, caption, [bars(aucs.sort_values(ascending=False, kind="stable").to_dict(), "AUC", centre=0.5)]
        )
    sheet = Sheet(title, caption, 3.1)
    counts, edges = np.histogram(ranked, min(40, len(aucs) // 3))
    y = Scale.over([0, max(counts.max(), 5)], "Symbols")
    axes = sheet.panel((0.85, 0.55, 4.5, 3.0), Scale.over([0.5, *edges], "AUC"), y)
    axes.stairs(counts, edges, fill=True, color=BLUE)
    axes.axvline(0.5, color=INK, lw=0.8, ls="--")
    for top, heading, part in ((2.95, "Highest", ranked.head()), (1.6, "Lowest", ranked.tail())):
        sheet.write(4.85, top, heading, bold=True)
        for row, (symbol, value) in enumerate(part.items(), 1):
            sheet.write(4.85, top - 0.2 * row, f"{value:.3f}   {shorten(str(symbol), 18)}", colour=MUTED)
    return sheet


def auc_intervals(leaderboard: pd.DataFrame, colours: Mapping[str, str]) -> Chart:
    caption = "Each line is a 95% interval for one model alone. Only the verdict allows for picking the best of them."
    x = Scale.over([0.5, *leaderboard[["auc", "auc_low", "auc_high"]].to_numpy().ravel()], "AUC (0.5 is chance)")
    y = Scale.rows([_bare(name) for name in leaderboard["name"]])
    lines = [Line.of([0.5, 0.5], [y.low, y.high], INK, width=0.8, dashed=True)]
    for row, model in enumerate(leaderboard.to_dict("records")):
        colour = colours[model["name"]]
        lines.append(Line.of([model["auc_low"], model["auc_high"]], [row, row], colour, width=2))
        lines.append(Line.of([model["auc"]], [row], colour, dot=6))
    return Chart("Out-of-sample AUC", caption, [Panel(x, y, lines, height=0.05 + 0.26 * len(leaderboard))])


def _diagonal(x: Scale) -> Line:
    return Line.of([x.low, x.high], [x.low, x.high], INK, width=0.8, dashed=True)


def _bare(model: str) -> str:
    """Without its module, which would fill a short label and leave users' classifiers looking alike."""
    return model.replace(":", ".").rpartition(".")[2]
