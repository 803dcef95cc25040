"""The built-in models: how each is built, its defaults and its search space."""

import inspect
from importlib import import_module
from typing import Any

from sklearn.ensemble import HistGradientBoostingClassifier, RandomForestClassifier
from sklearn.kernel_approximation import Nystroem
from sklearn.linear_model import LogisticRegression, Ridge, SGDClassifier
from sklearn.naive_bayes import GaussianNB
from sklearn.neighbors import KNeighborsClassifier
from sklearn.neural_network import MLPRegressor
from sklearn.pipeline import make_pipeline
from sklearn.svm import SVC, LinearSVC
from sklearn.tree import DecisionTreeClassifier

from nextbar.models.blend import Blend
from nextbar.models.conditional import ConditionalRidge
from nextbar.models.forest import BINS, BinnedForest
from nextbar.models.model import Model, Params, Shape
from nextbar.models.svm import NewtonSVC, NystroemSVC

BOOSTED_ROWS = 200_000
EXACT_KERNEL_ROWS, KERNEL_COMPONENTS = 2_000, 100
ROWS_PER_TREE = 10_000
NEWTON_ROWS = 10_000
NETWORK_BATCH = 1024
BASELINE = "baseline"


def _smallest_leaf(shape: Shape) -> int:
    """A faint signal shows only in the mean of many rows."""
    return max(shape.rows // 200, 20)


def _histogram_boosting(params: Params, shape: Shape) -> Any:
    # Early stopping would validate on shuffled rows, whose labels overlap those that it trains on.
    fixed = {"min_samples_leaf": _smallest_leaf(shape), "max_bins": 31, "early_stopping": False}
    return HistGradientBoostingClassifier(**fixed | {"random_state": shape.seed} | params)


def _lightgbm(params: Params, shape: Shape) -> Any:
    fixed = {"min_child_samples": _smallest_leaf(shape), "max_bin": 31, "deterministic": True, "force_col_wise": True}
    fixed |= {"n_jobs": 1, "verbosity": -1, "random_state": shape.seed}
    return import_module("lightgbm").LGBMClassifier(**fixed | params)


def _xgboost(params: Params, shape: Shape) -> Any:
    # Near even odds, a row adds a quarter to a leaf's weight.
    fixed = {"min_child_weight": _smallest_leaf(shape) / 4, "max_bin": 31, "n_jobs": 1, "random_state": shape.seed}
    return import_module("xgboost").XGBClassifier(**fixed | params)


def _boosted(name: str, build: Any, trees: str, share_of_features: str) -> Model:
    defaults = {trees: 60, "learning_rate": 0.06, "max_depth": 5, share_of_features: 0.3}
    # Drawn by weight, a bounded sample tells more than a uniform one that is weighted afterwards.
    return Model(name, build, defaults, {"max_depth": [3, 5]}, BOOSTED_ROWS, cost=7, draws_by_weight=True)


GRADIENT_BOOSTING = _boosted("gradient_boosting", _histogram_boosting, "max_iter", "max_features")
# Named like their packages, which nextbar does not install.
OPTIONAL = {
    "lightgbm": _boosted("lightgbm", _lightgbm, "n_estimators", "feature_fraction_bynode"),
    "xgboost": _boosted("xgboost", _xgboost, "n_estimators", "colsample_bynode"),
}


def _logistic(params: Params, shape: Shape) -> Any:
    if "C" in params and "alpha" in inspect.signature(LogisticRegression).parameters:
        # scikit-learn 1.10 renamed the penalty. Studies keep C, so that they mean the same on every version.
        params = dict(params)
        params.setdefault("alpha", 1 / params.pop("C"))
    return LogisticRegression(**{"max_iter": 300, "random_state": shape.seed} | params)


def _squared_hinge_solver(shape: Shape) -> type[LinearSVC]:
    return NewtonSVC if shape.rows > NEWTON_ROWS else LinearSVC


def _linear_svm(params: Params, shape: Shape) -> Any:
    if params["loss"] != "hinge":
        return _squared_hinge_solver(shape)(**{"dual": False, "tol": 0.01, "random_state": shape.seed} | params)
    # liblinear's hinge solver shares one random generator between threads, so its fits would not repeat.
    # Balanced, because the best unweighted hinge fit to a weak signal is to always say the larger class.
    fixed = {"alpha": 1 / (params["C"] * shape.rows), "average": True, "class_weight": "balanced"}
    return SGDClassifier(**fixed | {"random_state": shape.seed} | {k: v for k, v in params.items() if k != "C"})


def _kernel_svm(kernel: str, params: Params, shape: Shape) -> Any:
    if shape.rows <= EXACT_KERNEL_ROWS:
        return SVC(kernel=kernel, **{"class_weight": "balanced"} | params)
    shaping = {name: params[name] for name in ("gamma", "degree", "coef0") if name in params}
    if shaping["gamma"] in ("scale", "auto"):
        shaping["gamma"] = 1 / shape.features
    rest = {name: value for name, value in params.items() if name not in shaping}
    mapping = Nystroem(kernel, n_components=KERNEL_COMPONENTS, random_state=shape.seed, **shaping)
    svm = _squared_hinge_solver(shape)(**{"dual": False, "tol": 0.01} | rest)
    return NystroemSVC([("map", mapping), ("svm", svm)]) if isinstance(svm, NewtonSVC) else make_pipeline(mapping, svm)


def _forest(params: Params, shape: Shape) -> Any:
    bounded = shape.rows > ROWS_PER_TREE and params.get("bootstrap", True)
    fixed: dict[str, Any] = {"max_samples": ROWS_PER_TREE if bounded else None, "random_state": shape.seed}
    is_binned = bounded and "max_samples" not in params and BinnedForest.takes(params)
    return (BinnedForest if is_binned else RandomForestClassifier)(**fixed | params)


def _knn(params: Params, shape: Shape) -> Any:
    # Tuning fits on part of the rows, and needs k of them.
    return KNeighborsClassifier(**params | {"n_neighbors": min(params["n_neighbors"], max(shape.rows // 4, 1))})


def _neural_network(params: Params, shape: Shape) -> Any:
    # Tuning fits on part of the rows, which must still fill a batch.
    batch = min(NETWORK_BATCH, max(shape.rows // 4, 1))
    # It stops once its training loss levels off. Early stopping would validate on shuffled rows.
    fixed = {"batch_size": batch, "tol": 0.001, "n_iter_no_change": 5, "max_iter": 300}
    return MLPRegressor(**fixed | {"random_state": shape.seed} | params)


_MODELS = (
    Model("naive_bayes", lambda params, _: GaussianNB(**params)),
    Model("logistic", _logistic, {"C": 0.001}, {"C": [0.0001, 0.001, 0.1]}, cost=2),
    Model(
        "conditional_ridge",
        lambda params, shape: ConditionalRidge(states=shape.states, **params),
        # Near even odds, this shrinks as much as the selection preset's logistic model does: alpha = 4 / C.
        {"alpha": 80_000, "state_scale": 0.5},
        {"alpha": [4_000, 80_000]},
        cost=3,
    ),
    Model(
        "linear_svm",
        _linear_svm,
        {"C": 0.0001, "loss": "squared_hinge"},
        {"C": [0.00001, 0.0001, 0.01]},
        most_rows=200_000,
        cost=3,
    ),
    Model(
        "rbf_svm",
        lambda params, shape: _kernel_svm("rbf", params, shape),
        {"C": 0.1, "gamma": "scale"},
        {"C": [0.01, 0.3], "gamma": [0.01, "scale"]},
        most_rows=200_000,
        cost=5,
    ),
    Model(
        "poly_svm",
        lambda params, shape: _kernel_svm("poly", params, shape),
        {"C": 0.01, "gamma": "scale", "degree": 2, "coef0": 1.0},
        {"C": [0.003, 0.1], "degree": [2, 3]},
        most_rows=200_000,
        cost=5,
    ),
    Model(
        "random_forest",
        _forest,
        {"n_estimators": 100, "max_depth": 6, "min_samples_leaf": 30, "max_features": "sqrt"},
        {"max_depth": [3, 6], "max_features": [2, "sqrt"]},
        cost=6,
        while_tuning={"n_estimators": 20},
    ),
    # A forest that may split on every feature is bagging.
    Model(
        "bagged_trees",
        _forest,
        {"n_estimators": 30, "max_depth": 4, "min_samples_leaf": 30, "max_features": None},
        {"max_depth": [3, 5]},
        cost=7,
        while_tuning={"n_estimators": 8},
    ),
    Model(
        "decision_tree",
        lambda params, shape: DecisionTreeClassifier(**{"random_state": shape.seed} | params),
        {"criterion": "gini", "max_depth": 4, "min_samples_leaf": 0.02},
        {"max_depth": [2, 4], "min_samples_leaf": [0.01, 0.05]},
        most_rows=200_000,
        cost=4,
    ),
    Model("knn", _knn, {"n_neighbors": 100}, {"n_neighbors": [25, 100, 250]}, most_rows=20_000, cost=8),
)
_REGRESSORS = (
    Model("ridge", lambda params, _: Ridge(**params), {"alpha": 4_000}, {"alpha": [40, 4_000, 80_000]}, cost=2),
    Model(
        "neural_network",
        _neural_network,
        {"hidden_layer_sizes": [32], "alpha": 10.0, "learning_rate_init": 0.003},
        {"alpha": [3.0, 10.0]},
        most_rows=200_000,
        cost=6,
        draws_by_weight=True,
    ),
)
REGRESSORS = {model.name: model for model in _REGRESSORS}
CATALOGUE = {model.name: model for model in (*_MODELS, GRADIENT_BOOSTING)}
# Also those that need another package, or other models.
SHORT_NAMES = (
    CATALOGUE | REGRESSORS | OPTIONAL | {"ensemble": Model("ensemble", lambda params, _: Blend(), is_ensemble=True)}
)


def approximation(estimator: Any) -> str | None:
    """How a built estimator departs from the exact one, for the run's record."""
    if isinstance(getattr(estimator, "steps", [(None, None)])[0][1], Nystroem):
        return f"kernel approximated by a Nyström map of {estimator[0].n_components} components"
    if isinstance(estimator, BinnedForest):
        return f"each tree draws {estimator.max_samples:,} rows, and splits on {BINS} bins of each feature"
    if isinstance(estimator, RandomForestClassifier) and estimator.max_samples:
        return f"each tree draws {estimator.max_samples:,} {'rows' if estimator.max_samples > 1 else 'of the rows'}"
    if isinstance(estimator, SGDClassifier):
        return "solved by averaged stochastic gradient descent"
    if isinstance(estimator, ConditionalRidge) and not estimator.states:
        return "its slopes are fixed, since `features` has none of the group market_state"
    return None
