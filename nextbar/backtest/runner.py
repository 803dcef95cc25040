"""Backtests of out-of-sample predictions. A single backtest is a sweep of one."""

from collections.abc import Mapping
from dataclasses import asdict

import numpy as np
import pandas as pd

from nextbar.backtest import performance
from nextbar.backtest.book import Book
from nextbar.backtest.grid import calendar, lay_out
from nextbar.backtest.inference import overfitting_probability, sharpe_intervals
from nextbar.backtest.notes import describe, fills_used
from nextbar.backtest.results import Backtest, Sweep
from nextbar.backtest.strategies import lay_signals
from nextbar.backtest.trial import Trial, plan
from nextbar.errors import InputError
from nextbar.study.trading import BacktestSettings


def run_backtest(
    bars: pd.DataFrame, predictions: pd.DataFrame, settings: BacktestSettings, *, horizon: int, seed: int = 0
) -> Backtest:
    return sweep(bars, {settings.key(): (predictions, settings)}, horizon=horizon, seed=seed).backtest


def sweep(
    bars: pd.DataFrame, trials: Mapping[str, tuple[pd.DataFrame, BacktestSettings]], *, horizon: int, seed: int = 0
) -> Sweep:
    """Simulate each trial once, and analyse the one with the highest Sharpe ratio in full.

    `bars` are screened bars, sorted by symbol and date. A trial's predictions are one model's out-of-sample rows:
    date, symbol, probability and up_rate. Neighbouring trials that share one frame of them also share its layout.
    """
    if not trials:
        raise InputError("There is nothing to backtest. Give at least one model and strategy.")
    frames = {id(predictions): predictions for predictions, _ in trials.values()}.values()
    bars = bars[bars["symbol"].isin({symbol for frame in frames for symbol in frame["symbol"].unique()})]
    if bars.empty:
        raise InputError("No symbol has both bars and out-of-sample predictions, so there is nothing to trade.")
    market = lay_out(bars, calendar(bars))

    table, returns, laid_out = [], {}, None
    best: tuple[tuple[float, float], str, Trial, Book] | None = None
    for label, (predictions, settings) in trials.items():
        if predictions is not laid_out:
            laid_out, signals = predictions, lay_signals(market, predictions)
        trial = plan(market, signals, settings, horizon)
        book = trial.run()
        statistics = performance.measure(book, trial.periods_per_year)
        sharpe = performance.period_sharpe(book.returns[1:])
        table.append({"trial": label, "settings": settings.key(), "period_sharpe": sharpe} | asdict(statistics))
        returns[label] = pd.Series(book.returns[1:], index=trial.market.dates[1:])
        merit = (-np.inf if statistics.sharpe is None else statistics.sharpe, statistics.total_return)
        if best is None or merit > best[0]:
            best = merit, label, trial, book

    assert best is not None
    _, label, trial, book = best
    rows = pd.DataFrame(table).drop(columns=["alpha", "beta"])
    return Sweep(
        table=rows.astype(dict.fromkeys(rows.columns[2:], float)),
        best=label,
        backtest=_analyse(trial, book, seed),
        overfitting_probability=overfitting_probability(pd.DataFrame(returns)),
    )


def _analyse(trial: Trial, book: Book, seed: int) -> Backtest:
    benchmark, periods, dates = trial.run_benchmark(), trial.periods_per_year, trial.market.dates
    sharpe_interval, gap_interval = sharpe_intervals(
        book.returns[1:], benchmark.returns[1:], periods_per_year=periods, horizon=trial.horizon, seed=seed
    )
    break_even, benchmark_break_even = trial.break_even_costs(1.0, benchmark.equity[-1])
    return Backtest(
        settings=trial.settings,
        horizon=trial.horizon,
        start=dates[1],
        end=dates[-1],
        periods_per_year=periods,
        fills=fills_used(book),
        strategy=performance.measure(book, periods, benchmark),
        benchmark=performance.measure(benchmark, periods, benchmark),
        day_late=performance.measure(trial.run_a_day_late(), periods, benchmark),
        period_sharpe=performance.period_sharpe(book.returns[1:]),
        sharpe_interval=sharpe_interval,
        gap_interval=gap_interval,
        break_even_bps=break_even,
        benchmark_break_even_bps=benchmark_break_even,
        ruined_on=book.ruined_on,
        equity=pd.DataFrame(
            {
                "date": dates,
                **_curve(book),
                "exposure": book.exposure,
                "turnover": book.turnover,
                **{f"benchmark_{name}": values for name, values in _curve(benchmark).items()},
            }
        ),
        positions=book.positions(),
        trades=book.trades(),
        by_year=performance.by_year(book, benchmark, periods),
        by_symbol=performance.by_symbol(book, benchmark, periods),
        notes=(*describe(book), *trial.notes),
    )


def _curve(book: Book) -> dict[str, np.ndarray]:
    return {"equity": book.equity, "return": book.returns, "drawdown": performance.drawdown(book.equity)}
