"""Finds continuous futures whose rolls were adjusted by differences, and not by ratios.

Such a series is the contract's price plus the sum of the later rolls' gaps. Its changes are right in points, but a
change divided by that price is not the return. A series that stays positive, with no raw close beside it, shows no
reliable sign: its moves in points stop growing with its price, but so do those of some stocks.
"""

import numpy as np

from nextbar.data.checks.bar_arrays import BarArrays
from nextbar.data.checks.findings import Check, Measured

DIFFERENCE_ADJUSTED = Check("difference_adjusted", "warning", 0, "signs that a symbol was adjusted by differences")
NEGATIVE_BARS = 5  # in a row. Crude oil really settled below zero, for one day.
FEWEST_STEADY = 60  # bars on which the two closes change by the same amount
STEADY_SHARE = 0.9  # The distance between the closes changes on a roll, which comes monthly at most.


def measure_differences(panel: BarArrays) -> Measured:
    """One case for each symbol that shows a sign. The panel must still have its negative prices."""
    signs = {
        "its close stays below zero": _stays_negative(panel),
        "its adjusted close keeps a fixed distance from its close": _keeps_its_distance(panel),
    }
    symbols = np.flatnonzero(np.any(list(signs.values()), axis=0))

    def describe(case: int) -> str:
        sign = next(sign for sign, shown in signs.items() if shown[symbols[case]])
        return (
            f"The prices look adjusted by differences: {sign}. Returns of such prices are wrong. "
            "If this is a continuous future, adjust its rolls by ratio."
        )

    return panel.measured(DIFFERENCE_ADJUSTED, np.flatnonzero(panel.starts)[symbols], np.ones(len(symbols)), describe)


def _stays_negative(panel: BarArrays) -> np.ndarray:
    close = panel.column("close")
    # A code for a missing price, such as -1, does not change.
    first, last = panel.runs((close < 0) & (close != np.roll(close, 1)))
    return np.isin(np.arange(panel.starts.sum()), panel.codes[first[last - first + 1 >= NEGATIVE_BARS]])


def _keeps_its_distance(panel: BarArrays) -> np.ndarray:
    """Between two rolls, the two closes change by the same amount. Adjusted by ratio, they change by the same share."""
    close, adjusted = panel.column("close"), panel.column("adj_close")
    if "adj_close" not in panel.bars:
        return np.zeros(panel.starts.sum(), bool)
    change = np.abs(np.diff(close, prepend=np.nan))
    # Only bars on which the two ways differ by more than rounding: a move of 0.5%, and closes that are 10% apart.
    telling = ~panel.starts & (change > 0.005 * np.abs(close)) & (np.abs(adjusted / close - 1) > 0.1)
    steady = telling & (np.abs(np.diff(adjusted - close, prepend=np.nan)) < 0.01 * change)
    return panel.symbol_sum(steady) >= np.maximum(STEADY_SHARE * panel.symbol_sum(telling), FEWEST_STEADY)
