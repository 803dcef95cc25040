"""Is the best model's record skill or luck? docs/verdict.md gives the method and its measured error rates."""

from collections import defaultdict
from collections.abc import Mapping, Sequence
from dataclasses import dataclass

import numpy as np
import pandas as pd
from scipy.stats import norm

from nextbar.features.labels import Question
from nextbar.features.survivorship import Survivors
from nextbar.output.threads import map_in_threads
from nextbar.verdicts.auc import auc_within_folds
from nextbar.verdicts.bootstrap import LEVEL, MaxTest, dates_needed, share_reaching, t_statistic
from nextbar.verdicts.evidence import (
    RETURNS,
    Evidence,
    delayed_mean,
    evidence_frame,
    luck_test,
    measure,
    rank_ics,
    skill_columns,
)
from nextbar.verdicts.outcomes import Outcomes
from nextbar.verdicts.wording import STATISTICS

SUSPICIOUS_AUC = 0.56  # on market prices, a higher AUC usually means faulty data
_POWER = 0.8  # the chance of finding an edge as large as the detectable AUC
_WHY_AUC_OVERSTATES = {
    "timing": "an AUC also rewards knowing which symbols or years rise more often, which is not timing, and it has "
    "luck of its own",
    "selection": "an AUC counts a near miss like a large one and compares across dates, and it has luck of its own",
}


@dataclass(frozen=True)
class Verdict:
    """Whether the best model predicts better than luck would.

    Attributes:
        skill: True if `p_value` is below 0.05.
        p_value: The chance that the best of this many models would do as well by luck. None with too few dates.
        detectable_auc: The smallest AUC that this much data would reveal four times in five. None with too few dates.
        sentence: The answer in words, followed by its statistics.
        question: "timing" (when will a symbol rise?) or "selection" (which symbols will beat the others?).
        delay_share: The share of the evidence, from 0 to 1, left after acting a bar late. None if there is no evidence.
        tries: The number of distinct settings tried on these symbols and dates, including this one.
        p_value_all_tries: The p-value after allowing for all those tries.
        survivors_only: True if far fewer symbols end early than a real market loses. `skill` and `p_value` then allow
            for the hindsight with which the symbols were picked.
        p_value_beyond_styles: The p-value of the rank IC that is left after the study's `styles`, allowing for having
            picked the model. None for timing, and with too few dates or no styles. `skill` does not depend on it.
    """

    skill: bool
    p_value: float | None
    detectable_auc: float | None
    sentence: str
    question: Question = "timing"
    delay_share: float | None = None
    tries: int = 1
    p_value_all_tries: float | None = None
    survivors_only: bool = False
    p_value_beyond_styles: float | None = None


@dataclass(frozen=True)
class Judgement:
    verdict: Verdict
    selected: str  # the model with the largest t statistic
    statistics: pd.Series  # each model's largest t statistic, best first
    aucs: dict[str, float]  # by model: the mean within folds
    evidence: pd.DataFrame


