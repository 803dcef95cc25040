"""The steps from settings to folds, which the train flow and `evaluate` share."""

from collections.abc import Mapping
from pathlib import Path

import pandas as pd

from nextbar.data.checks import check_dataset
from nextbar.errors import InputError
from nextbar.features.audit import audit_features
from nextbar.features.dataset import Dataset, build_dataset
from nextbar.features.matrix import check_feature_settings
from nextbar.models.candidates import Candidate, choose_candidates
from nextbar.models.folds import fewest_dates, walk_forward
from nextbar.models.preparation import FoldData
from nextbar.study import Study


def check_settings(study: Study) -> list[Candidate]:
    """Refuse what cannot work, before any download or fit."""
    check_feature_settings(study)
    return choose_candidates(study)


def within(bars: pd.DataFrame, study: Study) -> pd.DataFrame:
    """The bars from `start` to `end`, both included."""
    if not (study.start or study.end):
        return bars
    dates = bars["date"]
    inside = dates.between(pd.Timestamp(study.start or dates.min()), pd.Timestamp(study.end or dates.max()))
    if not inside.any():
        raise InputError(
            f"No bars lie between {study.start or 'the start'} and {study.end or 'the end'}: they run from "
            f"{dates.min():%Y-%m-%d} to {dates.max():%Y-%m-%d}. Choose dates in that range."
        )
    return bars[inside].reset_index(drop=True)


def dataset_findings(dataset: Dataset, study: Study, docs: Path | None = None) -> pd.DataFrame:
    return check_dataset(dataset.features, dataset.names, dataset.keys, min_dates=fewest_dates(study), docs=docs)


def checked_folds(
    bars: pd.DataFrame, study: Study, timezones: Mapping[str, str], docs: Path | None = None
) -> tuple[FoldData, pd.DataFrame, list[str]]:
    """Features and labels that passed their gate and the look-ahead audit, with the findings and notes."""
    dataset = build_dataset(bars, study, timezones)
    findings = dataset_findings(dataset, study, docs)
    if len(errors := findings.loc[findings["severity"] == "error", "message"]):
        raise InputError(" ".join(errors.head(3)))
    notes = [*dataset.notes, *audit_features(bars, dataset.recipe, seed=study.seed)]
    return FoldData(dataset, study, walk_forward(dataset.keys, study)), findings, notes
