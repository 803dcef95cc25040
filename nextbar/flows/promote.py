"""The promote flow: change the champion by hand. As a flow, it takes the study's lock and emits `model.promoted`."""

from typing import Any

from prefect import flow

from nextbar.study.workspace import Workspace
from nextbar.tasks.context import announce_role, announcing_failure, assign_role, study_context
from nextbar.tasks.pages import promote_page
from nextbar.tracking.registry import Registry


@flow(name="nextbar-promote", persist_result=False)
def promote(name: str | None = None, workspace: str | None = None, version: int | None = None) -> dict[str, Any]:
    """Make `version` the champion. With no version, roll back to the previous champion."""
    with announcing_failure(name):
        space = Workspace.open(workspace)
        study = space.study(name)
        with study_context(space, study.title) as context:
            registry = Registry(context.tracker, study)
            if version is None:
                chosen, reason = registry.roll_back(), "A rollback restored it."
                announce_role(registry, chosen, "champion", reason)
            else:
                chosen, reason = registry.version(version), "It was promoted by hand."
                assign_role(registry, chosen, "champion", reason)
            promote_page(context.tracker, chosen, reason)
        return {
            "name": study.title,
            "champion": {"version": chosen.number, "kind": chosen.record.model, "model_uri": chosen.uri},
        }
