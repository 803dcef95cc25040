"""The axes of charts. Each has few enough ticks to be read on a phone."""

import math
from collections.abc import Callable, Sequence
from dataclasses import dataclass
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
    """An axis: its range, its ticks by position, and its title."""

    low: float
    high: float
    ticks: dict[float, str]
    title: str = ""
    log: bool = False

    @classmethod
    def over(cls, values: ArrayLike, title: str = "", *, show: Callable[[float], str] = "{:g}".format) -> Self:
        """With room for all the finite values, and a few round ticks."""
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
        """Logarithmic, for positive values."""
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
        """Row 0 is at the top."""
        return cls(len(names) - 0.5, -0.5, {row: shorten(name) for row, name in enumerate(names)})

    def share(self, values: ArrayLike) -> Any:
        """How far along the axis the values lie, from 0 to 1."""
        low, high, at = (np.log(one) if self.log else np.asarray(one) for one in (self.low, self.high, values))
        return (at - low) / (high - low)


def days(dates: Any) -> np.ndarray:
    """Since 1970, as matplotlib counts them."""
    return np.asarray(pd.DatetimeIndex(dates), dtype="datetime64[D]").astype(float)


def percent(share: float) -> str:
    return f"{100 * share:.6g}%"


def shorten(name: str, most: int = 24) -> str:
    return name if len(name) <= most else f"{name[: most // 2]}…{name[1 - most // 2 :]}"
