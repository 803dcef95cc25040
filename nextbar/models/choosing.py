"""A study's models, with its own parameters and search spaces applied and checked."""

import math
from collections.abc import Mapping
from dataclasses import replace
from functools import partial
from typing import Any

from sklearn.base import clone

from nextbar.errors import InputError, unknown
from nextbar.models.boosting import OPTIONAL, require_installed
from nextbar.models.catalogue import SHORT_NAMES
from nextbar.models.model import MOST_ROWS, Model, Params, Shape
from nextbar.study import user_code
from nextbar.study.settings import Study, keyword

MOST_COMBINATIONS = 200
BASELINE = "baseline"
_UNKNOWN_COST = 9


def choose_models(
    study: Study, named: Mapping[str, Any] | None = None, sources: Mapping[str, bytes] | None = None
) -> tuple[Model, ...]:
    """The study's models, or the `named` settings and estimators in their place.

    `sources` stand in for the files of users' classifiers. Raises InputError for what would fail whatever the data.
    """
    known = [*SHORT_NAMES, *map(keyword, named or ())]
    for setting, by_model in (("params", study.params), ("search", study.search), ("most_rows", study.most_rows)):
        for name in by_model:
            if name not in known and not user_code.is_import_path(name):
                raise InputError(f"In {setting}: {unknown('model', name, known)}")
    if named:
        found = [_named(name, given) for name, given in named.items()]
    else:
        found = [(name, _from_setting(name, sources or {})) for name in study.models]
    models = tuple(_configured(model, setting, study) for setting, model in found)
    names = [model.name for model in models]
    if BASELINE in names:
        raise InputError(f"{BASELINE} is the name of the constant forecast that every run has. Choose another name.")
    if len(set(names)) < len(names):
        raise InputError("Two models have the same file name and class name. Rename one.")
    fitted = [model for model in models if not model.is_ensemble]
    if len(fitted) < min(len(models), 2):
        raise InputError("The ensemble blends the study's other models, so it needs two. Add one, such as logistic.")
    return models


def _from_setting(setting: str, sources: Mapping[str, bytes]) -> Model:
    if setting in OPTIONAL:
        require_installed(setting)
    if setting in SHORT_NAMES:
        return SHORT_NAMES[setting]
    if not user_code.is_import_path(setting):
        raise InputError(unknown("model", setting, SHORT_NAMES) + " Or name a classifier as package.module:Class.")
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


def _seeded(classifier: Any, shape: Shape) -> Any:
    settings = classifier.get_params()
    seeds = {key: shape.seed for key, value in settings.items() if key.endswith("random_state") and value is None}
    return classifier.set_params(**seeds)


def _configured(model: Model, setting: str, study: Study) -> Model:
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
    for params in model.grid:
        _check(model, params)
    return model if study.tune else replace(model, space={})


def _check(model: Model, params: Params) -> None:
    try:
        # Both sizes, because kernel SVMs are built differently for each.
        for rows in (100, MOST_ROWS):
            with user_code.without_exit():
                classifier = model.classifier(params, Shape(rows, 10, 0))
            for _, step in getattr(classifier, "steps", [(None, classifier)]):
                if hasattr(step, "_parameter_constraints"):
                    step._validate_params()
    except Exception as error:
        given = model.defaults | params
        raise InputError(
            f"{model.name} cannot be built with {given or 'no parameters'}: {str(error).rstrip('.')}. "
            "Correct `params` or `search`, and name a scikit-learn-compatible classifier."
        ) from error
    can_score = hasattr(classifier, "predict_proba") or hasattr(classifier, "decision_function")
    if not (hasattr(classifier, "fit") and can_score):
        raise InputError(f"{model.name} is not a classifier: it needs fit, and predict_proba or decision_function.")
