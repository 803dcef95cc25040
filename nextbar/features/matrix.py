"""The values of features, and how they are computed: a column at a time, in threads or on a cluster."""

from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass
from functools import cached_property, partial

import numpy as np
import pandas as pd

from nextbar.data import spill
from nextbar.data.market import MarketData
from nextbar.features.catalogue import catalogue
from nextbar.features.feature import Feature, FeatureInputs
from nextbar.output import progress
from nextbar.output.threads import map_in_threads

_ROWS_AT_ONCE = 8192  # Small enough to be turned from columns into rows inside the processor's cache.


@dataclass(frozen=True, eq=False)
class FeatureMatrix:
    """Column-major float32 feature values, kept on disk when large. Rows are in order of date and then symbol."""

    values: np.ndarray
    names: tuple[str, ...]
    sources: tuple[Feature, ...]  # the feature behind each column
    rows: np.ndarray  # the position of each row in the bars
    files_read: dict[str, set[str]]  # by the user's function that opened them

    def take(self, rows: np.ndarray | slice) -> np.ndarray:
        """Copy these rows into a new row-major array, the layout that classifiers want."""
        positions = np.arange(*rows.indices(len(self.rows))) if isinstance(rows, slice) else rows
        taken = np.empty((len(positions), len(self.names)), dtype=np.float32)
        for start in range(0, len(positions), _ROWS_AT_ONCE):
            part = slice(start, start + _ROWS_AT_ONCE)
            taken[part] = self.values.T.take(positions[part], axis=1).T
            spill.release(self.values)
        return taken


@dataclass(frozen=True, eq=False)
class Computed:
    """One feature's columns by suffix, and the data files that users' functions have opened so far."""

    columns: dict[str, np.ndarray]
    files_read: dict[str, set[str]]


@dataclass(frozen=True, eq=False)
class Columns:
    """All that a thread or a worker needs to compute any one of these features. Users' functions come first."""

    data: MarketData
    lag_from: pd.Timestamp | None
    features: Sequence[Feature]
    since: pd.Timestamp | None = None

    def __reduce__(self) -> tuple[object, ...]:
        return Columns, (self.data, self.lag_from, self.features, self.since)

    @cached_property
    def inputs(self) -> FeatureInputs:
        return FeatureInputs(self.data, self.lag_from, catalogue(self.data.timeline), self.since)

    def compute(self, number: int) -> Computed:
        inputs = self.inputs
        with np.errstate(all="ignore"):  # Set here, since this may run on a cluster.
            computed = self.features[number].compute(inputs)
            by_suffix = computed if isinstance(computed, Mapping) else {"": computed}
            columns = {
                suffix: np.asarray(one, float).astype(np.float32)[inputs.rows] for suffix, one in by_suffix.items()
            }
        return Computed(columns, inputs.files_read)


# A way to compute all the columns, in threads or on a cluster. It yields them in order.
Spread = Callable[[Columns], Iterable[Computed]]


def in_threads(columns: Columns) -> Iterator[Computed]:
    """Users' functions run in the caller's thread, since they may not be thread-safe."""
    alone = sum(bool(feature.function) for feature in columns.features)
    yield from map(columns.compute, range(alone))
    yield from map_in_threads(columns.compute, range(alone, len(columns.features)), rows=len(columns.inputs.day))


def compute_matrix(
    features: Sequence[Feature],
    data: MarketData,
    lag_from: pd.Timestamp | None,
    spread: Spread = in_threads,
    since: pd.Timestamp | None = None,
) -> FeatureMatrix:
    """Compute the features of every bar that is past its warm-up and in the universe, from the date `since` on."""
    # Users' functions run first, since only a function's result tells how many columns it needs.
    functions = [feature for feature in features if feature.function]
    columns = Columns(data, lag_from, [*functions, *(feature for feature in features if not feature.function)], since)
    rows, computed = columns.inputs.rows, iter(spread(columns))
    own, files_read = {}, dict[str, set[str]]()
    for feature, result in zip(functions, computed, strict=False):
        own[feature.name] = {suffix: spill.spilled(values) for suffix, values in result.columns.items()}
        files_read |= result.files_read
    layout = [(feature, suffix) for feature in features for suffix in own.get(feature.name, [""])]
    values = spill.empty((len(rows), len(layout)), np.float32, order="F")
    tell = partial(progress.count, "Computed feature") if len(rows) >= spill.MANY_ROWS else lambda *_: None
    for column, (feature, suffix) in enumerate(layout):
        values[:, column] = own[feature.name].pop(suffix) if feature.function else next(computed).columns[""]
        spill.release()
        tell(column + 1, len(layout))
    names = tuple(feature.name + suffix for feature, suffix in layout)
    return FeatureMatrix(values, names, tuple(feature for feature, _ in layout), rows, files_read)
