"""Checks of single bars: placeholders, duplicates, and prices that are invalid or contradict each other."""

from dataclasses import dataclass

import numpy as np
import pandas as pd

from nextbar.data.checks import expectations as expect
from nextbar.data.checks.bar_arrays import BarArrays
from nextbar.data.checks.findings import Check, Measured
from nextbar.data.checks.validation import Outcome, validate
from nextbar.data.prices import BREAKS, UNCHANGED
from nextbar.errors import counted

PRICES = ("close", "open", "high", "low", "adj_close")
FAR_OUTSIDE_RANGE = 1.25  # an open or close beyond the high or low by this ratio is an error
WIDEST_BAR = 50  # the largest believable ratio between one bar's prices
# The basis is mixed once 12 of 20 closes lie over 0.1% outside their bar's range, all on one side.
ENOUGH, WINDOW, BEYOND = 12, 20, 1.001

PLACEHOLDER = Check("placeholder", "warning", 0, "a symbol's bars with a value that stands for a missing one")
REPEATED = Check("repeated_bar", "warning", 0, "a symbol's rows that are exact copies")
_CONFLICT_MESSAGE = (
    "Rows with the same date have different values. If they are several series, such as shares and bonds, pick one "
    "with --where HEADER=VALUE (the setting where)."
)
CONFLICT = Check("conflicting_duplicate", "error", 0, "rows that share a date and differ")
NON_POSITIVE = Check("non_positive_price", "error", 0, "bars in a row with a non-positive or infinite price")
IMPOSSIBLE = Check("impossible_bar", "error", 0, "bars in a row whose prices cannot belong to one bar")
OUTSIDE_RANGE = Check("outside_range", "warning", 0, "a symbol's bars that open or close outside their range")
MIXED_BASIS = Check("mixed_basis", "error", 0, "bars in a row whose close keeps to one side of their range")


@dataclass(frozen=True)
class BarFaults:
    """Flags for the rows that fail the built-in expectations, before any bar is changed or removed."""

    out_of_range: dict[str, np.ndarray]  # by column: not positive and finite, or for the close, missing
    same_key: np.ndarray  # shares its symbol and date with another row
    outcomes: list[Outcome]


def validate_bars(bars: pd.DataFrame, *, describe: bool) -> BarFaults:
    """Check the bars' keys and ranges. `describe` adds expectations that only inform Data Docs."""
    positive, or_absent = "Prices are positive and finite.", " A 0 is taken for a missing value."
    ranges = {
        name: expect.between(name, 0, expect.FINITE, "critical", positive + or_absent * (name != "close"), strict=True)
        for name in PRICES
        if name in bars
    }
    if "volume" in bars:
        ranges["volume"] = expect.between("volume", 0, expect.FINITE, "warning", "Volumes are finite and not negative.")
    keys, closes = expect.unique(["symbol", "date"]), expect.never_missing("close")
    rules = [keys, closes, *ranges.values()]
    if describe:
        optional = [name for name in bars if name not in ("symbol", "date", "close", "dividend", "split")]
        rules += [expect.has_columns(["symbol", "date", "close"]), expect.has_rows()]
        rules += [expect.has_values(name, "info") for name in optional[: expect.MOST_COLUMNS]]
    outcomes = dict(zip(rules, validate(bars.astype({"symbol": "category"}), rules), strict=True))
    out_of_range = {name: outcomes[rule].flags(len(bars)) for name, rule in ranges.items()}
    out_of_range["close"] |= outcomes[closes].flags(len(bars))
    return BarFaults(out_of_range, outcomes[keys].flags(len(bars)), list(outcomes.values()))


def blank_placeholders(panel: BarArrays, faults: BarFaults) -> tuple[BarArrays, Measured]:
    """Set to NaN the values that vendors write for "unknown": a price of 0, or a volume such as -1."""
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
    """Measure the errors in single rows. Return the bars without those rows, so no later check reports them again."""
    shared, mixed = panel.shares_date, mixed_basis(panel)
    unusable = {
        # Placeholders were out of range too, but have been set to NaN and are no error.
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
        panel.by_run(CONFLICT, shared & ~off_interval, lambda _: _CONFLICT_MESSAGE),
        panel.by_run(NON_POSITIVE, non_positive, price),
        panel.by_run(IMPOSSIBLE, impossible, prices),
        measure_basis(panel, mixed),
        panel.by_symbol(
            OUTSIDE_RANGE,
            (excess > 1 + UNCHANGED) & ~faulty,
            lambda count, when: (
                f"The open or close is outside the bar's range on {counted(count, 'bar')} {when}. This is normal in FX."
            ),
        ),
    ]


def mixed_basis(panel: BarArrays) -> np.ndarray:
    """Flag the stretches in which the close is adjusted and the open, high and low are not, or the reverse.

    Such closes stay on one side of the range. An FX close or a futures settlement may lie outside it on either side.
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
