"""Which of the user's columns have stopped coming."""

from dataclasses import dataclass

import numpy as np
import pandas as pd

from nextbar.data.market import Column, MarketData

# A table is late once it has been silent for this many times its longest earlier wait, and a few bars at least.
_PATIENCE, _FEWEST_BARS = 1.5, 3


@dataclass(frozen=True)
class DeadFeed:
    column: str
    since: pd.Timestamp  # the first date with no fresh value
    message: str


def dead_feeds(data: MarketData, columns: list[Column]) -> list[DeadFeed]:
    """Those of `columns` that are missing for every symbol on the last date, or are carried on from long ago."""
    day, dates = pd.factorize(data.bars["date"], sort=True)
    dead = []
    for column in columns:
        present = np.flatnonzero(np.bincount(day, data.values(column).notna(), len(dates)))
        origin = column.table.origin if column.table else data.origin
        if len(present) and present[-1] < len(dates) - 1:
            since = dates[present[-1] + 1]
            message = f"The values of {column.name} ({origin}) are missing since {since:%F}. Forecasts use their mean."
            dead.append(DeadFeed(column.name, since, message))
        elif (table := column.table) and table.dated_by and len(present):
            updates = np.unique(dates.searchsorted(table.rows[table.dated_by].unique(), "right"))
            if (
                len(dates) - updates[-1] > max(_PATIENCE * np.diff(updates).max(initial=0), _FEWEST_BARS)
                and len(updates) > 1
            ):
                since = dates[updates[-1]]
                message = (
                    f"New values of {column.name} ({origin}) are missing since {since:%F}. "
                    "Forecasts use the last one; `max_age` would let it expire."
                )
                dead.append(DeadFeed(column.name, since, message))
    return dead
