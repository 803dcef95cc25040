"""Backtests of out-of-sample predictions. A single backtest is a sweep of one."""

from collections.abc import Mapping
from dataclasses import asdict, replace

import numpy as np
import pandas as pd

from nextbar.backtest import performance
from nextbar.backtest.account import Book, Costs
from nextbar.backtest.attribution import attribute
from nextbar.backtest.description import (
    book_notes,
    delisting_notes,
    describe_costs,
    describe_strategy,
    fills_used,
    paid_bps,
)
from nextbar.backtest.factor_returns import FactorReturns, read_factor_returns, regress_on_factors
from nextbar.backtest.market import Market, lay_signals
from nextbar.backtest.neutral import neutral_to
from nextbar.backtest.order_plan import OrderPlan, hold, plan_orders
from nextbar.backtest.performance import overfitting_probability, sharpe_intervals
from nextbar.backtest.results import Backtest, BookShape, Hindsight, Sweep
from nextbar.backtest.sectors import by_sector
from nextbar.data.market import MarketData
from nextbar.data.prices import symbols_of
from nextbar.errors import InputError, some
from nextbar.features.feature_set import FeatureSet
from nextbar.features.survivorship import Survivors
from nextbar.study.trading import CASH, HOLD, BacktestSettings, ignored_notes

BUY_AND_HOLD = "buy and hold"
NOTABLE_SHARE = 0.25  # of a neutral book's return that may come from the market before a note says so
CAPITAL_MULTIPLES = (0.01, 0.1, 1, 10, 100)


def sweep(
    data: MarketData | pd.DataFrame,
    trials: Mapping[str, tuple[pd.DataFrame, BacktestSettings]],
    *,
    horizon: int,
    seed: int = 0,
    styles: FeatureSet | None = None,
) -> Sweep:
    """Simulate each trial once, and analyse the one with the highest Sharpe ratio in full.

    `data` may be a frame of checked daily bars, sorted by symbol and date. `trials` maps a label to one model's
    out-of-sample predictions and the settings. Consecutive trials that share a frame lay it out only once.
    """
    if not trials:
        raise InputError("There is nothing to backtest. Give at least one model and strategy.")
    frames = {id(predictions): predictions for predictions, _ in trials.values()}.values()
    symbols = {symbol for frame in frames for symbol in frame["symbol"].unique()}
    market = Market(MarketData(data) if isinstance(data, pd.DataFrame) else data, symbols, styles=styles)
    factors = read_factor_returns(market.data, next(iter(trials.values()))[1])  # A sweep cannot vary this setting.
    if len(symbols) > 1:
        market.data.release_memory()
        _ = market.style_values  # The attribution needs them. Now, no book takes memory beside their inputs.

    table, returns, laid_out = [], {}, None
    best: tuple[tuple[float, float], str, OrderPlan, Book] | None = None
    for label, (predictions, settings) in trials.items():
        if predictions is not laid_out:
            laid_out, signals = predictions, lay_signals(market, predictions)
        market.data.release_memory()
        plan = plan_orders(market, signals, settings, horizon)
        book = plan.run()
        statistics = performance.measure(book, plan.periods_per_year)
        sharpe = performance.period_sharpe(book.excess_returns[1:])
        table.append({"trial": label, "settings": settings.key(), "period_sharpe": sharpe} | asdict(statistics))
        returns[label] = pd.Series(book.excess_returns[1:], index=plan.grid.dates[1:])
        merit = (-np.inf if statistics.sharpe is None else statistics.sharpe, statistics.total_return)
        if best is None or merit > best[0]:
            best = merit, label, plan, book

    del signals  # On a large market, the analysis needs this memory.
    market.data.release_memory()
    assert best is not None
    _, label, plan, book = best
    rows, by_date = pd.DataFrame(table).drop(columns=["alpha", "beta"]), pd.DataFrame(returns)
    ignored = ignored_notes([settings for _, settings in trials.values()])
    return Sweep(
        table=rows.astype(dict.fromkeys(rows.columns[2:], float)),
        best=label,
        backtest=analyse(market, plan, book, seed, ignored, factors),
        overfitting_probability=overfitting_probability(by_date),
        returns=by_date,
    )


