"""Regresses a backtest's returns on the user's own table of factor returns, such as Fama and French's."""

from dataclasses import dataclass
from pathlib import Path

import numpy as np
import pandas as pd
from scipy import stats

from nextbar.backtest.account import Book
from nextbar.data.files import column_key, read_side_table
from nextbar.data.market import MarketData
from nextbar.errors import InputError, counted, some
from nextbar.study.timeline import DAY, MONTH, TRADING_DAYS_A_YEAR, WEEK, Timeline, elapsed_days
from nextbar.study.trading import BacktestSettings

ALPHA = "alpha"
COLUMNS = ["factor", "loading", "low", "high", "statistic"]
FEWEST_PERIODS = 24  # beyond one for each factor
_RISK_FREE = ("rf", "riskfree", "riskfreerate")
# No factor's yearly volatility lies outside this range, and the same figures in the wrong units usually do.
_PLAUSIBLE_VOLATILITY = (0.005, 1.5)


def least_squares(y: np.ndarray, x: np.ndarray, lags: int) -> pd.DataFrame:
    """A row for each column of `x`: estimate, low and high (a 95% interval) and statistic (t). NaN with too few rows.

    The errors are Newey and West's (1987), since positions are held for several bars: n / (n − k) × (X'X)⁻¹ S (X'X)⁻¹,
    where S sums the autocovariances of x × residual up to `lags`, each weighted by 1 − lag / (lags + 1).
    """
    (n, k), inverse = x.shape, np.linalg.inv(x.T @ x)
    estimate = inverse @ x.T @ y
    table = pd.DataFrame({"estimate": estimate, "low": np.nan, "high": np.nan, "statistic": np.nan})
    if n < k + max(FEWEST_PERIODS, 2 * lags):
        return table
    scores = x * (y - x @ estimate)[:, None]
    spread = scores.T @ scores
    for lag in range(1, lags + 1):
        lagged = scores[lag:].T @ scores[:-lag]
        spread += (1 - lag / (lags + 1)) * (lagged + lagged.T)
    error = np.sqrt((inverse @ spread @ inverse).diagonal().clip(0) * n / (n - k))
    margin, statistic = error * stats.t.ppf(0.975, n - k), estimate / np.where(error > 0, error, np.nan)
    return table.assign(low=estimate - margin, high=estimate + margin, statistic=statistic)


@dataclass(frozen=True, eq=False)
class FactorReturns:
    name: str
    returns: pd.DataFrame  # dates × factors, as fractions
    risk_free: str | None  # the column that is the risk-free rate, and no factor
    timeline: Timeline  # of its rows
    notes: tuple[str, ...]


def read_factor_returns(data: MarketData, settings: BacktestSettings) -> FactorReturns | None:
    """The table of the study, or else the file, that `factor_returns` names. None without that setting."""
    if (source := settings.factor_returns) is None:
        return None
    notes: list[str] = []
    if table := next((one for one in data.tables if column_key(one.name) == column_key(source)), None):
        name, rows = table.name, table.rows
    elif Path(source).is_file():
        read = read_side_table(source)
        name, rows, notes = Path(source).name, read.rows, list(read.notes)
    else:
        choices = f" ({some(one.name for one in data.tables)})" if data.tables else ""
        raise InputError(f"factor_returns={source} is neither a file nor one of this run's tables{choices}. Name one.")
    if "date" not in rows or "symbol" in rows:
        raise InputError(f"{name} is no table of factor returns. Give it a row for each date, and a column a factor.")
    rows = rows.drop(columns="published", errors="ignore").drop_duplicates("date", keep="last").set_index("date")
    if len(text := rows.columns.difference(rows.select_dtypes("number").columns)):
        raise InputError(f"{name}: the column {text[0]} holds text, not returns. Correct its cells, or remove it.")
    returns = rows.sort_index().dropna(how="all") / (100 if settings.factor_units == "percent" else 1)
    risk_free = next((column for column in returns if column_key(column) in _RISK_FREE), None)
    if len(returns) < FEWEST_PERIODS or len(returns.columns) == bool(risk_free):
        raise InputError(f"{name} needs at least {FEWEST_PERIODS} dates, and a column of returns for each factor.")
    spacing = np.median(elapsed_days(returns.index)[1:])
    if spacing > 45:
        raise InputError(f"The rows of {name} are {spacing:.0f} days apart. Give daily, weekly or monthly returns.")
    timeline = DAY if spacing < 4 else WEEK if spacing < 15 else MONTH
    _refuse_wrong_units(name, returns, risk_free, timeline, str(settings.factor_units))
    return FactorReturns(name, returns, risk_free, timeline, tuple(notes))


