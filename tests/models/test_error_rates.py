"""A quick, seeded slice of benchmarks/verdict.py."""

from dataclasses import replace
from statistics import fmean

import pytest
from scipy.stats import binom

from benchmarks.verdict import NULLS, SELECTION, VALUE, Row, claim
from nextbar.data.fills import STALE_MIN_BARS
from nextbar.data.market import MarketData
from nextbar.data.simulated import simulate_market
from nextbar.features.labels import choose_label
from nextbar.models.scores import auc
from nextbar.study.settings import Study
from nextbar.train.fit import fit_and_judge
from nextbar.train.prepare import prepare
from nextbar.train.selfcheck import strength_for

MARKETS = 8  # of each kind


def claims(row, markets=MARKETS):
    plans = row.plans()
    return sum(claim(plans, row.market(number))[0] for number in range(markets))


def most_by_luck(markets, share=0.99):
    return binom.ppf(share, markets, 0.05)


@pytest.mark.slow
def test_luck_is_not_called_skill():
    found = {row.title: claims(row) for row in NULLS if not row.ten_studies}
    assert max(found.values()) <= most_by_luck(MARKETS, 0.999), found
    # Pooled, since eight markets cannot tell 5% from 15%.
    for question, power in (("Timing", 0.75), ("Selection", 0.75), ("", 0.95)):
        counts = [count for title, count in found.items() if title.startswith(question)]
        markets = MARKETS * len(counts)
        assert binom.sf(most_by_luck(markets), markets, 0.15) > power
        assert sum(counts) <= most_by_luck(markets), found


@pytest.mark.parametrize(
    "row",
    [
        Row("linear", "linear", {}, strength_for(0.57)),
        Row("market", "market", {}, strength_for(0.6)),
        Row("nonlinear", "nonlinear", {"models": ["decision_tree"]}, strength_for(0.6)),
        Row("slow", "slow", SELECTION | VALUE, 0.15),
    ],
    ids=lambda row: row.title,
)
def test_planted_edges_are_found(row):
    assert claims(row, markets=3) == 3


def test_the_bounce_is_taken_for_skill_only_if_its_opens_are_trusted():
    row = Row("bounce", "bounce", days=2000)
    assert claims(row) <= most_by_luck(MARKETS)
    markets = [row.market(number) for number in range(MARKETS)]
    assert {market.prices["fill_at_open"].sum() for market in markets} == {row.symbols * STALE_MIN_BARS}
    trusted = [claim(row.plans(), replace(market, fill="open"))[1].verdict for market in markets]
    assert all(verdict.skill for verdict in trusted)
    assert fmean(verdict.delay_share for verdict in trusted) < 0.5


@pytest.mark.parametrize("settings", [{}, SELECTION], ids=["timing", "selection"])
def test_the_benchmark_reaches_the_verdict_of_a_whole_run(settings):
    row = Row("whole", settings=settings, days=700)
    (plan,) = row.plans()
    comparison = fit_and_judge(prepare(row.market(0), plan, checked=False)).comparison
    short = claim([plan], row.market(0))[1].verdict
    # A whole run goes on to speak of rules and styles, which do not decide the verdict.
    assert replace(comparison.verdict, sentence=short.sentence, p_value_beyond_styles=None) == short
    assert all(part in comparison.verdict.sentence for part in short.sentence.removesuffix(".").split(". "))
    baseline = comparison.leaderboard.set_index("name").loc["baseline"]
    assert baseline[["auc", "auc_low", "auc_high"]].tolist() == [0.5] * 3


@pytest.mark.parametrize("edge", ["linear", "market"])
def test_a_planted_rule_has_the_auc_asked_for(edge):
    market = simulate_market(20, 20_000, edge=edge, strength=strength_for(0.53))
    labels = choose_label(Study()).compute(MarketData(market.bars))["label"].to_numpy()
    assert auc(labels, market.signal) == pytest.approx(0.53, abs=0.004 if edge == "linear" else 0.008)
