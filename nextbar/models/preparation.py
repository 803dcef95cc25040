"""Category encoding, imputation, scaling and regimes, fitted on each fold's past and shared by all its models."""

import threading
from dataclasses import dataclass
from functools import cached_property, lru_cache
from typing import Any

import numpy as np
from sklearn.impute import SimpleImputer
from sklearn.pipeline import Pipeline
from sklearn.preprocessing import StandardScaler

from nextbar.features.categories import CategoryUpRates
from nextbar.features.dataset import Dataset
from nextbar.features.regimes import REGIME_NAMES, Regimes, state_columns
from nextbar.models.folds import Fold, Folds
from nextbar.models.model import MOST_ROWS
from nextbar.models.weights import age, row_weights
from nextbar.study.settings import Study

SCALER_ROWS = 50_000
_ROWS_AT_ONCE = 16_384


@dataclass(frozen=True)
class Prepared:
    """One fold, ready for any model. Models share these arrays across threads, so none can be written to."""

    steps: list[tuple[str, Any]]
    rows: np.ndarray  # the position in the dataset of each training row
    train: np.ndarray
    labels: np.ndarray
    weights: np.ndarray | None  # with a mean of 1; None where all rows count alike
    dates: np.ndarray
    label_ends: np.ndarray
    available_rows: int
    test: np.ndarray
    test_labels: np.ndarray

    def __post_init__(self) -> None:
        for array in vars(self).values():
            if isinstance(array, np.ndarray):
                array.flags.writeable = False


def sample(count: int, most: int, seed: int) -> np.ndarray | slice:
    """At most `most` of `count` positions, in order."""
    if count <= most:
        return slice(None)
    return np.sort(np.random.default_rng(seed).choice(count, most, replace=False))


def prepared_names(dataset: Dataset, study: Study) -> tuple[str, ...]:
    return dataset.names + (REGIME_NAMES if study.regimes else ())


class FoldData:
    """Prepares each fold once for all its models, and holds two at a time."""

    def __init__(self, dataset: Dataset, study: Study, folds: Folds) -> None:
        self.dataset, self.study, self.folds = dataset, study, folds
        by_number = {fold.number: fold for fold in folds}
        self._locks = {number: threading.Lock() for number in by_number}
        self._recent = lru_cache(maxsize=2)(lambda number: _prepare(dataset, study, by_number[number], self.weights))

    def __reduce__(self) -> tuple[Any, ...]:
        return FoldData, (self.dataset, self.study, self.folds)

    @cached_property
    def weights(self) -> np.ndarray:
        """Of every row, but for its age."""
        return row_weights(self.dataset, self.study.weights)

    def prepared(self, fold: Fold) -> Prepared:
        with self._locks[fold.number]:
            return self._recent(fold.number)


def _prepare(dataset: Dataset, study: Study, fold: Fold, weights: np.ndarray) -> Prepared:
    available = fold.training_rows(dataset.keys)
    rows = available[sample(len(available), MOST_ROWS, study.seed)]
    dates = dataset.keys["date"].to_numpy()[rows]
    weights = weights[rows] * (age(dates) if "age" in study.weights else 1)
    labels, train, test = dataset.keys["label"].to_numpy(), dataset.take(rows), dataset.take(fold.test)
    steps: list[tuple[str, Any]] = []
    if categories := [at for at, feature in enumerate(dataset.matrix.sources) if feature.is_category]:
        steps.append(("categories", encoder := CategoryUpRates(categories).fit(train, labels[rows])))
        train, test = encoder.transform(train), encoder.transform(test)
    scaling = [("impute", SimpleImputer(keep_empty_features=True)), ("scale", StandardScaler(copy=False))]
    if study.regimes:
        scaling.append(("regimes", Regimes(state_columns(dataset.names), study.seed)))
    pipeline = Pipeline(scaling).fit(train[sample(len(rows), SCALER_ROWS, study.seed)].copy())

    def transform(features: np.ndarray) -> np.ndarray:
        # In parts, so that the copies which each step makes stay small.
        shape = len(features), len(prepared_names(dataset, study))
        ready = features if features.shape == shape else np.empty(shape, features.dtype)
        for start in range(0, len(features), _ROWS_AT_ONCE):
            part = slice(start, start + _ROWS_AT_ONCE)
            ready[part] = pipeline.transform(features[part])
        return ready

    return Prepared(
        steps + scaling,
        rows,
        transform(train),
        labels[rows].astype(np.int8),
        weights / weights.mean() if np.ptp(weights) else None,
        dates,
        dataset.keys["label_end"].to_numpy()[rows],
        len(available),
        transform(test),
        labels[fold.test].copy(),
    )
