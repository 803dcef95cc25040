"""What an estimator is fitted on. A classifier gets the label; a regressor or a ranker gets what `fit_on` names."""

from typing import Any, Literal

import numpy as np
import pandas as pd
from sklearn.pipeline import Pipeline
from sklearn.utils import get_tags
from sklearn.utils.validation import has_fit_parameter

from nextbar.features.labels import Label

# Stands among a model's `params`, so that it can be searched and is recorded. The estimator never gets it.
FIT_ON = "fit_on"
# A ranker's relevance runs from 0 to 4. Its gain doubles with each grade, so finer grades would reward only outliers.
GRADES = 5
LARGEST_GROUP = 10_000  # LightGBM refuses more rows in one query

Kind = Literal["classifier", "regressor", "ranker"]


def kind_of(estimator: Any) -> Kind | None:
    """None for an object that cannot be fitted to give each row a score."""
    if not hasattr(estimator, "fit"):
        return None
    if hasattr(estimator, "predict_proba") or hasattr(estimator, "decision_function"):
        return "classifier"
    if not hasattr(estimator, "predict"):
        return None
    if fit_parameter(estimator, "group"):
        return "ranker"
    declared = get_tags(estimator).estimator_type if hasattr(estimator, "__sklearn_tags__") else None
    return "regressor" if declared in ("regressor", None) else None


def fit_parameter(estimator: Any, name: str) -> str | None:
    """The keyword by which `fit` takes `name`, which a pipeline routes to its last step. None if it does not."""
    if isinstance(estimator, Pipeline):
        step, last = estimator.steps[-1]
        return (inner := fit_parameter(last, name)) and f"{step}__{inner}"
    return name if has_fit_parameter(estimator, name) else None


def targets_for(label: Label) -> tuple[str, ...]:
    """The values of `fit_on` that suit a label, the default first. A higher target must make the label 1 likelier."""
    if label.directional:
        return "rank", "return", "label"
    return ("size", "label") if label.is_size_of_return else ("label",)


def targets(fit_on: str, kind: Kind, labels: np.ndarray, returns: np.ndarray, dates: np.ndarray | None) -> np.ndarray:
    """A regressor's or a ranker's target for each training row. With `dates`, returns are compared within each date.

    A regressor's target has a standard deviation of about 1 whatever the bars' length, so that its parameters carry
    over between studies. A ranker's is a whole number. A row with a label and no return gets the middle value.
    """
    if fit_on == "label":
        return labels if kind == "ranker" else 2 * labels.astype(np.float32) - 1
    moves = pd.Series(np.abs(returns) if fit_on == "size" else returns)
    peers = moves.groupby(np.zeros(len(moves), np.int8) if dates is None else dates)
    if fit_on == "return":
        excess = (moves - peers.transform("mean")).fillna(0).to_numpy()
        return (excess / (excess.std() or 1)).astype(np.float32)
    share = ((peers.rank() - 0.5) / peers.transform("count")).fillna(0.5).to_numpy()
    return (share * GRADES).astype(np.int8) if kind == "ranker" else ((share - 0.5) * np.sqrt(12)).astype(np.float32)


def group_sizes(dates: np.ndarray) -> np.ndarray:
    """A ranker's groups: the number of rows on each of the sorted `dates`. A date with too many is cut evenly."""
    counts = np.unique(dates, return_counts=True)[1]
    parts = -(-counts // LARGEST_GROUP)
    return np.array([(count + at) // cuts for count, cuts in zip(counts, parts, strict=True) for at in range(cuts)])
