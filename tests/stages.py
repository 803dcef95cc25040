"""The pipeline's stages, from bars and a study's settings."""

from nextbar.data.market import MarketData
from nextbar.features.dataset import build_dataset
from nextbar.study.settings import Study
from nextbar.train.fit import fit_and_judge, threads
from nextbar.train.plan import Plan
from nextbar.train.prepare import prepare


def plan_of(**settings):
    return Plan.from_study(Study(**settings))


def market_of(bars, plan):
    return (
        bars if isinstance(bars, MarketData) else MarketData(bars, timeline=plan.study.timeline, fill=plan.study.fill)
    )


def dataset_of(bars, **settings):
    data = market_of(bars, plan := plan_of(**settings))
    return build_dataset(data, plan.features.supported_by(data)[0], plan.label)


def labels_of(bars, **settings):
    plan = plan_of(**settings)
    return plan.label.compute(market_of(bars, plan))


def ready_of(bars, *, checked=False, **settings):
    plan = plan_of(**settings)
    return prepare(market_of(bars, plan), plan, checked=checked)


def result_of(ready, *, explain=False, workers=1):
    with threads(workers) as executor:
        return fit_and_judge(ready, executor, explain=explain)


def scored_rows(comparison, model):
    return comparison.rows.assign(probability=comparison.probabilities[model]).dropna(subset="label")
