"""Figures of how well out-of-sample probabilities match what happened."""

from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any

import numpy as np
import pandas as pd

from nextbar.report.curves import Curves
from nextbar.report.lettering import CENTRE, RIGHT
from nextbar.report.sheet import BLUE, GREY, INK, MUTED, ORANGE, WIDTH, Scale, Sheet, bars, percent, shorten

_LEFT, _RIGHT = (0.75, 0.55, 3.25, 3.05), (4.25, 0.55, WIDTH - 0.2, 3.05)
_NAMED_SYMBOLS = 25


@dataclass(frozen=True)
class Trace:
    """One model's line in a figure."""

    name: str
    auc: float
    curves: Curves
    colour: str = BLUE
    leads: bool = True

    @property
    def style(self) -> dict[str, Any]:
        return {"color": self.colour} | ({"lw": 1.9, "ms": 4.5} if self.leads else {"lw": 1, "ms": 2.5, "alpha": 0.65})


def roc(title: str, traces: list[Trace]) -> bytes:
    caption = "Out of sample. A small edge hugs the diagonal, so the right panel magnifies the height above it."
    key = [(f"{shorten(_bare(trace.name), 17)}, AUC {trace.auc:.3f}", trace.colour) for trace in traces]
    sheet = Sheet(title, caption, 3.35, key=key)
    x = Scale.unit("False positive rate")
    whole = sheet.panel(_LEFT, x, Scale.unit("True positive rate"), "ROC curve")
    lifts = np.concatenate([[-0.005, 0.005], *(trace.curves.lift for trace in traces)])
    magnified = sheet.panel(_RIGHT, x, Scale.over(lifts), "True minus false positive rate")
    whole.plot([0, 1], [0, 1], color=INK, lw=0.8, ls="--", zorder=3)
    magnified.plot([0, 1], [0, 0], color=INK, lw=0.8, ls="--", zorder=3)
    for trace in reversed(traces):
        whole.plot(trace.curves.false_positive, trace.curves.true_positive, **trace.style)
        magnified.plot(trace.curves.false_positive, trace.curves.lift, **trace.style)
    return sheet.png()


def reliability(title: str, traces: list[Trace]) -> bytes:
    caption = "A point is about a tenth of the out-of-sample rows. On the dashed line, probabilities are right."
    key = [(_bare(trace.name), trace.colour) for trace in traces if len(traces) > 1]
    sheet = Sheet(title, caption, 3.1, key=key)
    said = np.concatenate([trace.curves.said for trace in traces])
    happened = np.concatenate([said, *(trace.curves.happened for trace in traces)])
    x, y = Scale.over(said, "Probability given", show=percent), Scale.over(happened, "Share that went up", show=percent)
    axes = sheet.panel((0.85, 0.55, WIDTH - 0.3, 3.05), x, y)
    axes.plot([x.low, x.high], [x.low, x.high], color=INK, lw=0.8, ls="--")
    for trace in reversed(traces):
        axes.plot(trace.curves.said, trace.curves.happened, "o-", **trace.style)
    return sheet.png()


def thresholds(name: str, curves: Curves) -> bytes:
    caption = "The share of ups (true positives) and of downs (false positives) that a threshold would call up."
    key = [("True positive rate", BLUE), ("False positive rate", ORANGE)]
    sheet = Sheet(f"Rates by threshold: {name}", caption, 3.35, key=key)
    # A few extreme probabilities would squeeze the rest into a sliver.
    usual = curves.thresholds[2:-2] if len(curves.thresholds) > 100 else curves.thresholds
    x = Scale.over(usual, "Threshold")
    rates = sheet.panel(_LEFT, x, Scale.unit(), "Rates")
    rates.plot(curves.thresholds, curves.false_positive, color=ORANGE, lw=1.4)
    rates.plot(curves.thresholds, curves.true_positive, color=BLUE, lw=1.4)
    gap = sheet.panel(_RIGHT, x, Scale.over([-0.005, 0.005, *curves.lift]), "True minus false positive rate")
    gap.axhline(0, color=GREY, lw=1)
    gap.plot(curves.thresholds, curves.lift, color=INK, lw=1.4)
    return sheet.png()


