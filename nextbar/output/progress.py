"""What a run tells the person watching it, in the terminal and in Prefect's log."""

import logging

logger = logging.getLogger("nextbar")


def say(message: str, *, level: int = logging.INFO) -> None:
    from prefect.exceptions import MissingContextError
    from prefect.logging import get_run_logger

    logger.log(level, message)
    try:
        get_run_logger().log(level, message)
    except MissingContextError:
        return


def warn(message: str) -> None:
    say(message, level=logging.WARNING)


def count(what: str, done: int, total: int) -> None:
    """A step of long work. The terminal shows these on one line, or every few seconds."""
    logger.debug("%s %d of %d", what, done, total)
