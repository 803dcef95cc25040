"""One model's predictions under one set of settings, as orders over the traded dates."""

from dataclasses import dataclass
from functools import cache

import numpy as np
import pandas as pd
from scipy.optimize import brentq

from nextbar.backtest.book import Book, trade
from nextbar.backtest.grid import PriceGrid
from nextbar.backtest.strategies import Signals, buy_and_hold, target_weights
from nextbar.errors import InputError, some
from nextbar.study.trading import MAX_COST_BPS, BacktestSettings


@dataclass(frozen=True, eq=False)
class Trial:
    """`market` and the arrays start at the close before the first traded date."""

    settings: BacktestSettings
    horizon: int
    market: PriceGrid
    orders: np.ndarray
    listed: np.ndarray
    periods_per_year: int
    notes: tuple[str, ...]

    def run(self, cost_bps: float | None = None) -> Book:
        return self._trade(self.orders, self.settings.cost_bps if cost_bps is None else cost_bps)

    def run_a_day_late(self) -> Book:
        return self._trade(self.market.at_next_bar(self.orders), self.settings.cost_bps)

    def run_benchmark(self) -> Book:
        orders = self.market.at_next_bar(buy_and_hold(self.listed))
        return trade(self.market, orders, cost_bps=self.settings.cost_bps, borrow_bps=0)

    def break_even_costs(self, *final_equities: float) -> list[float | None]:
        """For each final equity, the cost in basis points at which the strategy ends there."""

        @cache
        def log_equity(cost_bps: float) -> float:
            # Nearly a straight line in the cost, so the search takes few runs.
            return np.log(max(self.run(cost_bps).equity[-1], np.finfo(float).tiny))

        def solve(target: float) -> float | None:
            if log_equity(0.0) <= target or log_equity(1.0) >= log_equity(0.0):
                return None
            high = min(1.1 * (log_equity(0.0) - target) / (log_equity(0.0) - log_equity(1.0)), MAX_COST_BPS)
            while log_equity(high) > target:
                if high == MAX_COST_BPS:
                    return None
                high = min(2 * high, MAX_COST_BPS)
            return float(brentq(lambda cost_bps: log_equity(cost_bps) - target, 0.0, high, xtol=1e-3))

        return [solve(np.log(equity)) if equity > 0 else None for equity in final_equities]

    def _trade(self, orders: np.ndarray, cost_bps: float) -> Book:
        return trade(self.market, orders, cost_bps=cost_bps, borrow_bps=self.settings.borrow_bps, tranches=self.horizon)


def plan(market: PriceGrid, signals: Signals, settings: BacktestSettings, horizon: int) -> Trial:
    prior_close, last = _traded_rows(market, signals, settings, horizon)
    rows = slice(prior_close, last + 1)
    # Every bar places an order, if only for nothing: that is what closes the tranche opened `horizon` bars ago.
    orders = market.at_next_bar(np.where(market.has_bar, target_weights(signals, settings), np.nan))[rows]
    orders[0] = np.nan
    return Trial(
        settings=settings,
        horizon=horizon,
        market=market.between(prior_close, last),
        orders=orders,
        listed=signals.listed[rows],
        periods_per_year=market.periods_per_year(prior_close, last),
        notes=_signal_notes(market, signals, settings, slice(prior_close, last)),
    )


def _traded_rows(market: PriceGrid, signals: Signals, settings: BacktestSettings, horizon: int) -> tuple[int, int]:
    """The row before the first traded date, and the row of the last."""
    dates = market.dates
    prior_close = int(signals.predicted.any(axis=1).argmax())
    # A symbol's last prediction fills on its next bar, and is closed `horizon` bars after that.
    bar_number = market.has_bar.cumsum(axis=0)
    closing_bar = (bar_number * signals.predicted).max(axis=0) + 1 + horizon
    last = int(np.flatnonzero((market.has_bar & signals.listed & (bar_number <= closing_bar)).any(axis=1))[-1])

    period = f"the out-of-sample period, {dates[prior_close]:%Y-%m-%d} to {dates[last]:%Y-%m-%d}"
    for name, given in (("start", settings.start), ("end", settings.end)):
        if given and not dates[prior_close].date() <= given <= dates[last].date():
            raise InputError(f"{name} ({given}) is outside {period}. Choose a date inside it, or leave {name} out.")
    if settings.start:
        prior_close = max(prior_close, int(dates.searchsorted(pd.Timestamp(settings.start))) - 1)
    if settings.end:
        last = int(dates.searchsorted(pd.Timestamp(settings.end), side="right")) - 1
    if last <= prior_close:
        raise InputError(f"No order can fill on the chosen dates. Choose a longer stretch of {period}.")
    return prior_close, last


def _signal_notes(market: PriceGrid, signals: Signals, settings: BacktestSettings, rows: slice) -> tuple[str, ...]:
    notes = []
    predicted = signals.predicted[rows]
    waiting = (market.has_bar[rows] & ~signals.listed[rows]).any(axis=0)
    if waiting.any():
        notes.append(f"Not held, even by the benchmark, until first predicted: {some(market.symbols[waiting])}.")
    # The bars after a symbol's last prediction only close its positions.
    more_to_come = np.logical_or.accumulate(signals.predicted[::-1], axis=0)[::-1][rows]
    skipped = market.has_bar[rows] & signals.listed[rows] & more_to_come & ~predicted
    if skipped.any():
        symbols = some(market.symbols[skipped.any(axis=0)])
        notes.append(f"{skipped.sum():,} bars have no prediction, and opened no position: {symbols}.")
    if settings.strategy == "top_bottom":
        thin = (~np.isnan(signals.probability[rows])).sum(axis=1) < 2 * settings.top_k
        if days := (thin & predicted.any(axis=1)).sum():
            notes.append(f"{days:,} dates have fewer than {2 * settings.top_k} symbols to rank, and hold less.")
    return tuple(notes)
