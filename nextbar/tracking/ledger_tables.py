"""The ledger's tables, in a study's SQLite file or in its schema of a shared database. Both take the same SQL."""

import json
import sqlite3
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

import sqlalchemy as sql
from sqlalchemy.exc import DatabaseError, OperationalError

from nextbar.data.stored import BARS
from nextbar.errors import NextbarError
from nextbar.output.storage import atomic
from nextbar.storage.database import SCHEMA, Database
from nextbar.study.settings import digest
from nextbar.study.workspace import require_format

# 2 adds corrections, definitions and inputs, and its days' snapshots may be deltas. 3 adds revisions and readings.
# In 4 a date may have a time of day.
LEDGER_FORMAT = 4
_FORECAST = """line TEXT, date TEXT, symbol TEXT, probability REAL NOT NULL, model_version INTEGER NOT NULL,
    data_hash TEXT NOT NULL, made_at TEXT NOT NULL, after_the_fact INTEGER NOT NULL"""
TABLES = {
    "lines": "line TEXT PRIMARY KEY, label TEXT NOT NULL, horizon INTEGER NOT NULL, dead_band REAL NOT NULL",
    "forecasts": f"{_FORECAST}, PRIMARY KEY (line, date, symbol)",
    "outcomes": """line TEXT, date TEXT, symbol TEXT, outcome TEXT NOT NULL, data_hash TEXT NOT NULL,
        scored_at TEXT NOT NULL, PRIMARY KEY (line, date, symbol)""",
    "days": "line TEXT, date TEXT, data_hash TEXT NOT NULL, made_at TEXT NOT NULL, drift TEXT, restated TEXT",
    # Outcomes that later bars showed to be wrong. A forecast's last row is the valid one.
    "corrections": "line TEXT, date TEXT, symbol TEXT, outcome TEXT NOT NULL, data_hash TEXT NOT NULL, scored_at TEXT",
    # The settings that decide the outcomes of a version's forecasts, as JSON.
    "definitions": "line TEXT, model_version INTEGER, definition TEXT NOT NULL, PRIMARY KEY (line, model_version)",
    # The snapshots of a day's other tables, and of its members.
    "inputs": "line TEXT, date TEXT, name TEXT NOT NULL, data_hash TEXT NOT NULL",
    # Forecasts that were made again, after their bars or the champion had changed.
    "revisions": _FORECAST,
    # The data as it stood at each run that saw it change. A replay of an earlier day adds no row.
    "readings": "line TEXT, date TEXT NOT NULL, last_bar TEXT NOT NULL, snapshots TEXT NOT NULL",
}
_APPEND_ONLY = "the ledger is append-only"


@contextmanager
def in_file(path: Path, *, writes: bool) -> Iterator[sql.Connection]:
    """An open transaction. Unless it `writes`, no file is created or changed."""
    try:
        if writes and not path.exists():
            # Built under another name, so that an empty ledger file always means damage.
            with atomic(path) as partial, _sqlite(partial) as new:
                _create_in_file(new)
        with _sqlite(path) if path.exists() else _empty() as connection:
            connection.exec_driver_sql("BEGIN IMMEDIATE" if writes else "BEGIN")
            _upgrade(connection, path, writes=writes)
            yield connection
            connection.exec_driver_sql("COMMIT")
    except DatabaseError as error:
        if isinstance(error, OperationalError):
            remedy = "Check its permissions and the free disk space, or restore the file if it is damaged."
            raise NextbarError(f"Cannot use the ledger {path}: {error.orig}. Nothing was changed. {remedy}") from error
        raise _damaged(path, str(error.orig)) from error


@contextmanager
def in_database(database: Database, study: str, *, writes: bool) -> Iterator[sql.Connection]:
    """An open transaction, in which the tables are those of the study's schema."""
    schema = f"{SCHEMA}_ledger_{digest(study)[:16]}"
    with database.transaction(writes=writes) as connection:
        connection.exec_driver_sql(f"SET LOCAL search_path = {schema}")
        if not connection.scalar(sql.text("SELECT to_regnamespace(:schema)"), {"schema": schema}):
            if not writes:
                with _empty() as nothing:
                    yield nothing
                return
            _create_in_database(connection, schema, study)
        found = connection.exec_driver_sql("SELECT format FROM about").scalar_one()
        require_format(f"The ledger of {study}", found, LEDGER_FORMAT)
        yield connection


