import sqlite3
from contextlib import closing

import pytest
from prefect import flow, task

from nextbar.services.prefect_database import bound_history
from tests.flows.user import eventually


@pytest.mark.slow
def test_prefects_old_runs_are_deleted_with_their_tasks_and_recent_ones_stay(prefect, tmp_path_factory, tmp_path):
    @flow
    def work():
        task(lambda: None)()

    old, recent = (str(work(return_state=True).state_details.flow_run_id) for _ in range(2))
    (served,) = tmp_path_factory.getbasetemp().glob("prefect[0-9]*/prefect/prefect.db")
    with closing(sqlite3.connect(served)) as source, closing(sqlite3.connect(tmp_path / "prefect.db")) as copy:

        def held(table, column):
            return {run for (run,) in copy.execute(f"SELECT {column} FROM {table}")} & {old, recent}

        eventually(lambda: source.backup(copy) or held("task_run", "flow_run_id") == {old, recent})
        with copy:
            copy.execute("UPDATE flow_run SET end_time = datetime('now', '-91 days') WHERE id = ?", [old])
        bound_history(tmp_path / "prefect.db")
        assert held("flow_run", "id") == held("task_run", "flow_run_id") == {recent}


def test_a_prefect_with_other_tables_is_named_and_a_missing_database_is_not(tmp_path, monkeypatch):
    told = []
    monkeypatch.setattr("nextbar.output.progress.warn", told.append)
    bound_history(tmp_path / "prefect.db")
    assert not told
    with closing(sqlite3.connect(tmp_path / "prefect.db")) as database:
        database.execute("CREATE TABLE flow_run (ended)")
    bound_history(tmp_path / "prefect.db")
    assert "Old flow runs are not deleted. In prefect 3" in told[0] and "no such column: end_time" in told[0]
