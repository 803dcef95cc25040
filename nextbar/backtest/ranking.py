"""Books built from the order of the symbols. Arrays are dates × symbols, and NaN is a symbol that is not ranked."""

from collections.abc import Iterator

import numpy as np
import pandas as pd


def centred_ranks(values: np.ndarray) -> np.ndarray:
    """Each date's ranks, from about -0.5 to 0.5 however many symbols it has. Ties share their mean rank."""
    count = np.maximum((~np.isnan(values)).sum(axis=1, keepdims=True), 1)
    return (pd.DataFrame(values).rank(axis=1).to_numpy() - (count + 1) / 2) / count


def each_category(values: np.ndarray, categories: np.ndarray | None) -> Iterator[tuple[np.ndarray, np.ndarray]]:
    """For each category, the columns that are ever in it, and their values with NaN on dates when they are not."""
    if categories is None:
        yield np.arange(values.shape[1]), values
        return
    for category in pd.unique(categories[~np.isnan(values)]):
        inside = categories == category
        columns = np.flatnonzero(inside.any(axis=0))
        yield columns, np.where(inside[:, columns], values[:, columns], np.nan)


def from_the_mean(scores: np.ndarray) -> np.ndarray:
    """Each score less its date's mean, and 0 where there is none."""
    known = ~np.isnan(scores)
    mean = np.nansum(scores, axis=1, keepdims=True) / np.maximum(known.sum(axis=1, keepdims=True), 1)
    # Rounded, so that equal scores hold nothing and not their rounding errors scaled up to a whole book.
    return np.nan_to_num(scores - mean).round(12)


def unexplained_by(beta: np.ndarray, scores: np.ndarray) -> np.ndarray:
    """What is left of each date's scores after a regression on the betas."""
    x, y = from_the_mean(np.where(np.isnan(scores), np.nan, beta)), from_the_mean(scores)
    slope = (x * y).sum(axis=1, keepdims=True) / np.maximum((x * x).sum(axis=1, keepdims=True), 1e-12)
    return (y - slope * x).round(9)


def places_wanted(scores: np.ndarray, top_k: float) -> np.ndarray:
    """How many symbols each side holds on each date, as a column. A share is rounded down, to no less than 1."""
    if top_k >= 1:
        return np.full((len(scores), 1), int(top_k))
    return np.maximum((top_k * (~np.isnan(scores)).sum(axis=1, keepdims=True) + 1e-9).astype(int), 1)


def top_less_bottom(scores: np.ndarray, places: np.ndarray, buffer: float, due: np.ndarray) -> np.ndarray:
    """1 for the highest scores and -1 for the lowest.

    With a `buffer`, whoever had a place on the last `due` date keeps it while within `places` × (1 + buffer) of that
    end, and on that side of the middle. Only the places that fall free go to the best of the others.
    """
    if not buffer:
        return _among_lowest(-scores, places) - _among_lowest(scores, places)
    half = (~np.isnan(scores)).sum(axis=1, keepdims=True) // 2
    reach = np.maximum(np.minimum(places * (1 + buffer) + 1e-9, half), places).astype(int)
    sides = np.zeros(scores.shape)
    for side in (1, -1):
        # Ranks run from 1 to the number of symbols, so taking that number off puts a holder ahead of all others.
        ranks = pd.DataFrame(-side * scores).rank(axis=1).to_numpy()
        held = np.zeros(scores.shape[1])
        for row in np.flatnonzero(due):
            keeps = (held > 0) & (ranks[row] <= reach[row])
            held = _among_lowest((ranks[row] - keeps * scores.shape[1])[None], places[[row]])[0]
            sides[row] += side * held
    return sides


def _among_lowest(values: np.ndarray, places: np.ndarray) -> np.ndarray:
    """1 for each row's lowest values. Those tied for the last places share them, so that names decide nothing."""
    ordered = np.sort(np.where(np.isnan(values), np.inf, values), axis=1)
    cut = np.take_along_axis(ordered, np.minimum(places, values.shape[1]) - 1, axis=1)
    inside, tied = values < cut, values == cut
    places_left = np.minimum(places, values.shape[1]) - inside.sum(axis=1, keepdims=True)
    return inside + tied * places_left / np.maximum(tied.sum(axis=1, keepdims=True), 1)
