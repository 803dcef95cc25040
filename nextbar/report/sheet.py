"""The look that all figures share. No global state, because figures are drawn in worker threads."""

import io
import math
import textwrap
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from typing import Any, Self

import numpy as np
from matplotlib.axes import Axes
from matplotlib.backends.backend_agg import FigureCanvasAgg
from matplotlib.colors import to_rgb
from matplotlib.figure import Figure
from matplotlib.lines import Line2D
from matplotlib.patches import Rectangle
from matplotlib.ticker import MaxNLocator
from numpy.typing import ArrayLike
from PIL import Image

from nextbar.report.lettering import CENTRE, RIGHT, Label

INK, MUTED, GREY, GRID = "#1b2430", "#566170", "#8d97a5", "#e4e8ed"
BLUE, ORANGE = "#1f63b5", "#d9731a"
PALETTE = (BLUE, ORANGE, "#1a9172", "#b8479b", "#6d55c4", "#c0392f", "#3fa9d9", "#8a6a2f", "#86a626")

# Lengths are in inches.
WIDTH, MARGIN, DPI = 7.0, 0.15, 150
_LINE = 0.17
_KEY_COLUMNS, _CAPTION_LETTERS = 3, 104


@dataclass(frozen=True)
class Scale:
    """An axis: its range, its ticks by position, and its title."""

    low: float
    high: float
    ticks: Mapping[float, str]
    title: str = ""

    @classmethod
    def over(cls, values: ArrayLike, title: str = "", *, show: Callable[[float], str] = "{:g}".format) -> Self:
        """With room for all the finite values, and a few round ticks."""
        low, high = np.nanmin(values), np.nanmax(values)
        pad = 0.05 * (high - low) if high - low > 1e-9 else 0.01
        low, high = low - pad, high + pad
        ticks = MaxNLocator(5, steps=[1, 2, 5, 10]).tick_values(low, high)
        return cls(low, high, {at: show(round(at, 12) + 0.0) for at in ticks if low <= at <= high}, title)

    @classmethod
    def unit(cls, title: str = "") -> Self:
        return cls(-0.01, 1.01, {0: "0", 0.5: "0.5", 1: "1"}, title)

    @classmethod
    def rows(cls, names: Sequence[str]) -> Self:
        """Row 0 is at the top."""
        return cls(len(names) - 0.5, -0.5, {row: shorten(name) for row, name in enumerate(names)})

    def place(self, value: float, start: float, end: float) -> float:
        return start + (end - start) * (value - self.low) / (self.high - self.low)


def percent(share: float) -> str:
    return f"{100 * share:.6g}%"


def shorten(name: str, most: int = 24) -> str:
    return name if len(name) <= most else f"{name[: most // 2]}…{name[1 - most // 2 :]}"


