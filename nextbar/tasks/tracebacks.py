"""Keeps the traceback of an expected failure out of Prefect's logs. The run's final state gives its message."""

import logging
import os

from nextbar.errors import NextbarError


def _is_unexpected(record: logging.LogRecord) -> bool:
    error = record.exc_info[1] if record.exc_info else None
    return not isinstance(error, NextbarError) or bool(os.environ.get("NEXTBAR_DEBUG"))


def hide_expected_tracebacks() -> None:
    for name in ("prefect.flow_runs", "prefect.task_runs", "prefect.engine"):
        logging.getLogger(name).addFilter(_is_unexpected)
