"""How much of a Sharpe ratio could be luck: bootstrap intervals, deflation and the chance of overfitting."""

import math
from itertools import combinations

import numpy as np
import pandas as pd
from scipy.special import ndtr, ndtri

from nextbar.backtest.performance import NO_VARIATION, period_sharpe
from nextbar.backtest.results import Interval
from nextbar.study.timeline import DAY, Timeline

DRAWS = 2000
MIN_BLOCKS = 10
CSCV_PARTS = 16
CSCV_MIN_PART = 5  # dates


def sharpe_intervals(
    returns: np.ndarray,
    benchmark: np.ndarray,
    *,
    periods_per_year: int,
    horizon: int,
    seed: int,
    timeline: Timeline = DAY,
) -> tuple[Interval | None, Interval | None]:
    """95% intervals for the yearly Sharpe ratio and for its gap to the benchmark's, from the same blocks of dates."""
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

    Sharpe ratios are per period, and kurtosis is raw: 3 for a normal distribution.
    """
    variance = max(1 - skew * sharpe + (kurtosis - 1) / 4 * sharpe**2, NO_VARIATION) / (periods - 1)
    return float(ndtr((sharpe - against) / np.sqrt(variance)))


def deflated_sharpe(
    sharpe: float, *, trials: int, trial_variance: float, periods: int, skew: float, kurtosis: float
) -> float:
    """The same, against the best that `trials` tries with no skill would show (Bailey and López de Prado, 2014)."""
    luckiest = 0.0
    if trials > 1:
        luckiest = (1 - np.euler_gamma) * ndtri(1 - 1 / trials) + np.euler_gamma * ndtri(1 - 1 / (trials * math.e))
    against = luckiest * np.sqrt(trial_variance)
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
