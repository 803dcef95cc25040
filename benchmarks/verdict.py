"""How often the verdict claims skill on simulated markets: python -m benchmarks.verdict [--markets N] [--default]"""

import argparse
import re
import zlib
from dataclasses import dataclass, field
from statistics import fmean

import numpy as np
import sklearn
from scipy.stats import binomtest
from sklearn.naive_bayes import GaussianNB

from nextbar.data.market import MarketData
from nextbar.data.simulated import simulate_market
from nextbar.features.dataset import build_dataset
from nextbar.features.survivorship import Survivors
from nextbar.models.calibration import ScoreScaler
from nextbar.models.fitting import fit_fold
from nextbar.models.fold_data import FoldData
from nextbar.models.folds import walk_forward
from nextbar.models.scores import raw_scores
from nextbar.study.settings import Study
from nextbar.train.fit import fitting_in_this_process
from nextbar.train.plan import Plan
from nextbar.train.selfcheck import strength_for
from nextbar.verdicts.bootstrap import LEVEL
from nextbar.verdicts.evidence import RANKS
from nextbar.verdicts.outcomes import outcomes_for
from nextbar.verdicts.skill import judge_scores, p_value_all_tries

QUICK = {"models": ["naive_bayes", "logistic"], "folds": 2, "tune": False}
SELECTION = {"label": "beats_median"}
VALUE, SECTOR = {"features": ["returns", "column:value"]}, {"features": ["all", "category:sector"]}
GROUPS = ("returns", "volatility", "trend", "volume", "range")


@dataclass(frozen=True)
class Row:
    title: str
    edge: str = "none"
    settings: dict = field(default_factory=dict)
    strength: float = 0.0
    symbols: int = 6
    days: int = 1200
    ten_studies: bool = False  # naive Bayes on each of five groups of features, at each of two horizons

    def market(self, number):
        """Each row has seeds of its own. Selection's markets are fair, since a drift would favour wild symbols."""
        seed = zlib.crc32(self.title.encode()) * 100_000 + number
        fair = self.settings.get("label") in ("beats_median", "top_vs_bottom") or self.edge == "skewed"
        made = simulate_market(self.symbols, self.days, edge=self.edge, strength=self.strength, seed=seed, fair=fair)
        return MarketData(made.bars)

    def plans(self, base=QUICK):
        studies = [{"horizon": 1}, {"horizon": 5}] if self.ten_studies else [{}]
        return [Plan.from_study(Study(**base | self.settings | study)) for study in studies]


def nulls(question, settings):
    """Those that hold no edge for either question."""
    return [
        Row(f"{question}: no edge", "none", settings),
        Row(f"{question}: a 5-bar label", "none", settings | {"horizon": 5}),
        Row(f"{question}: a 20-bar label", "none", settings | {"horizon": 20}, days=2000),
        Row(f"{question}: a 60-bar label", "none", settings | {"horizon": 60}, days=3000),
        Row(f"{question}: an edge only in the overnight gap", "overnight", settings, strength_for(0.6)),
        Row(f"{question}: closes bounce between bid and ask", "bounce", settings),
        Row(f"{question}: skewed returns", "skewed", settings),
        Row(f"{question}: a slow factor worth nothing", "slow", settings | VALUE | {"horizon": 5}),
        Row(f"{question}: sector factors", "sectors", settings | SECTOR, symbols=8),
        Row(f"{question}: the up rate shifts and features trend", "shifting", settings),
        Row(f"{question}: the best of 10 studies", "none", settings, days=800, ten_studies=True),
    ]


NULLS = [
    Row("Timing: one symbol", symbols=1),
    Row("Timing: calm symbols always rise more often", "uneven"),
    *nulls("Timing", {}),
    *nulls("Selection", SELECTION),
]
# Above 10,000 training rows, these models use nextbar's own estimators.
_OWN_ESTIMATORS = {"models": ["linear_svm", "rbf_svm", "random_forest"]}
LARGE_NULLS = [
    Row("Timing: large folds", "none", _OWN_ESTIMATORS, symbols=20, days=2000),
    Row("Selection: large folds", "none", _OWN_ESTIMATORS | SELECTION, symbols=20, days=2000),
]
_LARGE = {"symbols": 10, "days": 3000}
_SLOW = {"strength": 0.0245, "symbols": 20, "days": 2000}
EDGES = [
    Row("Timing: a linear rule worth AUC 0.52", "linear", {"folds": 5}, strength_for(0.52), **_LARGE),
    Row("Timing: an edge only in the market, worth AUC 0.525", "market", {"folds": 5}, strength_for(0.525), **_LARGE),
    Row("Selection: a slow factor, the only feature", "slow", SELECTION | {"features": ["column:value"]}, **_SLOW),
    Row("Selection: a slow factor among 8 idle features", "slow", SELECTION | VALUE, **_SLOW),
    Row("Timing: a nonlinear rule worth AUC 0.53", "nonlinear", {"folds": 5}, strength_for(0.53), **_LARGE),
]
_SMALL = {"symbols": 4, "days": 700}
DEFAULT = [
    Row("Timing: no edge, default study", **_SMALL),
    Row("Timing: closes bounce, default study", "bounce", **_SMALL),
    Row("Selection: skewed returns, default study", "skewed", SELECTION, **_SMALL),
    Row("Timing: a linear rule worth AUC 0.57, default study", "linear", {}, strength_for(0.57), **_SMALL),
]


