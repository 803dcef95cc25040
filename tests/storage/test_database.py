"""The records, the ledger and the lock in PostgreSQL behave as those of a folder."""

import subprocess
import sys

import numpy as np
import pandas as pd
import pytest
from filelock import Timeout

from nextbar.errors import NextbarError
from nextbar.storage.database import Database, DatabaseLock, DatabaseRecords
from nextbar.storage.records import FolderRecords
from nextbar.tracking import ledger as ledgers
from nextbar.tracking.ledger import Ledger
from tests.team import new_database, run_sql

OTHERS = "SELECT pg_terminate_backend(pid, 5000) FROM pg_stat_activity WHERE datname = current_database() AND "
OTHERS += "pid != pg_backend_pid()"


@pytest.fixture
def database():
    (made := Database(new_database())).set_up()
    return made


def some_rows(seed, day):
    rng, symbols = np.random.default_rng(seed), ["a", "B", "_c", "50%'; --"]
    keys = {"line": "direction-1", "date": pd.Timestamp(day), "symbol": symbols, "data_hash": f"h{seed}"}
    made = {"probability": rng.random(4), "model_version": seed, "made_at": "t", "after_the_fact": rng.random(4) < 0.5}
    outcomes = pd.DataFrame(keys | {"outcome": rng.choice(["up", "down"], 4), "scored_at": f"t{seed}"})
    line = pd.DataFrame([{"line": "direction-1", "label": "direction", "horizon": 1, "dead_band": 0.1}])
    run = pd.DataFrame([keys | {"made_at": "t", "drift": "[]", "restated": "[]"}]).drop(columns="symbol")
    forecasts = pd.DataFrame(keys | made)
    rows = {"forecasts": forecasts, "revisions": forecasts[:2], "outcomes": outcomes, "corrections": outcomes[1:3]}
    return rows | {"lines": line, "days": run}


def test_documents_are_found_alike(database, tmp_path):
    for records in (FolderRecords(tmp_path), DatabaseRecords(database)):
        for name in ("r/b.json", "r/B.json", "r/trials/c.json", "r/bxjson", "r/gone.json"):
            records.write(name, b"old")
        records.write("r/b.json", b"new")
        records.delete("r/gone.json")
        assert list(records.matching("r/*.json").items()) == [("r/B.json", b"old"), ("r/b.json", b"new")]
        assert records.read("r/gone.json") is None


def test_a_shared_ledger_and_a_copied_one_answer_as_a_file_does(database, tmp_path):
    file, shared, copy = Ledger(tmp_path), Ledger(tmp_path / "one", database), Ledger(tmp_path / "copy", database)
    assert shared.is_empty and shared.entries().empty
    for seed, day in enumerate(["2024-01-03", "2024-01-02 14:30", "2024-01-03"], 1):
        for ledger in (file, shared):
            ledger.append(**some_rows(seed, day))
    file.copy_to(copy)
    line = "direction-1"
    for other in (shared, copy):
        pd.testing.assert_frame_equal(other.rows(), file.rows(), check_exact=True)
        pd.testing.assert_frame_equal(other.entries(with_definitions=True), file.entries(with_definitions=True))
        pd.testing.assert_frame_equal(*(one.latest(line, pd.Timestamp("2024-01-01")) for one in (other, file)))
        for question in ("days", "first_day", "highest_version", "last_day"):
            assert getattr(other, question)(line) == getattr(file, question)(line)


def test_a_shared_ledger_cannot_be_changed(database, tmp_path):
    Ledger(tmp_path, database).append(**some_rows(1, "2024-01-02"))
    ((schema,),) = run_sql(database.url, "SELECT schemaname FROM pg_tables WHERE tablename = 'forecasts'")
    with pytest.raises(Exception, match="append-only"):
        run_sql(database.url, f"DELETE FROM {schema}.forecasts")


def test_a_connection_that_dies_mid_write_leaves_no_part_of_it(database, tmp_path, monkeypatch):
    ledger, insert = Ledger(tmp_path, database), ledgers._insert
    ledger.append(**some_rows(1, "2024-01-02"))
    before = ledger.rows()

    def dying(connection, table, frame):
        if table == "outcomes":
            run_sql(database.url, OTHERS)
        insert(connection, table, frame)

    with monkeypatch.context() as patch, pytest.raises(NextbarError, match="The record is whole"):
        patch.setattr(ledgers, "_insert", dying)
        ledger.append(**some_rows(2, "2024-01-03"))
    pd.testing.assert_frame_equal(ledger.rows(), before)
    ledger.append(**some_rows(2, "2024-01-03"))
    assert len(ledger.entries()) == 8


def test_a_lock_dies_with_its_holder(database):
    script = (
        "import sys; from nextbar.storage.database import *\n"
        "lock = DatabaseLock(Database(sys.argv[1]), 'study').acquire(); print(flush=True); input()"
    )
    pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE}
    with subprocess.Popen([sys.executable, "-c", script, database.url], **pipes) as holder:
        holder.stdout.readline()
        with pytest.raises(Timeout):
            DatabaseLock(database, "study").acquire(timeout=0)
        DatabaseLock(database, "another").acquire(timeout=0).release()
        holder.kill()
    DatabaseLock(database, "study").acquire(timeout=30).release()


def test_a_holder_that_has_lost_its_lock_writes_nothing(database):
    records = DatabaseRecords(database)
    with DatabaseLock(database, "study"):
        run_sql(database.url, OTHERS)
        for _ in range(2):
            with pytest.raises(NextbarError, match="with it this run's lock"):
                records.write("a", b"")
    assert records.read("a") is None
    records.write("a", b"")
