"""Bars within the day. Yahoo serves only recent ones, so each download is joined to all that were kept before."""

import time
from contextlib import suppress
from dataclasses import dataclass, replace
from datetime import UTC, date, datetime, timedelta

import numpy as np
import pandas as pd

from nextbar.data.actions import apply_actions
from nextbar.data.yahoo.client import Client, NoBarsError, bar_length
from nextbar.data.yahoo.history import History

OVERLAP_DAYS = 2  # with bars. The last one may have been under way when it was fetched.
_SMALLEST_SPLIT = 0.005  # A smaller change in the level of prices is a correction.
_IN_MONEY = ["open", "high", "low", "close", "adj_close", "dividend"]


@dataclass(frozen=True, kw_only=True)
class Limits:
    """What Yahoo serves of one length of bar. The figures are those that yfinance's `history` works to."""

    interval: str
    days_back: int
    days_a_request: int

    @property
    def length(self) -> pd.Timedelta:
        return bar_length(self.interval)

    @property
    def earliest(self) -> date:
        """The first day that can be asked for. Its midnight is within the limit in every time zone."""
        return _today() - timedelta(days=self.days_back - 2)

    def __str__(self) -> str:
        return f"Yahoo serves the last {self.days_back} days of {self.interval} bars."


# Longest first. Yahoo's 30m and 90m bars reach no further back than the 15m bars from which they can be made.
LIMITS = (
    Limits(interval="1h", days_back=730, days_a_request=730),
    Limits(interval="15m", days_back=60, days_a_request=60),
    Limits(interval="5m", days_back=60, days_a_request=60),
    Limits(interval="2m", days_back=60, days_a_request=60),
    Limits(interval="1m", days_back=30, days_a_request=8),
)


def limits_for(length: pd.Timedelta) -> Limits:
    """Those of the longest of Yahoo's bars from which bars of this length can be made."""
    return next(one for one in LIMITS if not length % one.length)


def _today() -> date:
    return datetime.fromtimestamp(time.time(), UTC).date()


def fetch_intraday(client: Client, symbol: str, kept: History | None, limits: Limits) -> History:
    """The kept bars and all newer ones, on the basis of Yahoo's prices today."""
    earliest = limits.earliest
    if kept is None or not kept.bars["close"].count():
        return _fetch_from(client, symbol, earliest, limits)
    days = np.unique(kept.bars["close"].dropna().index.date)
    # An older fault can no longer be corrected, so it is no reason to ask again.
    is_sound = not replace(kept, bars=kept.bars[earliest.isoformat() :]).has_suspect_bars()
    if (overlap_start := days[-OVERLAP_DAYS:][0]) >= earliest and kept.is_recent and is_sound:
        with suppress(NoBarsError):
            tail = _fetch_from(client, symbol, overlap_start, limits)
            if _rebased_by(kept, tail) == 1 and not tail.bars["split"].any():
                return replace(_joined(kept, tail, 1), fetched=kept.fetched)
    fresh = _fetch_from(client, symbol, earliest, limits)
    joined = _joined(kept, fresh, _rebased_by(kept, fresh) or _split_since(kept, client.fetch(symbol, days[-1])))
    if days[-1] < earliest and len(fresh.bars):
        joined = replace(joined, gaps=[*kept.gaps, f"{days[-1]} to {fresh.bars.index[0]:%F}"])
    return joined


def _fetch_from(client: Client, symbol: str, start: date, limits: Limits) -> History:
    """In as many requests as Yahoo needs. One of them may fall wholly in a holiday or before the listing."""
    step, parts = timedelta(days=limits.days_a_request - 1), []
    starts = [start + number * step for number in range(max((_today() - start) // step, 0) + 1)]
    for first, end in zip(starts, [*starts[1:], None], strict=True):
        with suppress(NoBarsError):
            parts.append(client.fetch(symbol, first, end, limits.interval))
    if not parts:
        raise NoBarsError(f"Yahoo has no {limits.interval} bars for it from {start} on.")
    return replace(parts[-1], bars=pd.concat([part.bars for part in parts]), start=start)


def _rebased_by(kept: History, fresh: History) -> float | None:
    """A kept price over Yahoo's price for the same bar now: 4 after a 4:1 split. None if they share no bar."""
    ratios = (kept.bars["close"] / fresh.bars["close"]).dropna()
    ratios = ratios[np.isfinite(ratios) & (ratios > 0)]
    if ratios.empty:
        return None
    # Yahoo may adjust for a split days late. The bars before that split then say what the older ones need.
    before_splits = ratios[fresh.bars["split"].cumsum().reindex(ratios.index) == 0]
    ratio = float((before_splits if len(before_splits) else ratios).median())
    return ratio if abs(ratio - 1) > _SMALLEST_SPLIT else 1.0


def _split_since(kept: History, daily: History) -> float:
    """The splits that the kept prices do not allow for, from `daily` bars that begin on their last day."""
    closes, bars = kept.bars["close"].dropna(), daily.bars
    last_day = closes.index[-1].tz_localize(None).normalize()
    splits = bars.loc[(bars.index > last_day) & (bars["split"] > 0), "split"].to_numpy()
    # The first of them is already allowed for if it took effect on the day of the download.
    choices = np.array([splits.prod(), splits[1:].prod()])
    measured = closes.iloc[-1] / bars["close"].get(last_day, np.nan)
    return float(choices[np.nan_to_num(abs(np.log(measured / choices))).argmin()])


def _joined(kept: History, fresh: History, ratio: float) -> History:
    """Yahoo's bars replace the kept ones. A kept bar that Yahoo now lacks stays, since it cannot be fetched again."""
    old, new = kept.bars.tz_convert(fresh.timezone), fresh.bars
    if ratio != 1:
        old = old[old.index < new.index[0]] if len(new) else old
        old = old.assign(**old[_IN_MONEY] / ratio, volume=(old["volume"] * ratio).round())
    both = pd.concat([new.dropna(subset="close"), old, new[new["close"].isna()]])
    return replace(fresh, bars=both[~both.index.duplicated()].sort_index(), start=kept.start, gaps=kept.gaps)


def traded_bars(bars: pd.DataFrame, symbol: str) -> pd.DataFrame:
    """The rows that have a close, stamped in UTC at their start, with an `adj_close` that allows for dividends."""
    # yfinance puts an action on its day's first row, which may have no prices.
    days, has_close = bars.index.date, bars["close"].notna().to_numpy()
    actions = bars[["dividend", "split"]].groupby(days).transform("max")[has_close]
    bars = bars[has_close].assign(**actions.mul(~pd.Index(days[has_close]).duplicated(), axis=0))
    bars = bars.tz_convert(None).reset_index().assign(symbol=symbol)
    priced = bars[bars["close"] > 0].drop(columns="adj_close")
    adjusted = apply_actions(priced.reset_index(drop=True), "splits").columns.get("adj_close", priced["close"])
    return bars.assign(adj_close=adjusted.set_axis(priced.index))
