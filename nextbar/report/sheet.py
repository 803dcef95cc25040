"""Draws figures with matplotlib, without pyplot's global state, because worker threads draw them.

A run logs dozens of figures. So each is laid out in inches, since a layout engine would draw it twice, and has few
ticks and labels, which take most of matplotlib's time.
"""

import io
import math
import textwrap
import threading
from collections.abc import Mapping, Sequence
from dataclasses import replace
from functools import cache, lru_cache
from pathlib import Path
from typing import Any, Self

import numpy as np
from matplotlib import dates, get_data_path, ticker
from matplotlib.axes import Axes
from matplotlib.axis import Axis as DrawnAxis
from matplotlib.backends.backend_agg import FigureCanvasAgg
from matplotlib.collections import PolyCollection
from matplotlib.colors import to_hex, to_rgb
from matplotlib.figure import Figure
from matplotlib.font_manager import FontProperties, findSystemFonts
from matplotlib.ft2font import FT2Font
from matplotlib.lines import Line2D
from matplotlib.patches import Rectangle
from PIL import Image, ImageDraw, ImageFont

from nextbar.report.chart import GREY, GRID, INK, MUTED, Axis, Bars, Chart, Lines, shorten

# Lengths are in inches.
WIDTH, MARGIN, DPI = 7.0, 0.15, 120
_LINE, _LETTER = 0.17, 0.07
_KEY_COLUMNS, _CAPTION_LETTERS = 3, 104
_BAR = 0.32  # half of a bar's thickness, where bars stand 1 apart
_DASHED: dict[str, Any] = {"color": INK, "lw": 0.8, "ls": "--"}
_ONE_AT_A_TIME = threading.Lock()  # Threads that draw at once would only contend for the interpreter.

Corners = tuple[float, float, float, float]  # left, bottom, right, top


class ShownFigure(Figure):
    """A figure that displays in a notebook without pyplot, where a plain `Figure` would print only its size."""

    def _repr_png_(self) -> bytes:
        file = io.BytesIO()
        self.savefig(file, format="png", dpi=DPI, pil_kwargs={"compress_level": 3})
        return file.getvalue()


