"""The sentences that describe a backtest: its strategy, what it held, its costs, and notes on the data."""

from collections.abc import Callable

import numpy as np

from nextbar.backtest.account import Book
from nextbar.backtest.lots import whole_lots
from nextbar.backtest.market import VOLATILITY_DAYS
from nextbar.backtest.results import SAME_CLOSE, BookShape
from nextbar.study.timeline import Timeline
from nextbar.study.trading import BASIS_POINTS, BETA, ESTIMATE, BacktestSettings

# About the mean return of stocks that were delisted for poor performance (Shumway, 1997, Journal of Finance).
HARSH_DELISTING = -0.3


def describe_strategy(
    settings: BacktestSettings, shape: BookShape, timeline: Timeline, *, barriers: bool, styles: str = ""
) -> str:
    sentences = [_rule(settings)]
    if settings.smoothing:
        signal = "Ranks" if settings.ranks_symbols else "Probabilities"
        sentences.append(f"{signal} are smoothed, with a half-life of {_counted(settings.smoothing, timeline.name)}.")
    if settings.buffer:
        sentences.append(f"A symbol keeps its place until it is {1 + settings.buffer:g} times as far down the ranking.")
    if settings.neutral == BETA:
        sentences.append("Longs and shorts are balanced so that their betas to the market cancel.")
    elif styles:
        sentences.append(f"The ranks are what is left after each date's regression on {styles}.")
    elif settings.neutral:
        column = settings.neutral.removeprefix("category:")
        sentences.append(f"It does this within each {column}, so that longs and shorts cancel there.")
    if settings.weight_by:
        sentences.append(f"Positions are in proportion to the column {settings.weight_by}.")
    if settings.sizing == "inverse_volatility":
        sentences.append("It holds less of a symbol the more that symbol moves.")
    if settings.max_weight:
        sentences.append(f"No target is over {100 * settings.max_weight:g}% of the equity.")
    if settings.volatility_target:
        sentences.append(
            f"The book is scaled to a volatility of {100 * settings.volatility_target:g}% a year, "
            f"measured over the {VOLATILITY_DAYS} trading days up to each decision."
        )
    if settings.is_scaled:
        sentences.append(f"Longs plus shorts are capped at {100 * settings.max_leverage:g}% of the equity.")
    if not settings.trades_every_bar:
        sentences.append(f"It trades {'once a session' if settings.rebalance == 'session' else settings.rebalance}.")
    if shape.tranches > 1:
        sentences.append(
            f"The money is in {shape.tranches} parts (tranches), and each decision renews only the oldest, "
            "so the picks of several dates are held at once."
        )
    if barriers:
        sentences.append("A position is closed early when the price touches one of the label's barriers.")
    held = f"On average it was long {_symbol_count(shape.names_long)}, worth {shape.long:.0%} of the equity"
    if shape.names_short:
        held += f", and short {_symbol_count(shape.names_short)}, worth {shape.short:.0%}"
    return " ".join([*sentences, f"{held}."])


def describe_costs(settings: BacktestSettings, book: Book) -> str:
    sentences = [f"Commission and slippage are {settings.cost_bps:g} basis points a side on everything traded."]
    if settings.spread:
        source = "estimated from the bars" if settings.spread == ESTIMATE else f"from the column {settings.spread}"
        sentences.append(f"Each trade also pays half the bid-ask spread, {source}.")
    if settings.capital:
        sentences.append(
            f"The account starts with {settings.capital:,.0f}. Its trades move the price, and take at most "
            f"{100 * settings.participation:g}% of a bar's volume."
        )
        if lot := settings.lot:
            size = f"the size in the column {lot}" if isinstance(lot, str) else _counted(lot, "share")
            sentences.append(f"Positions are rounded down to whole lots of {size}, and the rest stays in cash.")
    else:
        sentences.append("There is no price impact.")
    if (settings.spread or settings.capital) and (paid := paid_bps(book)) is not None:
        sentences.append(f"In all, trades paid {paid:,.1f} basis points on average.")
    if settings.strategy not in ("long_flat", "long_top"):
        sentences.append(f"Shorts pay {settings.borrow_bps:g} basis points a year to borrow.")
    if rate := settings.cash_rate:
        earns = f"the rate in the column {rate}" if isinstance(rate, str) else f"{rate:g}% a year"
        sentences.append(f"Cash earns {earns}, and Sharpe ratios count only what is above it. There is no tax.")
    else:
        sentences.append("Cash earns nothing, and there is no tax.")
    return " ".join(sentences)


