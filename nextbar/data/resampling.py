"""Weekly and monthly bars, from daily ones or from bars that already have that length."""

import numpy as np
import pandas as pd

from nextbar.data.loaded import VALUE_COLUMNS
from nextbar.data.prices import BREAKS, adjust, series_starts, splits_applied
from nextbar.study.timeline import Timeline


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
    if own := [name for name in bars if name not in ("date", "symbol", *VALUE_COLUMNS, *BREAKS)]:
        # The last value that is there: some columns have one only on the days of events.
        result[own] = bars[own].groupby(period).last()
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
