"""What a book held in each sector, against spreading the same net exposure equally over the symbols."""

import numpy as np
import pandas as pd

from nextbar.backtest.account import Book
from nextbar.backtest.market import Market
from nextbar.features.feature_set import FeatureSet
from nextbar.features.styles import _sectors

NO_SECTOR = "No sector"
_COLUMNS = ["sector", "symbols", "long", "short", "net", "bet", "last_bet"]


def by_sector(market: Market, book: Book, listed: np.ndarray) -> pd.DataFrame:
    """`listed` marks the symbols that could be held on each of the book's dates. Empty if the data has no sectors.

    A symbol counts in the sector that it was in at each close. bet = the sector's net weight − the book's net weight ×
    the sector's share of the listed symbols, so the bets sum to zero.
    """
    if not (found := _sectors(FeatureSet(()), market.data)) or len(book.grid.symbols) < 2:
        return pd.DataFrame(columns=_COLUMNS)
    codes, names = pd.factorize(market.data.column(found[0].categories[0]))
    first, dates, count = market.grid.dates.get_loc(book.grid.dates[1]), len(book.grid.dates) - 1, len(names) + 1
    sector = np.nan_to_num(market.carried_forward(codes + 1)[first : first + dates]).astype(int)
    cells = (sector + count * np.arange(dates)[:, None]).ravel()

    def summed(values: np.ndarray) -> np.ndarray:
        return np.bincount(cells, values.ravel(), dates * count).reshape(dates, count)

    weights, members = book.weights()[1:], summed(listed[1:])
    long, net = summed(np.maximum(weights, 0)), summed(weights)
    bets = net - net.sum(axis=1, keepdims=True) * members / np.maximum(members.sum(axis=1, keepdims=True), 1)
    named = [NO_SECTOR, *(f"{name:.15g}" if isinstance(name, float) else str(name) for name in names)]
    means = (part.mean(axis=0) for part in (long, long - net, net, bets))
    table = pd.DataFrame(dict(zip(_COLUMNS, (named, members.max(axis=0).astype(int), *means, bets[-1]), strict=True)))
    return table[table["symbols"] > 0].reset_index(drop=True)