class Sheet:
    """A figure with a title, a caption and a body `height` inches high. Finish it once, with `figure` or `png`."""

    def __init__(self, title: str, caption: str, height: float, *, key: Mapping[str, str] | None = None) -> None:
        """`key` is the legend: each name's colour."""
        self.title, self.caption, self.height, self._key = title, caption, height, key or {}
        self._figure = ShownFigure(dpi=DPI, facecolor="white")
        self._inches = self._figure.dpi_scale_trans
        self._axes: dict[Corners, Axes] = {}

    @classmethod
    def of(cls, chart: Chart) -> Self:
        panels = chart.panels
        below = [0.55 if panel.x.title else 0.35 for panel in panels]
        heights = [
            panel.height + under + (0.3 if panel.heading else 0.05) for panel, under in zip(panels, below, strict=True)
        ]
        sheet = cls(chart.title, chart.caption, max(heights) if chart.abreast else sum(heights), key=chart.key)
        width = (WIDTH - 0.1) / (len(panels) if chart.abreast else 1)
        for number, panel in enumerate(panels):
            left, bottom = (number * width, 0.0) if chart.abreast else (0.0, sum(heights[number + 1 :]))
            corners = (left, bottom + below[number], left + width - 0.2, bottom + below[number] + panel.height)
            if isinstance(panel, Bars):
                sheet._draw_bars(corners, panel)
            else:
                sheet._draw_lines((left + 0.75, *corners[1:]), panel)
        return sheet

    def write(self, x: float, y: float, text: str, *, size: float = 9, colour: str = INK, **style: Any) -> None:
        """`size` is in points. `style` is `bold`, and `ha` to align."""
        if text:
            look = _text_style(text, size, colour, style.pop("bold", False))
            self._figure.text(x, y, text, transform=self._inches, **dict[str, Any](va="center") | look | style)

    def panel(self, corners: Corners, x: Axis, y: Axis, heading: str = "") -> Axes:
        """Add matplotlib Axes to draw on."""
        scales: dict[str, Any] = {f"{side}scale": "log" for side, axis in (("x", x), ("y", y)) if axis.log}
        scales |= {f"{side}lim": axis.limits for side, axis in (("x", x), ("y", y)) if axis.limits}
        axes = self._axes[corners] = self._figure.add_axes((0, 0, 1, 1), frameon=False, axisbelow=True, **scales)
        # Left to itself, matplotlib measures every tick label again to place the titles, even empty ones.
        axes.set_title("", y=1)
        left, bottom, right, top = corners
        for drawn, axis, at in (
            (axes.xaxis, x, (0.5, -0.26 / (top - bottom))),
            (axes.yaxis, y, (-0.5 / (right - left), 0.5)),
        ):
            _set_ticks(drawn, axis)
            drawn.set_label_text(axis.title, **_text_style(axis.title, 9, INK))
            drawn.set_label_coords(*at)
        axes.tick_params(length=0, labelsize=8.5, labelcolor=MUTED, gridOn=True, grid_color=GRID, grid_linewidth=0.7)
        self.write(left, top + 0.13, heading, bold=True)
        return axes

    def tile(self, x: float, y: float, width: float, height: float, colour: str, depth: float) -> None:
        """A box centred on x and y. `depth` runs from 0, the palest shade of the colour, to 1."""
        shade = 1 - (1 - np.array(to_rgb(colour))) * (0.08 + 0.4 * depth)
        corner = (x - width / 2, y - height / 2)
        self._figure.add_artist(Rectangle(corner, width, height, color=shade, lw=0, zorder=2.5, transform=self._inches))

    def connect(self, xs: Sequence[float], ys: Sequence[float], colour: str = GREY, width: float = 1) -> None:
        self._figure.add_artist(Line2D(xs, ys, color=colour, lw=width, transform=self._inches))

    def figure(self) -> ShownFigure:
        """Return the figure, which the caller can restyle or save in any format."""
        lines = textwrap.wrap(self.caption, _CAPTION_LETTERS)
        key_top = self.height + 0.2 * math.ceil(len(self._key) / _KEY_COLUMNS) + 0.05 * bool(self._key)
        top = key_top + _LINE * len(lines) + 0.1
        self._figure.set_size_inches(WIDTH, top + 0.35)
        self.write(MARGIN, top + 0.14, shorten(self.title, 64), size=11.5, bold=True)
        for number, line in enumerate(lines):
            self.write(MARGIN, top - 0.09 - _LINE * number, line, size=8.5, colour=MUTED)
        for number, (name, colour) in enumerate(self._key.items()):
            row, column = divmod(number, _KEY_COLUMNS)
            x, y = MARGIN + column * (WIDTH - 2 * MARGIN) / _KEY_COLUMNS, key_top - 0.1 - 0.2 * row
            self.connect([x + 0.02, x + 0.18], [y, y], colour, 3)
            self.write(x + 0.27, y, shorten(name, 30))
        size = np.tile(self._figure.get_size_inches(), 2)
        for (left, bottom, right, upper), axes in self._axes.items():
            axes.set_position(tuple(np.array([left, bottom, right - left, upper - bottom]) / size))
        # As shares of the figure, text keeps its place if the caller resizes it.
        for text in self._figure.texts:
            text.set(position=np.array(text.get_position()) / size[:2], transform=self._figure.transFigure)
        return self._figure

    def png(self) -> bytes:
        """A letter that no installed font has is drawn as a box. matplotlib would warn of it in every figure."""
        with _ONE_AT_A_TIME:
            figure = self.figure()
            for text in (*figure.texts, *(axis.label for axes in figure.axes for axis in (axes.xaxis, axes.yaxis))):
                words, font = text.get_text(), str(text.get_fontproperties().get_file())
                if not (words.isascii() and words.isprintable()):
                    text.set_text("".join(letter if _covers(font, {ord(letter)}) else "□" for letter in words))
            _rendered(figure).save(file := io.BytesIO(), "png", compress_level=3, dpi=(DPI, DPI))
        return file.getvalue()

    def _draw_lines(self, corners: Corners, panel: Lines) -> None:
        axes = self.panel(corners, panel.x, panel.y, panel.heading)
        if panel.guide == "zero":
            axes.axhline(0, **_DASHED)
        elif panel.guide == "diagonal":
            across = [x for line in panel.lines for x in line.x if math.isfinite(x)] or [0, 1]
            axes.plot(ends := [min(across), max(across)], ends, **_DASHED)
        for line in panel.lines:
            look: dict[str, Any] = {"color": line.colour, "lw": line.width, "alpha": line.opacity, "label": line.name}
            axes.plot(line.x, line.y, marker="o" if line.dot else "", ms=line.dot, **look)

    def _draw_bars(self, corners: Corners, panel: Bars) -> None:
        (left, bottom, right, top), names = corners, [shorten(name) for name in panel.names]
        left += 0.35 + _LETTER * max(map(len, names))
        right -= _LETTER * max(map(len, panel.labels))
        axes, rows = self.panel((left, bottom, right, top), panel.x, Axis(), panel.heading), np.arange(len(names))
        axes.set_ylim(len(names) - 0.5, -0.5)
        axes.yaxis.set_visible(False)
        for row, name, label in zip(rows, names, panel.labels, strict=True):
            y = top - (top - bottom) * (row + 0.5) / len(rows)
            self.write(left - 0.06, y, name, size=8.5, colour=MUTED, ha="right")
            self.write(corners[2] + 0.1, y, label, size=8.5, ha="right")
        axes.axvline(panel.centre, color=GREY, lw=1)
        if panel.as_dots:
            axes.scatter(panel.values, rows, c=panel.colours, zorder=3)
        else:
            ends, base = np.nan_to_num(panel.values, nan=panel.centre), np.full(len(rows), panel.centre)
            boxes = np.stack([[base, rows - _BAR], [ends, rows - _BAR], [ends, rows + _BAR], [base, rows + _BAR]])
            axes.add_collection(PolyCollection(list(boxes.transpose(2, 0, 1)), facecolors=panel.colours, lw=0))
        # All the whiskers are one line, broken by a NaN after each.
        reach = np.column_stack([panel.lows, panel.highs, np.full(len(rows), np.nan)])
        axes.plot(reach.ravel(), rows.repeat(3), color=INK, lw=1)


