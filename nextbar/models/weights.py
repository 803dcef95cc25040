"""How much each training row counts."""

import numpy as np
import pandas as pd

from nextbar.features.dataset import Dataset

# One crash must not outweigh a year. In the date's mean excess moves for selection, and in volatilities for timing.
LARGEST_EXCESS, LARGEST_MOVE = 4.0, 2.0
# The oldest training date counts this much, and the newest 1.
OLDEST = 0.25


def row_weights(dataset: Dataset, kinds: tuple[str, ...]) -> np.ndarray:
    """For every row, the weights that no fold changes. Each is known by the row's `label_end`."""
    keys = dataset.keys
    weights = keys["weight"].to_numpy(float)
    if "size" in kinds:
        weights = weights * (excess_size(keys) if dataset.question == "selection" else move_size(keys))
    if "uniqueness" in kinds:
        weights = weights * uniqueness(keys)
    return weights


def excess_size(keys: pd.DataFrame) -> np.ndarray:
    """The distance from the date's median return, over that date's mean distance, so that wild dates count as calm."""
    moves, dates = keys["forward_return"], keys["date"]
    distance = (moves - moves.groupby(dates).transform("median")).abs()
    return (distance / distance.groupby(dates).transform("mean")).clip(upper=LARGEST_EXCESS).fillna(0).to_numpy()


def move_size(keys: pd.DataFrame) -> np.ndarray:
    return (keys["forward_return"] / keys["volatility"]).abs().clip(upper=LARGEST_MOVE).fillna(0).to_numpy()


def uniqueness(keys: pd.DataFrame) -> np.ndarray:
    """Over the dates of a label, the mean of 1 / the number of the symbol's positions then open (López de Prado).

    Positions count whether or not they turn out to have a label, which may not be known by this one's end.
    """
    dates = np.unique(keys["date"].to_numpy())
    first = dates.searchsorted(keys["date"].to_numpy()) + 1
    # An unknown end sorts last, so such a position stays open.
    stop = np.maximum(dates.searchsorted(keys["label_end"].to_numpy(), "right"), first + 1)
    shares = np.empty(len(keys))
    for rows in keys.groupby("symbol", observed=True).indices.values():
        opened, closed = (np.bincount(edge[rows], minlength=len(dates) + 2) for edge in (first, stop))
        alone = np.append(0, np.cumsum(1 / np.maximum(np.cumsum(opened - closed), 1)))
        shares[rows] = (alone[stop[rows]] - alone[first[rows]]) / (stop[rows] - first[rows])
    return shares


def age(dates: np.ndarray) -> np.ndarray:
    """Rising exponentially over the training rows' dates, which are in order."""
    return np.asarray(OLDEST ** ((dates[-1] - dates) / max(dates[-1] - dates[0], np.timedelta64(1, "D"))))


def draw_by_weight(weights: np.ndarray, count: int, seed: int) -> np.ndarray:
    """`count` positions in order, each as often as its weight deserves, to within one: systematic sampling."""
    if not count:
        return np.arange(0)
    edges = np.cumsum(weights)
    return edges.searchsorted((np.arange(count) + np.random.default_rng(seed).random()) * (edges[-1] / count))
