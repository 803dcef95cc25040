"""A chart as plain data, which `sheet` draws with matplotlib and the report's templates draw in the browser."""

import math
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from typing import Any, Self

import numpy as np
from numpy.typing import ArrayLike

from nextbar.report.scales import Scale

INK, MUTED, GREY, GRID = "#1b2430", "#566170", "#8d97a5", "#e4e8ed"
BLUE, ORANGE, GREEN = "#1f63b5", "#d9731a", "#1a9172"
PALETTE = (BLUE, ORANGE, GREEN, "#b8479b", "#6d55c4", "#c0392f", "#3fa9d9", "#8a6a2f", "#86a626")

_BAR = 0.32  # half of a bar's thickness, where bars stand 1 apart


@dataclass(frozen=True)
class Line:
    """A NaN breaks the line."""

    x: list[float]
    y: list[float]
    colour: str = BLUE
    width: float = 1.4  # in points, as is `dot`
    dot: float = 0.0
    dashed: bool = False
    opacity: float = 1.0

    @classmethod
    def of(cls, x: ArrayLike, y: ArrayLike, colour: str = BLUE, **style: Any) -> Self:
        return cls(
            np.asarray(x, dtype=float).ravel().tolist(), np.asarray(y, dtype=float).ravel().tolist(), colour, **style
        )

    @classmethod
    def level(cls, x: Scale, at: float) -> Self:
        """A dashed line right across, to mark chance or zero."""
        return cls.of([x.low, x.high], [at, at], INK, width=0.8, dashed=True)


@dataclass(frozen=True)
class Box:
    left: float
    right: float
    bottom: float
    top: float
    colour: str = BLUE


@dataclass(frozen=True)
class Panel:
    x: Scale
    y: Scale
    lines: Sequence[Line] = ()
    boxes: Sequence[Box] = ()
    heading: str = ""
    height: float = 2.3  # in inches


@dataclass(frozen=True)
class Chart:
    title: str
    caption: str
    panels: Sequence[Panel]
    key: Sequence[tuple[str, str]] = ()  # names and their colours
    abreast: bool = False  # two panels side by side, where there is room


def bars(
    values: Mapping[str, float],
    axis: str,
    *,
    lows: ArrayLike = np.nan,
    highs: ArrayLike = np.nan,
    centre: float = 0.0,
    show: Callable[[float], str] = "{:g}".format,
) -> Panel:
    """A row for each name: a bar from `centre`, and a whisker from low to high."""
    ends = np.array(list(values.values()), dtype=float)
    reach, rows = _whiskers(len(ends), lows, highs)
    y = Scale.rows(list(values))
    return Panel(
        Scale.over([centre, *ends, *reach], axis, show=show),
        y,
        [Line.of([centre, centre], [y.low, y.high], GREY, width=1), Line.of(reach, rows, INK, width=1)],
        [Box(centre, end, row - _BAR, row + _BAR, _side(end, centre)) for row, end in _known(ends)],
        height=0.05 + 0.22 * len(ends),
    )


def columns(
    values: Mapping[Any, float],
    heading: str,
    axis: str = "",
    *,
    lows: ArrayLike = np.nan,
    highs: ArrayLike = np.nan,
    centre: float = 0.0,
    show: Callable[[float], str] = "{:g}".format,
) -> Panel:
    """As `bars`, but upright. Only as many are named as fit across a phone."""
    ends = np.array(list(values.values()), dtype=float)
    reach, places = _whiskers(len(ends), lows, highs)
    named = list(enumerate(map(str, values)))[:: math.ceil(len(ends) / 7)]
    x = Scale(-0.7, len(ends) - 0.3, dict(named), axis)
    return Panel(
        x,
        Scale.over([centre, *ends, *reach], show=show),
        [Line.of([x.low, x.high], [centre, centre], GREY, width=1), Line.of(places, reach, INK, width=1)],
        [Box(place - _BAR, place + _BAR, centre, end, _side(end, centre)) for place, end in _known(ends)],
        heading,
        height=1.9,
    )


def _whiskers(count: int, lows: ArrayLike, highs: ArrayLike) -> tuple[np.ndarray, np.ndarray]:
    """As one broken line: its values, and the places of their bars."""
    ends = np.column_stack(np.broadcast_arrays(np.asarray(lows), np.asarray(highs), np.full(count, np.nan)))
    return ends.ravel().astype(float), np.arange(count).repeat(3)


def _known(ends: np.ndarray) -> list[tuple[int, float]]:
    return [(place, end) for place, end in enumerate(ends.tolist()) if math.isfinite(end)]


def _side(end: float, centre: float) -> str:
    return ORANGE if end < centre else BLUE