def _rendered(figure: Figure) -> Image.Image:
    """Pillow writes the text outside the axes, which would take matplotlib over half of a figure's time."""
    for text in figure.texts:
        text.set_visible(False)
    (canvas := FigureCanvasAgg(figure)).draw()
    image = Image.fromarray(np.asarray(canvas.buffer_rgba())).convert("RGB")
    pen = ImageDraw.Draw(image)
    for text in figure.texts:
        x, y = text.get_transform().transform(text.get_position())
        font = _pillow_font(str(text.get_fontproperties().get_file()), float(text.get_fontsize()))
        anchor = {"left": "lm", "center": "mm", "right": "rm"}[text.get_horizontalalignment()]
        pen.text((x, image.height - y), text.get_text(), to_hex(text.get_color()), font, anchor)
    return image


@cache
def _pillow_font(path: str, points: float) -> ImageFont.FreeTypeFont:
    return ImageFont.truetype(path, points * DPI / 72)


Drawing = Chart | Sheet


def on_sheet(drawing: Drawing, note: str = "") -> Sheet:
    """Return the drawing as a sheet, with `note` added to its caption."""
    if isinstance(drawing, Chart):
        return Sheet.of(replace(drawing, caption=f"{drawing.caption} {note}"))
    drawing.caption += f" {note}"
    return drawing


def _set_ticks(drawn: DrawnAxis, axis: Axis) -> None:
    if axis.unit in ("date", "instant"):
        drawn.set_major_locator(locator := dates.AutoDateLocator(minticks=3, maxticks=8))
        drawn.set_major_formatter(dates.ConciseDateFormatter(locator))
        return
    if axis.log:
        drawn.set_major_locator(ticker.LogLocator(numticks=6))
        drawn.set_minor_locator(ticker.NullLocator())
    else:
        drawn.set_major_locator(ticker.MaxNLocator(5, steps=[1, 2, 5, 10], integer=axis.unit == "count"))
    show = {"percent": lambda share: f"{100 * share:z.6g}%", "money": _money}.get(axis.unit, "{:z.6g}".format)
    drawn.set_major_formatter(ticker.FuncFormatter(lambda value, _: show(round(value, 12) if not axis.log else value)))


def _money(amount: float) -> str:
    power = int(np.clip(np.log10(amount) // 3, 0, 4))
    return f"{amount / 1000**power:g}{('', 'k', 'M', 'B', 'T')[power]}"


def _text_style(text: str, points: float, colour: str, bold: bool = False) -> dict[str, Any]:
    """Arguments for matplotlib's `Text`. Without parse_math=False it reads a symbol's dollar signs as maths."""
    font = FontProperties(fname=_font_for(text, bold), size=points)
    return {"fontproperties": font, "color": colour, "parse_math": False}


@lru_cache(maxsize=1024)
def _font_for(text: str, bold: bool) -> str:
    """The path of matplotlib's default font, or of an installed font if the default lacks a letter, as for Chinese."""
    usual = str(Path(get_data_path(), "fonts", "ttf", "DejaVuSans-Bold.ttf" if bold else "DejaVuSans.ttf"))
    letters = {ord(letter) for letter in text if letter.isprintable()}
    if text.isascii() or _covers(usual, letters):
        return usual
    return next((path for path in _installed_fonts() if _covers(path, letters)), usual)


@cache
def _installed_fonts() -> list[str]:
    """The system's fonts, regular sans-serif first. matplotlib's cached list would miss a newly installed font."""
    fonts = (path for path in findSystemFonts() if "LastResort" not in path)  # That one has a box for every letter.
    return sorted(fonts, key=lambda path: ("Sans" not in path, "Regular" not in path, path))


def _covers(path: str, letters: set[int]) -> bool:
    try:
        return all(map(FT2Font(path).get_char_index, letters))
    except (OSError, RuntimeError):  # an unreadable font
        return False
