"""What a backtest really held and earned, date by date and month by month."""

import pandas as pd

from nextbar.backtest.results import Backtest


def daily_book(backtest: Backtest) -> pd.DataFrame:
    """A row a traded date: date, `long` and `short` (weights; short is negative), `longs` and `shorts` (symbols)."""
    weights = backtest.positions["weight"]
    sides = {"long": weights.clip(lower=0), "short": weights.clip(upper=0), "longs": weights > 0, "shorts": weights < 0}
    dates = backtest.equity["date"].iloc[1:]
    return pd.DataFrame(sides).groupby(backtest.positions["date"]).sum().reindex(dates, fill_value=0).reset_index()


def monthly_returns(equity: pd.DataFrame) -> pd.DataFrame:
    """A row a year, with a column for each month from 1 to 12 and one for the "year". NaN outside the backtest."""
    traded = equity.iloc[1:]
    growth, dates = 1 + traded["return"], traded["date"].dt
    table = growth.groupby([dates.year.rename("year"), dates.month]).prod().unstack().reindex(columns=range(1, 13))
    return table.assign(year=table.prod(axis=1)) - 1
