"""Charts and their axes as plain data. `sheet` draws them with matplotlib, and `html` draws them in the browser."""

import math
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, replace
from typing import Any, Self

import numpy as np
import pandas as pd
from numpy.typing import ArrayLike

MOST_TICKS = 6
_DATE_STEPS = (
    *((step, "%d %b") for step in ("D", "2D", "7D", "14D")),
    *((step, "%b %Y") for step in ("MS", "2MS", "QS", "2QS")),
    *((f"{years}YS", "%Y") for years in (1, 2, 3, 4, 5, 10, 20, 50, 100)),
)


@dataclass(frozen=True)
class Scale:
    """An axis: its range, its tick labels by position, and its title. It has few enough ticks to read on a phone."""

    low: float
    high: float
    ticks: dict[float, str]
    title: str = ""
    log: bool = False

    @classmethod
    def over(cls, values: ArrayLike, title: str = "", *, show: Callable[[float], str] = "{:g}".format) -> Self:
        """A linear axis that spans all the finite values, with a few round ticks."""
        finite = np.asarray(values, dtype=float)
        finite = finite[np.isfinite(finite)]
        low, high = (float(finite.min()), float(finite.max())) if len(finite) else (0.0, 0.0)
        pad = 0.05 * (high - low) if high - low > 1e-9 else 0.01
        low, high = low - pad, high + pad
        least = (high - low) / (MOST_TICKS - 0.5)
        step = next(size for unit in (1, 2, 5, 10) if (size := unit * 10.0 ** math.floor(math.log10(least))) >= least)
        places = [round(count * step, 12) + 0.0 for count in range(math.ceil(low / step), math.floor(high / step) + 1)]
        return cls(low, high, {at: show(at) for at in places}, title)

    @classmethod
    def ratios(cls, values: ArrayLike, title: str = "", *, show: Callable[[float], str] = "{:g}".format) -> Self:
        """A logarithmic axis for positive values."""
        low, high = np.log10([np.min(values), np.max(values)]).tolist()
        pad = 0.05 * (high - low) or 0.1
        low, high = low - pad, high + pad
        powers = range(math.floor(low), math.ceil(high) + 1, math.ceil((high - low) / MOST_TICKS))
        places = [unit * 10.0**power for power in powers for unit in ((1, 2, 5) if high - low < 2.3 else (1,))]
        return cls(10**low, 10**high, {at: show(at) for at in places if low <= math.log10(at) <= high}, title, log=True)

    @classmethod
    def dates(cls, first: pd.Timestamp, last: pd.Timestamp) -> Self:
        last = max(last, first + pd.Timedelta(days=1))
        span = (last - first).days
        for step, form in _DATE_STEPS:
            if step.endswith("D") and span > 14 * MOST_TICKS:
                continue
            ticks = pd.date_range(first, last, freq=step)
            if len(ticks) <= MOST_TICKS - (form != "%Y"):
                break
        low, high = days([first, last]).tolist()
        return cls(low, high, dict(zip(days(ticks).tolist(), ticks.strftime(form), strict=True)))

    @classmethod
    def unit(cls, title: str = "") -> Self:
        return cls(-0.01, 1.01, {0: "0", 0.5: "0.5", 1: "1"}, title)

    @classmethod
    def rows(cls, names: Sequence[str]) -> Self:
        """A vertical axis with one row for each name, the first at the top."""
        return cls(len(names) - 0.5, -0.5, {row: shorten(name) for row, name in enumerate(names)})

    def share(self, values: ArrayLike) -> Any:
        """How far along the axis the values lie, from 0 to 1."""
        low, high, at = (np.log(one) if self.log else np.asarray(one) for one in (self.low, self.high, values))
        return (at - low) / (high - low)


def days(dates: Any) -> np.ndarray:
    """Dates as days since 1970, as matplotlib counts them."""
    return np.asarray(pd.DatetimeIndex(dates), dtype="datetime64[D]").astype(float)


def percent(share: float) -> str:
    return f"{100 * share:.6g}%"


def shorten(name: str, most: int = 24) -> str:
    return name if len(name) <= most else f"{name[: most // 2]}…{name[1 - most // 2 :]}"


INK, MUTED, GREY, GRID = "#1b2430", "#566170", "#8d97a5", "#e4e8ed"
BLUE, ORANGE, GREEN = "#1f63b5", "#d9731a", "#1a9172"
PALETTE = (BLUE, ORANGE, GREEN, "#b8479b", "#6d55c4", "#c0392f", "#3fa9d9", "#8a6a2f", "#86a626")

_BAR = 0.32  # half of a bar's thickness, where bars stand 1 apart


@dataclass(frozen=True)
class Line:
    """A line through the points (x, y). A NaN leaves a gap."""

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
    key: Sequence[tuple[str, str]] = ()  # the legend: names and their colours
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
    """Horizontal bars, one for each name, drawn from `centre`. Each has a whisker from its low to its high."""
    ends = np.array(list(values.values()), dtype=float)
    # All the whiskers are one line, broken by a NaN after each.
    reach = np.column_stack(np.broadcast_arrays(lows, highs, np.full(len(ends), np.nan))).ravel().astype(float)
    y, rows = Scale.rows([str(name) for name in values]), np.arange(len(ends)).repeat(3)
    known = [(row, end) for row, end in enumerate(ends.tolist()) if math.isfinite(end)]
    return Panel(
        Scale.over([centre, *ends, *reach], axis, show=show),
        y,
        [Line.of([centre, centre], [y.low, y.high], GREY, width=1), Line.of(reach, rows, INK, width=1)],
        [Box(centre, end, row - _BAR, row + _BAR, ORANGE if end < centre else BLUE) for row, end in known],
        height=0.05 + 0.22 * len(ends),
    )


def columns(values: Mapping[Any, float], heading: str, axis: str = "", **options: Any) -> Panel:
    """`bars` turned upright, with the same options. At most 7 columns are labelled, to fit across a phone."""
    flat = bars(values, "", **options)
    labelled = list(enumerate(map(str, values)))[:: math.ceil(len(values) / 7)]
    x, (centre, whiskers) = Scale(-0.7, len(values) - 0.3, dict(labelled), axis), flat.lines
    lines = [replace(centre, x=[x.low, x.high], y=centre.x), replace(whiskers, x=whiskers.y, y=whiskers.x)]
    boxes = [Box(box.bottom, box.top, box.left, box.right, box.colour) for box in flat.boxes]
    return Panel(x, flat.x, lines, boxes, heading, height=1.9)


CHARTS = "charts.json"


@dataclass(frozen=True)
class Diagnostics:
    """The charts stored with a training run, as charts.json, so that a backtest's report can show any model's."""

    overview: dict[str, Chart]  # of all the models together, by the chart's name
    models: dict[str, dict[str, Chart]]  # by model, then by the chart's name