def analyse(
    market: Market, plan: OrderPlan, book: Book, seed: int, setting_notes: list[str], factors: FactorReturns | None
) -> Backtest:
    """Compare one simulated trial with its benchmark, and build all its tables, intervals and notes."""
    periods, dates, holding = plan.periods_per_year, plan.grid.dates, plan.run_buy_and_hold()
    name, benchmark = _benchmark(market, plan, holding)
    # These two read every bar. They come before the tables of positions and trades, which are as large.
    attribution, hindsight = attribute(market, plan, book), _hindsight(market, plan, book, holding)
    market.data.release_memory()
    reference = holding if name == CASH else benchmark
    statistics, benchmark_statistics = (performance.measure(one, periods, reference) for one in (book, benchmark))
    sharpe_interval, gap_interval = sharpe_intervals(
        book.excess_returns[1:],
        benchmark.excess_returns[1:],
        periods_per_year=periods,
        horizon=plan.horizon,
        timeline=plan.grid.timeline,
        seed=seed,
    )
    if name == CASH:
        benchmark_statistics, gap_interval = replace(benchmark_statistics, sharpe=0.0), sharpe_interval
    break_even, benchmark_break_even = plan.break_even_costs(1.0, benchmark.equity[-1])
    sides = _sides(book)
    means = {name: float(sides[name][1:].mean()) for name in ("names_long", "names_short", "long", "short")}
    shape = BookShape(**means, tranches=plan.orders.tranches)
    if factors:
        loadings, notes = regress_on_factors(factors, book, plan.horizon, periods)
        attribution = replace(attribution, loadings=loadings, notes=(*attribution.notes, *notes))
    other_books = (plan.run_a_day_late, plan.run_without_costs)
    day_late, before_costs = (performance.measure(run(), periods, reference) for run in other_books)
    by_symbol = performance.by_symbol(book, holding, periods)
    market.data.release_memory()
    return Backtest(
        settings=plan.settings,
        horizon=plan.horizon,
        timeline=plan.grid.timeline,
        start=dates[1],
        end=dates[-1],
        periods_per_year=periods,
        fills=fills_used(book),
        strategy=statistics,
        benchmark_name=name,
        benchmark=benchmark_statistics,
        holding=performance.measure(holding, periods, reference),
        day_late=day_late,
        before_costs=before_costs,
        paid_bps=paid_bps(book),
        period_sharpe=performance.period_sharpe(book.excess_returns[1:]),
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
                "holding_equity": holding.equity,
                **sides,
                "cash_return": book.returns - book.excess_returns,
            }
        ),
        by_year=performance.by_year(book, benchmark, reference, periods),
        by_symbol=by_symbol,
        by_sector=by_sector(market, book, plan.listed),
        capacity=_capacity(plan, book),
        trades=book.trades(),
        positions=book.positions(),
        shape=shape,
        description=describe_strategy(
            plan.settings,
            shape,
            plan.grid.timeline,
            barriers=bool(len(book.exits)),
            styles=neutral_to(market, plan.settings).names,
        ),
        cost_description=describe_costs(plan.settings, book),
        notes=(
            *setting_notes,
            *book_notes(book),
            *delisting_notes(book, plan.run_with_delisting_return),
            *plan.notes,
            *market.data.return_notes(),
            *(_market_note(plan, book, holding, statistics.beta) if name == CASH else ()),
        ),
        attribution=attribution,
        hindsight=hindsight,
        is_simulated=market.data.is_simulated,
    )


