"""Finished fits, kept under a key of everything that could change them."""

from functools import cache
from importlib.metadata import version
from pathlib import Path

import cloudpickle

import nextbar
from nextbar.models.candidates import Candidate
from nextbar.models.fitting import Fit
from nextbar.models.preparation import FoldData
from nextbar.output.storage import write_bytes
from nextbar.study.settings import digest


@cache
def code_version() -> str:
    """A hash of the code and libraries that turn bars into predictions."""
    package = Path(nextbar.__file__).parent
    sources = [path.read_bytes() for part in ("features", "models") for path in sorted(package.glob(f"{part}/*.py"))]
    return digest([sources, [version(library) for library in ("scikit-learn", "numpy", "scipy", "pandas")]])[:12]


class FitCache:
    def __init__(self, folder: Path, data: FoldData) -> None:
        self._folder = folder
        study = data.study
        self._context = [data.dataset.fingerprint, study.regimes, study.seed, data.folds, code_version()]

    def _path(self, candidate: Candidate, number: int) -> Path | None:
        # What a user's own classifier imports or reads cannot be known, so it is always fitted afresh.
        if candidate.import_path and not candidate.import_path.startswith("sklearn."):
            return None
        key = digest([self._context, number, candidate.name, candidate.model.defaults, candidate.model.space])
        return self._folder / f"{key[:32]}.pickle"

    def get(self, candidate: Candidate, number: int) -> Fit | None:
        path = self._path(candidate, number)
        try:
            return cloudpickle.loads(path.read_bytes()) if path else None
        except Exception:  # Absent or damaged, it is simply fitted again.
            return None

    def put(self, candidate: Candidate, number: int, fit: Fit) -> None:
        if path := self._path(candidate, number):
            write_bytes(path, cloudpickle.dumps(fit))
