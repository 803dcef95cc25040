"""What a backtest gives back.

Returns, weights and rates are fractions (0.05 is 5%), and money is in units of the starting equity. An undefined
figure is None in a field and NaN in a frame. No field is ever NaN or infinite.
"""

from dataclasses import dataclass

import pandas as pd

from nextbar.study.trading import BacktestSettings


@dataclass(frozen=True)
class Statistics:
    """The performance of one portfolio after costs, with a risk-free rate of zero."""

    total_return: float
    cagr: float | None
    volatility: float | None  # a year
    sharpe: float | None  # a year
    sortino: float | None  # a year
    max_drawdown: float  # from -1 to 0
    turnover: float  # value bought plus value sold in a year, as a multiple of equity
    exposure: float  # mean of long plus short value, as a share of equity
    hit_rate: float | None  # days that gained, as a share of those that gained or lost
    alpha: float | None  # a year, against the benchmark
    beta: float | None


@dataclass(frozen=True)
class Interval:
    """A 95% block-bootstrap interval."""

    low: float
    high: float


@dataclass(frozen=True, eq=False)
class Backtest:
    """One strategy beside equal-weight buy and hold. Every frame has a range index, ready for export.

    - `equity`: date, equity, return, drawdown, exposure, turnover, benchmark_equity, benchmark_return,
      benchmark_drawdown. The first row is the close before `start`, at 1.0.
    - `positions`: date, symbol, weight, value. One row for each position held at a close; shorts are negative.
    - `trades`: date, symbol, fill ("open" or "close"), price (adjusted), shares, value, cost. Sales are negative.
    - `by_year`: year, days, each field of `Statistics`, benchmark_total_return, benchmark_sharpe,
      benchmark_max_drawdown.
    - `by_symbol`: symbol, profit (after costs; sums to the total return), costs, trades, sharpe, turnover, exposure,
      hit_rate, benchmark_profit, benchmark_sharpe.
    """

    settings: BacktestSettings
    horizon: int
    start: pd.Timestamp  # the first traded date
    end: pd.Timestamp
    periods_per_year: int
    fills: str  # "next open", "next close" or "next open or close"
    strategy: Statistics
    benchmark: Statistics
    day_late: Statistics  # the strategy, had every order filled one bar later
    period_sharpe: float | None  # not annualised: what the deflated Sharpe ratio reads
    sharpe_interval: Interval | None
    gap_interval: Interval | None  # of the strategy's Sharpe ratio minus the benchmark's
    # The cost per side at which the strategy ends where it began, and at which it ends level with the benchmark.
    # None if there is no such cost: it never trades, or it falls short even when trading is free.
    break_even_bps: float | None
    benchmark_break_even_bps: float | None
    ruined_on: pd.Timestamp | None  # the date on which equity reached zero
    equity: pd.DataFrame
    positions: pd.DataFrame
    trades: pd.DataFrame
    by_year: pd.DataFrame
    by_symbol: pd.DataFrame
    notes: tuple[str, ...]


@dataclass(frozen=True, eq=False)
class Sweep:
    """Several trials, and the one with the highest Sharpe ratio in full.

    `table` has a row for each trial, in the order given: trial (its label), settings (their key), period_sharpe,
    total_return, cagr, volatility, sharpe, sortino, max_drawdown, turnover, exposure, hit_rate.
    """

    table: pd.DataFrame
    best: str  # a label
    backtest: Backtest
    overfitting_probability: float | None  # None for a single trial, or too few dates


@dataclass(frozen=True)
class ProfitVerdict:
    profitable: bool
    deflated_sharpe: float | None  # a probability
    trials: int
    sentence: str
