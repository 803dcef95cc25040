"""What a model is: how its classifier is built, what is searched, and how much data it is given."""

from collections.abc import Callable, Mapping
from dataclasses import dataclass, field
from typing import Any

from sklearn.model_selection import ParameterGrid

from nextbar.study.user_code import UserCode

MOST_ROWS = 1_000_000

Params = dict[str, Any]


@dataclass(frozen=True)
class Shape:
    """What a model is about to be fitted on."""

    rows: int
    features: int
    seed: int


@dataclass(frozen=True)
class Model:
    name: str
    build: Callable[[Params, Shape], Any]
    defaults: Params = field(default_factory=dict)
    space: Mapping[str, list[Any]] = field(default_factory=dict)
    most_rows: int = MOST_ROWS
    cost: int = 1  # the rough order of fitting times, so that the longest start first
    while_tuning: Params = field(default_factory=dict)
    draws_by_weight: bool = False  # rows are drawn in proportion to their weights, which then are not passed on
    is_ensemble: bool = False  # it has no fits of its own, but blends the other models'
    code: UserCode | None = None  # the class that a study names by import path
    given: Any = None  # the estimator that a notebook passed

    @property
    def key(self) -> str:
        """How a study's `models` names it."""
        return self.code.path if self.code else self.name

    @property
    def is_users(self) -> bool:
        return self.code is not None or self.given is not None

    @property
    def grid(self) -> list[Params]:
        return list(ParameterGrid(dict(self.space)))

    def classifier(self, params: Params, shape: Shape) -> Any:
        """A new, unfitted one, with `params` over the defaults."""
        return self.build(self.defaults | params, shape)
