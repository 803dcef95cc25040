"""Saves finished fits on disk, so that a repeated or interrupted run does not fit them again."""

from functools import cache
from importlib import import_module
from importlib.metadata import version
from pathlib import Path

import cloudpickle

import nextbar
from nextbar.models.catalogue import OPTIONAL
from nextbar.models.fitting import Fit
from nextbar.models.fold_data import FoldData
from nextbar.models.folds import Fold
from nextbar.models.model import Model
from nextbar.output.storage import write_bytes
from nextbar.study.settings import digest


@cache
def code_version() -> str:
    """A hash of the code and libraries that turn bars into predictions."""
    package = Path(nextbar.__file__).parent
    sources = [path.read_bytes() for part in ("features", "models") for path in sorted(package.glob(f"{part}/*.py"))]
    return digest([sources, [version(library) for library in ("scikit-learn", "numpy", "scipy", "pandas")]])[:12]


class FitCache:
    """A file for each model and fold, named by a hash of the data, settings and code that the fit depends on."""

    def __init__(self, folder: Path, data: FoldData) -> None:
        self._folder = folder
        study = data.study
        self._context = [data.dataset.fingerprint, study.regimes, study.weights, study.seed, data.folds, code_version()]
        self._context.append(max(study.most_rows.values(), default=0))

    def _path(self, model: Model, fold: Fold) -> Path | None:
        # A user's estimator may import code or read files that the hash cannot cover, so it is never cached.
        if model.is_users and not model.key.startswith("sklearn."):
            return None
        library = model.name in OPTIONAL and import_module(model.name).__version__
        key = digest([self._context, fold.number, model.name, model.defaults, model.space, model.most_rows, library])
        return self._folder / f"{key[:32]}.pickle"

    def get(self, model: Model, fold: Fold) -> Fit | None:
        path = self._path(model, fold)
        try:
            return cloudpickle.loads(path.read_bytes()) if path else None
        except Exception:  # The file is absent or damaged, so the model is fitted again.
            return None

    def put(self, model: Model, fold: Fold, fit: Fit) -> None:
        if path := self._path(model, fold):
            write_bytes(path, cloudpickle.dumps(fit))
