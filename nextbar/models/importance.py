"""Permutation importance (Breiman, 2001): the AUC that a fitted estimator loses when features are shuffled.

Each fold gives a frame with a column a feature and a row a block of test dates. A column's mean is the AUC lost, and
its spread gives the standard error, which so counts both the sampling of rows and the luck of the dates.
"""

from collections.abc import Iterator, Sequence
from typing import Any

import numpy as np
import pandas as pd
from scipy import stats
from sklearn.ensemble import RandomForestClassifier
from sklearn.linear_model import LogisticRegression, Ridge, SGDClassifier
from sklearn.neighbors import KNeighborsClassifier, KNeighborsRegressor
from sklearn.svm import SVC, SVR, LinearSVC

from nextbar.models.fold_data import FoldArrays, sample
from nextbar.models.forest import OUT_OF_BAG_ROWS, BinnedForest, out_of_bag_error
from nextbar.models.scores import ROWS_AT_ONCE, raw_scores
from nextbar.models.svm import NewtonSVC

# The shuffled rows that a fold scores in all, for single features and for groups. More features take no longer.
ROW_BUDGET, GROUP_ROW_BUDGET = 120_000, 60_000
LINEAR_MULTIPLE, SLOW_MULTIPLE = 15, 0.1  # of the budget, for the estimators that score fastest and slowest
FEWEST_ROWS, MOST_ROWS = 200, 100_000  # for one feature
MARGIN_ROWS = 10_000
_LINEAR = (LogisticRegression, LinearSVC, NewtonSVC, SGDClassifier, Ridge)
_SLOW = (SVC, SVR, KNeighborsClassifier, KNeighborsRegressor)
_LEVEL = 0.05


def permutation_importance(estimator: Any, fold: FoldArrays, seed: int) -> pd.DataFrame:
    """By block of dates, the AUC lost when each feature is shuffled. The columns are the features' positions."""
    return _auc_lost(estimator, fold, [[column] for column in range(fold.test.shape[1])], ROW_BUDGET, seed)


def group_importance(estimator: Any, fold: FoldArrays, seed: int) -> pd.DataFrame | None:
    """By block of dates, the AUC lost when a group's features are shuffled together. None with only one group."""
    # The columns after the features' own are the regimes.
    groups = pd.Series(fold.groups).reindex(range(fold.test.shape[1]), fill_value="regimes")
    columns = groups.groupby(groups, sort=False).indices
    if len(columns) < 2:
        return None
    return _auc_lost(estimator, fold, list(columns.values()), GROUP_ROW_BUDGET, seed).set_axis(list(columns), axis=1)


def importance_table(by_fold: Sequence[pd.DataFrame | None], shuffled: str) -> pd.DataFrame:
    """A row for each `shuffled` feature or group, the largest estimate first. Empty if none was measured.

    `error` is the standard error. `low` and `high` are Bonferroni intervals: all of them hold together 95% of the
    time. `rank` is given from the top down, for as long as a row's `low` is above zero and the row leads every later
    one by a paired two-sided t-test at 5%. The rest have NaN: their order is not settled.
    """
    blocks = pd.concat([pd.DataFrame(), *(one for one in by_fold if one is not None)], ignore_index=True)
    blocks = blocks[blocks.mean().sort_values(ascending=False, kind="stable").index]
    freedom, width = max(len(blocks) - 1, 1), blocks.shape[1]
    mean, error = blocks.mean(), blocks.sem()
    margin = error * stats.t.isf(_LEVEL / 2 / max(width, 1), freedom)
    rank = np.full(width, np.nan)
    for place, name in enumerate(blocks):
        leads = blocks.iloc[:, place + 1 :].rsub(blocks[name], axis=0)
        if not (mean[name] > margin[name] and (leads.mean() > leads.sem() * stats.t.isf(_LEVEL / 2, freedom)).all()):
            break
        rank[place] = place + 1
    table = {"importance": mean, "error": error, "low": mean - margin, "high": mean + margin, "rank": rank}
    return pd.DataFrame(table).rename_axis(shuffled).reset_index()


def _auc_lost(estimator: Any, fold: FoldArrays, shuffled: list[Any], budget: float, seed: int) -> pd.DataFrame:
    """Blocks of dates × the sets of columns in `shuffled`: the AUC lost by shuffling each set."""
    budget *= LINEAR_MULTIPLE if type(estimator) in _LINEAR else SLOW_MULTIPLE if isinstance(estimator, _SLOW) else 1
    rng = np.random.default_rng(seed)
    # In random order, so that the first so many rows are a random sample.
    labelled = np.flatnonzero(~np.isnan(fold.test_labels))
    rows = rng.permutation(labelled[sample(len(labelled), int(min(MOST_ROWS, budget)), seed)])
    counts = np.full(len(shuffled), len(rows))
    if counts.sum() > budget and len(rows) > FEWEST_ROWS:
        counts = _share_out(_variances(estimator, fold.read_test(rows[:FEWEST_ROWS]), shuffled), len(rows), budget)
    rows = rows[: counts.max()]
    features, labels, blocks = fold.read_test(rows), fold.test_labels[rows] == 1, fold.test_blocks[rows]
    scores, lost = raw_scores(estimator, features), np.zeros((fold.test_blocks.max() + 1, len(shuffled)))
    for count in np.unique(counts):
        sets, first = np.flatnonzero(counts == count), slice(count)
        donors = _donors(labels[first], blocks[first], rng)
        before = _auc_by_block(scores[first], labels[first], blocks[first], len(lost))
        changed = _shuffled_scores(estimator, features[first], scores[first], donors, [shuffled[at] for at in sets])
        for at, after in zip(sets, changed, strict=True):
            lost[:, at] = before - _auc_by_block(after, labels[first], blocks[first], len(lost))
    return pd.DataFrame(lost)


