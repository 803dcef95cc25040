"""Checks that know the session: jumps, unusual moves, missing bars, frozen prices and stretches of longer bars.

A night's gap is judged on whole sessions, by the rules for daily bars. A move within a session is measured against
the usual move at that time of day, since the open is several times as volatile as midday.
"""

from dataclasses import dataclass, replace
from functools import cached_property

import bottleneck
import numpy as np
import pandas as pd

from nextbar.data.actions import Actions, apply_actions
from nextbar.data.checks import dates, prices
from nextbar.data.checks.bar_arrays import BarArrays
from nextbar.data.checks.findings import Check, Measured, chosen_cases
from nextbar.data.intraday import rows_by_symbol, span_text
from nextbar.data.loaded import VALUE_COLUMNS
from nextbar.data.prices import SPLITS_APPLIED, adjust, session_starts
from nextbar.data.resampling import combine
from nextbar.data.trading_hours import HOUR, nanoseconds
from nextbar.errors import counted
from nextbar.study.inputs import AdjustedFor
from nextbar.study.timeline import DAY, SESSION, SESSION_CLOSE, Timeline

_USUAL_MOVES = "a symbol's largest move within a session, in usual moves for that time of day"
BAD_TICK = Check("bad_tick", "warning", 20, f"{_USUAL_MOVES}, among those that the next bar undoes")
UNUSUAL_MOVE = Check("unusual_move", "warning", 40, _USUAL_MOVES)
MISSING_BARS = Check("missing_bars", "warning", 0, "a symbol's missing bars, at times of day when it usually trades")
OUTAGE = Check("outage", "warning", 0, "bars that are missing for all symbols at once")
FROZEN = replace(prices.FLAT_RUN, limit=12, measure="a symbol's longest run of one close that chance cannot explain")

SMALLEST_UNUSUAL = 0.01  # A smaller move may be one tick of a quiet price.
UNDONE = 0.8  # The next bar takes back this share of a bad tick.
NEARBY_BARS = 200  # set the level of volatility around a move
USUALLY = 0.95  # A symbol usually trades at a time of day if it does in this share of its sessions,
FEWEST_SESSIONS = 5  # of which it has at least this many.
EQUAL_STEPS = 30  # Thin trading does not leave this many equal gaps in a row, and longer bars do.
_PRIOR_BARS = 5  # A time of day with few bars leans towards the symbol's average.


