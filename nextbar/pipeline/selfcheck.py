"""How often a study's settings claim skill on simulated markets whose truth is known."""

from collections.abc import Callable
from dataclasses import dataclass, replace
from statistics import fmean

import numpy as np
from joblib import Parallel, delayed
from scipy.stats import binomtest, norm

from nextbar.data.market import MarketData
from nextbar.data.resampling import resample
from nextbar.data.simulated import Edge, simulate_market
from nextbar.errors import InputError
from nextbar.models.folds import fewest_dates
from nextbar.pipeline.compare import compare, threads
from nextbar.pipeline.plan import Plan
from nextbar.pipeline.prepare import prepare
from nextbar.study.intervals import DAY
from nextbar.verdicts.skill import Verdict

# Measured on 2 million simulated bars, and tested: near 0.5, AUC = Φ(this × the planted strength).
_AUC_PER_STRENGTH = 1.24


@dataclass(frozen=True)
class Rate:
    """Markets in which skill was claimed, with an exact 95% interval for their share."""

    markets: int
    claimed: int
    rate: float
    low: float
    high: float
    auc: float  # the mean over markets of the selected model's


def strength_for(auc: float) -> float:
    """The push at which a forecaster who knew the planted rule would have this AUC on the next session."""
    return float(norm.ppf(auc) / _AUC_PER_STRENGTH)


def verdict_on_market(
    plan: Plan, symbols: int, days: int, edge: Edge, strength: float, seed: int
) -> tuple[Verdict, float]:
    """The verdict, and the selected model's AUC. The user's own columns are stood in for by noise."""
    bars, interval = (
        simulate_market(symbols, days, edge=edge, strength=strength, seed=seed).bars,
        plan.study.bar_interval,
    )
    if interval is not DAY:
        bars = resample(bars, interval, bars["date"].max())[0]
    rng = np.random.default_rng(seed)
    bars = bars.assign(**{name: rng.normal(size=len(bars)) for name in plan.features.numbers})
    bars = bars.assign(**dict.fromkeys(plan.features.categories, bars["symbol"].factorize()[0] % 3))
    unsealed = replace(plan, study=plan.study.model_copy(update={"holdout": None}))
    # Unchecked, so that a leak which the audit would stop shows as false alarms.
    ready = prepare(MarketData(bars, interval=interval, fill=plan.study.fill), unsealed, checked=False)
    with threads(1) as executor:
        comparison = compare(ready, executor).comparison
    return comparison.verdict, float(comparison.leaderboard["auc"].iloc[0])


def claim_rate(
    plan: Plan,
    *,
    seeds: range,
    symbols: int,
    days: int,
    edge: Edge,
    strength: float = 0.0,
    progress: Callable[[int, int], None] = lambda done, total: None,
) -> Rate:
    too_short = InputError(f"{days:,} days are too few to judge this study. Raise --days.")
    if plan.study.bar_interval.bars(days) < 2 * fewest_dates(plan.study):
        raise too_short
    jobs = (delayed(verdict_on_market)(plan, symbols, days, edge, strength, seed) for seed in seeds)
    claimed, aucs = 0, []
    for done, (verdict, auc) in enumerate(Parallel(n_jobs=-1, return_as="generator")(jobs), 1):
        if verdict.p_value is None:
            raise too_short
        claimed += verdict.skill
        aucs.append(auc)
        progress(done, len(seeds))
    interval = binomtest(claimed, len(seeds)).proportion_ci()
    return Rate(len(seeds), claimed, claimed / len(seeds), float(interval.low), float(interval.high), fmean(aucs))
