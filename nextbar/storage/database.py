"""A shared workspace's PostgreSQL database: its transactions, its documents, and locks that die with their holder."""

import hashlib
import re
import threading
import time
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from dataclasses import dataclass
from typing import Self

import sqlalchemy as sql
from filelock import Timeout
from sqlalchemy.dialects.postgresql import insert
from sqlalchemy.exc import ArgumentError, DBAPIError

from nextbar.errors import InputError, NextbarError
from nextbar.output.credentials import masked, with_password

SCHEMA = "nextbar"
_DOCUMENTS = sql.Table(
    "documents",
    sql.MetaData(SCHEMA),
    sql.Column("name", sql.Text(collation="C"), primary_key=True),
    sql.Column("content", sql.LargeBinary, nullable=False),
)
_CONNECT_SECONDS, _POLL_SECONDS = 10, 0.25
# The server then frees the lock of a machine that has vanished within two minutes, and not after two hours.
_LOCK_SESSION = "SET tcp_keepalives_idle = 60; SET tcp_keepalives_interval = 10; SET tcp_keepalives_count = 6"
_HOLDS_A_LOCK = "SELECT count(*) FROM pg_locks WHERE locktype = 'advisory' AND pid = pg_backend_pid()"


class Database:
    def __init__(self, url: str) -> None:
        self.url, self.held = url, set["DatabaseLock"]()
        full = re.sub(r"^postgres(ql)?://", "postgresql+psycopg2://", with_password(url))
        try:
            self.engine = sql.create_engine(
                full, poolclass=sql.NullPool, connect_args={"connect_timeout": _CONNECT_SECONDS}
            )
        except ModuleNotFoundError as error:
            raise InputError(f"A shared workspace needs {error.name}. Install it: pip install '.[team]'") from None
        except (ArgumentError, ValueError):
            raise InputError(
                "The workspace's URL cannot be read. Write postgresql://USER@HOST:PORT/DATABASE."
            ) from None

    def __reduce__(self) -> tuple[object, ...]:
        return Database, (self.url,)

    @contextmanager
    def explained(self) -> Iterator[None]:
        try:
            yield
        except DBAPIError as error:
            cause = " ".join(str(error.orig).split())[:300].rstrip(".")
            raise NextbarError(
                masked(
                    f"The workspace's database {self.url} failed: {cause}. The record is whole. Check that it is "
                    "running, and that PGPASSWORD or NEXTBAR_WORKSPACE gives its password. Then run again."
                )
            ) from None

    @contextmanager
    def transaction(self, *, writes: bool = False) -> Iterator[sql.Connection]:
        if writes:
            self.require_locks()
        with self.explained(), self.engine.begin() as connection:
            yield connection

    def require_locks(self) -> None:
        """A restart of the database frees every lock. A run that has lost its own must change nothing more."""
        for lock in tuple(self.held):
            lock.require()

    @property
    def is_set_up(self) -> bool:
        with self.transaction() as connection:
            return sql.inspect(connection).has_table(_DOCUMENTS.name, SCHEMA)

    def set_up(self) -> None:
        with self.transaction(writes=True) as connection:
            connection.execute(sql.schema.CreateSchema(SCHEMA, if_not_exists=True))
            _DOCUMENTS.create(connection, checkfirst=True)


@dataclass(frozen=True)
class DatabaseRecords:
    """A row for each document."""

    database: Database
    is_writable = True

    def read(self, name: str) -> bytes | None:
        with self.database.transaction() as connection:
            return connection.scalar(sql.select(_DOCUMENTS.c.content).where(_DOCUMENTS.c.name == name))

    def matching(self, pattern: str) -> dict[str, bytes]:
        matches = _DOCUMENTS.c.name.regexp_match("^" + "[^/]*".join(map(re.escape, pattern.split("*"))) + "$")
        with self.database.transaction() as connection:
            rows = connection.execute(_DOCUMENTS.select().where(matches).order_by(_DOCUMENTS.c.name))
            return {row.name: row.content for row in rows}

    def write(self, name: str, content: bytes) -> None:
        row = insert(_DOCUMENTS).values(name=name, content=content)
        with self.database.transaction(writes=True) as connection:
            connection.execute(row.on_conflict_do_update(index_elements=["name"], set_={"content": content}))

    def delete(self, name: str) -> None:
        with self.database.transaction(writes=True) as connection:
            connection.execute(_DOCUMENTS.delete().where(_DOCUMENTS.c.name == name))

    def describe(self, name: str) -> str:
        return f"{name} in {self.database.url}"


class DatabaseLock:
    """An advisory lock on a connection of its own, with the methods of a `FileLock`."""

    def __init__(self, database: Database, name: str) -> None:
        self._database, self._name = database, name
        self._connection: sql.Connection | None = None
        self._key = int.from_bytes(hashlib.sha256(f"{SCHEMA} {name}".encode()).digest()[:8], signed=True)
        self._in_use = threading.Lock()

    def acquire(self, timeout: float = -1) -> Self:
        """Wait for up to `timeout` seconds, or for ever if it is negative."""
        deadline = time.monotonic() + timeout
        with self._database.explained():
            connection = self._database.engine.connect().execution_options(isolation_level="AUTOCOMMIT")
            try:
                connection.exec_driver_sql(_LOCK_SESSION)
                while not connection.scalar(sql.select(sql.func.pg_try_advisory_lock(self._key))):
                    if timeout >= 0 and time.monotonic() >= deadline:
                        raise Timeout(self._name)
                    time.sleep(_POLL_SECONDS)
            except BaseException:
                connection.close()
                raise
        self._connection = connection
        self._database.held.add(self)
        return self

    def require(self) -> None:
        assert self._connection is not None
        try:
            with self._in_use:
                # SQLAlchemy would reconnect, so the answer must come from the lock itself.
                is_held = self._connection.scalar(sql.text(_HOLDS_A_LOCK))
        except sql.exc.SQLAlchemyError:
            is_held = False
        if not is_held:
            raise NextbarError(
                f"The connection to {self._database.url} broke, and with it this run's lock. The run has stopped, "
                "and the record is whole. Run it again."
            )

    def release(self) -> None:
        self._database.held.discard(self)
        if connection := self._connection:
            self._connection = None
            with suppress(sql.exc.SQLAlchemyError), connection:
                connection.execute(sql.select(sql.func.pg_advisory_unlock_all()))

    def __enter__(self) -> Self:
        return self if self._connection else self.acquire()

    def __exit__(self, *_: object) -> None:
        self.release()
