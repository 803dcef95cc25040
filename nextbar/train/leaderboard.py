"""Joins the fits of every model and fold into probabilities, a leaderboard and a verdict.

This module manages the memory of a large market, so that the statistics that it calls need not.
"""

from collections.abc import Mapping

import numpy as np
import pandas as pd

from nextbar.data import spill
from nextbar.errors import NextbarError
from nextbar.features.survivorship import Survivors
from nextbar.models.catalogue import BASELINE
from nextbar.models.fitting import FailedFit, Fit, tested_probabilities, tested_scores
from nextbar.models.fold_data import prepared_names
from nextbar.models.scores import metrics
from nextbar.output.threads import map_in_threads
from nextbar.study.timeline import session_dates
from nextbar.train.factors import liquidity_evidence
from nextbar.train.prepare import TrainingData
from nextbar.train.rules import one_line_rules
from nextbar.verdicts.auc import auc_intervals, auc_within_folds
from nextbar.verdicts.best_rule import compare_with_rule, naming_the_rule
from nextbar.verdicts.comparison import LATER_METRICS, METRICS, Comparison
from nextbar.verdicts.evidence import rank_ics
from nextbar.verdicts.outcomes import outcomes_for
from nextbar.verdicts.skill import Judgement, judge_scores

# By model, then by fold number.
FitsByModel = Mapping[str, list[Fit | FailedFit]]


def judge_models(ready: TrainingData, by_model: FitsByModel) -> Comparison:
    """Rank the models by their evidence, and test the best against luck and against the best one-line rule."""
    data, label = ready.folds, ready.plan.label
    study, keys, tested = data.study, data.dataset.keys, data.folds.tested
    fits, errors = _split_off_failures(by_model)
    sizes = [fold.test.stop - fold.test.start for fold in tested]
    rows = keys.iloc[tested[0].test.start :].reset_index(drop=True)
    rows["fold"] = np.repeat([fold.number for fold in tested], sizes).astype(np.int16)

    calibrated = map_in_threads(
        lambda own: spill.spilled(tested_probabilities(data, own)), fits.values(), rows=len(rows)
    )
    stored = dict(zip(fits, calibrated, strict=True))
    any_fits = next(iter(fits.values()))
    stored[BASELINE] = spill.spilled(np.repeat([any_fits[fold.number].up_rate for fold in tested], sizes))
    probabilities = spill.OneAtATime(stored, stored.__getitem__)

    # The verdict uses scores, not probabilities: calibration weighs the folds unevenly, which costs power.
    scores = spill.OneAtATime(fits, lambda name: tested_scores(fits[name]))
    spill.release()
    survivors = Survivors.of(ready.data, data.dataset.matrix.rows)
    features_ic, rules = one_line_rules(ready, survivors)
    survivors = survivors and survivors.subset(slice(-len(rows), None))
    outcomes = outcomes_for(keys, rows["fold"].to_numpy(), label)
    spill.release()
    in_bars = data.dataset.matrix.rows[-len(rows) :]
    judged = judge_scores(outcomes, scores, seed=study.seed, survivors=survivors)
    ics, block = rank_ics(outcomes, scores), outcomes.block
    liquidity = liquidity_evidence(ready.data, in_bars, outcomes, scores[judged.selected], survivors, study.seed)
    verdict, best_rule = judged.verdict, None
    spill.release()
    if rules:
        best_rule = compare_with_rule(outcomes, fits, judged.selected, rules, seed=study.seed, survivors=survivors)
        verdict = naming_the_rule(verdict, judged.selected, best_rule)
    del outcomes, survivors  # Several arrays as long as the rows, which the leaderboard does not need.
    leaderboard = _leaderboard(rows, probabilities, judged, block, ics, errors, study.seed)
    names = prepared_names(data.dataset, study)
    return Comparison(
        rows,
        probabilities,
        fits,
        names,
        leaderboard,
        judged.selected,
        verdict,
        judged.evidence,
        label,
        liquidity,
        features_ic,
        best_rule,
    )


def _split_off_failures(by_model: FitsByModel) -> tuple[dict[str, list[Fit]], dict[str, str]]:
    fits, errors = {}, {}
    for name, own in by_model.items():
        if failures := [outcome.reason for outcome in own if isinstance(outcome, FailedFit)]:
            errors[name] = failures[0]
        else:
            fits[name] = [outcome for outcome in own if isinstance(outcome, Fit)]
    if not fits:
        reasons = " ".join(f"{name}: {reason.rstrip('.')}." for name, reason in errors.items())
        raise NextbarError(f"Every model failed. {reasons} Correct their parameters, or choose others with --models.")
    return fits, errors


def _leaderboard(
    rows: pd.DataFrame,
    probabilities: Mapping[str, np.ndarray],
    judged: Judgement,
    block: int,
    ics: dict[str, float],
    errors: dict[str, str],
    seed: int,
) -> pd.DataFrame:
    spill.release()
    known = rows["label"].notna().to_numpy()
    labels, folds = rows["label"].to_numpy(dtype=float)[known], rows["fold"].to_numpy()[known]
    scored = spill.OneAtATime(probabilities, lambda name: probabilities[name][known])
    offsets = auc_intervals(session_dates(rows)[known], labels, scored, block, seed=seed, folds=folds)
    records: list[dict[str, object]] = []
    names = [*judged.statistics.index, BASELINE]
    of_each = map_in_threads(lambda name: metrics(labels, scored[name]), names, rows=len(labels))
    for name, pooled in zip(names, of_each, strict=True):
        auc = judged.aucs[name] if name in judged.aucs else auc_within_folds(labels, scored[name], folds)
        low, high = np.clip(auc + np.array(offsets[name]), 0, 1)
        records.append(
            {"name": name, **pooled, "auc": auc, "auc_low": low, "auc_high": high, "pooled_auc": pooled["auc"]}
            | {"statistic": judged.statistics.get(name), "rank_ic": ics.get(name)}
        )
    records += [{"name": name, "error": reason} for name, reason in errors.items()]
    table = pd.DataFrame(
        records, columns=["name", *METRICS, "auc_low", "auc_high", "statistic", "error", *LATER_METRICS]
    )
    return table.astype({"statistic": float, "rank_ic": float, "rank_ic_beyond_styles": float, "error": "str"})
