"""Lists of survivors are recognised, and neither verdict takes their hindsight for an edge."""

from dataclasses import replace

import numpy as np
import pandas as pd
import pytest
from sklearn.linear_model import LinearRegression

import nextbar
from benchmarks.survivors import ROWS, claims
from nextbar.data.market import MarketData
from nextbar.data.simulated import simulate_market, simulate_survivors
from nextbar.data.universe import Universe
from nextbar.features.survivorship import Survivors, attrition
from nextbar.study.inputs import UniverseSettings
from nextbar.train.selfcheck import market_for
from tests.stages import plan_of, ready_of, result_of

pytestmark = pytest.mark.filterwarnings("ignore::nextbar.DataWarning")
BARS = simulate_market(40, 1305).bars  # five years, in which a real market loses 8 of 40
SYMBOLS, DAYS = BARS["symbol"].unique(), BARS["date"].unique()
QUICK = {"models": "logistic", "tune": False, "folds": 2}


def ending(count):
    return BARS[~(BARS["symbol"].isin(SYMBOLS[:count]) & (BARS["date"] > DAYS[1000]))].reset_index(drop=True)


@pytest.mark.parametrize(("ended", "survivors_only"), [(0, True), (1, True), (2, False), (8, False)])
def test_survivors_are_told_by_how_few_symbols_end(ended, survivors_only):
    found = attrition(MarketData(ending(ended)))
    assert (found.symbols, found.ended, found.survivors_only) == (40, ended, survivors_only)
    assert found.expected == pytest.approx(0.04 * (200 - ended * 304 / 261), rel=0.01)


def test_a_member_list_counts_only_if_its_leavers_have_bars():
    def with_members(symbols, leavers):
        last = pd.Series(DAYS[600], range(len(symbols))).where(np.arange(len(symbols)) < leavers)
        spells = pd.DataFrame({"symbol": symbols, "first": DAYS[0], "last": last})
        return attrition(MarketData(BARS, universe=Universe(UniverseSettings(file="members"), spells))).survivors_only

    assert not with_members(list(SYMBOLS), leavers=10)
    assert with_members(list(SYMBOLS), leavers=0)
    assert with_members([*(f"GONE{number}" for number in range(10)), *SYMBOLS], leavers=10)


def test_indices_and_a_lone_symbol_are_no_list_of_survivors():
    assert not attrition(MarketData(BARS, kinds=dict.fromkeys(SYMBOLS, "INDEX"))).survivors_only
    assert not attrition(MarketData(BARS).only(["S0001"])).survivors_only


@pytest.mark.parametrize(("file", "expected"), [("sp500_with_leavers", False), ("us350", True), ("us300_mixed", True)])
def test_real_files(shared_data, file, expected):
    bars = pd.read_parquet(shared_data / f"{file}.parquet", columns=["date", "symbol", "close"])
    bars = bars.astype({"symbol": str, "date": "datetime64[ns]"}).sort_values(["symbol", "date"], ignore_index=True)
    assert attrition(MarketData(bars)).survivors_only == expected


def test_the_favoured_part_is_a_regression_with_no_negative_slope():
    data = MarketData(BARS)
    rows = data.bars[data.bars["date"] >= DAYS[600]].sort_values("date", kind="stable").index.to_numpy()
    survivors = Survivors.of(data, rows)
    traits = survivors._traits.astype(float)
    rng = np.random.default_rng(0)
    values = traits @ rng.normal(size=traits.shape[1]) + rng.normal(size=len(rows))
    oracle = LinearRegression(positive=True, fit_intercept=False).fit(traits, values)
    assert 0 < (oracle.coef_ > 0).sum() < traits.shape[1]
    np.testing.assert_allclose(survivors.favoured_part(values), oracle.predict(traits), atol=1e-3)


def test_no_trait_knows_a_later_bar():
    data, cut = MarketData(BARS), DAYS[900]
    early = data.as_of(cut)

    def traits(of):
        rows = of.bars[of.bars["date"].between(DAYS[600], cut)].sort_values("date", kind="stable").index.to_numpy()
        return Survivors.of(of, rows)._traits

    np.testing.assert_allclose(traits(data), traits(early), atol=1e-5)


def test_buying_the_small_among_survivors_is_neither_skill_nor_profit():
    bars = simulate_survivors(60, 2500, seed=0)
    result = nextbar.evaluate(bars, label="beats_median", horizon=5, features="rank:value_traded", **QUICK)
    verdict, traded = result.verdict, result.backtest(strategy="rank", smoothing=10)
    assert result.leaderboard["rank_ic"].iloc[0] > 0.015 and traded.sharpe > 0.9
    assert verdict.survivors_only and not verdict.skill
    answer, finding, figures = verdict.sentence.split(". ")[:3]
    assert "hindsight" in answer and finding.startswith("These symbols are survivors: 0 of 60")
    assert f"the rank IC goes from {result.leaderboard['rank_ic'].iloc[0]:.4f} to" in figures
    assert traded.verdict.survivors_only and not traded.verdict.profitable
    assert f"the Sharpe ratio goes from {traded.sharpe:.2f} to" in traded.verdict.sentence


def test_holding_survivors_is_no_profit_against_cash():
    result = nextbar.evaluate(simulate_survivors(20, 2000, kept="rose most", seed=0), features="returns", **QUICK)
    traded = result.backtest(threshold=0, benchmark="cash")
    assert traded.sharpe > 0.8
    assert not traded.verdict.profitable and "for holding them all" in traded.verdict.sentence


@pytest.mark.parametrize("columns", [["close"], ["close", "volume"], ["open", "high", "low", "close"]])
def test_an_edge_is_found_in_a_few_symbols_with_any_columns(columns):
    bars = simulate_survivors(3, 1500, edge="weekly", strength=0.4, seed=0)[["date", "symbol", *columns]]
    verdict = result_of(ready_of(bars, label="beats_median", features="returns", **QUICK)).comparison.verdict
    assert verdict.skill and verdict.survivors_only and "too few to tell" in verdict.sentence


def test_a_label_with_no_direction_keeps_its_evidence():
    data = MarketData(simulate_market(6, 1500).bars)
    as_survivors, as_indices = (
        result_of(ready_of(one, label="large_move", features="volatility", **QUICK)).comparison
        for one in (data, replace(data, kinds=dict.fromkeys(SYMBOLS, "FUTURE")))
    )
    assert as_survivors.verdict.survivors_only and not as_indices.verdict.survivors_only
    pd.testing.assert_frame_equal(as_survivors.evidence, as_indices.evidence)


def test_selfcheck_simulates_survivors():
    markets = [market_for(plan_of(label="beats_median"), 10, 1500, "none", 0, 1, kept) for kept in (False, True)]
    all_symbols, survivors = (np.log(one.bars.groupby("symbol")["close"].last() / 100).mean() for one in markets)
    assert survivors > all_symbols + 0.3


@pytest.mark.slow
def test_a_slice_of_the_benchmark():
    plan = plan_of(preset="selection", models="logistic", folds=2)
    found = np.array([claims(plan, row.market(number, 30, 2000)) for row in ROWS[:5] for number in range(4)])
    unadjusted_skill, skill, unadjusted_profit, profit = found.sum(axis=0)
    # Of 20 markets, a true rate of 5% gives 4 or fewer 99.7 times in 100.
    assert max(skill, profit) <= 4 < min(unadjusted_skill, unadjusted_profit)
    assert all(claims(plan, ROWS[-1].market(number, 30, 2000))[1] for number in range(2))
