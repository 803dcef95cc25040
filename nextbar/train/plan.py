"""A study's settings as objects, and the memory and disk that running them will take.

The user's code is loaded here, once, so that editing a file cannot change a run that is under way.
"""

from collections.abc import Callable, Mapping
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any, Self

from nextbar.data import spill
from nextbar.data.checks import check_expectations
from nextbar.data.loaded import Extra
from nextbar.data.sessions import check_calendar
from nextbar.errors import counted
from nextbar.features.feature import Feature
from nextbar.features.feature_set import FeatureSet, NamedFeatures
from nextbar.features.labels import Label, choose_label, function_label
from nextbar.features.styles import styles_of
from nextbar.models.choosing import choose_models
from nextbar.models.model import MOST_ROWS, Model
from nextbar.output import capacity, progress
from nextbar.study import user_code
from nextbar.study.settings import Study, digest
from nextbar.study.trading import BacktestSettings

# A model's key is a hash of its settings, and stored keys must stay valid. So these settings are always in the hash,
# and any other joins it only when it is not at its default.
_ALWAYS_IN_KEY = {"symbols", "demo", "start", "on_error", "features", "regimes", "lag_context", "label", "horizon"}
_ALWAYS_IN_KEY |= {"dead_band", "folds", "window", "seed"}
# These cannot change a prediction, or are hashed separately. `end` is here because newer data is not another model.
_NEVER_IN_KEY = {
    "format",
    "name",
    "preset",
    "end",
    "files",
    "columns",
    "date_format",
    "decimal",
    "encoding",
    "prefer_ticker",
    "calendar",
}
_NEVER_IN_KEY |= {"expectations", "holdout", "models", "params", "search", "most_rows", "tune", "trading"}
_NEVER_IN_KEY |= {"daily_at", "timezone", "retrain_after", "styles", "runner"}
_LIBRARIES = 0.7 * capacity.GB
_FLOAT32 = 4
_WORKING_BYTES_A_BAR = 130
_STORED_BYTES_A_BAR = 150
_BYTES_A_SCORE = 16
# Two folds are held at once, and each model that is being fitted has its own copy.
_COPIES_OF_A_FOLD = 4


