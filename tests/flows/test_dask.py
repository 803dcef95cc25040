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
from tests.flows.user import eventually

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
