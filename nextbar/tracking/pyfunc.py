"""A forecaster as an MLflow model. Registered models name this module as their loader, so it keeps its name."""

import base64
import hashlib
import io
import zipfile
from functools import cache
from importlib.metadata import distribution, packages_distributions, version
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Any

import mlflow.pyfunc
import pandas as pd
from mlflow.models import ModelSignature
from mlflow.types import ColSpec, Schema

import nextbar
from nextbar.models.blend import estimators_in
from nextbar.models.boosters import library_of
from nextbar.models.forecaster import Forecaster
from nextbar.output.storage import write_bytes

FORECASTER_FOLDER = Path("data", "forecaster")
_LIBRARIES = ("mlflow", "scikit-learn", "numpy", "scipy", "pandas", "cloudpickle")
# Each is pinned only if the model uses one of its estimators.
_ESTIMATOR_LIBRARIES = ("lightgbm", "xgboost", "catboost")


class _BarsToForecasts:
    def __init__(self, forecaster: Forecaster) -> None:
        self.forecaster = forecaster

    def predict(self, model_input: Any, params: Any = None) -> pd.DataFrame:
        bars = pd.DataFrame(model_input) if isinstance(model_input, dict | list) else model_input
        return self.forecaster.predict(self._with_symbols_as_text(bars))

    def _with_symbols_as_text(self, bars: Any) -> Any:
        """Restore the symbols of a CSV request: MLflow's server reads 0700 as 700, and the symbol NA as missing."""
        if not (isinstance(bars, pd.DataFrame) and "symbol" in bars):
            return bars
        known, symbols = self.forecaster.card.symbols, bars["symbol"]
        if pd.api.types.is_integer_dtype(symbols):
            spellings = {int(name): name for name in known if name.isdecimal()}
            symbols = symbols.map(lambda number: spellings.get(number, str(number)))
        return bars.assign(symbol=symbols.astype(object).fillna("NA") if "NA" in known else symbols)


def _load_pyfunc(data_path: str) -> _BarsToForecasts:
    return _BarsToForecasts(Forecaster.load(Path(data_path)))


def save_model(forecaster: Forecaster, folder: Path) -> None:
    outputs: list[Any] = [ColSpec("datetime", "date"), ColSpec("string", "symbol"), ColSpec("double", "probability")]
    features = forecaster.features
    used = {library_of(one) for one in estimators_in(forecaster.pipeline[-1])}.intersection(_ESTIMATOR_LIBRARIES)
    # A package may be installed under another name: `xgboost` comes from xgboost-cpu too.
    pinned = (*_LIBRARIES, *sorted({name for library in used for name in packages_distributions()[library]}))
    with TemporaryDirectory() as scratch:
        forecaster.save(data := Path(scratch, FORECASTER_FOLDER.name))
        mlflow.pyfunc.save_model(
            str(folder),
            loader_module=__name__,
            data_path=str(data),
            # No schema for the input: MLflow would allow each column one type, where our reader takes them all.
            signature=ModelSignature(outputs=Schema(outputs)),
            # Given, because inferring them takes many seconds.
            pip_requirements=[f"wheels/{WHEEL_NAME}", *(f"{name}=={version(name)}" for name in pinned)],
            metadata={
                "inputs": ["date", "symbol", "close", *forecaster.needs, *features.numbers, *features.categories],
                "features": list(forecaster.card.features),
            },
        )
    write_bytes(folder / "wheels" / WHEEL_NAME, own_wheel())


WHEEL_NAME = f"nextbar-{nextbar.__version__}-py3-none-any.whl"


@cache
def own_wheel() -> bytes:
    """The installed nextbar as a wheel, so that a saved model can be served where nextbar is not installed."""
    package, info = Path(nextbar.__file__).parent, f"nextbar-{nextbar.__version__}.dist-info"
    paths = sorted(path for path in package.rglob("*") if path.is_file() and "__pycache__" not in path.parts)
    files = {path.relative_to(package.parent).as_posix(): path.read_bytes() for path in paths}
    headers = ["Metadata-Version: 2.1", "Name: nextbar", f"Version: {nextbar.__version__}"]
    headers += [f"Requires-Dist: {one}" for one in distribution("nextbar").requires or () if "extra ==" not in one]
    files[f"{info}/METADATA"] = "\n".join([*headers, ""]).encode()
    files[f"{info}/WHEEL"] = b"Wheel-Version: 1.0\nGenerator: nextbar\nRoot-Is-Purelib: true\nTag: py3-none-any\n"
    record = [f"{name},sha256={_checksum(content)},{len(content)}" for name, content in files.items()]
    files[f"{info}/RECORD"] = "\n".join([*record, f"{info}/RECORD,,", ""]).encode()
    with zipfile.ZipFile(packed := io.BytesIO(), "w", zipfile.ZIP_DEFLATED) as wheel:
        for name, content in files.items():
            wheel.writestr(name, content)
    return packed.getvalue()


def _checksum(content: bytes) -> str:
    return base64.urlsafe_b64encode(hashlib.sha256(content).digest()).rstrip(b"=").decode()
