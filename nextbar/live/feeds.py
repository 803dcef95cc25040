"""Faults in the data's source: past prices that have changed, and columns that have stopped updating."""

from dataclasses import dataclass
from datetime import date
from typing import Literal

import numpy as np
import pandas as pd

from nextbar.data.market import Column, MarketData
from nextbar.data.prices import adjust, series_starts
from nextbar.study.timeline import session_dates

PRECISION = 1e-5  # relative: vendors compute adjusted prices in single precision
_PRICES = ("open", "high", "low", "close", "adj_close")
# A feed has stopped once it has been silent for this many times its usual wait. A table gets a few bars at least.
_PATIENCE, _FEWEST_BARS = 1.5, 3


@dataclass(frozen=True)
class Restatement:
    """A change to a symbol's past. `rebased`: price levels only. `restated`: returns, or bars added or removed."""

    symbol: str
    kind: Literal["rebased", "restated"]
    first_date: date
    last_date: date
    bars: int
    message: str


def compare_history(old: pd.DataFrame, new: pd.DataFrame) -> list[Restatement]:
    """How the past of each symbol in both frames has changed. Bars after its last `old` one are not a change."""
    old, new = _without_unchanged(old, new)
    if old.empty:
        return []
    codes, symbols = pd.factorize(pd.concat([old["symbol"], new["symbol"]]), sort=True)
    dates = np.concatenate([frame["date"].to_numpy("datetime64[ns]") for frame in (old, new)])
    keys = (codes << 32) + pd.factorize(dates, sort=True)[0]
    _, in_old, in_new = np.intersect1d(keys[: len(old)], keys[len(old) :], return_indices=True)

    is_old = np.arange(len(keys)) < len(old)
    unmatched = ~pd.Index(keys).isin(keys[in_old])
    last_old = pd.Series(keys[is_old]).groupby(codes[is_old]).max().reindex(range(len(symbols))).to_numpy()
    removed = unmatched & is_old & np.isin(codes, codes[~is_old])
    added = unmatched & ~is_old & (keys < last_old[codes])

    columns = ["date", "symbol", *(name for name in _PRICES if name in old and name in new)]
    moved, rebased = np.zeros((2, len(keys)), bool)
    with np.errstate(all="ignore"):  # Bars are compared before they are checked.
        moved[in_old], rebased[in_old] = _changes(old[columns].iloc[in_old], new[columns].iloc[in_new], codes[in_old])

    restated = moved | added | removed
    changed = restated | (rebased & ~np.isin(codes, codes[restated]))
    table = pd.DataFrame({"date": dates, "moved": moved, "added": added, "removed": removed})[changed]
    summary = table.groupby(codes[changed]).agg(
        first=("date", "min"),
        last=("date", "max"),
        bars=("date", "size"),
        **{name: (name, "sum") for name in ("moved", "added", "removed")},
    )
    return [
        _describe(symbols[code], first.date(), last.date(), bars, counts)
        for code, first, last, bars, *counts in summary.itertuples()
    ]


def _without_unchanged(old: pd.DataFrame, new: pd.DataFrame) -> tuple[pd.DataFrame, pd.DataFrame]:
    """Leave out the symbols whose `new` bars begin with exactly their `old` ones, as nearly all do on most days."""

    def spans(bars: pd.DataFrame) -> pd.DataFrame:
        first = np.flatnonzero(series_starts(bars[["symbol"]]))
        found = pd.DataFrame({"first": first, "bars": np.diff(first, append=len(bars))}, bars["symbol"].iloc[first])
        return found[~found.index.duplicated(keep=False)]

    names = [name for name in ("date", *_PRICES) if name in old and name in new]
    pairs = [(old[name].to_numpy(), new[name].to_numpy()) for name in names]
    kept_old, kept_new = np.ones(len(old), bool), np.ones(len(new), bool)
    for was, count, now, count_now in pd.concat([spans(old), spans(new)], axis=1, join="inner").to_numpy():
        if count <= count_now and all(
            np.array_equal(before[was : was + count], after[now : now + count], equal_nan=True)
            for before, after in pairs
        ):
            kept_old[was : was + count] = kept_new[now : now + count_now] = False
    return old[kept_old], new[kept_new]


