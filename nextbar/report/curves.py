"""The points of ROC and reliability curves, from one sort of a model's probabilities."""

from dataclasses import dataclass
from typing import Self

import numpy as np

CURVE_POINTS, RELIABILITY_BINS = 200, 10


@dataclass(frozen=True)
class Curves:
    """Exact points, thinned to about `CURVE_POINTS`."""

    thresholds: np.ndarray  # rising; each comes twice, to say up at or above it and then only above it
    true_positive: np.ndarray
    false_positive: np.ndarray
    said: np.ndarray  # the mean probability in each of up to ten bins of equal size
    happened: np.ndarray  # the share of ups in each bin

    @classmethod
    def of(cls, labels: np.ndarray, probabilities: np.ndarray) -> Self:
        ranked, ups = np.sort(probabilities), np.sort(probabilities[labels == 1])

        def quantiles(first: float, count: int) -> np.ndarray:
            return np.unique(ranked[(np.linspace(first, 1, count) * (len(ranked) - 1)).astype(int)])

        def called_up(values: np.ndarray) -> np.ndarray:
            below = np.column_stack([values.searchsorted(cuts, "left"), values.searchsorted(cuts, "right")])
            return len(values) - below.ravel()

        cuts = quantiles(0, CURVE_POINTS)
        hits, calls = called_up(ups), called_up(ranked)
        tops = quantiles(1 / RELIABILITY_BINS, RELIABILITY_BINS)
        ends = ranked.searchsorted(tops, "right")
        sizes = np.diff(ends, prepend=0)
        with np.errstate(invalid="ignore"):  # With one class, a rate is undefined and its curve is not drawn.
            return cls(
                cuts.repeat(2),
                hits / len(ups),
                (calls - hits) / (len(ranked) - len(ups)),
                np.add.reduceat(ranked, ends - sizes) / sizes,
                np.diff(ups.searchsorted(tops, "right"), prepend=0) / sizes,
            )

    @property
    def lift(self) -> np.ndarray:
        return self.true_positive - self.false_positive
