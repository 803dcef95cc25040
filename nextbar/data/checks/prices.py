"""Checks of a symbol's price history: jumps, stale opens, flat runs and unadjusted dividends.

A jump is a real move or a change of basis, such as a split or pence to pounds. A real crash trades on the way down, on
heavy volume, amid other large moves. A change of basis comes between quiet bars, by a round or a declared ratio.
Telling them apart looks at later bars: up to NEARBY days ahead, or LONGEST_BLOCK for a jump that is undone.
"""

from dataclasses import dataclass, replace

import bottleneck
import numpy as np
import pandas as pd

from nextbar.data.actions import SMALLEST_YIELD, Actions
from nextbar.data.checks.bar_arrays import BarArrays
from nextbar.data.checks.findings import Check, Measured
from nextbar.data.fills import stale_opens
from nextbar.data.prices import IN_PANEL, SPLITS_APPLIED
from nextbar.errors import counted
from nextbar.study.timeline import DAY, MONTH, WEEK, Timeline

SMALLEST_JUMP = 1.2  # a smaller ratio between two closes is not examined
NEARBY, LONGEST_BLOCK = 10, 60  # trading days searched for a declared split, and for a jump that undoes this one
LARGE = {DAY: 1.4, WEEK: 1.7, MONTH: 2.0}  # the ratio that earns a warning
SPLIT_RATIOS = np.log([1.5, 2, 3, 4, 5, 6, 7, 8, 10])
UNIT_RATIOS = np.log([100, 1000])
LARGEST_SPLIT = 50  # the most by which later splits may have left a dividend too large for its close

_SIZE = "the ratio of one adjusted close to the next, or its inverse"
UNIT_SWITCH = Check("unit_switch", "error", 50, f"{_SIZE}, where it is near 100 or 1,000")
BAD_SPLIT = Check("bad_split", "error", SMALLEST_JUMP, f"{_SIZE}, where a split explains it")
PRICE_SPIKE = Check("price_spike", "error", 1.8, f"{_SIZE}, where it is soon undone in a calm market")
POSSIBLE_SPLIT = Check("possible_split", "warning", LARGE[DAY], f"{_SIZE}, where it is a usual split ratio")
LARGE_MOVE = Check("large_move", "warning", LARGE[DAY], _SIZE)
STALE_OPEN = Check("stale_open", "warning", 0, "a symbol's bars whose recent opens are partly or wholly stale")
FLAT_RUN = Check("flat_run", "warning", 5, "a symbol's longest run of bars with one close")
UNADJUSTED = Check("unadjusted", "warning", 0, "a symbol's dividends that its prices do not allow for")
UNKNOWN_BASIS = Check("unknown_basis", "warning", 0, "a symbol's actions that its prices may or may not allow for")


@dataclass(frozen=True)
class _Evidence:
    """What is known about each jump. `move` is its log return, and `size` the absolute value of that."""

    rows: np.ndarray
    move: np.ndarray
    size: np.ndarray
    overnight: np.ndarray  # the bar's whole range lies in the last quarter of the move, or there is no range
    sudden: np.ndarray  # overnight, except for a week or month with no range, which may hide a gradual fall
    calm: np.ndarray  # the bars on both sides move little
    split_like: np.ndarray  # within 4% of a usual split ratio
    declared: np.ndarray  # the nearby split that explains it, or NaN
    burst: np.ndarray  # the day's volume over what a split would bring, or NaN
    volume_inverse: np.ndarray  # volume settles at the old level times the inverse ratio


