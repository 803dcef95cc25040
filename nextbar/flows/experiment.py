"""The experiment flow: try changes to a saved study, and leave that study alone."""

from datetime import date
from pathlib import Path
from typing import Any

from prefect import flow

from nextbar.errors import InputError
from nextbar.output.failures import explained
from nextbar.research.compare import compare_runs
from nextbar.research.experiment import baseline_run, how_to_adopt, variant_of
from nextbar.research.tries import open_record
from nextbar.study.file import read_study
from nextbar.study.workspace import Workspace
from nextbar.tasks.context import study_context
from nextbar.tasks.pages import experiment_page
from nextbar.tasks.training import run_study, train_study
from nextbar.train.plan import Plan
from nextbar.train.retrain import Training


@flow(name="nextbar-experiment", persist_result=False)
def experiment(
    name: str | None = None,
    workspace: str | None = None,
    horizon: int | None = None,
    label: str | None = None,
    features: str | None = None,
    models: str | None = None,
    preset: str | None = None,
    interval: str | None = None,
    symbols: str | None = None,
    start: date | None = None,
    end: date | None = None,
    folds: int | None = None,
    window: int | None = None,
    tune: bool | None = None,
    weights: str | None = None,
    fill: str | None = None,
    adopt: bool = False,
    settings: dict[str, Any] | None = None,
    study_file: str | None = None,
    runner: str | None = None,
) -> dict[str, Any]:
    """Try a variant of the study, and test it against the study's latest run. It counts as a try.

    A field that is left empty keeps the study's setting.

    Args:
        name: The study. Not needed if the workspace has only one study.
        workspace: The workspace's absolute path, or its URL with no password.
        horizon: How many bars ahead to predict.
        label: What to predict, such as direction or beats_median.
        features: Feature groups or names, with commas between them.
        models: Models, with commas between them, such as logistic, random_forest.
        preset: A ready-made set of settings: selection.
        interval: The length of a bar, such as 1h, day or week.
        symbols: Yahoo symbols in place of the study's source, with commas between them.
        start: Ignore bars before this date.
        end: Ignore bars after this date.
        folds: The number of walk-forward folds.
        window: Train on only this many of the latest dates.
        tune: Whether to search each model's parameters.
        weights: How much a row counts: any of size, uniqueness and age, or none.
        fill: Where orders fill: auto, open, close or same_close.
        adopt: Save the variant as the study, and register its model. Its schedules then run the variant.
        settings: Changes to any other settings of a study file.
        study_file: The path of a study file that holds the whole variant.
        runner: "threads", "dask", or a Dask scheduler's address. Default: the study's.
    """
    others = ("name", "workspace", "adopt", "settings", "study_file", "runner")
    fields = {key: value for key, value in locals().items() if key not in (*others, "others")}
    changes = {key: value for key, value in fields.items() if value not in (None, "")}
    # Somebody is watching an experiment, so its failure is no event.
    with explained():
        if twice := changes.keys() & (settings or {}).keys():
            raise InputError(f"{min(twice)} is given in its own field and in `settings`. Keep one.")
        space = Workspace.open(workspace)
        with study_context(space, space.study(name).title) as context:
            saved = space.study(name)
            whole = read_study(Path(study_file)).model_dump() if study_file else {}
            variant = space.carrying_code(variant_of(saved, whole | (settings or {}) | changes))
            baseline = baseline_run(open_record(space), saved)
            if adopt:
                trained = run_study(context, variant, None, None, runner)
                adopting = f"The variant is now the study {saved.title}."
            else:
                trained = train_study(context, Training(Plan.from_study(variant), is_experiment=True), runner)
                adopting = how_to_adopt(saved, variant)
            pairing = compare_runs(open_record(space), trained.provenance.run_id, baseline.run_id)
            experiment_page(context.tracker, trained, pairing, adopting)
            return trained.as_json(context.tracker) | {"comparison": pairing.as_json(), "adopt": adopting}
