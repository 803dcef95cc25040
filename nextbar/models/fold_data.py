"""Each fold's arrays: category encoding, imputation, scaling, regimes and row weights, fitted on the fold's past."""

import threading
from dataclasses import dataclass
from functools import cached_property, lru_cache
from typing import Any

import numpy as np
import pandas as pd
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
from nextbar.study.settings import Study

SCALER_ROWS = 50_000
MOST_BLOCKS = 20  # in a fold's test window
_ROWS_AT_ONCE = 16_384
# Caps on the `size` weight, so that one crash cannot outweigh a year. See `excess_size` and `move_size` for the units.
LARGEST_EXCESS, LARGEST_MOVE = 4.0, 2.0
OLDEST_WEIGHT = 0.25  # the `age` weight of the first training date; the last has 1


@dataclass(frozen=True)
class FoldArrays:
    """One fold, ready for any model. Models share these arrays across threads, so none can be written to."""

    question: Question
    steps: list[tuple[str, Any]]
    groups: tuple[str, ...]  # each column's feature group; the regime columns come last and have none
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
    test_blocks: np.ndarray  # numbers each test row's block of dates, between which errors are measured

    def __post_init__(self) -> None:
        for array in vars(self).values():
            if isinstance(array, np.ndarray):
                array.flags.writeable = False

    def read_test(self, rows: np.ndarray | slice) -> np.ndarray:
        """A copy of some test rows. A large fold's test matrix is on disk, and does not stay in memory."""
        features = self.test[rows].copy()
        spill.release(self.test)
        return features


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
        """Every row's weight, without `age`, which depends on the fold."""
        return spill.spilled(row_weights(self.dataset, self.study.weights))

    def prepared(self, fold: Fold) -> FoldArrays:
        with self._locks[fold.number]:
            return self._recent(fold.number)

    def up_rate(self, fold: Fold) -> float:
        """The share of 1s among the labels that the fold trains on, without preparing its arrays."""
        rows = _bounded(fold.training_rows(self.dataset.keys), self.study)
        return float(self.dataset.keys["label"].to_numpy()[rows].mean(dtype=float))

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


def _bounded(rows: np.ndarray, study: Study) -> np.ndarray:
    """A sample of as many training rows as any of the study's models may take."""
    return rows[sample(len(rows), max(MOST_ROWS, *study.most_rows.values(), 0), study.seed)]


def _prepare(dataset: Dataset, study: Study, fold: Fold, weights: np.ndarray) -> FoldArrays:
    available = fold.training_rows(dataset.keys)
    rows = _bounded(available, study)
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
    for part in row_slices(len(train)):
        ready[part] = transformed(train[part])
    test = spill.empty((len(tested), width), np.float32, among=len(labels))
    for part in row_slices(len(tested)):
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
        _blocks(dataset.keys["date"].iloc[fold.test], study),
    )
    spill.release()
    return prepared


def _blocks(dates: pd.Series, study: Study) -> np.ndarray:
    """Cut sorted dates into at most MOST_BLOCKS equal runs, each long enough that their labels hardly overlap."""
    day, days = pd.factorize(dates)
    count = np.clip(len(days) // study.timeline.block_length(study.horizon), 1, MOST_BLOCKS)
    return (day * count // max(len(days), 1)).astype(np.int8)


def row_slices(count: int) -> list[slice]:
    return [slice(start, start + _ROWS_AT_ONCE) for start in range(0, count, _ROWS_AT_ONCE)]


def row_weights(dataset: Dataset, kinds: tuple[str, ...]) -> np.ndarray:
    """Each row's label weight × its `size` and `uniqueness`, if in `kinds`. All are known by the row's `label_end`."""
    keys = dataset.keys
    weights = keys["weight"].to_numpy(float)
    if "size" in kinds:
        weights = weights * (excess_size(keys) if dataset.question == "selection" else move_size(keys))
    if "uniqueness" in kinds:
        weights = weights * uniqueness(keys)
    return weights


def excess_size(keys: pd.DataFrame) -> np.ndarray:
    """|return − the date's median| / the date's mean of that distance, so volatile dates weigh no more than calm."""
    moves, dates = keys["forward_return"], keys["date"]
    distance = (moves - moves.groupby(dates).transform("median")).abs()
    return (distance / distance.groupby(dates).transform("mean")).clip(upper=LARGEST_EXCESS).fillna(0).to_numpy()


def move_size(keys: pd.DataFrame) -> np.ndarray:
    return (keys["forward_return"] / keys["volatility"]).abs().clip(upper=LARGEST_MOVE).fillna(0).to_numpy()


def uniqueness(keys: pd.DataFrame) -> np.ndarray:
    """The mean, over a label's dates, of 1 / the number of the symbol's open positions (López de Prado, 2018).

    Positions count whether or not they end up with a label, since that may be unknown when this label ends.
    """
    dates = np.unique(keys["date"].to_numpy())
    first = dates.searchsorted(keys["date"].to_numpy()) + 1
    # An unknown end sorts last, so such a position stays open.
    stop = np.maximum(dates.searchsorted(keys["label_end"].to_numpy(), "right"), first + 1)
    shares = np.empty(len(keys))
    for rows in keys.groupby("symbol", observed=True).indices.values():
        opened, closed = (np.bincount(edge[rows], minlength=len(dates) + 2) for edge in (first, stop))
        alone = np.append(0, np.cumsum(1 / np.maximum(np.cumsum(opened - closed), 1)))
        shares[rows] = (alone[stop[rows]] - alone[first[rows]]) / (stop[rows] - first[rows])
    return shares


def age(dates: np.ndarray) -> np.ndarray:
    """Weights that rise exponentially from OLDEST_WEIGHT on the first of the sorted `dates` to 1 on the last."""
    return np.asarray(OLDEST_WEIGHT ** ((dates[-1] - dates) / max(dates[-1] - dates[0], np.timedelta64(1, "D"))))
