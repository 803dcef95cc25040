"""What an account held, traded and earned on each date."""

from dataclasses import dataclass
from functools import cached_property
from typing import ClassVar

import numpy as np
import pandas as pd

from nextbar.backtest.costs import Costs
from nextbar.backtest.grid import PriceGrid


@dataclass(frozen=True, eq=False)
class Book:
    """Arrays by date, or dates × symbols, in units of the starting equity."""

    EXIT: ClassVar = np.dtype([("row", int), ("column", int), ("price", float), ("value", float), ("cost", float)])

    market: PriceGrid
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

    @property
    def ruined_on(self) -> pd.Timestamp | None:
        return None if self.equity[-1] > 0 else self.market.dates[int(np.argmin(self.equity))]

    @cached_property
    def returns(self) -> np.ndarray:
        return self.per_prior_equity(np.diff(self.equity, prepend=1.0))

    @cached_property
    def excess_returns(self) -> np.ndarray:
        """Over what cash earned."""
        return self.returns - np.concatenate([[0], self.cash_return[1:]])

    @cached_property
    def turnover(self) -> np.ndarray:
        return self.per_prior_equity(self.turned_over().sum(axis=1))

    def turned_over(self) -> np.ndarray:
        """Value bought plus value sold."""
        return self._with_exits(np.abs(self.traded), np.abs(self.exits["value"]))

    def trade_counts(self) -> np.ndarray:
        """By symbol."""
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
        market = self.market
        from_carried = self._carried() * (market.overnight * market.session - 1)
        from_open = self.traded * market.at_open * (market.session - 1)
        profits = from_carried + from_open - self.costs()
        if len(self.exits):
            to_the_close = market.close[self.exits["row"], self.exits["column"]] / self.exits["price"]
            profits = self._with_exits(profits, self.exits["value"] * (to_the_close - 1))
        if self.ruined_on is not None:
            # No more than the equity can be lost. The symbols that were down at the open or the close share it.
            day = int(np.argmin(self.equity))
            overnight = self._carried()[day] * (market.overnight[day] - 1)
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

        cost, market = self.charges.of(self.traded)[filled], self.market
        trades = table(np.nonzero(filled), market.at_open[filled], market.fill_price[filled], self.traded[filled], cost)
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
        keys = {"date": self.market.dates.take(row), "symbol": self.market.symbols.take(column)}
        return pd.DataFrame(keys | values, copy=False)

    def _carried(self) -> np.ndarray:
        """The positions brought into each date."""
        return np.vstack([np.zeros_like(self.held[:1]), self.held[:-1]]) * ~self.market.cashed_out

    def _with_exits(self, amounts: np.ndarray, for_each_exit: np.ndarray | int) -> np.ndarray:
        np.add.at(amounts, (self.exits["row"], self.exits["column"]), for_each_exit)
        return amounts