def judge_scores(
    outcomes: Outcomes, scores: Mapping[str, np.ndarray], *, seed: int, survivors: Survivors | None = None
) -> Judgement:
    """Rank the models by their t statistics, and test the best one, allowing for having picked it.

    Among `survivors`, the evidence is that of the scores less the part that survivorship rewards. The selected
    model's own scores must then pass as well.
    """
    # Survivorship favours rises. It does nothing for a label that is about something else, such as a move's size.
    allowed_for = survivors if outcomes.directional else None

    def judged(own: np.ndarray) -> np.ndarray:
        return allowed_for.without_favoured(own) if allowed_for else own.astype(float, copy=False)

    def assess(model: str) -> tuple[dict[str, Evidence], float]:
        auc = auc_within_folds(outcomes.labels, scores[model], outcomes.folds)
        return measure(outcomes, judged(scores[model])), auc

    measured, aucs = {}, {}
    for model, found in zip(scores, map_in_threads(assess, scores, rows=len(outcomes.labels)), strict=True):
        measured[model], aucs[model] = found
    evidence = evidence_frame(outcomes, measured)
    test = luck_test(skill_columns(evidence), seed=seed)
    statistics = test.statistics.groupby(level="model", sort=False).max().sort_values(ascending=False, kind="stable")
    selected = str(statistics.index[0])
    strongest, delay_share = test.statistics[selected].idxmax(), None
    if (mean := pd.Series(measured[selected][strongest].daily).mean()) > 0:
        delay_share = float(np.clip(delayed_mean(outcomes, judged(scores[selected]), strongest) / mean, 0, 1))

    question = outcomes.question
    p_value = detectable = None
    if test.p_value is None:
        needed = dates_needed(outcomes.block, outcomes.fewest_dates)
        sentence = (
            f"Not enough data to judge {question}: there are {len(evidence):,} usable test dates, "
            f"and this horizon needs {needed:,}. Use a longer history."
        )
    else:
        p_value, detectable = test.p_value, _detectable_auc(outcomes, test, measured)
        if RETURNS in measured[selected]:
            # With skewed returns, volatility predicts ranks but earns nothing. So the portfolio must pass too.
            p_value = max(p_value, luck_test(evidence[[(selected, RETURNS)]], seed=seed).p_value or 0)
        ranks_only, on_survivors, by_hindsight = test.p_value < LEVEL <= p_value, "", False
        if allowed_for:
            own = scores[selected].astype(float, copy=False)
            t_before, p_before = _test_alone(outcomes, own, test, seed)
            change = f"t goes from {t_before:.2f} to {statistics[selected]:.2f}"
            if question == "selection":
                before, after = rank_ics(outcomes, {"before": own, "after": judged(own)}).values()
                change = f"the rank IC goes from {before:.4f} to {after:.4f}"
            on_survivors = f"{allowed_for.attrition.sentence} Allowing for that, {change}."
            by_hindsight, p_value = p_before < LEVEL <= p_value, max(p_value, p_before)
        figures = [
            f"p = {p_value:.2g}" + (f" for returns and {test.p_value:.2g} for ranks" if ranks_only else ""),
            *([f"allowing for picking the best of {len(scores)}"] if len(scores) > 1 else []),
            f"t = {statistics[selected]:.2f}, AUC {aucs[selected]:.3f}",
        ]
        parts = [
            _answer(question, selected, p_value < LEVEL, ranks_only, by_hindsight),
            on_survivors,
            "A backtest tells if it pays after costs." if p_value < LEVEL else "This is no basis for trading.",
            f"{STATISTICS.strip()} {', '.join(figures)}.",
            f"This much data can detect an AUC of {detectable:.3f} or more." if detectable else "",
            "" if by_hindsight else _note_on_auc(outcomes, aucs[selected], detectable, p_value < LEVEL, ranks_only),
            "" if delay_share is None else f"{delay_share:.0%} of the evidence survives a bar's delay.",
        ]
        sentence = " ".join(filter(None, parts))
    skill = p_value is not None and p_value < LEVEL
    verdict = Verdict(skill, p_value, detectable, sentence, question, delay_share, 1, p_value, survivors is not None)
    return Judgement(verdict, selected, statistics, aucs, evidence)


def _test_alone(outcomes: Outcomes, scores: np.ndarray, among: MaxTest, seed: int) -> tuple[float, float]:
    """One model's largest t statistic, and its p-value against the best that luck gave in the test `among`."""
    evidence = evidence_frame(outcomes, {"own": measure(outcomes, scores)})
    claimed = skill_columns(evidence)
    statistic = max(t_statistic(claimed[column].to_numpy(), outcomes.block) for column in claimed)
    earned = luck_test(evidence[[("own", RETURNS)]], seed=seed).p_value if RETURNS in evidence["own"] else 0
    return statistic, max(share_reaching(among.largest, statistic), earned or 0)


