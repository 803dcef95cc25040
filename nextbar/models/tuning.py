"""A purged search inside one fold's past."""

from dataclasses import dataclass

import numpy as np

from nextbar.models.folds import HELD_OUT_SHARE
from nextbar.models.model import Model, Params, Shape
from nextbar.models.preparation import Prepared, sample
from nextbar.models.scores import auc, raw_scores
from nextbar.models.training import choose_rows, train

TUNING_ROWS = 50_000


@dataclass(frozen=True)
class Combination:
    params: Params
    auc: float


def inner_split(dates: np.ndarray, label_ends: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Positions to fit on and to validate on: the last quarter of the dates validates, and the rest is purged."""
    days = np.unique(dates)
    cut = days[int(len(days) * (1 - HELD_OUT_SHARE))]
    return np.flatnonzero(label_ends < cut), np.flatnonzero(dates >= cut)


def search(model: Model, fold: Prepared, shape: Shape) -> list[Combination]:
    """Every combination's validation AUC. Empty if there is nothing to search or a side has one class."""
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
    searched = []
    for params in model.grid:
        classifier = model.classifier(model.while_tuning | params, shape)
        train(model, classifier, past, fold.labels[fit], weights, shape.seed)
        searched.append(Combination(params, auc(fold.labels[validate], raw_scores(classifier, held_out))))
    return searched
