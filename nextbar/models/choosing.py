"""Turns a study's `models`, `params` and `search` settings into `Model`s, and refuses those that cannot work."""

import math
from collections.abc import Mapping, Sequence
from dataclasses import replace
from functools import partial
from importlib import import_module
from typing import Any

from sklearn.base import clone

from nextbar.errors import InputError, unknown
from nextbar.features.feature import Feature
from nextbar.features.labels import Label
from nextbar.models.blend import estimators_in
from nextbar.models.boosters import require_known_parameters, usual_name
from nextbar.models.catalogue import BASELINE, OPTIONAL, SHORT_NAMES
from nextbar.models.model import MOST_ROWS, Model, Params, Shape
from nextbar.models.rules import Rule, SignedScore
from nextbar.models.targets import FIT_ON, kind_of, targets_for
from nextbar.study import user_code
from nextbar.study.parsing import keyword
from nextbar.study.settings import Study

MOST_COMBINATIONS = 200
_UNKNOWN_COST = 9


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
        _require_installed(setting)
    if setting in SHORT_NAMES:
        return SHORT_NAMES[setting]
    if not user_code.is_import_path(setting):
        raise InputError(unknown("model", setting, SHORT_NAMES) + " Or name your own as package.module:Class.")
    code = user_code.load(setting, sources.get(setting))
    return Model(code.name, partial(_from_class, code.target), cost=_UNKNOWN_COST, code=code)


def _require_installed(name: str) -> None:
    try:
        import_module(name)
    except (ImportError, OSError) as error:  # OSError: it is there, but its OpenMP library is not.
        raise InputError(
            f"The model {name} needs the package {name}, which cannot be imported ({error}). "
            f"Run `pip install {name}`, or use gradient_boosting, which is built in."
        ) from error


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
