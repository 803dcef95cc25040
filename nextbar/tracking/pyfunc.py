"""A forecaster as an MLflow model. Registered models name this module as their loader, so it keeps its name."""

import warnings
from importlib.metadata import version
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Any

import mlflow.pyfunc
import pandas as pd
from mlflow.models import ModelSignature
from mlflow.types import ColSpec, Schema
from mlflow.types.schema import AnyType

import nextbar
from nextbar.data.checks import screen_bars
from nextbar.data.files import as_bars
from nextbar.data.loaded import VALUE_COLUMNS
from nextbar.errors import DataWarning, InputError
from nextbar.models.forecaster import Forecaster

FORECASTER_FOLDER = Path("data", "forecaster")
_LIBRARIES = ("mlflow", "scikit-learn", "numpy", "scipy", "pandas", "cloudpickle")


class _BarsToForecasts:
    def __init__(self, forecaster: Forecaster) -> None:
        self.forecaster = forecaster

    def predict(self, model_input: pd.DataFrame, params: Any = None) -> pd.DataFrame:
        loaded = as_bars(model_input)
        screened = screen_bars(loaded.bars, on_error=self.forecaster.card.study.on_error)
        if screened.refusal:
            raise InputError(screened.refusal)
        for note in (*loaded.notes, *screened.notes, *map(str, screened.excluded)):
            warnings.warn(note, DataWarning, stacklevel=2)
        return self.forecaster.forecast(screened.bars)[0]


def _load_pyfunc(data_path: str) -> _BarsToForecasts:
    return _BarsToForecasts(Forecaster.load(Path(data_path)))


def save_model(forecaster: Forecaster, folder: Path) -> None:
    required = {"close", *forecaster.card.needs}
    # MLflow refuses integers for a double and categories for a string, and users' frames have both.
    inputs: list[Any] = [
        ColSpec("datetime", "date"),
        ColSpec(AnyType(), "symbol"),
        *(
            ColSpec(AnyType() if name == "volume" else "double", name, required=name in required)
            for name in VALUE_COLUMNS
        ),
    ]
    outputs: list[Any] = [ColSpec("datetime", "date"), ColSpec("string", "symbol"), ColSpec("double", "probability")]
    with TemporaryDirectory() as scratch:
        forecaster.save(data := Path(scratch, FORECASTER_FOLDER.name))
        mlflow.pyfunc.save_model(
            str(folder),
            loader_module=__name__,
            data_path=str(data),
            signature=ModelSignature(Schema(inputs), Schema(outputs)),
            # Given, because inferring them takes many seconds.
            pip_requirements=[f"nextbar>={nextbar.__version__}", *(f"{name}=={version(name)}" for name in _LIBRARIES)],
            metadata={"features": list(forecaster.card.features)},
        )
