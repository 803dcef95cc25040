"""Turns the failures of disks and services into errors that name the cause and the remedy."""

import errno
import os
import sqlite3
import sys
from collections.abc import Iterator
from contextlib import contextmanager

from nextbar.errors import NextbarError
from nextbar.output.credentials import masked

_NO_ROOM = (errno.ENOSPC, errno.EDQUOT, errno.EFBIG)


@contextmanager
def explained() -> Iterator[None]:
    """Re-raise a disk, MLflow or Prefect failure as a NextbarError. Other errors pass through unchanged."""
    try:
        yield
    except NextbarError:
        raise
    except Exception as error:
        if message := _explain(error):
            raise NextbarError(masked(message)) from error
        raise


def _causes(error: BaseException | None) -> Iterator[BaseException]:
    while error:
        yield error
        error = error.__cause__ or error.__context__


def _is_instance(error: BaseException, module: str, name: str) -> bool:
    """`isinstance` without importing the library: one that was never imported cannot have raised the error."""
    return module in sys.modules and isinstance(error, getattr(sys.modules[module], name))


def _explain(error: Exception) -> str | None:
    causes = list(_causes(error))
    for cause in causes:
        if getattr(cause, "errno", None) in _NO_ROOM or getattr(cause, "sqlite_errorcode", 0) == sqlite3.SQLITE_FULL:
            return "The disk is full. Stored results are intact. Free some space (see `nextbar prune`) and retry."
        if getattr(cause, "sqlite_errorcode", 0) in (sqlite3.SQLITE_CORRUPT, sqlite3.SQLITE_NOTADB):
            return "MLflow's database, mlflow.db in the workspace, is damaged. Restore it."
        if _is_instance(cause, "pyarrow", "ArrowInvalid") and "parquet" in str(cause).lower():
            return "A Parquet file of an earlier run is damaged. Restore the run's files, or run the study again."
    detail = " ".join(str(error).split())[:300].rstrip(".")
    if _is_instance(error, "mlflow.exceptions", "MlflowException") or _is_instance(
        error, "sqlalchemy.exc", "DBAPIError"
    ):
        where = os.environ.get("MLFLOW_TRACKING_URI", "this workspace")
        for cause in causes:
            if _is_instance(cause, "requests.exceptions", "ConnectionError"):
                where = getattr(getattr(cause, "request", None), "url", where).partition("/api/")[0]
                return f"MLflow is unreachable at {where}. Start it, or correct MLFLOW_TRACKING_URI."
        return f"MLflow failed at {where}: {detail}. Check that it is running and has disk space."
    if any(_is_instance(cause, "httpx", "TransportError") for cause in causes):
        return f"Prefect is unreachable at {os.environ.get('PREFECT_API_URL')}. Start it, or unset PREFECT_API_URL."
    if type(error).__module__.startswith(("botocore", "boto3")):
        return f"The workspace's storage failed: {detail}. Check that it is running, and the AWS_ variables."
    if isinstance(error, OSError) and error.filename:
        return f"Cannot use {error.filename}: {error.strerror}. Check the path and its permissions."
    return None
