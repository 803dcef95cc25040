"""`nextbar experiment`: a variant of a saved study, compared with the study's latest run."""

import shlex
from collections.abc import Mapping
from typing import Any

from nextbar.errors import InputError, some
from nextbar.research.record import ResearchRecord, RunEntry
from nextbar.study.settings import Study, with_changes
from nextbar.study.workspace import slug

_FLAGS = {"preset", "label", "features", "interval", "horizon", "styles", "folds", "models", "fill", "on_error"}


def changed_settings(saved: Study, variant: Study) -> dict[str, Any]:
    """The variant's settings, as JSON, that differ from the saved study's."""
    ours, theirs = (one.model_dump(mode="json", exclude={"name", "runner"}) for one in (variant, saved))
    return {name: value for name, value in ours.items() if value != theirs[name]}


def variant_of(saved: Study, changes: Mapping[str, Any]) -> Study:
    if "name" in changes and slug(str(changes["name"])) != slug(saved.title):
        raise InputError("An experiment keeps its study's name. To make another study, use `nextbar run --name`.")
    variant = with_changes(saved, changes)
    if variant.holdout != saved.holdout:
        raise InputError("An experiment keeps its study's hold-out. To change that, use `nextbar run --holdout`.")
    if not changed_settings(saved, variant):
        raise InputError(f"Nothing differs from the saved study {saved.title}. Change a setting, such as horizon.")
    return variant


def baseline_run(record: ResearchRecord, saved: Study) -> RunEntry:
    """The latest run with the saved settings or, if the file was edited since, the study's latest."""
    own = [run for run in record.runs() if slug(run.name) == slug(saved.title) and not run.is_experiment]
    if not own:
        raise InputError(f"The study {saved.title} has no run to compare with. Run it first.")
    settings = saved.model_dump(mode="json", include={"label", "horizon", "interval", "start", "folds"})
    alike = [run for run in own if all(run.settings.get(name, value) == value for name, value in settings.items())]
    return max(reversed(alike or own), key=lambda run: run.last_date)


def how_to_adopt(saved: Study, variant: Study) -> str:
    changes = changed_settings(saved, variant)
    text = f"The study {saved.title} is unchanged. To adopt this variant, run the experiment again with `adopt`"
    if changes.keys() - _FLAGS:
        return f"{text}. That saves its {some(changes, 10)}."
    flags = [(f"--{name.replace('_', '-')}", value) for name, value in changes.items()]
    words = [word for flag, value in flags for word in (flag, ",".join(value) if isinstance(value, list) else value)]
    return f"{text}, or: {shlex.join(['nextbar', 'run', '--name', slug(saved.title), *map(str, words)])}"
