"""Gradient boosting: scikit-learn's, and LightGBM's and XGBoost's where they are installed."""

from importlib import import_module
from typing import Any

from sklearn.ensemble import HistGradientBoostingClassifier

from nextbar.errors import InputError
from nextbar.models.model import Model, Params, Shape

BOOSTED_ROWS = 200_000


def require_installed(name: str) -> None:
    try:
        import_module(name)
    except (ImportError, OSError) as error:  # OSError: it is there, but its OpenMP library is not.
        raise InputError(
            f"The model {name} needs the package {name}, which cannot be imported ({error}). "
            f"Run `pip install {name}`, or use gradient_boosting, which is built in."
        ) from error


def _smallest_leaf(shape: Shape) -> int:
    """A faint signal shows only in the mean of many rows."""
    return max(shape.rows // 200, 20)


def _scikit_learn(params: Params, shape: Shape) -> Any:
    # Early stopping would validate on shuffled rows, whose labels overlap those that it trains on.
    fixed = {"min_samples_leaf": _smallest_leaf(shape), "max_bins": 31, "early_stopping": False}
    return HistGradientBoostingClassifier(**fixed | {"random_state": shape.seed} | params)


def _lightgbm(params: Params, shape: Shape) -> Any:
    fixed = {"min_child_samples": _smallest_leaf(shape), "max_bin": 31, "deterministic": True, "force_col_wise": True}
    fixed |= {"n_jobs": 1, "verbose": -1, "random_state": shape.seed}
    return import_module("lightgbm").LGBMClassifier(**fixed | params)


def _xgboost(params: Params, shape: Shape) -> Any:
    # Near even odds, a row adds a quarter to a leaf's weight.
    fixed = {"min_child_weight": _smallest_leaf(shape) / 4, "max_bin": 31, "n_jobs": 1, "random_state": shape.seed}
    return import_module("xgboost").XGBClassifier(**fixed | params)


def _boosted(name: str, build: Any, trees: str, share_of_features: str) -> Model:
    defaults = {trees: 60, "learning_rate": 0.06, "max_depth": 5, share_of_features: 0.3}
    # Drawn by weight, a bounded sample tells more than a uniform one that is weighted afterwards.
    return Model(name, build, defaults, {"max_depth": [3, 5]}, BOOSTED_ROWS, cost=7, draws_by_weight=True)


GRADIENT_BOOSTING = _boosted("gradient_boosting", _scikit_learn, "max_iter", "max_features")
# Named like their packages, which nextbar does not install.
OPTIONAL = {
    "lightgbm": _boosted("lightgbm", _lightgbm, "n_estimators", "feature_fraction_bynode"),
    "xgboost": _boosted("xgboost", _xgboost, "n_estimators", "colsample_bynode"),
}
