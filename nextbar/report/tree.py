"""The top levels of a decision tree, left to right so that feature names have room."""

from collections.abc import Sequence

from matplotlib.colors import to_rgb
from sklearn.tree import DecisionTreeClassifier

from nextbar.report.sheet import BLUE, GREY, MARGIN, ORANGE, WIDTH, Scale, Sheet, shorten

LEVELS = 3
_ROW = 0.56


def draw_tree(name: str, classifier: DecisionTreeClassifier, features: Sequence[str]) -> bytes:
    tree = classifier.tree_
    nodes: list[tuple[int, int, float, str]] = []  # number, level, row, the rule that leads to it
    links: list[tuple[int, float, float]] = []  # the parent's level and row, and the child's row
    ends: list[int] = []

    def place(node: int, level: int, rule: str) -> float:
        if level == LEVELS or tree.children_left[node] < 0:
            row = float(len(ends))
            ends.append(node)
        else:
            feature, cut = shorten(features[tree.feature[node]], 20), tree.threshold[node]
            low = place(tree.children_left[node], level + 1, f"{feature}\n≤ {cut:.2f}")
            high = place(tree.children_right[node], level + 1, f"{feature}\n> {cut:.2f}")
            row = (low + high) / 2
            links.extend([(level, row, low), (level, row, high)])
        nodes.append((node, level, row, rule))
        return row

    place(0, 0, "All training rows")
    caption = "The last fold's tree. Cuts are in standard deviations. Blue rises more often than average, orange less."
    if tree.max_depth > LEVELS:
        caption += f" The first {LEVELS} of {tree.max_depth} levels."
    sheet = Sheet(f"Decision tree: {name}", caption, 0.15 + _ROW * len(ends))
    x, y = Scale(-0.5, LEVELS + 0.5, {}), Scale(len(ends) - 0.5, -0.5, {})
    axes = sheet.panel((MARGIN, 0.1, WIDTH - MARGIN, sheet.height), x, y)
    for level, row, child in links:
        axes.plot([level, level + 0.5, level + 0.5, level + 1], [row, row, child, child], color=GREY, lw=1)
    ups = tree.value[:, 0, -1]
    widest = max(abs(ups[node] - ups[0]) for node, *_ in nodes) or 1
    for node, level, row, rule in nodes:
        lean = (ups[node] - ups[0]) / widest
        shade = [1 - (1 - part) * (0.05 + 0.35 * abs(lean)) for part in to_rgb(ORANGE if lean < 0 else BLUE)]
        text = f"{rule}\n{ups[node]:.1%} up, {tree.n_node_samples[node] / tree.n_node_samples[0]:.0%} of rows"
        box = {"boxstyle": "round,pad=0.3", "facecolor": shade, "edgecolor": "none"}
        sheet.write(level, row, text, axes.transData, ha="center", size=8, bbox=box)
    return sheet.png()
