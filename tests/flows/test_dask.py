import os
import subprocess
import sys
import venv
from contextlib import ExitStack
from pathlib import Path

import distributed
import pandas as pd
import pytest

import nextbar
from nextbar.services.processes import free_port
from tests.flows.user import BARS, DAYS, QUICK, TRAINED_TO, eventually

# The first worker to fit this dies, as if killed, with other tasks still to do.
FATAL = """
import os
from sklearn.naive_bayes import GaussianNB

class Fatal(GaussianNB):
    def fit(self, X, y):
        try:
            os.remove(os.environ.get("FUSE", ""))
        except FileNotFoundError:
            return super().fit(X, y)
        os.kill(os.getpid(), 9)
"""
NOTING = """
import os

def move(bars):
    if "NOTE" in os.environ:
        open(os.environ["NOTE"], "w").close()
    return bars["close"].pct_change(2)
"""


@pytest.fixture
def cluster(tmp_path):
    """A scheduler on loopback, and a function that adds a worker process to it."""
    local = {"host": "127.0.0.1", "dashboard_address": None, "scheduler_kwargs": {"dashboard_address": "127.0.0.1:0"}}
    with distributed.LocalCluster(n_workers=0, **local) as scheduler, ExitStack() as stack:

        def add_worker(python=sys.executable, **env):
            options = ["--no-nanny", "--nthreads", "1", "--host", "127.0.0.1", "--no-dashboard"]
            command = [python, "-m", "distributed.cli.dask_worker", scheduler.scheduler_address, *options]
            env |= {"PREFECT_HOME": str(tmp_path / "worker"), "DO_NOT_TRACK": "true"}
            # Another BLAS kernel would round otherwise.
            env |= {name: value for name, value in os.environ.items() if name.startswith("OPENBLAS_")}
            worker = subprocess.Popen([*command, "--dashboard-address", "127.0.0.1:0"], cwd="/", env=env)
            stack.callback(worker.wait)
            stack.callback(worker.kill)
            return worker

        yield scheduler, add_worker


def test_dask_predicts_as_threads_do_even_when_a_worker_dies(user, cluster, tmp_path):
    scheduler, add_worker = cluster
    (tmp_path / "mine.py").write_text(FATAL)
    (fuse := tmp_path / "fuse").touch()
    workers = [add_worker(FUSE=str(fuse)) for _ in range(2)]
    eventually(lambda: len(scheduler.scheduler.workers) == 2)
    models = f"logistic,rbf_svm,random_forest,{tmp_path}/mine.py:Fatal"
    result = user("run", "--name", "prices", "--models", models, "--runner", scheduler.scheduler_address)

    assert sorted(worker.poll() or 0 for worker in workers) == [-9, 0]
    assert result["fits"]["cached"] == 0
    threaded = nextbar.evaluate(nextbar.read_bars(user.prices), models=models, tune=False, folds=2)
    pd.testing.assert_frame_equal(pd.read_parquet(result["predictions"]), threaded.predictions, check_exact=True)
    assert not [name for name in scheduler.scheduler.worker_plugins if name.startswith("nextbar")]


def test_a_cluster_that_loses_its_workers_crowns_no_other_model(user, cluster, tmp_path, monkeypatch):
    scheduler, add_worker = cluster
    monkeypatch.setattr("nextbar.tasks.dask.WITHOUT_WORKERS_SECONDS", 1)
    monkeypatch.setattr("nextbar.tasks.dask._workers_can_read", lambda *_: False)
    (tmp_path / "mine.py").write_text(FATAL)
    (fuse := tmp_path / "fuse").touch()
    add_worker(FUSE=str(fuse))
    eventually(lambda: scheduler.scheduler.workers)
    run = ["run", "--name", "prices", "--models", f"naive_bayes,{tmp_path}/mine.py:Fatal", "--folds", 1]
    assert "lost all its workers" in user.refused(*run, "--runner", scheduler.scheduler_address, code=1)
    assert len(user.mlflow.search_model_versions()) == 1


def test_workers_read_files_run_users_features_and_retrain(new_user, cluster, tmp_path, monkeypatch):
    scheduler, add_worker = cluster
    monkeypatch.setattr("nextbar.tasks.dask._workers_can_read", lambda *_: False)
    (tmp_path / "own.py").write_text(NOTING)
    (folder := tmp_path / "bars").mkdir()
    for symbol, own in BARS.groupby("symbol"):
        own.drop(columns="symbol").to_csv(folder / f"{symbol}.csv", index=False)
    add_worker(NOTE=str(note := tmp_path / "note"))
    eventually(lambda: scheduler.scheduler.workers)
    study = ["--file", folder, "--features", f"returns,{tmp_path}/own.py:move", *QUICK, "--end", DAYS[TRAINED_TO]]
    spread = new_user("run", *study, "--runner", scheduler.scheduler_address)
    note.unlink()
    assert new_user("daily", "--as-of", DAYS[TRAINED_TO + 22])["retrained"] and note.exists()
    assert not scheduler.scheduler.extensions["publish"].datasets
    alone = new_user("run", *study, "--name", "alone")
    assert (spread["data_hash"], spread["models"]) == (alone["data_hash"], alone["models"])


def test_an_unreachable_scheduler_is_named(user):
    address = f"tcp://127.0.0.1:{free_port()}"
    assert f"No Dask scheduler answers at {address}" in user.refused(
        "run", "--name", "prices", "--runner", address, code=1
    )


def test_a_worker_without_nextbar_is_named(user, cluster, tmp_path):
    scheduler, add_worker = cluster
    venv.create(tmp_path / "bare", symlinks=True)
    libraries = Path(distributed.__file__).parents[1]
    if (libraries / "nextbar" / "__init__.py").exists():
        pytest.skip("nextbar is installed beside Dask, so no worker can be made without it")
    add_worker(tmp_path / "bare" / "bin" / "python", PYTHONPATH=str(libraries))
    eventually(lambda: scheduler.scheduler.workers)
    assert "cannot import nextbar" in user.refused(
        "run", "--name", "prices", "--runner", scheduler.scheduler_address, code=1
    )
