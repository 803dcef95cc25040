"""Copies a study's MLflow runs and models to another workspace. It can run again after an interruption.

Versions keep their numbers, which the ledger names. Runs get new ids, and whatever names one is rewritten.
"""

import re
from collections.abc import Callable
from pathlib import Path
from tempfile import TemporaryDirectory

from mlflow.entities import Param, Run, RunTag
from mlflow.entities.model_registry import RegisteredModel

from nextbar.output import progress
from nextbar.tracking.registry import MODEL_ARTIFACT, study_models
from nextbar.tracking.server import OWNER
from nextbar.tracking.store import Tracker

_COPIED_FROM = "nextbar.copied_from"
_NAMING_RUNS = ("summary.json", "inputs.json", "report.html")
Rewrite = Callable[[str], str]


def copy_study(old: Tracker, new: Tracker) -> dict[str, str]:
    """Returns the new id of each run. The next daily run makes the study's page and its live metrics anew."""
    runs = [run for run in reversed(old.all_runs()) if run.data.tags.get("nextbar.kind") != "live"]
    copies = {run.data.tags.get(_COPIED_FROM): run for run in new.all_runs()}
    for run in runs:
        if (info := run.info).run_id not in copies:
            tags = {_COPIED_FROM: info.run_id, "mlflow.user": info.user_id}
            copies[info.run_id] = new.client.create_run(new.experiment_id, info.start_time, tags, info.run_name)
    ids = {run.info.run_id: copies[run.info.run_id].info.run_id for run in runs}

    def rewrite(text: str) -> str:
        return re.sub("[0-9a-f]{32}", lambda found: ids.get(found[0], found[0]), text)

    for done, run in enumerate(runs, 1):
        if copies[run.info.run_id].info.status == "RUNNING":
            _copy_run(old, new, run, ids[run.info.run_id], rewrite)
        progress.count("Copied run", done, len(runs))
    for model in study_models(old).values():
        _copy_model(old, new, model, rewrite)
    return ids


def _copy_run(old: Tracker, new: Tracker, run: Run, run_id: str, rewrite: Rewrite) -> None:
    points = [point for name in run.data.metrics for point in old.client.get_metric_history(run.info.run_id, name)]
    params = [Param(name, rewrite(value)) for name, value in run.data.params.items()]
    tags = run.data.tags | {OWNER: new.workspace.id}
    new.client.log_batch(run_id, points, params, [RunTag(name, rewrite(value)) for name, value in tags.items()])
    if old.client.list_artifacts(run.info.run_id):
        with TemporaryDirectory() as scratch:
            folder = Path(old.client.download_artifacts(run.info.run_id, "", scratch))
            for file in (folder / name for name in _NAMING_RUNS if (folder / name).exists()):
                file.write_text(rewrite(file.read_text(encoding="utf-8")), encoding="utf-8")
            new.client.log_artifacts(run_id, str(folder))
    new.client.set_terminated(run_id, "KILLED" if run.info.status == "RUNNING" else run.info.status, run.info.end_time)
    if run.info.lifecycle_stage != "active":
        new.client.delete_run(run_id)


def _copy_model(old: Tracker, new: Tracker, model: RegisteredModel, rewrite: Rewrite) -> None:
    client, name = new.client, new.server_name + model.name.removeprefix(old.server_name)
    if not client.search_registered_models(f"name = '{name}'"):
        client.create_registered_model(name, model.tags, model.description)
    reached = max((int(one.version) for one in client.search_model_versions(f"name = '{name}'")), default=0)
    for version in sorted(old.client.search_model_versions(f"name = '{model.name}'"), key=lambda one: int(one.version)):
        run_id, tags = rewrite(str(version.run_id)), {key: rewrite(value) for key, value in version.tags.items()}
        source = f"{client.get_run(run_id).info.artifact_uri}/{MODEL_ARTIFACT}"
        while reached < int(version.version):
            made = client.create_model_version(name, source, run_id, tags, description=version.description)
            # MLflow does not give out a deleted version's number again, so this skips the numbers that are missing.
            if (reached := int(made.version)) < int(version.version):
                client.delete_model_version(name, made.version)
    for alias, number in old.client.get_registered_model(model.name).aliases.items():
        client.set_registered_model_alias(name, alias, str(number))
