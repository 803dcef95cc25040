"""Promotion and rollback by hand. A flow, so that it takes the study's lock and emits the same event."""

from typing import Any

from prefect import flow

from nextbar.study.workspace import Workspace
from nextbar.tasks.context import announcing_failure, assign_role, study_context, tell_role
from nextbar.tasks.pages import promote_page
from nextbar.tracking.registry import Registry


@flow(name="nextbar-promote", persist_result=False)
def promote(name: str | None = None, workspace: str | None = None, version: int | None = None) -> dict[str, Any]:
    """Make a version the champion, or with no version, go back to the champion before this one."""
    with announcing_failure(name):
        space = Workspace.open(workspace)
        study = space.study(name)
        with study_context(space, study.title) as context:
            registry = Registry(context.tracker, study)
            if version is None:
                chosen, reason = registry.roll_back(), "A rollback restored it."
                tell_role(registry, chosen, "champion", reason)
            else:
                chosen, reason = registry.version(version), "It was promoted by hand."
                assign_role(registry, chosen, "champion", reason)
            promote_page(context.tracker, chosen, reason)
        return {
            "name": study.title,
            "champion": {"version": chosen.number, "kind": chosen.record.model, "model_uri": chosen.uri},
        }
