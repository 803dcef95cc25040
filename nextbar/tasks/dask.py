"""Features and fits on a Dask cluster. A worker holds the bars or one fold, and never reads the client's disk."""

import logging
import uuid
from collections import deque
from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager, suppress
from dataclasses import dataclass
from functools import partial
from threading import Lock
from typing import Any

import cloudpickle
import distributed
import numpy as np
from joblib import cpu_count
from prefect.settings import get_current_settings
from prefect_dask import DaskTaskRunner

from nextbar.errors import NextbarError
from nextbar.features.matrix import Columns
from nextbar.models.cache import code_version
from nextbar.models.fitting import thread_pools

CONNECT_SECONDS = 5

# Each worker caches the last dataset that it fetched, by name.
_cache: dict[str, Any] = {}
_fetching = Lock()


@dataclass(frozen=True)
class Cluster:
    runner: DaskTaskRunner
    cleanup: ExitStack

    def share(self, dataset: object) -> Callable[[], Any]:
        """Publish `dataset` on the scheduler, where late workers find it too. Return a function that fetches it."""
        name = f"nextbar-{uuid.uuid4().hex}"
        self.runner.client.publish_dataset(cloudpickle.dumps(dataset), name=name)
        self.cleanup.callback(self._withdraw, name)
        return partial(_fetch, name)

    def spread(self, columns: Columns) -> Iterator[np.ndarray]:
        """Compute the feature columns in order, a few at a time, so that results do not pile up on the workers."""
        client, fetch = self.runner.client, self.share(columns)
        ahead, started = 2 * sum(client.nthreads().values()), deque[distributed.Future]()
        for number in range(len(columns.features)):
            # Submit through Dask directly: Prefect's client would record a task run for each column.
            started.append(distributed.Client.submit(client, _column, fetch, number, pure=False))
            if len(started) > ahead:
                yield started.popleft().result()
        while started:
            yield started.popleft().result()

    def _withdraw(self, name: str) -> None:
        with suppress(Exception):  # The cluster may be what failed.
            self.runner.client.unpublish_dataset(name)


def _fetch(name: str) -> Any:
    with _fetching:
        if name not in _cache:
            _cache.clear()
            _cache[name] = cloudpickle.loads(distributed.get_client().get_dataset(name))
            thread_pools().limit(limits=1, user_api="blas")
        return _cache[name]


def _column(fetch: Callable[[], Columns], number: int) -> np.ndarray:
    return fetch().compute(number)


def _clear_cache() -> None:
    _cache.clear()


@contextmanager
def dask_workers(runner: str) -> Iterator[Cluster]:
    """Start a local cluster if `runner` is `dask`, or else connect to the scheduler at that address."""
    local = {
        "n_workers": cpu_count(),
        "threads_per_worker": 1,
        "host": "127.0.0.1",
        "dashboard_address": None,
        "scheduler_kwargs": {"dashboard": False, "dashboard_address": "127.0.0.1:0"},
        "silence_logs": logging.CRITICAL,
    }
    where = {"cluster_kwargs": local} if runner == "dask" else {"address": runner}
    options = {} if runner == "dask" else {"timeout": CONNECT_SECONDS}
    with DaskTaskRunner(**where, client_kwargs=options) as dask, ExitStack() as cleanup:
        try:
            client = dask.client
        except (OSError, ValueError) as error:
            raise NextbarError(
                f"No Dask scheduler answers at {runner}. Start one with `dask scheduler`, or pass --runner dask."
            ) from error
        _require_ready_workers(client, runner)
        try:
            yield Cluster(dask, cleanup)
        finally:
            with suppress(Exception):
                client.run(_clear_cache)


def _require_ready_workers(client: distributed.Client, runner: str) -> None:
    try:
        client.wait_for_workers(1, timeout=CONNECT_SECONDS)
    except TimeoutError:
        raise NextbarError(f"The Dask scheduler at {runner} has no workers. Start some with `dask worker`.") from None

    # A nested function is pickled by value, so it runs even on a worker that cannot import nextbar.
    def problem(expected: str, api: str) -> str | None:
        try:
            import httpx
            import prefect_dask  # noqa: F401

            from nextbar.models.cache import code_version
        except ImportError as error:
            return f"cannot import {error.name}. Install nextbar there, with its `dask` extra"
        if code_version() != expected:
            return "has other versions of nextbar, scikit-learn, NumPy, SciPy or pandas. Install the same ones as here"
        try:
            httpx.get(f"{api}/health", timeout=10)
        except httpx.TransportError:
            return f"cannot reach Prefect at {api}. Set PREFECT_API_URL to a server that the workers can reach"
        return None

    for worker, found in client.run(problem, code_version(), str(get_current_settings().api.url)).items():
        if found:
            raise NextbarError(f"The Dask worker {worker} {found}.")
