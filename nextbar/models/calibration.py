"""Turns scores into probabilities without ever reversing their order."""

from dataclasses import dataclass
from typing import Self

import numpy as np
from scipy.optimize import brentq
from scipy.special import erfcx, expit

_WIDEST = 3.0
# Log odds per standard deviation of score that is typical of a real daily edge (an AUC near 0.514).
_PRIOR_SLOPE = 0.05
_STEEPEST = 20.0


@dataclass(frozen=True)
class ScoreScaler:
    """Puts one fitted model's scores on a scale that all its folds share."""

    centre: float
    spread: float

    @classmethod
    def of(cls, training_scores: np.ndarray) -> Self:
        return cls(float(training_scores.mean()), float(training_scores.std()) or 1.0)

    def __call__(self, scores: np.ndarray) -> np.ndarray:
        # Squashed, because naive Bayes gives huge scores in a crash, which would outweigh all other days.
        return _WIDEST * np.tanh((scores - self.centre) / (self.spread * _WIDEST))


@dataclass(frozen=True)
class Calibration:
    slope: float
    intercept: float

    def __call__(self, scores: np.ndarray) -> np.ndarray:
        return expit(self.intercept + self.slope * scores)


def calibrate(
    scores: np.ndarray, labels: np.ndarray, blocks: np.ndarray, *, training_scores: np.ndarray, up_rate: float
) -> Calibration:
    """Platt scaling with a slope from held-out scores, and the level of the training window's up rate.

    The slope is a posterior mean under an exponential prior, so it is small where evidence is, and always positive.
    `blocks` numbers the stretches of dates within which rows are dependent.
    """
    slope = _slope(scores, labels, blocks)
    intercept = brentq(lambda level: expit(level + slope * training_scores).mean() - up_rate, -100, 100)
    return Calibration(slope, float(intercept))


def _slope(scores: np.ndarray, labels: np.ndarray, blocks: np.ndarray) -> float:
    if len(np.unique(labels)) < 2 or scores.std() < 1e-9:
        return _PRIOR_SLOPE
    design = np.column_stack([np.ones(len(scores)), scores - scores.mean()])
    fitted, ridge = np.zeros(2), np.diag([1e-9, 1 / _STEEPEST**2])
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
    return float(np.clip(truncated_mean, 1e-4, _STEEPEST))
