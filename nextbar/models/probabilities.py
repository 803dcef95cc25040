"""A model's out-of-sample scores and probabilities, from its fits on the folds."""

import numpy as np
import pandas as pd

from nextbar.data import spill
from nextbar.models.calibration import Calibration, calibrate
from nextbar.models.fitting import Fit
from nextbar.models.fold_data import FoldData, sample
from nextbar.models.folds import Fold

CALIBRATION_ROWS = 200_000


def tested_scores(fits: list[Fit]) -> np.ndarray:
    return spill.spilled(np.concatenate([fit.scores for fit in fits if fit.role == "test"], dtype=float))


def tested_probabilities(data: FoldData, fits: list[Fit]) -> np.ndarray:
    """`fits` are by fold number."""
    by_fold = [calibration_for(data, fits, fold)(fits[fold.number].scores.astype(float)) for fold in data.folds.tested]
    return spill.spilled(np.concatenate(by_fold))


def calibration_for(data: FoldData, fits: list[Fit], fold: Fold) -> Calibration:
    """Fitted on the model's out-of-sample scores in earlier folds, where the label ended before this fold."""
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
