"""A study's models, with its own parameters and search spaces applied and checked."""

import math
from dataclasses import dataclass, replace
from functools import partial
from typing import Any

from sklearn.model_selection import ParameterGrid

from nextbar.errors import InputError, unknown
from nextbar.models.catalogue import CATALOGUE, MOST_ROWS, Model, Params, Shape
from nextbar.study import user_code
from nextbar.study.settings import Study

MOST_TRIALS = 200


@dataclass(frozen=True)
class Candidate:
    name: str
    model: Model
    import_path: str | None = None

    @property
    def trials(self) -> list[Params]:
        return list(ParameterGrid(dict(self.model.space)))

    def build(self, params: Params, shape: Shape) -> Any:
        return self.model.build(self.model.defaults | params, shape)


def choose_candidates(study: Study) -> list[Candidate]:
    """Raise InputError for anything that would fail whatever the data."""
    for setting, by_model in (("params", study.params), ("search", study.search)):
        for name in by_model:
            if name not in CATALOGUE and not user_code.is_import_path(name):
                raise InputError(f"In {setting}: {unknown('model', name, CATALOGUE)}")
    candidates = [_candidate(name, study) for name in study.models]
    if len({candidate.name for candidate in candidates}) < len(candidates):
        raise InputError("Two models have the same file name and class name. Rename one.")
    return candidates


def _candidate(name: str, study: Study) -> Candidate:
    if name in CATALOGUE:
        candidate = Candidate(name, CATALOGUE[name])
    elif user_code.is_import_path(name):
        model = Model(partial(_build_custom, user_code.load(name)), cost=9)
        candidate = Candidate(user_code.short_name(name), model, name)
    else:
        raise InputError(unknown("model", name, CATALOGUE) + " Or name a classifier as package.module:Class.")
    fixed = study.params.get(name, {})
    space = study.search.get(name, {key: values for key, values in candidate.model.space.items() if key not in fixed})
    if empty := [key for key, values in space.items() if not values]:
        raise InputError(f"The search space of {candidate.name} has no values for {empty[0]}. List at least one.")
    if (count := math.prod(map(len, space.values()))) > MOST_TRIALS:
        raise InputError(f"The search space of {candidate.name} has {count:,} combinations. Keep it to {MOST_TRIALS}.")
    candidate = replace(
        candidate, model=replace(candidate.model, defaults=candidate.model.defaults | fixed, space=space)
    )
    for params in candidate.trials:
        _check(candidate, params)
    return candidate if study.tune else replace(candidate, model=replace(candidate.model, space={}))


def _build_custom(factory: Any, params: Params, shape: Shape) -> Any:
    classifier = factory(**params)
    settings = classifier.get_params()
    seeds = {key: shape.seed for key, value in settings.items() if key.endswith("random_state") and value is None}
    return classifier.set_params(**seeds)


def _check(candidate: Candidate, params: Params) -> None:
    try:
        # Both sizes, because kernel SVMs are built differently for each.
        for rows in (100, MOST_ROWS):
            classifier = candidate.build(params, Shape(rows, 10, 0))
            for _, step in getattr(classifier, "steps", [(None, classifier)]):
                if hasattr(step, "_parameter_constraints"):
                    step._validate_params()
    except Exception as error:
        given = candidate.model.defaults | params
        raise InputError(
            f"{candidate.name} cannot be built with {given or 'no parameters'}: {str(error).rstrip('.')}. "
            "Correct `params` or `search`, and name a scikit-learn-compatible classifier."
        ) from error
    if not hasattr(classifier, "fit") or not any(
        hasattr(classifier, m) for m in ("predict_proba", "decision_function")
    ):
        raise InputError(f"{candidate.name} is not a classifier: it needs fit, and predict_proba or decision_function.")
