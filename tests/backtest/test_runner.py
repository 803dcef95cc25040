import json
from dataclasses import asdict

import empyrical
import numpy as np
import pandas as pd
import pytest

from nextbar import InputError, simulate
from nextbar.backtest.runner import sweep
from nextbar.data.simulated import simulate_market
from nextbar.output.formats import records
from nextbar.study.trading import BacktestSettings
from nextbar.verdicts.profit import judge_profit
from tests.backtest.cases import bars_of, coin_flips, panel, predicted, random_bars, run_backtest

MARKET = simulate_market(symbols=4, days=600, edge="linear", strength=0.3)
BARS = MARKET.bars
PREDICTIONS = predicted(BARS, 0.5 + 0.1 * np.tanh(MARKET.signal))[BARS["date"] >= "2000-06-01"]


def backtest(predictions=PREDICTIONS, **settings):
    return run_backtest(BARS, predictions, BacktestSettings(**settings), horizon=1)


@pytest.fixture(scope="module")
def result():
    return backtest(PREDICTIONS.astype({"symbol": "category"}), strategy="long_short")


def assert_valid_json(result):
    fields = {name: value for name, value in asdict(result).items() if isinstance(value, dict | float | None)}
    del fields["timeline"], fields["hindsight"]  # They are inputs of the verdict, and no figures of the result.
    verdict = judge_profit(result, trials=3, trial_sharpes=[result.period_sharpe])
    json.dumps([fields, asdict(verdict)], allow_nan=False, default=records)


def test_statistics_match_empyrical(result):
    returns, held = result.equity["return"][1:], result.equity["benchmark_return"][1:]
    year = {"annualization": result.periods_per_year}
    for ours, series in ((result.strategy, returns), (result.benchmark, held)):
        alpha, beta = empyrical.alpha_beta(series, held, **year)
        expected = {
            "total_return": empyrical.cum_returns_final(series),
            "cagr": empyrical.cagr(series, **year),
            "volatility": empyrical.annual_volatility(series, **year),
            "sharpe": empyrical.sharpe_ratio(series, **year),
            "sortino": empyrical.sortino_ratio(series, **year),
            "max_drawdown": empyrical.max_drawdown(series),
            "alpha": alpha,
            "beta": beta,
        }
        assert {name: getattr(ours, name) for name in expected} == pytest.approx(expected, abs=1e-9)
    years = returns.groupby(result.equity["date"].dt.year)
    assert list(result.by_year["sharpe"]) == pytest.approx(list(years.apply(empyrical.sharpe_ratio, **year)))
    assert list(result.by_year["max_drawdown"]) == pytest.approx(list(years.apply(empyrical.max_drawdown)))


def test_turnover_exposure_and_hit_rate_of_a_known_account():
    bars = bars_of("A", closes=[10, 11, 10, 12, 9], opens=[10, 10, 11, 10, 12])
    result = run_backtest(bars, predicted(bars, [1, 1, 1, 0, 0]), BacktestSettings(cost_bps=0), horizon=1)
    assert result.strategy.turnover == pytest.approx(2 / 4 * result.periods_per_year)
    assert result.strategy.exposure == pytest.approx(3 / 4)
    assert result.strategy.hit_rate == pytest.approx(2 / 3)
    for name in ("turnover", "exposure", "hit_rate", "sharpe"):
        assert result.by_symbol[name].item() == pytest.approx(getattr(result.strategy, name))


def test_years_and_symbols_add_up_to_the_whole(result):
    assert (1 + result.by_year["total_return"]).prod() - 1 == pytest.approx(result.strategy.total_return)
    assert result.by_symbol["profit"].sum() == pytest.approx(result.strategy.total_return)
    assert result.by_symbol["benchmark_profit"].sum() == pytest.approx(result.benchmark.total_return)
    assert result.by_symbol["trades"].sum() == len(result.trades)
    assert result.by_symbol["costs"].sum() > result.trades["cost"].sum() > 0
    assert_valid_json(result)


@pytest.mark.parametrize(("market", "periods"), [("XNYS", 252), ("24/7", 365)])
@pytest.mark.parametrize("start", ["2015-01-05", "2018-12-24"])
def test_annualising_follows_the_calendar(market, periods, start):
    import exchange_calendars

    days = exchange_calendars.get_calendar(market, start="2015-01-01", end="2018-12-31").sessions
    bars = random_bars("A", days, np.random.default_rng(0))
    result = run_backtest(bars, predicted(bars, 1.0), BacktestSettings(start=start), horizon=1)
    assert result.periods_per_year == pytest.approx(periods, abs=0 if start < "2016" else 1)
    expected = empyrical.sharpe_ratio(result.equity["return"][1:], annualization=periods)
    assert result.strategy.sharpe == pytest.approx(expected, rel=1e-9 if start < "2016" else 0.003)


