"""Merges the bars of many tables into one sorted frame, and settles rows that appear twice."""

from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path

import numpy as np
import pandas as pd

from nextbar.data import spill
from nextbar.data.files.bars import TableBars, concat_arrays
from nextbar.data.files.extra_columns import concat_tables
from nextbar.data.files.names import lookalike_notes
from nextbar.data.files.paths import split_bar_length, symbol_of
from nextbar.data.files.picking import series_hint
from nextbar.data.files.settings import Settings, check_limit
from nextbar.data.files.stamps import Stamps, intraday_symbols
from nextbar.data.intraday import UTC_OFFSET, with_sessions
from nextbar.data.loaded import VALUE_COLUMNS, Exclusion, FieldSources, Loaded
from nextbar.errors import InputError, counted, some
from nextbar.study.timeline import SESSION, SESSION_CLOSE


def merge(
    parts: Sequence[TableBars], settings: Settings, notes: Sequence[str], excluded: Sequence[Exclusion] = ()
) -> Loaded:
    """Joins the parts into one frame, sorted by symbol and date, without exact duplicates."""
    if not _are_intraday(parts):
        return _join(parts, [], settings, notes, excluded)
    parts, notes, excluded = _only_intraday(parts, list(notes), excluded)
    stamps = [part.stamps for part in parts if part.stamps]
    if unzoned := [part.label for part in parts if part.stamps and part.stamps.lacks_zone]:
        cause = f"The stamps of {some(dict.fromkeys(unzoned), 3)} have no time zone"
        remedy = "--bar-timezone (`bar_timezone`), such as UTC or America/New_York."
        if settings.clock.calendar:
            raise InputError(f"{cause}, so they cannot be held to a calendar. State it with {remedy}")
        notes.append(f"{cause}, and were taken as UTC. State it with {remedy}")
    if len({bool(one.sessions) for one in stamps}) > 1:
        raise InputError(
            f"Some tables have `{SESSION_CLOSE}`, so their dates are the bars' closes, and the others have a vendor's "
            "stamps. Read them apart with nextbar.read_bars, and join the frames."
        )
    return with_sessions(_join(parts, stamps, settings, notes, excluded), settings.clock)


def _are_intraday(parts: Sequence[TableBars]) -> bool:
    """Whether most symbols are. A few intraday symbols among daily ones keep their dates, and fail the checks."""
    stamps = [part.stamps for part in parts if part.stamps]
    if not stamps:
        return False
    intraday = {part.symbols[code] for part in parts if part.stamps for code in part.stamps.intraday}
    symbols = set().union(*(part.held for part in parts))
    if intraday or len(stamps) < len(parts):
        return 2 * len(intraday) > len(symbols) or any(one.sessions for one in stamps)
    # Each table may hold one moment of the day.
    codes = _codes(parts, sorted(symbols))
    return 2 * len(intraday_symbols(codes, concat_arrays([one.instants for one in stamps]))) > len(symbols)


def _only_intraday(
    parts: Sequence[TableBars], notes: list[str], excluded: Sequence[Exclusion]
) -> tuple[list[TableBars], list[str], list[Exclusion]]:
    """Leaves out the daily tables, and takes the length of bar out of the symbols that files' names gave."""
    kept, lengths = [], dict[str, dict[str, str]]()
    for part in (part for part in parts if part.stamps):
        kept.append(part if part.named else replace(part, symbols=[split_bar_length(part.symbols[0])[0]]))
        if length := split_bar_length(symbol_of(Path(part.label)))[1]:
            for symbol in kept[-1].held:
                lengths.setdefault(symbol, {})[length.lower()] = part.label
    for symbol, labels in lengths.items():
        if len(labels) > 1:
            raise InputError(
                f"{some(labels.values())} hold bars of different lengths for {symbol}. "
                f"Give the files of one length, as with the glob '*{next(iter(labels))}*'."
            )
    held = set().union(*(part.held for part in kept))
    reason = "its bars are daily or longer, and the others are intraday."
    left_out = [Exclusion(split_bar_length(one.symbol)[0], one.reason) for one in excluded]
    left_out += [
        Exclusion(name, f"{one.label}: {reason}") for one in parts if not one.stamps for name in sorted(one.held)
    ]
    notes = notes + [f"Left out {one.reason}" for one in left_out if one.symbol in held]
    return kept, list(dict.fromkeys(notes)), [one for one in left_out if one.symbol not in held]


def _codes(parts: Sequence[TableBars], symbols: list[str]) -> np.ndarray:
    ranks = {symbol: rank for rank, symbol in enumerate(symbols)}
    return concat_arrays(
        [np.array([ranks.get(name, -1) for name in part.symbols], np.int32)[part.codes] for part in parts]
    )


