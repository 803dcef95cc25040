"""Parts a notebook's arguments into a study, which is text, and the objects that text cannot hold."""

from collections.abc import Callable, Mapping
from os import PathLike
from pathlib import Path
from typing import Any

import pandas as pd

from nextbar.data.sources import Frames
from nextbar.errors import InputError
from nextbar.pipeline.plan import Plan
from nextbar.study import user_code
from nextbar.study.settings import Study, keyword, validated

_A_FRAME = "frame"  # stands in the study for a file's name


def plan_and_frames(bars: pd.DataFrame, settings: Mapping[str, Any]) -> tuple[Plan, Frames]:
    settings = dict(settings)
    if any(settings.get(source) for source in ("files", "demo", "symbols")):
        raise InputError("evaluate works on the bars that you pass. Leave out symbols, files and demo.")
    plain_features, features = _features(settings.pop("features", None))
    plain_models, models = _models(settings.pop("models", None))
    settings |= {
        name: given for name, given in (("features", plain_features), ("models", plain_models)) if given is not None
    }

    label = settings["label"] if callable(settings.get("label")) else None
    if label:
        # Apart from the built-in labels, whatever the function is called.
        settings["label"] = f"own_{_function_name(label, 'label')}"

    tables, members = {}, None
    if isinstance(given := settings.get("tables"), Mapping):
        parted = {name: _without_frame(table) for name, table in given.items()}
        settings["tables"] = {name: block for name, (block, _) in parted.items()}
        tables = {name: frame for name, (_, frame) in parted.items() if frame is not None}
    if "universe" in settings:
        settings["universe"], members = _without_frame(settings["universe"])

    study = validated(Study, settings).anchored(Path.cwd())
    if features and plain_features is None:
        study = study.model_copy(update={"features": ()})
    return Plan.from_study(study, features=features, models=models, label=label), Frames(bars, tables, members)


def _features(given: Any) -> tuple[Any, dict[str, str | Callable[..., Any]]]:
    """The settings that go into the study, and the named features."""
    if isinstance(given, Mapping) and given:
        for name, feature in given.items():
            if not (isinstance(feature, str) or callable(feature)):
                raise InputError(
                    f"The feature {name} is a {type(feature).__name__}. Give a name or a function; "
                    f"or make it a column of the bars, and write 'column:{name}'."
                )
        return None, {str(name): _setting(feature, user_code.anchor_feature) for name, feature in given.items()}
    listed = [given] if callable(given) else given
    if not isinstance(listed, list | tuple) or not any(map(callable, listed)):
        return given, {}
    functions = _by_name([one for one in listed if callable(one)], _function_name)
    return [one for one in listed if not callable(one)] or None, functions


def _models(given: Any) -> tuple[Any, dict[str, Any]]:
    """The settings that go into the study, or else the named models."""
    if isinstance(given, Mapping) and given:
        return None, {str(name): _setting(model) for name, model in given.items()}
    listed = [given] if hasattr(given, "fit") else given
    if not isinstance(listed, list | tuple) or all(isinstance(one, str) for one in listed):
        return given, {}
    return None, _by_name([_setting(one) for one in listed], _model_name)


def _setting(given: Any, anchor: Callable[[str, Path], str] = user_code.anchor) -> Any:
    return anchor(keyword(given), Path.cwd()) if isinstance(given, str) else given


def _function_name(function: Any, unnamed: str = "feature") -> str:
    name = getattr(getattr(function, "func", function), "__name__", type(function).__name__)
    return unnamed if name == "<lambda>" else name


def _model_name(model: Any) -> str:
    return user_code.short_name(model) if isinstance(model, str) else getattr(model, "__name__", type(model).__name__)


def _by_name(objects: list[Any], name_of: Callable[[Any], str]) -> dict[str, Any]:
    """Numbered where several have one name."""
    names = [name_of(one) for one in objects]
    return {
        name if names.count(name) == 1 else f"{name}_{names[: at + 1].count(name)}": one
        for at, (name, one) in enumerate(zip(names, objects, strict=True))
    }


def _without_frame(block: Any) -> tuple[Any, pd.DataFrame | None]:
    """A table's or a universe's settings, and the frame that was given as its file."""
    if isinstance(block, pd.DataFrame | pd.Series | PathLike):
        block = {"file": block}
    file = block.get("file") if isinstance(block, Mapping) else None
    if isinstance(file, pd.DataFrame | pd.Series):
        return {**block, "file": _A_FRAME}, pd.DataFrame(file)
    return ({**block, "file": str(file)} if isinstance(file, PathLike) else block), None
