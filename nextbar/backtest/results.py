"""What a backtest gives back.

Returns, weights and rates are fractions (0.05 is 5%), and money is in units of the starting equity. An undefined
figure is None in a field and NaN in a frame. No field is ever NaN or infinite.
"""

from dataclasses import dataclass

import pandas as pd

from nextbar.study.timeline import Timeline
from nextbar.study.trading import BacktestSettings

SAME_CLOSE = "close that they were decided on"


@dataclass(frozen=True)
class Statistics:
    """The performance of one portfolio after costs. The risk-free rate is what cash earns: by default, zero."""

    total_return: float
    cagr: float | None
    volatility: float | None  # annualised
    sharpe: float | None  # annualised
    sortino: float | None  # annualised
    max_drawdown: float  # from -1 to 0
    turnover: float  # value bought plus value sold in a year, as a multiple of equity
    exposure: float  # mean of long plus short value, as a share of equity
    hit_rate: float | None  # days that gained, as a share of those that gained or lost
    alpha: float | None  # annualised, against the benchmark; against buy and hold if the benchmark is cash
    beta: float | None


@dataclass(frozen=True)
class Interval:
    """A 95% block-bootstrap interval."""

    low: float
    high: float


@dataclass(frozen=True)
class BookShape:
    """The mean number and value of the positions held. With tranches, there are more than one date's picks."""

    names_long: float
    names_short: float
    long: float  # a share of equity
    short: float  # a share of equity, positive
    tranches: int


@dataclass(frozen=True, eq=False)
class Hindsight:
    """What a backtest on survivors owes to the hindsight with which they were picked. Series are by traded date."""

    finding: str  # why the symbols count as survivors
    favoured_returns: pd.Series  # of the part of the book that survivorship rewards
    # Over cash. Any long position in survivors is flattered, so a book that is not neutral must beat holding them all.
    fair_benchmark: pd.Series


@dataclass(frozen=True, eq=False)
class Attribution:
    """Where the return over cash came from. Returns are yearly means, and `low` and `high` are a 95% interval."""

    table: pd.DataFrame  # style, exposure, return, low, high, share; the market first and the rest last
    notes: tuple[str, ...]
    loadings: pd.DataFrame | None = None  # factor, loading, low, high, statistic; alpha last. Needs `factor_returns`

    @property
    def sentence(self) -> str:
        """Empty with too few dates for an interval."""
        whole, rest = self.table["return"].sum(), self.table.iloc[-1]
        if pd.isna(rest["low"]):
            return ""
        sources = "the market and known styles" if len(self.table) > 2 else "the market"
        luck = ", which luck could explain" if rest["low"] <= 0 <= rest["high"] else ""
        return (
            f"Of its mean return of {whole:z.1%} a year over cash, {rest['return']:z.1%} is left beyond {sources} "
            f"(95% interval {rest['low']:z.1%} to {rest['high']:z.1%}){luck}."
        )


@dataclass(frozen=True, eq=False)
class Backtest:
    """One strategy beside its benchmark. Every frame has a range index, ready for export.

    - `equity`: date, equity, return, drawdown, exposure, turnover, benchmark_equity, benchmark_return,
      benchmark_drawdown, holding_equity (of buy and hold), long, short (positive), net, names_long, names_short,
      cash_return. The first row is the close before `start`, at 1.0.
    - `positions`: date, symbol, weight, value. One row for each position held at a close; shorts are negative.
    - `trades`: date, symbol, fill ("open", "close" or "barrier"), price (adjusted), shares, value, cost. Sales are
      negative.
    - `by_year`: year, days, each field of `Statistics`, benchmark_total_return, benchmark_sharpe,
      benchmark_max_drawdown.
    - `by_symbol`: symbol, profit (after costs; sums to the total return, less interest), costs, trades, sharpe,
      turnover, exposure, hit_rate, and its part in buy and hold: benchmark_profit, benchmark_sharpe.
    - `by_sector`: sector, symbols (the most on one date), the mean weights long, short (positive) and net, and
      `sectors.by_sector`'s bet, on average and as last_bet. Empty if the data has no sectors.
    - `capacity`: capital, sharpe, cagr, turnover, exposure, for several sizes of account. Empty without `capital`.
    """

    settings: BacktestSettings
    horizon: int
    timeline: Timeline
    start: pd.Timestamp  # the first traded date
    end: pd.Timestamp
    periods_per_year: int
    fills: str  # "next open", "next close", "next open or close" or SAME_CLOSE
    strategy: Statistics
    benchmark_name: str  # "buy and hold", "cash" or a symbol
    benchmark: Statistics  # cash has a Sharpe ratio of 0
    holding: Statistics  # equal-weight buy and hold, whatever the benchmark
    day_late: Statistics  # the strategy, had every order filled one bar later
    before_costs: Statistics  # the strategy, had trading and borrowing been free
    paid_bps: float | None  # what trades paid on average, with spread and price impact. None if there were none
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
    by_sector: pd.DataFrame
    capacity: pd.DataFrame
    shape: BookShape
    description: str  # the strategy and its real book, in plain sentences
    cost_description: str
    notes: tuple[str, ...]
    attribution: Attribution
    hindsight: Hindsight | None = None  # None unless the symbols are survivors
    is_simulated: bool = False  # the prices are those of the simulated demo


@dataclass(frozen=True, eq=False)
class Sweep:
    """Several trials, and the one with the highest Sharpe ratio in full.

    `table` has a row for each trial, in the order given: trial (its label), settings (their key), period_sharpe,
    total_return, cagr, volatility, sharpe, sortino, max_drawdown, turnover, exposure, hit_rate.
    `returns` is dates × labels: each trial's return over cash, NaN on dates that it did not trade.
    """

    table: pd.DataFrame
    best: str  # a label
    backtest: Backtest
    overfitting_probability: float | None  # None for a single trial, or too few dates
    returns: pd.DataFrame


@dataclass(frozen=True)
class ProfitVerdict:
    """Whether a strategy beat its benchmark by more than luck explains, allowing for every try.

    Attributes:
        profitable: True if it made money, and beat its benchmark with a `p_value` below 0.025.
        deflated_sharpe: The probability that its true Sharpe ratio is above what the luckiest trial would show.
        trials: The number of distinct tries, including this one.
        sentence: The answer in words.
        p_value: How often luck alone gives the best of `trials` this lead. None if it cannot be judged.
        benchmark: "buy and hold", "cash" or a symbol.
        survivors_only: True if the symbols are survivors. `profitable` and `p_value` then allow for that.
        untraded: How many of the `trials` are models that were compared on these dates, but never traded.
    """

    profitable: bool
    deflated_sharpe: float | None
    trials: int
    sentence: str
    p_value: float | None = None
    benchmark: str = "buy and hold"
    survivors_only: bool = False
    untraded: int = 0
