"""Fits on a Dask cluster. Workers get the dataset over the wire, once each, and never read the client's disk."""

import logging
import uuid
from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager, suppress
from functools import partial

import distributed
from joblib import cpu_count
from prefect.settings import get_current_settings
from prefect_dask import DaskTaskRunner

from nextbar.errors import NextbarError
from nextbar.models.cache import code_version
from nextbar.models.fitting import thread_pools
from nextbar.models.preparation import FoldData

CONNECT_SECONDS = 5


class _Shared(distributed.WorkerPlugin):
    """The scheduler keeps a plugin, and gives it to workers that join or restart later."""

    def __init__(self, data: FoldData) -> None:
        self.data = data

    def setup(self, worker: distributed.Worker) -> None:
        thread_pools().limit(limits=1, user_api="blas")


def _fetch(name: str) -> FoldData:
    return distributed.get_worker().plugins[name].data  # type: ignore[attr-defined]


@contextmanager
def dask_workers(runner: str) -> Iterator[tuple[DaskTaskRunner, Callable[[FoldData], Callable[[], FoldData]]]]:
    """`runner` is `dask` for a local cluster, or a scheduler's address."""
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

        def withdraw(name: str) -> None:
            with suppress(Exception):  # The cluster may be what failed.
                client.unregister_worker_plugin(name)

        def share(data: FoldData) -> Callable[[], FoldData]:
            name = f"nextbar-{uuid.uuid4().hex}"
            client.register_plugin(_Shared(data), name=name)
            cleanup.callback(withdraw, name)
            return partial(_fetch, name)

        yield dask, share


def _require_ready_workers(client: distributed.Client, runner: str) -> None:
    try:
        client.wait_for_workers(1, timeout=CONNECT_SECONDS)
    except TimeoutError:
        raise NextbarError(f"The Dask scheduler at {runner} has no workers. Start some with `dask worker`.") from None

    # Nested, so that it travels by value to a worker that cannot import nextbar.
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
