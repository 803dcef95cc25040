"""Labels: the sign of the return that could have been traded."""

import pandas as pd

from nextbar.data.fills import UNCHANGED
from nextbar.study.settings import Study

TRAILING_DATES, FEWEST_TRAILING_DATES = 250, 20


def compute_labels(prices: pd.DataFrame, study: Study) -> pd.DataFrame:
    """Row for row: `label` (1, 0, or NaN for unknown and for no clear move) and `label_end`, the date it is known."""
    by_series = prices.groupby("series", sort=False)[["open", "close", "date"]]
    entry, leave = by_series.shift(-1), by_series.shift(-1 - study.horizon)
    at_open = prices["fill_at_open"]

    def fill(bar: pd.DataFrame) -> pd.Series:
        return bar["open"].where(at_open).fillna(bar["close"])

    move, end = fill(leave) / fill(entry) - 1, leave["date"]
    if study.label == "beats_median":
        move = move - move.groupby(prices["date"]).transform("median")
        # The median is known only when the slowest symbol's window has closed.
        end = end.groupby(prices["date"]).transform("max").where(end.notna())
    label = (move > 0).astype(float).where(move.abs() > max(study.dead_band, UNCHANGED))
    return pd.DataFrame({"label": label, "label_end": end})


def trailing_up_rate(keys: pd.DataFrame) -> pd.Series:
    """By date: the panel's share of ups among the labels that became known in the last 250 dates."""
    dates = pd.Index(keys["date"].unique()).sort_values()
    known = keys.groupby("label_end")["label"].agg(["sum", "count"]).reindex(dates, fill_value=0)
    totals = known.rolling(TRAILING_DATES, min_periods=FEWEST_TRAILING_DATES).sum()
    return totals["sum"] / totals["count"]
