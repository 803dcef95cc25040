"""A purged search inside one fold's past."""

from dataclasses import dataclass

import numpy as np
import pandas as pd

from nextbar.models.calibration import ScoreScaler
from nextbar.models.fold_data import FoldArrays, sample
from nextbar.models.folds import HELD_OUT_SHARE
from nextbar.models.model import Model, Params, Shape
from nextbar.models.scores import auc, raw_scores
from nextbar.models.training import choose_rows, train

TUNING_ROWS = 50_000


@dataclass(frozen=True)
class Combination:
    params: Params
    auc: float
    rank_correlation: float | None = None  # for a selection label, where it decides in place of the AUC

    @property
    def merit(self) -> float:
        return self.auc if self.rank_correlation is None else self.rank_correlation


def inner_split(dates: np.ndarray, label_ends: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Positions to fit on and to validate on: the last quarter of the dates validates, and the rest is purged."""
    days = np.unique(dates)
    cut = days[int(len(days) * (1 - HELD_OUT_SHARE))]
    return np.flatnonzero(label_ends < cut), np.flatnonzero(dates >= cut)


def search(model: Model, fold: FoldArrays, shape: Shape) -> list[Combination]:
    """Every combination's validation scores. Empty if there is nothing to search or a side has one class."""
    if not model.space:
        return []
    most = min(TUNING_ROWS, model.most_rows)
    fit, validate = (rows[sample(len(rows), most, shape.seed)] for rows in inner_split(fold.dates, fold.label_ends))
    weights = None if fold.weights is None else fold.weights[fit]
    drawn, weights = choose_rows(model, len(fit), weights, most, shape.seed)
    fit = fit[drawn]
    if min(len(np.unique(fold.labels[rows])) for rows in (fit, validate)) < 2:
        return []
    past, held_out = fold.train[fit], fold.train[validate]
    selects = fold.question == "selection"
    searched = []
    for params in model.grid:
        classifier = model.classifier(model.while_tuning | params, shape)
        train(model, classifier, past, fold.labels[fit], weights, shape.seed)
        scores = raw_scores(classifier, held_out)
        correlation = rank_correlation(fold.dates[validate], scores, fold.returns[validate]) if selects else None
        searched.append(Combination(params, auc(fold.labels[validate], scores), correlation))
    return searched


def rank_correlation(dates: np.ndarray, scores: np.ndarray, returns: np.ndarray) -> float:
    """The selection verdict's measure: how scores go with the ranks of returns, both less their date's mean."""
    ranks = pd.Series(returns).groupby(dates).rank(pct=True)
    both = pd.DataFrame({"score": ScoreScaler.of(scores)(scores), "rank": ranks})
    ours, theirs = (both - both.groupby(dates).transform("mean")).to_numpy().T
    scale = np.sqrt((ours @ ours) * (theirs @ theirs))
    # Scores that are equal within every date leave only rounding.
    return float(ours @ theirs / scale) if scale > 1e-6 else 0.0
