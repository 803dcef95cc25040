"""Is the best model's record skill or luck? docs/verdict.md gives the method and its measured error rates."""

from collections import defaultdict
from collections.abc import Mapping, Sequence
from dataclasses import dataclass

import numpy as np
import pandas as pd
from scipy.stats import norm

from nextbar.data import spill
from nextbar.features.labels import Question
from nextbar.verdicts.auc import auc_within_folds
from nextbar.verdicts.bootstrap import LEVEL, MaxTest, dates_needed, share_reaching, t_statistic
from nextbar.verdicts.evidence import RETURNS, Measured, claims, evidence_frame, luck_test, measure
from nextbar.verdicts.outcomes import Outcomes

SUSPICIOUS_AUC = 0.56
_POWER = 0.8


@dataclass(frozen=True)
class Verdict:
    """`p_value` and `detectable_auc` are None when there is not enough data to judge.

    `delay_share` is the share, from 0 to 1, of the selected model's evidence that survives acting a bar late. It is
    None when there is no evidence in the model's favour.
    """

    skill: bool
    p_value: float | None
    detectable_auc: float | None
    sentence: str
    question: Question = "timing"
    delay_share: float | None = None
    tries: int = 1  # the distinct settings that were tried on these symbols and dates, this one included
    p_value_all_tries: float | None = None  # allowing for them all


@dataclass(frozen=True)
class Judgement:
    verdict: Verdict
    selected: str
    statistics: pd.Series  # each model's largest, best first
    aucs: dict[str, float]  # by model: the mean within folds
    evidence: pd.DataFrame


def judge_scores(outcomes: Outcomes, scores: Mapping[str, np.ndarray], *, seed: int) -> Judgement:
    """Rank the models by their evidence, and test the best against the best that luck would give as many."""
    measured, aucs = {}, {}
    for model, own in scores.items():
        spill.release()
        measured[model] = measure(outcomes, own.astype(float, copy=False))
        aucs[model] = auc_within_folds(outcomes.labels, own, outcomes.folds)
    evidence = evidence_frame(outcomes, measured)
    test = luck_test(claims(evidence), seed=seed)
    statistics = test.statistics.groupby(level="model", sort=False).max().sort_values(ascending=False, kind="stable")
    selected = str(statistics.index[0])
    best = measured[selected][test.statistics[selected].idxmax()]
    mean = pd.Series(best.daily).mean()
    delay_share = float(np.clip(best.delayed_mean / mean, 0, 1)) if mean > 0 else None

    if test.p_value is None:
        needed = dates_needed(outcomes.block, outcomes.fewest_dates)
        sentence = (
            f"Not enough data to judge {outcomes.question}: {len(evidence):,} test dates count, "
            f"and this horizon needs {needed:,}."
        )
        verdict = Verdict(False, None, None, sentence, outcomes.question, delay_share)
    else:
        # Skew alone lets volatility predict ranks. It cannot make the favoured symbols earn more.
        earned = (
            luck_test(evidence[[(selected, RETURNS)]], seed=seed).p_value if RETURNS in measured[selected] else None
        )
        p_value, detectable = max(test.p_value, earned or 0), _detectable_auc(outcomes, test, measured)
        named = f"{selected} (evidence t = {statistics[selected]:.2f}, AUC {aucs[selected]:.3f})"
        sentence = _sentence(outcomes, named, aucs[selected], len(scores), test.p_value, p_value, detectable)
        verdict = Verdict(
            p_value < LEVEL,
            p_value,
            detectable,
            sentence + _delay(delay_share),
            outcomes.question,
            delay_share,
            1,
            p_value,
        )
    return Judgement(verdict, selected, statistics, aucs, evidence)


def _detectable_auc(outcomes: Outcomes, test: MaxTest, measured: Mapping[str, Mapping[str, Measured]]) -> float | None:
    """What the typical model would need, by the statistic that suits it best, to be found four times in five."""
    reach = pd.Series([measured[model][name].reach for model, name in test.errors.index], test.errors.index)
    correlations = test.errors / reach.where(reach > 0) * (test.critical + norm.ppf(_POWER))
    # For normal scores, an AUC is Φ(the distance between the labels' mean scores / √2).
    detectable = norm.cdf(correlations.groupby(level="model").min().median() * outcomes.separation / np.sqrt(2))
    return float(detectable) if np.isfinite(detectable) else None


