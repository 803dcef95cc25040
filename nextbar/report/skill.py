"""Charts of predictive skill out of sample: ROC, reliability, AUC by year and symbol, and factor analysis."""

from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any, Self

import numpy as np
import pandas as pd

from nextbar.report.chart import (
    BLUE,
    GREY,
    INK,
    MUTED,
    ORANGE,
    Chart,
    Line,
    Panel,
    Scale,
    bars,
    columns,
    percent,
    shorten,
)
from nextbar.report.sheet import CENTRE, RIGHT, Drawing, Sheet
from nextbar.verdicts.factors import ALONE, HELD, MOST_CATEGORIES, QUANTILES

CURVE_POINTS, RELIABILITY_BINS = 200, 10


@dataclass(frozen=True)
class Curves:
    """One model's ROC and reliability curves. The points are exact, thinned to about `CURVE_POINTS`."""

    thresholds: np.ndarray  # ascending; each comes twice, for the rules p >= threshold and p > threshold
    true_positive: np.ndarray
    false_positive: np.ndarray
    predicted: np.ndarray  # the mean probability in each of up to ten bins of equal size
    observed: np.ndarray  # the share of label 1 in each bin

    @classmethod
    def of(cls, labels: np.ndarray, probabilities: np.ndarray) -> Self:
        ranked, ups = np.sort(probabilities), np.sort(probabilities[labels == 1])

        def quantiles(first: float, count: int) -> np.ndarray:
            return np.unique(ranked[(np.linspace(first, 1, count) * (len(ranked) - 1)).astype(int)])

        def called_up(values: np.ndarray) -> np.ndarray:
            below = np.column_stack([values.searchsorted(cuts, "left"), values.searchsorted(cuts, "right")])
            return len(values) - below.ravel()

        cuts = quantiles(0, CURVE_POINTS)
        hits, calls = called_up(ups), called_up(ranked)
        tops = quantiles(1 / RELIABILITY_BINS, RELIABILITY_BINS)
        ends = ranked.searchsorted(tops, "right")
        sizes = np.diff(ends, prepend=0)
        with np.errstate(invalid="ignore"):  # With one class, a rate is undefined and its curve is not drawn.
            return cls(
                cuts.repeat(2),
                hits / len(ups),
                (calls - hits) / (len(ranked) - len(ups)),
                np.add.reduceat(ranked, ends - sizes) / sizes,
                np.diff(ups.searchsorted(tops, "right"), prepend=0) / sizes,
            )

    @property
    def lift(self) -> np.ndarray:
        return self.true_positive - self.false_positive


_NAMED_SYMBOLS = 25


@dataclass(frozen=True)
class Trace:
    """One model's line in a figure."""

    name: str
    auc: float
    curves: Curves
    colour: str = BLUE
    highlighted: bool = True

    def line(self, x: np.ndarray, y: np.ndarray, *, dots: bool = False) -> Line:
        style: dict[str, Any] = (
            {"width": 1.9, "dot": 4.5} if self.highlighted else {"width": 1, "dot": 2.5, "opacity": 0.65}
        )
        return Line.of(x.round(5), y.round(5), self.colour, **style | ({} if dots else {"dot": 0}))


def roc(title: str, traces: list[Trace]) -> Chart:
    caption = "All folds pooled. A small edge lies close to the diagonal, so the second panel shows the gap to it."
    key = [(f"{shorten(_short_name(trace.name), 17)}, AUC {trace.auc:.3f}", trace.colour) for trace in traces]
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
    caption = "A point is about a tenth of the out-of-sample rows. Well-calibrated points lie on the dashed line."
    key = [(_short_name(trace.name), trace.colour) for trace in traces if len(traces) > 1]
    said = np.concatenate([trace.curves.predicted for trace in traces])
    happened = np.concatenate([said, *(trace.curves.observed for trace in traces)])
    x, y = Scale.over(said, "Probability given", show=percent), Scale.over(happened, show=percent)
    lines = [trace.line(trace.curves.predicted, trace.curves.observed, dots=True) for trace in reversed(traces)]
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
    """One bar for each symbol, or for many symbols a histogram beside the five best and worst."""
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
    y = Scale.rows([_short_name(name) for name in leaderboard["name"]])
    lines = [Line.of([0.5, 0.5], [y.low, y.high], INK, width=0.8, dashed=True)]
    for row, model in enumerate(leaderboard.to_dict("records")):
        colour = colours[model["name"]]
        lines.append(Line.of([model["auc_low"], model["auc_high"]], [row, row], colour, width=2))
        lines.append(Line.of([model["auc"]], [row], colour, dot=6))
    return Chart("Out-of-sample AUC", caption, [Panel(x, y, lines, height=0.05 + 0.26 * len(leaderboard))])


