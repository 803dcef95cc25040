"""The steps from settings to folds, which the train flow and `evaluate` share."""

from collections.abc import Mapping
from pathlib import Path

import pandas as pd

from nextbar.data.checks import check_dataset
from nextbar.data.sessions import check_calendar
from nextbar.errors import InputError
from nextbar.features.audit import audit_features
from nextbar.features.dataset import Dataset, build_dataset
from nextbar.features.matrix import check_feature_settings
from nextbar.models.candidates import Candidate, choose_candidates
from nextbar.models.folds import fewest_dates, walk_forward
from nextbar.models.preparation import FoldData
from nextbar.study.settings import Study


def check_settings(study: Study) -> list[Candidate]:
    """Refuse what cannot work, before any download or fit."""
    check_feature_settings(study)
    check_calendar(study)
    return choose_candidates(study)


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
