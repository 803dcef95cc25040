"""The workspace's own MLflow database: made once, and kept true when the workspace moves."""

import sqlite3
from contextlib import closing

from filelock import FileLock

from nextbar.output.storage import atomic
from nextbar.study.workspace import Workspace

_PATH_COLUMNS = (
    ("experiments", "artifact_location"),
    ("runs", "artifact_uri"),
    ("logged_models", "artifact_location"),
    ("model_versions", "source"),
    ("model_versions", "storage_location"),
)


def ready_database(workspace: Workspace) -> str:
    """The tracking URI of a database that is whole and up to date."""
    from mlflow.store.db import utils
    from sqlalchemy import create_engine
    from sqlalchemy.pool import NullPool

    path = workspace.root / "mlflow.db"
    with FileLock(workspace.root / "mlflow.lock"):
        if not path.exists():
            # Built aside: migrations that were cut short cannot be resumed.
            with atomic(path) as partial:
                engine = create_engine(f"sqlite:///{partial}", creator=lambda: _unsynced(partial), poolclass=NullPool)
                utils._initialize_tables(engine)
        elif utils._get_schema_version(engine := create_engine(f"sqlite:///{path}", poolclass=NullPool)) != (
            utils._get_latest_schema_revision()
        ):
            # Made by an older MLflow. Migrated as a copy, so that a failure leaves it as it was.
            with atomic(path) as partial:
                with closing(sqlite3.connect(path)) as source, closing(sqlite3.connect(partial)) as copy:
                    source.backup(copy)
                utils._upgrade_db(create_engine(f"sqlite:///{partial}", poolclass=NullPool))
        _follow_move(workspace)
    return f"sqlite:///{path}"


def _unsynced(path: object) -> sqlite3.Connection:
    connection = sqlite3.connect(str(path))
    connection.execute("PRAGMA synchronous = OFF")
    return connection


def _follow_move(workspace: Workspace) -> None:
    """MLflow stores absolute paths."""
    here = f"{workspace.root}/artifacts/"
    with closing(sqlite3.connect(workspace.root / "mlflow.db", timeout=60)) as database, database:
        places = database.execute(
            "SELECT artifact_location FROM experiments JOIN experiment_tags USING (experiment_id) "
            "WHERE key = 'nextbar.study' AND artifact_location LIKE '/%'"
        )
        for old in {place.rpartition("/")[0] + "/" for (place,) in places} - {here}:
            for table, column in _PATH_COLUMNS:
                database.execute(
                    f"UPDATE {table} SET {column} = :new || substr({column}, length(:old) + 1) "
                    f"WHERE substr({column}, 1, length(:old)) = :old",
                    {"old": old, "new": here},
                )
