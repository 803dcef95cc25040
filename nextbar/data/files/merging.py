"""Joins tables' bars into one sorted frame."""

from collections.abc import Sequence

import numpy as np
import pandas as pd

from nextbar.data.files import limits
from nextbar.data.files.bars import Part
from nextbar.data.files.extras import stack
from nextbar.data.files.symbols import lookalike_notes
from nextbar.data.loaded import VALUE_COLUMNS, Exclusion, FieldSources, Loaded
from nextbar.errors import counted, some


def merge(parts: Sequence[Part], notes: Sequence[str], excluded: Sequence[Exclusion] = ()) -> Loaded:
    present = [{part.symbols[at] for at in np.flatnonzero(np.bincount(part.codes))} for part in parts]
    symbols = sorted(set().union(*present))
    limits.require(len(symbols), limits.SYMBOLS, "symbols")
    ranks = {symbol: rank for rank, symbol in enumerate(symbols)}
    codes = _joined([np.array([ranks.get(name, -1) for name in part.symbols], np.int32)[part.codes] for part in parts])
    days = _joined([part.days for part in parts])
    # One integer sorts by symbol, then date: every date is within 2**19 days of 1970.
    keys = (codes.astype(np.int64) << 20) + days.astype("datetime64[D]").view(np.int64)
    order = slice(None) if (keys[1:] >= keys[:-1]).all() else np.argsort(keys, kind="stable")

    def in_order(values: np.ndarray) -> np.ndarray:
        # Arrow's memory is read-only, and a caller's is not ours to share.
        return np.require(values if isinstance(order, slice) else values[order], requirements=["O", "W"])

    columns = {
        field: in_order(_joined([part.values.get(field, np.broadcast_to(np.nan, len(part.days))) for part in parts]))
        for field in VALUE_COLUMNS
        if any(field in part.values for part in parts)
    }
    names = pd.array(symbols, dtype="str").take(codes[order])
    bars = pd.DataFrame({"date": in_order(days), "symbol": names, **columns}, copy=False)
    told = list(notes)
    extra = stack([part.extra for part in parts], [len(part.days) for part in parts], told)
    if len(extra.columns):
        bars = pd.concat([bars, extra.iloc[order].reset_index(drop=True)], axis=1)
    bars, repeats = _drop_repeats(bars, keys[order])
    zones = {symbol: part.zone for part, held in zip(parts, present, strict=True) if part.zone for symbol in held}
    unused = tuple(dict.fromkeys(header for part in parts for header in part.unused))
    return Loaded(bars, (*told, *repeats, *lookalike_notes(symbols)), tuple(excluded), zones, unused, _fields(parts))


def _fields(parts: Sequence[Part]) -> tuple[FieldSources, ...]:
    layouts: dict[tuple[tuple[str, str], ...], list[str]] = {}
    for part in parts:
        layouts.setdefault(tuple(part.sources.items()), []).append(part.label)
    return tuple(FieldSources(tuple(labels), dict(sources)) for sources, labels in layouts.items())


def _joined(arrays: list[np.ndarray]) -> np.ndarray:
    return arrays[0].view() if len(arrays) == 1 else np.concatenate(arrays)


def _drop_repeats(bars: pd.DataFrame, keys: np.ndarray) -> tuple[pd.DataFrame, list[str]]:
    """Only exact copies go. Rows that share a date and disagree are for the checks to report."""
    same = keys[1:] == keys[:-1]
    if not same.any():
        return bars, []
    shared = bars[np.append(same, False) | np.append(False, same)]
    copies = shared[shared.duplicated()]
    if copies.empty:
        return bars, []
    first = copies.iloc[0]
    note = (
        f"Dropped {counted(len(copies), 'duplicate row')} of {some(copies['symbol'].unique())}, identical to rows that "
        f"were kept. The first is {first['symbol']} on {first['date']:%Y-%m-%d}."
    )
    return bars.drop(index=copies.index).reset_index(drop=True), [note]
