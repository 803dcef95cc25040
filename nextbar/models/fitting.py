"""Fits one model on one fold, the unit of parallel work, and joins the folds' fits into scores and probabilities."""

import time
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from functools import cache
from typing import Any

import numpy as np
import pandas as pd
from sklearn.pipeline import Pipeline
from threadpoolctl import ThreadpoolController

from nextbar.models.blend import Blend
from nextbar.models.calibration import Calibration, ScoreScaler, calibrate
from nextbar.models.captured_output import CapturedOutput, capturing
from nextbar.models.catalogue import approximation
from nextbar.models.fold_data import SCALER_ROWS, FoldArrays, FoldData, OneFold, sample
from nextbar.models.folds import Fold, Folds, Role
from nextbar.models.importance import fit_facts, group_importance, permutation_importance
from nextbar.models.model import Model, Params, Shape
from nextbar.models.rules import NormalScores, SignedScore
from nextbar.models.scores import ROWS_AT_ONCE, raw_scores
from nextbar.models.training import Combination, choose_rows, search, train, training_targets
from nextbar.study.user_code import without_exit

SCALED_ROWS, AUDITED_ROWS, CALIBRATION_ROWS = 5_000, 200, 200_000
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
    importance: pd.DataFrame | None  # blocks of test dates × features
    facts: dict[str, float]
    pipeline: Pipeline | None  # kept for the last test fold, to explain, and for the refit
    seconds: float
    unconverged: tuple[str, ...]  # the estimator's convergence warnings
    output: str  # the end of what it printed
    group_importance: pd.DataFrame | None = None


@dataclass(frozen=True)
class FailedFit:
    reason: str

    @classmethod
    def of(cls, error: BaseException) -> "FailedFit":
        return cls(f"{type(error).__name__}: {' '.join(str(error).split()):.300}")


class ModelError(Exception):
    """A fit failed by itself, and not because of where it ran. The other models go on."""


@cache
def thread_pools() -> ThreadpoolController:
    return ThreadpoolController()


def in_running_order(models: Sequence[Model], folds: Folds) -> list[tuple[Model, Fold]]:
    """The fits to run: largest fold first, then slowest model. Going fold by fold lets each fold's arrays be freed."""
    by_cost = sorted((model for model in models if not model.is_ensemble), key=lambda model: -model.cost)
    return [(model, fold) for fold in reversed(folds.scored) for model in by_cost]


def fit_fold(data: FoldData | OneFold, model: Model, fold: Fold, *, explain: bool) -> Fit:
    """Tune and fit the model on the fold's past, and score its test rows. `explain` adds importance and facts."""
    # OpenMP's limit is per thread. Threads within busy tasks slow them down, and change the order of sums.
    with (
        thread_pools().limit(limits=1, user_api="openmp"),
        without_exit(),
        capturing(output=model.is_users or bool(model.defaults.get("verbose"))) as captured,
    ):
        return _fit(data, model, fold, explain, captured)


def fit_as_job(data: FoldData | OneFold, model: Model, fold: Fold, *, explain: bool) -> Fit:
    try:
        return fit_fold(data, model, fold, explain=explain)
    except Exception as error:  # A user's classifier can raise anything.
        raise ModelError(FailedFit.of(error).reason) from error


def _fit(data: FoldData | OneFold, model: Model, fold: Fold, explain: bool, captured: CapturedOutput) -> Fit:
    prepared, seed = data.prepared(fold), data.study.seed
    started = time.perf_counter()
    rows, weights = choose_rows(model, len(prepared.labels), prepared.weights, model.most_rows, seed)
    features, labels = prepared.train[rows], prepared.labels[rows]
    states = tuple(column for column, group in enumerate(prepared.groups) if group == "market_state")
    shape = Shape(len(labels), features.shape[1], seed, states)

    searched = search(model, prepared, shape)
    best = max(searched, key=lambda combination: combination.merit).params if searched else {}
    captured.unconverged.clear()  # Combinations that lost need not have converged.
    estimator = model.estimator(best, shape)
    wanted = training_targets(estimator, model.defaults | best, prepared)[rows]
    train(model, estimator, features, wanted, weights, prepared.dates[rows])
    common_scores = raw_scores(estimator, prepared.train[sample(len(prepared.labels), SCALED_ROWS, seed)])
    # Rows drawn by weight are not typical ones.
    training_scores = common_scores
    if not (isinstance(rows, slice) or model.draws_by_weight):
        training_scores = raw_scores(estimator, features[sample(len(labels), SCALED_ROWS, seed)])
    scaler = ScoreScaler.of(training_scores)

    parts = (slice(start, start + ROWS_AT_ONCE) for start in range(0, len(prepared.test), ROWS_AT_ONCE))
    test_scores = np.concatenate([np.empty(0), *(raw_scores(estimator, prepared.read_test(part)) for part in parts)])
    if model.is_users:
        _require_independent_rows(estimator, prepared, test_scores, scaler, seed)

    shortcuts = [note] if (note := approximation(estimator)) else []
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
        importance=permutation_importance(estimator, prepared, seed) if shuffles else None,
        group_importance=group_importance(estimator, prepared, seed) if shuffles else None,
        facts=fit_facts(estimator, features, labels, seed) if explain and is_last else {},
        pipeline=Pipeline([*prepared.steps, ("classify", estimator)]) if is_last or fold.role == "refit" else None,
        seconds=time.perf_counter() - started,
        unconverged=tuple(dict.fromkeys(captured.unconverged)),
        output=captured.printed.getvalue()[-MOST_OUTPUT:],
    )