def _damaged(path: Path, cause: str) -> NextbarError:
    remedy = "Restore the file, or move it away and run `nextbar daily --new-ledger`."
    return NextbarError(f"Cannot use the ledger {path}: {cause}. Nothing was changed. {remedy}")


def _sqlite(place: Path | str) -> sql.Connection:
    def connect() -> sqlite3.Connection:
        return sqlite3.connect(place, timeout=60)

    return sql.create_engine(
        "sqlite://", creator=connect, poolclass=sql.NullPool, isolation_level="AUTOCOMMIT"
    ).connect()


def _empty() -> sql.Connection:
    _create_in_file(connection := _sqlite(":memory:"))
    return connection


def _create_in_file(connection: sql.Connection) -> None:
    """Add the missing tables, each with triggers that refuse an update or a deletion."""
    for table, columns in TABLES.items():
        connection.exec_driver_sql(f"CREATE TABLE IF NOT EXISTS {table} ({columns})")
        for change in ("UPDATE", "DELETE"):
            connection.exec_driver_sql(
                f"CREATE TRIGGER IF NOT EXISTS no_{change}_{table} BEFORE {change} ON {table} "
                f"BEGIN SELECT RAISE(ABORT, '{_APPEND_ONLY}'); END"
            )
    connection.exec_driver_sql(f"PRAGMA user_version = {LEDGER_FORMAT}")


def _create_in_database(connection: sql.Connection, schema: str, study: str) -> None:
    """The tables have SQLite's `rowid`, its precision and its order of text."""
    run = connection.exec_driver_sql
    run(f"CREATE SCHEMA {schema}")
    run("CREATE TABLE about (study TEXT, format INTEGER)")
    connection.execute(
        sql.text("INSERT INTO about VALUES (:study, :format)"), {"study": study, "format": LEDGER_FORMAT}
    )
    run(f"CREATE FUNCTION refuse() RETURNS trigger LANGUAGE plpgsql AS $$ BEGIN RAISE '{_APPEND_ONLY}'; END $$")
    for table, columns in TABLES.items():
        typed = columns.replace("REAL", "DOUBLE PRECISION").replace("TEXT", 'TEXT COLLATE "C"')
        run(f"CREATE TABLE {table} (rowid BIGSERIAL, {typed})")
        run(f"CREATE TRIGGER append_only BEFORE UPDATE OR DELETE OR TRUNCATE ON {table} EXECUTE FUNCTION refuse()")


def _upgrade(connection: sql.Connection, path: Path, *, writes: bool) -> None:
    """Make a file of any earlier format look like this one. The file itself changes only if rows are being added."""
    found = connection.exec_driver_sql("PRAGMA user_version").scalar_one()
    require_format(f"The ledger {path}", found, LEDGER_FORMAT)
    if not found:
        raise _damaged(path, "it is empty")
    if found < LEDGER_FORMAT and writes:
        _create_in_file(connection)
    elif found < LEDGER_FORMAT:
        for table in TABLES.keys() - set(connection.exec_driver_sql("SELECT name FROM sqlite_master").scalars()):
            connection.exec_driver_sql(f"CREATE TEMPORARY TABLE {table} ({TABLES[table]})")
    if found < 3:
        _add_last_readings(connection)


def _add_last_readings(connection: sql.Connection) -> None:
    """Formats 1 and 2 kept no readings. Each line's last one is what the last run of its latest day stored."""
    run, of_the_day = connection.exec_driver_sql, "WHERE line = ? AND date = ? ORDER BY rowid"
    for line, day in run("SELECT line, max(date) FROM days GROUP BY line").all():
        rows = [*run(f"SELECT ?, data_hash FROM days {of_the_day}", (BARS, line, day))]
        rows += run(f"SELECT name, data_hash FROM inputs {of_the_day}", (line, day))
        snapshots = {name: data_hash for name, data_hash in rows}  # noqa: C416  A row is no tuple to mypy.
        run("INSERT INTO readings VALUES (?, ?, ?, ?)", (line, day, day, json.dumps(snapshots)))
