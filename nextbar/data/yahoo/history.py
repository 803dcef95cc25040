"""Keeps one symbol's downloaded bars in a cache file, and appends new bars if the old prices still hold."""

import time
from dataclasses import dataclass, field, replace
from datetime import date
from pathlib import Path
from urllib.parse import quote

import numpy as np
import pandas as pd
import pyarrow as pa

from nextbar.data.loaded import VALUE_COLUMNS
from nextbar.errors import NextbarError
from nextbar.output.storage import atomic

FORMAT = 1
OVERLAP_BARS = 5
MAX_AGE = 7 * 86_400  # seconds. Yahoo also restates bars that are older than any overlap.
SAME_PRICE = 1e-5  # Yahoo's adjusted closes differ in the seventh digit from one reply to the next.
_NEARBY = 10  # bars
_JUMP, _JUMP_BY_A_SPLIT = 1.8, 1.2  # The smallest ratios of one close to the next that the checks can call errors.


@dataclass(frozen=True)
class History:
    """One symbol's bars, all adjusted for the same splits and dividends. Times are Unix seconds."""

    # `VALUE_COLUMNS` by date or, within the day, by their start in `timezone`. Only finished bars, with the null rows.
    bars: pd.DataFrame
    timezone: str
    start: date  # the first date asked for
    fetched: float  # when all that Yahoo serves was last fetched
    current_until: float  # no later bar can be finished before this
    unfinished: str | None  # the date of a bar that was left out because its market was open
    kind: str = ""  # Yahoo's `instrumentType`; older files lack it
    currency: str | None = None  # of the prices, or "" if Yahoo states none; None in older files
    gaps: list[str] = field(default_factory=list)  # spans that Yahoo had dropped before they could be fetched

    @property
    def is_recent(self) -> bool:
        return 0 <= time.time() - self.fetched < MAX_AGE

    def has_suspect_bars(self) -> bool:
        """Whether the bars have a fault that Yahoo may since have corrected: a recent null, a jump or a bad price."""
        bars = self.bars
        close = bars["adj_close"].fillna(bars["close"]).dropna()
        ratio = np.fmax(close / close.shift(), close.shift() / close)
        near_split = bars["split"].gt(0).rolling(2 * _NEARBY + 1, center=True, min_periods=1).max().gt(0)
        return bool(
            bars["close"].iloc[-_NEARBY:].isna().any()
            or (ratio > np.where(near_split[close.index], _JUMP_BY_A_SPLIT, _JUMP)).any()
            or ((bars["high"] < bars["low"]) | (bars["close"] <= 0)).any()
        )

    def overlap_start(self) -> date:
        return self.bars.index[-OVERLAP_BARS:][0].date()

    def extended(self, tail: "History") -> "History | None":
        """These bars followed by those of `tail`. None if their overlap differs, or `tail` adds a split or dividend."""
        first, last = pd.Timestamp(tail.start), self.bars.index[-1]
        ours, theirs, added = self.bars[first:], tail.bars[first:last], tail.bars[tail.bars.index > last]
        # Volume is not compared: it is often revised the next day, and the prices already show any adjustment.
        compared = ours.columns.drop("volume")
        agrees = (
            ours.index.equals(theirs.index)
            and ours["close"].notna().any()
            and np.allclose(ours[compared], theirs[compared], rtol=SAME_PRICE, atol=0, equal_nan=True)
        )
        if not agrees or added[["dividend", "split"]].any(axis=None):
            return None
        bars = pd.concat([self.bars[self.bars.index < first], theirs, added])
        return replace(tail, bars=bars, start=self.start, fetched=self.fetched)


def read_history(cache: Path, symbol: str) -> History | None:
    """A symbol's cached bars, or None if the file is absent, damaged or of another format."""
    try:
        bars = pd.read_parquet(_file(cache, symbol), page_checksum_verification=True)
        facts, bars.attrs = bars.attrs, {}
        if facts.pop("format") != FORMAT:
            return None
        return History(bars[list(VALUE_COLUMNS)], **{**facts, "start": date.fromisoformat(facts["start"])})
    except (OSError, pa.ArrowException, ValueError, KeyError, TypeError):
        return None


def read_kept(folder: Path, symbol: str) -> History | None:
    """A symbol's bars within the day. A file that cannot be read is never replaced: Yahoo may no longer have them."""
    if (history := read_history(folder, symbol)) or not (file := _file(folder, symbol)).exists():
        return history
    raise NextbarError(
        f"{file} is damaged, or a newer nextbar wrote it. It may hold bars that Yahoo no longer serves. "
        "Restore it, or move it away to start again from what Yahoo has."
    )


def write_history(cache: Path, symbol: str, history: History) -> None:
    facts = {**vars(history), "format": FORMAT, "start": history.start.isoformat()}
    bars = facts.pop("bars").copy(deep=False)
    bars.attrs = facts
    try:
        with atomic(_file(cache, symbol)) as partial:
            bars.to_parquet(partial, write_page_checksum=True)
    except OSError as error:
        cause = error.strerror or error
        raise NextbarError(f"Cannot write to {cache}: {cause}. Check its free space and permissions.") from error


def mark_withdrawn(cache: Path, symbol: str, withdrawn: bool) -> None:
    """Marks or unmarks a symbol that Yahoo no longer serves. `nextbar prune` keeps the files of marked symbols."""
    marker = _file(cache, symbol).with_suffix(".keep")
    marker.touch() if withdrawn else marker.unlink(missing_ok=True)


def _file(cache: Path, symbol: str) -> Path:
    # Symbols are upper case, so no two names differ by case alone. The prefix keeps CON and PRN legal on Windows.
    return cache / f"bars-{quote(symbol, safe='')}.parquet"
