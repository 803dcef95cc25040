"""What a run tells the person watching it. The command line and the Prefect tasks each listen to this logger."""

import logging
from collections.abc import Sequence

logger = logging.getLogger("nextbar")
logger.addHandler(logging.NullHandler())

_SHOWN = 10


def say(message: str) -> None:
    logger.info(message)


def warn(message: str) -> None:
    logger.warning(message)


def warn_of_each(notes: Sequence[object]) -> None:
    for note in notes[:_SHOWN]:
        warn(str(note))
    if len(notes) > _SHOWN:
        warn(f"There are {len(notes) - _SHOWN:,} more notes like these. `nextbar check --json` lists them all.")


def count(what: str, done: int, total: int) -> None:
    """A step of long work. The terminal shows these on one line, or every few seconds."""
    logger.debug("%s %d of %d", what, done, total)
