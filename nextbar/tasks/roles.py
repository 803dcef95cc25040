"""Gives a registered version its role, and says so."""

from nextbar.output.progress import say
from nextbar.tasks.context import announce
from nextbar.tasks.pages import role_sentence
from nextbar.tasks.step import step
from nextbar.tracking.registry import Registry, Role, Version


@step
def assign_role(registry: Registry, version: Version, role: Role, reason: str) -> None:
    registry.assign(version, role, reason)
    tell_role(registry, version, role, reason)


def tell_role(registry: Registry, version: Version, role: Role, reason: str) -> None:
    message = role_sentence(version, role, reason)
    say(message)
    if role == "champion":
        announce("model.promoted", registry.tracker.name, message)