def _join(
    parts: Sequence[TableBars],
    stamps: Sequence[Stamps],
    settings: Settings,
    notes: Sequence[str],
    excluded: Sequence[Exclusion],
) -> Loaded:
    """With each part's `stamps`, the dates are those instants. With none, they are days."""
    symbols_by_part = [part.held for part in parts]
    symbols = sorted(set().union(*symbols_by_part))
    check_limit(len(symbols), "symbols")
    codes = _codes(parts, symbols)
    days = concat_arrays([one.instants.view("M8[ns]") for one in stamps] or [part.days for part in parts])
    # One integer sorts by symbol, then date.
    moments = pd.factorize(days, sort=True)[0] if stamps else days.astype("datetime64[D]").view(np.int64)
    keys = (codes.astype(np.int64) << 32) + moments
    order = slice(None) if (keys[1:] >= keys[:-1]).all() else np.argsort(keys, kind="stable")

    def in_order(values: np.ndarray) -> np.ndarray:
        # Copy where needed: Arrow's memory is read-only, and the caller's frame must not share memory with the result.
        return np.require(values if isinstance(order, slice) else values[order], requirements=["O", "W"])

    columns = {
        field: in_order(
            concat_arrays([part.values.get(field, np.broadcast_to(np.nan, len(part.days))) for part in parts])
        )
        for field in VALUE_COLUMNS
        if any(field in part.values for part in parts)
    }
    if stamps and stamps[0].sessions:
        for at, name in enumerate((SESSION, SESSION_CLOSE)):
            columns[name] = in_order(concat_arrays([one.sessions[at] for one in stamps]).view("M8[ns]"))
    elif any(one.offsets.any() for one in stamps):
        columns[UTC_OFFSET] = in_order(concat_arrays([one.offsets for one in stamps]))
    names = pd.array(symbols, dtype="str").take(codes[order])
    bars = pd.DataFrame({"date": in_order(days), "symbol": names, **columns}, copy=False)
    all_notes = list(notes)
    extra = concat_tables([part.extra for part in parts], [len(part.days) for part in parts], all_notes)
    if len(extra.columns):
        # A column at a time, since a wide panel would not fit in memory twice.
        ordered = {name: spill.spilled_series(column.iloc[order]) for name, column in extra.items()}
        bars = pd.DataFrame({**bars, **ordered}, copy=False)
    zones = {
        symbol: part.zone for part, held in zip(parts, symbols_by_part, strict=True) if part.zone for symbol in held
    }
    unused = tuple(dict.fromkeys(header for part in parts for header in part.unused))
    bars, repeats = _drop_duplicates(bars, keys[order], series_hint([*unused, *extra.columns], settings))
    all_notes += repeats + lookalike_notes(symbols)
    return Loaded(bars, tuple(all_notes), tuple(excluded), zones, unused, _by_layout(parts))


def _by_layout(parts: Sequence[TableBars]) -> tuple[FieldSources, ...]:
    """Groups the tables whose fields came from the same headers, for `nextbar check` to show."""
    layouts: dict[tuple[tuple[str, str], ...], list[str]] = {}
    for part in parts:
        layouts.setdefault(tuple(part.sources.items()), []).append(part.label)
    return tuple(FieldSources(tuple(labels), dict(sources)) for sources, labels in layouts.items())


def _drop_duplicates(bars: pd.DataFrame, keys: np.ndarray, hint: str) -> tuple[pd.DataFrame, list[str]]:
    """Drops exact copies of rows. Rows that share a symbol and date but differ are left for the data checks.

    Those rows get a note only if there is a `hint` at their cause.
    """
    repeats_key = keys[1:] == keys[:-1]
    if not repeats_key.any():
        return bars, []
    sharing_rows = bars[np.append(repeats_key, False) | np.append(False, repeats_key)]
    copies = sharing_rows[sharing_rows.duplicated()]
    conflicts = sharing_rows[sharing_rows.duplicated(["symbol", "date"]) & ~sharing_rows.index.isin(copies.index)]
    notes = []
    if hint and len(conflicts):
        notes.append(f"Rows of {some(conflicts['symbol'].unique())} share a date and differ. {hint}")
    if copies.empty:
        return bars, notes
    first = copies.iloc[0]
    note = (
        f"Dropped {counted(len(copies), 'duplicate row')} of {some(copies['symbol'].unique())}, identical to rows that "
        f"were kept. The first is {first['symbol']} on {f'{first.date:%F %R} UTC'.removesuffix(' 00:00 UTC')}."
    )
    return bars.drop(index=copies.index).reset_index(drop=True), [note, *notes]
