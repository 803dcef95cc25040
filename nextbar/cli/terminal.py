"""What the commands and their displays share."""

from typing import Any

Result = dict[str, Any]  # a command's JSON object


def printable(text: str) -> str:
    """Users' text cannot carry terminal control codes."""
    return "".join(character if character.isprintable() else " " for character in text)
