"""The built-in models, and how a study's `models`, `params` and `search` settings become `Model`s."""

import inspect
import math
from collections.abc import Mapping, Sequence
from dataclasses import replace
from functools import partial
from importlib import import_module
from typing import Any

from sklearn.base import clone
from sklearn.ensemble import HistGradientBoostingClassifier, RandomForestClassifier
from sklearn.kernel_approximation import Nystroem
from sklearn.linear_model import LogisticRegression, Ridge, SGDClassifier
from sklearn.naive_bayes import GaussianNB
from sklearn.neighbors import KNeighborsClassifier
from sklearn.neural_network import MLPRegressor
from sklearn.pipeline import make_pipeline
from sklearn.svm import SVC, LinearSVC
from sklearn.tree import DecisionTreeClassifier

from nextbar.errors import InputError, unknown
from nextbar.features.feature import Feature
from nextbar.features.labels import Label
from nextbar.models.blend import Blend, estimators_in
from nextbar.models.boosters import require_known_parameters, usual_name
from nextbar.models.conditional import ConditionalRidge
from nextbar.models.forest import BINS, BinnedForest
from nextbar.models.model import MOST_ROWS, Model, Params, Shape
from nextbar.models.rules import Rule, SignedScore
from nextbar.models.svm import NewtonSVC, NystroemSVC
from nextbar.models.targets import FIT_ON, kind_of, targets_for
from nextbar.study import user_code
from nextbar.study.settings import Study, keyword

BOOSTED_ROWS = 200_000
EXACT_KERNEL_ROWS, KERNEL_COMPONENTS = 2_000, 100
ROWS_PER_TREE = 10_000
NEWTON_ROWS = 10_000
NETWORK_BATCH = 1024
MOST_COMBINATIONS = 200
BASELINE = "baseline"
_UNKNOWN_COST = 9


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


def choose_models(
    study: Study,
    label: Label,
    named: Mapping[str, Any] | None = None,
    sources: Mapping[str, bytes] | None = None,
    inputs: Sequence[Feature] = (),
) -> tuple[Model, ...]:
    """The study's models, or the `named` settings and estimators in their place.

    `sources` stand in for the files of users' code. `inputs` are the study's features, which a rule may name. Raises
    InputError for what would fail whatever the data.
    """
    known = [*SHORT_NAMES, *map(keyword, named or ())]
    for setting, by_model in (("params", study.params), ("search", study.search), ("most_rows", study.most_rows)):
        for name in by_model:
            if user_code.RULE_PREFIX.match(name):
                raise InputError(f"A rule has nothing to fit or tune. Remove {name} from `{setting}`.")
            if name not in known and not user_code.is_import_path(name):
                raise InputError(f"In {setting}: {unknown('model', name, known)}")

    def chosen(name: str, given: Any) -> Model:
        if isinstance(given, str) and user_code.RULE_PREFIX.match(given):
            return _from_rule(Rule.of(given, study, inputs, sources), name)
        if user_code.RULE_PREFIX.match(name) and callable(given) and not hasattr(given, "fit"):
            return _from_rule(Rule.of(name, study, function=given), name)
        setting, model = _named(name, given) if named else (name, _from_setting(name, sources or {}))
        return _configured(model, setting, study, label)

    models = tuple(chosen(name, given) for name, given in (named or {name: name for name in study.models}).items())
    names = [model.name for model in models]
    if BASELINE in names:
        raise InputError(f"{BASELINE} is the name of the constant forecast that every run has. Choose another name.")
    if len(set(names)) < len(names):
        twice = next(model for model in models if names.count(model.name) > 1)
        if twice.rule:
            raise InputError(f"Two rules are named {twice.name}. Remove or rename one.")
        raise InputError("Two models have the same file name and class name. Rename one.")
    if any(model.is_ensemble for model in models) and sum(model.is_blended for model in models) < 2:
        rules = " Rules do not count." if any(model.rule for model in models) else ""
        raise InputError(
            f"The ensemble blends the study's other models, so it needs two.{rules} Add one, such as logistic."
        )
    return models


def _from_rule(rule: Rule, name: str) -> Model:
    """A rule is shown under its usual spelling, unless a notebook gave it another kind of `name`."""
    name, feature = rule.name if user_code.RULE_PREFIX.match(name) else name, rule.feature
    given = None if feature.code else feature.function
    return Model(name, lambda params, _: SignedScore(rule.sign), cost=0, code=feature.code, given=given, rule=rule)


def _from_setting(setting: str, sources: Mapping[str, bytes]) -> Model:
    if setting in OPTIONAL:
        require_installed(setting)
    if setting in SHORT_NAMES:
        return SHORT_NAMES[setting]
    if not user_code.is_import_path(setting):
        raise InputError(unknown("model", setting, SHORT_NAMES) + " Or name your own as package.module:Class.")
    code = user_code.load(setting, sources.get(setting))
    return Model(code.name, partial(_from_class, code.target), cost=_UNKNOWN_COST, code=code)