def test_the_break_even_costs_break_even(result):
    assert backtest(strategy="long_short", cost_bps=result.break_even_bps).strategy.total_return == pytest.approx(
        0, abs=1e-4
    )
    level = backtest(strategy="long_short", cost_bps=result.benchmark_break_even_bps)
    assert level.strategy.total_return == pytest.approx(result.benchmark.total_return, abs=1e-4)
    backwards = PREDICTIONS.assign(probability=1 - PREDICTIONS["probability"])
    assert backtest(backwards, strategy="long_short").break_even_bps is None


def test_a_day_late_equals_simulating_weights_a_day_late():
    result = backtest()
    weights = (PREDICTIONS.pivot(index="date", columns="symbol", values="probability") > 0.5) / 4
    for statistics, lag in ((result.strategy, 0), (result.day_late, 1)):
        assert 1 + statistics.total_return == pytest.approx(
            simulate(BARS, weights.shift(lag), cost_bps=5).equity.iloc[-1]
        )
    assert result.day_late.sharpe < result.strategy.sharpe


def test_start_and_end_are_the_first_and_last_traded_dates():
    result = backtest(strategy="sized", start="2001-01-08", end="2001-02-09")
    bounds = [pd.Timestamp("2001-01-08"), pd.Timestamp("2001-02-09")]
    assert [result.start, result.end] == list(result.trades["date"].agg(["min", "max"])) == bounds
    assert list(result.equity.loc[0, ["date", "equity", "benchmark_equity"]]) == [pd.Timestamp("2001-01-05"), 1, 1]
    assert result.sharpe_interval is None


def test_trading_ends_when_the_last_prediction_is_closed():
    result = run_backtest(BARS, PREDICTIONS.query("date <= '2000-07-03'"), BacktestSettings(threshold=0), horizon=3)
    assert result.end == pd.Timestamp("2000-07-07")
    assert list(result.equity["exposure"][-2:] > 0) == [True, False]


@pytest.mark.parametrize(
    ("arguments", "cause"),
    [
        (
            {"start": "2000-05-31"},
            r"start \(2000-05-31\) is outside the out-of-sample period, 2000-06-01 to 2002-04-19",
        ),
        ({"end": "9999-01-01"}, r"end \(9999-01-01\) is outside"),
        ({"start": "2001-01-06", "end": "2001-01-07"}, "No order can fill"),
        ({"predictions": PREDICTIONS[:0]}, "nothing to trade"),
        ({"predictions": panel(PREDICTIONS, PREDICTIONS)}, "more than one prediction"),
        ({"predictions": PREDICTIONS.replace({"symbol": {"S0001": "X"}})}, "predictions for X have no bar"),
    ],
)
def test_bad_input_is_refused_with_its_cause(arguments, cause):
    with pytest.raises(InputError, match=cause):
        backtest(**arguments)


def test_a_strategy_that_never_trades():
    result = backtest(threshold=0.99)
    assert (result.strategy.total_return, result.strategy.exposure) == (0, 0)
    assert result.strategy.sharpe is result.strategy.hit_rate is result.break_even_bps is result.gap_interval is None
    assert "never traded" in judge_profit(result, trials=1, trial_sharpes=[]).sentence
    assert_valid_json(result)


def test_a_strategy_that_loses_everything():
    bars = bars_of("A", [10] * 100 + [30] * 300)
    result = run_backtest(bars, predicted(bars, 0.0), BacktestSettings(strategy="long_short"), horizon=1)
    assert result.ruined_on == bars["date"][100]
    assert result.strategy.total_return == result.strategy.cagr == result.strategy.max_drawdown == -1
    assert result.strategy.sharpe is result.strategy.alpha is result.sharpe_interval is None
    assert result.by_symbol["profit"].sum() == pytest.approx(-1)
    assert "lost everything" in judge_profit(result, trials=1, trial_sharpes=[]).sentence
    assert_valid_json(result)


def test_a_sweep_agrees_with_single_backtests(result):
    trials = {
        "idle": (PREDICTIONS, BacktestSettings(threshold=0.99)),
        "noise": (coin_flips(PREDICTIONS), BacktestSettings()),
        "edge": (PREDICTIONS, result.settings),
    }
    swept = sweep(BARS, trials, horizon=1)
    assert list(swept.table["trial"]) == list(trials)
    assert swept.best == "edge"
    assert (swept.backtest.strategy, swept.backtest.gap_interval) == (result.strategy, result.gap_interval)
    assert swept.table["period_sharpe"][1] == backtest(trials["noise"][0]).period_sharpe
    assert np.isnan(swept.table["sharpe"][0])
    assert swept.overfitting_probability < 0.05
