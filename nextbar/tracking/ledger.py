"""The forecast ledger: a set of tables for each study, to which rows are only ever added.

A `line` is what is being predicted, as `Study.target` names it. Each line has its own forecasts and model versions.
A `date` is a day, or the instant in UTC at which a bar within the day closes.
"""

import json
from contextlib import AbstractContextManager
from dataclasses import dataclass
from pathlib import Path
from typing import Any, Self

import pandas as pd
import sqlalchemy as sql

from nextbar.storage.database import Database
from nextbar.study.workspace import Workspace
from nextbar.tracking.ledger_tables import TABLES, in_database, in_file

_COLUMNS = "line, date, symbol, probability, model_version, data_hash, made_at, after_the_fact"
_EVERY_ROW = f"""(SELECT {_COLUMNS}, 0 AS revision FROM forecasts UNION ALL SELECT {_COLUMNS}, rowid FROM revisions)
    AS every_row"""
_ROWS_AT_ONCE = 2000  # SQLite takes 32,766 values in one statement.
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
    def __init__(self, study_folder: Path, database: Database | None = None) -> None:
        self.path, self._database = study_folder / "ledger.sqlite", database

    @classmethod
    def of(cls, workspace: Workspace, name: str) -> Self:
        return cls(workspace.folder(name), workspace.database)

    def _transaction(self, *, writes: bool = False) -> AbstractContextManager[sql.Connection]:
        if self._database:
            return in_database(self._database, self.path.parent.name, writes=writes)
        return in_file(self.path, writes=writes)

    def _query(self, query: str, **values: object) -> pd.DataFrame:
        with self._transaction() as connection:
            result = connection.execute(sql.text(query), values)
            return pd.DataFrame(result.cursor.fetchall(), columns=list(result.keys()))

    @property
    def is_empty(self) -> bool:
        return self._query("SELECT line FROM days LIMIT 1").empty

    def rows(self) -> pd.DataFrame:
        """Every forecast, followed by its revisions. The outcome is `up`, `down`, `flat`, or missing while unknown.

        `counts` marks the one row by which a forecast is judged: the last that was made before the next session
        opened or, if none was, the last.
        """
        table = self._query(
            f"""SELECT date, symbol, probability, coalesce(latest.outcome, outcomes.outcome) AS outcome, model_version,
                every_row.data_hash, made_at, after_the_fact,
                coalesce(latest.scored_at, outcomes.scored_at) AS scored_at, line
            FROM {_EVERY_ROW} LEFT JOIN outcomes USING (line, date, symbol)
            LEFT JOIN (
                SELECT * FROM corrections
                WHERE rowid IN (SELECT max(rowid) FROM corrections GROUP BY line, date, symbol)
            ) AS latest USING (line, date, symbol)
            ORDER BY line, date, symbol, revision"""
        ).pipe(_typed)
        in_time_last = table.sort_values("after_the_fact", ascending=False, kind="stable")
        return table.assign(counts=~in_time_last.duplicated(_KEY, keep="last"))

    def entries(self, *, with_definitions: bool = False) -> pd.DataFrame:
        """One row for each forecast: the row that counts."""
        rows = self.rows()
        table = rows[rows.pop("counts")].reset_index(drop=True)
        return table.merge(self._definitions(), how="left") if with_definitions else table

    def definitions(self) -> dict[str, str]:
        """For each line, the definition of one of its versions."""
        return dict(self._definitions()[["line", "definition"]].itertuples(index=False))

    def _definitions(self) -> pd.DataFrame:
        table = self._query(
            f"""SELECT line, model_version, definition, label, horizon, dead_band
            FROM (SELECT DISTINCT line, model_version FROM {_EVERY_ROW}) AS versions JOIN lines USING (line)
            LEFT JOIN definitions USING (line, model_version) ORDER BY line, model_version"""
        )
        # The forecasts of format 1 have no definition. Their line's settings were all that decided an outcome.
        of_lines = [json.dumps(one) for one in table[["label", "horizon", "dead_band"]].to_dict("records")]
        defined = table["definition"].where(table["definition"].notna(), pd.Series(of_lines, dtype=object))
        return table[["line", "model_version"]].assign(definition=defined)

    def latest(self, line: str, since: pd.Timestamp) -> pd.DataFrame:
        """The forecasts from a date on, each as last revised, even if that was too late to count."""
        table = self._query(
            f"""SELECT symbol, date, probability, model_version, after_the_fact FROM {_EVERY_ROW}
            WHERE line = :line AND date >= :since ORDER BY date, symbol, revision""",
            line=line,
            since=_as_text(since),
        )
        return _typed(table.drop_duplicates(["date", "symbol"], keep="last", ignore_index=True))

    def last_reading(self, line: str) -> Reading | None:
        """The data as it stands, as far as the daily runs know."""
        found = self._query("SELECT * FROM readings WHERE line = :line ORDER BY rowid DESC LIMIT 1", line=line)
        if found.empty:
            return None
        row = found.iloc[0]
        return Reading(pd.Timestamp(row["date"]), pd.Timestamp(row["last_bar"]), json.loads(row["snapshots"]))

    def days(self, line: str) -> list[pd.Timestamp]:
        """The days of the runs that added something, in the order in which they ran."""
        days = self._query("SELECT date FROM days WHERE line = :line ORDER BY rowid", line=line)
        return [*map(pd.Timestamp, days["date"])]

    def first_day(self, line: str) -> pd.Timestamp | None:
        """When the line went live: the date of its first forecast made in time or, with none, of its first run."""
        in_time = "SELECT min(date) FROM forecasts WHERE line = :line AND after_the_fact = 0"
        first_run = "SELECT date FROM days WHERE line = :line ORDER BY rowid LIMIT 1"
        day = self._query(f"SELECT coalesce(({in_time}), ({first_run}))", line=line).iat[0, 0]
        return pd.Timestamp(day) if day else None

    def highest_version(self, line: str) -> int:
        """The highest number among the model versions that made the line's forecasts, or 0."""
        query = f"SELECT coalesce(max(model_version), 0) FROM {_EVERY_ROW} WHERE line = :line"
        return int(self._query(query, line=line).iat[0, 0])

    def last_inputs(self) -> dict[str, str]:
        """The latest snapshot of each input other than the bars, by name."""
        latest = "SELECT max(rowid) FROM inputs GROUP BY name"
        return dict(
            self._query(f"SELECT name, data_hash FROM inputs WHERE rowid IN ({latest})").itertuples(index=False)
        )

    def last_day(self, line: str, up_to: pd.Timestamp = pd.Timestamp.max) -> dict[str, Any] | None:
        """The row in `days` of the latest run that added something."""
        days = self._query(
            """SELECT line, date, data_hash, made_at, drift, restated FROM days
            WHERE line = :line AND date <= :up_to ORDER BY date DESC, rowid DESC LIMIT 1""",
            line=line,
            up_to=_as_text(up_to),
        )
        if days.empty:
            return None
        day = days.iloc[0].to_dict()
        return day | {name: json.loads(day[name]) for name in ("drift", "restated")}

    def data_hashes(self) -> set[str]:
        return set(self._query("SELECT data_hash FROM days UNION SELECT data_hash FROM inputs")["data_hash"])

    def append(self, **rows: pd.DataFrame) -> None:
        """Add rows to tables, all or none. A row that is already there stays as it is."""
        with self._transaction(writes=True) as connection:
            for table, frame in rows.items():
                _insert(connection, table, frame)

    def copy_to(self, other: "Ledger") -> None:
        """Every row, in its order, to an empty ledger."""
        tables = {table: self._query(f"SELECT * FROM {table} ORDER BY rowid") for table in TABLES}
        other.append(**{table: rows.drop(columns="rowid", errors="ignore") for table, rows in tables.items()})


