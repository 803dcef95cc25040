"""The simulated account. `trade` fills `Orders` date by date, charges `Costs`, and returns a `Book`."""

from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any, ClassVar

import numpy as np
import pandas as pd

from nextbar.backtest.grid import PriceGrid
from nextbar.backtest.lots import lot_sizes, trade_in_lots, whole_lots
from nextbar.backtest.market import Exits, Market, or_median
from nextbar.errors import InputError
from nextbar.study.timeline import elapsed_days
from nextbar.study.trading import BASIS_POINTS, ESTIMATE, BacktestSettings

# Restoring a weight that has not drifted leaves a difference this small, as a share of equity. It is not a trade.
_ROUNDING = 1e-13


@dataclass(frozen=True, eq=False)
class Costs:
    """What trades cost and cash earns. Arrays are dates × symbols, by fill date. Rates use only earlier closes."""

    cost_bps: float
    borrow_bps: float
    half_spread: np.ndarray | None = None
    cash_return: np.ndarray | None = None  # by date: the interest on cash of 1 since the date before
    capital: float | None = None  # the money that a starting equity of 1 stands for; None for no impact and no cap
    impact: np.ndarray | None = None  # the cost rate of price impact is this × √(money traded)
    max_traded: np.ndarray | None = None  # the participation cap, in money
    lot_value: np.ndarray | None = None  # the money that one lot costs at the fill price; read only with `capital`

    def between(self, first: int, last: int) -> "Costs":
        """The rows from `first` to `last`, both included."""
        dated: dict[str, Any] = {name: value for name, value in vars(self).items() if isinstance(value, np.ndarray)}
        return replace(self, **{name: value[first : last + 1] for name, value in dated.items()})

    def of(self, traded: np.ndarray, day: int | slice = slice(None)) -> np.ndarray:
        """|value traded| × (commission + half the spread + price impact), in units of the starting equity."""
        size = np.abs(traded)
        rate: float | np.ndarray = self.cost_bps / BASIS_POINTS
        if self.half_spread is not None:
            rate = rate + self.half_spread[day]
        if self.capital and self.impact is not None:
            rate = rate + self.impact[day] * np.sqrt(size * self.capital)
        return rate * size

    def limit(self, day: int) -> np.ndarray | None:
        """The most that can be traded, in units of the starting equity."""
        return self.max_traded[day] / self.capital if self.capital and self.max_traded is not None else None

    def lot(self, day: int) -> np.ndarray | None:
        """What one lot costs, in units of the starting equity. None if any fraction of a share can be traded."""
        return self.lot_value[day] / self.capital if self.capital and self.lot_value is not None else None


def costs_for(market: Market, settings: BacktestSettings) -> Costs:
    costs = Costs(settings.cost_bps, settings.borrow_bps)
    if settings.spread:
        spreads = or_median(_spreads(market, settings.spread), market.grid.has_bar)
        costs = replace(costs, half_spread=np.nan_to_num(_a_date_later(spreads)) / 2)
    if settings.cash_rate:
        yearly = _cash_rates(market, settings.cash_rate) / 100
        costs = replace(costs, cash_return=yearly * elapsed_days(market.grid.dates) / 365)
    if settings.capital:
        # The square-root law: the price moves by about volatility × √(value of the trade / usual value traded).
        impact = or_median(market.volatility, market.grid.has_bar) / np.sqrt(market.usual_value_traded)
        costs = replace(
            costs,
            capital=settings.capital,
            impact=settings.impact * np.nan_to_num(_a_date_later(impact)),
            max_traded=np.nan_to_num(settings.participation * market.value_traded, nan=np.inf),
        )
    if settings.capital and settings.lot:
        fill_price = market.close_as_traded * market.grid.fill_price / market.grid.close
        costs = replace(costs, lot_value=np.nan_to_num(lot_sizes(market, settings.lot) * fill_price, nan=1.0))
    return costs


def _spreads(market: Market, source: str) -> np.ndarray:
    if source == ESTIMATE:
        return market.estimated_spread
    spreads = market.numbers("spread", source)
    if not spreads.dropna().between(0, BASIS_POINTS).all():
        raise InputError(
            f"spread={source} runs from {spreads.min():g} to {spreads.max():g}. "
            f"A spread is the ask less the bid, in basis points of the price, from 0 to {BASIS_POINTS:,}."
        )
    return market.carried_forward(spreads.groupby(market.data.prices["series"]).ffill()) / BASIS_POINTS


