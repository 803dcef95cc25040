"""Reading, features and fits on a Dask cluster. A worker holds the bars or one fold, and never the whole matrix.

Workers read those from the workspace's blobs if they can. Otherwise the scheduler passes them on, two at a time.
"""

from __future__ import annotations

import logging
import time
import uuid
from collections import deque
from collections.abc import Callable, Iterable, Iterator
from contextlib import contextmanager, suppress
from functools import partial
from threading import Lock
from typing import Any

import cloudpickle
import distributed
from joblib import cpu_count
from prefect.settings import get_current_settings
from prefect_dask import DaskTaskRunner

from nextbar.errors import NextbarError
from nextbar.features.matrix import Columns, Computed
from nextbar.models.cache import code_version
from nextbar.models.fitting import ModelError, thread_pools
from nextbar.output.progress import warn
from nextbar.storage.blobs import Blob, write_blob, writing

CONNECT_SECONDS, WITHOUT_WORKERS_SECONDS = 5, 120
_POLL_SECONDS = 2
_HELD_BY_SCHEDULER = 2

# Each worker caches the last dataset that it fetched, by name.
_cache: dict[str, Any] = {}
_fetching = Lock()


class NoCluster(NextbarError):
    """The scheduler does not answer, or has no workers."""


class Cluster:
    def __init__(self, runner: DaskTaskRunner, transfers: Blob | None) -> None:
        self.runner, self._transfers = runner, transfers
        self._users: dict[str, list[distributed.Future]] = {}  # by the name of each shared dataset, oldest first

    @contextmanager
    def faults(self) -> Iterator[None]:
        """Anything but a model's own error, or ours, is the cluster's fault. No model may win or lose by that."""
        try:
            yield
        except (NextbarError, ModelError):
            raise
        except Exception as error:
            cause = f"{type(error).__name__}: {' '.join(str(error).split()):.300}"
            raise NextbarError(
                f"The Dask cluster failed ({cause}). No model was registered. Check its workers' logs and memory, "
                "and run again: the fits that finished are reused."
            ) from error

    def share(self, dataset: object) -> str:
        """Put `dataset` where any worker finds it, even a late one. Returns its name, for `fetcher` and `used_by`."""
        name = f"nextbar-{uuid.uuid4().hex}"
        if self._transfers:
            with writing(self._transfers / name) as partial_file, partial_file.open("wb") as file:
                cloudpickle.dump(dataset, file)
        else:
            for older in list(self._users)[: 1 - _HELD_BY_SCHEDULER]:
                for future in self._users[older]:
                    self.wait_for(future)
                self.withdraw(older)
            self.runner.client.publish_dataset(cloudpickle.dumps(dataset), name=name)
        self._users[name] = []
        return name

    def fetcher(self, name: str) -> Callable[[], Any]:
        return partial(_fetch, name, self._transfers)

    def used_by(self, name: str, future: distributed.Future) -> None:
        self._users[name].append(future)

    def withdraw(self, *names: str) -> None:
        """By default, all that was shared."""
        for name in names or list(self._users):
            del self._users[name]
            with suppress(Exception):  # The cluster or the storage may be what failed.
                (self._transfers / name).unlink() if self._transfers else self.runner.client.unpublish_dataset(name)

    def wait_for(self, future: distributed.Future) -> None:
        empty_since = None
        while not future.done():
            with suppress(TimeoutError), self.runner.client.as_current():
                distributed.wait([future], timeout=_POLL_SECONDS)
            if future.done() or self.runner.client.nthreads():
                empty_since = None
            elif empty_since is None:
                warn(f"The Dask cluster has no worker left. Waiting {WITHOUT_WORKERS_SECONDS} seconds for one.")
                empty_since = time.monotonic()
            elif time.monotonic() - empty_since > WITHOUT_WORKERS_SECONDS:
                raise NextbarError(
                    "The Dask cluster has lost all its workers. No model was registered. Start some with "
                    "`dask worker`, and run again: the fits that finished are reused."
                )

    def map(self, function: Callable[[Any], Any], items: Iterable[Any]) -> Iterator[Any]:
        """The results in order. Only a few are under way at a time, so that they do not pile up on the workers."""
        client, started = self.runner.client, deque[distributed.Future]()

        def oldest() -> Any:
            self.wait_for(started[0])
            return started.popleft().result()

        with self.faults():
            ahead = 2 * sum(client.nthreads().values())
            for item in items:
                # Submit through Dask directly: Prefect's client would record a task run for each item.
                started.append(distributed.Client.submit(client, partial(function, item), pure=False))
                if len(started) > ahead:
                    yield oldest()
            while started:
                yield oldest()

    def spread(self, columns: Columns) -> Iterator[Computed]:
        with self.faults():
            name = self.share(columns)
        yield from self.map(partial(_column, self.fetcher(name)), range(len(columns.features)))


def _fetch(name: str, transfers: Blob | None) -> Any:
    with _fetching:
        if name not in _cache:
            _cache.clear()
            if transfers:
                with (transfers / name).open("rb") as file:
                    _cache[name] = cloudpickle.load(file)
            else:
                _cache[name] = cloudpickle.loads(distributed.get_client().get_dataset(name))
            thread_pools().limit(limits=1, user_api="blas")
        return _cache[name]


def _column(fetch: Callable[[], Columns], number: int) -> Computed:
    return fetch().compute(number)


def _clear_cache() -> None:
    _cache.clear()


@contextmanager
def dask_workers(runner: str, transfers: Blob) -> Iterator[Cluster]:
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
    with DaskTaskRunner(**where, client_kwargs=options) as dask:
        try:
            client = dask.client
        except (OSError, ValueError) as error:
            raise NoCluster(
                f"No Dask scheduler answers at {runner}. Start one with `dask scheduler`, or pass --runner dask."
            ) from error
        _require_ready_workers(client, runner)
        cluster = Cluster(dask, transfers if _workers_can_read(client, transfers) else None)
        try:
            yield cluster
        except BaseException:
            # Prefect would wait for tasks that no worker is left to run.
            with suppress(Exception):
                client.cancel([distributed.Future(key, client) for key in list(client.futures)], force=True)
            raise
        finally:
            cluster.withdraw()
            with suppress(Exception):
                client.run(_clear_cache)


def _workers_can_read(client: distributed.Client, transfers: Blob) -> bool:
    write_blob(probe := transfers / f"probe-{uuid.uuid4().hex}", b"")
    try:
        return all(found is True for found in client.run(_exists, cloudpickle.dumps(probe)).values())
    finally:
        probe.unlink()


def _exists(pickled_blob: bytes) -> bool:
    try:
        return bool(cloudpickle.loads(pickled_blob).exists())
    except Exception:  # The worker may lack the driver, the credentials or a route.
        return False


def _require_ready_workers(client: distributed.Client, runner: str) -> None:
    try:
        client.wait_for_workers(1, timeout=CONNECT_SECONDS)
    except TimeoutError:
        raise NoCluster(f"The Dask scheduler at {runner} has no workers. Start some with `dask worker`.") from None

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
