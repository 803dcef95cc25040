"""The workspace's own MLflow database: creates it, migrates it, and corrects its paths when the workspace moves."""

import os
import sqlite3
from contextlib import closing, nullcontext
from functools import cache
from importlib.metadata import version
from importlib.resources import files
from pathlib import Path
from uuid import uuid4

from filelock import FileLock

from nextbar.errors import InputError, NextbarError, unsupported
from nextbar.output.storage import atomic
from nextbar.study.workspace import Workspace

_MIGRATIONS = "mlflow.store.db_migrations"
_PATH_COLUMNS = (
    ("experiments", "artifact_location"),
    ("runs", "artifact_uri"),
    ("logged_models", "artifact_location"),
    ("model_versions", "source"),
    ("model_versions", "storage_location"),
)


def ready_database(workspace: Workspace) -> str:
    """The tracking URI of a database that is intact and at the installed MLflow's schema."""
    from sqlalchemy.exc import DBAPIError

    path = workspace.root / "mlflow.db"
    is_writable = os.access(workspace.root, os.W_OK)
    with FileLock(workspace.root / "mlflow.lock") if is_writable else nullcontext():
        try:
            if not path.exists():
                _create(path)
            else:
                _migrate(path)
            if is_writable:
                _follow_move(workspace)
        except (sqlite3.DatabaseError, DBAPIError) as error:
            code = getattr(getattr(error, "orig", error), "sqlite_errorcode", None)
            if code in (sqlite3.SQLITE_CORRUPT, sqlite3.SQLITE_NOTADB):
                raise _unusable(path, "damaged") from error
            if code == sqlite3.SQLITE_ERROR and isinstance(error, sqlite3.DatabaseError):  # No such table or column.
                raise unsupported("mlflow", f"the paths in its database ({error})") from error
            raise
    return f"sqlite:///{path}"


def _unusable(path: Path, how: str) -> NextbarError:
    return NextbarError(
        f"MLflow's database {path} is {how}. Restore it, or set MLFLOW_TRACKING_URI if the runs were kept elsewhere. "
        f"To go on without the earlier runs and models, move any such file and {path.with_name('artifacts')} away. "
        "The ledgers stay."
    )


def _create(path: Path) -> None:
    if any(path.parent.glob("artifacts/*/*")):
        # A new database would silently lose the runs and models that these artifacts belong to.
        raise _unusable(path, "missing")
    # Built in memory: MLflow cannot resume an interrupted migration, and on disk each of its steps waits for a write.
    in_memory = f"file:{uuid4()}?mode=memory&cache=shared"
    with closing(sqlite3.connect(in_memory, uri=True)) as built:
        _upgrade(f"sqlite:///{in_memory}&uri=true")
        with atomic(path) as partial, closing(sqlite3.connect(partial)) as copy:
            built.backup(copy)


def _migrate(path: Path) -> None:
    from alembic.migration import MigrationContext
    from sqlalchemy import NullPool, create_engine

    with create_engine(f"sqlite:///{path}", poolclass=NullPool).connect() as connection:
        found = MigrationContext.configure(connection).get_current_revision()
    if found is None:
        raise _unusable(path, "damaged")
    if found not in (known := known_revisions()):
        raise InputError(
            f"{path} was written by a newer MLflow than this one ({version('mlflow')}). "
            "Upgrade it: pip install --upgrade mlflow. Nothing was changed."
        )
    if found != known[0]:
        # Made by an older MLflow. Migrated as a copy, so that a failure leaves it as it was.
        with atomic(path) as partial:
            with closing(sqlite3.connect(path)) as source, closing(sqlite3.connect(partial)) as copy:
                source.backup(copy)
            _upgrade(f"sqlite:///{partial}")


def _upgrade(url: str) -> None:
    """Run `mlflow db upgrade`, which also creates the tables of an empty database."""
    from mlflow.db import commands

    commands.main(["upgrade", url], standalone_mode=False)


@cache
def known_revisions() -> list[str]:
    """The installed MLflow's schema revisions, newest first. It has no public list of them."""
    from alembic.script import ScriptDirectory

    try:
        scripts = ScriptDirectory(str(files(_MIGRATIONS)))
    except ModuleNotFoundError as error:
        raise unsupported("mlflow", "the migrations of its database") from error
    return [one.revision for one in scripts.walk_revisions()]


def _follow_move(workspace: Workspace) -> None:
    """Rewrite the absolute paths that MLflow stores, if the workspace has been moved or copied."""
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