class Sheet:
    """A titled figure whose body, `height` inches high, holds panels at fixed places.

    matplotlib draws the data, and `lettering` adds all text, ticks included.
    """

    def __init__(self, title: str, caption: str, height: float, *, key: Sequence[tuple[str, str]] = ()) -> None:
        """`key` pairs names with colours."""
        lines = textwrap.wrap(caption, _CAPTION_LETTERS)
        key_top = height + 0.2 * math.ceil(len(key) / _KEY_COLUMNS) + 0.05 * bool(key)
        top = key_top + _LINE * len(lines) + 0.1
        self.height = height
        self._figure = Figure((WIDTH, top + 0.35), DPI, facecolor="white")
        self._inches = self._figure.dpi_scale_trans
        self._labels: list[tuple[Label, float, float]] = []
        self.write(MARGIN, top + 0.14, shorten(title, 64), size=11.5, bold=True)
        for number, line in enumerate(lines):
            self.write(MARGIN, top - 0.09 - _LINE * number, line, size=8.5, colour=MUTED)
        for number, (name, colour) in enumerate(key):
            row, column = divmod(number, _KEY_COLUMNS)
            x, y = MARGIN + column * (WIDTH - 2 * MARGIN) / _KEY_COLUMNS, key_top - 0.1 - 0.2 * row
            self._figure.add_artist(Line2D([x + 0.02, x + 0.18], [y, y], color=colour, lw=3, transform=self._inches))
            self.write(x + 0.27, y, shorten(name, 28))

    def write(self, x: float, y: float, text: str, *, size: float = 9, colour: str = INK, **style: Any) -> None:
        """`size` is in points, and `style` holds the other fields of a `Label`."""
        self._labels.append((Label(text, size * DPI / 72, colour, **style), x * DPI, y * DPI))

    def panel(self, box: tuple[float, float, float, float], x: Scale, y: Scale, heading: str = "") -> Axes:
        """`box` is left, bottom, right, top."""
        left, bottom, right, top = box
        size = np.tile(self._figure.get_size_inches(), 2)
        axes = self._figure.add_axes(tuple(np.array([left, bottom, right - left, top - bottom]) / size))
        axes.set_axis_off()
        axes.set_xlim(x.low, x.high)
        axes.set_ylim(y.low, y.high)
        ends = [((at, y.low), (at, y.high)) for at in x.ticks] + [((x.low, at), (x.high, at)) for at in y.ticks]
        path = np.array([point for pair in ends for point in (*pair, (np.nan, np.nan))])
        axes.add_line(Line2D(path[:, 0], path[:, 1], color=GRID, lw=0.7, zorder=0))
        for at, text in x.ticks.items():
            self.write(x.place(at, left, right), bottom - 0.12, text, size=8.5, colour=MUTED, align=CENTRE)
        for at, text in y.ticks.items():
            self.write(left - 0.06, y.place(at, bottom, top), text, size=8.5, colour=MUTED, align=RIGHT)
        self.write((left + right) / 2, bottom - 0.33, x.title, align=CENTRE)
        self.write(left - 0.58, (bottom + top) / 2, y.title, align=CENTRE, upright=True)
        self.write(left, top + 0.13, heading, bold=True)
        return axes

    def tile(self, x: float, y: float, width: float, height: float, colour: str, depth: float) -> None:
        """A box centred on x and y. `depth` runs from 0, the palest shade of the colour, to 1."""
        shade = 1 - (1 - np.array(to_rgb(colour))) * (0.08 + 0.4 * depth)
        corner = (x - width / 2, y - height / 2)
        self._figure.add_artist(Rectangle(corner, width, height, color=shade, lw=0, zorder=3, transform=self._inches))

    def connect(self, xs: Sequence[float], ys: Sequence[float]) -> None:
        self._figure.add_artist(Line2D(xs, ys, color=GREY, lw=1, transform=self._inches))

    def png(self) -> bytes:
        canvas = FigureCanvasAgg(self._figure)
        canvas.draw()
        image = Image.fromarray(np.asarray(canvas.buffer_rgba())).convert("RGB")
        for label, x, y in self._labels:
            label.stamp(image, x, image.height - y)
        file = io.BytesIO()
        image.save(file, "png", compress_level=1)
        return file.getvalue()


def bars(
    title: str,
    caption: str,
    values: Mapping[str, float],
    axis: str,
    *,
    errors: ArrayLike = np.nan,
    centre: float = 0.0,
    show: Callable[[float], str] = "{:g}".format,
) -> bytes:
    """A bar from `centre` for each name, with a whisker of its error either side."""
    ends, rows = np.array(list(values.values()), dtype=float), np.arange(len(values))
    lows, highs = ends - np.asarray(errors), ends + np.asarray(errors)
    sheet = Sheet(title, caption, 0.65 + 0.22 * len(values))
    x = Scale.over([centre, *ends, *lows, *highs], axis, show=show)
    axes = sheet.panel((1.9, 0.55, WIDTH - 0.3, sheet.height - 0.05), x, Scale.rows(list(values)))
    axes.hlines(rows, centre, ends, colors=[ORANGE if end < centre else BLUE for end in ends], linewidth=10)
    axes.hlines(rows, lows, highs, colors=INK, linewidth=1)
    axes.axvline(centre, color=GREY, lw=1)
    return sheet.png()
