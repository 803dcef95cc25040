from dataclasses import replace

import numpy as np
import pandas as pd
import pytest
from scipy import stats

from benchmarks.profit import Case, claims_profit
from nextbar import InputError
from nextbar.data.simulated import simulate_market
from nextbar.study.trading import BacktestSettings
from nextbar.verdicts.profit import chance_of_lead, judge_profit
from tests.backtest.cases import bars_of, panel, predicted, run_backtest

MARKET = simulate_market(symbols=5, days=400, edge="linear", strength=0.4)
PREDICTIONS = predicted(MARKET.bars, 0.5 + 0.1 * np.tanh(MARKET.signal))
NOISE = pd.DataFrame(np.random.default_rng(0).normal(0, 0.01, (2000, 21)))
NOISE = (NOISE - NOISE.mean()) / NOISE.std() * 0.01
CASH = NOISE[0] * 0


def backtest(predictions=PREDICTIONS, **settings):
    return run_backtest(MARKET.bars, predictions, BacktestSettings(**settings), horizon=1)


def chance(returns, others=None, trials=1, benchmark=CASH):
    return chance_of_lead(returns, benchmark, others, trials=trials, block=10, fewest_dates=100, seed=0)


def with_t(t):
    return NOISE[0] + t * 0.01 / np.sqrt(len(NOISE))


@pytest.fixture(scope="module")
def long_only():
    return backtest()


def test_the_chance_matches_normal_theory_whether_or_not_other_returns_were_stored():
    assert chance(with_t(1.5)) == pytest.approx(stats.norm.sf(1.5), abs=0.02)
    best_of_21 = 1 - stats.norm.cdf(2.5) ** 21
    assert chance(with_t(2.5), NOISE.iloc[:, 1:], trials=21) == pytest.approx(best_of_21, abs=0.05)
    assert chance(with_t(2.5), trials=21) == pytest.approx(best_of_21, abs=0.05)


def test_the_chance_of_a_lead_over_a_benchmark_matches_memmels_formula():
    held, ours = NOISE[1] + 0.002, 2 * (0.8 * NOISE[1] + 0.6 * NOISE[2] + 0.0022)
    (a, b), together = (one.mean() / one.std() for one in (ours, held)), ours.corr(held)
    variance = (2 - 2 * together + (a**2 + b**2 - 2 * a * b * together**2) / 2) / len(ours)
    assert chance(ours, benchmark=held) == pytest.approx(stats.norm.sf((a - b) / np.sqrt(variance)), abs=0.03)
    assert chance(2 * held, benchmark=held) == 1


def test_copies_count_once_unless_they_traded_other_dates():
    ours = with_t(2.2)
    assert chance(ours, pd.concat([ours] * 9, axis=1), trials=10) == chance(ours)
    assert chance(ours, ours[:1000].to_frame(), trials=2) == chance(ours, trials=2) > 1.5 * chance(ours)


def test_what_other_tries_were_charged_changes_nothing():
    others = NOISE.iloc[:, 1:6]
    assert chance(with_t(3), others - 0.01, trials=6) == chance(with_t(3), others, trials=6)


def test_the_best_of_many_is_seldom_called_profitable():
    # At a true rate of 15%, four claims or fewer in 60 would happen 4% of the time.
    assert sum(claims_profit(Case(25, level=True, years=2), seed) for seed in range(60)) <= 4


def test_a_real_neutral_edge_is_found():
    assert sum(claims_profit(Case(3, against_cash=True, edge=1.67), seed) for seed in range(20)) >= 17


def test_a_neutral_book_is_judged_against_cash_and_measured_over_it():
    result = backtest(strategy="rank", cash_rate=5)
    verdict = judge_profit(result, trials=2, trial_sharpes=[])
    assert (verdict.profitable, verdict.benchmark, result.benchmark.sharpe) == (True, "cash", 0)
    years = (result.end - result.equity["date"][0]).days / 365
    assert result.benchmark.total_return == pytest.approx(np.exp(0.05 * years) - 1, rel=1e-3)
    excess = (result.equity["return"] - result.equity["benchmark_return"])[1:]
    assert result.strategy.sharpe == pytest.approx(excess.mean() / excess.std() * np.sqrt(result.periods_per_year))
    holding = (result.equity["holding_equity"].pct_change() - result.equity["benchmark_return"])[1:]
    assert result.strategy.beta == pytest.approx(stats.linregress(holding, excess).slope)


def test_a_book_that_earns_only_its_beta_is_told_so():
    dates = pd.bdate_range("2020-01-01", periods=200)
    market = NOISE[0][:200].to_numpy() + 0.002
    bars = panel(*(bars_of(f"B{beta}", np.cumprod(1 + beta * market), dates=dates) for beta in (1, 3)))
    predictions = predicted(bars, np.repeat([0.4, 0.6], 200))
    result = run_backtest(bars, predictions, BacktestSettings(strategy="rank", cost_bps=0), horizon=1)
    assert result.strategy.beta == pytest.approx(0.5, abs=0.1)
    assert "the market gave it" in result.notes[-1]


def test_a_symbol_is_a_benchmark_whether_or_not_it_is_traded():
    result = backtest(PREDICTIONS.query("symbol != 'S0001'"), benchmark="s0001", cost_bps=0)
    own = MARKET.bars.query("symbol == 'S0001'")
    np.testing.assert_allclose(result.equity["benchmark_equity"][1:], own["close"][1:] / own["open"].iloc[1])
    assert "holding S0001" in judge_profit(result, trials=1, trial_sharpes=[]).sentence
    with pytest.raises(InputError, match=r"benchmark 'SPY' has no bars.*hold, cash"):
        backtest(benchmark="SPY")
    late = MARKET.bars.query("symbol != 'S0001' or date > '2000-06-01'")
    with pytest.raises(InputError, match="S0001 has no bars between 2000-01-04 and 2000-06-01"):
        run_backtest(late, PREDICTIONS.query("symbol != 'S0001'"), BacktestSettings(benchmark="S0001"), horizon=1)


@pytest.mark.parametrize(
    ("sharpe", "trials", "opening", "words"),
    [
        (0.3, 1, "No edge", "worse than holding. Statistics: Sharpe 0.30 against 0.70."),
        (0.9, 10**12, "Not proven", "earned less but took less risk"),
        (0.9, 1, "Profitable", "earned less but took less risk"),
    ],
)
def test_the_sentence_says_what_happened(long_only, sharpe, trials, opening, words):
    ours = replace(long_only.strategy, total_return=0.14, sharpe=sharpe)
    theirs = replace(long_only.benchmark, total_return=1.69, sharpe=0.7)
    verdict = judge_profit(replace(long_only, strategy=ours, benchmark=theirs), trials=trials, trial_sharpes=[])
    assert verdict.sentence.startswith(f"{opening}: the strategy made 14% after costs, while holding made 169%.")
    assert words in verdict.sentence
    assert verdict.profitable == (opening == "Profitable")


def test_too_few_dates_get_no_verdict():
    verdict = judge_profit(backtest(end="2000-03-01"), trials=1, trial_sharpes=[])
    assert (verdict.profitable, verdict.p_value) == (False, None)
    assert "too few" in verdict.sentence
