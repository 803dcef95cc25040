from itertools import combinations

import numpy as np
import pandas as pd
import pytest
from scipy import stats

from nextbar.backtest import performance
from nextbar.backtest.performance import (
    deflated_sharpe,
    overfitting_probability,
    probabilistic_sharpe,
    sharpe_intervals,
)
from nextbar.data.simulated import simulate_market
from nextbar.study.trading import BacktestSettings
from nextbar.verdicts.profit import judge_profit
from tests.backtest.cases import coin_flips, predicted, run_backtest

MARKET = simulate_market(symbols=5, days=1000, edge="linear", strength=0.2)


@pytest.fixture(scope="module")
def winner():
    predictions = predicted(MARKET.bars, 0.5 + 0.1 * np.tanh(MARKET.signal))
    return run_backtest(MARKET.bars, predictions, BacktestSettings(), horizon=1)


@pytest.mark.parametrize(("trials", "expected"), [(100, 0.900397), (46, 0.950502)])
def test_deflated_sharpe_matches_the_published_values(trials, expected):
    value = deflated_sharpe(2.5 / 250**0.5, trials=trials, trial_variance=0.5 / 250, periods=1250, skew=-3, kurtosis=10)
    assert value == pytest.approx(expected, abs=1e-6)


def test_probabilistic_sharpe_matches_the_published_value():
    value = probabilistic_sharpe(0.458, against=0, periods=24, skew=-2.448, kurtosis=10.164)
    assert value == pytest.approx(0.913361, abs=1e-6)


def test_intervals_match_normal_theory_and_pair_the_dates():
    rng = np.random.default_rng(0)
    held, other = rng.normal(0.0003, 0.01, (2, 2520))
    ours = 0.9 * held + np.sqrt(1 - 0.9**2) * other
    sharpe, gap = sharpe_intervals(ours, held, periods_per_year=252, horizon=1, seed=0)
    width = 2 * 1.96 / np.sqrt(10)
    assert sharpe.high - sharpe.low == pytest.approx(width, rel=0.15)
    assert gap.high - gap.low == pytest.approx(width * np.sqrt(2 * (1 - 0.9)), rel=0.15)
    assert (sharpe.low + sharpe.high) / 2 == pytest.approx(ours.mean() / ours.std() * 252**0.5, abs=0.05)


def test_intervals_widen_when_returns_overlap():
    noise = np.random.default_rng(0).normal(0, 0.01, 2520)
    sharpe, _ = sharpe_intervals(np.convolve(noise, np.ones(9), "same"), noise, periods_per_year=252, horizon=9, seed=0)
    assert sharpe.high - sharpe.low == pytest.approx(np.sqrt(9) * 2 * 1.96 / np.sqrt(10), rel=0.25)


@pytest.mark.parametrize("trials", [2, 5, 8])
def test_overfitting_probability_matches_a_direct_calculation(trials, monkeypatch):
    monkeypatch.setattr(performance, "CSCV_PARTS", 8)
    returns = np.random.default_rng(trials).normal(np.linspace(0, 0.001, trials), 0.01, (403, trials))
    parts, logits = np.array_split(returns, 8), []
    for half in combinations(range(8), 4):
        train = np.vstack([parts[part] for part in half])
        test = np.vstack([parts[part] for part in range(8) if part not in half])
        best = np.argmax(train.mean(axis=0) / train.std(axis=0, ddof=1))
        rank = stats.rankdata(test.mean(axis=0) / test.std(axis=0, ddof=1))[best] / (trials + 1)
        logits.append(np.log(rank / (1 - rank)))
    assert overfitting_probability(pd.DataFrame(returns)) == pytest.approx(np.heaviside(-np.array(logits), 0.5).mean())


def test_overfitting_is_even_odds_among_trials_with_no_skill():
    rng = np.random.default_rng(0)
    found = [overfitting_probability(pd.DataFrame(rng.normal(0, 0.01, (160, 3)))) for _ in range(60)]
    assert np.mean(found) == pytest.approx(0.5, abs=0.1)


def test_overfitting_needs_different_trials_and_enough_dates():
    returns = pd.DataFrame(np.random.default_rng(0).normal(0, 0.01, (200, 2)))
    assert overfitting_probability(returns[[0]]) is overfitting_probability(returns[[0, 0]]) is None
    assert overfitting_probability(returns[:50]) is overfitting_probability(returns[:0]) is None


def test_a_planted_edge_is_profitable(winner):
    verdict = judge_profit(winner, trials=5, trial_sharpes=[winner.period_sharpe])
    assert verdict.profitable
    assert verdict.sentence.startswith("Profitable")
    assert "5 trials" in verdict.sentence


def test_alike_trials_do_not_switch_deflation_off(winner):
    returns = winner.equity["return"][1:]
    moments = {"periods": len(returns), "skew": stats.skew(returns), "kurtosis": stats.kurtosis(returns) + 3}
    for sharpes, variance in (([0.1, 0.1, None], 1 / (len(returns) - 1)), ([-0.1, 0, 0.1], 0.01)):
        expected = deflated_sharpe(winner.period_sharpe, trials=50, trial_variance=variance, **moments)
        found = judge_profit(winner, trials=50, trial_sharpes=sharpes).deflated_sharpe
        assert 1 - found == pytest.approx(1 - expected)
        assert found < judge_profit(winner, trials=1, trial_sharpes=sharpes).deflated_sharpe


def test_coin_flips_lose_their_costs():
    settings = BacktestSettings(strategy="long_short", cost_bps=20)
    verdict = judge_profit(
        run_backtest(MARKET.bars, coin_flips(MARKET.bars), settings, horizon=1), trials=1, trial_sharpes=[]
    )
    assert not verdict.profitable
    assert "the strategy lost" in verdict.sentence