def _cash_rates(market: Market, rate: float | str) -> float | np.ndarray:
    """The interest on cash, in percent a year. From a column: the last rate before each date, or 0 if none."""
    if not isinstance(rate, str):
        return rate
    by_date = market.numbers("cash_rate", rate).groupby(market.data.bars["date"]).median().ffill()
    return by_date.reindex(market.grid.dates).shift().fillna(0).to_numpy()


def _a_date_later(values: np.ndarray) -> np.ndarray:
    return np.vstack([np.full_like(values[:1], np.nan), values[:-1]])


@dataclass(frozen=True, eq=False)
class Book:
    """What an account held, traded and earned, in units of the starting equity. Arrays have a row a date."""

    EXIT: ClassVar = np.dtype([("row", int), ("column", int), ("price", float), ("value", float), ("cost", float)])

    grid: PriceGrid
    equity: np.ndarray  # at each close; 0 from ruin onwards
    held: np.ndarray  # the value of each position at each close
    traded: np.ndarray  # value bought at the bar's fill price, or sold if negative
    exits: np.ndarray  # one `EXIT` for each trade at a barrier's price
    charges: Costs
    borrow_rate: np.ndarray  # the fee on a short position of 1 held since the date before
    cash_return: np.ndarray  # the interest on cash of 1 held since the date before
    # By symbol, at the last close: the tranche that the next order replaces, and what is still to be bought.
    oldest_tranche: np.ndarray
    unfilled: np.ndarray
    is_waiting: np.ndarray  # by symbol: a price limit has stopped its latest order so far

    @property
    def ruined_on(self) -> pd.Timestamp | None:
        return None if self.equity[-1] > 0 else self.grid.dates[int(np.argmin(self.equity))]

    @cached_property
    def returns(self) -> np.ndarray:
        return self.per_prior_equity(np.diff(self.equity, prepend=1.0))

    @cached_property
    def excess_returns(self) -> np.ndarray:
        """Returns less the interest rate on cash."""
        return self.returns - np.concatenate([[0], self.cash_return[1:]])

    @cached_property
    def turnover(self) -> np.ndarray:
        return self.per_prior_equity(self.turned_over().sum(axis=1))

    def turned_over(self) -> np.ndarray:
        """Value bought plus value sold."""
        return self._with_exits(np.abs(self.traded), np.abs(self.exits["value"]))

    def trade_counts(self) -> np.ndarray:
        """The number of trades in each symbol."""
        return self._with_exits((self.traded != 0).astype(int), 1).sum(axis=0)

    @cached_property
    def exposure(self) -> np.ndarray:
        return np.abs(self.weights()).sum(axis=1)

    def weights(self) -> np.ndarray:
        return self.held / np.where(self.equity > 0, self.equity, np.inf)[:, None]

    def per_prior_equity(self, amounts: np.ndarray) -> np.ndarray:
        """Amounts by date as shares of the equity at the close before. They are 0 after ruin."""
        prior = np.concatenate([[1.0], self.equity[:-1]])
        return (amounts.T / np.where(prior > 0, prior, np.inf)).T

    def costs(self) -> np.ndarray:
        borrowing = -self.borrow_rate[:, None] * np.minimum(self._carried(), 0)
        return self._with_exits(self.charges.of(self.traded) + borrowing, self.exits["cost"])

    def profits(self) -> np.ndarray:
        """What each symbol added to equity on each date, after costs."""
        grid = self.grid
        from_carried = self._held_before() * (grid.overnight * np.where(grid.cashed_out, 1, grid.session) - 1)
        from_open = self.traded * grid.at_open * (grid.session - 1)
        profits = from_carried + from_open - self.costs()
        if len(self.exits):
            to_the_close = grid.close[self.exits["row"], self.exits["column"]] / self.exits["price"]
            profits = self._with_exits(profits, self.exits["value"] * (to_the_close - 1))
        if self.ruined_on is not None:
            # No more than the equity can be lost. The symbols that were down at the open or the close share it.
            day = int(np.argmin(self.equity))
            overnight = self._held_before()[day] * (grid.overnight[day] - 1)
            losses = np.minimum(np.minimum(profits[day], overnight), 0)
            profits[day] = -self.equity[day - 1] * losses / losses.sum()
        return profits

    def trades(self) -> pd.DataFrame:
        filled = self.traded != 0
        kinds = ["close", "open", *["barrier"] * bool(len(self.exits))]

        def table(
            at: tuple[np.ndarray, ...], kind: np.ndarray, price: np.ndarray, value: np.ndarray, cost: np.ndarray
        ) -> pd.DataFrame:
            fill = pd.Categorical.from_codes(kind.astype(np.int8), kinds)
            return self._rows(*at, fill=fill, price=price, shares=value / price, value=value, cost=cost)

        cost, grid = self.charges.of(self.traded)[filled], self.grid
        (row, column), at_open = np.nonzero(filled), grid.at_open[filled]
        if grid.same_close:
            row, at_open = row - at_open, np.zeros_like(at_open)
        trades = table((row, column), at_open, grid.fill_price[filled], self.traded[filled], cost)
        if not len(exits := self.exits):
            return trades
        kind = np.full(len(exits), kinds.index("barrier"))
        at_barriers = table((exits["row"], exits["column"]), kind, exits["price"], exits["value"], exits["cost"])
        return pd.concat([trades, at_barriers]).sort_values("date", kind="stable", ignore_index=True)

    def positions(self) -> pd.DataFrame:
        row, column = np.nonzero(self.held)
        value = self.held[row, column]
        return self._rows(row, column, weight=value / self.equity[row], value=value)

    def _rows(self, row: np.ndarray, column: np.ndarray, **values: object) -> pd.DataFrame:
        keys = {"date": self.grid.dates.take(row), "symbol": self.grid.symbols.take(column)}
        return pd.DataFrame(keys | values, copy=False)

    def _carried(self) -> np.ndarray:
        """The positions brought into each date."""
        return self._held_before() * ~self.grid.cashed_out

    def _held_before(self) -> np.ndarray:
        return np.vstack([np.zeros_like(self.held[:1]), self.held[:-1]])

    def delistings(self) -> np.ndarray:
        """Where a position was paid out because its listing had ended."""
        return (self._held_before() != 0) & self.grid.cashed_out

    def _with_exits(self, amounts: np.ndarray, for_each_exit: np.ndarray | int) -> np.ndarray:
        np.add.at(amounts, (self.exits["row"], self.exits["column"]), for_each_exit)
        return amounts


