"""A registered model's card.json: its settings, features and calibration. The fitted pipeline is stored beside it."""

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
    """What is needed to compute a model's features again: their keys, in order, and the `lag_context` of training."""

    built_in: tuple[str, ...]
    custom: tuple[str, ...] = ()
    lag_context: bool | date = False


class Card(BaseModel):
    """Everything about a registered model except its fitted pipeline.

    It is plain JSON, so later releases can read it even when they cannot load the pipeline. Cards of earlier releases
    may lack the fields that have defaults.
    """

    model_config = ConfigDict(frozen=True)

    format: int = MODEL_FORMAT
    model: str
    study: Study
    recipe: Recipe
    features: dict[str, Reference]  # each one's training distribution, in the pipeline's column order
    scaler: ScoreScaler
    calibration: Calibration
    code: dict[str, str] = {}  # for each import path, the copy of the user's file in the model's folder
    symbols: tuple[str, ...] = ()  # every symbol in the training data
    latest_symbols: tuple[str, ...] = ()  # the symbols that had a prediction on the last training date
    data_end: date | None = None
    up_rate: float | None = None  # the share of 1s in the training labels, and the default threshold for orders
    functions_see_columns: bool = True  # False for 0.1.0, whose feature functions got prices and volume alone
    functions_see_traded: bool = False  # whether they got `traded_close` and `traded_volume`, as they do since 0.3.0

    @classmethod
    def load(cls, folder: Path) -> Self:
        """Read the card in a model's folder, and upgrade it if it is of format 1."""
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