def _changes(old: pd.DataFrame, new: pd.DataFrame, codes: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """For each bar: whether a return differs, and whether a price level does, by more than rounding explains."""
    before, after = adjust(old), adjust(new)
    slack = {name: _rounding(old[name], codes) + _rounding(new[name], codes) for name in _PRICES[3:] if name in old}
    adjusted_slack = slack.get("adj_close", slack["close"])
    same_symbol = np.diff(codes, prepend=-1) == 0

    def differs(was: np.ndarray, now: np.ndarray, allowed: np.ndarray) -> np.ndarray:
        return (np.abs(now / was - 1) > allowed + PRECISION) | (np.isnan(was) != np.isnan(now))

    was, now = before["close"].to_numpy(), after["close"].to_numpy()
    both_ends = adjusted_slack + np.roll(adjusted_slack, 1)
    moved = same_symbol & differs(was / np.roll(was, 1), now / np.roll(now, 1), both_ends)
    # Orders fill at the open, so a return within the day counts as much as one between closes.
    for name in ("open", "high", "low"):
        was_within, now_within = before[name].to_numpy() / was, after[name].to_numpy() / now
        moved |= differs(was_within, now_within, slack["close"] * (1 + 1 / np.fmin(was_within, now_within)))
    raw_differs = differs(old["close"].to_numpy(), new["close"].to_numpy(), slack["close"])
    return moved, raw_differs | differs(was, now, adjusted_slack)


def _rounding(column: pd.Series, codes: np.ndarray) -> np.ndarray:
    """The largest share of each price that rounding may have changed, going by its symbol's decimal places."""
    prices = np.abs(column.to_numpy())
    half_step = np.zeros(len(prices))
    for step in (1e-6, 1e-5, 1e-4, 1e-3, 1e-2):
        off_grid = np.abs(prices - np.round(prices / step) * step) > prices * 2e-7
        half_step[(np.bincount(codes, weights=off_grid) == 0)[codes]] = step / 2
    return np.nan_to_num(half_step / prices, posinf=0)


def _describe(symbol: str, first: date, last: date, bars: int, counts: list[int]) -> Restatement:
    when = f"on {first}" if first == last else f"from {first} to {last}"
    if not any(counts):
        message = f"{symbol} was re-based {when}, as after a split or dividend. Its past returns are unchanged."
        return Restatement(symbol, "rebased", first, last, bars, message)
    kinds = ("with a different return", "added", "removed")
    changes = ", ".join(f"{count:,} {kind}" for count, kind in zip(counts, kinds, strict=True) if count)
    return Restatement(symbol, "restated", first, last, bars, f"{symbol} was restated {when}. Past bars: {changes}.")


@dataclass(frozen=True)
class DeadFeed:
    column: str
    since: pd.Timestamp  # the first date with no fresh value
    message: str


def dead_feeds(data: MarketData, columns: list[Column]) -> list[DeadFeed]:
    """The columns whose next value is overdue for every symbol, even if a table's last value is carried forward."""
    dates = data.dates
    days, dead = pd.DatetimeIndex(session_dates(data.bars).unique()).sort_values(), []  # A table's rows are daily.
    for column in columns:
        present, table = _dates_present(data, column), column.table
        source = f"{column.name} ({table.origin if table else data.origin})"
        if len(present) and len(dates) - present[-1] > _longest_wait(present):
            since = dates[present[-1] + 1]
            message = f"The values of {source} are missing since {data.timeline.text(since)}. Forecasts use their mean."
            dead.append(DeadFeed(column.name, since, message))
        elif table and table.dated_by and len(present):
            updates = np.unique(days.searchsorted(table.rows[table.dated_by].unique(), "right"))
            if len(updates) > 1 and len(days) - updates[-1] > max(_longest_wait(updates), _FEWEST_BARS):
                since = days[updates[-1]]
                message = (
                    f"New values of {source} are missing since {since:%F}. "
                    "Forecasts use the last one; `max_age` would let it expire."
                )
                dead.append(DeadFeed(column.name, since, message))
    return dead


def was_interrupted(data: MarketData, column: Column, last_dates: int) -> bool:
    """Whether the column came back, within the last dates, from a silence that would have counted as dead."""
    present = _dates_present(data, column)
    resumed = present[1:][np.diff(present) > _longest_wait(present)]
    return bool((resumed > len(data.dates) - last_dates).any())


def _dates_present(data: MarketData, column: Column) -> np.ndarray:
    """The positions, in the sorted dates, of the dates on which any symbol has a value in the column."""
    if (known := data.values(column).notna()).all():
        return np.arange(len(data.dates))
    return np.flatnonzero(data.dates.isin(data.bars["date"][known].unique()))


def _longest_wait(arrivals: np.ndarray) -> float:
    """How many dates may pass with no value: `_PATIENCE` × the 98th percentile of the waits so far.

    A high percentile allows for columns that have values only on event days, and ignores one earlier outage.
    """
    return _PATIENCE * float(np.quantile(np.diff(arrivals), 0.98, method="higher")) if len(arrivals) > 1 else np.inf
