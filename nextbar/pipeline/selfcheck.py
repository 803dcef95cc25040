"""How often a study's settings claim skill on simulated markets whose truth is known."""

from collections.abc import Callable
from dataclasses import dataclass
from statistics import fmean

from joblib import Parallel, delayed
from scipy.stats import binomtest, norm

from nextbar.data.simulated import Edge, simulate_market
from nextbar.errors import InputError
from nextbar.features.dataset import build_dataset
from nextbar.models.candidates import choose_candidates
from nextbar.models.folds import fewest_dates, walk_forward
from nextbar.models.preparation import FoldData
from nextbar.pipeline.compare import compare_locally
from nextbar.study.settings import Study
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
    study: Study, symbols: int, days: int, edge: Edge, strength: float, seed: int
) -> tuple[Verdict, float]:
    dataset = build_dataset(simulate_market(symbols, days, edge=edge, strength=strength, seed=seed).bars, study)
    data = FoldData(dataset, study, walk_forward(dataset.keys, study))
    comparison = compare_locally(data, choose_candidates(study), threads=1)
    return comparison.verdict, float(comparison.leaderboard["auc"].iloc[0])


def claim_rate(
    study: Study,
    *,
    seeds: range,
    symbols: int,
    days: int,
    edge: Edge,
    strength: float = 0.0,
    progress: Callable[[int, int], None] = lambda done, total: None,
) -> Rate:
    too_short = InputError(f"{days:,} days are too few to judge this study. Raise --days.")
    if days < 2 * fewest_dates(study):
        raise too_short
    jobs = (delayed(verdict_on_market)(study, symbols, days, edge, strength, seed) for seed in seeds)
    claimed, aucs = 0, []
    for done, (verdict, auc) in enumerate(Parallel(n_jobs=-1, return_as="generator")(jobs), 1):
        if verdict.p_value is None:
            raise too_short
        claimed += verdict.skill
        aucs.append(auc)
        progress(done, len(seeds))
    interval = binomtest(claimed, len(seeds)).proportion_ci()
    return Rate(len(seeds), claimed, claimed / len(seeds), float(interval.low), float(interval.high), fmean(aucs))