def folds_of(plan, data):
    """A run's dataset and folds, without the checks, which cannot change its verdict."""
    dataset = build_dataset(data, plan.features.supported_by(data)[0].settled_on(data), plan.label)
    return FoldData(dataset, plan.study, walk_forward(dataset.keys, plan.study))


def scores_of(plan, ready, scorer):
    """What a run judges, without the calibration and the leaderboard."""
    folds = ready.folds.tested
    by_fold = [scorer(plan, ready, fold) for fold in folds]
    scores = {name: np.concatenate([own[name] for own in by_fold]) for name in by_fold[0]}
    numbers = np.repeat([fold.number for fold in folds], [fold.test.stop - fold.test.start for fold in folds])
    return outcomes_for(ready.dataset.keys, numbers, plan.label), scores


def scored(plan, data, scorer):
    """The outcomes, the scores and the survivors. No symbol ends early, so each market counts as survivors."""
    outcomes, scores = scores_of(plan, ready := folds_of(plan, data), scorer)
    return outcomes, scores, Survivors.of(data, ready.dataset.matrix.rows[-len(outcomes.folds) :])


def by_model(plan, ready, fold):
    return {model.name: fit_fold(ready, model, fold, explain=False).scores for model in plan.models}


def by_group(plan, ready, fold):
    """The scores of five studies, which can share one matrix since each feature is prepared alone."""
    prepared, scores = ready.prepared(fold), {}
    for group in GROUPS:
        columns = [feature.group == group for feature in ready.dataset.matrix.sources]
        train, test = prepared.train[:, columns], prepared.test[:, columns]
        fitted = GaussianNB().fit(train, prepared.labels)
        scores[group] = ScoreScaler.of(raw_scores(fitted, train))(raw_scores(fitted, test))
    return scores


def claim(plans, data):
    """Whether any of the studies claims skill after allowing for them all, and the most promising one's judgement."""
    with fitting_in_this_process(), sklearn.config_context(skip_parameter_validation=True):
        if len(plans) == 1:
            studies = [scored(plans[0], data, by_model)]
        else:
            shared = [scored(plan, data, by_group) for plan in plans]
            studies = [
                (outcomes, {group: scores[group]}, kept) for outcomes, scores, kept in shared for group in GROUPS
            ]
    judged = [judge_scores(outcomes, scores, seed=0, survivors=kept) for outcomes, scores, kept in studies]
    claimants = [one for one in judged if one.verdict.skill]
    if len(judged) > 1:
        claimants = [
            one
            for one in claimants
            if p_value_all_tries(one.evidence, [other.evidence for other in judged if other is not one], seed=0) < LEVEL
        ]
    return bool(claimants), min(judged, key=lambda one: one.verdict.p_value)


def plain_t(judgement):
    """The selected model's cross-sectional t statistic, taking the dates as independent."""
    daily = judgement.evidence[judgement.selected, RANKS]
    return daily.mean() / daily.sem()


def line(row, results):
    claimed, judged = sum(found for found, _ in results), [judgement for _, judgement in results]
    interval = binomtest(claimed, len(results)).proportion_ci()
    remarks = [f"AUC {fmean(one.aucs[one.selected] for one in judged):.3f}"]
    if getattr(row, "edge", None) == "slow" and row.strength:
        remarks.append(f"plain t {fmean(map(plain_t, judged)):.2f}")
    if getattr(row, "ten_studies", False):
        remarks.append(f"{fmean(one.verdict.skill for one in judged):.1%} by a study's own p-value")
    return (
        f"| {row.title} | {row.symbols} × {row.days:,} | {claimed} of {len(results)} | {claimed / len(results):.1%} "
        f"| {interval.low:.1%} to {interval.high:.1%} | {'; '.join(remarks)} |"
    )


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--markets", type=int, default=200)
    parser.add_argument("--default", action="store_true", help="the rows of the default study, tuned")
    parser.add_argument("--only", default="", help="rows whose title matches this pattern")
    options = parser.parse_args()
    print("| Market | Symbols × days | Skill claimed | Share | 95% interval | Reached |\n|---|---|---|---|---|---|")
    for row in DEFAULT if options.default else NULLS + LARGE_NULLS + EDGES:
        if re.search(options.only, row.title):
            plans = row.plans({} if options.default else QUICK)
            print(line(row, [claim(plans, row.market(number)) for number in range(options.markets)]), flush=True)


if __name__ == "__main__":
    main()
