"""What the user is told about opens that are not prices, bars that cannot be traded, long gaps and delistings."""

import numpy as np
import pandas as pd

from nextbar.data.fills import LIMIT_DOWN, LIMIT_UP, NO_VOLUME, is_index, stale_opens
from nextbar.data.market import MarketData
from nextbar.data.prices import series_starts, session_starts
from nextbar.data.remarks import Remarks
from nextbar.errors import counted, some
from nextbar.study.timeline import LONGEST_HALT, SESSION, SESSION_CLOSE, Timeline


def fill_remarks(data: MarketData) -> Remarks:
    """Notes on how the fill rule treated these bars. The data checks report stale opens."""
    prices = data.prices

    def names(where: np.ndarray | pd.Series) -> str:
        return some(prices["symbol"][where].unique())

    notes, assumptions, has_open = [], [], prices["open"].notna()
    if (indices := is_index(data.bars) & has_open).any() and data.fill == "auto":
        notes.append(
            f"An index's open is not a price that can be traded, so these fill at the close: {names(indices)}."
        )
    elif indices.any() and data.fill == "open":
        assumptions.append(f"`fill: open` trades {names(indices)} at an index's open, which nobody can. That flatters.")
    if data.fill == "open" and not (with_opens := has_open.groupby(prices["symbol"], observed=True).any()).all():
        lacking = some(with_opens.index[~with_opens])
        notes.append(
            f"`fill: open` cannot apply to {lacking}, whose bars have no opens. Their orders fill at the close."
        )
    if data.fill == "same_close":
        assumptions.append(
            "Orders are assumed to fill at the close that they are decided on (`fill: same_close`), as in the "
            "literature. Nobody can quite do that, and `fill: close` shows what is left a bar later."
        )
    elif data.fill == "auto" and data.timeline.trading_days > 1 and prices["fill_at_open"].mean() < 0.5:
        assumptions.append(
            f"The bars have no usable opens, so orders fill at the next close, which skips a whole "
            f"{data.timeline.name}. Set `fill: same_close` to trade at once, as the literature does."
        )
    if data.timeline.is_intraday:
        notes, assumptions = notes + _session_notes(data), assumptions + _bounce_cautions(data)

    for blocks, what in (((LIMIT_UP, LIMIT_DOWN), "locked at a price limit"), ((NO_VOLUME,), "with no trade")):
        if (blocked := prices["open_block"].isin(blocks) | prices["close_block"].isin(blocks)).any():
            notes.append(f"Outcomes neither start nor end on {counted(blocked.sum(), 'bar')} {what}: {names(blocked)}.")
    if (ends := prices["delisting_return"].notna()).any():
        notes.append(f"{counted(ends.sum(), 'listing')} ended: {names(ends)}. {_delisting_rule(data, ends)}")
    return Remarks((*notes, *assumptions), assumptions=tuple(assumptions))


def _session_notes(data: MarketData) -> list[str]:
    prices, notes = data.prices, []
    if data.fill == "auto" and (at_close := 1 - prices["fill_at_open"].mean()) > 0.5:
        notes.append(
            f"{at_close:.0%} of orders fill at the next bar's close. Within a session an open is only the trade after "
            "the last close, and a fill there would earn the bounce between bid and ask. Shorter bars wait less."
        )
    if not data.timeline.overnight:
        last_bars = prices[np.roll(session_starts(prices), -1)]
        is_over = last_bars[SESSION] < last_bars[SESSION].max()
        if len(early := last_bars[is_over & (last_bars["date"] < last_bars[SESSION_CLOSE])]):
            notes.append(
                f"{counted(len(early), 'session')} of {some(early['symbol'].unique())} lack a closing bar. Their last "
                "outcomes are left out, and a backtest holds those positions overnight. `calendar` gives half days."
            )
    return notes


def _bounce_cautions(data: MarketData) -> list[str]:
    if data.fill == "same_close" or (data.fill == "open" and stale_opens(data.bars, data.prices).mean() > 0.5):
        return [
            f"On these bars, `fill: {data.fill}` trades at about the last close, so the bounce between bid and ask can "
            "pass for skill. Check the result with `fill: auto`."
        ]
    return []


def _delisting_rule(data: MarketData, ends: pd.Series) -> str:
    if not data.delisting_return:
        return "A position then ends at the last close. Set `delisting_return` if a delisting paid more or less."
    if not isinstance(data.delisting_return, str):
        return f"A position then ends at the last close, and earns {data.delisting_return:+.0%} more."
    if not data.has_prices:
        return f"Their last returns include {data.delisting_return}."
    missing = np.isnan(np.asarray(data.delisting_returns)[ends]).sum()
    rule = f"A position then ends at the last close, and earns the last bar's {data.delisting_return}."
    return rule + f" That is missing for {missing:,} of them, and was taken as 0." * bool(missing)


def mark_new_listings(bars: pd.DataFrame, timeline: Timeline) -> tuple[pd.DataFrame, Remarks]:
    """Set `after_gap` where a symbol returns after more than `LONGEST_HALT`. A shorter long gap is a halt."""
    continues = ~series_starts(bars[["symbol"]])
    relisted = timeline.is_new_listing(bars["date"]) & continues
    halted = timeline.is_long_gap(bars["date"]) & continues & ~relisted

    def gaps(after: np.ndarray) -> str:
        return some(
            f"{bars['symbol'].iloc[row]} ({bars['date'].iloc[row - 1]:%F} to {bars['date'].iloc[row]:%F})"
            for row in np.flatnonzero(after)
        )

    notes = []
    if halted.any():
        notes.append(
            f"A gap of {timeline.longest_gap.days + 1} to {LONGEST_HALT.days} days is taken for a halt, and a position "
            f"is held through it: {gaps(halted)}. If another company took the symbol, give its bars another name."
        )
    if relisted.any():
        notes.append(f"A gap of over {LONGEST_HALT.days} days acts as a delisting and a new listing: {gaps(relisted)}.")
    return bars.assign(after_gap=relisted) if relisted.any() else bars, Remarks(tuple(notes))