def paid_bps(book: Book) -> float | None:
    """The costs of all trades over their value, in basis points. None if nothing was traded."""
    if not (value := book.turned_over().sum()):
        return None
    return float((book.charges.of(book.traded).sum() + book.exits["cost"].sum()) / value * BASIS_POINTS)


def _rule(settings: BacktestSettings) -> str:
    if settings.strategy == "custom":
        return f"It holds the weights that the function {settings.loaded_optimiser.name} gives for the probabilities."
    threshold = "the share of ups in its training data" if settings.threshold is None else f"{settings.threshold:g}"
    picks = f"{100 * settings.top_k:g}% of symbols" if settings.top_k < 1 else _counted(settings.top_k, "symbol")
    return {
        "long_flat": f"It holds a part of each symbol whose probability is above {threshold}, and cash otherwise.",
        "long_short": f"It is long more than {settings.band:g} above {threshold}, short as far below, else in cash.",
        "top_bottom": f"It buys the {picks} with the highest probability, and shorts as many with the lowest.",
        "long_top": f"It buys the {picks} with the highest probability, and shorts none.",
        "sized": f"It is long above {threshold} and short below, in proportion to the distance.",
        "rank": "It ranks the symbols by probability, buys the upper half and shorts the lower, most at the ends.",
    }[settings.strategy]


def _symbol_count(mean: float) -> str:
    return _counted(round(mean, 1 if mean < 10 else 0), "symbol")


def _counted(number: float, noun: str) -> str:
    return f"{number:,g} {noun}{'s' * (number != 1)}"


def book_notes(book: Book) -> list[str]:
    """Notes on what affected the trades: listings, gaps, missing bars, the participation cap and ruin."""
    grid = book.grid
    by_symbol = {
        "Listed late, and not traded before the first bar": grid.not_yet_listed,
        "Bars end early. A position became cash at the last close, plus any `delisting_return`": grid.delisted[-1:],
        "A long gap of over a year counts as a delisting at the last close, and a new listing": grid.after_gap,
        "A long gap of up to a year counts as a halt. Positions were held through it": grid.after_halt,
        "Some bars were locked at a price limit. Purchases waited at limit up, and sales at limit down": grid.locked,
        "Some bars had no volume. Nothing filled on them, and orders waited": grid.has_bar & ~grid.tradable,
        "No bar on some dates when other symbols have one. Positions kept their last price and orders waited": (
            grid.listed & ~grid.has_bar
        ),
        "Bars were dropped as faulty. Positions were carried over each break with no gain or loss": grid.after_drop,
        "Some orders filled at the close, because the open was missing, stale or an index's": (
            (book.traded != 0) & ~grid.at_open
        ),
    }
    notes = [f"{text}: {grid.names(where)}." for text, where in by_symbol.items() if where.any()]
    if book.charges.capital and book.charges.max_traded is not None:
        most, lot = book.charges.max_traded, book.charges.lot_value
        most = most if lot is None else whole_lots(most, lot)
        capped = (book.traded != 0) & np.isclose(np.abs(book.traded) * book.charges.capital, most)
        if capped.any():
            share = capped.sum() / np.count_nonzero(book.traded)
            notes.append(
                f"{capped.sum():,} trades ({share:.1%}) met the participation cap, and the rest of each waited for "
                f"later bars: {grid.names(capped)}."
            )
    if not book.traded.any():
        notes.append("Nothing was traded, so equity stayed in cash.")
    if book.ruined_on is not None:
        notes.append(f"All equity was lost on {book.ruined_on:%Y-%m-%d}. It stays at 0, and nothing trades after that.")
    return notes


def delisting_notes(book: Book, rerun: Callable[[float], Book]) -> list[str]:
    """What the result would be had delistings cost `HARSH_DELISTING`. `rerun` trades again at a delisting return."""
    delisted = book.delistings()
    if np.allclose(book.grid.overnight[delisted], 1 + HARSH_DELISTING):
        return []
    own, harsh = book.equity[-1], rerun(HARSH_DELISTING).equity[-1]
    return [
        f"{_counted(int(delisted.sum()), 'position')} ended in a delisting. At a delisting return of "
        f"{HARSH_DELISTING:.0%}, the total return would be {harsh - 1:+,.1%} in place of {own - 1:+,.1%}."
    ]


def fills_used(book: Book) -> str:
    """Where the trades filled, or would have filled if there were none."""
    if book.grid.same_close:
        return SAME_CLOSE
    at_open = book.grid.at_open[book.traded != 0 if book.traded.any() else book.grid.has_bar]
    return "next open" if at_open.all() else "next open or close" if at_open.any() else "next close"
