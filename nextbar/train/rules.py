"""Gathers a run's features as one-line rules: measures each, and scores every fold with the best on its past."""

from collections.abc import Iterator
from dataclasses import replace

import numpy as np
import pandas as pd

from nextbar.data import spill
from nextbar.features.matrix import FeatureMatrix
from nextbar.features.survivorship import Survivors
from nextbar.models.fitting import Fit, fit_rule
from nextbar.models.fold_data import FoldData
from nextbar.models.rules import rule_name
from nextbar.train.prepare import TrainingData
from nextbar.verdicts.feature_evidence import measure_features

FEATURES_IC = ["feature", "rank_ic", "low", "high", "dates"]


def one_line_rules(ready: TrainingData, survivors: Survivors | None) -> tuple[pd.DataFrame, list[tuple[str, Fit]]]:
    """Each feature's rank IC, and each test fold's best rule with its fit. Both are empty if no feature is a number.

    `survivors` covers all the dataset's rows.
    """
    dataset, study, folds = ready.dataset, ready.plan.study, ready.folds.folds
    candidates = _candidates(ready)
    if not candidates:
        return pd.DataFrame(columns=FEATURES_IC), []

    def columns() -> Iterator[tuple[str, np.ndarray]]:
        for name, matrix in candidates.items():
            yield name, matrix.values[:, 0]
            spill.release()

    found = measure_features(dataset.keys, columns(), len(candidates), folds.tested, ready.plan.label, survivors)
    rules = [
        (rule_name(name, sign), fit_rule(FoldData(replace(dataset, matrix=candidates[name]), study, folds), sign, fold))
        for fold, (name, sign) in zip(folds.tested, found.picks, strict=True)
    ]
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
