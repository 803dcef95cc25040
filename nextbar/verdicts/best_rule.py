"""Does the selected model beat the best one-line rule? docs/models.md gives the method and its measured error rates."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from itertools import groupby

import numpy as np
import pandas as pd

from nextbar.features.survivorship import Survivors
from nextbar.models.fitting import Fit, tested_scores
from nextbar.models.rules import NormalScores
from nextbar.output.threads import map_in_threads
from nextbar.verdicts.bootstrap import LEVEL, max_test, t_statistic
from nextbar.verdicts.evidence import RETURNS, measure, rank_ics
from nextbar.verdicts.outcomes import Outcomes
from nextbar.verdicts.skill import Verdict
from nextbar.verdicts.wording import with_caution

_JITTER = 1e-10  # far below the step between two float32 scores


@dataclass(frozen=True)
class BestRule:
    """The best one-line rule, picked on each fold's past alone, and whether the selected model beats it.

    Attributes:
        name: The last fold's rule, as `models` would name it, such as "rule:-return_5".
        by_fold: Each fold's rule. `statistic` and `rank_ic` are for these rules, each on its own fold's test dates.
        beaten: True if `p_value` is below 0.05.
        p_value: The chance of the model's lead if no model were better than the rule. It is the larger of two: against
            `by_fold`, and against `name` on all folds. None with too few dates.
        statistic: The rule's evidence, in standard errors above luck.
        rank_ic: The rule's rank IC, as in the leaderboard. None for one symbol.
        sentence: The answer in words.
    """

    name: str
    by_fold: tuple[str, ...]
    beaten: bool
    p_value: float | None
    statistic: float
    rank_ic: float | None
    sentence: str


@dataclass(frozen=True)
class PickedRules:
    """Each list has an entry for each test fold."""

    names: tuple[str, ...]  # the best rule on the fold's past
    fits: list[Fit]  # of that rule
    fits_of_last: list[Fit]  # of the last fold's rule


def compare_with_rule(
    outcomes: Outcomes,
    fits: Mapping[str, list[Fit]],
    selected: str,
    rules: PickedRules,
    *,
    seed: int,
    survivors: Survivors | None,
) -> BestRule:
    """Bootstrap each model's daily evidence less the rule's.

    The test is one-sided, and allows for having selected the best model. It is read on the statistic by which the
    model or the rule is strongest, so that a lead on a weak statistic does not count. The model must beat both each
    fold's own pick and the last fold's pick on all folds: else an early fold's poor pick would hand it the win.
    """
    allowed_for = survivors if outcomes.directional else None

    def evidence(own: list[Fit], ties: np.random.Generator | None) -> pd.DataFrame:
        scores = _order_alone(outcomes, own, ties)
        if allowed_for:
            scores = allowed_for.without_favoured(scores)
        measured = measure(outcomes, scores)
        return pd.DataFrame({name: one.daily for name, one in measured.items() if name != RETURNS})

    def statistics(daily: pd.DataFrame) -> pd.Series:
        return daily.apply(lambda series: t_statistic(series.to_numpy(), outcomes.block))

    names = rules.names
    of_rules = [rules.fits, rules.fits_of_last] if len(set(names)) > 1 else [rules.fits]
    jobs = [*((own, np.random.default_rng(seed)) for own in fits.values()), *((own, None) for own in of_rules)]
    frames = list(map_in_threads(lambda job: evidence(*job), jobs, rows=len(outcomes.labels)))
    ours, rivals = dict(zip(fits, frames, strict=False)), frames[len(fits) :]

    def p_value_against(rule: pd.DataFrame) -> float:
        # Rounded, so that a model that is the rule does not differ from it by rounding.
        leads = pd.concat({model: (own - rule).round(9) for model, own in ours.items()}, axis=1)
        test = max_test(leads, outcomes.block, seed=seed, fewest_dates=outcomes.fewest_dates)
        return float(test.p_values[selected, np.maximum(statistics(ours[selected]), statistics(rule)).idxmax()])

    found = np.max([p_value_against(rival) for rival in rivals])
    p_value = None if np.isnan(found) else 1.0 if selected == names[-1] else float(found)

    statistic, ic = float(statistics(rivals[0]).max()), rank_ics(outcomes, {"": tested_scores(rules.fits)})[""]
    figures = f"t = {statistic:z.2f}" + (f" and a rank IC of {ic:z.4f}" if outcomes.question == "selection" else "")
    parts = [
        _answer(selected, names[-1], p_value),
        f"Picked on each fold's past alone, the rule was {_by_fold(names)}.",
        f"Out of sample, that choice has {figures}.",
        "The t statistic and the paired test allow for survivorship." if allowed_for else "",
    ]
    beaten, sentence = p_value is not None and p_value < LEVEL, " ".join(filter(None, parts))
    return BestRule(names[-1], names, beaten, p_value, statistic, None if np.isnan(ic) else ic, sentence)


def naming_the_rule(verdict: Verdict, selected: str, rule: BestRule) -> Verdict:
    """The verdict, with the answer about the rule placed before its statistics."""
    if verdict.p_value is None or rule.p_value is None:
        return verdict
    told = _answer(selected, rule.name, rule.p_value)
    if rule.beaten and not verdict.skill:
        told += " That alone is not skill."
    return replace(verdict, sentence=with_caution(verdict.sentence, told))


def _order_alone(outcomes: Outcomes, fits: list[Fit], ties: np.random.Generator | None) -> np.ndarray:
    """Out-of-sample scores as ranks within the date or, for timing, as normal scores. `ties` breaks ties at random.

    Otherwise a model could beat its own rule by merely reshaping it: by a curve or, as a tree does, into steps.
    """

    def untied(scores: np.ndarray) -> np.ndarray:
        return scores + _JITTER * ties.random(len(scores)) if ties else scores

    if outcomes.question == "selection":
        return np.nan_to_num(outcomes.rows.ranks(untied(tested_scores(fits))))
    tested = [fit for fit in fits if fit.role == "test"]
    # In float32, as the test scores are, so that a tree's leaf has one value in both.
    shapes = [NormalScores().fit(untied(fit.common_scores.astype(np.float32))) for fit in tested]
    return np.concatenate([shape.transform(untied(fit.scores)) for shape, fit in zip(shapes, tested, strict=True)])


def _answer(model: str, rule: str, p_value: float | None) -> str:
    if p_value is None:
        return f"There are too few dates to compare {model} with the best one-line rule, {rule}."
    if model == rule:
        return f"{model} is itself the best one-line rule."
    finding = "beats" if p_value < LEVEL else "is not shown to beat"
    return f"{model} {finding} the best one-line rule, {rule} (paired p = {p_value:.2g})."


def _by_fold(names: Sequence[str]) -> str:
    """For example `rule:a in fold 1, rule:b in folds 2 to 5`."""
    if len(set(names)) == 1:
        return f"{names[0]} in every fold"
    runs = [(name, [fold for fold, _ in run]) for name, run in groupby(enumerate(names, 1), lambda pair: pair[1])]
    return ", ".join(
        f"{name} in " + (f"folds {folds[0]} to {folds[-1]}" if folds[1:] else f"fold {folds[0]}")
        for name, folds in runs
    )