def confusion_matrix(name: str, counts: np.ndarray) -> bytes:
    total = counts.sum()
    caption = (
        f"Out of sample, saying up above a probability of 0.5. Right {counts.trace() / total:.1%} of the time; "
        f"always saying up would be right {counts[1].sum() / total:.1%} of the time."
    )
    sheet = Sheet(f"Confusion matrix: {name}", caption, 2.4)
    columns, rows = (2.75, 4.85), (1.6, 0.65)
    for x, y, word in zip(columns, rows, ("down", "up"), strict=True):
        sheet.write(x, 2.22, f"Said {word}", size=10, align=CENTRE)
        sheet.write(1.6, y, f"Went {word}", size=10, align=RIGHT)
    for (went, said), count in np.ndenumerate(counts):
        x, y = columns[said], rows[went]
        sheet.tile(x, y, 2.05, 0.9, BLUE if went == said else ORANGE, count / counts.max())
        sheet.write(x, y + 0.1, f"{count:,}", size=14, bold=True, align=CENTRE)
        sheet.write(x, y - 0.18, f"{count / total:.1%}", align=CENTRE)
    return sheet.png()


def auc_by_year(name: str, aucs: Mapping[int, float]) -> bytes:
    years, values = np.array(list(aucs)), np.array(list(aucs.values()))
    caption = (
        f"Above 0.5 in {(values > 0.5).sum()} of {np.isfinite(values).sum()} years. The first and last may be partial."
    )
    sheet = Sheet(f"AUC by year: {name}", caption, 2.5)
    x = Scale(years[0] - 0.7, years[-1] + 0.7, {year: str(year) for year in years[:: len(years) // 9 + 1]})
    axes = sheet.panel((0.85, 0.35, WIDTH - 0.3, 2.45), x, Scale.over([0.495, 0.505, *values], "AUC"))
    colours = [ORANGE if value < 0.5 else BLUE for value in values]
    axes.vlines(years, 0.5, values, colors=colours, linewidth=min(40, 300 / (x.high - x.low)))
    axes.axhline(0.5, color=GREY, lw=1)
    return sheet.png()


def auc_by_symbol(name: str, aucs: pd.Series) -> bytes:
    """A bar each for a few symbols. For more, a histogram beside the best and the worst."""
    ranked = aucs.dropna().sort_values(ascending=False, kind="stable")
    title = f"AUC by symbol: {name}"
    caption = f"Above 0.5 for {(ranked > 0.5).sum():,} of {len(ranked):,}. One symbol's AUC is mostly noise."
    if undefined := len(aucs) - len(ranked):
        caption += f" {undefined:,} moved only one way, and have none."
    if len(aucs) <= _NAMED_SYMBOLS:
        return bars(title, caption, dict(aucs.sort_values(ascending=False, kind="stable").items()), "AUC", centre=0.5)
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
    return sheet.png()


def auc_intervals(leaderboard: pd.DataFrame, colours: Mapping[str, str]) -> bytes:
    caption = "Each line is a 95% interval for one model alone. Only the verdict allows for picking the best of them."
    sheet = Sheet("Out-of-sample AUC", caption, 0.65 + 0.26 * len(leaderboard))
    x = Scale.over([0.5, *leaderboard[["auc", "auc_low", "auc_high"]].to_numpy().ravel()], "AUC (0.5 is chance)")
    axes = sheet.panel(
        (1.9, 0.55, WIDTH - 0.3, sheet.height - 0.05), x, Scale.rows([_bare(name) for name in leaderboard["name"]])
    )
    rows, shades = np.arange(len(leaderboard)), [colours[name] for name in leaderboard["name"]]
    axes.axvline(0.5, color=INK, lw=0.8, ls="--")
    axes.hlines(rows, leaderboard["auc_low"], leaderboard["auc_high"], colors=shades, linewidth=2)
    axes.scatter(leaderboard["auc"], rows, color=shades, s=40, zorder=3)
    return sheet.png()


def _bare(model: str) -> str:
    """Without its module, which would fill a short label and leave users' classifiers looking alike."""
    return model.replace(":", ".").rpartition(".")[2]
