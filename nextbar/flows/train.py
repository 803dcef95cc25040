"""The train flow: from bars to compared models, a verdict and a registered model."""

from dataclasses import asdict
from datetime import date
from typing import Any

from prefect import flow

from nextbar.data.loaded import Loaded
from nextbar.errors import some
from nextbar.models.cache import FitCache
from nextbar.output.failures import without_password
from nextbar.output.progress import say, warn
from nextbar.output.records import records
from nextbar.pipeline.prepare import check_settings
from nextbar.study.settings import Study, validated
from nextbar.study.workspace import Workspace
from nextbar.tasks.artifacts import publish_summary
from nextbar.tasks.data import build_and_audit_dataset, check_bars, load_bars, snapshot
from nextbar.tasks.fitting import Fitter, judge, workers_for
from nextbar.tasks.promotion import assign_role, decide_roles, register
from nextbar.tasks.recording import PREDICTIONS, REPORT, log_models, log_settings, write_report
from nextbar.tasks.session import Session, announcing_failure, study_session
from nextbar.tracking.registry import Registry


@flow(name="nextbar-train", persist_result=False)
def train(
    name: str | None = None,
    workspace: str | None = None,
    start: date | None = None,
    end: date | None = None,
    runner: str = "threads",
    settings: dict[str, Any] | None = None,
) -> dict[str, Any]:
    """Compare a study's models by purged walk-forward, judge the best against luck, and register it.

    Args:
        name: The saved study to train again. It may be left out if the workspace has one.
        workspace: The workspace's absolute path.
        start: The first bar of this run alone.
        end: The last bar of this run alone.
        runner: "threads", "dask" for a local cluster, or a Dask scheduler's address.
        settings: A whole study, as in a study file, to run and save in place of the saved one.
    """
    with announcing_failure(name):
        space = Workspace.open(workspace, create=settings is not None)
        study = space.study(name) if settings is None else validated(Study, settings | ({"name": name} if name else {}))
        bounds = {key: day for key, day in (("start", start), ("end", end)) if day}
        bounded = validated(Study, study.model_dump() | bounds)
        with study_session(space, study.title) as session:
            if settings is None:
                return train_study(session, with_champion_kind(session, bounded), runner=runner)
            _warn_of_other_source(space, study)
            return train_study(session, bounded, runner=runner, save=study)


def _warn_of_other_source(space: Workspace, study: Study) -> None:
    if (space.folder(study.title) / "study.yaml").exists():
        saved = space.study(study.title)
        if {*saved.symbols, *saved.files} != {*study.symbols, *study.files}:
            warn(
                f"The study {study.title} used {some(saved.symbols or saved.files or ['the demo'])}. This run replaces "
                "its source and may replace its champion. To keep both, press Ctrl-C and pass another --name."
            )


def with_champion_kind(session: Session, study: Study) -> Study:
    """A retrain includes the champion's kind, which would otherwise never be refitted."""
    champion = Registry(session.tracker, study).holder()
    if champion is None or champion.tags["model_setting"] in study.models:
        return study
    return study.model_copy(update={"models": (*study.models, champion.tags["model_setting"])})


def train_study(
    session: Session, study: Study, *, runner: str = "threads", loaded: Loaded | None = None, save: Study | None = None
) -> dict[str, Any]:
    space, tracker, stage = session.workspace, session.tracker, session.stage
    candidates = {candidate.name: candidate for candidate in check_settings(study)}
    registry = Registry(tracker, study)
    with workers_for(runner) as workers:
        with stage("load"):
            loaded = loaded or load_bars(study, space)
            data_hash = snapshot(loaded.bars, space)
        with session.run("train") as (run_id, folder):
            log_settings(tracker, run_id, study, data_hash)
            with stage("check"):
                checked = check_bars(loaded, study, folder / "data_docs")
                provenance = {
                    "study_run": run_id,
                    "data_hash": data_hash,
                    "screened_hash": snapshot(checked.bars, space),
                }
                tracker.log(run_id, tags={"nextbar.screened_hash": provenance["screened_hash"]})
            with stage("features"):
                data, checked = build_and_audit_dataset(checked, study, folder / "data_docs")
            with stage("fit"):
                fitter = Fitter(workers, data, FitCache(space.cache / "fits", data))
                outcomes = fitter.walk_forward(list(candidates.values()))
            with stage("verdict"):
                comparison = judge(data, outcomes, list(candidates))
                decisions = decide_roles(registry, comparison, data)
            with stage("log"):
                # The refits run while the figures are drawn.
                chosen = [candidates[decision.kind] for decision in decisions]
                refits = [(model, fitter.start(model, study.folds + 1)) for model in chosen]
                say("Drawing figures and logging to MLflow")
                children = log_models(tracker, run_id, comparison, study, list(candidates.values()))
                write_report(tracker, run_id, folder, comparison, data, checked, data_hash)
            with stage("register"):
                versions = [
                    register(registry, children[model.name], model, finish(), data, comparison, provenance)
                    for model, finish in refits
                ]
            tracker.log(run_id, metrics={f"seconds_{name}": seconds for name, seconds in session.seconds.items()})

    # Last, so that a run which fails earlier leaves the study and its champion as they were.
    if save:
        space.save(save)
    for version, decision in zip(versions, decisions, strict=True):
        assign_role(registry, version, decision.role, decision.reason)
    board = comparison.leaderboard
    publish_summary(f"{tracker.name}-train", [comparison.verdict.sentence], records(board[["name", "auc", "error"]]))
    return {
        "name": study.title,
        "run_id": run_id,
        "tracking_uri": without_password(tracker.uri),
        "link": tracker.link(*(children[name] for name in board["name"])),
        "model_uri": versions[0].uri,
        "promotion": {"role": decisions[0].role, "reason": decisions[0].reason},
        "report": str(folder / REPORT),
        "predictions": str(folder / PREDICTIONS),
        "data_hash": data_hash,
        "selected": comparison.selected,
        "verdict": asdict(comparison.verdict),
        "models": records(board),
        "excluded": [asdict(one) for one in checked.excluded],
        "notes": list(checked.notes),
        "fits": fitter.counts,
    }