def measure_jumps(panel: BarArrays, prices: pd.DataFrame, timeline: Timeline) -> list[Measured]:
    """Assign each jump in the adjusted `prices` to one check: the first in the returned list that fits it."""
    seen = _gather_evidence(panel, prices, timeline)
    ratio, rows = np.exp(seen.size), seen.rows
    quiet = seen.overnight & ~(seen.burst > 3)
    declared = np.isfinite(seen.declared)
    unit = (_distance(seen.size, UNIT_RATIOS) < 0.3) & seen.overnight & ~declared
    # A stock often reopens far lower after a halt. Taking that for a split would spare its holders the loss.
    fell_in_a_halt = timeline.is_long_gap(prices["date"])[rows] & (seen.move < 0)
    undeclared = (
        quiet
        & ~fell_in_a_halt
        & seen.sudden
        & (
            (ratio > 7.5)
            | (seen.split_like & (ratio > 2.5) & seen.calm & np.isfinite(seen.burst))
            | (seen.split_like & (ratio > 1.8) & seen.calm & seen.volume_inverse)
        )
    )
    split = (declared | undeclared) & ~unit
    suspect = seen.sudden & seen.calm & (ratio > PRICE_SPIKE.limit)
    spans, undone = _cancelling_jumps(panel, seen, unit | split | suspect, timeline)
    spike = undone & ~unit & ~split
    error = unit | split | spike
    possible = seen.split_like & quiet & ~error

    def cause(jump: int) -> str:
        if declared[jump]:
            return f"A split of {seen.declared[jump]:g} new shares for each old one, declared nearby, is misapplied."
        return "Trading on both sides looks ordinary, so this is a split that the prices were not adjusted for."

    def cases(check: Check, chosen: np.ndarray, why: str | None = None) -> Measured:
        jumps = np.flatnonzero(chosen)
        close = prices["close"].to_numpy()
        name = (
            "adjusted close"
            if "adj_close" in panel.bars
            else "value of 1 invested"
            if IN_PANEL in panel.bars
            else "close"
        )

        def describe(case: int) -> str:
            jump = jumps[case]
            before, after = close[rows[jump] - 1], close[rows[jump]]
            return (
                f"The {name} goes from {before:.6g} to {after:.6g} ({after / before - 1:+,.0%}). {why or cause(jump)}"
            )

        return panel.measured(check, rows[jumps], ratio[jumps], describe, spans[jumps])

    return [
        cases(UNIT_SWITCH, unit, "This looks like a change of unit, such as pence to pounds."),
        cases(BAD_SPLIT, split),
        cases(PRICE_SPIKE, spike, "An opposite jump nearby cancels it, so the bars between are on another basis."),
        cases(
            replace(POSSIBLE_SPLIT, limit=LARGE[timeline]),
            possible,
            "That is a usual split ratio: check that the prices are adjusted.",
        ),
        cases(replace(LARGE_MOVE, limit=LARGE[timeline]), ~error & ~possible, "It may be real."),
    ]


def _gather_evidence(panel: BarArrays, prices: pd.DataFrame, timeline: Timeline) -> _Evidence:
    close = prices["close"].to_numpy()
    returns = np.log(close / panel.previous(close))
    rows = np.flatnonzero(np.abs(returns) > np.log(SMALLEST_JUMP))
    move = returns[rows]
    size = np.abs(move)
    before, after = np.arange(-NEARBY, 0), np.arange(1, timeline.bars(NEARBY) + 1)

    def typical(values: np.ndarray, offsets: np.ndarray) -> np.ndarray:
        return bottleneck.nanmedian(np.abs(panel.window(values, rows, offsets)), axis=1)

    opens, high, low = (np.log(prices[name].to_numpy()[rows] / close[rows - 1]) for name in ("open", "high", "low"))
    covered = np.fmin(high / move, low / move)
    volume = np.where(panel.column("volume") > 0, panel.column("volume"), np.nan)
    usual_volume = typical(volume, before)
    # Returns already allow for splits and have no unit to switch, so their jumps are only ever large moves.
    overnight = ~(covered < 0.75) & (IN_PANEL not in panel.bars)
    return _Evidence(
        rows=rows,
        move=move,
        size=size,
        overnight=overnight,
        sudden=overnight & (np.isfinite(covered) | timeline.is_daily),
        calm=~(np.fmax(typical(returns, before), typical(returns, after)) > size / 20),
        split_like=np.fmin(_distance(size, SPLIT_RATIOS), _distance(np.abs(opens), SPLIT_RATIOS)) < 0.04,
        declared=_declared_split(panel, rows, move, timeline),
        burst=volume[rows] / usual_volume / np.exp(np.maximum(-move, 0)),
        volume_inverse=np.abs(np.log(typical(volume, after - 1) / usual_volume) + move) < size / 2,
    )


