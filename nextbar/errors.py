"""Errors that users are meant to read: each message names the cause and the remedy."""

from collections.abc import Iterable
from difflib import get_close_matches


class NextbarError(Exception):
    """A failure that is not the input's fault, such as an unreachable service. Exit code 1."""

    exit_code = 1


class InputError(NextbarError, ValueError):
    """Bad data or settings. Exit code 2."""

    exit_code = 2


class DataWarning(UserWarning):
    """Rows or symbols were left out, or something else that the caller should know."""


def unknown(kind: str, given: str, known: Iterable[str], *, also: Iterable[str] = ()) -> str:
    """The message for a name that does not exist, with the nearest one that does. `also` are too many to list."""
    choices = list(known)
    nearest = get_close_matches(given.lower(), [*choices, *also], n=1)
    hint = f" Did you mean {nearest[0]!r}?" if nearest else ""
    return f"Unknown {kind} {given!r}.{hint} Choose from: {', '.join(choices) or '(none yet)'}."


def unsupported(library: str, part: str) -> NextbarError:
    """The error for a release of a library that has moved a private `part` on which nextbar relies."""
    from importlib.metadata import version

    return NextbarError(
        f"In {library} {version(library)}, nextbar cannot find {part}. Install the tested release with "
        f"`pip install --constraint constraints.txt {library}`, or upgrade nextbar."
    )


def some(names: Iterable[object], most: int = 5) -> str:
    """The first few names, and a count of the rest."""
    listed = [str(name) for name in names]
    rest = f" and {len(listed) - most:,} more" if len(listed) > most else ""
    return ", ".join(listed[:most]) + rest


def counted(count: int, noun: str) -> str:
    return f"{count:,} {noun}{'' if count == 1 else 's'}"
