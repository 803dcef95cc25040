"""One training run, step by step. The train flow and a daily run's retrain both go through it."""

from concurrent.futures import ThreadPoolExecutor

from nextbar.data.remarks import FailedGate
from nextbar.data.sources import read_market
from nextbar.models.cache import FitCache
from nextbar.output import progress
from nextbar.research.tries import open_record, record_try
from nextbar.study.settings import Study
from nextbar.tasks import step
from nextbar.tasks.context import StudyContext, assign_role
from nextbar.tasks.executors import workers_for
from nextbar.tracking.registry import Registry
from nextbar.train import promote, record
from nextbar.train.artifacts import Provenance, snapshot_data
from nextbar.train.fit import Executor, TrainingResult, compare
from nextbar.train.prepare import prepare, tell
from nextbar.train.record import Trained
from nextbar.train.retrain import Training


def train_study(
    context: StudyContext,
    training: Training,
    runner: str = "threads",
    save: Study | None = None,
    *,
    is_automatic: bool = False,
) -> Trained:
    """Compare the models, log them to MLflow, then register and promote. `save` replaces the saved study."""
    tracker, stage, plan = context.tracker, context.stage, training.plan
    registry = Registry(tracker, plan.study)
    with workers_for(runner) as (spread, executor):
        with stage("load"):
            # No task retries: the Yahoo source retries each symbol itself, and a bad file stays bad.
            data = training.data or step(read_market)(plan.study, plan.extra, cache=context.workspace.cache)
            read = step(snapshot_data)(tracker, data)
        with context.run("train") as (run_id, folder):
            record.log_settings(tracker, run_id, plan.study, read.bars)
            with stage("prepare"):
                try:
                    # A doubt that the first run did not meet is stated in the verdict, and stops no scheduled run.
                    options = {"docs": folder / "data_docs", "spread": spread, "refuse_doubt": not is_automatic}
                    ready = step(prepare)(data, plan, **options)
                except FailedGate as refusal:
                    progress.warn_of_each(refusal.remarks.excluded)
                    raise
                tell(ready.remarks)
                screened = step(snapshot_data)(tracker, ready.data)
            with stage("fit"):
                result = compare(
                    ready, executor, cache=FitCache(context.workspace.cache / "fits", ready.folds), explain=True
                )
                progress.warn_of_each(result.warnings)
                result = step(record_try)(
                    open_record(context.workspace), result, run_id, "run", is_automatic=is_automatic
                )
            provenance = Provenance(run_id=run_id, read=read, screened=screened)
            trained = _log_and_register(context, registry, executor, training, result, provenance)
            tracker.log(run_id, metrics={f"seconds_{name}": seconds for name, seconds in context.seconds.items()})

    # These come last, so that a run that fails leaves the study and its champion as they were.
    if save:
        context.workspace.save(save)
    for version, decision in trained.registered:
        assign_role(registry, version, decision.role, decision.reason)
    if training.refit_of:
        record.mark_replay(tracker, run_id)
    return trained


def _log_and_register(
    context: StudyContext,
    registry: Registry,
    executor: Executor,
    training: Training,
    result: TrainingResult,
    provenance: Provenance,
) -> Trained:
    tracker, folder = context.tracker, context.folder / "runs" / provenance.run_id
    with context.stage("log"):
        decisions = step(promote.decide_roles)(registry, result, training.refit_of, is_retrain=training.is_retrain)
        # The refits run, and the predictions are written, while the figures are drawn.
        refits = [result.start_refit(decision.model, executor) for decision in decisions]
        progress.say("Drawing figures and logging to MLflow")
        with ThreadPoolExecutor(1) as writer:
            written = writer.submit(record.write_predictions, folder, result.comparison, result.ready.data.timeline)
            children = step(record.log_models)(tracker, provenance.run_id, result)
            written.result()
        step(record.write_report)(tracker, folder, result, provenance)
    with context.stage("register"):
        registered = []
        for decision, wait in zip(decisions, refits, strict=True):
            (forecaster, refit), child = wait(), children[decision.model]
            tracker.log_files(child, record.tuning_tables([*result.comparison.fits[decision.model], refit]))
            version = step(promote.register)(registry, child, forecaster, decision, result, provenance)
            record.describe_version(registry, version, result)
            registered.append((version, decision))
    return Trained(result, provenance, folder, children, registered)
