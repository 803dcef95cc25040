"""Turns scores into probabilities without ever reversing their order."""

from dataclasses import dataclass
from typing import Self

import numpy as np
from scipy.optimize import brentq
from scipy.special import erfcx, expit

_LARGEST_Z = 3.0
# Log odds per standard deviation of score that is typical of a real daily edge (an AUC near 0.514).
_PRIOR_SLOPE = 0.05
_LARGEST_SLOPE = 20.0


@dataclass(frozen=True)
class ScoreScaler:
    """Puts all folds' scores on one scale: 3 tanh(z / 3), where z is standardised on the fold's training rows."""

    centre: float
    spread: float

    @classmethod
    def of(cls, training_scores: np.ndarray) -> Self:
        return cls(float(training_scores.mean()), float(training_scores.std()) or 1.0)

    def __call__(self, scores: np.ndarray) -> np.ndarray:
        # Squashed, because naive Bayes gives huge scores in a crash, which would outweigh all other days.
        return _LARGEST_Z * np.tanh((scores - self.centre) / (self.spread * _LARGEST_Z))


@dataclass(frozen=True)
class Calibration:
    slope: float
    intercept: float

    def __call__(self, scores: np.ndarray) -> np.ndarray:
        return expit(self.intercept + self.slope * scores)


def calibrate(
    scores: np.ndarray, labels: np.ndarray, blocks: np.ndarray, *, training_scores: np.ndarray, up_rate: float
) -> Calibration:
    """Platt (1999) scaling: probability = expit(intercept + slope × score), averaging `up_rate` on the training rows.

    The slope is a posterior mean under an exponential prior, so it is always positive, and small when the held-out
    `scores` show little. `blocks` gives each row's block of dates; rows within a block are not independent.
    """
    slope = _slope(scores, labels, blocks)
    intercept = brentq(lambda level: expit(level + slope * training_scores).mean() - up_rate, -100, 100)
    return Calibration(slope, float(intercept))


def _slope(scores: np.ndarray, labels: np.ndarray, blocks: np.ndarray) -> float:
    if len(np.unique(labels)) < 2 or scores.std() < 1e-9:
        return _PRIOR_SLOPE
    design = np.column_stack([np.ones(len(scores)), scores - scores.mean()])
    fitted, ridge = np.zeros(2), np.diag([1e-9, 1 / _LARGEST_SLOPE**2])
    for _ in range(25):
        probability = expit(design @ fitted)
        inverse = np.linalg.inv((design.T * (probability * (1 - probability))) @ design + ridge)
        step = inverse @ (design.T @ (labels - probability) - ridge @ fitted)
        fitted += step
        if np.abs(step).max() < 1e-6:
            break
    # Symbols move together, so the error is measured between blocks of dates; with few blocks, not below the usual one.
    influence = np.bincount(blocks, (design @ inverse[1]) * (labels - probability))
    error = np.sqrt(max(influence @ influence, 4 / (design[:, 1] @ design[:, 1])))
    # A nearly perfect ranking leaves the slope's size unsure but not its sign, and the prior must not flatten it.
    error = min(error, 0.25)
    centre = fitted[1] - error**2 / _PRIOR_SLOPE
    truncated_mean = centre + error * np.sqrt(2 / np.pi) / erfcx(-centre / (error * np.sqrt(2)))
    return float(np.clip(truncated_mean, 1e-4, _LARGEST_SLOPE))
