"""Performance statistics of a book: in all, by year and by symbol."""

import math
from dataclasses import asdict

import numpy as np
import pandas as pd

from nextbar.backtest.book import Book
from nextbar.backtest.results import Statistics

# Returns that vary less than this are constant but for rounding.
NO_VARIATION = 1e-12
_AFTER_FIRST_CLOSE = slice(1, None)


def period_sharpe(returns: np.ndarray) -> float | None:
    """Mean over standard deviation. None after ruin, when the mean can be positive though nothing is left."""
    if len(returns) < 2 or returns.min() <= -1 or returns.std() < NO_VARIATION:
        return None
    return float(returns.mean() / returns.std(ddof=1))


def drawdown(equity: np.ndarray) -> np.ndarray:
    """The fall from the highest equity so far, which starts at 1."""
    return equity / np.maximum(np.maximum.accumulate(equity), 1) - 1


def measure(
    book: Book, periods_per_year: int, benchmark: Book | None = None, rows: slice | np.ndarray = _AFTER_FIRST_CLOSE
) -> Statistics:
    """Sharpe, Sortino, alpha and beta read returns over what cash earned."""
    returns, excess = book.returns[rows], book.excess_returns[rows]
    growth = np.cumprod(1 + returns)
    has_spread = len(returns) > 1 and growth[-1] > 0
    downside = math.sqrt(np.mean(np.minimum(excess, 0) ** 2))
    root_year = math.sqrt(periods_per_year)

    alpha = beta = None
    if has_spread and benchmark is not None and benchmark.excess_returns[rows].std() >= NO_VARIATION:
        covariance = np.cov(excess, benchmark.excess_returns[rows])
        beta = float(covariance[0, 1] / covariance[1, 1])
        alpha = _compound(1 + np.mean(excess - beta * benchmark.excess_returns[rows]), periods_per_year)
    return Statistics(
        total_return=float(growth[-1] - 1),
        cagr=_compound(growth[-1], periods_per_year / len(returns)),
        volatility=float(returns.std(ddof=1) * root_year) if has_spread else None,
        sharpe=_yearly_sharpe(excess, periods_per_year) if has_spread else None,
        sortino=float(excess.mean() / downside * root_year) if has_spread and downside >= NO_VARIATION else None,
        max_drawdown=float(drawdown(growth).min()),
        turnover=float(book.turnover[rows].mean() * periods_per_year),
        exposure=float(book.exposure[rows].mean()),
        hit_rate=_hit_rate(returns),
        alpha=alpha,
        beta=beta,
    )


def by_year(book: Book, benchmark: Book, yardstick: Book, periods_per_year: int) -> pd.DataFrame:
    """Alpha and beta are against `yardstick`."""
    years = book.market.dates.year.to_numpy()[1:]
    table = []
    for year in np.unique(years):
        rows = np.flatnonzero(years == year) + 1
        held = asdict(measure(benchmark, periods_per_year, rows=rows))
        table.append(
            {"year": year, "days": len(rows)}
            | asdict(measure(book, periods_per_year, yardstick, rows))
            | {f"benchmark_{name}": held[name] for name in ("total_return", "sharpe", "max_drawdown")}
        )
    return pd.DataFrame(table, dtype=float).astype({"year": int, "days": int})


def by_symbol(book: Book, benchmark: Book, periods_per_year: int) -> pd.DataFrame:
    """Each symbol's part in the result. Its Sharpe ratio is that of what it added to returns on its own bars."""
    own_bars = book.market.has_bar[1:].T
    # A symbol in a five-day market has fewer bars a year than a panel that also holds a seven-day one.
    bars_per_year = periods_per_year * own_bars.sum(axis=1) / np.maximum(book.market.listed[1:].sum(axis=0), 1)

    def contributions(source: Book) -> tuple[np.ndarray, list[np.ndarray], np.ndarray]:
        profits = source.profits()
        returns = [added[own] for added, own in zip(source.per_prior_equity(profits)[1:].T, own_bars, strict=True)]
        return profits.sum(axis=0), returns, np.array(list(map(_yearly_sharpe, returns, bars_per_year)), dtype=float)

    profit, returns, sharpe = contributions(book)
    benchmark_profit, _, benchmark_sharpe = contributions(benchmark)
    return pd.DataFrame(
        {
            "symbol": book.market.symbols,
            "profit": profit,
            "costs": book.costs().sum(axis=0),
            "trades": book.trade_counts(),
            "sharpe": sharpe,
            "turnover": book.per_prior_equity(book.turned_over())[1:].mean(axis=0) * periods_per_year,
            "exposure": np.abs(book.weights())[1:].mean(axis=0),
            "hit_rate": np.array(list(map(_hit_rate, returns)), dtype=float),
            "benchmark_profit": benchmark_profit,
            "benchmark_sharpe": benchmark_sharpe,
        }
    )


def _yearly_sharpe(returns: np.ndarray, periods_per_year: float) -> float | None:
    sharpe = period_sharpe(returns)
    return None if sharpe is None else sharpe * math.sqrt(periods_per_year)


def _hit_rate(returns: np.ndarray) -> float | None:
    moved = returns[np.abs(returns) >= NO_VARIATION]
    return float(np.mean(moved > 0)) if len(moved) else None


def _compound(growth: float, times: float) -> float | None:
    try:
        return math.pow(growth, times) - 1 if growth >= 0 else None
    except OverflowError:
        return None
