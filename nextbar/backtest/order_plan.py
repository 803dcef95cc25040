"""One model's predictions under one set of settings, as orders over the traded dates."""

from dataclasses import dataclass, replace
from functools import cache

import numpy as np
import pandas as pd
from scipy.optimize import brentq

from nextbar.backtest.account import Book, Costs, Orders, costs_for, trade
from nextbar.backtest.grid import PriceGrid
from nextbar.backtest.lots import lot_notes
from nextbar.backtest.market import Exits, Market, Signals
from nextbar.backtest.neutral import neutral_to, symbols_needed
from nextbar.backtest.strategies import buy_and_hold, count_tranches, target_weights
from nextbar.errors import InputError
from nextbar.study.trading import BASIS_POINTS, MAX_COST_BPS, BacktestSettings, ignored_lot_notes

NEUTRAL_NET_SHARE = 0.1  # An optimiser's book counts as neutral if its net weight is under this share of its gross.
_BREAK_EVEN_PRECISION = 1e-3  # in basis points


@dataclass(frozen=True, eq=False)
class OrderPlan:
    """Orders and costs, ready to simulate. `grid` and the arrays start at the close before the first traded date."""

    settings: BacktestSettings
    horizon: int
    grid: PriceGrid
    decided: np.ndarray  # the target weights, by the close at which they were decided
    orders: Orders
    costs: Costs
    listed: np.ndarray  # what buy and hold owns
    periods_per_year: int
    notes: tuple[str, ...]
    sizing_notes: tuple[str, ...] = ()  # those of `notes` that live orders and the paper account give too

    @property
    def is_neutral(self) -> bool:
        """Whether the book is as much short as long: by its strategy's design or, for `custom`, by its weights."""
        if self.settings.strategy != "custom":
            return self.settings.is_neutral
        net, gross = np.abs(np.nansum(self.decided, axis=1)).sum(), np.nansum(np.abs(self.decided))
        return bool(net < NEUTRAL_NET_SHARE * gross)

    def run(self, **other_costs: float) -> Book:
        return trade(self.grid, self.orders, replace(self.costs, **other_costs))  # type: ignore[arg-type]

    def run_without_costs(self) -> Book:
        """Lots and the participation cap still apply."""
        free = replace(self.costs, cost_bps=0, borrow_bps=0, half_spread=None, impact=None)
        return trade(self.grid, self.orders, free)

    def run_a_day_late(self) -> Book:
        late = _at_next_bar(self.grid, self.orders)
        if late.exits:
            late = replace(late, exits=_exits_a_bar_later(self.grid, late.exits))
        return trade(self.grid, late, self.costs)

    def run_with_delisting_return(self, delisting_return: float) -> Book:
        return trade(self.grid.with_delisting_return(delisting_return), self.orders, self.costs)

    def run_buy_and_hold(self) -> Book:
        return hold(self.grid, self.listed, self.costs)

    def break_even_costs(self, *final_equities: float) -> list[float | None]:
        """For each final equity, the cost in basis points at which the strategy ends there."""

        free = self.run(cost_bps=0)
        # The log of the final equity is nearly a straight line in the cost, and turnover is its slope.
        slope = max(free.per_prior_equity(np.abs(free.traded).sum(axis=1)).sum() / BASIS_POINTS, 1e-12)
        free_equity = free.equity[-1]
        del free

        @cache
        def log_equity(cost_bps: float) -> float:
            equity = self.run(cost_bps=cost_bps).equity[-1] if cost_bps else free_equity
            return np.log(max(equity, np.finfo(float).tiny))

        def solve(target: float) -> float | None:
            def excess(cost_bps: float) -> float:
                """0 once it is within the precision, which ends the search: each step is a whole backtest."""
                gap = log_equity(cost_bps) - target
                return 0.0 if cost_bps and abs(gap) < _BREAK_EVEN_PRECISION * slope else gap

            if excess(0.0) <= 0:
                return None
            low, high = 0.0, min(excess(0.0) / slope, MAX_COST_BPS)
            while excess(high) > 0:
                if high == MAX_COST_BPS:
                    return None
                low, high = high, min(1.5 * high, MAX_COST_BPS)
            return float(brentq(excess, low, high, xtol=_BREAK_EVEN_PRECISION))

        return [solve(np.log(equity)) if equity > 0 else None for equity in final_equities]


