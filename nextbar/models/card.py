"""All of a registered model but its fitted pipeline, as JSON that any later release can read."""

import json
from dataclasses import dataclass
from datetime import date
from pathlib import Path
from typing import Self

from pydantic import BaseModel, ConfigDict

from nextbar.features.drift import Reference
from nextbar.models.calibration import Calibration, ScoreScaler
from nextbar.study import user_code
from nextbar.study.settings import Study
from nextbar.study.workspace import require_format

MODEL_FORMAT = 2


@dataclass(frozen=True)
class Recipe:
    """The keys of a model's features, in order, and the lag that it was trained with."""

    built_in: tuple[str, ...]
    custom: tuple[str, ...] = ()
    lag_context: bool | date = False


class Card(BaseModel):
    """`load` upgrades an older card. The fields that have defaults are those that an older card may lack."""

    model_config = ConfigDict(frozen=True)

    format: int = MODEL_FORMAT
    model: str
    study: Study
    recipe: Recipe
    features: dict[str, Reference]  # in the order that the pipeline takes them
    scaler: ScoreScaler
    calibration: Calibration
    code: dict[str, str] = {}  # by import path: where in the model's folder the user's file is kept
    symbols: tuple[str, ...] = ()  # all that it was trained on
    latest_symbols: tuple[str, ...] = ()  # those that had a prediction on its last date
    data_end: date | None = None
    up_rate: float | None = None  # of its training rows: the default threshold for its forecasts
    functions_see_columns: bool = True  # whether the user's feature functions get more than prices

    @classmethod
    def load(cls, folder: Path) -> Self:
        stored = json.loads((folder / "card.json").read_bytes())
        require_format("This model", stored["format"], MODEL_FORMAT)
        if stored["format"] == 1:
            stored |= {"model": stored.pop("kind"), "scaler": stored.pop("ruler"), "functions_see_columns": False}
            files = {path: user_code.source_file(path) for path in stored["recipe"]["custom"]}
            stored["code"] = {path: f"code/{at}/{file.name}" for at, (path, file) in enumerate(files.items()) if file}
        return cls.model_validate(stored)

    def sources(self, folder: Path) -> dict[str, bytes]:
        """The user's files as they were when the model was trained, by import path."""
        return {path: (folder / copy).read_bytes() for path, copy in self.code.items()}
