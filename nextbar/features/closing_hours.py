"""From which date a panel's symbols seem to close at different hours, judged from the past alone."""

import re

import numpy as np
import pandas as pd

from nextbar.data.market import MarketData

# A holiday is a short absence, and they recur. A halt is one long absence.
LONGEST_HOLIDAY, FEWEST_HOLIDAYS, HOLIDAY_SHARE = 5, 3, 0.01


def closes_differ_from(data: MarketData) -> pd.Timestamp | None:
    """By time zone or ticker suffix; where neither names the exchange, by holidays. None if they never differ."""
    listed = data.bars.groupby("symbol", observed=True)["date"].min().sort_values(kind="stable")
    venues = [(data.timezones.get(symbol), _market_suffix(symbol)) for symbol in listed.index]
    found = [day for day, venue in zip(listed, venues, strict=True) if venue != venues[0]][:1]
    if venues and not any(venues[0]) and (day := _other_holidays_from(data.bars)) is not None:
        found.append(day)
    return min(found, default=None)


def _other_holidays_from(bars: pd.DataFrame) -> pd.Timestamp | None:
    day, dates = pd.factorize(bars["date"], sort=True)
    symbol = pd.factorize(bars["symbol"])[0]
    missed = np.where(np.diff(symbol, prepend=-1) == 0, np.diff(day, prepend=0) - 1, 0)
    returns = np.flatnonzero((missed > 0) & (missed <= LONGEST_HOLIDAY))
    absences = pd.Series(missed[returns]).groupby(symbol[returns])
    dates_listed = day[returns] - day[symbol.searchsorted(symbol[returns])]
    recurring = (absences.cumcount() + 1 >= FEWEST_HOLIDAYS) & (absences.cumsum() > HOLIDAY_SHARE * dates_listed)
    return dates[day[returns[recurring]].min()] if recurring.any() else None


def _market_suffix(symbol: str) -> str:
    # .A, .B and .C are share classes, not exchanges.
    found = re.search(r"(=[XF]|-(USDT?|EUR|BTC)|\.(?![ABC]$)[A-Z]{1,3})$", symbol.upper())
    return found[0] if found else ""
