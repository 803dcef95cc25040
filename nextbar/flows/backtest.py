"""The backtest flow: trade a run's stored out-of-sample predictions."""

from typing import Any

from prefect import flow

from nextbar.features.labels import choose_label
from nextbar.features.styles import styles_of
from nextbar.output.progress import warn
from nextbar.research.backtest import as_json, judge_trials, load_run, write_backtest
from nextbar.research.sweep import plan_trials, trade, trading_settings
from nextbar.research.tries import study_of_run
from nextbar.study.sweeps import as_list, with_trading_parameters
from nextbar.study.workspace import Workspace
from nextbar.tasks import step
from nextbar.tasks.context import announcing_failure, study_context
from nextbar.tasks.pages import backtest_page


# BacktestSettings validates the parameters: it gives one clear message where Prefect would give a traceback.
@flow(name="nextbar-backtest", persist_result=False, validate_parameters=False)
@with_trading_parameters
def backtest(
    name: str | None = None,
    workspace: str | None = None,
    run: str | None = None,
    model: str | None = None,
    **settings: Any,
) -> dict[str, Any]:
    """Would a model have paid after costs? Nothing is retrained, and each new model or setting counts as a trial.

    A setting that is left empty comes from the study's `trading`, or else takes its default.

    Args:
        name: The study. Not needed if the workspace has only one study.
        workspace: The workspace's absolute path, or its URL with no password.
        run: The MLflow id of a train run. Default: the latest.
        model: The model to trade. Default: the run's selected one.
    """
    with announcing_failure(name):
        space = Workspace.open(workspace)
        study = space.study(name or study_of_run(space, run))
        models = as_list(settings.pop("sweep_models", None)) or as_list(model)
        tried = trading_settings(choose_label(study), settings)
        with study_context(space, study.title) as context:
            tracker = context.tracker
            stored = step(load_run)(tracker, study, run, models)
            trials = plan_trials(stored.predictions, tried)
            styles = styles_of(study, timeline=stored.data.timeline)
            result = step(trade)(stored.data, stored.predictions, trials, stored.summary.horizon, styles)
            traded = trials[result.best].model
            with context.run("backtest", {"nextbar.study_run": stored.summary.run_id}) as (run_id, folder):
                verdict = step(judge_trials)(tracker, run_id, stored, trials, result)
                step(write_backtest)(tracker, run_id, folder, stored, traded, result, verdict)

        for note in (*result.backtest.notes, *result.backtest.attribution.notes):
            warn(note)
        backtest_page(tracker, run_id, stored.summary, result, verdict)
        return {"name": study.title} | as_json(tracker, run_id, folder, stored, traded, result, verdict)
