"""Which of the user's columns have stopped coming."""

from dataclasses import dataclass

import numpy as np
import pandas as pd

from nextbar.data.market import Column, MarketData

# A feed has stopped once it has been silent for this many times its usual wait. A table gets a few bars at least.
_PATIENCE, _FEWEST_BARS = 1.5, 3


@dataclass(frozen=True)
class DeadFeed:
    column: str
    since: pd.Timestamp  # the first date with no fresh value
    message: str


def dead_feeds(data: MarketData, columns: list[Column]) -> list[DeadFeed]:
    """Those of `columns` whose values are overdue for every symbol, or are carried on from long ago."""
    dates = pd.DatetimeIndex(data.bars["date"].unique()).sort_values()
    dead = []
    for column in columns:
        present, table = _dates_present(data, column), column.table
        source = f"{column.name} ({table.origin if table else data.origin})"
        if len(present) and len(dates) - present[-1] > _longest_wait(present):
            since = dates[present[-1] + 1]
            message = f"The values of {source} are missing since {since:%F}. Forecasts use their mean."
            dead.append(DeadFeed(column.name, since, message))
        elif table and table.dated_by and len(present):
            updates = np.unique(dates.searchsorted(table.rows[table.dated_by].unique(), "right"))
            if len(updates) > 1 and len(dates) - updates[-1] > max(_longest_wait(updates), _FEWEST_BARS):
                since = dates[updates[-1]]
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
    return bool((resumed > data.bars["date"].nunique() - last_dates).any())


def _dates_present(data: MarketData, column: Column) -> np.ndarray:
    """The places, among the bars' dates, of those on which any symbol has a value."""
    return np.flatnonzero(np.bincount(pd.factorize(data.bars["date"], sort=True)[0], data.values(column).notna()))


def _longest_wait(arrivals: np.ndarray) -> float:
    """In dates. Some columns have values only on the days of events; and one earlier outage sets no habit."""
    return _PATIENCE * float(np.quantile(np.diff(arrivals), 0.98, method="higher")) if len(arrivals) > 1 else np.inf