def _benchmark(market: Market, plan: OrderPlan, holding: Book) -> tuple[str, Book]:
    """The benchmark's name and book. A symbol spelled exactly as typed comes first, since CASH is also a ticker."""
    wanted, dates = (
        CASH if plan.is_neutral and not plan.settings.benchmark else plan.settings.judged_against,
        plan.grid.dates,
    )
    bars = market.data.bars
    known = [] if wanted in (HOLD, CASH) else symbols_of(bars)
    if wanted not in known and wanted.lower() == HOLD:
        return BUY_AND_HOLD, holding
    if wanted not in known and wanted.lower() == CASH:
        return CASH, hold(plan.grid, np.zeros_like(plan.listed), plan.costs)
    symbol = wanted if wanted in known else wanted.upper()
    if symbol not in known:
        raise InputError(
            f"The benchmark {wanted!r} has no bars in this run. Choose hold, cash or one of its symbols "
            f"({some(known)}), or add {wanted} to the study and run it again."
        )

    # The symbol may trade on other days than the strategy: simulate on both calendars, then keep the strategy's dates.
    own_dates = bars.loc[bars["symbol"] == symbol, "date"]
    alone = Market(market.data, [symbol], market.grid.dates.union(pd.DatetimeIndex(own_dates).as_unit("ns")))
    first, last = alone.grid.dates.get_indexer(dates[[0, -1]])
    grid = alone.grid.between(first, last)
    if not grid.listed[1:].all():
        absent = grid.dates[1:][~grid.listed[1:, 0]]
        raise InputError(
            f"The benchmark {symbol} has no bars between {absent[0]:%F} and {absent[-1]:%F}, when the strategy trades. "
            "Set start or end to leave those dates out, or choose another benchmark."
        )
    book = hold(grid, np.ones_like(grid.listed), Costs(plan.settings.cost_bps, 0))
    rows = grid.dates.get_indexer(dates)
    traded = np.diff(book.traded.cumsum(axis=0)[rows], axis=0, prepend=0)
    cash_return = holding.cash_return
    return symbol, replace(book, equity=book.equity[rows], held=book.held[rows], traded=traded, cash_return=cash_return)


def _hindsight(market: Market, plan: OrderPlan, book: Book, holding: Book) -> Hindsight | None:
    """The weights at each close are regressed on the traits that survivorship favours, and that part is priced."""
    market.data.release_memory()
    grid, first = plan.grid, market.grid.dates.get_loc(plan.grid.dates[0])
    counted = (plan.listed & grid.has_bar)[:-1]
    if not (survivors := Survivors.of(market.data, market.latest_bars[first : first + len(counted)][counted])):
        return None
    sizes = counted.sum(axis=1)

    def weights(of: Book) -> np.ndarray:
        return of.held[:-1][counted] / np.repeat(np.where(of.equity > 0, of.equity, np.inf)[:-1], sizes)

    # Against holding, merely restoring equal weights is a bet on the laggards.
    net = 0 if plan.is_neutral else np.repeat(book.weights().sum(axis=1)[:-1], sizes) * weights(holding)
    bets = weights(book) - net
    del net
    earned = survivors.favoured_part(bets) * (grid.overnight[1:][counted] * grid.session[1:][counted] - 1)
    returns = pd.Series(np.bincount(np.repeat(np.arange(len(sizes)), sizes), earned, len(sizes)), grid.dates[1:])
    fair_benchmark = pd.Series(0.0 if plan.is_neutral else holding.excess_returns[1:], grid.dates[1:])
    return Hindsight(survivors.attrition.sentence, returns, fair_benchmark)


def _market_note(plan: OrderPlan, book: Book, holding: Book, beta: float | None) -> list[str]:
    """A note if a book that is judged against cash owes much of its return to its beta to the market."""
    earned, from_market = book.excess_returns.sum(), (beta or 0) * holding.excess_returns.sum()
    if earned <= 0 or from_market < NOTABLE_SHARE * earned:
        return []
    remedy = " neutral=beta takes that out." if plan.settings.is_neutral and plan.settings.neutral != "beta" else ""
    return [
        f"The book has a beta of {beta:.2f} to buy and hold, so the market gave it {min(from_market / earned, 1):.0%} "
        f"of what it earned over cash.{remedy}"
    ]


def _capacity(plan: OrderPlan, book: Book) -> pd.DataFrame:
    """The same strategy's performance with smaller and larger accounts. Empty without `capital`."""
    rows = []
    for multiple in CAPITAL_MULTIPLES if plan.settings.capital else ():
        capital = multiple * (plan.settings.capital or 0)
        sized = book if multiple == 1 else plan.run(capital=capital)
        rows.append({"capital": capital} | asdict(performance.measure(sized, plan.periods_per_year)))
    return pd.DataFrame(rows, columns=["capital", "sharpe", "cagr", "turnover", "exposure"], dtype=float)


def _curve(book: Book) -> dict[str, np.ndarray]:
    return {"equity": book.equity, "return": book.returns, "drawdown": performance.drawdown(book.equity)}


def _sides(book: Book) -> dict[str, np.ndarray]:
    net = book.weights().sum(axis=1)
    return {
        "long": (book.exposure + net) / 2,
        "short": (book.exposure - net) / 2,
        "net": net,
        "names_long": (book.held > 0).sum(axis=1),
        "names_short": (book.held < 0).sum(axis=1),
    }