def plan_orders(
    market: Market,
    signals: Signals,
    settings: BacktestSettings,
    horizon: int,
    *,
    live: bool = False,
    opens_on: pd.Timestamp | None = None,
) -> OrderPlan:
    """Turn predictions into orders. With `live`, the plan runs to the last bar, even if no order has filled yet.

    A live account trades from its first prediction, or from `opens_on`, in which case earlier ones only feed smoothing.
    """
    grid = market.grid
    prior_close, last = int(signals.predicted.any(axis=1).argmax()), len(grid.dates) - 1
    if not live:
        prior_close, last = _traded_rows(grid, signals, settings, horizon)
    elif opens_on is not None:
        prior_close = max(prior_close, min(int(grid.dates.searchsorted(opens_on)), last))
    rows, traded = slice(prior_close, last + 1), grid.between(prior_close, last)

    # A live account places no order on a date whose forecasts were never made.
    deciding = prior_close + np.flatnonzero(signals.predicted[rows].any(axis=1)) if live else rows
    tranches, sizing_notes = count_tranches(settings, horizon, grid.timeline), list(neutral_to(market, settings).notes)
    weights = target_weights(market, signals, settings, deciding, tranches, sizing_notes)
    exits = (
        _early_exits(grid, signals.exits, weights, horizon) if signals.exits and not settings.moves_whole_book else None
    )
    has_leavers = tranches > 1 and (signals.admitted[:-1] & ~signals.admitted[1:]).any()
    orders = _at_next_bar(grid, Orders(weights, tranches, ~signals.admitted if has_leavers else None, exits))
    return OrderPlan(
        settings=settings,
        horizon=horizon,
        grid=traded,
        decided=weights[rows],
        orders=Orders(
            orders.targets[rows],
            tranches,
            None if orders.closing is None else orders.closing[rows],
            orders.exits and Exits(orders.exits.row[rows] - prior_close, orders.exits.price[rows]),
        ),
        costs=costs_for(market, settings).between(prior_close, last),
        listed=(signals.admitted & ~grid.delisted)[rows],
        periods_per_year=grid.timeline.periods_per_year(grid.dates, prior_close, last),
        notes=(*_signal_notes(market, signals, settings, slice(prior_close, last)), *sizing_notes),
        sizing_notes=tuple(sizing_notes),
    )


def hold(grid: PriceGrid, listed: np.ndarray, costs: Costs) -> Book:
    """Buy and hold. It has no price impact or participation cap, since those would make it easier to beat."""
    return trade(grid, Orders(grid.at_next_bar(buy_and_hold(listed))), replace(costs, capital=None))


def _at_next_bar(grid: PriceGrid, orders: Orders) -> Orders:
    """Move each order, with its closing flag and its barrier exit, to the symbol's next tradable bar."""
    if orders.closing is None and orders.exits is None:
        return replace(orders, targets=grid.at_next_bar(orders.targets))
    origin = grid.at_next_bar(np.where(np.isnan(orders.targets), np.nan, np.arange(len(grid.dates))[:, None]))
    ordered, row = ~np.isnan(origin), np.nan_to_num(origin).astype(np.int32)

    def moved(values: np.ndarray) -> np.ndarray:
        return np.take_along_axis(values, row, axis=0)

    return Orders(
        np.where(ordered, moved(orders.targets), np.nan),
        orders.tranches,
        None if orders.closing is None else moved(orders.closing),
        orders.exits and Exits(moved(orders.exits.row), moved(orders.exits.price)),
    )


def _early_exits(grid: PriceGrid, exits: Exits, weights: np.ndarray, horizon: int) -> Exits:
    """The exits before the horizon's end. At the end, the next order closes the tranche and nets the two trades."""
    price = exits.price if exits.short_price is None else np.where(weights < 0, exits.short_price, exits.price)
    row = np.nan_to_num(exits.row).astype(np.int32)
    bar_number = grid.bars_so_far
    at_the_end = np.take_along_axis(bar_number, row, axis=0) > bar_number + horizon
    at_the_end &= np.isclose(price, np.take_along_axis(grid.fill_price, row, axis=0), rtol=1e-6, atol=0)
    return Exits(np.where(at_the_end | np.isnan(price), np.nan, exits.row), price)


