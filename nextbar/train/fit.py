"""Fits every model on every fold, wherever the executor runs them, and judges the result."""

from collections import Counter
from collections.abc import Callable, Iterator
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager
from dataclasses import dataclass, replace
from functools import cache, cached_property, partial

from joblib import cpu_count

from nextbar.data.simulated import on_simulated_prices
from nextbar.errors import InputError, NextbarError, unknown
from nextbar.models.cache import FitCache
from nextbar.models.captured_output import convergence_hook
from nextbar.models.fitting import (
    FailedFit,
    Fit,
    ModelError,
    blend,
    blend_folds,
    fit_as_job,
    fit_rule,
    in_running_order,
    thread_pools,
)
from nextbar.models.fold_data import FoldData, OneFold
from nextbar.models.folds import Fold
from nextbar.models.forecaster import Forecaster
from nextbar.models.model import Model
from nextbar.output import progress
from nextbar.train.factors import factor_analysis, with_attribution
from nextbar.train.leaderboard import judge_models
from nextbar.train.prepare import TrainingData
from nextbar.verdicts.comparison import Comparison
from nextbar.verdicts.factors import FactorAnalysis
from nextbar.verdicts.wording import with_caution

Job = Callable[[FoldData | OneFold], Fit]
# Starts a fold's job under a title, and returns a function that waits for its fit or raises its error.
Executor = Callable[[str, FoldData, Fold, Job], Callable[[], Fit]]


@contextmanager
def fitting_in_this_process() -> Iterator[None]:
    """BLAS's limit and the hook on warnings are per process, so they are set around all the fits, not within each."""
    with thread_pools().limit(limits=1, user_api="blas"), convergence_hook:
        yield


@contextmanager
def threads(count: int | None = None) -> Iterator[Executor]:
    """An executor that needs no Prefect: for notebooks and simulations."""
    with fitting_in_this_process(), ThreadPoolExecutor(count or cpu_count()) as pool:
        try:
            yield lambda title, data, fold, job: pool.submit(job, data).result
        finally:
            pool.shutdown(cancel_futures=True)


class Fitter:
    """Starts the fits that the cache does not hold, and caches each as it ends, so that a cut-short run resumes."""

    def __init__(self, ready: TrainingData, cache: FitCache | None, explain: bool) -> None:
        self._ready, self._cache, self._explain = ready, cache, explain
        self.counts = Counter(fitted=0, cached=0)

    def start(self, model: Model, fold: Fold, executor: Executor) -> Callable[[], Fit | FailedFit]:
        data = self._ready.inputs_of(model.name)[1]
        if model.rule:  # Too quick to be worth a task or a place in the cache.
            return partial(fit_rule, data, model.rule.sign, fold)
        if self._cache and (cached := self._cache.get(model, fold)):
            self.counts["cached"] += 1
            return lambda: cached
        self.counts["fitted"] += 1
        job = partial(fit_as_job, model=model, fold=fold, explain=self._explain)
        wait = executor(f"{model.name} {fold.title}", data, fold, job)

        def finish() -> Fit | FailedFit:
            try:
                fit = wait()
            except ModelError as error:
                return FailedFit(str(error))
            if self._cache:
                self._cache.put(model, fold, fit)
            return fit

        return finish


@dataclass(frozen=True, eq=False)
class TrainingResult:
    ready: TrainingData
    comparison: Comparison
    fitter: Fitter

    def start_refit(self, name: str, executor: Executor) -> Callable[[], tuple[Forecaster, Fit]]:
        """Begin fitting a model on all the data. Returns a function that waits for its forecaster."""
        ready, fits = self.ready, self.comparison.fits
        if name not in fits:
            raise InputError(unknown("fitted model", name, fits))
        model = ready.plan.model(name)
        parts = [one for one in ready.plan.models if one.name in fits and one.is_blended]
        started = {
            one.name: self.fitter.start(one, ready.folds.folds.refit, executor)
            for one in (parts if model.is_ensemble else [model])
        }

        def finish(part: str) -> Fit:
            if isinstance(refit := started[part](), FailedFit):
                raise NextbarError(f"{part} failed on all the data ({refit.reason}). Correct it, or leave it out.")
            return refit

        @cache
        def wait() -> tuple[Forecaster, Fit]:
            refit = blend({part: finish(part) for part in started}) if model.is_ensemble else finish(name)
            features, data = ready.inputs_of(name)
            made = Forecaster.of(name, [*fits[name], refit], data, features, ready.data, ready.plan.sources)
            return made, refit

        return wait

    def forecaster(self, name: str | None = None) -> Forecaster:
        """A model, by default the selected one, refitted on all the data."""
        with threads(1) as executor:
            return self.start_refit(name or self.comparison.selected, executor)()[0]

    @cached_property
    def factors(self) -> FactorAnalysis | None:
        return factor_analysis(self.ready, self.comparison)

    @property
    def warnings(self) -> list[str]:
        """Of the models that failed or did not converge."""
        failed = self.comparison.leaderboard.dropna(subset="error")
        told = [f"{name} failed: {error}" for name, error in zip(failed["name"], failed["error"], strict=True)]
        for name, fits in self.comparison.fits.items():
            if unconverged := [fit.unconverged[0] for fit in fits if fit.unconverged]:
                told.append(
                    f"{name} did not converge in {len(unconverged)} of {len(fits)} fits ({unconverged[0]}). "
                    "Raise its max_iter in `params`."
                )
        return told


def fit_and_judge(
    ready: TrainingData, executor: Executor | None = None, *, cache: FitCache | None = None, explain: bool = False
) -> TrainingResult:
    """Fit the plan's models by purged walk-forward, and judge the best against luck. `explain` adds importance."""
    if executor is None:
        with threads() as pool:
            return fit_and_judge(ready, pool, cache=cache, explain=explain)
    models, data = ready.plan.models, ready.folds
    fitter = Fitter(ready, cache, explain)
    jobs = in_running_order(models, data.folds)
    started = {(model.name, fold.number): fitter.start(model, fold, executor) for model, fold in jobs}
    cached = f" ({fitter.counts['cached']} of {len(jobs)} fits are cached)" if fitter.counts["cached"] else ""
    progress.say(f"Fitting {', '.join(model.name for model in models)} on {len(data.folds.tested)} folds{cached}")
    outcomes = {}
    for done, (job, finish) in enumerate(started.items(), 1):
        outcomes[job] = finish()
        progress.count("Fitted", done, len(jobs))
    fitted = {
        model.name: [outcomes[model.name, fold.number] for fold in data.folds.scored]
        for model in models
        if not model.is_ensemble
    }
    members = {model.name: fitted[model.name] for model in models if model.is_blended}
    by_model = {model.name: blend_folds(members) if model.is_ensemble else fitted[model.name] for model in models}
    comparison = with_attribution(ready, judge_models(ready, by_model))
    sentence = with_caution(comparison.verdict.sentence, *ready.remarks.assumptions)
    verdict = replace(
        comparison.verdict, sentence=on_simulated_prices(sentence) if ready.data.is_simulated else sentence
    )
    return TrainingResult(ready, replace(comparison, verdict=verdict), fitter)
