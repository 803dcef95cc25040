"""A quick, seeded slice of benchmarks/verdict.py."""

import pytest
from scipy.stats import binom

from nextbar.data.simulated import simulate_market
from nextbar.models.scores import auc
from nextbar.pipeline.selfcheck import strength_for, verdict_on_market
from tests.stages import labels_of, plan_of

MARKETS = 12


def claims(edge, rule_auc=0.5, symbols=6, markets=MARKETS, **settings):
    plan = plan_of(**{"models": ["naive_bayes", "logistic"], "tune": False, "folds": 3} | settings)
    found = (verdict_on_market(plan, symbols, 1500, edge, strength_for(rule_auc), seed) for seed in range(markets))
    return sum(verdict.skill for verdict, _ in found)


@pytest.mark.parametrize(
    "market",
    [
        {"edge": "none", "symbols": 1},
        {"edge": "none"},
        {"edge": "none", "horizon": 5},
        {"edge": "shifting"},
        {"edge": "uneven"},
        {"edge": "overnight", "rule_auc": 0.6},
    ],
    ids=str,
)
def test_luck_is_not_called_skill(market):
    assert claims(**market) <= binom.ppf(0.99, MARKETS, 0.05)


def test_planted_edges_are_found():
    assert claims("linear", 0.56, markets=5) == 5
    assert claims("nonlinear", 0.58, markets=5, models=["decision_tree"]) == 5


def test_a_planted_rule_has_the_auc_asked_for():
    market = simulate_market(50, 8000, edge="linear", strength=strength_for(0.53))
    labels = labels_of(market.bars)["label"].to_numpy()
    assert auc(labels, market.signal) == pytest.approx(0.53, abs=0.004)
