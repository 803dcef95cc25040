"""A fitted model with everything it needs to go from bars to probabilities, and its form on disk."""

import json
import shutil
import warnings
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Self

import cloudpickle
import numpy as np
import pandas as pd
from pydantic import BaseModel, ConfigDict
from sklearn.exceptions import InconsistentVersionWarning
from sklearn.pipeline import Pipeline

from nextbar.data.prices import adjust
from nextbar.errors import InputError, NextbarError
from nextbar.features.catalogue import FEATURES
from nextbar.features.drift import Drift, Reference, measure_drift, reference
from nextbar.features.matrix import Recipe, compute_features
from nextbar.models.calibration import Calibration, ScoreScaler
from nextbar.models.fitting import Fit
from nextbar.models.preparation import FoldData
from nextbar.models.scores import raw_scores
from nextbar.study import user_code
from nextbar.study.settings import Study
from nextbar.study.workspace import require_format
from nextbar.verdicts.comparison import calibration_for

MODEL_FORMAT = 1


class UnloadableModel(NextbarError):
    """The installed libraries cannot restore the fitted pipeline. Its card is still readable."""


class Card(BaseModel):
    """All of a model but its fitted pipeline, as JSON that any later release can read."""

    model_config = ConfigDict(frozen=True)

    format: int = MODEL_FORMAT
    kind: str
    study: Study
    recipe: Recipe
    features: dict[str, Reference]  # in the order that the pipeline takes them
    ruler: ScoreScaler
    calibration: Calibration

    @classmethod
    def load(cls, folder: Path) -> Self:
        """With the user's code pointed at the copies that were stored with the model."""
        stored = json.loads((folder / "card.json").read_bytes())
        require_format("This model", stored["format"], MODEL_FORMAT)
        card = cls.model_validate(stored)
        copies = {path: user_code.with_file(path, folder / copy) for path, copy in card.code_files().items()}
        features, custom = (
            tuple(copies.get(name, name) for name in names) for names in (card.study.features, card.recipe.custom)
        )
        study = card.study.model_copy(update={"features": features})
        return card.model_copy(update={"study": study, "recipe": replace(card.recipe, custom=custom)})

    def code_files(self) -> dict[str, Path]:
        """Where in the model's folder each feature function's file is kept."""
        files = {path: user_code.source_file(path) for path in self.recipe.custom}
        return {path: Path("code", str(number), file.name) for number, (path, file) in enumerate(files.items()) if file}

    @property
    def needs(self) -> list[str]:
        """The columns beyond the close that its features are made from."""
        return sorted({need for name in self.recipe.built_in if name in FEATURES for need in FEATURES[name].needs})


@dataclass(frozen=True)
class Forecaster:
    card: Card
    pipeline: Pipeline

    @classmethod
    def of(cls, kind: str, data: FoldData, fits: list[Fit]) -> Self:
        """From a model's fits on every fold, the refit last."""
        dataset, refit = data.dataset, fits[-1]
        assert refit.pipeline is not None
        references = reference(dataset.features, dataset.keys["date"], seed=data.study.seed)
        card = Card(
            kind=kind,
            study=data.study,
            recipe=dataset.recipe,
            features=dict(zip(dataset.names, references, strict=True)),
            ruler=refit.ruler,
            calibration=calibration_for(data, fits, len(fits) - 1),
        )
        return cls(card, refit.pipeline)

    def save(self, folder: Path) -> None:
        folder.mkdir(parents=True)
        (folder / "card.json").write_text(self.card.model_dump_json(), encoding="utf-8")
        (folder / "pipeline.pickle").write_bytes(cloudpickle.dumps(self.pipeline))
        for path, copy in self.card.code_files().items():
            (folder / copy).parent.mkdir(parents=True)
            shutil.copyfile(str(user_code.source_file(path)), folder / copy)

    @classmethod
    def load(cls, folder: Path) -> Self:
        card = Card.load(folder)
        try:
            with warnings.catch_warnings():
                # scikit-learn does not promise that another version's pickle predicts correctly.
                warnings.simplefilter("error", InconsistentVersionWarning)
                return cls(card, cloudpickle.loads((folder / "pipeline.pickle").read_bytes()))
        except Exception as error:
            raise UnloadableModel(
                f"The installed libraries cannot load this model ({type(error).__name__}). "
                "`nextbar daily` refits it from its snapshot; or install the versions in its requirements.txt."
            ) from error

    def probabilities(self, features: np.ndarray) -> np.ndarray:
        if not len(features):
            return np.empty(0)
        scores = raw_scores(self.pipeline[-1], self.pipeline[:-1].transform(features))
        return self.card.calibration(self.card.ruler(scores))

    def forecast(self, bars: pd.DataFrame, since: pd.Timestamp | None = None) -> tuple[pd.DataFrame, list[Drift]]:
        """Date, symbol and probability for the screened bars from `since` on, and the drift up to their last date."""
        if missing := [column for column in self.card.needs if column not in bars]:
            raise InputError(f"The model needs {', '.join(missing)}, which these bars lack. Add them, or train again.")
        prices = adjust(bars)
        matrix = compute_features(prices, self.card.recipe)
        if matrix.names != tuple(self.card.features):
            raise InputError("The feature functions return other columns than the model was trained on. Train again.")
        if not len(matrix.rows):
            raise InputError("There are too few bars to compute features. Pass each symbol's last 300 or more.")
        keys = prices[["date", "symbol"]].take(matrix.rows).reset_index(drop=True)
        first = 0 if since is None else int(keys["date"].searchsorted(since))
        forecasts = keys.iloc[first:].assign(probability=self.probabilities(matrix.values[first:]))
        return forecasts.reset_index(drop=True), measure_drift(matrix.values, keys["date"], self.card.features)