def _detectable_auc(outcomes: Outcomes, test: MaxTest, measured: Mapping[str, Mapping[str, Evidence]]) -> float | None:
    """The AUC that the median model would need, by its most sensitive statistic, to pass four times in five.

    The detectable correlation is r = standard error × (critical t + Φ⁻¹(power)) / signal share. For normal scores,
    AUC = Φ(r × the labels' separation / √2).
    """
    shares = pd.Series([measured[model][name].signal_share for model, name in test.errors.index], test.errors.index)
    correlations = test.errors / shares.where(shares > 0) * (test.critical + norm.ppf(_POWER))
    detectable = norm.cdf(correlations.groupby(level="model").min().median() * outcomes.separation / np.sqrt(2))
    return float(detectable) if np.isfinite(detectable) else None


def _answer(question: Question, model: str, skill: bool, ranks_only: bool, by_hindsight: bool) -> str:
    if skill:
        return f"Skill found: {model} does better at {question} than luck would."
    finding = "did no better than luck could"
    if by_hindsight:
        finding = "did well only in ways that picking the symbols with hindsight explains"
    elif ranks_only:
        finding = "predicts ranks, but the symbols that it favours earned no more than luck would explain"
    return f"No skill found: at {question} the best model, {model}, {finding}."


def _note_on_auc(outcomes: Outcomes, auc: float, detectable: float | None, skill: bool, ranks_only: bool) -> str:
    """An explanation for an AUC that seems to contradict the answer or is too good to be true. Otherwise empty."""
    if ranks_only:
        return "Skewed returns can raise an AUC in this way, with nothing to earn."
    if not skill and detectable and round(auc, 3) >= round(detectable, 3):
        return f"The model's AUC is that high without skill because {_WHY_AUC_OVERSTATES[outcomes.question]}."
    if skill and round(auc, 3) <= 0.5:
        return "The AUC hides the skill, which comes from the larger moves or from one part of the scores."
    if skill and outcomes.from_returns and auc > SUSPICIOUS_AUC:
        return "Check the data: on market prices, an AUC this high is more often a fault than a real edge."
    return ""


def p_value_all_tries(own: pd.DataFrame, others: Sequence[pd.DataFrame], *, seed: int) -> float | None:
    """The p-value of the evidence frame `own`, allowing for having also tried the evidence frames in `others`.

    With no others it equals the verdict's p-value, and it is never lower. None if `own` has too few dates.
    """
    test = luck_test(skill_columns(own), seed=seed)
    if test.p_value is None:
        return None
    p_values = [test.p_value]
    if others:
        p_values.append(
            _chance_across_tries(test.statistics.max(), [skill_columns(one) for one in (own, *others)], seed)
        )
    if not (returns := _returns_of_best(own)).empty:
        check = luck_test(returns, seed=seed)
        p_values.append(check.p_values.iloc[0])
        if theirs := [one for one in map(_returns_of_best, others) if not one.empty]:
            p_values.append(_chance_across_tries(check.statistics.iloc[0], [returns, *theirs], seed))
    return float(max(p_values))


def _returns_of_best(evidence: pd.DataFrame) -> pd.DataFrame:
    """The RETURNS column of the model that predicts ranks best. An empty frame for a timing study."""
    if RETURNS not in evidence.columns.get_level_values(-1):
        return evidence.iloc[:, :0]
    ranks, block = skill_columns(evidence), evidence.attrs["block"]
    best = max(ranks, key=lambda column: t_statistic(ranks[column].to_numpy(), block))
    return evidence[[(best[0], RETURNS)]]


def _chance_across_tries(statistic: float, tries: list[pd.DataFrame], seed: int) -> float:
    """The chance that luck gives any column of any try a t statistic this large."""
    by_block = defaultdict(list)
    for one in tries:
        by_block[one.attrs["block"], one.attrs["fewest_dates"]].append(one)
    # Tries with different block lengths cannot share draws. They count as independent, which errs on the safe side.
    chances = []
    for group in by_block.values():
        joined = pd.concat(group, axis=1, keys=range(len(group)), sort=True)
        joined.attrs = group[0].attrs
        if len(largest := luck_test(joined, seed=seed).largest):
            chances.append(share_reaching(largest, statistic))
    return float(1 - np.prod(1 - np.array(chances)))
