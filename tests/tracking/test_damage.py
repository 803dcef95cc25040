"""Damaged, missing and older files are never taken for new ones, and pruning spares what cannot be had again."""

import os
import sqlite3
from contextlib import closing

import pandas as pd
import pytest

from nextbar.data.simulated import simulate_market
from nextbar.data.snapshots import load_snapshot, save_day, save_snapshot
from nextbar.errors import InputError, NextbarError
from nextbar.study.workspace import Workspace
from nextbar.tracking import database
from nextbar.tracking.database import ready_database
from nextbar.tracking.ledger import Ledger
from nextbar.tracking.prune import prune, sweep

KEY = {"line": "direction-1", "date": pd.Timestamp("2024-01-02"), "symbol": "A"}


@pytest.fixture
def workspace(tmp_path):
    return Workspace.open(tmp_path, create=True)


def outcome(value):
    return pd.DataFrame([KEY | {"outcome": value, "data_hash": "x", "scored_at": value}])


def ledger_naming(workspace, data_hash):
    ledger, stamp = Ledger(workspace.folder("study")), {"data_hash": data_hash, "made_at": "then"}
    ledger.append(
        forecasts=pd.DataFrame([KEY | stamp | {"probability": 0.5, "model_version": 3, "after_the_fact": False}]),
        outcomes=outcome("up"),
        days=pd.DataFrame([KEY | stamp]).drop(columns="symbol"),
    )
    return ledger


def run_sql(path, script):
    with closing(sqlite3.connect(path)) as opened:
        opened.executescript(script)


def test_reading_makes_no_ledger(tmp_path):
    assert Ledger(tmp_path).entries().empty and not list(tmp_path.iterdir())


@pytest.mark.parametrize("kept", [0, 1, 100, 9000])
def test_a_ledger_that_was_cut_short_stops_pruning(workspace, kept):
    data_hash = save_snapshot(workspace.snapshots, simulate_market(1, 5).bars)
    ledger = ledger_naming(workspace, data_hash)
    os.truncate(ledger.path, kept)
    for use in (ledger.entries, lambda: ledger.append(outcomes=outcome("up")), lambda: prune(workspace, dry_run=False)):
        with pytest.raises(NextbarError, match="Restore the file"):
            use()
    assert len(load_snapshot(workspace.snapshots, data_hash)) == 5


def test_pruning_spares_a_days_chain_and_a_delisted_symbol(workspace):
    bars, folder = simulate_market(1, 9).bars, workspace.snapshots
    hashes = [save_snapshot(folder, bars[:5])]
    for length in (6, 7, 8):
        hashes.append(save_day(folder, bars[:length], hashes[-1]))
    ledger_naming(workspace, hashes[3])
    (downloads := workspace.cache / "yahoo").mkdir(parents=True)
    for name in ("bars-GONE.parquet", "bars-GONE.keep", "bars-HERE.parquet", ".1.partial"):
        (downloads / name).touch()
    prune(workspace, dry_run=False)
    assert {file.stem for file in folder.iterdir()} == {hashes[0], hashes[2], hashes[3]}
    assert len(load_snapshot(folder, hashes[3])) == 8
    assert {file.name for file in downloads.iterdir()} == {"bars-GONE.parquet", "bars-GONE.keep"}


def test_only_abandoned_writes_are_swept(workspace):
    for place in ("", "snapshots", "studies/a/runs/b", "cache/fits/c"):
        (folder := workspace.root / place).mkdir(parents=True, exist_ok=True)
        for name in (".old.partial", ".old.partial-journal", ".new.partial"):
            (folder / name).touch()
            if "old" in name:
                os.utime(folder / name, (0, 0))
    sweep(workspace)
    assert [file.name for file in workspace.root.rglob("*.partial*")] == [".new.partial"] * 4


@pytest.mark.parametrize("content", [None, b"", b"not a database" * 99])
def test_a_lost_mlflow_database_is_not_started_afresh(workspace, content):
    (workspace.root / "artifacts" / "study" / "run").mkdir(parents=True)
    if content is not None:
        (workspace.root / "mlflow.db").write_bytes(content)
    with pytest.raises(NextbarError, match="is missing. Restore" if content is None else "is damaged. Restore"):
        ready_database(workspace)


def test_a_newer_mlflow_schema_is_refused_unchanged(workspace):
    path = workspace.root / "mlflow.db"
    run_sql(path, "CREATE TABLE alembic_version (version_num); INSERT INTO alembic_version VALUES ('from2030')")
    stored = path.read_bytes()
    with pytest.raises(InputError, match="newer MLflow"):
        ready_database(workspace)
    assert path.read_bytes() == stored


def test_an_older_mlflow_schema_is_migrated_to_that_of_a_new_database(workspace, tmp_path_factory):
    from alembic import command
    from mlflow.store.db import utils
    from sqlalchemy import create_engine

    def revision(folder):
        with closing(sqlite3.connect(folder / "mlflow.db")) as opened:
            return opened.execute("SELECT version_num FROM alembic_version").fetchone()[0]

    newest, older = database.known_revisions()[:2]
    url = f"sqlite:///{workspace.root}/mlflow.db"
    utils.InitialBase.metadata.create_all(create_engine(url))
    command.upgrade(utils._get_alembic_config(url), older)
    assert revision(workspace.root) == older
    new = Workspace.open(tmp_path_factory.mktemp("new"), create=True)
    for one in (workspace, new):
        ready_database(one)
        assert revision(one.root) == newest
        assert sorted(path.name for path in one.root.glob("*mlflow.db*")) == ["mlflow.db"]


def test_an_mlflow_whose_private_parts_have_moved_is_named(workspace, monkeypatch):
    script = "CREATE TABLE alembic_version (version_num); INSERT INTO alembic_version VALUES ('{}')"
    run_sql(workspace.root / "mlflow.db", script.format(database.known_revisions()[0]))
    with pytest.raises(NextbarError, match=r"In mlflow 3.*paths in its database \(no such table.*pip install"):
        ready_database(workspace)
    monkeypatch.setattr(database, "_MIGRATIONS", "mlflow.store.elsewhere")
    database.known_revisions.cache_clear()
    with pytest.raises(NextbarError, match="cannot find the migrations of its database"):
        ready_database(workspace)
