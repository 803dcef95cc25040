"""Trains an estimator on one fold: chooses its rows, passes on their weights, and tunes it on a purged split."""

from dataclasses import dataclass
from typing import Any

import numpy as np
import pandas as pd

from nextbar.models.calibration import ScoreScaler
from nextbar.models.fold_data import FoldArrays, sample
from nextbar.models.folds import HELD_OUT_SHARE
from nextbar.models.model import Model, Params, Shape
from nextbar.models.scores import auc, raw_scores
from nextbar.models.targets import FIT_ON, fit_parameter, group_sizes, kind_of, targets

TUNING_ROWS = 50_000


def choose_rows(
    model: Model, count: int, weights: np.ndarray | None, most: int, seed: int
) -> tuple[np.ndarray | slice, np.ndarray | None]:
    """At most `most` of `count` positions, and the weights that are left for the estimator to apply."""
    if weights is not None and model.draws_by_weight:
        return draw_by_weight(weights, min(count, most), seed), None
    rows = sample(count, most, seed)
    return rows, None if weights is None else weights[rows]


def draw_by_weight(weights: np.ndarray, count: int, seed: int) -> np.ndarray:
    """Systematic sampling: `count` sorted positions, each repeated in proportion to its weight, to within one."""
    if not count:
        return np.arange(0)
    edges = np.cumsum(weights)
    return edges.searchsorted((np.arange(count) + np.random.default_rng(seed).random()) * (edges[-1] / count))


def takes_weights(model: Model) -> bool:
    return model.is_ensemble or _weight_parameter(model.estimator(model.grid[0], Shape(100, 10, 0))) is not None


def _weight_parameter(estimator: Any) -> str | None:
    # XGBoost's ranker, which alone takes `qid`, weighs whole groups and not rows.
    return None if fit_parameter(estimator, "qid") else fit_parameter(estimator, "sample_weight")


def training_targets(estimator: Any, params: Params, fold: FoldArrays) -> np.ndarray:
    """What the estimator is fitted on, for each of the fold's training rows."""
    kind = kind_of(estimator)
    if kind not in ("regressor", "ranker"):
        return fold.labels
    return targets(
        params[FIT_ON], kind, fold.labels, fold.returns, fold.dates if fold.question == "selection" else None
    )


def train(
    model: Model,
    estimator: Any,
    features: np.ndarray,
    wanted: np.ndarray,
    weights: np.ndarray | None,
    dates: np.ndarray,
) -> None:
    """Fit the estimator to `wanted`, with the weights if it takes them."""
    # An estimator may write to its inputs. Built-in ones never write to the features, which are costly to copy.
    others = {name: weights.copy()} if weights is not None and (name := _weight_parameter(estimator)) else {}
    if kind_of(estimator) == "ranker":
        others[str(fit_parameter(estimator, "group"))] = group_sizes(dates)
    estimator.fit(features.copy() if model.is_users else features, wanted.copy(), **others)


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
        estimator = model.estimator(model.while_tuning | params, shape)
        wanted = training_targets(estimator, model.defaults | params, fold)[fit]
        train(model, estimator, past, wanted, weights, fold.dates[fit])
        scores = raw_scores(estimator, held_out)
        correlation = rank_correlation(fold.dates[validate], scores, fold.returns[validate]) if selects else None
        searched.append(Combination(params, auc(fold.labels[validate], scores), correlation))
    return searched


def rank_correlation(dates: np.ndarray, scores: np.ndarray, returns: np.ndarray) -> float:
    """The correlation of scores with the ranks of returns, both minus their date's mean, as in the verdict."""
    ranks = pd.Series(returns).groupby(dates).rank(pct=True)
    both = pd.DataFrame({"score": ScoreScaler.of(scores)(scores), "rank": ranks})
    ours, theirs = (both - both.groupby(dates).transform("mean")).to_numpy().T
    scale = np.sqrt((ours @ ours) * (theirs @ theirs))
    # Scores that are equal within every date leave only rounding.
    return float(ours @ theirs / scale) if scale > 1e-6 else 0.0
