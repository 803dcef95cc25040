"""Imputation, scaling and regimes, fitted on each fold's past and shared by all its models."""

import threading
from dataclasses import dataclass
from functools import lru_cache
from typing import Any

import numpy as np
from sklearn.impute import SimpleImputer
from sklearn.pipeline import Pipeline
from sklearn.preprocessing import StandardScaler

from nextbar.features.dataset import Dataset
from nextbar.features.regimes import REGIME_NAMES, Regimes, state_columns
from nextbar.models.catalogue import MOST_ROWS
from nextbar.models.folds import Fold
from nextbar.study.settings import Study

SCALER_ROWS = 50_000


@dataclass(frozen=True)
class Prepared:
    steps: list[tuple[str, Any]]
    train: np.ndarray
    labels: np.ndarray
    dates: np.ndarray
    label_ends: np.ndarray
    available_rows: int
    test: np.ndarray
    test_labels: np.ndarray


def sample(count: int, most: int, seed: int) -> np.ndarray | slice:
    """At most `most` of `count` positions, in order."""
    if count <= most:
        return slice(None)
    return np.sort(np.random.default_rng(seed).choice(count, most, replace=False))


def prepared_names(dataset: Dataset, study: Study) -> tuple[str, ...]:
    return dataset.names + (REGIME_NAMES if study.regimes else ())


class FoldData:
    """Prepares each fold once for all its models, and holds two at a time."""

    def __init__(self, dataset: Dataset, study: Study, folds: list[Fold]) -> None:
        self.dataset, self.study, self.folds = dataset, study, folds
        self._locks = [threading.Lock() for _ in folds]
        self._recent = lru_cache(maxsize=2)(lambda number: _prepare(dataset, study, folds[number]))

    def __reduce__(self) -> tuple[Any, ...]:
        return FoldData, (self.dataset, self.study, self.folds)

    def prepared(self, number: int) -> Prepared:
        with self._locks[number]:
            return self._recent(number)


def _prepare(dataset: Dataset, study: Study, fold: Fold) -> Prepared:
    available = fold.training_rows(dataset.keys)
    rows = available[sample(len(available), MOST_ROWS, study.seed)]
    steps: list[tuple[str, Any]] = [
        ("impute", SimpleImputer(keep_empty_features=True)),
        ("scale", StandardScaler(copy=False)),
    ]
    if study.regimes:
        steps.append(("regimes", Regimes(state_columns(dataset.names), study.seed)))
    pipeline = Pipeline(steps).fit(dataset.features[rows[sample(len(rows), SCALER_ROWS, study.seed)]])

    def transform(features: np.ndarray) -> np.ndarray:
        ready = np.ascontiguousarray(pipeline.transform(features) if len(features) else features)
        # Models share these arrays across threads.
        ready.flags.writeable = False
        return ready

    labels = dataset.keys["label"].to_numpy()
    return Prepared(
        steps,
        transform(dataset.features[rows]),
        labels[rows].astype(np.int8),
        dataset.keys["date"].to_numpy()[rows],
        dataset.keys["label_end"].to_numpy()[rows],
        len(available),
        transform(dataset.features[fold.test]),
        labels[fold.test],
    )
