"""Figures that explain a fitted model. Each is chosen by the estimator's class, so users' own models get them too."""

from dataclasses import dataclass
from typing import Any

import numpy as np
import pandas as pd
from scipy.stats import norm
from sklearn.ensemble import BaggingClassifier
from sklearn.linear_model import LogisticRegression, SGDClassifier
from sklearn.naive_bayes import GaussianNB
from sklearn.pipeline import Pipeline
from sklearn.svm import SVC, LinearSVC, NuSVC
from sklearn.tree import DecisionTreeClassifier

from nextbar.errors import counted
from nextbar.models.scores import raw_scores
from nextbar.report.chart import BLUE, GREY, INK, ORANGE, Axis, Bars, Chart, shorten
from nextbar.report.sheet import MARGIN, WIDTH, Drawing, Sheet
from nextbar.verdicts.comparison import BASELINE, Comparison

Files = dict[str, Drawing | pd.DataFrame | str]

SHOWN_FEATURES = 15
_GRID_POINTS, _REACH = 41, 3.0  # a feature is plotted to _REACH standard deviations from its mean
LEVELS = 3  # of a decision tree
_ROW, _COLUMN = 0.56, (WIDTH - 2 * MARGIN) / (LEVELS + 1)


@dataclass(frozen=True)
class Subject:
    """One model, as fitted for the last test fold."""

    comparison: Comparison
    name: str
    pipeline: Pipeline
    facts: dict[str, float]
    importance: pd.DataFrame

    @property
    def classifier(self) -> Any:
        return self.pipeline[-1]

    def by_feature(self, sort_by: str | None = None, **columns: np.ndarray) -> pd.DataFrame:
        """A table with one row for each feature, with the largest absolute `sort_by` first."""
        table = pd.DataFrame({"feature": self.comparison.feature_names, **columns})
        return table.sort_values(sort_by, key=abs, ascending=False, kind="stable") if sort_by else table


def importance_chart(title: str, shuffled: str, table: pd.DataFrame) -> Chart:
    """The fall in AUC from shuffling each `feature` or `group`. Only the settled ranks are drawn in order of size."""
    top = table.head(SHOWN_FEATURES).assign(unclear=lambda rows: ~(rows["low"] > 0))
    top = top.sort_values(["rank", "unclear", shuffled], kind="stable").set_index(shuffled)
    colours = [GREY if unclear else BLUE for unclear in top["unclear"]]
    panel = Bars.of(top["importance"], Axis("AUC lost"), ".4f", lows=top["low"], highs=top["high"], colours=colours)
    shown = f" The {len(top)} largest estimates are shown." if len(top) < len(table) else ""
    caption = (
        f"{_what_is_settled(shuffled, table)} Bars are the test AUC lost by shuffling each {shuffled}, and are grey "
        f"where the loss may be luck. Lines are 95% intervals that hold for all {len(table):,} together.{shown}"
    )
    return Chart(title, caption, [panel])


def _what_is_settled(shuffled: str, table: pd.DataFrame) -> str:
    matter, ranked = int((table["low"] > 0).sum()), table.loc[table["rank"].notna(), shuffled].tolist()
    if not matter:
        return f"No {shuffled} is shown to matter, so there is no ranking: the order is alphabetical."
    count = f"{matter:,} of {counted(len(table), shuffled)} {'matters' if matter == 1 else 'matter'}."
    if not ranked:
        return f"{count} The data does not settle which matters most, so each colour is in alphabetical order."
    rest = " The order of the rest is not settled, so each colour is alphabetical." if len(table) > len(ranked) else ""
    order = ", then ".join([f"The most important is {ranked[0]}", *ranked[1:SHOWN_FEATURES]])
    return f"{count} {order}.{rest}"


