"""Cuts the dates into walk-forward folds, for all symbols together.

Each fold trains on the dates before its test window. Training rows whose labels end inside that window are left out,
which is called purging (López de Prado, 2018).
"""

from collections.abc import Iterator
from dataclasses import dataclass
from itertools import pairwise
from typing import Literal

import numpy as np
import pandas as pd

from nextbar.errors import InputError
from nextbar.study.settings import Study
from nextbar.study.timeline import Timeline

FIRST_TRAINING_SHARE = 0.3  # of the dates, which come before the first test window
HELD_OUT_SHARE = 0.25  # of a training window's dates: the last ones, which validate tuning or the first calibration
_END_OF_TIME = pd.Timestamp.max.normalize()


Role = Literal["calibration", "test", "refit"]


@dataclass(frozen=True)
class Fold:
    """One training window and the test window after it. `past` and `test` are slices of the dataset's rows."""

    number: int
    role: Role
    past: slice
    test: slice
    test_start: pd.Timestamp

    def __hash__(self) -> int:
        return self.number  # Slices cannot be hashed before Python 3.12.

    @property
    def title(self) -> str:
        return "refit" if self.role == "refit" else f"fold {self.number}"

    def training_rows(self, keys: pd.DataFrame) -> np.ndarray:
        """The positions of the past rows that have a label and a positive weight."""
        past = keys.iloc[self.past]
        # Purged: a label that ends inside the test window depends on that window's prices.
        ended = past["label"].notna() & (past["label_end"] < self.test_start)
        return self.past.start + np.flatnonzero(ended & (past.get("weight", 1) > 0))


@dataclass(frozen=True)
class Folds:
    calibration: Fold  # fold 0, inside the first training window. Its scores only calibrate later folds
    tested: tuple[Fold, ...]  # the study's folds, which give the out-of-sample predictions
    refit: Fold  # trains on all the data and has no test window. Its model makes the forecasts

    def __iter__(self) -> Iterator[Fold]:
        return iter((*self.scored, self.refit))

    @property
    def scored(self) -> tuple[Fold, ...]:
        """The folds that every model is fitted on: all but the refit."""
        return self.calibration, *self.tested


def fewest_dates(study: Study, timeline: Timeline | None = None) -> int:
    """The labelled dates that a study needs: enough to train on after purging, and a few for each test window.

    `timeline` is the data's, which knows the length of its sessions.
    """
    timeline = timeline or study.timeline
    return max(timeline.fewest_to_train + 10 * study.horizon, timeline.fewest_in_fold * study.folds)


def walk_forward(keys: pd.DataFrame, study: Study) -> Folds:
    """Cut a dataset's rows into folds. The cuts depend only on the dates, never on prices or labels."""
    dates, first_rows = np.unique(keys["date"].to_numpy(), return_index=True)
    rows = np.append(first_rows, len(keys)).tolist()

    def fold(number: int, role: Role, start: int, stop: int) -> Fold:
        past = slice(rows[max(start - study.window, 0) if study.window else 0], rows[start])
        test_start = pd.Timestamp(dates[start]) if start < len(dates) else _END_OF_TIME
        return Fold(number, role, past, slice(rows[start], rows[stop]), test_start)

    first = int(len(dates) * FIRST_TRAINING_SHARE)
    windows = pairwise(np.linspace(first, len(dates), study.folds + 1).astype(int))
    tested = tuple(fold(number, "test", start, stop) for number, (start, stop) in enumerate(windows, 1))
    folds = Folds(
        calibration=fold(0, "calibration", int(first * (1 - HELD_OUT_SHARE)), first),
        tested=tested,
        refit=fold(tested[-1].number + 1, "refit", len(dates), len(dates)),
    )
    labels = keys["label"].to_numpy()
    for one in folds:
        _require_both_classes(labels[one.training_rows(keys)], one, "training", keys["date"].iloc[one.past])
        if one.role == "test":
            _require_both_classes(labels[one.test], one, "test", keys["date"].iloc[one.test])
    return folds


def _require_both_classes(labels: np.ndarray, fold: Fold, side: str, dates: pd.Series) -> None:
    ups, downs = int((labels == 1).sum()), int((labels == 0).sum())
    if not (ups and downs):
        raise InputError(
            f"Fold {max(fold.number, 1)} has only one class in its {side} window, {dates.iloc[0]:%Y-%m-%d} to "
            f"{dates.iloc[-1]:%Y-%m-%d}: {ups} up and {downs} down. "
            "Use more history or a longer window, fewer folds, a shorter horizon or a smaller dead band."
        )