def _diagonal(x: Scale) -> Line:
    return Line.of([x.low, x.high], [x.low, x.high], INK, width=0.8, dashed=True)


def _short_name(model: str) -> str:
    """A model's name without its module path, which would fill a short label."""
    return model if model.startswith("rule:") else model.replace(":", ".").rpartition(".")[2]


_WHISKERS = "Lines are 95% intervals."


def factor_charts(model: str, tables: dict[str, pd.DataFrame]) -> dict[str, Chart]:
    """`tables` are from `FactorAnalysis.tables`."""
    if "rank_ic" not in tables:
        return {}
    charts = {"rank_ic": _by_year(model, tables["rank_ic"].iloc[0], tables["by_year"])}
    if "by_quantile" in tables:
        charts["quantile_returns"] = _by_quantile(model, tables["by_quantile"])
    charts["decay"] = _decay(model, tables["decay"])
    if "by_category" in tables:
        table = tables["by_category"].sort_values("rank_ic", ascending=False, kind="stable")
        which = (
            f"each of the {MOST_CATEGORIES} largest categories" if len(table) == MOST_CATEGORIES else "each category"
        )
        caption = f"Ranking only within {which}. {_WHISKERS}"
        charts["ic_by_category"] = Chart(f"Rank IC by category: {model}", caption, [_bars(table, "category")])
    if "by_liquidity" in tables:
        caption = f"By value traded in the past month. An edge in the least traded costs most to use. {_WHISKERS}"
        panel = _bars(tables["by_liquidity"], "liquidity")
        charts["ic_by_liquidity"] = Chart(f"Rank IC by liquidity: {model}", caption, [panel])
    return charts


def _by_year(model: str, overall: pd.Series, years: pd.DataFrame) -> Chart:
    interval = f" (95% interval {overall['low']:z.4f} to {overall['high']:z.4f})" if pd.notna(overall["low"]) else ""
    caption = (
        f"The correlation of a date's scores with its returns, by rank, is {overall['rank_ic']:z.4f} on average"
        f"{interval}, and above zero in {(years['rank_ic'] > 0).sum()} of {len(years)} years."
    )
    panel = columns(years.set_index("year")["rank_ic"].to_dict(), "By year", lows=years["low"], highs=years["high"])
    return Chart(f"Rank IC: {model}", caption, [panel])


def _by_quantile(model: str, table: pd.DataFrame) -> Chart:
    caption = f"Each date's symbols in groups by score, and their later returns before costs. {_WHISKERS}"
    if len(table) < QUANTILES:
        caption += " There are too few symbols or distinct scores for five groups: equal scores share one."
    panel = columns(
        table.set_index("quantile")["excess_return"].to_dict(),
        "Return over the horizon, above the date's mean",
        "From the lowest scores to the highest",
        lows=table["low"],
        highs=table["high"],
        show=percent,
    )
    return Chart(f"Returns by quantile: {model}", caption, [panel])


def _decay(model: str, table: pd.DataFrame) -> Chart:
    x = Scale(0.3, table["bars"].max() + 0.7, {at: str(at) for at in table["bars"].tolist()}, "Bars after entry")
    lines, key = [Line.of([x.low, x.high], [0, 0], GREY, width=1)], []
    for kind, colour in ((HELD, ORANGE), (ALONE, BLUE)):
        part = table[table["returns"] == kind]
        lines += [Line.of(part["bars"], part[edge], colour, width=0.7, opacity=0.4) for edge in ("low", "high")]
        lines.append(Line.of(part["bars"], part["rank_ic"], colour, width=1.8, dot=4))
        key.append((kind.capitalize(), colour))
    y = Scale.over([0, *table[["rank_ic", "low", "high"]].to_numpy().ravel()])
    caption = "How long the scores rank returns. A slow decay allows slow trading. Faint lines are 95% intervals."
    return Chart(f"Decay: {model}", caption, [Panel(x, y, lines, heading="Rank IC", height=2.0)], key)


def _bars(table: pd.DataFrame, by: str) -> Panel:
    return bars(table.set_index(by)["rank_ic"].to_dict(), "Rank IC", lows=table["low"], highs=table["high"])