def fit_rule(data: FoldData, sign: int, fold: Fold) -> Fit:
    """A rule's scores on the fold's test rows. `data` holds its feature alone. Only the scale comes from the past."""
    started, dataset, seed = time.perf_counter(), data.dataset, data.study.seed
    rows = fold.training_rows(dataset.keys)
    past = dataset.take(rows[sample(len(rows), SCALER_ROWS, seed)])
    estimator = SignedScore(sign)
    pipeline = Pipeline([("normalise", NormalScores().fit(past)), ("classify", estimator)])

    def scores(values: np.ndarray) -> np.ndarray:
        return raw_scores(estimator, pipeline["normalise"].transform(values))

    # Normal scores are standard already. Scaling by a rare flag's small spread would squash later values into ties.
    scaler = ScoreScaler(0.0, 1.0)
    training_scores = scaler(scores(past[sample(len(past), SCALED_ROWS, seed)]))
    return Fit(
        role=fold.role,
        scores=scaler(scores(dataset.take(fold.test))).astype(np.float32),
        training_scores=training_scores,
        common_scores=training_scores,
        scaler=scaler,
        up_rate=data.up_rate(fold),
        params={},
        searched=[],
        shortcuts=[],
        importance=None,
        facts={},
        pipeline=pipeline,
        seconds=time.perf_counter() - started,
        unconverged=(),
        output="",
    )


def _require_independent_rows(
    estimator: Any, fold: FoldArrays, scores: np.ndarray, scaler: ScoreScaler, seed: int
) -> None:
    """A fold's test rows are scored in one batch, so an estimator that looks across its rows sees the future."""
    rows = np.random.default_rng(seed).permutation(len(scores) // 2)[:AUDITED_ROWS]
    alone = raw_scores(estimator, fold.read_test(rows))
    if not np.allclose(alone, scores[rows], rtol=1e-4, atol=1e-3 * scaler.spread):
        raise ValueError(
            "look-ahead: its score for a row changes with the other rows that it is given. Score each row alone."
        )


def blend(members: Mapping[str, Fit]) -> Fit:
    """The ensemble's fit: its members' mean score. Weights learnt from scores this noisy would mostly fit noise."""
    fits = list(members.values())
    first = fits[0]
    common = np.mean([fit.common_scores for fit in fits], axis=0)
    # Models that disagree cancel out, so the mean is scaled anew.
    scaler = ScoreScaler.of(common)
    estimator = Blend([(fit.pipeline[-1], fit.scaler) for fit in fits if fit.pipeline])
    shuffled = [fit.importance for fit in fits if fit.importance is not None]
    by_group = [fit.group_importance for fit in fits if fit.group_importance is not None]
    return replace(
        first,
        scores=scaler(np.mean([fit.scores for fit in fits], axis=0)).astype(np.float32),
        training_scores=scaler(common),
        common_scores=scaler(common),
        scaler=scaler,
        params={"members": ", ".join(members)},
        searched=[],
        shortcuts=["its importance is the mean of its members'"] if shuffled else [],
        importance=pd.concat(shuffled).groupby(level=0).mean() if shuffled else None,
        group_importance=pd.concat(by_group).groupby(level=0).mean() if by_group else None,
        facts={},
        pipeline=first.pipeline and Pipeline([*first.pipeline.steps[:-1], ("classify", estimator)]),
        seconds=0.0,
        unconverged=(),
        output="",
    )


def blend_folds(by_model: Mapping[str, list[Fit | FailedFit]]) -> list[Fit | FailedFit]:
    """By fold, the blend of the models that failed on none."""
    fitted = {name: [fit for fit in fits if isinstance(fit, Fit)] for name, fits in by_model.items()}
    working = {name: fits for name, fits in fitted.items() if len(fits) == len(by_model[name])}
    folds = range(max(map(len, by_model.values())))
    if len(working) < 2:
        return [FailedFit("it needs two other models that did not fail") for _ in folds]
    return [blend({name: fits[fold] for name, fits in working.items()}) for fold in folds]


def tested_scores(fits: list[Fit]) -> np.ndarray:
    return np.concatenate([fit.scores for fit in fits if fit.role == "test"], dtype=float)


def tested_probabilities(data: FoldData, fits: list[Fit]) -> np.ndarray:
    """One model's calibrated out-of-sample probabilities, from its `fits` in order of fold number."""
    by_fold = [calibration_for(data, fits, fold)(fits[fold.number].scores.astype(float)) for fold in data.folds.tested]
    return np.concatenate(by_fold)


def calibration_for(data: FoldData, fits: list[Fit], fold: Fold) -> Calibration:
    """A fold's calibration, fitted on earlier folds' out-of-sample scores whose labels ended before this fold."""
    study, own = data.study, fits[fold.number]
    held_out = data.dataset.keys.iloc[data.folds.calibration.test.start : fold.test.start]
    rows = np.flatnonzero(held_out["label"].notna() & (held_out["label_end"] < fold.test_start))
    rows = rows[sample(len(rows), CALIBRATION_ROWS, study.seed)]
    return calibrate(
        np.concatenate([fit.scores for fit in fits[: fold.number]])[rows].astype(float),
        held_out["label"].to_numpy()[rows],
        pd.factorize(held_out["date"].to_numpy()[rows])[0] // study.timeline.block_length(study.horizon),
        training_scores=own.training_scores,
        up_rate=own.up_rate,
    )
