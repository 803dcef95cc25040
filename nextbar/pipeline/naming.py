"""Names and descriptions for MLflow, whose lists must make sense to someone who never saw the command."""

from collections.abc import Mapping

from nextbar.errors import some
from nextbar.output.markdown import paragraphs
from nextbar.pipeline.compare import Result
from nextbar.report.wording import label_outcome
from nextbar.tracking.registry import Registry, Version
from nextbar.tracking.store import Tracker

REPLAY = "replay: "
_NO_SETTINGS = {"data_hash", "code_version", "name", "end"}
_LONGEST_VALUE = 32


def train_name(params: Mapping[str, str], before: Mapping[str, str], last_date: str) -> str:
    """What is predicted and up to when, then the settings that differ from those of the run `before`, if any."""
    changed = [name for name in (*params, *before) if before and params.get(name) != before.get(name)]
    shown = {name: params.get(name, "none") for name in changed if name not in {*_NO_SETTINGS, "label", "horizon"}}
    parts = [f"{name}={value}" if len(value) <= _LONGEST_VALUE else f"other {name}" for name, value in shown.items()]
    return "; ".join([f"train {params['label'].rpartition(':')[2]}-{params['horizon']} to {last_date}", *parts])


def name_training(tracker: Tracker, run_id: str, result: Result) -> None:
    earlier = (run for run in tracker.finished_runs("train") if not run.info.run_name.startswith(REPLAY))
    before = next((run.data.params for run in earlier), {})
    last_date = f"{result.comparison.rows['date'].iloc[-1]:%F}"
    tracker.rename(run_id, train_name(tracker.client.get_run(run_id).data.params, before, last_date))


def mark_replay(tracker: Tracker, run_id: str) -> None:
    """For a run that nobody asked for by name, and that is therefore nobody's latest."""
    tracker.log(run_id, tags={"nextbar.replay": "true"})
    tracker.rename(run_id, REPLAY + tracker.client.get_run(run_id).info.run_name)


def describe_training(result: Result, model: str) -> list[str]:
    """What the model predicts, of which symbols and dates, and where it stands among the run's models."""
    keys, tested = result.ready.dataset.keys, result.comparison.rows["date"]
    label, symbols = result.ready.plan.label, sorted(keys["symbol"].unique())
    ranked = result.comparison.leaderboard.set_index("name")["statistic"].dropna()
    return [
        f"{model} gives the probability that {label_outcome(label)}. Symbols: {some(symbols, 10)}.",
        f"The data runs from {keys['date'].iloc[0]:%F} to {tested.iloc[-1]:%F}, and was tested out of sample from "
        f"{tested.iloc[0]:%F}.",
        f"Models are ranked by evidence, in standard errors above luck. {model} has {ranked[model]:.2f}, which is "
        f"place {ranked.index.get_loc(model) + 1} of {len(ranked)}.",
    ]


def describe_version(registry: Registry, version: Version, result: Result) -> None:
    text = paragraphs(*describe_training(result, version.record.model), version.record.verdict)
    base_rate = float(result.ready.dataset.keys["label"].mean())
    registry.describe(version, text, result.ready.plan.label.event, base_rate)
