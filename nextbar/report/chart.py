"""Charts as plain data. `sheet` draws them with matplotlib, and `templates/charts.js` draws them with ECharts."""

import math
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any, Literal, Self

import numpy as np
import pandas as pd
from numpy.typing import ArrayLike

INK, MUTED, GREY, GRID = "#1b2430", "#566170", "#8d97a5", "#e4e8ed"
BLUE, ORANGE, GREEN = "#1f63b5", "#d9731a", "#1a9172"
PALETTE = (BLUE, ORANGE, GREEN, "#b8479b", "#6d55c4", "#c0392f", "#3fa9d9", "#8a6a2f", "#86a626")


@dataclass(frozen=True)
class Axis:
    """The chart library chooses the ticks, and the limits if there are none. `days` turns dates into numbers."""

    title: str = ""
    unit: Literal["number", "percent", "count", "money", "date", "instant"] = "number"
    log: bool = False
    limits: tuple[float, float] | None = None


@dataclass(frozen=True)
class Line:
    """A line through the points (x, y). A NaN leaves a gap. Lines of one name are shown and hidden together."""

    name: str
    x: list[float]
    y: list[float]
    colour: str = BLUE
    width: float = 1.4  # in points, as is `dot`
    dot: float = 0.0
    opacity: float = 1.0
    part: str = ""  # which of its name's lines this is, such as "low"

    @classmethod
    def of(cls, name: str, x: ArrayLike, y: ArrayLike, colour: str = BLUE, **style: Any) -> Self:
        return cls(name, _floats(x), _floats(y), colour, **style)


@dataclass(frozen=True)
class Lines:
    """A panel of lines. The last is drawn on top."""

    x: Axis
    y: Axis
    lines: Sequence[Line]
    heading: str = ""
    height: float = 2.3  # in inches
    guide: Literal["zero", "diagonal"] | None = None  # a dashed line that marks chance


@dataclass(frozen=True)
class Bars:
    """A panel of horizontal bars from `centre`, the first at the top. Each has a whisker from its low to its high."""

    x: Axis
    names: list[str]
    values: list[float]
    lows: list[float]
    highs: list[float]
    colours: list[str]
    labels: list[str]  # each bar's value in words, with any count behind it
    centre: float = 0.0
    as_dots: bool = False
    heading: str = ""

    @classmethod
    def of(
        cls,
        values: pd.Series,
        x: Axis,
        form: str,
        *,
        lows: ArrayLike = np.nan,
        highs: ArrayLike = np.nan,
        counts: tuple[ArrayLike, str] | None = None,
        colours: Sequence[str] = (),
        centre: float = 0.0,
        as_dots: bool = False,
    ) -> Self:
        """`values` are indexed by name, and `form` is their format. `counts` are numbers and a noun, such as `date`."""
        ends = _floats(values)
        labels = [format(end, f"z{form}").replace("-", "−") if math.isfinite(end) else "–" for end in ends]
        if counts:
            whole, noun = map(round, _floats(counts[0])), counts[1]
            labels = [f"{text} ({n:,} {noun}{'s' * (n != 1)})" for text, n in zip(labels, whole, strict=True)]
        low, high = (_floats(np.broadcast_to(edge, len(ends))) for edge in (lows, highs))
        shades = list(colours) or [ORANGE if end < centre else BLUE for end in ends]
        return cls(x, [str(name) for name in values.index], ends, low, high, shades, labels, centre, as_dots)

    @property
    def height(self) -> float:
        return 0.05 + 0.22 * len(self.names)


@dataclass(frozen=True)
class Chart:
    title: str
    caption: str
    panels: Sequence[Lines | Bars]
    abreast: bool = False  # two panels side by side, where there is room

    @property
    def key(self) -> dict[str, str]:
        """The legend: each named line's colour, the topmost first."""
        lines = (line for panel in self.panels if isinstance(panel, Lines) for line in reversed(panel.lines))
        return {line.name: line.colour for line in lines if line.name}


# 0.2.0 stored a charts.json of another shape. Under a new name, each version falls back on the other's pictures.
CHARTS = "report_charts.json"


@dataclass(frozen=True)
class Diagnostics:
    """The charts stored with a training run, so that a backtest's report can show any model's."""

    overview: dict[str, Chart]  # of all the models together, by the chart's name
    models: dict[str, dict[str, Chart]]  # by model, then by the chart's name


def days(dates: Any) -> np.ndarray:
    """Dates or instants as days since 1970, as matplotlib counts them."""
    return np.asarray(dates, "datetime64[s]").astype(float) / 86_400


def shorten(name: str, most: int = 24) -> str:
    return name if len(name) <= most else f"{name[: most // 2]}…{name[1 - most // 2 :]}"


def _floats(values: ArrayLike) -> list[float]:
    return np.asarray(values, dtype=float).ravel().tolist()