def _exits_a_bar_later(grid: PriceGrid, exits: Exits) -> Exits:
    days = len(grid.dates)
    tradable_rows = np.where(grid.tradable & ~grid.locked, np.arange(days)[:, None], days)
    following = np.minimum.accumulate(np.vstack([tradable_rows[1:], tradable_rows[:1] * 0 + days])[::-1], axis=0)[::-1]
    row = np.take_along_axis(following, np.nan_to_num(exits.row).clip(0, days - 1).astype(np.int32), axis=0)
    price = np.take_along_axis(grid.fill_price, np.minimum(row, days - 1), axis=0)
    return Exits(np.where(np.isnan(exits.row), np.nan, row), price)


def _traded_rows(grid: PriceGrid, signals: Signals, settings: BacktestSettings, horizon: int) -> tuple[int, int]:
    """The row before the first traded date, and the row of the last."""
    dates = grid.dates
    prior_close = int(signals.predicted.any(axis=1).argmax())
    # A symbol's last prediction fills on its next bar, and is closed `horizon` bars after that.
    bar_number = grid.bars_so_far
    closing_bar = (bar_number * signals.predicted).max(axis=0) + 1 + horizon
    last = int(np.flatnonzero((grid.has_bar & signals.admitted & (bar_number <= closing_bar)).any(axis=1))[-1])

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


def _signal_notes(market: Market, signals: Signals, settings: BacktestSettings, rows: slice) -> tuple[str, ...]:
    grid, notes = market.grid, []
    predicted, has_bar, admitted = signals.predicted[rows], grid.has_bar[rows], signals.admitted[rows]

    if (waiting := has_bar & market.members[rows] & ~admitted).any():
        notes.append(f"Not held, even by the benchmark, until first predicted: {grid.names(waiting)}.")
    if (left := admitted[:-1] & ~market.members[rows][1:]).any():
        notes.append(f"Left the universe, which closes a position on the next bar: {grid.names(left)}.")
    # The bars after a symbol's last prediction only close its positions.
    more_to_come = np.logical_or.accumulate(signals.predicted[::-1], axis=0)[::-1][rows]
    if (skipped := has_bar & admitted & more_to_come & ~predicted).any():
        notes.append(f"{skipped.sum():,} bars have no prediction, and opened no position: {grid.names(skipped)}.")
    if settings.picks_top_k and settings.top_k >= 1:
        needed = settings.top_k * (2 if settings.is_neutral else 1)
        thin = (~np.isnan(signals.probability[rows])).sum(axis=1) < needed
        if days := (thin & predicted.any(axis=1)).sum():
            notes.append(f"{days:,} dates have fewer than {needed} symbols to rank, and hold less.")
    neutral = neutral_to(market, settings)
    if neutral.column:
        without = predicted & (market.categories(neutral.column)[rows] == 0)
        notes += [f"No {neutral.column}, so balanced among themselves: {grid.names(without)}."] * bool(without.any())
    if neutral.styles:
        needed = symbols_needed(neutral.styles)
        if days := (predicted.any(axis=1) & ((~np.isnan(signals.probability[rows])).sum(axis=1) < needed)).sum():
            notes.append(
                f"{days:,} dates have fewer than the {needed} symbols that neutral needs, and may hold nothing."
            )
    if settings.capital and (unknown := predicted & np.isnan(market.usual_value_traded[rows])).any():
        notes.append(f"No volume is reported, so there is no price impact or participation cap: {grid.names(unknown)}.")
    if settings.moves_whole_book and signals.exits:
        notes.append(f"{settings.strategy} follows each date's scores, and does not leave at the label's barriers.")
    notes += lot_notes(market, settings.lot, predicted, rows) if settings.capital else ignored_lot_notes(settings)
    return tuple(notes)
