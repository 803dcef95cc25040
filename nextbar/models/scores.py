"""An estimator's raw scores, and how well probabilities match labels."""

from collections.abc import Mapping
from typing import Any

import numpy as np
import pandas as pd
from scipy.special import logit
from sklearn.ensemble import HistGradientBoostingClassifier

from nextbar.models.boosted_scores import boosted_scores

# Bounds the memory of kernel maps and neighbour searches.
ROWS_AT_ONCE = 50_000


def raw_scores(estimator: Any, features: np.ndarray) -> np.ndarray:
    """Higher means up: a classifier's decision function or log odds, or a regressor's or ranker's prediction."""
    parts = [np.empty(0)]
    for start in range(0, len(features), ROWS_AT_ONCE):
        rows = features[start : start + ROWS_AT_ONCE]
        if type(estimator) is HistGradientBoostingClassifier:
            parts.append(boosted_scores(estimator, rows))
        elif hasattr(estimator, "decision_function"):
            parts.append(estimator.decision_function(rows))
        elif hasattr(estimator, "predict_proba"):
            parts.append(logit(np.clip(estimator.predict_proba(rows)[:, 1].astype(float), 1e-9, 1 - 1e-9)))
        else:
            parts.append(np.reshape(estimator.predict(rows), len(rows)))
    scores = np.concatenate(parts)
    if not np.isfinite(scores).all():
        raise ValueError("it returned scores that are not finite")
    return scores


def auc(labels: np.ndarray, scores: np.ndarray) -> float:
    """The chance that an up outscores a down, ties counting half: Mann-Whitney U / (ups × downs). NaN with one class.

    Called thousands of times a run, where scikit-learn's version is several times slower.
    """
    ups, downs = np.sort(scores.compress(labels == 1)), np.sort(scores.compress(labels == 0))
    if not (len(ups) and len(downs)):
        return np.nan
    beaten = downs.searchsorted(ups)
    is_tied = downs.take(beaten, mode="clip") == ups
    ties = downs.searchsorted(ups[is_tied], "right") - beaten[is_tied]
    return float((2 * beaten.sum() + ties.sum()) / (2 * len(ups) * len(downs)))


def auc_by(groups: Mapping[Any, np.ndarray], labels: np.ndarray, scores: np.ndarray) -> pd.Series:
    """`groups` has the positions of each group's rows."""
    return pd.Series({group: auc(labels[rows], scores[rows]) for group, rows in groups.items()}, dtype=float)


def confusion(labels: np.ndarray, probabilities: np.ndarray) -> np.ndarray:
    """Counts by what happened (down, up) and what was said (down, up), at a threshold of 0.5."""
    rose, said_up = labels == 1, probabilities > 0.5
    ups, calls, hits = map(np.count_nonzero, (rose, said_up, rose & said_up))
    return np.array([[len(labels) - ups - calls + hits, calls - hits], [ups - hits, hits]])


def metrics(labels: np.ndarray, probabilities: np.ndarray) -> dict[str, float]:
    (true_down, false_up), (false_down, true_up) = confusion(labels, probabilities).tolist()
    given_to_outcome = np.abs(probabilities - (labels != 1))
    return {
        "auc": auc(labels, probabilities),
        "log_loss": float(-np.log(np.maximum(given_to_outcome, 1e-15)).mean()),
        "brier": float(((1 - given_to_outcome) ** 2).mean()),
        "accuracy": (true_up + true_down) / len(labels),
        "precision": true_up / max(true_up + false_up, 1),
        "recall": true_up / max(true_up + false_down, 1),
        "f1": 2 * true_up / max(2 * true_up + false_up + false_down, 1),
    }
