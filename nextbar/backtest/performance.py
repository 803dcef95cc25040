"""Performance statistics of a book, and how much of a Sharpe ratio could be luck."""

import math
from dataclasses import asdict
from itertools import combinations

import numpy as np
import pandas as pd
from scipy.special import ndtr, ndtri

from nextbar.backtest.account import Book
from nextbar.backtest.results import Interval, Statistics
from nextbar.study.timeline import DAY, Timeline

# Returns that vary less than this are constant but for rounding.
NO_VARIATION = 1e-12
_AFTER_FIRST_CLOSE = slice(1, None)
DRAWS = 2000  # of the bootstrap
MIN_BLOCKS = 10
CSCV_PARTS = 16  # the slices of dates in `overfitting_probability`
CSCV_MIN_PART = 5  # dates


def period_sharpe(returns: np.ndarray) -> float | None:
    """mean / standard deviation, not annualised (Sharpe, 1994). None after ruin, where it could be positive."""
    if len(returns) < 2 or returns.min() <= -1 or (deviation := returns.std(ddof=1)) < NO_VARIATION:
        return None
    return float(returns.mean() / deviation)


def drawdown(equity: np.ndarray) -> np.ndarray:
    """equity / highest equity so far - 1. The first peak is the starting equity, 1."""
    return equity / np.maximum(np.maximum.accumulate(equity), 1) - 1


def measure(
    book: Book, periods_per_year: int, benchmark: Book | None = None, rows: slice | np.ndarray = _AFTER_FIRST_CLOSE
) -> Statistics:
    """The statistics of a book over `rows`. With r its returns over cash, b the benchmark's, and P periods a year:

    Sharpe = √P × mean(r) / sd(r)                     (Sharpe, 1994)
    Sortino = √P × mean(r) / √mean(min(r, 0)²)        (Sortino and Price, 1994)
    alpha = (1 + mean(r - beta × b))^P - 1            (Jensen, 1968), with beta = cov(r, b) / var(b)
    CAGR = (last equity / first equity)^(P / periods) - 1
    """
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


def by_year(book: Book, benchmark: Book, reference: Book, periods_per_year: int) -> pd.DataFrame:
    """The statistics of each calendar year, beside the benchmark's. Alpha and beta are against `reference`."""
    years = book.grid.days.year.to_numpy()[1:]
    table = []
    for year in np.unique(years):
        rows = np.flatnonzero(years == year) + 1
        of_benchmark = asdict(measure(benchmark, periods_per_year, rows=rows))
        table.append(
            {"year": year, "days": book.grid.days[rows].nunique()}
            | asdict(measure(book, periods_per_year, reference, rows))
            | {f"benchmark_{name}": of_benchmark[name] for name in ("total_return", "sharpe", "max_drawdown")}
        )
    return pd.DataFrame(table, dtype=float).astype({"year": int, "days": int})


