"""Checks of single rows: their values, their range, and whether each is its date's only bar."""

import numpy as np

from nextbar.data.checks import basis
from nextbar.data.checks.columns import PRICES, BarFaults
from nextbar.data.checks.panel import BarArrays
from nextbar.data.checks.suite import Check, Measured
from nextbar.data.prices import BREAKS, UNCHANGED
from nextbar.errors import counted

FAR_OUTSIDE_RANGE = 1.25
WIDEST_BAR = 50

PLACEHOLDER = Check("placeholder", "warning", 0, "a symbol's bars with a value that stands for a missing one")
REPEATED = Check("repeated_bar", "warning", 0, "a symbol's rows that are exact copies")
CONFLICT = Check("conflicting_duplicate", "error", 0, "rows that share a date and differ")
NON_POSITIVE = Check("non_positive_price", "error", 0, "bars in a row with a non-positive or infinite price")
IMPOSSIBLE = Check("impossible_bar", "error", 0, "bars in a row whose prices cannot belong to one bar")
OUTSIDE_RANGE = Check("outside_range", "warning", 0, "a symbol's bars that open or close outside their range")


def blank_placeholders(panel: BarArrays, faults: BarFaults) -> tuple[BarArrays, Measured]:
    """Vendors write 0 for a price that they lack, and -1 for a volume."""
    found = {
        name: rows & ((panel.column(name) == 0) | (name == "volume"))
        for name, rows in faults.out_of_range.items()
        if name != "close"
    }
    blanked = {name: np.where(rows, np.nan, panel.column(name)) for name, rows in found.items() if rows.any()}
    measured = panel.by_symbol(
        PLACEHOLDER,
        np.logical_or.reduce([np.zeros(len(panel.bars), bool), *found.values()]),
        lambda count, when: (
            f"An open, high, low or adjusted close of 0, or an impossible volume, on {counted(count, 'bar')} {when}. "
            "Such values are treated as missing."
        ),
    )
    return BarArrays(panel.bars.assign(**blanked)) if blanked else panel, measured


def remove_repeats(panel: BarArrays, faults: BarFaults) -> tuple[BarArrays, Measured]:
    shared = faults.same_key[panel.bars.index]
    repeats = np.zeros(len(shared), bool)
    repeats[shared] = panel.bars[shared].drop(columns=list(BREAKS), errors="ignore").duplicated()
    measured = panel.by_symbol(
        REPEATED, repeats, lambda count, when: f"{counted(count, 'row')} repeated exactly {when}. One copy is kept."
    )
    return panel.without(repeats), measured


def set_aside_faults(panel: BarArrays, faults: BarFaults, off_interval: np.ndarray) -> tuple[BarArrays, list[Measured]]:
    """The errors that rows show by themselves, and the panel without them, so that one fault is reported once."""
    shared, mixed = panel.shares_date, basis.mixed_basis(panel)
    unusable = {
        # Less the placeholders, which are missing by now.
        name: faults.out_of_range[name][panel.bars.index] & (~np.isnan(panel.column(name)) | (name == "close"))
        for name in PRICES
        if name in panel.bars
    }
    non_positive = np.logical_or.reduce(list(unusable.values()))

    opens, high, low, close = (panel.column(name) for name in ("open", "high", "low", "close"))
    top, bottom = np.fmax(opens, close), np.fmin(opens, close)
    excess = np.fmax(top / high, low / bottom)
    width = np.fmax(top, high) / np.fmin(bottom, low)
    impossible = ((excess > FAR_OUTSIDE_RANGE) | (width > WIDEST_BAR)) & ~non_positive & ~mixed
    faulty = shared | off_interval | non_positive | impossible | mixed

    def price(row: int) -> str:
        name = next(name for name in unusable if unusable[name][row])
        return f"The {name} is {panel.column(name)[row]:g}; a return needs a positive, finite price."

    def prices(row: int) -> str:
        listed = ", ".join(f"{name} {value:g}" for name in PRICES[:4] if (value := panel.column(name)[row]) > 0)
        return f"These prices cannot belong to one bar: {listed}. Some may be in another unit, or unadjusted."

    return panel.without(faulty), [
        panel.by_run(CONFLICT, shared & ~off_interval, lambda _: "Rows with the same date have different values."),
        panel.by_run(NON_POSITIVE, non_positive, price),
        panel.by_run(IMPOSSIBLE, impossible, prices),
        basis.measure_basis(panel, mixed),
        panel.by_symbol(
            OUTSIDE_RANGE,
            (excess > 1 + UNCHANGED) & ~faulty,
            lambda count, when: (
                f"The open or close is outside the bar's range on {counted(count, 'bar')} {when}. This is normal in FX."
            ),
        ),
    ]
