"""Warnings about prices that are usable, but not quite what they claim to be."""

from dataclasses import replace

import numpy as np
import pandas as pd

from nextbar.data.checks.panel import BarArrays
from nextbar.data.checks.suite import Check, Measured
from nextbar.errors import counted
from nextbar.study.timeline import Timeline

SMALLEST_YIELD = 0.002  # A smaller dividend can vanish in the rounding of an adjusted close.

STALE_OPEN = Check("stale_open", "warning", 0, "a symbol's bars whose recent opens repeat the previous close")
FLAT_RUN = Check("flat_run", "warning", 5, "a symbol's longest run of bars with one close")
UNADJUSTED = Check("unadjusted", "warning", 0, "a symbol's dividends that its prices do not allow for")


def measure_stale_opens(panel: BarArrays, prices: pd.DataFrame) -> Measured:
    return panel.by_symbol(
        STALE_OPEN,
        ~prices["fill_at_open"].to_numpy() & np.isfinite(panel.column("open")),
        lambda count, when: (
            f"Opens only repeat the previous close on {counted(count, 'bar')} {when}. Orders there fill at the close."
        ),
    )


def measure_flat_runs(panel: BarArrays, timeline: Timeline) -> Measured:
    check = replace(FLAT_RUN, limit=timeline.bars(int(FLAT_RUN.limit), least=3))
    close = panel.column("close")
    first, last = panel.runs(close == panel.previous(close))
    runs = pd.DataFrame({"row": first - 1, "bars": last - first + 2, "symbol": panel.codes[first]})
    longest = runs.loc[runs.groupby("symbol")["bars"].idxmax()]
    rows, bars, symbols = longest.to_numpy().T
    long_runs = runs.loc[runs["bars"] > check.limit, "symbol"].value_counts()

    def describe(case: int) -> str:
        count = long_runs[symbols[case]]
        others = f" That is the longest of {count:,} such runs." if count > 1 else ""
        end = panel.day(rows[case] + bars[case] - 1)
        return f"The close stays at {close[rows[case]]:g} for {bars[case]:,} bars, to {end}.{others}"

    return panel.measured(check, rows, bars, describe)


def measure_dividends(panel: BarArrays, timeline: Timeline) -> Measured:
    paid = np.flatnonzero((panel.column("dividend") > 0) & ~panel.starts)
    close, adjusted = panel.column("close"), panel.column("adj_close")
    yields = panel.column("dividend")[paid] / close[paid - 1]
    step = 1 - (adjusted[paid - 1] / close[paid - 1]) / (adjusted[paid] / close[paid])

    # With no adjusted close, the close may itself be adjusted. It is not if it falls by its dividends.
    opens = panel.column("open")[paid]
    fall = 1 - np.where(np.isfinite(opens), opens, close[paid]) / close[paid - 1]
    falls_by_dividends = np.bincount(panel.codes[paid], weights=fall - yields / 2)[panel.codes[paid]] > 0
    falls_by_dividends &= timeline.is_daily  # A longer bar's own move drowns a dividend.

    missed = np.zeros(len(close), bool)
    missed[paid] = (yields > SMALLEST_YIELD) & np.where(np.isnan(step), falls_by_dividends, step < yields / 4)
    return panel.by_symbol(
        UNADJUSTED,
        missed,
        lambda count, when: (
            f"The prices look unadjusted for {counted(count, 'dividend')} {when}, so returns there are too low."
        ),
    )