@dataclass(frozen=True, eq=False)
class Orders:
    """Target weights as dates × symbols, on the bars where they fill.

    A symbol's position is split into `tranches` parts. An order replaces the oldest part with 1/`tranches` of its
    target and leaves the others alone, so each part is held until that many more orders have filled.
    """

    targets: np.ndarray  # shares of equity; NaN is no order
    tranches: int = 1
    closing: np.ndarray | None = None  # the orders that also close every other tranche
    exits: Exits | None = None  # where each order's tranche is closed before its turn


# The loop runs once a bar, where `ndarray.sum` would spend more time in its Python wrapper than in adding.
_total = np.add.reduce


class _Account:
    """Cash and the value of each tranche, in units of the starting equity."""

    def __init__(self, grid: PriceGrid, orders: Orders, costs: Costs) -> None:
        self.grid, self.orders, self.costs = grid, orders, costs
        self.cash = 1.0
        self.symbols = len(grid.symbols)
        # The extra row, `behind`, is minus what the cap and lots left unfilled, so all rows sum to the holding.
        rows = np.zeros((orders.tranches + 1, self.symbols))
        self.tranches, self.behind = rows[:-1], rows[-1]
        self.values = rows if costs.capital else self.tranches
        self.cells, self.oldest = self.tranches.reshape(-1), np.arange(self.symbols)
        self.exit_row, self.exit_price = np.full((2, *self.tranches.shape), np.nan)
        self.exits: list[tuple[int, int, float, float, float]] = []
        self.unfinished = np.zeros(self.symbols, dtype=bool)  # the last order is still being worked
        # By symbol, the row of an order that a price limit has stopped, or -1.
        self.waiting, self.any_waiting = np.full(self.symbols, -1), False
        self.locked_days = set(np.flatnonzero(grid.locked.any(axis=1)))

    def worth(self) -> float:
        return self.cash + _total(self.values, None)

    def cash_out(self, day: int) -> None:
        symbols = self.grid.cashed_out[day]
        self.cash += (self.values[:, symbols] * self.grid.overnight[day, symbols]).sum()
        self.values[:, symbols], self.waiting[symbols] = 0, -1

    def past_the_limits(
        self, day: int, ordered: np.ndarray, tradable: np.ndarray, worth: float
    ) -> tuple[np.ndarray, Any]:
        """Which symbols' orders can fill now, and where each is in `orders`. The others wait, until replaced."""
        orders, rows = self.orders, np.where(ordered, day, self.waiting)
        due, at = tradable & (rows >= 0), (rows, np.arange(self.symbols))
        bought = orders.targets[at] * (worth / orders.tranches) - self.cells[self.oldest]
        if orders.closing is not None:
            bought = np.where(orders.closing[at], -self.tranches.sum(axis=0), bought)
        filled = due & (self.grid.can_fill(day, bought) | (np.abs(bought) < _ROUNDING * worth))
        self.waiting = np.where(filled, -1, rows)
        self.any_waiting = bool(self.waiting.max() >= 0)
        return filled, at

    def fill(self, day: int, ordered: np.ndarray, tradable: np.ndarray, worth: float) -> np.ndarray:
        """Fill the orders of one open or close, and return the value bought of each symbol (negative if sold)."""
        orders, oldest = self.orders, self.oldest
        has_limits = self.any_waiting or day in self.locked_days
        ordered, at = self.past_the_limits(day, ordered, tradable, worth) if has_limits else (ordered, day)
        before = self.cells[oldest]
        after = np.where(ordered, orders.targets[at] * (worth / orders.tranches), before)
        self.cells[oldest] = after
        bought = after - before
        if orders.closing is not None and (closing := ordered & orders.closing[at]).any():
            bought -= closing * self.tranches.sum(axis=0)
            self.tranches[:, closing] = 0
        if orders.exits:
            np.put(self.exit_row, oldest[ordered], orders.exits.row[at][ordered])
            np.put(self.exit_price, oldest[ordered], orders.exits.price[at][ordered])
        if (limit := self.costs.limit(day)) is not None:
            wanted = sought = bought - self.behind
            if (lot := self.costs.lot(day)) is not None:
                # What is short of a lot waits for the symbol's next order.
                held = self.tranches.sum(axis=0) - wanted
                sought, limit = trade_in_lots(wanted, held, lot) * (ordered | self.unfinished), whole_lots(limit, lot)
            bought = np.clip(sought, -limit, limit) * (tradable & self.grid.can_fill(day, sought))
            self.unfinished = np.where(tradable, bought != sought, self.unfinished)
            self.behind[:] = bought - wanted
        self.cash -= _total(bought) + _total(self.costs.of(bought, day))
        if orders.tranches > 1:
            self.oldest = (oldest + ordered * self.symbols) % self.cells.size
        return bought

    def leave_at_barriers(self, day: int, marks: np.ndarray) -> None:
        """Close the tranches whose exit is today. `marks` are the prices at which they are now valued."""
        leaving = (self.exit_row == day) & self.grid.tradable[day] & (self.tranches != 0)
        for tranche in np.flatnonzero(leaving.any(axis=1)):
            value = self.tranches[tranche] * leaving[tranche]
            never_filled = np.clip(-self.behind, np.minimum(value, 0), np.maximum(value, 0))
            if (lot := self.costs.lot(day)) is not None:
                lot = lot * marks / self.grid.fill_price[day]
                sale = trade_in_lots(never_filled - value, self.values.sum(axis=0), lot)
                never_filled = np.where(leaving[tranche], sale + value, 0)
            self.tranches[tranche] -= value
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
    # A date has two moments to trade. The open comes first, so its orders are sized without that date's closes.
    moments = [
        (
            growth,
            (growth != 1).any(axis=1).tolist(),
            ordered & now,
            grid.tradable & now,
            (working & now).any(axis=1).tolist(),
        )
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
            account.cash_out(day)
        worth = 1.0
        for growth, moves, fills, tradable, has_fills in moments:
            if marks_at_open is not None and growth is grid.session:
                account.leave_at_barriers(day, marks_at_open[day])
            is_due = has_fills[day] or account.any_waiting
            if moves[day]:
                account.values *= growth[day]
            elif not is_due:
                continue
            if (worth := account.worth()) <= 0:
                break
            if is_due:
                traded[day] += account.fill(day, fills[day], tradable[day], worth)
        account.cash += interest - fee
        if min(worth, closing_worth := account.worth()) <= 0:
            break
        equity[day] = closing_worth
        _total(account.values, 0, out=held[day])
    traded[np.abs(traded) < _ROUNDING * equity[:, None]] = 0
    if costs.capital:
        held[np.abs(held) < _ROUNDING * equity[:, None]] = 0
    return Book(
        grid=grid,
        equity=equity,
        held=held,
        traded=traded,
        exits=np.array(account.exits, dtype=Book.EXIT),
        charges=costs,
        borrow_rate=borrow_rate,
        cash_return=cash_return,
        oldest_tranche=account.cells[account.oldest],
        unfilled=-account.behind,
        is_waiting=account.waiting >= 0,
    )
