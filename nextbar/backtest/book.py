"""The account: it fills orders date by date, charges costs and marks equity at each close."""

from dataclasses import dataclass
from functools import cached_property

import numpy as np
import pandas as pd

from nextbar.backtest.grid import PriceGrid
from nextbar.study.trading import BASIS_POINTS

# Restoring a weight that has not drifted leaves a difference this small, as a share of equity. It is not a trade.
_ROUNDING = 1e-13


@dataclass(frozen=True, eq=False)
class Book:
    """Arrays by date, or dates × symbols, in units of the starting equity."""

    market: PriceGrid
    equity: np.ndarray  # at each close; 0 from ruin onwards
    held: np.ndarray  # the value of each position at each close
    traded: np.ndarray  # value bought, or sold if negative
    cost_rate: float
    borrow_rate: np.ndarray  # the fee on a short position of 1 held since the date before

    @property
    def ruined_on(self) -> pd.Timestamp | None:
        return None if self.equity[-1] > 0 else self.market.dates[int(np.argmin(self.equity))]

    @cached_property
    def returns(self) -> np.ndarray:
        return self.per_prior_equity(np.diff(self.equity, prepend=1.0))

    @cached_property
    def turnover(self) -> np.ndarray:
        return self.per_prior_equity(np.abs(self.traded).sum(axis=1))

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
        return self.cost_rate * np.abs(self.traded) - self.borrow_rate[:, None] * np.minimum(self._carried(), 0)

    def profits(self) -> np.ndarray:
        """What each symbol added to equity on each date, after costs."""
        market = self.market
        from_carried = self._carried() * (market.overnight * market.session - 1)
        from_open = self.traded * market.at_open * (market.session - 1)
        profits = from_carried + from_open - self.costs()
        if self.ruined_on is not None:
            # No more than the equity can be lost. The symbols that were down at the open or the close share it.
            day = int(np.argmin(self.equity))
            overnight = self._carried()[day] * (market.overnight[day] - 1)
            losses = np.minimum(np.minimum(profits[day], overnight), 0)
            profits[day] = -self.equity[day - 1] * losses / losses.sum()
        return profits

    def trades(self) -> pd.DataFrame:
        row, column = np.nonzero(self.traded)
        value, price = self.traded[row, column], self.market.fill_price[row, column]
        fill = pd.Categorical.from_codes(self.market.at_open[row, column].astype(np.int8), ["close", "open"])
        return self._rows(
            row, column, fill=fill, price=price, shares=value / price, value=value, cost=self.cost_rate * np.abs(value)
        )

    def positions(self) -> pd.DataFrame:
        row, column = np.nonzero(self.held)
        value = self.held[row, column]
        return self._rows(row, column, weight=value / self.equity[row], value=value)

    def _rows(self, row: np.ndarray, column: np.ndarray, **values: object) -> pd.DataFrame:
        return pd.DataFrame({"date": self.market.dates[row], "symbol": self.market.symbols[column], **values})

    def _carried(self) -> np.ndarray:
        """The positions brought into each date."""
        return np.vstack([np.zeros_like(self.held[:1]), self.held[:-1]]) * ~self.market.delisted


def trade(market: PriceGrid, orders: np.ndarray, *, cost_bps: float, borrow_bps: float, tranches: int = 1) -> Book:
    """Fill `orders`: target shares of equity on the bars where they fill, NaN elsewhere. The first date is all cash.

    A symbol's position is split into `tranches`. Each order replaces the oldest with 1/`tranches` of its target and
    leaves the shares of the others alone, so a tranche earns the return of that many of the symbol's own bars.
    """
    days, symbols = orders.shape
    cost_rate = cost_bps / BASIS_POINTS
    elapsed_days = np.diff(market.dates, prepend=market.dates[:1]) / np.timedelta64(1, "D")
    borrow_rate = borrow_bps / BASIS_POINTS * elapsed_days / 365

    ordered = ~np.isnan(orders)
    # The open is sized before any close of that date is known.
    moments = [
        (growth, fills, set(np.flatnonzero(fills.any(axis=1))))
        for growth, fills in ((market.overnight, ordered & market.at_open), (market.session, ordered & ~market.at_open))
    ]
    delisting_days = set(np.nonzero(np.diff(market.delisted, axis=0, prepend=False))[0])

    equity, held, traded = np.zeros(days), np.zeros((days, symbols)), np.zeros((days, symbols))
    values = np.zeros((tranches, symbols))
    cells, oldest = values.reshape(-1), np.arange(symbols)
    cash = equity[0] = 1.0
    for day in range(1, days):
        if day in delisting_days:
            cash += values[:, market.delisted[day]].sum()
            values[:, market.delisted[day]] = 0
        fee = -borrow_rate[day] * np.minimum(held[day - 1], 0) @ ~market.delisted[day] if borrow_bps else 0.0
        for growth, fills, days_with_fills in moments:
            values *= growth[day]
            worth = cash + cells.sum()
            if worth <= 0:
                break
            if day in days_with_fills:
                before = cells[oldest]
                after = np.where(fills[day], orders[day] * (worth / tranches), before)
                cells[oldest] = after
                bought = after - before
                traded[day] += bought
                cash -= bought.sum() + cost_rate * np.abs(bought).sum()
                if tranches > 1:
                    oldest = (oldest + fills[day] * symbols) % cells.size
        cash -= fee
        worth = cash + cells.sum()
        if worth <= 0:
            break
        equity[day] = worth
        values.sum(axis=0, out=held[day])
    traded[np.abs(traded) < _ROUNDING * equity[:, None]] = 0
    return Book(market, equity, held, traded, cost_rate, borrow_rate)
