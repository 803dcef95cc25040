"""Longer bars from shorter ones: intraday bars into longer intraday or daily ones, and those into weeks or months."""

from dataclasses import replace

import numpy as np
import pandas as pd

from nextbar.data.intraday import Clock, bar_lengths, rows_by_symbol, span_text
from nextbar.data.loaded import VALUE_COLUMNS, Exclusion, Loaded
from nextbar.data.prices import BREAKS, adjust, series_starts, splits_applied
from nextbar.data.trading_hours import nanoseconds, schedule_for
from nextbar.errors import InputError, counted, some
from nextbar.study.timeline import DAY, SESSION, SESSION_CLOSE, Timeline, has_sessions


def trades_weekends(bars: pd.DataFrame) -> bool:
    return bool((bars["date"].dt.day_of_week >= 5).mean() > 0.1)


def resample(bars: pd.DataFrame, timeline: Timeline, through: pd.Timestamp) -> tuple[pd.DataFrame, list[str]]:
    """One bar for each symbol and week or month, and notes. A period that had not ended by `through` is left out.

    All symbols' bars of a period take one date, the last on which any of them has a bar.
    """
    ends = timeline.keys(bars["date"])
    due = ends if trades_weekends(bars) else timeline.last_weekdays(ends)
    notes = []
    if (unfinished := due > through.to_datetime64()).any():
        which = f"the {timeline.name} to {pd.Timestamp(ends.max()):%F}"
        notes.append(f"Left out {unfinished.sum():,} bars of {which}, which is unfinished.")
        bars, ends = bars[~unfinished].reset_index(drop=True), ends[~unfinished]
    if bars.empty:
        return bars, notes

    series = np.cumsum(series_starts(bars))
    begins = series_starts(bars) | (ends != np.roll(ends, 1))
    result, last = combine(bars, begins)
    result["date"] = result["date"].groupby(ends[last]).transform("max")
    # A break inside a period leaves two parts. The later stays, so that no return spans the break.
    kept = ~result.duplicated(["symbol", "date"], keep="last").to_numpy()
    for flag in (flag for flag in BREAKS if flag in bars):
        result[flag] = np.isin(series, series[bars[flag].to_numpy()])[last]
    result, series = result[kept].reset_index(drop=True), series[last][kept]
    starts = np.diff(series, prepend=0) > 0
    result = result.assign(**{flag: result[flag] & starts for flag in BREAKS if flag in result})
    if len(result) < len(bars):
        notes.append(f"Resampled {len(bars):,} bars into {len(result):,} {timeline.adjective} ones.")
    return result, notes


def combine(bars: pd.DataFrame, begins: np.ndarray) -> tuple[pd.DataFrame, np.ndarray]:
    """One bar for each run of rows that `begins` marks, and the last row of each run, whose date it has."""
    period = np.cumsum(begins) - 1
    first, last = np.flatnonzero(begins), np.flatnonzero(np.roll(begins, -1))
    # Splits and dividends inside a period: its earlier prices are put on the basis of its last close.
    prices = adjust(bars)
    basis = bars["close"].to_numpy()[last] / prices["close"].to_numpy()[last]
    shares = splits_applied(bars)
    summaries = {
        "open": lambda: prices["open"].to_numpy()[first] * basis,
        "high": lambda: prices["high"].groupby(period).max().to_numpy() * basis,
        "low": lambda: prices["low"].groupby(period).min().to_numpy() * basis,
        "volume": lambda: prices["volume"].groupby(period).sum(min_count=1).to_numpy() * shares[last],
        "dividend": lambda: (bars["dividend"] * shares).groupby(period).sum().to_numpy() / shares[last],
        "split": lambda: bars["split"].where(bars["split"] > 0).groupby(period).prod(min_count=1).fillna(0).to_numpy(),
    }
    result = bars.take(last).reset_index(drop=True)
    result = result.assign(**{name: summaries[name]() for name in VALUE_COLUMNS if name in bars and name in summaries})
    keys = ("date", "symbol", *((SESSION, SESSION_CLOSE) if has_sessions(bars) else ()))
    if own := [name for name in bars if name not in (*keys, *VALUE_COLUMNS, *BREAKS)]:
        # The last value that is there: some columns have one only on the days of events.
        result[own] = bars[own].groupby(period).last()
    return result, last


