"""Revisions add rows, only a row that was made in time counts, and older formats open whole."""

import sqlite3
from contextlib import closing

import pandas as pd
import pytest

from nextbar.tracking.ledger import Ledger, Reading

LINE, DAY = "direction-1", pd.Timestamp("2024-01-02")
KEY = {"line": LINE, "date": DAY, "symbol": "A"}
ADDED_SINCE = {1: ("corrections", "definitions", "inputs", "revisions", "readings"), 2: ("revisions", "readings")}
HOURS = pd.date_range("2024-01-02 22:00", periods=5, freq="h", unit="ns")


def row(probability, *, late=False, version=1):
    made = {"probability": probability, "model_version": version, "after_the_fact": late}
    return pd.DataFrame([KEY | made | {"data_hash": "bars", "made_at": "then"}])


def outcome(value):
    return pd.DataFrame([KEY | {"outcome": value, "data_hash": "x", "scored_at": value}])


def day(date, data_hash):
    return pd.DataFrame([{"line": LINE, "date": pd.Timestamp(date), "data_hash": data_hash, "made_at": "then"}])


def run_sql(ledger, script):
    with closing(sqlite3.connect(ledger.path)) as database:
        database.executescript(script)


@pytest.mark.parametrize(
    ("late", "counted"),
    [((False, False, False), 0.3), ((False, False, True), 0.2), ((False, True, True), 0.1), ((True, True, True), 0.3)],
)
def test_the_last_row_made_in_time_counts_and_all_remain(tmp_path, late, counted):
    ledger = Ledger(tmp_path)
    ledger.append(forecasts=row(0.1, late=late[0]), outcomes=outcome("up"))
    ledger.append(revisions=row(0.2, late=late[1]))
    ledger.append(revisions=row(0.3, late=late[2], version=4))
    assert ledger.rows()["probability"].tolist() == [0.1, 0.2, 0.3]
    assert ledger.entries()[["probability", "outcome", "after_the_fact"]].to_numpy().tolist() == [
        [counted, "up", late[0]]
    ]
    assert ledger.latest(LINE, DAY)["probability"].tolist() == [0.3] and ledger.highest_version(LINE) == 4


@pytest.mark.parametrize("old_format", [1, 2])
def test_an_older_ledger_is_read_unchanged_and_migrates_when_written(tmp_path, old_format):
    ledger = Ledger(tmp_path)
    ledger.append(forecasts=row(0.5), outcomes=outcome("up"))
    for date, data_hash in ((DAY, "first"), (DAY, "second"), ("2022-01-03", "a replay's")):
        table = day(date, f"{data_hash} table").drop(columns="made_at").assign(name="table:vix")
        ledger.append(days=day(date, data_hash), inputs=table)
    drops = "".join(f"DROP TABLE {table};" for table in ADDED_SINCE[old_format])
    run_sql(ledger, f"{drops} PRAGMA user_version = {old_format}")
    reading = Reading(DAY, DAY, {"bars": "second"} | ({"table:vix": "second table"} if old_format == 2 else {}))

    stored = ledger.path.read_bytes()
    assert ledger.entries()["outcome"].tolist() == ["up"] and ledger.last_reading(LINE) == reading
    assert ledger.path.read_bytes() == stored

    for value, probability in (("flat", 0.6), ("down", 0.7)):
        ledger.append(corrections=outcome(value), revisions=row(probability))
        found = ledger.entries()[["outcome", "scored_at", "probability"]]
        assert found.to_numpy().tolist() == [[value, value, probability]]
    assert ledger.last_reading(LINE) == reading and len(ledger.rows()) == 3
    for table in ("corrections", "revisions", "readings"):
        with pytest.raises(sqlite3.IntegrityError, match="append-only"):
            run_sql(ledger, f"DELETE FROM {table}")


@pytest.mark.parametrize("old_format", [1, 2, 3, 4])
def test_each_bar_within_a_day_has_its_own_row_beside_older_days(tmp_path, old_format):
    ledger, hourly = Ledger(tmp_path), "direction-1-1h"
    readings = pd.DataFrame([Reading(DAY, DAY + pd.Timedelta(days=1), {"bars": "read"}).as_row(LINE)])
    ledger.append(forecasts=row(0.5), outcomes=outcome("up"), days=day(DAY, "read"), readings=readings)
    drops = "".join(f"DROP TABLE {table};" for table in ADDED_SINCE.get(old_format, ()))
    run_sql(ledger, f"{drops} PRAGMA user_version = {old_format}")
    before = ledger.rows(), ledger.last_reading(LINE)
    assert (before[1].last_bar > DAY) == (old_format >= 3)

    for number, hour in enumerate(HOURS):
        own, reading = {"line": hourly, "date": hour}, Reading(hour, hour, {"bars": str(number)})
        ledger.append(
            forecasts=row(number / 10).assign(**own),
            outcomes=outcome("down").assign(**own)[: number % 2],
            days=day(hour, str(number)).assign(line=hourly, drift="[]", restated="[]"),
            readings=pd.DataFrame([reading.as_row(hourly)]),
        )
    entries = ledger.entries().query("line == @hourly")
    assert entries["date"].tolist() == ledger.days(hourly) == HOURS.tolist()
    assert entries["outcome"].notna().tolist() == [False, True, False, True, False]
    for number, hour in enumerate(HOURS):
        assert ledger.latest(hourly, hour)["date"].tolist() == HOURS[number:].tolist()
        assert ledger.last_day(hourly, hour)["data_hash"] == str(number)
    assert (ledger.first_day(hourly), ledger.last_reading(hourly)) == (HOURS[0], reading)

    pd.testing.assert_frame_equal(ledger.rows().query("line == @LINE"), before[0])
    assert ledger.last_reading(LINE) == before[1]
    with closing(sqlite3.connect(ledger.path)) as database:
        assert database.execute("PRAGMA user_version").fetchone() == (4,)
