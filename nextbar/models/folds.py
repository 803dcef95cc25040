"""Purged walk-forward folds, by date, over all symbols together."""

from dataclasses import dataclass
from itertools import pairwise

import numpy as np
import pandas as pd

from nextbar.errors import InputError
from nextbar.study.settings import Study

FIRST_TRAINING_SHARE = 0.3
HELD_OUT_SHARE = 0.25
_END_OF_TIME = pd.Timestamp.max.normalize()


@dataclass(frozen=True)
class Fold:
    """Fold 0 tests inside the first training window, only to calibrate. The last has no test: it is the refit."""

    number: int
    past: slice
    test: slice
    test_start: pd.Timestamp

    @property
    def is_refit(self) -> bool:
        return self.test.start == self.test.stop

    def training_rows(self, keys: pd.DataFrame) -> np.ndarray:
        past = keys.iloc[self.past]
        # Purged: a label that ends in the test window has seen it.
        return self.past.start + np.flatnonzero(past["label"].notna() & (past["label_end"] < self.test_start))


def fewest_dates(study: Study) -> int:
    """Enough for each training window to outlast its purge and for each fold to hold two weeks."""
    return max(190 + 10 * study.horizon, 15 * study.folds)


def walk_forward(keys: pd.DataFrame, study: Study) -> list[Fold]:
    """Fold 0, the study's folds, and the refit. Only dates place the cuts, so prices cannot move them."""
    dates, first_rows = np.unique(keys["date"].to_numpy(), return_index=True)
    rows = np.append(first_rows, len(keys)).tolist()
    first = int(len(dates) * FIRST_TRAINING_SHARE)
    cuts = [int(first * (1 - HELD_OUT_SHARE)), *np.linspace(first, len(dates), study.folds + 1).astype(int), len(dates)]
    folds = [
        Fold(
            number,
            past=slice(rows[max(start - study.window, 0) if study.window else 0], rows[start]),
            test=slice(rows[start], rows[stop]),
            test_start=pd.Timestamp(dates[start]) if start < len(dates) else _END_OF_TIME,
        )
        for number, (start, stop) in enumerate(pairwise(cuts))
    ]
    labels = keys["label"].to_numpy()
    for fold in folds:
        _require_both_classes(labels[fold.training_rows(keys)], fold, "training", keys["date"].iloc[fold.past])
        if fold.number and not fold.is_refit:
            _require_both_classes(labels[fold.test], fold, "test", keys["date"].iloc[fold.test])
    return folds


def _require_both_classes(labels: np.ndarray, fold: Fold, side: str, dates: pd.Series) -> None:
    ups, downs = int((labels == 1).sum()), int((labels == 0).sum())
    if not (ups and downs):
        raise InputError(
            f"Fold {max(fold.number, 1)} has only one class in its {side} window, {dates.iloc[0]:%Y-%m-%d} to "
            f"{dates.iloc[-1]:%Y-%m-%d}: {ups} up and {downs} down. "
            "Use more history or a longer window, fewer folds, a shorter horizon or a smaller dead band."
        )
