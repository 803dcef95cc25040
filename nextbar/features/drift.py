"""Measures whether a feature's recent distribution has moved away from the one that the model was trained on."""

from dataclasses import dataclass

import numpy as np
import pandas as pd

from nextbar.data import spill

DRIFT_DATES = 63
_REFERENCE_ROWS = 200_000
# The ten deciles, and a bin on each side for values beyond any seen in training.
_BINS = 12
_LEAST_LIMIT, _HEADROOM = 0.25, 1.1  # a limit is at least 0.25, and 10% above the highest index in training


@dataclass(frozen=True)
class Reference:
    """A feature's bins in training, the share of rows in each (missing last), and the index that counts as drift."""

    edges: list[float]
    shares: list[float]
    limit: float


@dataclass(frozen=True)
class Drift:
    feature: str
    psi: float
    limit: float

    @property
    def drifted(self) -> bool:
        return self.psi > self.limit


def reference(features: np.ndarray, dates: pd.Series, *, seed: int, window_dates: int = DRIFT_DATES) -> list[Reference]:
    """Each feature's bins and limit. Slow features such as volatility always exceed 0.25, so history sets the limit."""
    rows = np.sort(np.random.default_rng(seed).permutation(len(features))[:_REFERENCE_ROWS])
    day = pd.factorize(dates, sort=True)[0][rows]
    # Counted from the end, so that the window the model was trained up to is one of them.
    window = (day.max() - day) // window_dates
    references = []
    for column in spill.columns_of(features):
        values = column[rows]
        known = values[np.isfinite(values)]
        edges = np.quantile(known, np.linspace(0, 1, _BINS - 1)) if len(known) else np.zeros(_BINS - 1)
        cells = window * (_BINS + 1) + _bins(values, edges)
        counts = np.bincount(cells, minlength=(window.max() + 1) * (_BINS + 1)).reshape(-1, _BINS + 1)
        shares = counts.sum(axis=0) / len(values)
        # Windows in which the feature was still warming up say nothing of its usual range.
        settled = counts[counts[:, -1] <= counts[0, -1] + 0.2 * counts.sum(axis=1)]
        limit = max(_LEAST_LIMIT, _HEADROOM * float(stability_index(settled, shares).max()))
        references.append(Reference(edges.tolist(), shares.tolist(), limit))
    return references


def measure_drift(
    features: np.ndarray, dates: pd.Series, references: dict[str, Reference], window_dates: int = DRIFT_DATES
) -> list[Drift]:
    """Each feature's drift over the last `window_dates` dates, sorted by index over limit, highest first."""
    recent = features[dates.searchsorted(dates.unique()[-window_dates:][0]) :]
    drifts = []
    for values, (name, known) in zip(recent.T, references.items(), strict=True):
        counts = np.bincount(_bins(values, np.array(known.edges)), minlength=_BINS + 1)
        drifts.append(Drift(name, float(stability_index(counts, np.array(known.shares))), known.limit))
    return sorted(drifts, key=lambda drift: -drift.psi / drift.limit)


def stability_index(counts: np.ndarray, expected: np.ndarray) -> np.ndarray:
    """The population stability index, sum((p - q) x ln(p / q)), of shares p seen and q expected along the last axis.

    This is the symmetric Kullback-Leibler divergence (Jeffreys, 1946). Empty bins get a small share to keep it finite.
    """
    seen = counts / np.maximum(counts.sum(axis=-1, keepdims=True), 1)
    seen, expected = np.maximum(seen, np.clip(expected, 1e-5, 1e-3)), np.maximum(expected, 1e-5)
    return ((seen - expected) * np.log(seen / expected)).sum(axis=-1)


def _bins(values: np.ndarray, edges: np.ndarray) -> np.ndarray:
    return np.where(np.isnan(values), _BINS, edges.searchsorted(values) + (values == edges[0]))
