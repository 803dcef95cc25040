"""Gathers a run's features as one-line rules: measures each, and scores every fold with the best on its past."""

from dataclasses import replace
from functools import cache

import pandas as pd

from nextbar.data import spill
from nextbar.features.matrix import FeatureMatrix
from nextbar.features.survivorship import Survivors
from nextbar.models.fitting import Fit, fit_rule
from nextbar.models.fold_data import FoldData
from nextbar.models.folds import Fold
from nextbar.models.rules import rule_name
from nextbar.train.prepare import TrainingData
from nextbar.verdicts.best_rule import PickedRules
from nextbar.verdicts.feature_evidence import measure_features

FEATURES_IC = ["feature", "rank_ic", "low", "high", "dates"]


def one_line_rules(ready: TrainingData, survivors: Survivors | None) -> tuple[pd.DataFrame, PickedRules | None]:
    """Each feature's rank IC, and each test fold's best rule. There is no rule if no feature is a number.

    `survivors` covers all the dataset's rows.
    """
    dataset, study, folds = ready.dataset, ready.plan.study, ready.folds.folds
    candidates = _candidates(ready)
    if not candidates:
        return pd.DataFrame(columns=FEATURES_IC), None

    columns = spill.OneAtATime(candidates, lambda name: candidates[name].values[:, 0])
    found = measure_features(dataset.keys, columns, folds.tested, ready.plan.label, survivors)

    @cache
    def fit(fold: Fold, name: str, sign: int) -> Fit:
        return fit_rule(FoldData(replace(dataset, matrix=candidates[name]), study, folds), sign, fold)

    rules = PickedRules(
        names=tuple(rule_name(*pick) for pick in found.picks),
        fits=[fit(fold, *pick) for fold, pick in zip(folds.tested, found.picks, strict=True)],
        fits_of_last=[fit(fold, *found.picks[-1]) for fold in folds.tested],
    )
    return found.rank_ics[FEATURES_IC], rules


def _candidates(ready: TrainingData) -> dict[str, FeatureMatrix]:
    """By name, a one-column view of each numeric feature of the study, and of its rules."""
    matrices = [ready.dataset.matrix, *(data.dataset.matrix for _, data in ready.rules.values())]
    return {
        name: replace(matrix, values=matrix.values[:, at : at + 1], names=(name,), sources=(feature,))
        for matrix in matrices
        for at, (name, feature) in enumerate(zip(matrix.names, matrix.sources, strict=True))
        if not feature.is_category
    }
