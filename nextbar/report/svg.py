"""The outlines of a chart's lines and boxes, in a square that the page stretches to any width.

All text stays outside it, as HTML: it keeps its size on a phone, and the reader's own fonts show any script.
"""

import numpy as np

from nextbar.report.chart import Box, Line, Panel

SIDE = 1000
MOST_POINTS = 1600


def line_path(line: Line, panel: Panel, *, dots: bool = False) -> str:
    """With `dots`, a stroke of no length at each point, which round caps make a dot."""
    xs, ys = _placed(panel, line.x, line.y)
    steps, drawing = [], False
    for at in _extremes(ys):
        if known := bool(np.isfinite(xs[at] + ys[at])):
            steps.append(f"{'L' if drawing and not dots else 'M'}{xs[at]:.1f} {ys[at]:.1f}{'h0' * dots}")
        drawing = known
    return "".join(steps)


def box_path(box: Box, panel: Panel) -> str:
    (left, right), (bottom, top) = _placed(panel, [box.left, box.right], [box.bottom, box.top])
    return f"M{left:.1f} {bottom:.1f}H{right:.1f}V{top:.1f}H{left:.1f}z"


def grid_path(panel: Panel) -> str:
    xs, ys = _placed(panel, list(panel.x.ticks), list(panel.y.ticks))
    return "".join([*(f"M{x:.1f} 0V{SIDE}" for x in xs), *(f"M0 {y:.1f}H{SIDE}" for y in ys)])


def _placed(panel: Panel, xs: list[float], ys: list[float]) -> tuple[np.ndarray, np.ndarray]:
    return SIDE * panel.x.share(xs), SIDE * (1 - panel.y.share(ys))


def _extremes(ys: np.ndarray) -> np.ndarray:
    """The places to draw: of a long line, each short stretch's highest and lowest, so that no crash is lost."""
    if len(ys) <= MOST_POINTS:
        return np.arange(len(ys))
    stretches = np.array_split(np.arange(len(ys)), MOST_POINTS // 2)
    # A NaN counts as both the highest and the lowest, so gaps stay too.
    kept = [stretch[pick(ys[stretch])] for stretch in stretches for pick in (np.argmin, np.argmax)]
    return np.unique([0, *kept, len(ys) - 1])
