"""One model on one fold: the unit of parallel work."""

import time
from dataclasses import dataclass
from functools import cache
from typing import Any

import numpy as np
from sklearn.ensemble import RandomForestClassifier
from sklearn.pipeline import Pipeline
from threadpoolctl import ThreadpoolController

from nextbar.models.calibration import ScoreScaler
from nextbar.models.candidates import Candidate
from nextbar.models.catalogue import Params, Shape, approximation
from nextbar.models.folds import Fold
from nextbar.models.forests import grow
from nextbar.models.importance import fit_facts, permutation_importance
from nextbar.models.preparation import FoldData, sample
from nextbar.models.scores import raw_scores
from nextbar.models.tuning import Combination, search

RULER_ROWS, AUDITED_ROWS = 5_000, 200


@dataclass(frozen=True)
class Fit:
    scores: np.ndarray  # of the test rows, on the ruler's scale
    training_scores: np.ndarray  # a sample, on the ruler's scale
    ruler: ScoreScaler
    up_rate: float
    params: Params
    trials: list[Combination]
    shortcuts: list[str]
    importance: np.ndarray | None
    facts: dict[str, float]
    pipeline: Pipeline | None  # kept for the last test fold, to explain, and for the refit
    seconds: float


@dataclass(frozen=True)
class FailedFit:
    reason: str

    @classmethod
    def of(cls, error: BaseException) -> "FailedFit":
        return cls(f"{type(error).__name__}: {' '.join(str(error).split()):.300}")


@cache
def thread_pools() -> ThreadpoolController:
    return ThreadpoolController()


def in_running_order(candidates: list[Candidate], folds: list[Fold]) -> list[tuple[Candidate, int]]:
    """Largest fold and slowest model first, a fold at a time so that its prepared rows can be let go."""
    by_cost = sorted(candidates, key=lambda candidate: -candidate.model.cost)
    return [(candidate, fold.number) for fold in reversed(folds) if not fold.is_refit for candidate in by_cost]


def fit_fold(data: FoldData, candidate: Candidate, number: int, *, explain: bool) -> Fit:
    # OpenMP's limit is per thread. Threads within busy tasks slow them down, and change the order of sums.
    with thread_pools().limit(limits=1, user_api="openmp"):
        return _fit(data, candidate, number, explain)


def _fit(data: FoldData, candidate: Candidate, number: int, explain: bool) -> Fit:
    fold, seed = data.prepared(number), data.study.seed
    started = time.perf_counter()
    rows = sample(len(fold.labels), candidate.model.most_rows, seed)
    features, labels = fold.train[rows], fold.labels[rows]
    shape = Shape(len(labels), features.shape[1], seed)

    trials = search(candidate, fold, shape)
    best = max(trials, key=lambda trial: trial.auc).params if trials else {}
    classifier = candidate.build(best, shape)
    if type(classifier) is RandomForestClassifier:
        grow(classifier, features, labels, seed)
    else:
        classifier.fit(features, labels)
    training_scores = raw_scores(classifier, features[sample(len(labels), RULER_ROWS, seed)])
    ruler = ScoreScaler.of(training_scores)

    test_scores = raw_scores(classifier, fold.test)
    if candidate.import_path:
        _require_independent_rows(classifier, fold.test, test_scores, ruler, seed)

    shortcuts = [note] if (note := approximation(classifier)) else []
    if len(labels) < fold.available_rows:
        shortcuts.append(f"fitted on a seeded sample of {len(labels):,} rows")
    is_last = number == data.study.folds
    return Fit(
        scores=ruler(test_scores).astype(np.float32),
        training_scores=ruler(training_scores),
        ruler=ruler,
        up_rate=float(fold.labels.mean()),
        params=candidate.model.defaults | best,
        trials=trials,
        shortcuts=shortcuts,
        importance=permutation_importance(classifier, fold, seed)
        if explain and 0 < number <= data.study.folds
        else None,
        facts=fit_facts(classifier, features, labels, seed) if explain and is_last else {},
        pipeline=Pipeline([*fold.steps, ("classify", classifier)]) if number >= data.study.folds else None,
        seconds=time.perf_counter() - started,
    )


def _require_independent_rows(
    classifier: Any, test: np.ndarray, scores: np.ndarray, ruler: ScoreScaler, seed: int
) -> None:
    """A fold's test rows are scored in one batch, so a classifier that looks across its rows sees the future."""
    rows = np.random.default_rng(seed).permutation(len(test) // 2)[:AUDITED_ROWS]
    if not np.allclose(raw_scores(classifier, test[rows]), scores[rows], rtol=1e-4, atol=1e-3 * ruler.spread):
        raise ValueError(
            "look-ahead: its score for a row changes with the other rows that it is given. Score each row alone."
        )
