"""Draws figures with matplotlib, without pyplot's global state, because worker threads draw them.

In logged PNGs, Pillow renders each distinct label once and pastes it wherever it recurs. Every model repeats the same
captions and ticks, and matplotlib's own text would take most of a figure's time.
"""

import io
import math
import textwrap
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, replace
from functools import cache, lru_cache
from pathlib import Path
from typing import Any, Self

import numpy as np
from matplotlib import get_data_path
from matplotlib.artist import Artist
from matplotlib.axes import Axes
from matplotlib.backends.backend_agg import FigureCanvasAgg
from matplotlib.collections import PolyCollection
from matplotlib.colors import to_rgb
from matplotlib.figure import Figure
from matplotlib.font_manager import FontProperties, findSystemFonts
from matplotlib.ft2font import FT2Font
from matplotlib.lines import Line2D
from matplotlib.patches import Rectangle
from matplotlib.transforms import Bbox, BboxTransformTo, TransformedBbox
from PIL import Image, ImageDraw, ImageFont

from nextbar.report.chart import GREY, GRID, INK, MUTED, Chart, Panel, Scale, shorten

LEFT, CENTRE, RIGHT = 0.0, 0.5, 1.0


@dataclass(frozen=True)
class Label:
    text: str
    points: float
    colour: str
    bold: bool = False
    align: float = LEFT
    upright: bool = False  # reads from bottom to top

    def stamp(self, image: Image.Image, x: float, y: float, dpi: float) -> None:
        """Paste the text at `x`, centred on `y`, both in inches from the bottom left."""
        mask = _mask(self.text, self.points * dpi / 72, self.bold)
        if self.upright:
            mask = mask.rotate(90, expand=True)
        corner = round(x * dpi - self.align * mask.width), round(image.height - y * dpi - mask.height / 2)
        image.paste(self.colour, corner, mask)

    @property
    def style(self) -> dict[str, Any]:
        """Arguments for matplotlib's `Text`. Without parse_math=False it reads a symbol's dollar signs as maths."""
        font = FontProperties(fname=font_for(self.text, self.bold), size=self.points)
        return {"fontproperties": font, "color": self.colour, "parse_math": False}


@lru_cache(maxsize=1024)
def font_for(text: str, bold: bool) -> str:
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


@lru_cache(maxsize=1024)
def _mask(text: str, pixels: float, bold: bool) -> Image.Image:
    font, line = _font(font_for(text, bold), pixels), text.replace("\n", " ")
    mask = Image.new("L", (int(font.getlength(line)) + 2, sum(font.getmetrics())))
    ImageDraw.Draw(mask).text((1, 0), line, fill=255, font=font)
    return mask


@cache
def _font(path: str, pixels: float) -> ImageFont.FreeTypeFont:
    return ImageFont.truetype(path, pixels)


# Lengths are in inches.
WIDTH, MARGIN, DPI = 7.0, 0.15, 150
_LINE, _LETTER = 0.17, 0.068
_KEY_COLUMNS, _CAPTION_LETTERS = 3, 104

Corners = tuple[float, float, float, float]  # left, bottom, right, top


class ShownFigure(Figure):
    """A figure that displays in a notebook without pyplot, where a plain `Figure` would print only its size."""

    def _repr_png_(self) -> bytes:
        file = io.BytesIO()
        self.savefig(file, format="png", dpi=110)
        return file.getvalue()


