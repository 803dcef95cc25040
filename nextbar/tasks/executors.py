"""One Prefect task per model and fold, on threads or on Dask."""

from collections.abc import Callable, Iterator
from contextlib import contextmanager
from functools import cache
from typing import Any

from joblib import cpu_count
from prefect.task_runners import TaskRunner, ThreadPoolTaskRunner

from nextbar.errors import InputError
from nextbar.features.matrix import Spread, in_threads
from nextbar.models.fitting import Fit
from nextbar.models.fold_data import FoldData, OneFold
from nextbar.models.folds import Fold
from nextbar.tasks import step
from nextbar.train.fit import Executor, Job, fitting_in_this_process

Fetch = Callable[[], FoldData | OneFold]


class _Threads(ThreadPoolTaskRunner[Any]):
    def __exit__(self, exc_type: Any, exc_value: Any, traceback: Any) -> None:
        if exc_type and not issubclass(exc_type, Exception) and self._executor:
            # On Ctrl-C, do not wait for running fits, as Prefect would: a thread cannot be stopped.
            self._executor.shutdown(wait=False, cancel_futures=True)
            self._executor = None
        super().__exit__(exc_type, exc_value, traceback)


@contextmanager
def workers_for(runner: str) -> Iterator[tuple[Spread, Executor]]:
    """Yield how to compute features and how to run fits. `runner` is `threads`, `dask` or a scheduler's address."""
    with fitting_in_this_process():
        if runner == "threads":
            with _Threads(max_workers=cpu_count()) as threads:
                yield in_threads, _as_tasks(threads, lambda data, fold: lambda: data)
            return
        try:
            from nextbar.tasks.dask import dask_workers
        except ModuleNotFoundError as error:
            raise InputError(f"The Dask runner needs {error.name}. In nextbar's clone: pip install '.[dask]'") from None
        with dask_workers(runner) as cluster:
            yield cluster.spread, _as_tasks(cluster.runner, cache(lambda data, fold: cluster.share(data.only(fold))))


@step
def fit(fetch: Fetch, job: Job) -> Fit:
    # Both arguments are functions, because Prefect and Dask would each take a dataclass apart and rebuild it.
    return job(fetch())


def _as_tasks(runner: TaskRunner[Any], share: Callable[[FoldData, Fold], Fetch]) -> Executor:
    """Run each fit as a task. `share` sends a fold's data to the workers, and returns a function that fetches it."""

    def submit(title: str, data: FoldData, fold: Fold, job: Job) -> Callable[[], Fit]:
        named = fit.with_options(task_run_name=title.replace("{", "{{").replace("}", "}}"))
        future = runner.submit(named, {"fetch": share(data, fold), "job": job})

        def wait() -> Fit:
            if isinstance(outcome := future.result(raise_on_failure=False), BaseException):
                raise outcome
            return outcome

        return wait

    return submit