@dataclass(frozen=True)
class SessionPanel:
    """Intraday bars, and the same bars as one for each session."""

    panel: BarArrays
    timeline: Timeline

    @cached_property
    def opens_session(self) -> np.ndarray:
        return session_starts(self.panel.bars)

    @cached_property
    def whole(self) -> BarArrays:
        """A bar for each session, with the date and the index of its first bar."""
        bars = self.panel.bars.filter(["date", "symbol", *VALUE_COLUMNS, SPLITS_APPLIED, SESSION, SESSION_CLOSE])
        firsts = bars["date"][self.opens_session]
        sessions = combine(bars.reset_index(drop=True), self.opens_session)[0] if len(bars) else bars
        return BarArrays(sessions.set_axis(firsts.index).assign(date=firsts))

    @cached_property
    def steps(self) -> np.ndarray:
        """The nanoseconds since the bar before, and 0 for a session's first."""
        closes = nanoseconds(self.panel.bars["date"])
        return np.where(self.opens_session, 0, closes - np.roll(closes, 1))

    @cached_property
    def slots(self) -> np.ndarray:
        """Each bar's time of day, as the bars left until the session's close. A clock change does not move it."""
        left = nanoseconds(self.panel.bars[SESSION_CLOSE]) - nanoseconds(self.panel.bars["date"])
        return (-(-left.clip(0, 48 * HOUR) // self.timeline.length.value)).astype(np.int16)


def apply_by_session(bars: pd.DataFrame, adjusted_for: AdjustedFor | None) -> Actions:
    """Declared splits and dividends, weighed against other nights' moves and not against a minute's."""
    if "split" not in bars and "dividend" not in bars:
        return apply_actions(bars, adjusted_for)
    sessions = SessionPanel(BarArrays(bars), DAY)
    actions = apply_actions(sessions.whole.bars, adjusted_for)
    if not actions.columns or actions.doubtful is None:
        return actions
    own = np.cumsum(sessions.opens_session) - 1
    splits = pd.Series(actions.columns[SPLITS_APPLIED].to_numpy()[own], bars.index)
    factor = (actions.columns["adj_close"] / sessions.whole.bars["close"]).to_numpy()[own]
    adjusted = (bars["close"] * factor).where(splits.notna(), sessions.panel.column("adj_close"))
    columns = {"adj_close": adjusted, SPLITS_APPLIED: splits}
    return replace(actions, columns=columns, doubtful=actions.doubtful[own] & sessions.opens_session)


def longer_stretches(panel: BarArrays, timeline: Timeline) -> tuple[np.ndarray, Measured]:
    """Flag and describe stretches of longer bars, as when a file of hourly bars is joined to one of five-minute bars.

    Such a bar would be taken to close early, and so hold prices from after its close.
    """
    steps = SessionPanel(panel, timeline).steps
    within = np.flatnonzero(steps)
    inner, codes = steps[within], panel.codes[within]
    repeats = (inner > timeline.length.value) & (inner == np.roll(inner, 1)) & (codes == np.roll(codes, 1))
    edges = np.diff(repeats.astype(np.int8), prepend=0, append=0)
    first, after = np.flatnonzero(edges > 0), np.flatnonzero(edges < 0)
    flagged = np.zeros(len(steps), bool)
    # Between bars as long as a morning, the step over a lunch break is the only one, and the same every day.
    if timeline.length.value < 2 * HOUR:
        for run in np.flatnonzero(after - first >= EQUAL_STEPS):
            flagged[within[max(first[run] - 1, 0)] - 1 : within[after[run] - 1] + 1] = True

    def describe(row: int) -> str:
        seen = span_text(int(steps[row + 1]))
        return f"The bars are {seen} apart, among {timeline.adjective} ones. Give every symbol bars of one length."

    return flagged, panel.by_run(dates.WRONG_INTERVAL, flagged, describe)


def measure_prices(panel: BarArrays, timeline: Timeline) -> list[Measured]:
    """`panel` has no faulty row."""
    sessions, adjusted = SessionPanel(panel, timeline), adjust(panel.bars)
    close = adjusted["close"].to_numpy()
    moves = np.log(close / panel.previous(close))
    jumps = _measure_jumps(sessions, adjusted, moves)
    return [*jumps, *_measure_unusual_moves(sessions, moves), _measure_frozen(sessions)]


def measure_gaps(panel: BarArrays, calendar: str | None, judged: np.ndarray, timeline: Timeline) -> list[Measured]:
    """The sessions, and the bars within sessions, that are missing just before the bars flagged in `judged`."""
    sessions = SessionPanel(panel, timeline)
    firsts = panel.without(~sessions.opens_session)
    return [
        dates.measure_missing_days(firsts, calendar, judged[sessions.opens_session], DAY),
        *_measure_missing_bars(sessions, _missing_before(sessions, knows_closes=calendar is not None) * judged),
    ]


def _measure_jumps(sessions: SessionPanel, adjusted: pd.DataFrame, moves: np.ndarray) -> list[Measured]:
    """Ten quiet minutes say nothing about whether a night's gap is a split, so whole sessions decide that."""
    by_bar = prices.measure_jumps(sessions.panel, adjusted, DAY)
    by_session = prices.measure_jumps(sessions.whole, adjust(sessions.whole.bars), DAY)
    gaps = sessions.panel.bars[sessions.opens_session & (np.abs(moves) > np.log(prices.SMALLEST_JUMP))]
    nights, taken = set(zip(gaps["symbol"], gaps["date"].to_numpy(), strict=True)), set[tuple[str, np.datetime64]]()

    def take(measured: Measured, *, at_night: bool, by_day: bool) -> tuple[Measured, np.ndarray]:
        keys = list(zip(measured.symbols, measured.dates, strict=True))
        fits = np.array([one not in taken and (at_night if one in nights else by_day) for one in keys], bool)
        fits &= measured.values > measured.check.limit
        taken.update(one for one, is_taken in zip(keys, fits, strict=True) if is_taken)
        return measured, fits

    splits = (prices.BAD_SPLIT.name, prices.POSSIBLE_SPLIT.name)
    return [
        chosen_cases(
            take(own, at_night=own.check.name not in splits, by_day=True), take(whole, at_night=True, by_day=False)
        )
        for own, whole in zip(by_bar, by_session, strict=True)
    ]


def _measure_unusual_moves(sessions: SessionPanel, moves: np.ndarray) -> list[Measured]:
    panel, sizes = sessions.panel, np.zeros(len(moves), np.float32)
    for _, rows in rows_by_symbol(panel.bars):
        within = rows.start + np.flatnonzero(sessions.steps[rows])
        if len(within) >= NEARBY_BARS / 4:
            bars_spanned = np.maximum(sessions.steps[within] / sessions.timeline.length.value, 1)
            sizes[within] = _in_usual_moves(np.abs(moves[within]) / np.sqrt(bars_spanned), sessions.slots[within])
    # Larger jumps are reported one by one.
    sizes[~((np.abs(moves) > SMALLEST_UNUSUAL) & (np.abs(moves) <= np.log(prices.LARGE_MOVE.limit)))] = 0
    is_undone = np.abs(moves + np.roll(moves, -1)) < (1 - UNDONE) * np.abs(moves)
    is_tick = is_undone & (sizes > BAD_TICK.limit)
    is_tick &= ~np.roll(is_tick, 1)

    def largest(check: Check, flagged: np.ndarray, why: str) -> Measured:
        found = pd.Series(sizes[flagged], np.flatnonzero(flagged)).groupby(panel.codes[flagged])
        rows, counts = found.idxmax().to_numpy(np.intp), found.size().to_numpy()

        def describe(case: int) -> str:
            row = rows[case]
            others = f" That is the largest of {counts[case]:,} such moves." if counts[case] > 1 else ""
            return (
                f"The close moves {np.expm1(moves[row]):+.1%} in one bar, {sizes[row]:.0f} times the usual move at "
                f"that time of day{why}{others}"
            )

        return panel.measured(check, rows, sizes[rows], describe)

    return [
        largest(BAD_TICK, is_tick, ", and the next bar undoes it. It may be a bad print, which looks like a reversal."),
        largest(UNUSUAL_MOVE, (sizes > UNUSUAL_MOVE.limit) & ~is_tick & ~np.roll(is_tick, 1), ". It may be real."),
    ]


def _in_usual_moves(sizes: np.ndarray, slots: np.ndarray) -> np.ndarray:
    """One symbol's absolute moves over the usual one: the mean for that time of day, times the level nearby."""
    if not (sizes > 0).any():
        return np.zeros(len(sizes))
    typical = np.median(sizes[sizes > 0])
    # Capped, so that the moves being looked for do not set the standard.
    capped = np.minimum(sizes, 10 * typical)
    shape = ((np.bincount(slots, capped) + _PRIOR_BARS * capped.mean()) / (np.bincount(slots) + _PRIOR_BARS))[slots]
    half = min(NEARBY_BARS, len(sizes)) // 2
    padded = np.append(capped / shape, np.full(half, np.nan))
    level = bottleneck.move_mean(padded, 2 * half, min_count=1)[half:]
    # A price that seldom changes moves by a whole tick when it does, and a quiet spell is no standard.
    return sizes / np.maximum(shape * np.maximum(level, 1), typical / 2)


def _measure_frozen(sessions: SessionPanel) -> Measured:
    """A thin symbol repeats its close by chance, so a run counts only if it is far longer than chance would give."""
    panel, close = sessions.panel, sessions.panel.column("close")
    repeats = close == panel.previous(close)
    first, last = panel.runs(repeats)
    bars, codes = last - first + 2, panel.codes[first]
    counts = np.bincount(panel.codes)
    longest = pd.Series(bars).groupby(codes).max().reindex(range(len(counts)), fill_value=0).to_numpy()
    # The longest of n bars that each repeat with probability p is about log(n) / -log(p). Quiet spells cluster.
    share = ((panel.symbol_sum(repeats) - longest).clip(1) / (counts - longest).clip(2)).clip(max=0.99)
    fewest = np.maximum(4 * np.log(counts) / -np.log(share), max(FROZEN.limit, HOUR / sessions.timeline.length.value))
    is_long = bars > fewest[codes]
    found = pd.Series(bars[is_long], np.flatnonzero(is_long)).groupby(codes[is_long])
    runs, how_many = found.idxmax().to_numpy(np.intp), found.size().to_numpy()

    def describe(case: int) -> str:
        run = runs[case]
        others = f" That is the longest of {how_many[case]:,} such runs." if how_many[case] > 1 else ""
        return (
            f"The close stays at {close[first[run]]:g} for {bars[run]:,} bars, to {panel.day(last[run])}, as in a "
            f"halt or a stale feed.{others}"
        )

    return panel.measured(FROZEN, first[runs] - 1, bars[runs], describe)


def _measure_missing_bars(sessions: SessionPanel, missing: np.ndarray) -> list[Measured]:
    """A gap that several symbols share, and in which none has a bar, is reported once and not for each of them."""
    panel, rows = sessions.panel, np.flatnonzero(missing)
    closes = nanoseconds(panel.bars["date"])
    every = np.sort(pd.unique(closes)) if len(rows) else closes
    rows = rows[every.searchsorted(closes[rows]) - every.searchsorted(closes[rows - 1]) == 1]
    rows = rows[pd.Series(closes[rows]).duplicated(keep=False).to_numpy()]
    outages = pd.Series(missing[rows], rows).groupby(closes[rows]).agg(["max", "idxmax"])
    resumed, total = outages["idxmax"].to_numpy(np.intp), outages["max"].sum()
    own = missing.copy()
    own[rows] = 0

    def describe(_: int) -> str:
        longest = outages["max"].to_numpy().argmax()
        return (
            f"No symbol has a bar in {counted(len(outages), 'gap')} of {counted(total, 'bar')} in all, as in an outage "
            f"of the exchange or the feed. The longest ends on {panel.day(resumed[longest])}."
        )

    shared = panel.measured(OUTAGE, resumed[:1], np.full(len(resumed[:1]), total), describe)
    return [
        replace(shared, symbols=np.full(len(shared.values), "", object)),
        panel.by_symbol(
            MISSING_BARS,
            own,
            lambda count, when: f"{counted(count, 'bar')} missing at times when it usually trades. Bars resume {when}.",
        ),
    ]


def _missing_before(sessions: SessionPanel, *, knows_closes: bool) -> np.ndarray:
    """The bars missing just before each bar: within its session or, if a calendar gives its close, ending the last.

    Only times of day at which the symbol usually has a bar count, so thin trading and lunch breaks do not. With no
    calendar, a session that stops short of its usual close may be a half day, and is not judged.
    """
    missing = np.zeros(len(sessions.steps), np.int32)
    for _, rows in rows_by_symbol(sessions.panel.bars):
        slots, opens = sessions.slots[rows], sessions.opens_session[rows]
        if opens.sum() < FEWEST_SESSIONS:
            continue
        # One session is allowed for, so that a short history can show a gap too.
        is_usual = np.bincount(slots) >= min(USUALLY * opens.sum(), opens.sum() - 1)
        later = np.append(0, np.cumsum(is_usual))  # the usual bars that come after each slot
        missing[rows] = np.where(opens, 0, later[np.roll(slots, 1)] - later[slots + 1]).clip(0)
        if knows_closes:
            missing[rows][1:] += opens[1:] * later[slots[:-1]]
        else:
            missing[rows] *= (np.bincount(np.cumsum(opens), slots == 0) == 1)[np.cumsum(opens)]
    return missing