def _variances(estimator: Any, features: np.ndarray, shuffled: list[Any]) -> np.ndarray:
    """How far shuffling each set moves the rows' ranks. The variance of the AUC lost is about this / the rows."""
    scores = raw_scores(estimator, features)
    changed = _shuffled_scores(estimator, features, scores, np.roll(np.arange(len(scores)), 1), shuffled)
    return np.array([np.var(stats.rankdata(after) - stats.rankdata(scores)) for after in changed])


def _share_out(variances: np.ndarray, rows: int, budget: float) -> np.ndarray:
    """The rows for each set. All start with every row, and the most precise is halved until the budget is met.

    So the rows go to the features that the model leans on, which are the only ones that can lead. No label is
    consulted, so a feature that was lucky in a first sample gains nothing, and the estimates stay unbiased.
    """
    counts = np.full(len(variances), rows)
    while counts.sum() > budget and (can_halve := counts >= 2 * FEWEST_ROWS).any():
        counts[np.argmin(np.where(can_halve, variances / counts, np.inf))] //= 2
    return counts


def _donors(labels: np.ndarray, blocks: np.ndarray, rng: np.random.Generator) -> np.ndarray:
    """For each row, the random row whose values it takes when shuffled.

    A block's k-th up and k-th down share a donor. The luck of the donors then cancels, which halves the variance.
    """
    place = pd.Series(blocks).groupby(2 * blocks + labels).cumcount().to_numpy()
    sizes = np.bincount(blocks)
    return rng.permutation(len(labels))[(np.cumsum(sizes) - sizes)[blocks] + place]


def _shuffled_scores(
    estimator: Any, features: np.ndarray, scores: np.ndarray, donors: np.ndarray, shuffled: list[Any]
) -> Iterator[np.ndarray]:
    """The scores when each set of columns in turn takes the `donors`' values."""
    if type(estimator) in _LINEAR:
        changes = np.asfortranarray(features[donors] - features)
        yield from (scores + changes[:, columns] @ estimator.coef_.ravel()[columns] for columns in shuffled)
        return
    # Many copies in one call: a forest's fixed cost per call exceeds its cost for a few thousand rows.
    mixed, at_once = features[donors], max(ROWS_AT_ONCE // len(features), 1)
    for start in range(0, len(shuffled), at_once):
        sets = shuffled[start : start + at_once]
        copies = np.tile(features, (len(sets), 1, 1))
        for copy, columns in zip(copies, sets, strict=True):
            copy[:, columns] = mixed[:, columns]
        yield from raw_scores(estimator, copies.reshape(-1, features.shape[1])).reshape(len(sets), -1)


def _auc_by_block(scores: np.ndarray, labels: np.ndarray, blocks: np.ndarray, count: int) -> np.ndarray:
    """AUC + `count` × the summed influence of each block's rows. These values average to the AUC.

    A row's influence is (placement − AUC) / the rows of its class, where its placement is the share of the other class
    that it is rightly ordered against (DeLong, DeLong and Clarke-Pearson, 1988).
    """
    ups, downs = labels.sum(), (~labels).sum()
    if not (ups and downs):
        return np.full(count, 0.5)
    level = np.unique(scores, return_inverse=True)[1]
    ups_at, downs_at = np.bincount(level, labels), np.bincount(level, ~labels)
    downs_below, ups_above = (np.cumsum(downs_at) - downs_at / 2) / downs, 1 - (np.cumsum(ups_at) - ups_at / 2) / ups
    auc = ups_at @ downs_below / ups
    influence = np.where(labels, ((downs_below - auc) / ups)[level], ((ups_above - auc) / downs)[level])
    return np.asarray(auc + count * np.bincount(blocks, influence, count))


def fit_facts(estimator: Any, features: np.ndarray, labels: np.ndarray, seed: int) -> dict[str, float]:
    """Figures that only some kinds of model have, from the rows that it was fitted on."""
    if isinstance(estimator, BinnedForest):
        return {"out_of_bag_error": estimator.out_of_bag_error_}
    if isinstance(estimator, RandomForestClassifier) and estimator.bootstrap:
        judged = np.arange(len(labels))[sample(len(labels), OUT_OF_BAG_ROWS, seed)]
        votes = (tree.predict_proba(features[judged])[:, 1] for tree in estimator.estimators_)
        return {"out_of_bag_error": out_of_bag_error(votes, estimator.estimators_samples_, judged, labels)}
    if isinstance(estimator, SVC):
        return {"support_vector_share": len(estimator.support_) / len(labels)}
    last_step = estimator[-1] if hasattr(estimator, "steps") else estimator
    if getattr(last_step, "loss", "") in ("hinge", "squared_hinge"):
        rows = sample(len(labels), MARGIN_ROWS, seed)
        margins = (2 * labels[rows] - 1) * raw_scores(estimator, features[rows])
        return {"support_vector_share": float((margins <= 1).mean())}
    return {}
