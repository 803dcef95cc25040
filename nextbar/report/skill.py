"""Charts of predictive skill out of sample: ROC, reliability, AUC by year and symbol, and factor analysis."""

from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any, Self

import numpy as np
import pandas as pd

from nextbar.errors import counted
from nextbar.report.chart import BLUE, INK, MUTED, ORANGE, Axis, Bars, Chart, Line, Lines, shorten
from nextbar.report.sheet import Drawing, Sheet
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
        ranked, ups = np.sort(probabilities), np.sort(probabilities.compress(labels == 1))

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

    def line(self, name: str, x: np.ndarray, y: np.ndarray, *, dots: bool = False) -> Line:
        style: dict[str, Any] = (
            {"width": 1.9, "dot": 4.5} if self.highlighted else {"width": 1, "dot": 2.5, "opacity": 0.65}
        )
        return Line.of(name, x.round(5), y.round(5), self.colour, **style | ({} if dots else {"dot": 0}))


def roc(title: str, traces: list[Trace]) -> Chart:
    caption = "All folds pooled. A small edge lies close to the diagonal, so the second panel shows the gap to it."
    named = [(f"{_short_name(trace.name)}, AUC {trace.auc:.3f}", trace, trace.curves) for trace in reversed(traces)]
    whole = [trace.line(name, curves.false_positive, curves.true_positive) for name, trace, curves in named]
    lifts = [trace.line(name, curves.false_positive, curves.lift) for name, trace, curves in named]
    x = Axis("False positive rate", limits=(0, 1))
    panels = [
        Lines(x, Axis(limits=(0, 1)), whole, "True positive rate", guide="diagonal"),
        Lines(x, Axis(), lifts, "True minus false positive rate", guide="zero"),
    ]
    return Chart(title, caption, panels, abreast=True)


def reliability(title: str, traces: list[Trace]) -> Chart:
    caption = "A point is about a tenth of the out-of-sample rows. Well-calibrated points lie on the dashed line."
    lines = [
        trace.line(_short_name(trace.name), trace.curves.predicted, trace.curves.observed, dots=True)
        for trace in reversed(traces)
    ]
    x, y = Axis("Probability given", "percent"), Axis(unit="percent")
    return Chart(title, caption, [Lines(x, y, lines, "How often the event happened", guide="diagonal")])


def thresholds(name: str, curves: Curves) -> Chart:
    caption = "The share of events (true positives) and of other rows (false positives) that lie above a threshold."
    # A few extreme probabilities would squeeze the rest into a sliver.
    usual = slice(2, -2) if len(curves.thresholds) > 100 else slice(None)
    x, cuts = Axis("Threshold"), curves.thresholds[usual]
    rates = [
        Line.of("False positive rate", cuts, curves.false_positive[usual], ORANGE),
        Line.of("True positive rate", cuts, curves.true_positive[usual]),
    ]
    panels = [
        Lines(x, Axis(limits=(0, 1)), rates, "Rates"),
        Lines(x, Axis(), [Line.of("", cuts, curves.lift[usual], INK)], "True minus false positive rate", guide="zero"),
    ]
    return Chart(f"Rates by threshold: {name}", caption, panels, abreast=True)


def confusion_matrix(name: str, counts: np.ndarray) -> Sheet:
    total = counts.sum()
    caption = (
        f"Out of sample, saying yes above a probability of 0.5. Right {counts.trace() / total:.1%} of the time; "
        f"always saying yes would be right {counts[1].sum() / total:.1%} of the time."
    )
    sheet = Sheet(f"Confusion matrix: {name}", caption, 2.4)
    across, rows = (2.75, 4.85), (1.6, 0.65)
    for x, y, answer, outcome in zip(across, rows, ("no", "yes"), ("Did not happen", "Happened"), strict=True):
        sheet.write(x, 2.22, f"Said {answer}", size=10, ha="center")
        sheet.write(1.6, y, outcome, size=10, ha="right")
    for (went, said), count in np.ndenumerate(counts):
        x, y = across[said], rows[went]
        sheet.tile(x, y, 2.05, 0.9, BLUE if went == said else ORANGE, count / counts.max())
        sheet.write(x, y + 0.1, f"{count:,}", size=14, bold=True, ha="center")
        sheet.write(x, y - 0.18, f"{count / total:.1%}", ha="center")
    return sheet


def auc_by_year(name: str, aucs: pd.Series, rows: pd.Series) -> Chart:
    caption = f"Above 0.5 in {(aucs > 0.5).sum()} of {aucs.count()} years. The first and last may be partial."
    panel = Bars.of(aucs, Axis("AUC"), ".3f", counts=(rows[aucs.index], "row"), centre=0.5)
    return Chart(f"AUC by year: {name}", caption, [panel])