def _insert(connection: sql.Connection, table: str, frame: pd.DataFrame) -> None:
    def stored(value: object) -> object:
        if isinstance(value, pd.Timestamp):
            return _as_text(value)
        return None if value != value else int(value) if isinstance(value, bool) else value

    mark = "?" if connection.dialect.paramstyle == "qmark" else "%s"
    columns, row = ", ".join(frame.columns), f"({', '.join([mark] * frame.shape[1])})"
    for start in range(0, len(frame), _ROWS_AT_ONCE):
        part = frame[start : start + _ROWS_AT_ONCE].astype(object).to_numpy()
        statement = f"INSERT INTO {table} ({columns}) VALUES {', '.join([row] * len(part))} ON CONFLICT DO NOTHING"
        connection.exec_driver_sql(statement, tuple(map(stored, part.ravel())))


def _as_text(date: pd.Timestamp) -> str:
    """Midnight is written as its day alone, as in every earlier format. The texts then sort as the instants do."""
    return f"{date:%F %T}".removesuffix(" 00:00:00")


def _typed(forecasts: pd.DataFrame) -> pd.DataFrame:
    forecasts = forecasts.assign(date=pd.to_datetime(forecasts["date"], format="ISO8601"))
    return forecasts.astype({"date": "datetime64[ns]", "symbol": "str", "probability": float, "after_the_fact": bool})