def _sentence(
    outcomes: Outcomes, named: str, auc: float, models: int, p_scores: float, p_value: float, detectable: float | None
) -> str:
    """`named` is the selected model with its figures. `p_scores` is from before the returns had to bear it out."""
    skill = p_value < LEVEL
    unearned = not skill and p_scores < LEVEL
    odds = f"p = {p_value:.2g}" + (f", allowing for picking the best of {models}" if models > 1 else "")
    if skill:
        sentence = f"Skill found: {named} does better at {outcomes.question} than luck would ({odds})"
    elif unearned:
        sentence = (
            f"No skill found: at selection the best model, {named}, predicts ranks (p = {p_scores:.2g}), but the "
            f"symbols that it favours earned no more than luck would explain (p = {p_value:.2g})"
        )
    else:
        sentence = (
            f"No skill found: at {outcomes.question} the best model, {named}, is within the range of luck ({odds})"
        )
    sentence += f"; this much data could reveal an AUC as small as {detectable:.3f}." if detectable else "."

    if unearned:
        sentence += " Skewed returns can raise an AUC in this way, with nothing to earn."
    elif not skill and detectable and round(auc, 3) >= round(detectable, 3):
        sentence += f" Its AUC is at least that because {_OVERSTATES[outcomes.question]}."
    elif skill and round(auc, 3) <= 0.5:
        sentence += " Its AUC hides this: the evidence comes from the larger moves, or from part of each score."
    elif skill and outcomes.from_returns and auc > SUSPICIOUS_AUC:
        sentence += " An AUC this high on market prices is more often a fault in the data than a find."
    return sentence


_OVERSTATES = {
    "timing": "an AUC also rewards knowing which symbols or years rise more often, which is not timing, and it has "
    "luck of its own",
    "selection": "an AUC counts a near miss like a large one and compares across dates, and it has luck of its own",
}


def _delay(share: float | None) -> str:
    if share is None:
        return " There is no evidence for a bar's delay to lose."
    return f" {share:.0%} of the evidence survives a bar's delay."


def p_value_all_tries(own: pd.DataFrame, others: Sequence[pd.DataFrame], *, seed: int) -> float | None:
    """The p-value of the evidence frame `own`, against the best that luck would give it and `others` together.

    With no others it is the verdict's own, and it is never below that. None if `own` has too few dates.
    """
    test = luck_test(claims(own), seed=seed)
    if test.p_value is None:
        return None
    p_values = [test.p_value]
    if others:
        p_values.append(_chance_of(test.statistics.max(), [claims(one) for one in (own, *others)], seed))
    if not (returns := _returns_of_best(own)).empty:
        check = luck_test(returns, seed=seed)
        p_values.append(check.p_values.iloc[0])
        if theirs := [one for one in map(_returns_of_best, others) if not one.empty]:
            p_values.append(_chance_of(check.statistics.iloc[0], [returns, *theirs], seed))
    return float(max(p_values))


def _returns_of_best(evidence: pd.DataFrame) -> pd.DataFrame:
    """The column that must bear out the best model's claim, or none."""
    if RETURNS not in evidence.columns.get_level_values(-1):
        return evidence.iloc[:, :0]
    ranks, block = claims(evidence), evidence.attrs["block"]
    best = max(ranks, key=lambda column: t_statistic(ranks[column].to_numpy(), block))
    return evidence[[(best[0], RETURNS)]]


def _chance_of(statistic: float, tries: list[pd.DataFrame], seed: int) -> float:
    """That luck gives any column of any try this large a statistic."""
    alike = defaultdict(list)
    for one in tries:
        alike[one.attrs["block"], one.attrs["fewest_dates"]].append(one)
    # Tries with other blocks cannot share draws. Counting them as independent errs on the safe side.
    chances = []
    for group in alike.values():
        joined = pd.concat(group, axis=1, keys=range(len(group)), sort=True)
        joined.attrs = group[0].attrs
        if len(largest := luck_test(joined, seed=seed).largest):
            chances.append(share_reaching(largest, statistic))
    return float(1 - np.prod(1 - np.array(chances)))
