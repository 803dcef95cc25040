"""A strategy followed live: the account that its forecasts have built, and the orders that bring holdings to it."""

from collections.abc import Mapping
from dataclasses import dataclass

import numpy as np
import pandas as pd

from nextbar.backtest.book import Book
from nextbar.backtest.grid import latest_row
from nextbar.backtest.market import Market
from nextbar.backtest.order_plan import OrderPlan, plan
from nextbar.backtest.signals import lay_signals
from nextbar.errors import some
from nextbar.study.trading import BacktestSettings

# Between rebalances, a holding this close to its target has only drifted, and is left alone.
DRIFT = 0.25
ORDER_COLUMNS = ["symbol", "side", "shares", "price", "weight", "held", "target"]


@dataclass(frozen=True, eq=False)
class PaperAccount:
    """The backtest's own account, fed with live forecasts from their first date to the last bar."""

    market: Market
    trial: OrderPlan
    book: Book


@dataclass(frozen=True, eq=False)
class OrderList:
    """`orders` has the `ORDER_COLUMNS`, sales first. `shares` is positive, and `price` is the last unadjusted close.

    `weight` is the share of the capital wanted after the order, and `target` is that in whole shares.
    """

    date: pd.Timestamp  # the close at which they are decided
    orders: pd.DataFrame
    notes: tuple[str, ...]


def follow(market: Market, forecasts: pd.DataFrame, settings: BacktestSettings, horizon: int) -> PaperAccount:
    trial = plan(market, lay_signals(market, forecasts), settings, horizon, live=True)
    return PaperAccount(market, trial, trial.run())


def wanted_weights(account: PaperAccount) -> tuple[np.ndarray, np.ndarray]:
    """By symbol: its share of the account once the waiting orders fill at the last close, and whether one waits."""
    trial, book = account.trial, account.book
    decided_on = latest_row(~np.isnan(trial.decided))[-1]
    waits = (decided_on >= np.maximum(latest_row(trial.market.tradable)[-1], 0)) & ~trial.market.delisted[-1]
    decided = trial.decided[decided_on, np.arange(len(waits))]
    standing = (book.held[-1] + book.unfilled - waits * book.oldest_tranche) / (book.equity[-1] or np.inf)
    weights = (standing + np.where(waits, decided, 0) / trial.orders.tranches) * trial.listed[-1]
    return weights.round(12) + 0.0, waits


def orders_for(account: PaperAccount, capital: float, holdings: Mapping[str, float]) -> OrderList:
    """Targets follow from the forecasts and `capital` alone, so holdings that came of these orders get no more."""
    market, symbols = account.market, account.market.grid.symbols
    weight, waits = wanted_weights(account)
    price = market.unadjusted_close[-1]
    held = np.array([holdings.get(symbol, 0.0) for symbol in symbols])
    # Towards zero, so that the positions never need more than the capital.
    target = np.trunc((weight * capital / price).round(6)) + 0.0
    drifted = ~waits & (np.abs(target - held) <= DRIFT * np.abs(target))
    change = np.where(drifted, 0, np.trunc((target - held).round(6)))

    columns = symbols, np.where(change > 0, "buy", "sell"), np.abs(change).astype(int), price, weight, held, target
    orders = pd.DataFrame(dict(zip(ORDER_COLUMNS, columns, strict=True))).astype({"target": int})[change != 0]
    usual = market.usual_value_traded[-1]
    participation = account.trial.settings.participation
    by_symbol = {
        "The capital does not stretch to one share of": (weight != 0) & (target == 0),
        "Orders are in whole shares, so a fraction of a share is left in": held != np.trunc(held),
        "No bar on the forecast's date, so the price is an older close for": (change != 0) & ~market.grid.has_bar[-1],
        f"The order is over {100 * participation:g}% of a bar's usual volume for": (
            np.abs(change) * price > participation * usual
        ),
    }
    notes = [f"{text} {some(symbols[where])}." for text, where in by_symbol.items() if where.any()]
    if outside := [symbol for symbol, shares in holdings.items() if shares and symbol not in symbols]:
        notes.append(f"Held, but outside the study, so left alone and not counted in the capital: {some(outside, 20)}.")
    return OrderList(
        date=market.grid.dates[-1],
        orders=orders.sort_values("side", ascending=False, kind="stable", ignore_index=True),
        notes=(*notes, *_pace_notes(account)),
    )


def _pace_notes(account: PaperAccount) -> list[str]:
    trial, notes = account.trial, []
    settings, tranches = trial.settings, trial.orders.tranches
    # A rebalance orders every symbol. Otherwise only those that have left the universe get an order.
    decisions = (~np.isnan(trial.decided) & trial.listed).any(axis=1)
    if settings.rebalance != "daily" and not decisions[-1]:
        notes.append(
            f"No {settings.rebalance} rebalance is due. A holding within {DRIFT:.0%} of its target is left alone, "
            f"and the others are brought to the book of {trial.market.dates[decisions][-1]:%F}."
        )
    if decisions.sum() < tranches:
        notes.append(f"The book builds in {tranches} tranches, and has {decisions.sum()} of them so far.")
    if (bars := len(decisions)) < 2 * settings.smoothing:
        notes.append(
            f"Smoothing has {bars} of the {2 * settings.smoothing:.0f} or so bars of forecasts that it needs "
            "to settle, so the first orders turn over more than the backtest's."
        )
    return notes
