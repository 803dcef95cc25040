"""Backtests of out-of-sample predictions. A single backtest is a sweep of one."""

from collections.abc import Mapping
from dataclasses import asdict

import numpy as np
import pandas as pd

from nextbar.backtest import performance
from nextbar.backtest.analysis import analyse
from nextbar.backtest.book import Book
from nextbar.backtest.inference import overfitting_probability
from nextbar.backtest.market import Market
from nextbar.backtest.results import Backtest, Sweep
from nextbar.backtest.signals import lay_signals
from nextbar.backtest.trial import Trial, plan
from nextbar.data.market import MarketData
from nextbar.errors import InputError
from nextbar.output import spill
from nextbar.study.trading import BacktestSettings


def run_backtest(
    data: MarketData | pd.DataFrame,
    predictions: pd.DataFrame,
    settings: BacktestSettings,
    *,
    horizon: int,
    seed: int = 0,
) -> Backtest:
    return sweep(data, {settings.key(): (predictions, settings)}, horizon=horizon, seed=seed).backtest


def sweep(
    data: MarketData | pd.DataFrame,
    trials: Mapping[str, tuple[pd.DataFrame, BacktestSettings]],
    *,
    horizon: int,
    seed: int = 0,
) -> Sweep:
    """Simulate each trial once, and analyse the one with the highest Sharpe ratio in full.

    `data` may be just screened daily bars, sorted by symbol and date. A trial's predictions are one model's
    out-of-sample rows, as `lay_signals` takes them. Neighbouring trials that share a frame also share its layout.
    """
    if not trials:
        raise InputError("There is nothing to backtest. Give at least one model and strategy.")
    frames = {id(predictions): predictions for predictions, _ in trials.values()}.values()
    symbols = {symbol for frame in frames for symbol in frame["symbol"].unique()}
    market = Market(MarketData(data) if isinstance(data, pd.DataFrame) else data, symbols)

    table, returns, laid_out = [], {}, None
    best: tuple[tuple[float, float], str, Trial, Book] | None = None
    for label, (predictions, settings) in trials.items():
        if predictions is not laid_out:
            laid_out, signals = predictions, lay_signals(market, predictions)
        spill.release()
        trial = plan(market, signals, settings, horizon)
        book = trial.run()
        statistics = performance.measure(book, trial.periods_per_year)
        sharpe = performance.period_sharpe(book.excess_returns[1:])
        table.append({"trial": label, "settings": settings.key(), "period_sharpe": sharpe} | asdict(statistics))
        returns[label] = pd.Series(book.excess_returns[1:], index=trial.market.dates[1:])
        merit = (-np.inf if statistics.sharpe is None else statistics.sharpe, statistics.total_return)
        if best is None or merit > best[0]:
            best = merit, label, trial, book

    del signals  # On a large market, the analysis needs the room.
    spill.release()
    assert best is not None
    _, label, trial, book = best
    rows, by_date = pd.DataFrame(table).drop(columns=["alpha", "beta"]), pd.DataFrame(returns)
    return Sweep(
        table=rows.astype(dict.fromkeys(rows.columns[2:], float)),
        best=label,
        backtest=analyse(market, trial, book, seed),
        overfitting_probability=overfitting_probability(by_date),
        returns=by_date,
    )
