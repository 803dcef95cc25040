"""One Prefect task per model and fold, on threads or on Dask."""

from collections.abc import Callable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from functools import partial
from typing import Any

from joblib import cpu_count
from prefect.task_runners import TaskRunner, ThreadPoolTaskRunner

from nextbar.errors import InputError
from nextbar.models.cache import FitCache
from nextbar.models.candidates import Candidate
from nextbar.models.fitting import FailedFit, Fit, fit_fold, in_running_order
from nextbar.models.preparation import FoldData
from nextbar.output import progress
from nextbar.pipeline.compare import one_blas_thread
from nextbar.tasks.step import step
from nextbar.verdicts.comparison import Comparison, Outcomes, compare

Fetch = Callable[[], FoldData]


@dataclass(frozen=True, eq=False)
class Workers:
    runner: TaskRunner[Any]
    share: Callable[[FoldData], Fetch]  # hands the data over once, and returns how a task gets at it


@contextmanager
def workers_for(runner: str) -> Iterator[Workers]:
    with one_blas_thread():
        if runner == "threads":
            with ThreadPoolTaskRunner[Any](max_workers=cpu_count()) as threads:
                yield Workers(threads, lambda data: lambda: data)
            return
        try:
            from nextbar.tasks.dask import dask_workers
        except ModuleNotFoundError as error:
            raise InputError(f"The Dask runner needs {error.name}. In nextbar's clone: pip install '.[dask]'") from None
        with dask_workers(runner) as (dask, share):
            yield Workers(dask, share)


@step
def fit(fetch: Fetch, job: Callable[[FoldData], Fit]) -> Fit:
    # Both are functions because Prefect and Dask would each take a dataclass apart and rebuild it.
    return job(fetch())


class Fitter:
    """Starts the fits that the cache does not hold, and caches each as it ends, so that a cut-short run resumes."""

    def __init__(self, workers: Workers, data: FoldData, cache: FitCache) -> None:
        self._workers, self._data, self._cache = workers, data, cache
        self._fetch: Fetch | None = None
        self.counts = {"fitted": 0, "cached": 0}

    def start(self, candidate: Candidate, number: int) -> Callable[[], Fit | FailedFit]:
        if cached := self._cache.get(candidate, number):
            self.counts["cached"] += 1
            return lambda: cached
        self.counts["fitted"] += 1
        self._fetch = self._fetch or self._workers.share(self._data)
        title = "refit" if self._data.folds[number].is_refit else f"fold {number}"
        named = fit.with_options(task_run_name=f"{candidate.name} {title}".replace("{", "{{").replace("}", "}}"))
        parameters = {"fetch": self._fetch, "job": partial(fit_fold, candidate=candidate, number=number, explain=True)}
        future = self._workers.runner.submit(named, parameters)

        def finish() -> Fit | FailedFit:
            outcome = future.result(raise_on_failure=False)
            if isinstance(outcome, BaseException):
                return FailedFit.of(outcome)
            self._cache.put(candidate, number, outcome)
            return outcome

        return finish

    def walk_forward(self, candidates: list[Candidate]) -> Outcomes:
        jobs = in_running_order(candidates, self._data.folds)
        started = {(candidate.name, number): self.start(candidate, number) for candidate, number in jobs}
        cached = f" ({self.counts['cached']} of {len(jobs)} fits are cached)" if self.counts["cached"] else ""
        progress.say(f"Fitting {', '.join(one.name for one in candidates)} on {self._data.study.folds} folds{cached}")
        outcomes = {}
        for done, (job, finish) in enumerate(started.items(), 1):
            outcomes[job] = finish()
            progress.count("Fitted", done, len(jobs))
        return outcomes


@step
def judge(data: FoldData, outcomes: Outcomes, names: list[str]) -> Comparison:
    comparison = compare(data, outcomes, names)
    for failed in comparison.leaderboard.dropna(subset="error").itertuples():
        progress.warn(f"{failed.name} failed: {failed.error}")
    return comparison
