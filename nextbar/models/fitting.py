"""One model on one fold: the unit of parallel work."""

import time
from collections.abc import Sequence
from dataclasses import dataclass
from functools import cache
from typing import Any

import numpy as np
import pandas as pd
from sklearn.pipeline import Pipeline
from threadpoolctl import ThreadpoolController

from nextbar.models.calibration import ScoreScaler
from nextbar.models.catalogue import approximation
from nextbar.models.chatter import Chatter, overheard
from nextbar.models.folds import Fold, Folds, Role
from nextbar.models.importance import fit_facts, group_importance, permutation_importance
from nextbar.models.model import Model, Params, Shape
from nextbar.models.preparation import FoldData, OneFold, sample
from nextbar.models.scores import raw_scores
from nextbar.models.training import choose_rows, train
from nextbar.models.tuning import Combination, search
from nextbar.study.user_code import without_exit

SCALED_ROWS, AUDITED_ROWS = 5_000, 200
MOST_OUTPUT = 100_000  # characters


@dataclass(frozen=True)
class Fit:
    role: Role
    scores: np.ndarray  # of the test rows, scaled
    training_scores: np.ndarray  # a sample, scaled
    common_scores: np.ndarray  # scaled, of training rows that are the same for every model
    scaler: ScoreScaler
    up_rate: float
    params: Params
    searched: list[Combination]
    shortcuts: list[str]
    importance: np.ndarray | None
    facts: dict[str, float]
    pipeline: Pipeline | None  # kept for the last test fold, to explain, and for the refit
    seconds: float
    unconverged: tuple[str, ...]  # the classifier's convergence warnings
    output: str  # the end of what it printed
    group_importance: pd.Series | None = None


@dataclass(frozen=True)
class FailedFit:
    reason: str

    @classmethod
    def of(cls, error: BaseException) -> "FailedFit":
        return cls(f"{type(error).__name__}: {' '.join(str(error).split()):.300}")


@cache
def thread_pools() -> ThreadpoolController:
    return ThreadpoolController()


def in_running_order(models: Sequence[Model], folds: Folds) -> list[tuple[Model, Fold]]:
    """Largest fold and slowest model first, a fold at a time so that its prepared rows can be let go."""
    by_cost = sorted((model for model in models if not model.is_ensemble), key=lambda model: -model.cost)
    return [(model, fold) for fold in reversed(folds.scored) for model in by_cost]


def fit_fold(data: FoldData | OneFold, model: Model, fold: Fold, *, explain: bool) -> Fit:
    """Tune and fit the model on the fold's past, and score its test rows. `explain` adds importance and facts."""
    # OpenMP's limit is per thread. Threads within busy tasks slow them down, and change the order of sums.
    with (
        thread_pools().limit(limits=1, user_api="openmp"),
        without_exit(),
        overheard(output=model.is_users or bool(model.defaults.get("verbose"))) as chatter,
    ):
        return _fit(data, model, fold, explain, chatter)


def _fit(data: FoldData | OneFold, model: Model, fold: Fold, explain: bool, chatter: Chatter) -> Fit:
    prepared, seed = data.prepared(fold), data.study.seed
    started = time.perf_counter()
    rows, weights = choose_rows(model, len(prepared.labels), prepared.weights, model.most_rows, seed)
    features, labels = prepared.train[rows], prepared.labels[rows]
    shape = Shape(len(labels), features.shape[1], seed)

    searched = search(model, data.study, prepared, shape)
    best = max(searched, key=lambda combination: combination.merit).params if searched else {}
    chatter.unconverged.clear()  # Combinations that lost need not have converged.
    classifier = model.classifier(best, shape)
    train(model, classifier, features, labels, weights, seed)
    common_scores = raw_scores(classifier, prepared.train[sample(len(prepared.labels), SCALED_ROWS, seed)])
    # Rows drawn by weight are not typical ones.
    training_scores = common_scores
    if not (isinstance(rows, slice) or model.draws_by_weight):
        training_scores = raw_scores(classifier, features[sample(len(labels), SCALED_ROWS, seed)])
    scaler = ScoreScaler.of(training_scores)

    test_scores = raw_scores(classifier, prepared.test)
    if model.is_users:
        _require_independent_rows(classifier, prepared.test, test_scores, scaler, seed)

    shortcuts = [note] if (note := approximation(classifier)) else []
    if len(labels) < prepared.available_rows:
        shortcuts.append(f"fitted on a seeded sample of {len(labels):,} rows")
    if prepared.weights is not None and model.draws_by_weight:
        shortcuts.append("rows drawn in proportion to their weights")
    is_last, shuffles = fold == data.folds.tested[-1], explain and fold.role == "test"
    return Fit(
        role=fold.role,
        scores=scaler(test_scores).astype(np.float32),
        training_scores=scaler(training_scores),
        common_scores=scaler(common_scores),
        scaler=scaler,
        up_rate=float(prepared.labels.mean()),
        params=model.defaults | best,
        searched=searched,
        shortcuts=shortcuts,
        importance=permutation_importance(classifier, prepared, seed) if shuffles else None,
        group_importance=group_importance(classifier, prepared, seed) if shuffles else None,
        facts=fit_facts(classifier, features, labels, seed) if explain and is_last else {},
        pipeline=Pipeline([*prepared.steps, ("classify", classifier)]) if is_last or fold.role == "refit" else None,
        seconds=time.perf_counter() - started,
        unconverged=tuple(dict.fromkeys(chatter.unconverged)),
        output=chatter.printed.getvalue()[-MOST_OUTPUT:],
    )


def _require_independent_rows(
    classifier: Any, test: np.ndarray, scores: np.ndarray, scaler: ScoreScaler, seed: int
) -> None:
    """A fold's test rows are scored in one batch, so a classifier that looks across its rows sees the future."""
    rows = np.random.default_rng(seed).permutation(len(test) // 2)[:AUDITED_ROWS]
    if not np.allclose(raw_scores(classifier, test[rows]), scores[rows], rtol=1e-4, atol=1e-3 * scaler.spread):
        raise ValueError(
            "look-ahead: its score for a row changes with the other rows that it is given. Score each row alone."
        )