def features_ic_chart(table: pd.DataFrame, question: str) -> Chart:
    """`table` is a comparison's `features_ic`."""
    top = table.head(SHOWN_FEATURES).set_index("feature")
    how = "with returns within each date" if question == "selection" else "with the outcome over all symbols and dates"
    which = f" These are the {len(top)} strongest of {len(table):,}." if len(top) < len(table) else ""
    caption = (
        f"The rank correlation of each feature {how}, on the test dates.{which} Lines are 95% intervals, each for one "
        "feature alone: by luck, about one in twenty misses zero. Where intervals overlap, the order is not settled."
    )
    panel = Bars.of(top["rank_ic"], Axis("Rank IC"), ".4f", lows=top["low"], highs=top["high"])
    return Chart("Each feature's own rank IC", caption, [panel])


def plane_scores(subject: Subject) -> tuple[list[str], np.ndarray]:
    """The two features of largest estimated importance (or the only one), and scores on their grid, indexed [y, x]."""
    names = subject.comparison.feature_names[: subject.pipeline["scale"].n_features_in_]
    chosen = [name for name in subject.importance["feature"] if name in names][:2]
    steps = np.linspace(-_REACH, _REACH, _GRID_POINTS)
    grid = np.zeros((_GRID_POINTS ** len(chosen), len(names)), dtype=np.float32)
    for name, values in zip(chosen, np.meshgrid(*[steps] * len(chosen)), strict=True):
        grid[:, names.index(name)] = values.ravel()
    if "regimes" in subject.pipeline.named_steps:
        grid = subject.pipeline["regimes"].transform(grid)
    return chosen, raw_scores(subject.classifier, grid).reshape([_GRID_POINTS] * len(chosen))


def decision_boundary(subject: Subject) -> Files:
    chosen, scores = plane_scores(subject)
    steps, split = np.linspace(-_REACH, _REACH, _GRID_POINTS), scores.min() < 0 < scores.max()
    caption = "The last fold's classifier before calibration, with any other features at their mean. "
    if not split:
        caption += f"It leans to {'yes' if scores.max() > 0 else 'no'} everywhere in this view. "
    x, *rest = (Axis(f"{shorten(name)} (standard deviations)", limits=(-_REACH, _REACH)) for name in chosen)
    title, box = f"Decision boundary: {subject.name}", (0.85, 0.55, WIDTH - 0.3, 3.75)
    if not rest:
        sheet = Sheet(title, caption + "Above zero it says yes.", 3.8)
        axes = sheet.panel(box, x, Axis("Score"))
        axes.plot(steps, scores, color=BLUE, lw=1.8)
        axes.axhline(0, color=INK, lw=0.8, ls="--")
        return {"decision_boundary.png": sheet}
    key = {"Leans to no": ORANGE, "Leans to yes": BLUE} | ({"Boundary": INK} if split else {})
    sheet = Sheet(title, caption + "Darker means more confident.", 3.8, key=key)
    axes = sheet.panel(box, x, rest[0])
    levels = np.linspace(-1, 1, 13) * (np.abs(scores).max() or 1) * 1.001
    shades = [(colour, 0.1 + 0.12 * depth) for colour in (ORANGE, BLUE) for depth in range(6)]
    axes.contourf(steps, steps, scores, levels, colors=shades[5::-1] + shades[6:])
    if split:
        axes.contour(steps, steps, scores, [0], colors=INK, linewidths=1.4)
    return {"decision_boundary.png": sheet}


def odds_ratios(subject: Subject) -> Files:
    classifier = subject.classifier
    if not (isinstance(classifier, LogisticRegression) or _is_sgd(classifier, "log_loss")):
        return {}
    weights = classifier.coef_[0].astype(float)
    table = subject.by_feature("weight", weight=weights, odds_ratio=np.exp(weights))
    caption = "How a rise of one standard deviation multiplies the odds of the event, in the last fold."
    figure = _top_chart(
        f"Odds ratios: {subject.name}", caption, table, "odds_ratio", Axis("Odds ratio"), ".3f", centre=1
    )
    return {"odds_ratios.png": figure, "odds_ratios.csv": table}


