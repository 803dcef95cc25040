"""The size of the whole book: a target for its volatility, a cap on its leverage, and the cash that it borrows."""

import numpy as np
import pandas as pd

from nextbar.backtest.grid import PriceGrid, latest_row
from nextbar.backtest.market import VOLATILITY_DAYS
from nextbar.study.trading import BacktestSettings

NOTABLE_BORROWING = 0.005  # of the equity


class PastReturns:
    """Close-to-close returns, handed out only up to a date."""

    def __init__(self, grid: PriceGrid, trading_days: int) -> None:
        self.grid, self.window = grid, grid.timeline.bars(trading_days, least=12)
        first_bars = grid.has_bar & (grid.bars_so_far == 1)
        self._listed_on = latest_row(first_bars | grid.after_gap)
        self._opens_session = ~grid.days.duplicated()  # With flat nights, nothing is held on these bars.

    def rows(self, last: int) -> slice:
        return slice(max(last + 1 - self.window, 1), last + 1)

    def up_to(self, last: int, columns: np.ndarray) -> np.ndarray:
        """A new array of the window that ends on row `last`: 0 on a date with no bar, and NaN before a listing."""
        grid, rows = self.grid, self.rows(last)
        growth = grid.overnight[rows, columns] * grid.session[rows, columns]
        is_listed = np.arange(rows.start, rows.stop)[:, None] > self._listed_on[last, columns]
        if not grid.timeline.overnight:
            growth = np.where(self._opens_session[rows, None], 1, growth)
        return np.where(is_listed, (growth - 1) * grid.has_bar[rows, columns], np.nan)


def scaled_book(
    weights: np.ndarray, grid: PriceGrid, due: np.ndarray, tranches: int, settings: BacktestSettings, notes: list[str]
) -> np.ndarray:
    """Multiply the weights of each `due` date by one factor, which meets the volatility target within the caps.

    The factor is the least of: target / the book's volatility, max_leverage / the sum of the absolute weights,
    and max_weight / the largest of them. With no target, the first of these is 1.
    """
    rows = np.flatnonzero(due)
    wanted, sizes = np.ones(len(rows)), np.abs(weights[rows])
    if settings.volatility_target:
        volatility = _book_volatility(weights[rows], grid, rows, tranches)
        if unknown := np.isnan(volatility).sum():
            notes.append(f"{unknown:,} decisions have too few earlier bars to measure volatility, and are not scaled.")
        wanted = np.nan_to_num(settings.volatility_target / np.maximum(volatility, 1e-12), nan=1.0)
    limits = {"max_leverage": settings.max_leverage / np.maximum(sizes.sum(axis=1), 1e-12)}
    if settings.max_weight:
        limits["max_weight"] = settings.max_weight / np.maximum(sizes.max(axis=1), 1e-12)
    factor = np.minimum.reduce([wanted, *limits.values()])

    aim = "its volatility target" if settings.volatility_target else "the optimiser's weights"
    for name, limit in limits.items():
        if capped := ((limit == factor) & (limit < wanted * (1 - 1e-6)) & sizes.any(axis=1)).sum():
            notes.append(
                f"{name}={getattr(settings, name):g} kept the book below {aim} at {capped:,} of {len(rows):,} "
                f"decisions. Raise {name} to hold more."
            )
    scaled = np.zeros(weights.shape)
    scaled[rows] = weights[rows] * factor[:, None]
    return scaled


def _book_volatility(decisions: np.ndarray, grid: PriceGrid, rows: np.ndarray, tranches: int) -> np.ndarray:
    """For each decision, the yearly volatility that the resulting book would have had over the last 63 days.

    That book is the mean of the last `tranches` decisions, which moves less than any one of them.
    """
    past, volatility = PastReturns(grid, VOLATILITY_DAYS), np.full(len(rows), np.nan)
    if grid.timeline.is_intraday:
        return _volatility_by_session(decisions, past, rows, tranches)
    for number, row in enumerate(rows):
        book = decisions[max(number + 1 - tranches, 0) : number + 1].mean(axis=0)
        held = np.flatnonzero(book)
        returns = past.up_to(row, held)
        if len(returns) >= min(past.window // 2, 20):
            # A new listing's few returns are stretched, so that its missing ones do not make it look calm.
            stretch = np.sqrt(len(returns) / np.maximum((~np.isnan(returns)).sum(axis=0), 1))
            periods = grid.timeline.periods_per_year(grid.dates, row, row)
            volatility[number] = np.std(np.nan_to_num(returns) @ (book[held] * stretch)) * np.sqrt(periods)
    return volatility


def _volatility_by_session(decisions: np.ndarray, past: PastReturns, rows: np.ndarray, tranches: int) -> np.ndarray:
    """`_book_volatility` for intraday bars. Their windows are long, so one covariance matrix serves a whole session."""
    grid, volatility = past.grid, np.full(len(rows), np.nan)
    books = pd.DataFrame(decisions).rolling(tranches, min_periods=1).mean().to_numpy()
    last_closes = grid.days.searchsorted(grid.days[rows]) - 1
    for own in pd.Series(rows).groupby(last_closes).indices.values():
        row = int(last_closes[own[0]])
        if row >= min(past.window // 2, 20):
            returns = past.up_to(row, np.arange(len(grid.symbols)))
            stretch = np.sqrt(len(returns) / np.maximum((~np.isnan(returns)).sum(axis=0), 1))
            covariance = np.atleast_2d(np.cov(np.nan_to_num(returns) * stretch, rowvar=False, ddof=0))
            variance = np.maximum((books[own] @ covariance * books[own]).sum(axis=1), 0)
            volatility[own] = np.sqrt(variance * grid.timeline.periods_per_year(grid.dates, row, row))
    return volatility


def borrowing_notes(decisions: np.ndarray, settings: BacktestSettings) -> list[str]:
    """A note on the cash that these decisions borrow, and on the interest that it is charged."""
    borrowed = np.maximum(decisions.sum(axis=1) - 1, 0)
    if borrowed.max(initial=0) < NOTABLE_BORROWING:
        return []
    interest = (
        "It pays cash_rate for that, and a broker charges more."
        if settings.cash_rate
        else "That cash is free here, because cash_rate is 0. Set cash_rate to charge interest on it."
    )
    return [
        f"The book borrows cash: {borrowed.mean():.0%} of the equity on average, and up to {borrowed.max():.0%}. "
        f"{interest} Each further 1% of interest would cost {borrowed.mean():.2f}% of the equity a year."
    ]