def by_symbol(book: Book, benchmark: Book, periods_per_year: int) -> pd.DataFrame:
    """Each symbol's part in the result. Its Sharpe ratio is that of what it added to returns on its own bars."""
    own_bars = book.grid.has_bar[1:].T
    # A symbol in a five-day market has fewer bars a year than a panel that also holds a seven-day one.
    bars_per_year = periods_per_year * own_bars.sum(axis=1) / np.maximum(book.grid.listed[1:].sum(axis=0), 1)

    def contributions(source: Book) -> tuple[np.ndarray, list[np.ndarray], np.ndarray]:
        profits = source.profits()
        returns = [added[own] for added, own in zip(source.per_prior_equity(profits)[1:].T, own_bars, strict=True)]
        return profits.sum(axis=0), returns, np.array(list(map(_yearly_sharpe, returns, bars_per_year)), dtype=float)

    profit, returns, sharpe = contributions(book)
    benchmark_profit, _, benchmark_sharpe = contributions(benchmark)
    return pd.DataFrame(
        {
            "symbol": book.grid.symbols,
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


def sharpe_intervals(
    returns: np.ndarray,
    benchmark: np.ndarray,
    *,
    periods_per_year: int,
    horizon: int,
    seed: int,
    timeline: Timeline = DAY,
) -> tuple[Interval | None, Interval | None]:
    """95% intervals for the yearly Sharpe ratio, and for that ratio minus the benchmark's.

    Percentiles of a circular block bootstrap (Politis and Romano, 1992) that draws the same dates for both series.
    """
    block = timeline.block_length(horizon)
    if len(returns) < MIN_BLOCKS * block or period_sharpe(returns) is None:
        return None, None

    # Slow to import, and it brings matplotlib.
    from arch.bootstrap import CircularBlockBootstrap

    def sharpe_and_gap(ours: np.ndarray, theirs: np.ndarray) -> np.ndarray:
        # A draw that holds only days in cash earned nothing.
        sharpe = period_sharpe(ours) or 0.0
        return np.array([sharpe, sharpe - (period_sharpe(theirs) or 0.0)])

    draws = CircularBlockBootstrap(block, returns, benchmark, seed=seed).apply(sharpe_and_gap, DRAWS)
    sharpe, gap = np.quantile(draws * np.sqrt(periods_per_year), [0.025, 0.975], axis=0).T.tolist()
    return Interval(*sharpe), None if period_sharpe(benchmark) is None else Interval(*gap)


def probabilistic_sharpe(sharpe: float, *, against: float, periods: int, skew: float, kurtosis: float) -> float:
    """The probability that the true Sharpe ratio is above `against` (Bailey and López de Prado, 2012).

    It is Φ((SR - against) × √(periods - 1) / √(1 - skew × SR + (kurtosis - 1) / 4 × SR²)).
    Sharpe ratios are per period, and kurtosis is raw: 3 for a normal distribution.
    """
    variance = max(1 - skew * sharpe + (kurtosis - 1) / 4 * sharpe**2, NO_VARIATION) / (periods - 1)
    return float(ndtr((sharpe - against) / np.sqrt(variance)))


def deflated_sharpe(
    sharpe: float, *, trials: int, trial_variance: float, periods: int, skew: float, kurtosis: float
) -> float:
    """`probabilistic_sharpe` against the expected best of N tries with no skill (Bailey and López de Prado, 2014).

    That best is √trial_variance × ((1 - g) × Φ⁻¹(1 - 1/N) + g × Φ⁻¹(1 - 1/(N e))), where g is Euler's constant.
    """
    expected_best = 0.0
    if trials > 1:
        expected_best = (1 - np.euler_gamma) * ndtri(1 - 1 / trials) + np.euler_gamma * ndtri(1 - 1 / (trials * math.e))
    against = expected_best * np.sqrt(trial_variance)
    return probabilistic_sharpe(sharpe, against=against, periods=periods, skew=skew, kurtosis=kurtosis)


def overfitting_probability(returns: pd.DataFrame) -> float | None:
    """How often the best trial in one half of the dates is below the median in the other half.

    `returns` is dates × trials; only dates that every trial has are used. This is combinatorially symmetric
    cross-validation (Bailey, Borwein, López de Prado and Zhu, 2017). Landing on the median counts as half, so that
    trials with no skill score 0.5 whether their number is odd or even. None with under two trials that differ.
    """
    values = np.unique(returns.dropna().to_numpy(dtype=float), axis=1)
    if values.shape[1] < 2 or len(values) < CSCV_PARTS * CSCV_MIN_PART:
        return None
    parts = np.array_split(values, CSCV_PARTS)
    sizes = np.array([[len(part)] for part in parts])
    sums, squares = (np.array([(part**power).sum(axis=0) for part in parts]) for power in (1, 2))
    halves = np.array(list(combinations(range(CSCV_PARTS), CSCV_PARTS // 2)))
    chosen = (halves[:, :, None] == np.arange(CSCV_PARTS)).any(axis=1)

    def sharpes(among: np.ndarray) -> np.ndarray:
        mean = among @ sums / (among @ sizes)
        spread = np.sqrt(np.maximum(among @ squares / (among @ sizes) - mean**2, 0))
        return mean / np.where(spread < NO_VARIATION, np.inf, spread)

    later = sharpes(~chosen)
    winner = np.take_along_axis(later, sharpes(chosen).argmax(axis=1, keepdims=True), axis=1)
    beaten_on_balance = np.sign(later - winner).sum(axis=1)
    return float(np.mean((1 + np.sign(beaten_on_balance)) / 2))
