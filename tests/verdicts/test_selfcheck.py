import pytest

from nextbar.models.scores import auc
from nextbar.study.settings import Study
from nextbar.train.plan import Plan
from nextbar.train.selfcheck import market_for, planted_edge, verdict_on_market

SELECTION = {"label": "beats_median"}


def plan_of(**settings):
    return Plan.from_study(Study(models=["logistic"], tune=False, folds=2, **settings))


@pytest.mark.parametrize(
    ("settings", "question", "edge"),
    [
        (SELECTION, "selection", "linear"),
        (SELECTION | {"features": ["column:pe", "category:sector"], "horizon": 5}, "selection", "slow"),
        ({"interval": "week", "features": ["returns", "column:pe"]}, "timing", "linear"),
    ],
)
def test_the_planted_edge_suits_the_study_and_is_found(settings, question, edge):
    plan = plan_of(**settings)
    planted = planted_edge(plan, 0.6)
    verdict, _ = verdict_on_market(plan, 10, 1500, *planted, seed=0)
    assert (planted[0], verdict.question, verdict.skill) == (edge, question, True)


def test_a_planted_slow_factor_has_the_auc_asked_for():
    plan = plan_of(**SELECTION, features=["column:pe"], horizon=5)
    # Many short markets, since the factor's own luck does not average out over symbols.
    markets = [market_for(plan, 20, 2000, *planted_edge(plan, 0.54), seed=seed) for seed in range(10)]
    aucs = [auc(plan.label.compute(data)["label"].to_numpy(), data.column("pe").to_numpy()) for data in markets]
    assert sum(aucs) / len(aucs) == pytest.approx(0.54, abs=0.006)
