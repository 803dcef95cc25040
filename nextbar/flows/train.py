"""The train flow: from market data to compared models, a verdict and a registered model."""

from datetime import date
from typing import Any

from prefect import flow

from nextbar.errors import some
from nextbar.output.progress import warn
from nextbar.research.seal import warn_if_unsealing, with_saved_seal
from nextbar.study.settings import Study, validated
from nextbar.study.workspace import Workspace
from nextbar.tasks.context import announcing_failure, study_context
from nextbar.tasks.pages import train_page
from nextbar.tasks.training import train_study
from nextbar.tracking.registry import Registry
from nextbar.train.plan import Plan
from nextbar.train.retrain import Training, retrainings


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
        name: The saved study to train again. Not needed if the workspace has only one study.
        workspace: The workspace's absolute path.
        start: Ignore bars before this date, in this run only.
        end: Ignore bars after this date, in this run only.
        runner: "threads", "dask" for a local cluster, or a Dask scheduler's address.
        settings: A whole study, as in a study file, to run and save in place of the saved one.
    """
    with announcing_failure(name):
        space = Workspace.open(workspace, create=settings is not None)
        given = None if settings is None else validated(Study, settings | ({"name": name} if name else {}))
        with study_context(space, (given or space.study(name)).title) as context:
            # Read again: another run may have changed the study while we waited for the lock.
            if given and "holdout" not in given.model_fields_set:
                given = with_saved_seal(space, given, is_whole=True)
            given = given and space.with_saved_symbols(given)
            study = given or space.study(name)
            bounded = validated(
                Study, study.model_dump() | {key: day for key, day in (("start", start), ("end", end)) if day}
            )
            if given:
                _warn_of_other_source(space, given)
                warn_if_unsealing(space, given, "A test on them counts as an opening. To keep the seal, press Ctrl-C.")
            trainings = (
                [Training(Plan.from_study(bounded))]
                if given
                else retrainings(Registry(context.tracker, study), bounded)
            )
            for training in trainings:
                trained = train_study(context, training, runner, save=given)
                train_page(context.tracker, trained)
            return trained.as_json(context.tracker)


def _warn_of_other_source(space: Workspace, study: Study) -> None:
    if (space.folder(study.title) / "study.yaml").exists():
        saved = space.study(study.title)
        if {*saved.symbols, *saved.files} != {*study.symbols, *study.files}:
            warn(
                f"The study {study.title} used {some(saved.symbols or saved.files or ['the demo'])}. This run replaces "
                "its source and may replace its champion. To keep both, press Ctrl-C and pass another --name."
            )
