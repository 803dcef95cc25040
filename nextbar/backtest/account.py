"""The account: it fills orders date by date, charges costs and marks equity at each close."""

from dataclasses import dataclass

import numpy as np

from nextbar.backtest.book import Book
from nextbar.backtest.costs import Costs
from nextbar.backtest.grid import PriceGrid
from nextbar.backtest.signals import Exits
from nextbar.study.timeline import elapsed_days
from nextbar.study.trading import BASIS_POINTS

# Restoring a weight that has not drifted leaves a difference this small, as a share of equity. It is not a trade.
_ROUNDING = 1e-13


@dataclass(frozen=True, eq=False)
class Orders:
    """Arrays are dates × symbols, on the bars where the orders fill.

    A symbol's position is split into `tranches`. Each order replaces the oldest with 1/`tranches` of its target and
    leaves the shares of the others alone, so a tranche earns the return of that many of the symbol's own orders.
    """

    targets: np.ndarray  # shares of equity; NaN is no order
    tranches: int = 1
    closing: np.ndarray | None = None  # the orders that also close every other tranche
    exits: Exits | None = None  # where each order's tranche is closed before its turn


class _Account:
    """Cash and the value of each tranche, in units of the starting equity."""

    def __init__(self, grid: PriceGrid, orders: Orders, costs: Costs) -> None:
        self.grid, self.orders, self.costs = grid, orders, costs
        self.cash = 1.0
        self.symbols = len(grid.symbols)
        # One more row holds the opposite of what a participation cap has left unfilled, so rows add up to what is held.
        rows = np.zeros((orders.tranches + 1, self.symbols))
        self.tranches, self.behind = rows[:-1], rows[-1]
        self.values = rows if costs.capital else self.tranches
        self.cells, self.oldest = self.tranches.reshape(-1), np.arange(self.symbols)
        self.exit_row, self.exit_price = np.full((2, *self.tranches.shape), np.nan)
        self.exits: list[tuple[int, int, float, float, float]] = []

    def worth(self) -> float:
        return self.cash + self.values.sum()

    def cash_out(self, symbols: np.ndarray) -> None:
        self.cash += self.values[:, symbols].sum()
        self.values[:, symbols] = 0

    def fill(self, day: int, ordered: np.ndarray, tradable: np.ndarray, worth: float) -> np.ndarray:
        """Trade at one moment, and give the value bought of each symbol."""
        orders, oldest = self.orders, self.oldest
        before = self.cells[oldest]
        after = np.where(ordered, orders.targets[day] * (worth / orders.tranches), before)
        self.cells[oldest] = after
        bought = after - before
        if orders.closing is not None and (closing := ordered & orders.closing[day]).any():
            bought -= closing * self.tranches.sum(axis=0)
            self.tranches[:, closing] = 0
        if orders.exits:
            np.put(self.exit_row, oldest[ordered], orders.exits.row[day, ordered])
            np.put(self.exit_price, oldest[ordered], orders.exits.price[day, ordered])
        if (limit := self.costs.limit(day)) is not None:
            wanted = bought - self.behind
            bought = np.clip(wanted, -limit, limit) * tradable
            self.behind[:] = bought - wanted
        self.cash -= bought.sum() + self.costs.of(bought, day).sum()
        if orders.tranches > 1:
            self.oldest = (oldest + ordered * self.symbols) % self.cells.size
        return bought

    def leave_at_barriers(self, day: int, marks: np.ndarray) -> None:
        """Close the tranches whose exit is today. `marks` are the prices at which they are now valued."""
        leaving = (self.exit_row == day) & self.grid.tradable[day] & (self.tranches != 0)
        for tranche in np.flatnonzero(leaving.any(axis=1)):
            value = self.tranches[tranche] * leaving[tranche]
            self.tranches[tranche] -= value
            never_filled = np.clip(-self.behind, np.minimum(value, 0), np.maximum(value, 0))
            self.behind += never_filled
            price = self.exit_price[tranche]
            bought = np.where(leaving[tranche], (never_filled - value) * price / marks, 0)
            cost = self.costs.of(bought, day)
            self.cash -= bought.sum() + cost.sum()
            self.exits += [(day, int(one), price[one], bought[one], cost[one]) for one in np.flatnonzero(bought)]


def trade(grid: PriceGrid, orders: Orders, costs: Costs) -> Book:
    """Fill `orders`, beginning with all cash on the first date."""
    days, symbols = orders.targets.shape
    borrow_rate = costs.borrow_bps / BASIS_POINTS * elapsed_days(grid.dates) / 365
    cash_return = np.zeros(days) if costs.cash_return is None else costs.cash_return
    ordered = ~np.isnan(orders.targets)
    # Under a participation cap, what is left of an order is worked on every later bar.
    working = grid.tradable if costs.capital else ordered
    # The open is sized before any close of that date is known.
    moments = [
        (growth, ordered & now, grid.tradable & now, set(np.flatnonzero((working & now).any(axis=1))))
        for growth, now in ((grid.overnight, grid.at_open), (grid.session, ~grid.at_open))
    ]
    delisting_days = set(np.flatnonzero(grid.cashed_out.any(axis=1)))
    marks_at_open = grid.close / grid.session if orders.exits else None

    account = _Account(grid, orders, costs)
    equity, held, traded = np.zeros(days), np.zeros((days, symbols)), np.zeros((days, symbols))
    equity[0] = 1.0
    for day in range(1, days):
        interest = account.cash * cash_return[day]
        fee = -borrow_rate[day] * np.minimum(held[day - 1], 0) @ ~grid.cashed_out[day] if costs.borrow_bps else 0.0
        if day in delisting_days:
            account.cash_out(grid.cashed_out[day])
        for growth, fills, tradable, days_with_fills in moments:
            if marks_at_open is not None and growth is grid.session:
                account.leave_at_barriers(day, marks_at_open[day])
            account.values *= growth[day]
            worth = account.worth()
            if worth <= 0:
                break
            if day in days_with_fills:
                traded[day] += account.fill(day, fills[day], tradable[day], worth)
        account.cash += interest - fee
        if min(worth, closing_worth := account.worth()) <= 0:
            break
        equity[day] = closing_worth
        account.values.sum(axis=0, out=held[day])
    traded[np.abs(traded) < _ROUNDING * equity[:, None]] = 0
    if costs.capital:
        held[np.abs(held) < _ROUNDING * equity[:, None]] = 0
    return Book(
        market=grid,
        equity=equity,
        held=held,
        traded=traded,
        exits=np.array(account.exits, dtype=Book.EXIT),
        charges=costs,
        borrow_rate=borrow_rate,
        cash_return=cash_return,
        oldest_tranche=account.cells[account.oldest],
        unfilled=-account.behind,
    )
