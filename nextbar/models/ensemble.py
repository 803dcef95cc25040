"""The ensemble's fit on a fold, made from the other models' fits on it."""

from collections.abc import Mapping
from dataclasses import replace

import numpy as np
import pandas as pd
from sklearn.pipeline import Pipeline

from nextbar.models.blend import Blend
from nextbar.models.calibration import ScoreScaler
from nextbar.models.fitting import FailedFit, Fit


def blend(members: Mapping[str, Fit]) -> Fit:
    """Equal shares: shares learnt from scores this noisy would mostly fit the noise."""
    fits = list(members.values())
    first = fits[0]
    common = np.mean([fit.common_scores for fit in fits], axis=0)
    # Models that disagree cancel out, so the mean is scaled anew.
    scaler = ScoreScaler.of(common)
    classifier = Blend([(fit.pipeline[-1], fit.scaler) for fit in fits if fit.pipeline])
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
        importance=np.mean(shuffled, axis=0) if shuffled else None,
        group_importance=pd.concat(by_group, axis=1).mean(axis=1) if by_group else None,
        facts={},
        pipeline=first.pipeline and Pipeline([*first.pipeline.steps[:-1], ("classify", classifier)]),
        seconds=0.0,
        unconverged=(),
        output="",
    )


def blend_folds(by_model: Mapping[str, list[Fit | FailedFit]]) -> list[Fit | FailedFit]:
    """By fold, the blend of the models that failed on none."""
    fitted = {name: [fit for fit in fits if isinstance(fit, Fit)] for name, fits in by_model.items()}
    sound = {name: fits for name, fits in fitted.items() if len(fits) == len(by_model[name])}
    folds = range(max(map(len, by_model.values())))
    if len(sound) < 2:
        return [FailedFit("it needs two other models that did not fail") for _ in folds]
    return [blend({name: fits[fold] for name, fits in sound.items()}) for fold in folds]
