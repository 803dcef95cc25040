"""Category encoding, imputation, scaling and regimes, fitted on each fold's past and shared by all its models."""

import threading
from dataclasses import dataclass
from functools import cached_property, lru_cache
from typing import Any

import numpy as np
from sklearn.impute import SimpleImputer
from sklearn.pipeline import Pipeline
from sklearn.preprocessing import StandardScaler

from nextbar.data import spill
from nextbar.features.categories import CategoryUpRates
from nextbar.features.dataset import Dataset
from nextbar.features.labels import Question
from nextbar.features.regimes import REGIME_NAMES, Regimes, state_columns
from nextbar.models.folds import Fold, Folds
from nextbar.models.model import MOST_ROWS
from nextbar.models.weights import age, row_weights
from nextbar.study.settings import Study

SCALER_ROWS = 50_000
_ROWS_AT_ONCE = 16_384


@dataclass(frozen=True)
class FoldArrays:
    """One fold, ready for any model. Models share these arrays across threads, so none can be written to."""

    question: Question
    steps: list[tuple[str, Any]]
    groups: tuple[str, ...]  # of the feature in each column, but for the regimes
    rows: np.ndarray  # the position in the dataset of each training row
    train: np.ndarray
    labels: np.ndarray
    weights: np.ndarray | None  # with a mean of 1; None where all rows count alike
    dates: np.ndarray
    label_ends: np.ndarray
    returns: np.ndarray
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
        return spill.spilled(row_weights(self.dataset, self.study.weights))

    def prepared(self, fold: Fold) -> FoldArrays:
        with self._locks[fold.number]:
            return self._recent(fold.number)

    def only(self, fold: Fold) -> "OneFold":
        return OneFold(self.study, self.folds, self.prepared(fold))


@dataclass(frozen=True)
class OneFold:
    """All that a fit needs of `FoldData`, for a worker that is not to hold the whole matrix."""

    study: Study
    folds: Folds
    fold: FoldArrays

    def prepared(self, fold: Fold) -> FoldArrays:
        return self.fold


def _prepare(dataset: Dataset, study: Study, fold: Fold, weights: np.ndarray) -> FoldArrays:
    available = fold.training_rows(dataset.keys)
    rows = available[sample(len(available), max(MOST_ROWS, *study.most_rows.values(), 0), study.seed)]
    dates = dataset.keys["date"].to_numpy()[rows]
    weights = weights[rows] * (age(dates) if "age" in study.weights else 1)
    labels, train = dataset.keys["label"].to_numpy(), dataset.take(rows)
    steps: list[tuple[str, Any]] = []
    if categories := [at for at, feature in enumerate(dataset.matrix.sources) if feature.is_category]:
        steps.append(("categories", CategoryUpRates(categories).fit(train, labels[rows])))
    scaling = [("impute", SimpleImputer(keep_empty_features=True)), ("scale", StandardScaler(copy=False))]
    if study.regimes:
        scaling.append(("regimes", Regimes(state_columns(dataset.names), study.seed)))
    sampled = train[sample(len(rows), SCALER_ROWS, study.seed)].copy()
    Pipeline(scaling).fit(steps[0][1].transform(sampled) if steps else sampled)
    steps += scaling

    def transformed(features: np.ndarray) -> np.ndarray:
        for _, step in steps:
            features = step.transform(features)
        return features

    # In parts, so that the copies which each step makes stay small.
    width, tested = len(prepared_names(dataset, study)), np.arange(fold.test.start, fold.test.stop)
    ready = train if train.shape[1] == width else np.empty((len(train), width), np.float32)
    for part in _parts(len(train)):
        ready[part] = transformed(train[part])
    test = spill.empty((len(tested), width), np.float32, among=len(labels))
    for part in _parts(len(tested)):
        test[part] = transformed(dataset.take(tested[part]))
        spill.release(test)
    prepared = FoldArrays(
        dataset.question,
        steps,
        tuple(feature.group for feature in dataset.matrix.sources),
        rows,
        ready,
        labels[rows].astype(np.int8),
        weights / weights.mean() if np.ptp(weights) else None,
        dates,
        dataset.keys["label_end"].to_numpy()[rows],
        dataset.keys["forward_return"].to_numpy()[rows],
        len(available),
        test,
        labels[fold.test].copy(),
    )
    spill.release()
    return prepared


def _parts(count: int) -> list[slice]:
    return [slice(start, start + _ROWS_AT_ONCE) for start in range(0, count, _ROWS_AT_ONCE)]
