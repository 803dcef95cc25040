"""The end of a history: as much as the features of its last dates depend on."""

from dataclasses import replace

import numpy as np
import pandas as pd

from nextbar.data.market import MarketData
from nextbar.data.prices import series_starts

# In trading days. A symbol's features draw on other symbols, on the fill rule and on the checks, which look back too.
MARGIN_DAYS = 126


def needed_for(data: MarketData, since: pd.Timestamp, lookback: int) -> MarketData:
    """From the first date that a symbol needs, to have `lookback` bars and a margin before `since`."""
    interval, bars = data.interval, data.bars
    waits = [table.lag + (table.settings.max_age or 0) for table in data.tables]
    ranked_over = interval.bars(data.universe.settings.window) if data.universe else 0
    wanted = lookback + interval.bars(MARGIN_DAYS, least=2 * interval.warm_up) + max([ranked_over, *waits])

    dates = bars["date"].to_numpy()
    after_gap = np.diff(dates, prepend=dates[:1]) > np.timedelta64(interval.longest_gap_days, "D")
    starts = np.flatnonzero(series_starts(bars) | after_gap)
    earlier, lengths = np.add.reduceat(dates < since, starts, dtype=np.int64), np.diff(starts, append=len(dates))
    firsts = dates[(starts + np.maximum(earlier - wanted, 0))[earlier < lengths]]
    # Not later than a symbol with a bar on every date would need: a young one still draws on the others' past.
    calendar = np.sort(pd.unique(dates))
    first = firsts.min(initial=calendar[max(calendar.searchsorted(since.to_datetime64()) - wanted, 0)])
    return data if first == calendar[0] else replace(data, bars=bars[dates >= first].reset_index(drop=True))