class Sheet:
    """A figure with a title, a caption and a body `height` inches high. Finish it once, with `figure` or `png`."""

    def __init__(self, title: str, caption: str, height: float, *, key: Sequence[tuple[str, str]] = ()) -> None:
        """`key` is the legend: names and their colours."""
        self.title, self.caption, self.height, self._key = title, caption, height, key
        self._figure = ShownFigure(dpi=DPI, facecolor="white")
        self._inches = self._figure.dpi_scale_trans
        self._labels: list[tuple[Label, float, float]] = []
        self._panels: dict[Corners, Panel] = {}
        self._axes: dict[Corners, Axes] = {}

    @classmethod
    def of(cls, chart: Chart) -> Self:
        panels = chart.panels
        below = [0.55 if panel.x.title else 0.35 for panel in panels]
        heights = [
            panel.height + under + (0.3 if panel.heading else 0.05) for panel, under in zip(panels, below, strict=True)
        ]
        sheet = cls(chart.title, chart.caption, max(heights) if chart.abreast else sum(heights), key=chart.key)
        longest = max((len(text) for panel in panels for text in panel.y.ticks.values()), default=0)
        indent = max(0.7, 0.3 + _LETTER * longest) + 0.15 * any(panel.y.title for panel in panels)
        width = (WIDTH - 0.1) / (len(panels) if chart.abreast else 1)
        for number, panel in enumerate(panels):
            left, bottom = (number * width, 0.0) if chart.abreast else (0.0, sum(heights[number + 1 :]))
            bottom += below[number]
            corners = (left + indent, bottom, left + width - 0.2, bottom + panel.height)
            sheet._panels[corners] = panel
        return sheet

    def write(self, x: float, y: float, text: str, *, size: float = 9, colour: str = INK, **style: Any) -> None:
        """`size` is in points, and `style` holds the other fields of a `Label`."""
        if text:
            self._labels.append((Label(text, size, colour, **style), x, y))

    def panel(self, corners: Corners, x: Scale, y: Scale, heading: str = "") -> Axes:
        """Add matplotlib Axes, for a plot that a `Chart` cannot describe."""
        self._panels[corners] = Panel(x, y, heading=heading)
        return self._add_axes(corners)

    def tile(self, x: float, y: float, width: float, height: float, colour: str, depth: float) -> None:
        """A box centred on x and y. `depth` runs from 0, the palest shade of the colour, to 1."""
        shade = 1 - (1 - np.array(to_rgb(colour))) * (0.08 + 0.4 * depth)
        corner = (x - width / 2, y - height / 2)
        self._figure.add_artist(Rectangle(corner, width, height, color=shade, lw=0, zorder=2.5, transform=self._inches))

    def connect(self, xs: Sequence[float], ys: Sequence[float], colour: str = GREY, width: float = 1) -> None:
        self._figure.add_artist(Line2D(xs, ys, color=colour, lw=width, transform=self._inches))

    def figure(self) -> Figure:
        """Return a figure with real matplotlib text and ticks, which the caller can restyle or save in any format."""
        for corners, panel in self._panels.items():
            axes, scales = self._axes.get(corners) or self._add_axes(corners), (panel.x, panel.y)
            for artist in _artists(panel, list, list):
                axes.add_artist(artist)
            axes.spines[:].set_visible(False)
            axes.minorticks_off()
            axes.tick_params(length=0)
            axes.grid(color=GRID, lw=0.7)
            axes.set_axisbelow(True)
            for axis, scale in zip((axes.xaxis, axes.yaxis), scales, strict=True):
                axis.set_ticks(list(scale.ticks), list(scale.ticks.values()))
                axis.set_label_text(scale.title, **Label(scale.title, 9, INK).style)
                for text in axis.get_ticklabels():
                    text.update(Label(text.get_text(), 8.5, MUTED).style)
        self._lay_out()
        width, height = self._figure.get_size_inches()
        for label, x, y in self._labels:
            side = {LEFT: "left", CENTRE: "center", RIGHT: "right"}[label.align]
            self._figure.text(x / width, y / height, label.text, ha=side, va="center", **label.style)
        return self._figure

    def png(self) -> bytes:
        """Return the same picture as `figure`, much faster: Pillow draws the text, and a chart needs no Axes."""
        self._lay_out()
        for corners, panel in self._panels.items():
            self._draw_bare(corners, panel)
        canvas = FigureCanvasAgg(self._figure)
        canvas.draw()
        image = Image.fromarray(np.asarray(canvas.buffer_rgba())).convert("RGB")
        for label, x, y in self._labels:
            label.stamp(image, x, y, DPI)
        file = io.BytesIO()
        image.save(file, "png", compress_level=1)
        return file.getvalue()

    def _add_axes(self, corners: Corners) -> Axes:
        x, y = self._panels[corners].x, self._panels[corners].y
        logs: dict[str, Any] = {f"{side}scale": "log" for side, scale in (("x", x), ("y", y)) if scale.log}
        self._axes[corners] = self._figure.add_axes((0, 0, 1, 1), **logs, xlim=(x.low, x.high), ylim=(y.low, y.high))
        return self._axes[corners]

    def _lay_out(self) -> None:
        lines = textwrap.wrap(self.caption, _CAPTION_LETTERS)
        key_top = self.height + 0.2 * math.ceil(len(self._key) / _KEY_COLUMNS) + 0.05 * bool(self._key)
        top = key_top + _LINE * len(lines) + 0.1
        self._figure.set_size_inches(WIDTH, top + 0.35)
        self.write(MARGIN, top + 0.14, shorten(self.title, 64), size=11.5, bold=True)
        for number, line in enumerate(lines):
            self.write(MARGIN, top - 0.09 - _LINE * number, line, size=8.5, colour=MUTED)
        for number, (name, colour) in enumerate(self._key):
            row, column = divmod(number, _KEY_COLUMNS)
            x, y = MARGIN + column * (WIDTH - 2 * MARGIN) / _KEY_COLUMNS, key_top - 0.1 - 0.2 * row
            self.connect([x + 0.02, x + 0.18], [y, y], colour, 3)
            self.write(x + 0.27, y, shorten(name, 30))
        size = np.tile(self._figure.get_size_inches(), 2)
        for (left, _, _, upper), panel in self._panels.items():
            self.write(left, upper + 0.13, panel.heading, bold=True)
        for (left, bottom, right, upper), axes in self._axes.items():
            axes.set_position(tuple(np.array([left, bottom, right - left, upper - bottom]) / size))

    def _draw_bare(self, corners: Corners, panel: Panel) -> None:
        """Draw a panel without Axes: the grid as one line, the data directly on the figure, the ticks as labels."""
        (left, bottom, right, top), x, y = corners, panel.x, panel.y
        if corners in self._axes:
            self._axes[corners].set_axis_off()
        frame = TransformedBbox(Bbox.from_extents(*corners), self._inches)
        ends = [((at, y.low), (at, y.high)) for at in x.ticks] + [((x.low, at), (x.high, at)) for at in y.ticks]
        path = np.array([point for pair in ends for point in (*pair, (np.nan, np.nan))]).reshape(-1, 2)
        grid = Line2D(x.share(path[:, 0]), y.share(path[:, 1]), color=GRID, lw=0.7, zorder=-1)
        for artist in (grid, *_artists(panel, x.share, y.share)):
            artist.set_transform(BboxTransformTo(frame))
            artist.set_clip_box(frame)
            self._figure.add_artist(artist)
        for at, text in x.ticks.items():
            self.write(left + (right - left) * x.share(at), bottom - 0.12, text, size=8.5, colour=MUTED, align=CENTRE)
        for at, text in y.ticks.items():
            self.write(left - 0.06, bottom + (top - bottom) * y.share(at), text, size=8.5, colour=MUTED, align=RIGHT)
        self.write((left + right) / 2, bottom - 0.33, x.title, align=CENTRE)
        self.write(left - 0.58, (bottom + top) / 2, y.title, align=CENTRE, upright=True)


Drawing = Chart | Sheet


def on_sheet(drawing: Drawing, note: str = "") -> Sheet:
    """Return the drawing as a sheet, with `note` added to its caption."""
    if isinstance(drawing, Chart):
        return Sheet.of(replace(drawing, caption=f"{drawing.caption} {note}"))
    drawing.caption += f" {note}"
    return drawing


def _artists(panel: Panel, across: Callable[[Any], Any], up: Callable[[Any], Any]) -> Iterator[Artist]:
    """`across` and `up` turn the chart's values into the coordinates that the artists will have."""
    if boxes := panel.boxes:
        xs = across([(box.left, box.right, box.right, box.left) for box in boxes])
        ys = up([(box.bottom, box.bottom, box.top, box.top) for box in boxes])
        yield PolyCollection(list(np.dstack([xs, ys])), facecolors=[box.colour for box in boxes], lw=0)
    for line in panel.lines:
        look: dict[str, Any] = {"color": line.colour, "lw": line.width, "alpha": line.opacity}
        look |= {"ls": "--" if line.dashed else "-", "marker": "o" if line.dot else "", "ms": line.dot}
        yield Line2D(across(line.x), up(line.y), **look)
