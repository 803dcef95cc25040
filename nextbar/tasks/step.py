"""The decorator of every task."""

from collections.abc import Callable
from typing import ParamSpec, TypeVar

from prefect import Task, task
from prefect.cache_policies import NO_CACHE

_Arguments = ParamSpec("_Arguments")
_Result = TypeVar("_Result")


def step(function: Callable[_Arguments, _Result]) -> Task[_Arguments, _Result]:
    # Prefect's own cache would hash every frame that a task is given, and would store every result.
    return task(cache_policy=NO_CACHE, persist_result=False)(function)
