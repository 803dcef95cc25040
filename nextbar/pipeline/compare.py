"""Runs the fits in this process, with no Prefect: for `evaluate` and for simulations."""

from collections.abc import Iterator
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager

from joblib import cpu_count

from nextbar.models.candidates import Candidate
from nextbar.models.fitting import FailedFit, Fit, fit_fold, in_running_order, thread_pools
from nextbar.models.preparation import FoldData
from nextbar.verdicts.comparison import Comparison, compare


@contextmanager
def one_blas_thread() -> Iterator[None]:
    """BLAS's limit is per process, so it is set around all the fits, not within each."""
    with thread_pools().limit(limits=1, user_api="blas"):
        yield


def compare_locally(
    data: FoldData, candidates: list[Candidate], *, explain: bool = False, threads: int | None = None
) -> Comparison:
    def attempt(job: tuple[Candidate, int]) -> Fit | FailedFit:
        try:
            return fit_fold(data, *job, explain=explain)
        except Exception as error:
            return FailedFit.of(error)

    jobs = in_running_order(candidates, data.folds)
    with one_blas_thread(), ThreadPoolExecutor(threads or cpu_count()) as pool:
        outcomes = dict(zip([(one.name, number) for one, number in jobs], pool.map(attempt, jobs), strict=True))
        return compare(data, outcomes, [candidate.name for candidate in candidates])