def at_interval(loaded: Loaded, timeline: Timeline, clock: Clock) -> Loaded:
    """Intraday bars at the length of `timeline`, or daily if that is a day or more. Other bars stay as they are.

    No bar spans two sessions or a calendar's lunch break, so the last before either may be short. A bar that had not
    closed by the end of the data is left out. A symbol whose bars are too long to make the interval is excluded.
    """
    if not has_sessions(loaded.bars):
        if timeline.is_intraday and len(loaded.bars):
            raise InputError(
                f"Most bars are daily or longer, and the interval is {timeline.name}. Give bars with a time of day, "
                "naming a separate column of times with --column time=HEADER, or pass --interval day."
            )
        return loaded
    lengths = loaded.lengths or bar_lengths(loaded.bars)
    if timeline.is_intraday:
        loaded = _without_misfits(loaded, lengths, timeline)
        if all(lengths.get(symbol) in (None, timeline.length.value) for symbol in loaded.bars["symbol"].unique()):
            return loaded
        ends = due = _longer_closes(loaded, lengths, timeline.length.value, clock)
    else:
        timeline, ends, due = DAY, nanoseconds(loaded.bars[SESSION]), nanoseconds(loaded.bars[SESSION_CLOSE])

    bars, notes = _without_placeholders(loaded.bars)
    dates, latest = nanoseconds(bars["date"]), bars["date"].max()
    # Rows that share a stamp stay apart, so that the checks report the conflict.
    begins = series_starts(bars) | (ends != np.roll(ends, 1)) | (dates == np.roll(dates, 1))
    result, last = combine(bars, begins)
    result["date"] = ends[last].view("M8[ns]")
    if not timeline.is_intraday:
        result = result.drop(columns=[SESSION, SESSION_CLOSE])
    if (unfinished := due[last] > latest.value).any():
        when = timeline.text(result["date"][unfinished].max())
        cause = f"the {timeline.adjective} bar of {when} is unfinished: the data ends at {latest:%F %H:%M} UTC"
        if unfinished.all():
            raise InputError(f"There is no finished bar, and {cause}. Give more bars, or a shorter --interval.")
        notes.append(f"Left out the last bars of {some(result['symbol'][unfinished].unique())}, since {cause}.")
        result = result[~unfinished].reset_index(drop=True)
    if len(result) < len(bars):
        sizes = some(span_text(one) for one in sorted(set(lengths.values()))) or "a session"
        notes.append(f"Resampled {len(bars):,} bars of {sizes} into {len(result):,} {timeline.adjective} ones.")
    return replace(loaded, bars=result, notes=(*loaded.notes, *notes), lengths={})


def _without_misfits(loaded: Loaded, lengths: dict[str, int], timeline: Timeline) -> Loaded:
    """Exclude the symbols whose bars are longer than the interval, or would straddle its boundaries."""
    wanted = timeline.length.value
    # Closing instants alone can understate a length, since a session's last bar may be short.
    misfits = {name: own for name, own in lengths.items() if own > wanted or (wanted % own and loaded.lengths)}
    if not misfits:
        return loaded
    excluded = tuple(
        Exclusion(
            name,
            f"Its bars are {span_text(own)} long, which cannot make bars of {timeline.name}. "
            f"Pass --interval {span_text(own)} or a multiple of it, or give shorter bars.",
        )
        for name, own in misfits.items()
    )
    bars = loaded.bars[~loaded.bars["symbol"].isin(misfits)].reset_index(drop=True)
    if bars.empty:
        raise InputError(str(excluded[0]))
    return replace(loaded, bars=bars, excluded=loaded.excluded + excluded)


def _longer_closes(loaded: Loaded, lengths: dict[str, int], wanted: int, clock: Clock) -> np.ndarray:
    """When the longer bar that holds each bar closes, counting from the open, or with no calendar from 00:00 UTC."""
    dates, sessions, session_closes = (nanoseconds(loaded.bars[name]) for name in ("date", SESSION, SESSION_CLOSE))
    ends = dates.copy()
    for symbol, rows in rows_by_symbol(loaded.bars):
        own, closes = lengths.get(symbol, wanted), dates[rows]
        if own == wanted:
            continue
        if calendar := clock.calendar_of(symbol, loaded):
            schedule = schedule_for(calendar, closes)
            period = schedule.period_of(closes)
            origins, limits = schedule.opens[period], schedule.closes[period]
        else:
            origins, limits = sessions[rows], session_closes[rows]
        if wanted % own == 0:
            # Hourly bars that close on the half hour make longer bars that do so too.
            phases, counts = np.unique((closes - origins) % own, return_counts=True)
            origins = origins - -phases[counts.argmax()] % own
        ends[rows] = np.minimum(closes + (origins - closes) % wanted, limits)
        if not calendar:
            ends[rows] = _merged_when_late(ends[rows], closes + (origins - closes) % wanted, sessions[rows], limits)
    return ends


def _merged_when_late(ends: np.ndarray, unclipped: np.ndarray, sessions: np.ndarray, due: np.ndarray) -> np.ndarray:
    """Once a session runs past its usual close, each bar is its own `session_close`. They still make longer bars."""
    is_late = due > pd.Series(due).groupby(sessions).transform("first").to_numpy()
    merged = ends.copy()
    merged[is_late] = pd.Series(ends[is_late]).groupby([sessions[is_late], unclipped[is_late]]).transform("max")
    return merged


def _without_placeholders(bars: pd.DataFrame) -> tuple[pd.DataFrame, list[str]]:
    """A low of 0 or a volume of -1 stands for a missing value, and would pass into the longer bar."""
    found = {name: bars[name] == 0 for name in ("open", "high", "low", "adj_close") if name in bars}
    found |= {"volume": bars["volume"] < 0} if "volume" in bars else {}
    if not (found := {name: rows for name, rows in found.items() if rows.any()}):
        return bars, []
    rows = np.logical_or.reduce(list(found.values()))
    note = f"Treated a price of 0 or an impossible volume as missing on {counted(rows.sum(), 'bar')}"
    blanked = bars.assign(**{name: bars[name].mask(is_found) for name, is_found in found.items()})
    return blanked, [f"{note} of {some(bars['symbol'][rows].unique())}."]
