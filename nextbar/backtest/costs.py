"""What a trade costs, how much of it can fill, and what cash earns."""

from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from nextbar.backtest.market import Market, or_typical
from nextbar.errors import InputError
from nextbar.study.timeline import elapsed_days
from nextbar.study.trading import BASIS_POINTS, ESTIMATE, BacktestSettings


@dataclass(frozen=True, eq=False)
class Costs:
    """Arrays are dates × symbols, for a trade that fills on that date. Rates read only the closes before it."""

    cost_bps: float
    borrow_bps: float
    half_spread: np.ndarray | None = None
    cash_return: np.ndarray | None = None  # by date: the interest on cash of 1 since the date before
    capital: float | None = None  # the money that a starting equity of 1 stands for; None for no impact and no cap
    impact: np.ndarray | None = None  # times the root of the money traded, it is a share of that money
    most: np.ndarray | None = None  # the money that can be traded

    def between(self, first: int, last: int) -> "Costs":
        """The rows from `first` to `last`, both included."""
        dated: dict[str, Any] = {name: value for name, value in vars(self).items() if isinstance(value, np.ndarray)}
        return replace(self, **{name: value[first : last + 1] for name, value in dated.items()})

    def of(self, traded: np.ndarray, day: int | slice = slice(None)) -> np.ndarray:
        """The cost of trading these values, in units of the starting equity."""
        size = np.abs(traded)
        rate: float | np.ndarray = self.cost_bps / BASIS_POINTS
        if self.half_spread is not None:
            rate = rate + self.half_spread[day]
        if self.capital and self.impact is not None:
            rate = rate + self.impact[day] * np.sqrt(size * self.capital)
        return rate * size

    def limit(self, day: int) -> np.ndarray | None:
        """The most that can be traded, in units of the starting equity."""
        return self.most[day] / self.capital if self.capital and self.most is not None else None


def costs_for(market: Market, settings: BacktestSettings) -> Costs:
    costs = Costs(settings.cost_bps, settings.borrow_bps)
    if settings.spread:
        costs = replace(costs, half_spread=_known_before(market, _spreads(market, settings.spread)) / 2)
    if settings.cash_rate:
        yearly = _cash_rates(market, settings.cash_rate) / 100
        costs = replace(costs, cash_return=yearly * elapsed_days(market.grid.dates) / 365)
    if settings.capital:
        # The square-root law: the price moves by about volatility × √(value of the trade / usual value traded).
        impact = or_typical(market.volatility, market.grid.has_bar) / np.sqrt(market.usual_value_traded)
        costs = replace(
            costs,
            capital=settings.capital,
            impact=settings.impact * np.nan_to_num(_a_date_later(impact)),
            most=np.nan_to_num(settings.participation * market.value_traded, nan=np.inf),
        )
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
    return market.standing(spreads.groupby(market.data.prices["series"]).ffill()) / BASIS_POINTS


def _cash_rates(market: Market, rate: float | str) -> float | np.ndarray:
    """In percent a year. A column's rate is the last one known before the date, and 0 before its first."""
    if not isinstance(rate, str):
        return rate
    by_date = market.numbers("cash_rate", rate).groupby(market.data.bars["date"]).median().ffill()
    return by_date.reindex(market.grid.dates).shift().fillna(0).to_numpy()


def _known_before(market: Market, values: np.ndarray) -> np.ndarray:
    """The values of the close before. A symbol that has none takes that date's median, and then 0."""
    return np.nan_to_num(_a_date_later(or_typical(values, market.grid.has_bar)))


def _a_date_later(values: np.ndarray) -> np.ndarray:
    return np.vstack([np.full_like(values[:1], np.nan), values[:-1]])
