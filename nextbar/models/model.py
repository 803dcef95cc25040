"""`Model`: the recipe for one estimator, with its default parameters, its search space and its bound on rows."""

from collections.abc import Callable, Mapping
from dataclasses import dataclass, field
from typing import Any

from sklearn.model_selection import ParameterGrid

from nextbar.models.boosters import without_aliases
from nextbar.models.rules import Rule
from nextbar.models.targets import FIT_ON
from nextbar.study.user_code import UserCode

MOST_ROWS = 1_000_000

Params = dict[str, Any]


@dataclass(frozen=True)
class Shape:
    """The size of the training data and the study's seed. Some default parameters depend on them."""

    rows: int
    features: int
    seed: int
    states: tuple[int, ...] = ()  # the positions of the columns that describe the market's state


@dataclass(frozen=True)
class Model:
    """One of a study's models, before any fitting."""

    name: str
    build: Callable[[Params, Shape], Any]
    defaults: Params = field(default_factory=dict)
    space: Mapping[str, list[Any]] = field(default_factory=dict)  # by parameter, the values that tuning tries
    most_rows: int = MOST_ROWS
    cost: int = 1  # a higher cost means a slower fit, and slower fits start first
    while_tuning: Params = field(default_factory=dict)  # cheaper parameters for the search, such as fewer trees
    draws_by_weight: bool = False  # sample the rows in proportion to their weights, then fit unweighted
    is_ensemble: bool = False  # averages the other models' scores, and is not fitted itself
    code: UserCode | None = None  # the class, or a rule's function, that a study names by import path
    given: Any = None  # the estimator, or a rule's function, that was passed to `evaluate`
    rule: Rule | None = None  # set if the score is one feature's value

    @property
    def key(self) -> str:
        """The entry in a study's `models` that stands for this model."""
        if self.rule:
            return self.rule.setting
        return self.code.path if self.code else self.name

    @property
    def is_blended(self) -> bool:
        """Whether the ensemble includes this model. It leaves out rules, so adding a rule changes no other model."""
        return not (self.is_ensemble or self.rule)

    @property
    def is_users(self) -> bool:
        return self.code is not None or self.given is not None

    @property
    def grid(self) -> list[Params]:
        return list(ParameterGrid(dict(self.space)))

    def estimator(self, params: Params, shape: Shape) -> Any:
        """Build an unfitted estimator. `params` override the model's defaults."""
        own = {name: value for name, value in (self.defaults | params).items() if name != FIT_ON}
        return without_aliases(self.build(own, shape))
