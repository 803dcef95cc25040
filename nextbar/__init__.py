"""Can any classifier predict the next move of your symbols, and would it have paid?

The names in `__all__` are the public Python interface. Every submodule is internal.
"""

import os
from importlib import import_module
from typing import TYPE_CHECKING, Any

from nextbar.errors import DataWarning, InputError, NextbarError

if TYPE_CHECKING:
    from nextbar.api.evaluate import evaluate
    from nextbar.api.runs import runs
    from nextbar.backtest.simulate import simulate
    from nextbar.data.checks import check_bars
    from nextbar.data.files import read_bars
    from nextbar.features.functions import panel_feature

__version__ = "0.3.0"
__all__ = [
    "DataWarning",
    "InputError",
    "NextbarError",
    "check_bars",
    "evaluate",
    "panel_feature",
    "read_bars",
    "runs",
    "simulate",
]

# The libraries read these when they are imported, so they are set first.
for _name, _value in {
    "DO_NOT_TRACK": "true",
    "GX_ANALYTICS_ENABLED": "false",
    "MLFLOW_DISABLE_TELEMETRY": "true",
    "MLFLOW_MODEL_CATALOG_URI": "",
    "PREFECT_CLOUD_ENABLE_ORCHESTRATION_TELEMETRY": "false",
    "PREFECT_SERVER_ANALYTICS_ENABLED": "false",
}.items():
    os.environ.setdefault(_name, _value)

# Imported on first use, so that `nextbar --help` loads no large library.
_HOMES = {
    "check_bars": "nextbar.data.checks",
    "evaluate": "nextbar.api.evaluate",
    "panel_feature": "nextbar.features.functions",
    "read_bars": "nextbar.data.files",
    "runs": "nextbar.api.runs",
    "simulate": "nextbar.backtest.simulate",
}


def __getattr__(name: str) -> Any:
    if name in _HOMES:
        return getattr(import_module(_HOMES[name]), name)
    raise AttributeError(f"module 'nextbar' has no attribute {name!r}")


def __dir__() -> list[str]:
    return [*__all__, "__version__"]
