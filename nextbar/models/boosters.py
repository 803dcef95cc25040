"""LightGBM's and XGBoost's parameters and importances.

Both libraries accept any keyword, and let a default win over an alias: `eta: 0.3` loses to `learning_rate`.
"""

import json
from collections.abc import Iterable, Iterator
from functools import cache
from importlib import import_module
from typing import Any

import numpy as np

from nextbar.errors import unknown, unsupported

LIBRARIES = ("lightgbm", "xgboost")
_XGBOOST_ALIASES = {
    "eta": "learning_rate",
    "min_split_loss": "gamma",
    "lambda": "reg_lambda",
    "alpha": "reg_alpha",
    "nthread": "n_jobs",
    "seed": "random_state",
    "num_boost_round": "n_estimators",
}


def library_of(estimator: Any) -> str:
    """The package that defines the estimator's class."""
    return type(estimator).__module__.partition(".")[0]


def usual_name(estimator: Any, name: str) -> str:
    """One spelling for a parameter and all its aliases. For other libraries' estimators, `name` itself."""
    library = library_of(estimator)
    aliases = _lightgbm_names() if library == "lightgbm" else _XGBOOST_ALIASES if library == "xgboost" else {}
    return aliases.get(name, name)


def without_aliases(estimator: Any) -> Any:
    """The estimator, built again with each parameter under its usual name. Of two spellings, the later one counts."""
    if library_of(estimator) not in LIBRARIES:
        return estimator
    # `get_params` lists the constructor's own parameters first, then the other keywords in the order given.
    return type(estimator)(**{usual_name(estimator, name): value for name, value in estimator.get_params().items()})


def require_known_parameters(estimator: Any) -> None:
    """Raise ValueError for a keyword that the library would ignore."""
    library = library_of(estimator)
    if library not in LIBRARIES:
        return
    known = set(type(estimator)().get_params())
    if others := [name for name in estimator.get_params() if name not in known]:
        known.update(_lightgbm_names() if library == "lightgbm" else _xgboost_names(estimator))
    for name in others:
        if name not in known:
            raise ValueError(unknown("parameter", name, type(estimator)().get_params(), also=sorted(known)))


@cache
def _lightgbm_names() -> dict[str, str]:
    """By every spelling of each parameter, its usual name: the one in the estimators' constructor, if it is there."""
    lightgbm = import_module("lightgbm")
    try:  # LightGBM has no public list of its parameters.
        spellings: Iterable[list[str]] = lightgbm.basic._ConfigAliases._get_all_param_aliases().values()
    except AttributeError as error:
        raise unsupported("lightgbm", "the list of its parameters") from error
    own = lightgbm.LGBMModel().get_params()
    return {name: next((one for one in names if one in own), names[0]) for names in spellings for name in names}


def _xgboost_names(estimator: Any) -> Iterator[str]:
    """The parameters that XGBoost reads, given the estimator's objective and kind of booster."""
    given = {name: value for name, value in estimator.get_xgb_params().items() if value is not None}
    booster = import_module("xgboost").Booster(given | {"num_feature": 1})
    booster.set_param("validate_parameters", False)  # Its own check is only a warning.
    sections = [json.loads(booster.save_config())]
    while sections:
        section = sections.pop()
        if isinstance(section, dict):
            yield from section
            sections += section.values()
        elif isinstance(section, list):
            sections += section


def split_gains(estimator: Any) -> np.ndarray:
    """Each feature's total gain over its splits. LightGBM's own default counts splits, and XGBoost's averages gains."""
    if hasattr(estimator, "booster_"):
        return np.asarray(estimator.booster_.feature_importance("gain"))
    if hasattr(estimator, "get_booster") and estimator.booster != "gblinear":
        gains = estimator.get_booster().get_score(importance_type="total_gain")
        return np.array([gains.get(f"f{column}", 0.0) for column in range(estimator.n_features_in_)])
    return np.asarray(estimator.feature_importances_)
