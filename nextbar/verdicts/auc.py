"""The AUC and its interval. AUCs are averaged over folds, since each fold's scores have their own level."""

from collections.abc import Mapping

import numpy as np
import pandas as pd

from nextbar.models.scores import auc
from nextbar.output.threads import map_in_threads
from nextbar.verdicts.bootstrap import block_starts

_BINS, _DRAWS, _FEWEST_BLOCKS = 256, 999, 4


def auc_within_folds(labels: np.ndarray, scores: np.ndarray, folds: np.ndarray) -> float:
    """The mean of the folds' AUCs. Rows with no label are left out, and so is a fold with one class."""
    in_each_fold = (folds == fold for fold in pd.unique(folds))
    return float(pd.Series([auc(labels[rows], scores[rows]) for rows in in_each_fold]).mean())


def auc_intervals(
    dates: pd.Series,
    labels: np.ndarray,
    scores: Mapping[str, np.ndarray],
    block: int,
    *,
    seed: int,
    folds: np.ndarray | None = None,
) -> dict[str, tuple[float, float]]:
    """Each model's 95% interval, as two offsets to add to its AUC: percentiles of a circular block bootstrap of dates.

    With `folds`, the interval is that of `auc_within_folds`. NaN with fewer than four blocks of dates.
    """
    day, days = pd.factorize(dates, sort=True)
    if len(days) < _FEWEST_BLOCKS * block:
        return dict.fromkeys(scores, (np.nan, np.nan))
    # A row per draw: how often each date was drawn. Row 0 is the sample itself.
    weights = np.ones((_DRAWS + 1, len(days)), dtype=np.float32)
    for draw, first in enumerate(block_starts(len(days), block, _DRAWS, seed=seed), 1):
        weights[draw] = np.bincount((first[:, None] + np.arange(block)).ravel() % len(days), minlength=len(days))
    fold_rows = [np.arange(len(day))] if folds is None else [np.flatnonzero(folds == fold) for fold in np.unique(folds)]

    def offsets(name: str) -> tuple[float, float]:
        own = scores[name]
        drawn = pd.DataFrame([_weighted_aucs(weights, day[rows], labels[rows], own[rows]) for rows in fold_rows])
        low, high = drawn.iloc[:, 1:].sub(drawn[0], axis=0).mean().quantile([0.025, 0.975])
        return float(low), float(high)

    return dict(zip(scores, map_in_threads(offsets, scores, rows=len(day)), strict=True))


def _weighted_aucs(weights: np.ndarray, day: np.ndarray, labels: np.ndarray, scores: np.ndarray) -> np.ndarray:
    """The AUC under each row of date weights. NaN where the weights leave only one class."""
    weights, day = weights[:, day.min() : day.max() + 1], day - day.min()
    # Counts by date and score bin make a draw one matrix product, whatever the number of symbols.
    edges = np.quantile(scores[:: len(day) // 50_000 + 1], np.linspace(0, 1, _BINS + 1)[1:-1])
    cell, cells = day * _BINS + edges.searchsorted(scores), weights.shape[1] * _BINS
    downs, ups = (
        weights @ np.bincount(cell[labels == side], minlength=cells).reshape(-1, _BINS).astype("f") for side in (0, 1)
    )
    downs, ups = downs.astype(float), ups.astype(float)
    with np.errstate(invalid="ignore"):
        return (ups * (downs.cumsum(axis=1) - downs / 2)).sum(axis=1) / (ups.sum(axis=1) * downs.sum(axis=1))
