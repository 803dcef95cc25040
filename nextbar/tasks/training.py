"""One training run, step by step. The train flow and a daily run's retrain both go through it."""

from concurrent.futures import ThreadPoolExecutor
from datetime import date

from nextbar.data.remarks import FailedGate
from nextbar.data.sources import read_market
from nextbar.errors import some
from nextbar.models.cache import FitCache
from nextbar.output import progress
from nextbar.research.experiment import changed_settings
from nextbar.research.seal import warn_if_unsealing, with_saved_seal
from nextbar.research.tries import open_record, record_try
from nextbar.study.parsing import validated
from nextbar.study.settings import Study
from nextbar.tasks import step
from nextbar.tasks.context import StudyContext, assign_role
from nextbar.tasks.executors import workers_for
from nextbar.tasks.pages import index_page, train_page
from nextbar.tracking.registry import Registry
from nextbar.train import promote, record
from nextbar.train.artifacts import Provenance, snapshot_data, trained_bars_record
from nextbar.train.fit import Executor, TrainingResult, fit_and_judge
from nextbar.train.plan import Plan
from nextbar.train.prepare import prepare, warn_of_remarks
from nextbar.train.record import Trained
from nextbar.train.retrain import Training, retrainings


def run_study(
    context: StudyContext, given: Study | None, start: date | None, end: date | None, runner: str | None
) -> Trained:
    """Run and save the `given` study, or else train the saved one again. `start` and `end` hold for this run alone."""
    space, tracker = context.workspace, context.tracker
    # Read under the lock: another run may have changed the study while we waited.
    saved = space.saved(tracker.name)
    if given:
        if "holdout" not in given.model_fields_set:
            given = with_saved_seal(space, given, is_whole=True)
        given = space.carrying_code(space.with_saved_symbols(given))
        _warn_of_other_source(saved, given)
        warn_if_unsealing(space, given, "A test on them counts as an opening. To keep the seal, press Ctrl-C.")
    study = given or space.study(tracker.name)
    if space.is_archived(study.title):
        progress.warn(
            f"The study {study.title} is archived, so it has no schedule. `nextbar archive --undo` ends that."
        )
    bounded = validated(Study, study.model_dump() | {key: day for key, day in (("start", start), ("end", end)) if day})
    trainings = [Training(Plan.from_study(bounded))] if given else retrainings(Registry(tracker, study), bounded)
    for training in trainings:
        trained = train_study(context, training, runner, save=given)
        train_page(tracker, trained)
    if bounded.start != study.start and saved and not changed_settings(saved, study):
        record.set_aside(tracker, trained.provenance.run_id, "one_off")
    index_page(space)
    return trained


def _warn_of_other_source(saved: Study | None, study: Study) -> None:
    if saved and {*saved.symbols, *saved.files} != {*study.symbols, *study.files}:
        progress.warn(
            f"The study {study.title} used {some(saved.symbols or saved.files or ['the demo'])}. This run replaces "
            "its source and may replace its champion. To keep both, press Ctrl-C and pass another --name."
        )


def train_study(
    context: StudyContext,
    training: Training,
    runner: str | None = None,
    save: Study | None = None,
    *,
    is_automatic: bool = False,
) -> Trained:
    """Compare the models, log them to MLflow, then register and promote. `save` replaces the saved study.

    With no `runner`, that of the study to save is used, or else that of the saved study.
    """
    tracker, stage, plan = context.tracker, context.stage, training.plan
    registry = Registry(tracker, plan.study)
    workspace, wanted = context.workspace, runner or (save or context.workspace.study(tracker.name)).runner
    with workers_for(wanted, workspace.blobs / "transfers", or_threads=not runner) as workers:
        spread, executor = workers.spread, workers.executor
        with stage("load"):
            # No task retries: the Yahoo source retries each symbol itself, and a bad file stays bad.
            data = training.data or step(read_market)(
                plan.study, plan.extra, cache=workspace.cache, mapper=workers.mapper
            )
            read = step(snapshot_data)(tracker, data)
        with context.run("train") as (run_id, folder):
            record.log_settings(tracker, run_id, plan.study, read.bars)
            with stage("prepare"):
                try:
                    # A doubt that the first run did not meet is stated in the verdict, and stops no scheduled run.
                    docs = folder / "data_docs"
                    ready = step(prepare)(data, plan, docs=docs, spread=spread, refuse_doubt=not is_automatic)
                except FailedGate as refusal:
                    progress.warn_of_each(refusal.remarks.excluded)
                    raise
                warn_of_remarks(ready.remarks)
                screened = step(snapshot_data)(tracker, ready.data, read)
            with stage("fit"):
                result = fit_and_judge(
                    ready, executor, cache=FitCache(context.workspace.cache / "fits", ready.folds), explain=True
                )
                progress.warn_of_each(result.warnings)
                result = step(record_try)(
                    open_record(workspace),
                    result,
                    run_id,
                    "run",
                    is_automatic=is_automatic,
                    is_experiment=training.is_experiment,
                )
            provenance = Provenance(run_id=run_id, read=read, screened=screened)
            trained = _log_and_register(context, registry, executor, training, result, provenance)
            tracker.log(run_id, metrics={f"seconds_{name}": seconds for name, seconds in context.seconds.items()})

    # These come last, so that a run that fails leaves the study and its champion as they were.
    if save:
        workspace.save(save)
    for version, decision in trained.registered:
        assign_role(registry, version, decision.role, decision.reason)
    if training.refit_of or training.is_experiment:
        record.set_aside(tracker, run_id, "replay" if training.refit_of else "experiment")
    else:
        registry.mark_in_use()
        if plan.study.timeline.is_intraday:
            workspace.records.write(trained_bars_record(plan.study), read.bars.encode())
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
        decisions = []
        if not training.is_experiment:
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