def _distance(sizes: np.ndarray, ratios: np.ndarray) -> np.ndarray:
    return np.abs(sizes[:, None] - ratios).min(axis=1)


def _declared_split(panel: BarArrays, rows: np.ndarray, move: np.ndarray, timeline: Timeline) -> np.ndarray:
    offsets, size = np.arange(-timeline.bars(NEARBY), timeline.bars(NEARBY) + 1), np.abs(move)
    splits = panel.window(panel.column("split"), rows, offsets)
    explains = np.abs(np.abs(np.log(splits)) - size[:, None]) < size[:, None] / 4
    # A move the size of a small split is common, so it counts only beside the split's own date.
    explains &= (size[:, None] > np.log(1.8)) | (np.abs(offsets) <= timeline.is_daily)
    if not timeline.is_daily:
        # Companies split after a rally, so in a long bar only a fall counts (a rise, for a reverse split).
        explains &= np.log(splits) * move[:, None] < 0
    return np.fmax.reduce(np.where(explains, splits, np.nan), axis=1)


def _cancelling_jumps(
    panel: BarArrays, seen: _Evidence, suspect: np.ndarray, timeline: Timeline
) -> tuple[np.ndarray, np.ndarray]:
    """Find pairs of jumps that cancel. Return each jump's span of rows to drop, and whether it is in a pair.

    The bars between a pair are on another basis. Up to NEARBY of them are dropped, being too few to get a prediction.
    More stay as a series of their own, since their returns are right. Any other jump's span is empty.
    """
    source_rows = panel.bars.index[seen.rows].to_numpy()
    spans = np.column_stack([source_rows, source_rows])
    undone = np.zeros(len(suspect), bool)
    jumps = np.flatnonzero(suspect)
    away, back = jumps[:-1], jumps[1:]
    cancel = (
        (panel.codes[seen.rows[away]] == panel.codes[seen.rows[back]])
        & (seen.rows[back] - seen.rows[away] <= timeline.bars(LONGEST_BLOCK))
        & (np.abs(seen.move[away] + seen.move[back]) < seen.size[away] / 8)
    )
    for start, end in zip(away[cancel], back[cancel], strict=True):
        if not undone[start]:
            undone[[start, end]] = True
            if seen.rows[end] - seen.rows[start] <= NEARBY:
                spans[[start, end]] = source_rows[[start, end]]
    return spans, undone


def measure_stale_opens(panel: BarArrays, prices: pd.DataFrame) -> Measured:
    return panel.by_symbol(
        STALE_OPEN,
        stale_opens(panel.bars, prices),
        lambda count, when: (
            f"Opens repeat the previous close, or show only part of the night's move, on {counted(count, 'bar')} "
            f"{when}. Orders there fill at the close."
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


def measure_dividends(panel: BarArrays) -> Measured:
    """The dividends that the source's own adjusted close does not allow for."""
    paid = np.flatnonzero((panel.column("dividend") > 0) & ~panel.starts & np.isnan(panel.column(SPLITS_APPLIED)))
    close, adjusted = panel.column("close"), panel.column("adj_close")
    yields = panel.column("dividend")[paid] / close[paid - 1]
    step = 1 - (adjusted[paid - 1] / close[paid - 1]) / (adjusted[paid] / close[paid])
    # A dividend that is stated as it was paid is too large for a close that is adjusted for later splits.
    on_old_basis = (step > SMALLEST_YIELD / 4) & (step * LARGEST_SPLIT > yields)

    missed = np.zeros(len(close), bool)
    missed[paid] = (yields > SMALLEST_YIELD) & (step < yields / 4) & ~on_old_basis
    return panel.by_symbol(
        UNADJUSTED,
        missed,
        lambda count, when: (
            f"The prices look unadjusted for {counted(count, 'dividend')} {when}, so returns there are too low."
        ),
    )


def measure_doubts(panel: BarArrays, actions: Actions) -> Measured:
    return panel.by_symbol(
        UNKNOWN_BASIS,
        np.zeros(len(panel.bars), bool) if actions.doubtful is None else actions.doubtful,
        lambda count, when: (
            f"It cannot be told whether the prices allow for {counted(count, 'declared action')} {when}. "
            "Set `adjusted_for`, or add an adjusted close."
        ),
    )
