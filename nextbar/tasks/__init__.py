"""Internal: runs the pipeline's plain functions as Prefect tasks, for the flows in `nextbar.flows`.

`context` is what every flow does around its steps, `training` lists the steps of a training run, `executors` and
`dask` run the fits in parallel, `crashes` closes killed runs, and `pages` writes each run's page in the Prefect UI.
"""

from collections.abc import Callable
from typing import ParamSpec, TypeVar

from prefect import Task, task
from prefect.cache_policies import NO_CACHE

_Arguments = ParamSpec("_Arguments")
_Result = TypeVar("_Result")


def step(function: Callable[_Arguments, _Result]) -> Task[_Arguments, _Result]:
    """Wrap a function as a task."""
    # Prefect's own cache would hash every frame that a task is given, and would store every result.
    return task(cache_policy=NO_CACHE, persist_result=False)(function)
