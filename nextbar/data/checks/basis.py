"""A close on another basis than its bar's open, high and low: usually an adjusted close beside raw prices."""

import numpy as np
import pandas as pd

from nextbar.data.checks.panel import BarArrays
from nextbar.data.checks.suite import Check, Measured

BEYOND = 1.001
WINDOW, ENOUGH = 20, 12  # bars

MIXED_BASIS = Check("mixed_basis", "error", 0, "bars in a row whose close keeps to one side of their range")


def mixed_basis(panel: BarArrays) -> np.ndarray:
    """From where most closes fall on one side of their range, for as long as some still do.

    An FX close or a futures settlement may lie outside the range too, but on either side.
    """
    opens, high, low, close = (panel.column(name) for name in ("open", "high", "low", "close"))
    above = close > high * BEYOND
    outside = (
        (above | (close * BEYOND < low)) & (high > low) & (low > 0) & (close > 0) & ~(opens > high) & ~(opens < low)
    )
    rows, flagged = np.flatnonzero(outside), np.zeros(len(close), bool)
    if len(rows) < ENOUGH:
        return flagged
    goes_on = (np.diff(rows) <= WINDOW) & (np.diff(panel.codes[rows]) == 0) & ~np.diff(above[rows])
    chains = pd.Series(rows).groupby(np.cumsum(np.append(True, ~goes_on)))
    spans = pd.DataFrame({"first": chains.shift(ENOUGH - 1), "last": chains.transform("max")})
    for last, first in spans[rows - spans["first"] < WINDOW].groupby("last")["first"].min().items():
        flagged[int(first) : last + 1] = True
    return flagged


def measure_basis(panel: BarArrays, flagged: np.ndarray) -> Measured:
    def describe(row: int) -> str:
        close, high, low = (panel.column(name)[row] for name in ("close", "high", "low"))
        return (
            f"The close is on another basis than the open, high and low: it is {close:g} where they run from {low:g} "
            f"to {high:g}, and stays {'above' if close > high else 'below'} them. If it is adjusted and they are not, "
            "add the raw close and call this column adj_close, or leave out the open, high and low."
        )

    return panel.by_run(MIXED_BASIS, flagged, describe)