def auc_by_symbol(name: str, aucs: pd.Series) -> Drawing:
    """One bar for each symbol, or for many symbols a histogram beside the five best and worst."""
    ranked = aucs.dropna().sort_values(ascending=False, kind="stable")
    title = f"AUC by symbol: {name}"
    caption = f"Above 0.5 for {(ranked > 0.5).sum():,} of {len(ranked):,}. One symbol's AUC is mostly noise."
    if undefined := len(aucs) - len(ranked):
        caption += f" {undefined:,} had only one outcome, and so no AUC."
    if len(aucs) <= _NAMED_SYMBOLS:
        panel = Bars.of(aucs.sort_values(ascending=False, kind="stable"), Axis("AUC"), ".3f", centre=0.5)
        return Chart(title, caption, [panel])
    sheet = Sheet(title, caption, 3.1)
    counts, edges = np.histogram(ranked, min(40, len(aucs) // 3))
    axes = sheet.panel((0.85, 0.55, 4.5, 3.0), Axis("AUC"), Axis("Symbols", "count"))
    axes.stairs(counts, edges, fill=True, color=BLUE)
    axes.axvline(0.5, color=INK, lw=0.8, ls="--")
    for top, heading, part in ((2.95, "Highest", ranked.head()), (1.6, "Lowest", ranked.tail())):
        sheet.write(4.85, top, heading, bold=True)
        for row, (symbol, value) in enumerate(part.items(), 1):
            sheet.write(4.85, top - 0.2 * row, f"{value:.3f}   {shorten(str(symbol), 18)}", colour=MUTED)
    return sheet


def auc_intervals(leaderboard: pd.DataFrame, colours: Mapping[str, str]) -> Chart:
    caption = "Each line is a 95% interval for one model alone. Only the verdict allows for picking the best of them."
    panel = Bars.of(
        leaderboard["auc"].set_axis(leaderboard["name"].map(_short_name)),
        Axis("AUC"),
        ".4f",
        lows=leaderboard["auc_low"],
        highs=leaderboard["auc_high"],
        colours=[colours[name] for name in leaderboard["name"]],
        centre=0.5,
        as_dots=True,
    )
    return Chart("Out-of-sample AUC", f"0.5 is chance. {caption}", [panel])


def _short_name(model: str) -> str:
    """A model's name without its module path, which would fill a short label."""
    return model if model.startswith("rule:") else model.replace(":", ".").rpartition(".")[2]


_WHISKERS = "Lines are 95% intervals."


def factor_charts(model: str, tables: dict[str, pd.DataFrame], moment: str) -> dict[str, Chart]:
    """`tables` are from `FactorAnalysis.tables`. `moment` is what their `dates` count: "date" or "bar"."""
    if "rank_ic" not in tables:
        return {}
    charts = {"rank_ic": _by_year(model, tables["rank_ic"].iloc[0], tables["by_year"], moment)}
    if "by_quantile" in tables:
        charts["quantile_returns"] = _by_quantile(model, tables["by_quantile"], moment)
    charts["decay"] = _decay(model, tables["decay"])
    if "by_category" in tables:
        table = tables["by_category"].sort_values("rank_ic", ascending=False, kind="stable")
        which = (
            f"each of the {MOST_CATEGORIES} largest categories" if len(table) == MOST_CATEGORIES else "each category"
        )
        caption = f"Ranking only within {which}, with its usual number of symbols. {_WHISKERS}"
        panel = _rank_ics(table, "category", (table["symbols"], "symbol"))
        charts["ic_by_category"] = Chart(f"Rank IC by category: {model}", caption, [panel])
    if "by_liquidity" in tables:
        caption = f"By value traded in the past month. An edge in the least traded costs most to use. {_WHISKERS}"
        panel = _rank_ics(tables["by_liquidity"], "liquidity")
        charts["ic_by_liquidity"] = Chart(f"Rank IC by liquidity: {model}", caption, [panel])
    return charts


def _by_year(model: str, overall: pd.Series, years: pd.DataFrame, moment: str) -> Chart:
    interval = f" (95% interval {overall['low']:z.4f} to {overall['high']:z.4f})" if pd.notna(overall["low"]) else ""
    caption = (
        f"The correlation of a {moment}'s scores with its returns, by rank, is {overall['rank_ic']:z.4f} on average"
        f"{interval}, and above zero in {(years['rank_ic'] > 0).sum()} of {counted(len(years), 'year')}."
    )
    return Chart(f"Rank IC: {model}", caption, [_rank_ics(years, "year", (years["dates"], moment))])


def _by_quantile(model: str, table: pd.DataFrame, moment: str) -> Chart:
    caption = (
        f"Each {moment}'s symbols in groups by score, and their return over the horizon, less the mean of all symbols "
        f"and before costs. {_WHISKERS}"
    )
    if len(table) < QUANTILES:
        caption += " There are too few symbols or distinct scores for five groups: equal scores share one."
    table = table[::-1]
    ends = {1: " (lowest)", len(table): " (highest)"} if len(table) > 1 else {}
    returns = table["excess_return"].set_axis([f"{group}{ends.get(group, '')}" for group in table["quantile"]])
    panel = Bars.of(returns, Axis("Return above the mean", "percent"), ".3%", lows=table["low"], highs=table["high"])
    return Chart(f"Returns by quantile: {model}", caption, [panel])


def _decay(model: str, table: pd.DataFrame) -> Chart:
    lines = []
    for kind, colour in ((ALONE, BLUE), (HELD, ORANGE)):
        rows, name = table[table["returns"] == kind], kind.capitalize()
        for edge in ("low", "high"):
            lines.append(Line.of(name, rows["bars"], rows[edge], colour, width=0.7, opacity=0.4, part=edge))
        lines.append(Line.of(name, rows["bars"], rows["rank_ic"], colour, width=1.8, dot=4))
    caption = "How long the scores rank returns. A slow decay allows slow trading. Faint lines are 95% intervals."
    panel = Lines(Axis("Bars after entry", "count"), Axis(), lines, "Rank IC", 2.0, guide="zero")
    return Chart(f"Decay: {model}", caption, [panel])


def _rank_ics(table: pd.DataFrame, by: str, counts: tuple[pd.Series, str] | None = None) -> Bars:
    values = table.set_index(by)["rank_ic"]
    return Bars.of(values, Axis("Rank IC"), ".4f", lows=table["low"], highs=table["high"], counts=counts)