def _refuse_wrong_units(name: str, returns: pd.DataFrame, risk_free: str | None, rows: Timeline, units: str) -> None:
    yearly = returns.drop(columns=risk_free or []).std() * np.sqrt(TRADING_DAYS_A_YEAR / rows.trading_days)
    other = "fractions" if units == "percent" else "percent"
    if not _PLAUSIBLE_VOLATILITY[0] < yearly.median() < _PLAUSIBLE_VOLATILITY[1]:
        raise InputError(
            f"Read as {units}, the factors of {name} have a yearly volatility of {yearly.median():.2%}. Check that "
            f"they are returns, and whether factor_units should be {other}. Cells such as 1.5% are read as fractions."
        )
    for column in returns.columns[((returns <= -0.99) | np.isinf(returns)).any()]:
        day = (returns[column].abs()).idxmax()
        raise InputError(
            f"{name}: {column} has a return of {returns[column][day]:.2%} on {day:%F}. If that marks a missing "
            "value, leave the cell empty."
        )


def regress_on_factors(factors: FactorReturns, book: Book, horizon: int, a_year: int) -> tuple[pd.DataFrame, list[str]]:
    """The book's loadings and, in the last row, its alpha a year; and notes. `a_year` counts the book's bars.

    Returns are compounded to the longer of the table's and the bars' periods, and matched by their own dates.
    """
    bars = book.grid.timeline
    period = max(factors.timeline, bars, key=lambda one: one.length)
    own = pd.DataFrame({"excess": book.excess_returns, "cash": book.cash_return}, book.grid.days).iloc[1:]
    net = pd.Series(book.per_prior_equity(np.roll(book.held.sum(axis=1), 1)), book.grid.days).iloc[1:]
    ours, theirs = _compounded(own, bars, period), _compounded(factors.returns, factors.timeline, period)
    shared = ours.index.intersection(theirs.dropna().index)
    names = [column for column in theirs if column != factors.risk_free]
    lags = period.block_length(-(-bars.sessions(horizon) * max(bars.length, DAY.length) // period.length))
    if len(shared) < (needed := len(names) + 1 + max(FEWEST_PERIODS, 2 * lags)):
        first, last = factors.returns.index[[0, -1]]
        raise InputError(
            f"{factors.name} runs from {first:%F} to {last:%F}, and covers {counted(len(shared), period.name)} of the "
            f"backtest. The regression needs {needed}. Give a longer table, or set factor_returns to none."
        )
    y, notes = ours["excess"][shared], list(factors.notes)
    if factors.risk_free:
        # Only the net position ties up money that could have earned the risk-free rate.
        invested = net.groupby(period.keys(net.index)).mean()[shared]
        y = y - invested * (theirs[factors.risk_free] - ours["cash"])[shared]
        notes.append(f"{factors.risk_free} in {factors.name} is taken as the risk-free rate, and not as a factor.")
    if len(shared) < len(ours):
        notes.append(f"{factors.name} covers {len(shared):,} of the backtest's {counted(len(ours), period.name)}.")
    x = np.column_stack([theirs.loc[shared, names], np.ones(len(shared))])
    if np.linalg.matrix_rank(x.T @ x, rtol=1e-12) <= len(names):
        raise InputError(f"A column of {factors.name} is constant, or a mix of the others. Remove it.")
    table = least_squares(y.to_numpy(), x, lags).rename(columns={"estimate": "loading"})
    periods = a_year if period == bars else period.periods_per_year(pd.DatetimeIndex(ours.index), 0, len(ours) - 1)
    table.loc[len(names), ["loading", "low", "high"]] *= periods
    return table.assign(factor=[*names, ALPHA])[COLUMNS], notes


def _compounded(returns: pd.DataFrame, rows: Timeline, period: Timeline) -> pd.DataFrame:
    """A row for each period, NaN where a return is missing. The first and last may be incomplete, and are left out."""
    grown = (1 + returns).groupby(period.keys(returns.index)).prod(skipna=False) - 1
    return grown if rows == period else grown.iloc[1:-1]
