"""Progress messages and warnings. The command line and the Prefect tasks each add a handler to this logger."""

import logging
from collections.abc import Sequence

logger = logging.getLogger("nextbar")
logger.addHandler(logging.NullHandler())
say, warn = logger.info, logger.warning

_SHOWN = 10


def warn_of_each(notes: Sequence[object]) -> None:
    for note in notes[:_SHOWN]:
        warn(str(note))
    if len(notes) > _SHOWN:
        warn(f"There are {len(notes) - _SHOWN:,} more notes like these. `nextbar check --json` lists them all.")


def count(what: str, done: int, total: int) -> None:
    """Report progress through long work, such as `Fitted 3 of 25`."""
    logger.debug("%s %d of %d", what, done, total, extra={"counted": (what, done, total)})
