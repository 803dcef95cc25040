"""What the reader of a simulation must be told about its fills and its data."""

import numpy as np

from nextbar.backtest.book import Book
from nextbar.backtest.grid import PriceGrid
from nextbar.errors import some


def describe(book: Book) -> list[str]:
    market = book.market
    by_symbol = {
        "Listed late, and not traded before the first bar": market.not_yet_listed,
        "Bars end early. A position became cash at the last close, though a real delisting can pay far less": (
            market.delisted[-1:]
        ),
        "A long gap in the bars counts as a delisting at the last close before it, and a new listing": market.after_gap,
        "Some bars had no volume. Nothing filled on them, and orders waited": market.has_bar & ~market.tradable,
        "No bar on some dates when other symbols have one. Positions kept their last price and orders waited": (
            market.listed & ~market.has_bar
        ),
        "Bars were dropped as faulty. Positions were carried over each break with no gain or loss": market.after_drop,
        "Some orders filled at the close, because the open was missing or only repeated the close before": (
            (book.traded != 0) & ~market.at_open
        ),
    }
    notes = [f"{text}: {_symbols(market, where)}." for text, where in by_symbol.items() if where.any()]
    if book.charges.capital and book.charges.most is not None:
        capped = (book.traded != 0) & np.isclose(np.abs(book.traded) * book.charges.capital, book.charges.most)
        if capped.any():
            share = capped.sum() / np.count_nonzero(book.traded)
            notes.append(
                f"{capped.sum():,} trades ({share:.1%}) met the participation cap, and the rest of each waited for "
                f"later bars: {_symbols(market, capped)}."
            )
    if not book.traded.any():
        notes.append("Nothing was traded, so equity stayed in cash.")
    if book.ruined_on is not None:
        notes.append(f"All equity was lost on {book.ruined_on:%Y-%m-%d}. It stays at 0, and nothing trades after that.")
    return notes


def fills_used(book: Book) -> str:
    """Where the trades filled, or would have filled if there were none."""
    at_open = book.market.at_open[book.traded != 0 if book.traded.any() else book.market.has_bar]
    return "next open" if at_open.all() else "next open or close" if at_open.any() else "next close"


def _symbols(market: PriceGrid, where: np.ndarray) -> str:
    return some(market.symbols[where.any(axis=0)])
