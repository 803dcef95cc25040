"""One Prefect task per model and fold, on threads or on Dask."""

from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager
from dataclasses import dataclass
from functools import cache
from typing import TYPE_CHECKING, Any

from joblib import cpu_count
from prefect.futures import PrefectFuture
from prefect.task_runners import TaskRunner, ThreadPoolTaskRunner

from nextbar.data.files.batches import Mapper
from nextbar.errors import InputError
from nextbar.features.matrix import Spread, in_threads
from nextbar.models.fitting import Fit
from nextbar.models.fold_data import FoldData, OneFold
from nextbar.models.folds import Fold
from nextbar.output.progress import warn
from nextbar.storage.blobs import Blob
from nextbar.tasks import step
from nextbar.train.fit import Executor, Job, fitting_in_this_process

if TYPE_CHECKING:
    from nextbar.tasks.dask import Cluster

Fetch = Callable[[], FoldData | OneFold]


@dataclass(frozen=True)
class Workers:
    """How a run fits models, computes features and reads files."""

    executor: Executor
    spread: Spread = in_threads
    mapper: Mapper | None = None


class _Threads(ThreadPoolTaskRunner[Any]):
    def __exit__(self, exc_type: Any, exc_value: Any, traceback: Any) -> None:
        if exc_type and not issubclass(exc_type, Exception) and self._executor:
            # On Ctrl-C, do not wait for running fits, as Prefect would: a thread cannot be stopped.
            self._executor.shutdown(wait=False, cancel_futures=True)
            self._executor = None
        super().__exit__(exc_type, exc_value, traceback)


@contextmanager
def workers_for(runner: str, transfers: Blob, *, or_threads: bool = False) -> Iterator[Workers]:
    """`runner` is `threads`, `dask` or a scheduler's address. With `or_threads`, a cluster that is gone is no error."""
    with fitting_in_this_process(), ExitStack() as stack:
        if runner != "threads":
            try:
                from nextbar.tasks.dask import NoCluster, dask_workers
            except ModuleNotFoundError as error:
                remedy = "In nextbar's clone: pip install '.[dask]'"
                raise InputError(f"The Dask runner needs {error.name}. {remedy}") from None
            try:
                cluster = stack.enter_context(dask_workers(runner, transfers))
            except NoCluster as error:
                if not or_threads:
                    raise
                warn(f"{error} This run fits on threads instead.")
            else:
                yield Workers(_on_dask(cluster), cluster.spread, cluster.map)
                return
        yield Workers(_on_threads(stack.enter_context(_Threads(max_workers=cpu_count()))))


@step
def fit(fetch: Fetch, job: Job) -> Fit:
    # Both arguments are functions, because Prefect and Dask would each take a dataclass apart and rebuild it.
    return job(fetch())


def _submit(runner: TaskRunner[Any], title: str, fetch: Fetch, job: Job) -> Any:
    named = fit.with_options(task_run_name=title.replace("{", "{{").replace("}", "}}"))
    return runner.submit(named, {"fetch": fetch, "job": job})


def _result(future: PrefectFuture[Fit]) -> Fit:
    if isinstance(outcome := future.result(raise_on_failure=False), BaseException):
        raise outcome
    return outcome


def _on_threads(threads: _Threads) -> Executor:
    def submit(title: str, data: FoldData, fold: Fold, job: Job) -> Callable[[], Fit]:
        future = _submit(threads, title, lambda: data, job)
        return lambda: _result(future)

    return submit


def _on_dask(cluster: "Cluster") -> Executor:
    shared = cache(lambda data, fold: cluster.share(data.only(fold)))

    def submit(title: str, data: FoldData, fold: Fold, job: Job) -> Callable[[], Fit]:
        with cluster.faults():
            future = _submit(cluster.runner, title, cluster.fetcher(name := shared(data, fold)), job)
            cluster.used_by(name, future.wrapped_future)

        def wait() -> Fit:
            with cluster.faults():
                cluster.wait_for(future.wrapped_future)
                return _result(future)

        return wait

    return submit