def class_distributions(subject: Subject) -> Files:
    if not isinstance(subject.classifier, GaussianNB):
        return {}
    means, spreads = subject.classifier.theta_, np.sqrt(subject.classifier.var_)
    table = subject.by_feature(mean_down=means[0], mean_up=means[1], std_down=spreads[0], std_up=spreads[1])
    chosen = subject.importance["feature"].head(6)
    rows = -(-len(chosen) // 3)
    measured = subject.importance["importance"].notna().any()
    which = "features of largest estimated importance" if measured else "first features"
    caption = f"The {which} as the last fold's model sees them, in standard deviations from the mean."
    key = {"Before no event": ORANGE, "Before the event": BLUE}
    sheet = Sheet(f"Features by class: {subject.name}", caption, 1.6 * rows, key=key)
    steps = np.linspace(-_REACH, _REACH, 81)
    for place, feature in enumerate(chosen):
        column = subject.comparison.feature_names.index(feature)
        densities = norm.pdf(steps, means[:, [column]], spreads[:, [column]])
        left, bottom = 0.2 + 2.25 * (place % 3), 0.3 + 1.6 * (rows - 1 - place // 3)
        axes = sheet.panel((left, bottom, left + 2.05, bottom + 1), Axis(), Axis(), shorten(feature))
        axes.set(xticks=[-2, 0, 2], yticks=[])
        for density, colour in zip(densities, key.values(), strict=True):
            axes.plot(steps, density, color=colour, lw=1.3)
    return {"class_distributions.png": sheet, "class_distributions.csv": table}


def svm_weights(subject: Subject) -> Files:
    classifier = subject.classifier
    linear = isinstance(classifier, SVC | NuSVC) and classifier.kernel == "linear"
    if not (linear or isinstance(classifier, LinearSVC) or _is_sgd(classifier, "hinge", "squared_hinge")):
        return {}
    table = subject.by_feature("weight", weight=classifier.coef_[0])
    caption = "How a rise of one standard deviation moves the score towards yes, in the last fold."
    figure = _top_chart(f"Weights: {subject.name}", caption, table, "weight", Axis("Weight"), ".4f")
    return {"weights.png": figure, "weights.csv": table}


def support_vectors(subject: Subject) -> Files:
    if (share := subject.facts.get("support_vector_share")) is None:
        return {}
    caption = "The last fold's training rows. When nearly all are support vectors, the classes overlap almost entirely."
    panel = Bars.of(
        pd.Series({"Support vectors": share, "Outside margin": 1 - share}), Axis("Share of rows", "percent"), ".1%"
    )
    return {"support_vectors.png": Chart(f"Support vectors: {subject.name}", caption, [panel])}


def impurity_importance(subject: Subject) -> Files:
    classifier = subject.classifier
    if isinstance(classifier, BaggingClassifier) and isinstance(classifier.estimator_, DecisionTreeClassifier):
        shares = np.zeros(classifier.n_features_in_)
        for member, columns in zip(classifier.estimators_, classifier.estimators_features_, strict=True):
            np.add.at(shares, columns, member.feature_importances_ / len(classifier.estimators_))
    elif hasattr(classifier, "feature_importances_"):
        shares = classifier.feature_importances_
    else:
        return {}
    # Some libraries count splits or sum gains.
    table = subject.by_feature("importance", importance=shares / (shares.sum() or 1))
    caption = "Measured on the last fold's training rows, where noise also scores. Trust permutation importance first."
    title = f"Impurity importance: {subject.name}"
    figure = _top_chart(title, caption, table, "importance", Axis("Share of the splits' gain", "percent"), ".1%")
    return {"impurity_importance.png": figure, "impurity_importance.csv": table}


def out_of_bag(subject: Subject) -> Files:
    error = subject.facts.get("out_of_bag_error")
    if error is None and getattr(subject.classifier, "oob_score", None) is True:
        error = 1 - subject.classifier.oob_score_
    if error is None:
        return {}
    wrong = 1 - subject.comparison.leaderboard.set_index("name")["accuracy"]
    errors = {"Out of bag": error, "Walk-forward": wrong[subject.name], "Baseline": wrong[BASELINE]}
    caption = (
        "Out-of-bag rows share dates with the rows that trees were fitted on, so that error can flatter. "
        "It is not used to select a model."
    )
    panel = Bars.of(pd.Series(errors), Axis("Error rate", "percent"), ".1%")
    figure = Chart(f"Out-of-bag error: {subject.name}", caption, [panel])
    return {"out_of_bag.png": figure, "out_of_bag.csv": pd.DataFrame(errors.items(), columns=["measure", "error"])}


def _is_sgd(classifier: Any, *losses: str) -> bool:
    return isinstance(classifier, SGDClassifier) and classifier.loss in losses


def _top_chart(
    title: str, caption: str, table: pd.DataFrame, column: str, axis: Axis, form: str, centre: float = 0
) -> Chart:
    """A bar of `column` for each of the table's first features."""
    top = table.set_index("feature")[column].head(SHOWN_FEATURES)
    return Chart(title, f"{caption} {_top_note(table)}", [Bars.of(top, axis, form, centre=centre)])


def _top_note(table: pd.DataFrame) -> str:
    return f"Top {SHOWN_FEATURES} of {len(table):,}." if len(table) > SHOWN_FEATURES else ""


def tree(subject: Subject) -> Files:
    """The top levels of a decision tree, drawn left to right so that feature names have room."""
    if not isinstance(subject.classifier, DecisionTreeClassifier):
        return {}
    tree, features = subject.classifier.tree_, subject.comparison.feature_names
    nodes: list[tuple[int, int, float, tuple[str, str]]] = []  # number, level, row, the rule that leads to it
    links: list[tuple[int, float, float]] = []  # the parent's level and row, and the child's row
    ends: list[int] = []

    def place(node: int, level: int, rule: tuple[str, str]) -> float:
        if level == LEVELS or tree.children_left[node] < 0:
            row = float(len(ends))
            ends.append(node)
        else:
            feature, cut = shorten(features[tree.feature[node]], 20), tree.threshold[node]
            low = place(tree.children_left[node], level + 1, (feature, f"≤ {cut:.2f}"))
            high = place(tree.children_right[node], level + 1, (feature, f"> {cut:.2f}"))
            row = (low + high) / 2
            links.extend([(level, row, low), (level, row, high)])
        nodes.append((node, level, row, rule))
        return row

    place(0, 0, ("All", "training rows"))
    caption = "The last fold's tree. Splits are in standard deviations. The event is commoner in blue, rarer in orange."
    if tree.max_depth > LEVELS:
        caption += f" The first {LEVELS} of {tree.max_depth} levels."
    sheet = Sheet(f"Decision tree: {subject.name}", caption, 0.15 + _ROW * len(ends))

    def centre(level: int, row: float) -> tuple[float, float]:
        return MARGIN + _COLUMN * (level + 0.5), sheet.height - _ROW * (row + 0.5)

    for level, row, child in links:
        (left, start), (right, end) = centre(level, row), centre(level + 1, child)
        sheet.connect([left, (left + right) / 2, (left + right) / 2, right], [start, start, end, end])
    ups, shares = tree.value[:, 0, -1], tree.n_node_samples / tree.n_node_samples[0]
    widest = max(abs(ups[node] - ups[0]) for node, *_ in nodes) or 1
    for node, level, row, rule in nodes:
        (x, y), lean = centre(level, row), (ups[node] - ups[0]) / widest
        sheet.tile(x, y, _COLUMN - 0.12, _ROW - 0.06, ORANGE if lean < 0 else BLUE, abs(lean))
        for offset, line in zip(
            (0.15, 0, -0.15), (*rule, f"{ups[node]:.1%} yes, {shares[node]:.0%} of rows"), strict=True
        ):
            sheet.write(x, y + offset, line, size=8, ha="center")
    return {"tree.png": sheet}


# Each returns no files for a classifier that it does not apply to.
EXPLANATIONS = (
    decision_boundary,
    odds_ratios,
    class_distributions,
    svm_weights,
    support_vectors,
    tree,
    impurity_importance,
    out_of_bag,
)