def _named(name: str, given: Any) -> tuple[str, Model]:
    if isinstance(given, str):
        model = _from_setting(given, {})
        return given, model if name == given else replace(model, name=name)
    build = partial(_from_class if isinstance(given, type) or not hasattr(given, "fit") else _from_estimator, given)
    return name, Model(name, build, cost=_UNKNOWN_COST, given=given)


def _from_class(factory: Any, params: Params, shape: Shape) -> Any:
    return _seeded(factory(**params), shape)


def _from_estimator(estimator: Any, params: Params, shape: Shape) -> Any:
    return _seeded(clone(estimator).set_params(**params), shape)


def _seeded(estimator: Any, shape: Shape) -> Any:
    settings = estimator.get_params()
    seeds = {key: shape.seed for key, value in settings.items() if key.endswith("random_state") and value is None}
    return estimator.set_params(**seeds)


def _configured(model: Model, setting: str, study: Study, label: Label) -> Model:
    def own(by_model: Mapping[str, Any]) -> Any:
        return by_model.get(keyword(model.name), by_model.get(setting))

    fixed, space = own(study.params) or {}, own(study.search)
    if model.is_ensemble and (fixed or space):
        raise InputError("The ensemble has no parameters. In `params` and `search`, name the models that it blends.")
    if space is None:
        space = {key: values for key, values in model.space.items() if key not in fixed}
    if empty := [key for key, values in space.items() if not values]:
        raise InputError(f"The search space of {model.name} has no values for {empty[0]}. List at least one.")
    if (count := math.prod(map(len, space.values()))) > MOST_COMBINATIONS:
        raise InputError(
            f"The search space of {model.name} has {count:,} combinations. Keep it to {MOST_COMBINATIONS}."
        )
    model = replace(
        model, defaults=model.defaults | fixed, space=space, most_rows=own(study.most_rows) or model.most_rows
    )
    estimator = [_checked_estimator(model, params) for params in model.grid][-1]
    model = _with_target(model, estimator, label)
    model = model if study.tune else replace(model, space={})
    return _without_overridden(model, estimator, [*fixed, *model.space])


def _checked_estimator(model: Model, params: Params) -> Any:
    try:
        # Both sizes, because kernel SVMs are built differently for each.
        for rows in (100, MOST_ROWS):
            with user_code.without_exit():
                estimator = model.estimator(params, Shape(rows, 10, 0))
            for step in estimators_in(estimator):
                require_known_parameters(step)
                if hasattr(step, "_parameter_constraints"):
                    step._validate_params()
        kind = kind_of(estimator)
    except Exception as error:
        given = model.defaults | params
        raise InputError(
            f"{model.name} cannot be built with {given or 'no parameters'}: {str(error).rstrip('.')}. "
            "Correct `params` or `search`, and name a scikit-learn-compatible estimator."
        ) from error
    if not kind:
        raise InputError(
            f"{model.name} gives no score. A classifier needs fit, and predict_proba or decision_function. "
            "A regressor or a ranker needs fit and predict."
        )
    return estimator


def _without_overridden(model: Model, estimator: Any, given: list[str]) -> Model:
    """Drop the defaults that the study gives under another name, so that the record shows only what was used."""
    spelt: dict[str, str] = {}
    for name in given:
        if (first := spelt.setdefault(usual_name(estimator, name), name)) != name:
            raise InputError(f"For {model.name}, {first} and {name} are one parameter. Keep one of them.")
    kept = {name: value for name, value in model.defaults.items() if spelt.get(name, name) == name}
    return replace(model, defaults=kept)


def _with_target(model: Model, estimator: Any, label: Label) -> Model:
    """Give a regressor or a ranker its default `fit_on`, and refuse one that does not suit the label."""
    kind = kind_of(estimator)
    asked = [*model.space.get(FIT_ON, []), *([model.defaults[FIT_ON]] if FIT_ON in model.defaults else [])]
    if kind == "classifier":
        if asked:
            raise InputError(
                f"{model.name} is a classifier, which is always fitted on the label. "
                f"Remove its `{FIT_ON}`, or use a regressor such as ridge."
            )
        return model
    if kind == "ranker" and label.question != "selection":
        raise InputError(
            f"{model.name} is a ranker, which orders the symbols of a date, and the label {label.name} does not "
            "compare symbols. Set `label: beats_median`, or use a regressor."
        )
    suitable = [one for one in targets_for(label) if (kind, one) != ("ranker", "return")]
    if wrong := [one for one in asked if one not in suitable]:
        raise InputError(
            f"With the label {label.name}, the {kind} {model.name} cannot be fitted on {wrong[0]!r}. "
            f"Set `{FIT_ON}` to {' or '.join(suitable)}."
        )
    return replace(model, defaults={FIT_ON: suitable[0]} | model.defaults)
