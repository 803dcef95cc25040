"""The train flow: from market data to compared models, a verdict and a registered model."""

from datetime import date
from pathlib import Path
from typing import Any

from prefect import flow

from nextbar.errors import InputError
from nextbar.output.progress import warn
from nextbar.study.file import read_study
from nextbar.study.parsing import validated
from nextbar.study.settings import Study
from nextbar.study.workspace import Workspace, slug
from nextbar.tasks.context import announcing_failure, study_context
from nextbar.tasks.training import run_study


@flow(name="nextbar-train", persist_result=False)
def train(
    name: str | None = None,
    workspace: str | None = None,
    start: date | None = None,
    end: date | None = None,
    runner: str | None = None,
    settings: dict[str, Any] | None = None,
    study_file: str | None = None,
) -> dict[str, Any]:
    """Compare a study's models by purged walk-forward, judge the best against luck, and register it.

    Args:
        name: The saved study to train again. Not needed if the workspace has only one study.
        workspace: The workspace's absolute path, or its URL with no password.
        start: Ignore bars before this date, in this run only.
        end: Ignore bars after this date, in this run only.
        runner: "threads", "dask" for a local cluster, or a Dask scheduler's address. Default: the study's.
        settings: A whole study, with its source, to run and save. To try a change, use the experiment deployment.
        study_file: The path of a study file, in place of `settings`.
    """
    with announcing_failure(name):
        space = Workspace.open(workspace, create=settings is not None or bool(study_file))
        given = _given_study(space, name, settings, study_file)
        with study_context(space, (given or space.study(name)).title) as context:
            return run_study(context, given, start, end, runner).as_json(context.tracker)


def _given_study(
    space: Workspace, name: str | None, settings: dict[str, Any] | None, study_file: str | None
) -> Study | None:
    """Refuses whatever would replace a study that the user did not mean to change."""
    if settings is not None and study_file:
        raise InputError("Give `settings` or `study_file`, not both.")
    if study_file:
        given = read_study(Path(study_file))
    elif settings is not None:
        given = validated(Study, settings)
    else:
        return None
    if name and given.name and slug(name) != slug(given.name):
        raise InputError(
            f"The run's `name` is {name}, and its settings name {given.name}. The study {name} would be replaced. "
            f"To make {given.name}, put that in `name` too."
        )
    given = (
        validated(Study, given.model_dump(exclude_unset=True) | {"name": name}) if name and not given.name else given
    )
    if not given.has_source and (not given.name or space.saved(given.name)):
        raise InputError(
            "`settings` replaces the whole study, and these name no symbols, files or source. To try a change to the "
            "saved study, run its nextbar-experiment deployment. To replace it, give every setting."
        )
    if not given.has_source:
        warn("The settings name no symbols, files or source, so the study uses the demo's bars.")
    return given
