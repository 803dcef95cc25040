"""The top levels of a decision tree, left to right so that feature names have room."""

from collections.abc import Sequence

from sklearn.tree import DecisionTreeClassifier

from nextbar.report.chart import BLUE, ORANGE
from nextbar.report.lettering import CENTRE
from nextbar.report.scales import shorten
from nextbar.report.sheet import MARGIN, WIDTH, Sheet

LEVELS = 3
_ROW, _COLUMN = 0.56, (WIDTH - 2 * MARGIN) / (LEVELS + 1)


def draw_tree(name: str, classifier: DecisionTreeClassifier, features: Sequence[str]) -> Sheet:
    tree = classifier.tree_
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
    caption = "The last fold's tree. Cuts are in standard deviations. In blue the event is commoner, in orange rarer."
    if tree.max_depth > LEVELS:
        caption += f" The first {LEVELS} of {tree.max_depth} levels."
    sheet = Sheet(f"Decision tree: {name}", caption, 0.15 + _ROW * len(ends))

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
            sheet.write(x, y + offset, line, size=8, align=CENTRE)
    return sheet
