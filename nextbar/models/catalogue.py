"""The built-in models."""

import inspect
from typing import Any

from sklearn.ensemble import RandomForestClassifier
from sklearn.kernel_approximation import Nystroem
from sklearn.linear_model import LogisticRegression, SGDClassifier
from sklearn.naive_bayes import GaussianNB
from sklearn.neighbors import KNeighborsClassifier
from sklearn.pipeline import make_pipeline
from sklearn.svm import SVC, LinearSVC
from sklearn.tree import DecisionTreeClassifier

from nextbar.models.blend import Blend
from nextbar.models.boosting import GRADIENT_BOOSTING, OPTIONAL
from nextbar.models.model import Model, Params, Shape

EXACT_KERNEL_ROWS, KERNEL_COMPONENTS = 2_000, 100
ROWS_PER_TREE = 10_000


def _logistic(params: Params, shape: Shape) -> Any:
    if "C" in params and "alpha" in inspect.signature(LogisticRegression).parameters:
        # scikit-learn 1.10 renamed the penalty. Studies keep C, so that they mean the same on every version.
        params = dict(params)
        params.setdefault("alpha", 1 / params.pop("C"))
    return LogisticRegression(**{"max_iter": 300, "random_state": shape.seed} | params)


def _linear_svm(params: Params, shape: Shape) -> Any:
    if params["loss"] != "hinge":
        return LinearSVC(**{"dual": False, "tol": 0.01, "random_state": shape.seed} | params)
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
    return make_pipeline(
        Nystroem(kernel, n_components=KERNEL_COMPONENTS, random_state=shape.seed, **shaping),
        LinearSVC(**{"dual": False, "tol": 0.01} | rest),
    )


def _forest(params: Params, shape: Shape) -> Any:
    bounded = shape.rows > ROWS_PER_TREE and params.get("bootstrap", True)
    fixed = {"max_samples": ROWS_PER_TREE if bounded else None, "random_state": shape.seed}
    return RandomForestClassifier(**fixed | params)


def _knn(params: Params, shape: Shape) -> Any:
    # Tuning fits on part of the rows, and needs k of them.
    return KNeighborsClassifier(**params | {"n_neighbors": min(params["n_neighbors"], max(shape.rows // 4, 1))})


_MODELS = (
    Model("naive_bayes", lambda params, _: GaussianNB(**params)),
    Model("logistic", _logistic, {"C": 0.001}, {"C": [0.0001, 0.001, 0.1]}, cost=2),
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
CATALOGUE = {model.name: model for model in (*_MODELS, GRADIENT_BOOSTING)}
# Also those that need another package, or other models.
SHORT_NAMES = CATALOGUE | OPTIONAL | {"ensemble": Model("ensemble", lambda params, _: Blend(), is_ensemble=True)}


def approximation(classifier: Any) -> str | None:
    """How a built classifier departs from the exact one, for the run's record."""
    if isinstance(getattr(classifier, "steps", [(None, None)])[0][1], Nystroem):
        return f"kernel approximated by a Nyström map of {classifier[0].n_components} components"
    if isinstance(classifier, RandomForestClassifier) and classifier.max_samples:
        return f"each tree draws {classifier.max_samples:,} {'rows' if classifier.max_samples > 1 else 'of the rows'}"
    if isinstance(classifier, SGDClassifier):
        return "solved by averaged stochastic gradient descent"
    return None
