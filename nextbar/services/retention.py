"""Bounds the workspace's Prefect database. MLflow and the ledger are the lasting record."""

import os
import sqlite3
from contextlib import closing, suppress
from pathlib import Path

RUN_DAYS, EVENT_DAYS = 90, 7  # Prefect's own defaults
_SWITCH = "PREFECT_SERVER_SERVICES_DB_VACUUM_ENABLED"
_OLD = {
    "flow_run": ("end_time", RUN_DAYS),
    "log": ("timestamp", RUN_DAYS),
    "artifact": ("created", RUN_DAYS),
    "artifact_collection": ("updated", RUN_DAYS),
    "events": ("occurred", EVENT_DAYS),
    "event_resources": ("occurred", EVENT_DAYS),
}


def bound_history(database: Path) -> dict[str, str]:
    """Delete old runs now, and return the settings that have a lasting server go on doing so.

    A command's server is too brief to do it. A user who has chosen a database or a retention keeps that choice.
    """
    if any(name.endswith("DATABASE_CONNECTION_URL") or "_DB_VACUUM_" in name for name in os.environ):
        return {}
    # If another server is writing, a later start will do it.
    with suppress(sqlite3.Error), closing(sqlite3.connect(f"{database.as_uri()}?mode=rw", uri=True)) as connection:
        connection.execute("PRAGMA foreign_keys = ON")
        with connection:
            for table, (column, days) in _OLD.items():
                connection.execute(f"DELETE FROM {table} WHERE {column} < datetime('now', '-{days} days')")
    return {_SWITCH: "events,flow_runs"}