@dataclass(frozen=True, eq=False)
class Plan:
    study: Study
    features: FeatureSet
    label: Label
    models: tuple[Model, ...]
    styles: FeatureSet

    @classmethod
    def from_study(
        cls,
        study: Study,
        *,
        features: NamedFeatures | None = None,
        models: Mapping[str, Any] | None = None,
        label: Callable[..., Any] | None = None,
        sources: Mapping[str, bytes] | None = None,
        styles: NamedFeatures | None = None,
    ) -> Self:
        """Build the plan. Raises InputError for a setting that cannot work, before any download or fit.

        A notebook's named `features` and `styles` join the study's, and its `models` and `label` replace them.
        `sources` stand in for the files of the user's code.
        """
        chosen = FeatureSet.of(study.features, study.timeline, study.lag_context, named=features, sources=sources)
        check_calendar(study)
        check_expectations(study.expectations, study.tables)
        BacktestSettings(**study.trading)
        outcome = function_label(study.label, label, study) if label else choose_label(study, sources)
        compared = choose_models(study, outcome, models, sources, chosen.features)
        named = [feature for feature in chosen.features if feature.name in (features or {})]
        return cls(study, chosen, outcome, compared, styles_of(study, named, styles, sources))

    def model(self, name: str) -> Model:
        return next(model for model in self.models if model.name == name)

    @property
    def all_features(self) -> FeatureSet:
        """The study's features, then those of its rules. The other models get only the former."""
        of_rules = (model.rule.feature for model in self.models if model.rule)
        return replace(self.features, features=(*self.features.features, *of_rules))

    @property
    def features_and_styles(self) -> FeatureSet:
        """Everything that is computed from the data, whether or not a model gets it."""
        return replace(self.features, features=(*self.all_features.features, *self.styles.features))

    @property
    def extra(self) -> Extra:
        """Which of the user's columns to read: all, since a backtest may name any. Features say which are numbers."""
        return Extra(self.features_and_styles.numbers, self.features_and_styles.categories, others=True)

    @property
    def sources(self) -> dict[str, bytes]:
        """The user's files as they were loaded, by import path."""
        loaded = [
            *(one.code for one in self.features_and_styles.features),
            self.label.code,
            *(one.code for one in self.models),
        ]
        return {code.path: code.source for code in loaded if code and code.source is not None}

    def choices(self) -> dict[str, Any]:
        """The settings that go into every model's key. Files count by name, so that moving one changes no key."""
        study = self.study
        choices = study.model_dump(include=_ALWAYS_IN_KEY)
        choices |= study.model_dump(exclude=_ALWAYS_IN_KEY | _NEVER_IN_KEY, exclude_defaults=True)
        choices["features"] = self.features.asked_for
        choices["files"] = sorted(Path(file).name for file in study.files)
        for block in (*choices.get("tables", {}).values(), choices.get("universe", {}), choices.get("rates", {})):
            if "file" in block:
                block["file"] = Path(block["file"]).name
        return choices

    def feature_code(self) -> list[Any]:
        """The source or bytecode of the user's feature and label functions."""
        parts: list[Feature | Label] = [*self.features.features, self.label]
        return [
            part.code.source if part.code else [part.name, user_code.describe(part.function)]
            for part in parts
            if part.function and not (part.code and part.code.source is None)
        ]

    def model_key(self, model: Model) -> str:
        """A hash that identifies a model: equal whenever it is trained with the same settings and user's code."""
        code = self.feature_code()
        if model.code and model.code.source is not None:
            code.append(model.code.source)
        if model.is_ensemble:
            code.append(sorted(self.model_key(one) for one in self.models if one.is_blended))
        if model.given is not None:
            code.append(user_code.describe(model.given))
        if model.rule and model.name != model.rule.name:
            code.append(model.rule.name)
        if self.study.most_rows:
            code.append(model.most_rows)
        return digest([self.choices(), code, model.name, model.defaults, model.space])[:16]


@dataclass(frozen=True)
class Footprint:
    """The bytes that a run will take. The factors are fitted to the runs in docs/performance.md."""

    memory: float
    disk: float

    @classmethod
    def of(cls, bars: int, plan: Plan) -> Self:
        row = _FLOAT32 * len(plan.all_features.features)
        trained_on = min(bars, max(MOST_ROWS, *plan.study.most_rows.values(), 0))
        scores = _BYTES_A_SCORE * len(plan.models)
        memory = _LIBRARIES + bars * (_WORKING_BYTES_A_BAR + scores) + trained_on * row * _COPIES_OF_A_FOLD
        stored = bars * (_STORED_BYTES_A_BAR + row + scores)
        return cls(memory, stored) if bars >= spill.MANY_ROWS else cls(memory + bars * row, 0)


def require_room(bars: int, plan: Plan) -> None:
    """Raise InputError if a run on this many bars would not fit in the machine's memory or on its disk."""
    needs = Footprint.of(bars, plan)
    features, models = counted(len(plan.features.features), "feature"), counted(len(plan.models), "model")
    work = f"A run on {bars:,} bars with {features} and {models}"
    lower = ", or lower `most_rows`" if max(plan.study.most_rows.values(), default=0) > MOST_ROWS else ""
    remedy = f"Use a later `start`, or fewer symbols, features or models{lower}."
    capacity.require_memory(needs.memory, work, remedy)
    if needs.disk:
        capacity.require_disk(needs.disk, spill.spill_folder(), work, remedy)
        memory, disk = needs.memory / capacity.GB, needs.disk / capacity.GB
        progress.say(f"Expect to use about {memory:.0f} GB of memory and {disk:.0f} GB of disk")
