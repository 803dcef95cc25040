"""The forecast ledger: a SQLite file per study, to which rows are only ever added.

A `line` is what is being predicted, as `Study.target` names it. Each line has its own forecasts and model versions.
A `date` is a day, or the instant in UTC at which a bar within the day closes.
"""

import json
import sqlite3
from collections.abc import Iterator
from contextlib import closing, contextmanager
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import pandas as pd

from nextbar.data.stored import BARS
from nextbar.errors import NextbarError
from nextbar.output.storage import atomic
from nextbar.study.workspace import require_format

# 2 adds corrections, definitions and inputs, and its days' snapshots may be deltas. 3 adds revisions and readings.
# In 4 a date may have a time of day.
LEDGER_FORMAT = 4
_FORECAST = """line TEXT, date TEXT, symbol TEXT, probability REAL NOT NULL, model_version INTEGER NOT NULL,
    data_hash TEXT NOT NULL, made_at TEXT NOT NULL, after_the_fact INTEGER NOT NULL"""
_TABLES = {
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
_KEY = ["line", "date", "symbol"]


@dataclass(frozen=True)
class Reading:
    """The study's data, as a daily run read it."""

    date: pd.Timestamp  # the bar that the run forecast from
    last_bar: pd.Timestamp  # later than `date` if a week or month was under way
    snapshots: dict[str, str]  # their hashes, by the names that `StoredMarket` gives its frames

    def as_row(self, line: str) -> dict[str, Any]:
        dates = {"date": self.date, "last_bar": _as_text(self.last_bar)}
        return {"line": line, **dates, "snapshots": json.dumps(self.snapshots)}


class Ledger:
    def __init__(self, study_folder: Path) -> None:
        self.path = study_folder / "ledger.sqlite"

    @contextmanager
    def _transaction(self, *, writes: bool = False) -> Iterator[sqlite3.Connection]:
        """An open transaction. Unless it `writes`, no file is created or changed."""
        try:
            if writes and not self.path.exists():
                # Built under another name, so that an empty ledger file always means damage.
                with atomic(self.path) as partial, closing(sqlite3.connect(partial)) as new:
                    _create_tables(new)
            place = self.path if self.path.exists() else ":memory:"
            with closing(sqlite3.connect(place, timeout=60, isolation_level=None)) as database:
                if place != self.path:
                    _create_tables(database)
                database.execute("BEGIN IMMEDIATE" if writes else "BEGIN")
                _upgrade(database, self.path, writes=writes)
                yield database
                database.execute("COMMIT")
        except sqlite3.DatabaseError as error:
            remedy = "Restore the file, or move it away to start a new ledger."
            if isinstance(error, sqlite3.OperationalError):
                remedy = "Check its permissions and the free disk space, or restore the file if it is damaged."
            raise NextbarError(f"Cannot use the ledger {self.path}: {error}. Nothing was changed. {remedy}") from error

    def _query(self, sql: str, *values: object) -> pd.DataFrame:
        with self._transaction() as database:
            cursor = database.execute(sql, values)
            return pd.DataFrame(cursor.fetchall(), columns=[column[0] for column in cursor.description])

    def rows(self) -> pd.DataFrame:
        """Every forecast, followed by its revisions. The outcome is `up`, `down`, `flat`, or missing while unknown.

        `counts` marks the one row by which a forecast is judged: the last that was made before the next session
        opened or, if none was, the last.
        """
        table = self._query(
            """SELECT date, symbol, probability, coalesce(latest.outcome, outcomes.outcome) AS outcome, model_version,
                every_row.data_hash, made_at, after_the_fact,
                coalesce(latest.scored_at, outcomes.scored_at) AS scored_at, line
            FROM every_row LEFT JOIN outcomes USING (line, date, symbol)
            LEFT JOIN (SELECT *, max(rowid) FROM corrections GROUP BY line, date, symbol) AS latest
                USING (line, date, symbol)
            ORDER BY line, date, symbol, revision"""
        ).pipe(_typed)
        in_time_last = table.sort_values("after_the_fact", ascending=False, kind="stable")
        return table.assign(counts=~in_time_last.duplicated(_KEY, keep="last"))

    def entries(self, *, with_definitions: bool = False) -> pd.DataFrame:
        """One row for each forecast: the row that counts."""
        rows = self.rows()
        table = rows[rows.pop("counts")].reset_index(drop=True)
        return table.merge(self._query("SELECT * FROM every_definition"), how="left") if with_definitions else table

    def definitions(self) -> dict[str, str]:
        """For each line, the definition of one of its versions."""
        return dict(self._query("SELECT line, definition FROM every_definition").itertuples(index=False))

    def latest(self, line: str, since: pd.Timestamp) -> pd.DataFrame:
        """The forecasts from a date on, each as last revised, even if that was too late to count."""
        table = self._query(
            """SELECT symbol, date, probability, model_version, after_the_fact, max(revision) AS revision
            FROM every_row WHERE line = ? AND date >= ? GROUP BY date, symbol ORDER BY date, symbol""",
            line,
            _as_text(since),
        ).drop(columns="revision")
        return _typed(table)

    def last_reading(self, line: str) -> Reading | None:
        """The data as it stands, as far as the daily runs know."""
        found = self._query("SELECT * FROM readings WHERE line = ? ORDER BY rowid DESC LIMIT 1", line)
        if found.empty:
            return None
        row = found.iloc[0]
        return Reading(pd.Timestamp(row["date"]), pd.Timestamp(row["last_bar"]), json.loads(row["snapshots"]))

    def days(self, line: str) -> list[pd.Timestamp]:
        """The days of the runs that added something, in the order in which they ran."""
        return [*map(pd.Timestamp, self._query("SELECT date FROM days WHERE line = ? ORDER BY rowid", line)["date"])]

    def first_day(self, line: str) -> pd.Timestamp | None:
        """When the line went live: the date of its first forecast made in time or, with none, of its first run."""
        in_time = "SELECT min(date) FROM forecasts WHERE line = ? AND NOT after_the_fact"
        first_run = "SELECT date FROM days WHERE line = ? ORDER BY rowid LIMIT 1"
        day = self._query(f"SELECT coalesce(({in_time}), ({first_run}))", line, line).iat[0, 0]
        return pd.Timestamp(day) if day else None

    def highest_version(self, line: str) -> int:
        """The highest number among the model versions that made the line's forecasts, or 0."""
        return int(self._query("SELECT coalesce(max(model_version), 0) FROM every_row WHERE line = ?", line).iat[0, 0])

    def last_inputs(self) -> dict[str, str]:
        """The latest snapshot of each input other than the bars, by name."""
        inputs = self._query("SELECT name, data_hash, max(rowid) FROM inputs GROUP BY name")
        return dict(zip(inputs["name"], inputs["data_hash"], strict=True))

    def last_day(self, line: str, up_to: pd.Timestamp = pd.Timestamp.max) -> dict[str, Any] | None:
        """The row in `days` of the latest run that added something."""
        days = self._query(
            "SELECT * FROM days WHERE line = ? AND date <= ? ORDER BY date DESC, rowid DESC LIMIT 1",
            line,
            _as_text(up_to),
        )
        if days.empty:
            return None
        day = days.iloc[0].to_dict()
        return day | {name: json.loads(day[name]) for name in ("drift", "restated")}

    def data_hashes(self) -> set[str]:
        return set(self._query("SELECT data_hash FROM days UNION SELECT data_hash FROM inputs")["data_hash"])

    def append(self, **rows: pd.DataFrame) -> None:
        """Add rows to tables, all or none. A row that is already there stays as it is."""
        with self._transaction(writes=True) as database:
            for table, frame in rows.items():
                dated = frame.assign(date=frame["date"].map(_as_text)) if "date" in frame and len(frame) else frame
                columns, marks = ", ".join(frame.columns), ", ".join("?" * frame.shape[1])
                database.executemany(
                    f"INSERT INTO {table} ({columns}) VALUES ({marks}) ON CONFLICT DO NOTHING",
                    dated.astype(object).itertuples(index=False),
                )


def _as_text(date: pd.Timestamp) -> str:
    """Midnight is written as its day alone, as in every earlier format. The texts then sort as the instants do."""
    return f"{date:%F %T}".removesuffix(" 00:00:00")


def _typed(forecasts: pd.DataFrame) -> pd.DataFrame:
    forecasts = forecasts.assign(date=pd.to_datetime(forecasts["date"], format="ISO8601"))
    return forecasts.astype({"date": "datetime64[ns]", "symbol": "str", "probability": float, "after_the_fact": bool})


def _upgrade(database: sqlite3.Connection, path: Path, *, writes: bool) -> None:
    """Make a ledger of any earlier format look like this one. The file itself changes only if rows are being added."""
    (found,) = database.execute("PRAGMA user_version").fetchone()
    require_format(f"The ledger {path}", found, LEDGER_FORMAT)
    if not found:
        raise sqlite3.DatabaseError("it is empty")
    if found < LEDGER_FORMAT:
        _add_missing_tables(database, writes=writes)
    if found < 3:
        _add_last_readings(database)
    database.execute(
        """CREATE TEMPORARY VIEW every_row AS
        SELECT *, 0 AS revision FROM forecasts UNION ALL SELECT *, rowid FROM revisions"""
    )
    # The forecasts of format 1 have no definition. Their line's settings were all that decided an outcome.
    database.execute(
        """CREATE TEMPORARY VIEW every_definition AS SELECT line, model_version, coalesce(definition,
            json_object('label', label, 'horizon', horizon, 'dead_band', dead_band)) AS definition
        FROM (SELECT DISTINCT line, model_version FROM every_row) JOIN lines USING (line)
        LEFT JOIN definitions USING (line, model_version)"""
    )


def _add_missing_tables(database: sqlite3.Connection, *, writes: bool) -> None:
    if writes:
        _create_tables(database)
        return
    stored = {name for (name,) in database.execute("SELECT name FROM sqlite_master")}
    for table in _TABLES.keys() - stored:
        database.execute(f"CREATE TEMPORARY TABLE {table} ({_TABLES[table]})")


def _add_last_readings(database: sqlite3.Connection) -> None:
    """Formats 1 and 2 kept no readings. Each line's last one is what the last run of its latest day stored."""
    for line, day in database.execute("SELECT line, max(date) FROM days GROUP BY line").fetchall():
        of_the_day = "WHERE line = ? AND date = ? ORDER BY rowid"
        snapshots = dict(database.execute(f"SELECT ?, data_hash FROM days {of_the_day}", (BARS, line, day)))
        snapshots |= dict(database.execute(f"SELECT name, data_hash FROM inputs {of_the_day}", (line, day)))
        database.execute("INSERT INTO readings VALUES (?, ?, ?, ?)", (line, day, day, json.dumps(snapshots)))


def _create_tables(database: sqlite3.Connection) -> None:
    """Add the missing tables, each with triggers that refuse an update or a deletion."""
    for table, columns in _TABLES.items():
        database.execute(f"CREATE TABLE IF NOT EXISTS {table} ({columns})")
        for change in ("UPDATE", "DELETE"):
            database.execute(
                f"CREATE TRIGGER IF NOT EXISTS no_{change}_{table} BEFORE {change} ON {table} "
                "BEGIN SELECT RAISE(ABORT, 'the ledger is append-only'); END"
            )
    database.execute(f"PRAGMA user_version = {LEDGER_FORMAT}")
