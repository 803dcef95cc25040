"""One study's experiment in MLflow. Every call names its run, since MLflow's active run is not thread-safe."""

import json
import posixpath
import re
import textwrap
import time
from collections.abc import Iterable, Iterator, Mapping, Sequence
from contextlib import contextmanager, suppress
from pathlib import Path
from tempfile import TemporaryDirectory
from urllib.parse import quote

import numpy as np
from mlflow import MlflowClient
from mlflow.entities import Dataset, DatasetInput, Metric, Param, Run, RunTag, ViewType

from nextbar.errors import InputError, NextbarError, some
from nextbar.output.credentials import masked
from nextbar.output.progress import warn
from nextbar.study.ports import HOST, default_port
from nextbar.study.workspace import Workspace, current_user, slug
from nextbar.tracking.server import OWNER, own_experiment, tracking_uri

_LONGEST_NAME = 120


class MissingArtifact(NextbarError):
    pass


def _default_ui() -> str:
    """The address that the UI would have if `nextbar up` were started now."""
    return f"http://{HOST}:{default_port('mlflow')}"


def _page_at(ui: str, path: str, query: str = "") -> str:
    # The address is shown to everyone who can see a Prefect run, and a browser will ask for a password itself.
    base = re.sub(r"://[^/]*@", "://", ui).rstrip("/")
    # Without the workflow type, the UI opens its GenAI view, which shows no runs.
    return f"{base}/#/{path}?{query}workflowType=machine_learning"


def _as_list(ids: Sequence[str]) -> str:
    return quote(json.dumps(ids).replace(" ", ""), safe=",")


def runs_link(workspace: Workspace, ui: str) -> str:
    """Where the UI lists the runs of all active studies. Its list of experiments would lead to the GenAI view."""
    ids = [Tracker(workspace, name, deleted_too=True).experiment_id for name in workspace.active_names()]
    if len(ids) > 1:
        return _page_at(ui, "compare-experiments/s", f"experiments={_as_list(ids)}&")
    return _page_at(ui, f"experiments/{ids[0]}/runs" if ids else "models")


class Tracker:
    """`name` is the study's, and `server_name` that of its experiment and its registered model."""

    def __init__(self, workspace: Workspace, name: str, *, deleted_too: bool = False) -> None:
        self.workspace, self.name, self.uri = workspace, slug(name), tracking_uri(workspace)
        self.client = MlflowClient(self.uri, self.uri)
        self.server_name, experiment = own_experiment(workspace, self.client, self.name)
        if experiment and experiment.lifecycle_stage != "active" and not deleted_too:
            raise InputError(
                f"The MLflow experiment {self.server_name} was deleted. Restore it with "
                f"`mlflow experiments restore -x {experiment.experiment_id}`, or choose another --name."
            )
        self.experiment_id: str = experiment.experiment_id if experiment else self._create_experiment()
        self._tags: dict[str, str] = dict(experiment.tags) if experiment else {}

    def _create_experiment(self) -> str:
        if self.server_name != self.name:
            warn(
                f"Another workspace has a study {self.name} in MLflow, so this one is called {self.server_name} there."
            )
        stamp = self.workspace.stamp
        # A server decides where its artifacts go. With a database alone, they go beside the workspace's other blobs.
        is_server = (stamp.get("tracking") or "").startswith(("http", "databricks"))
        location = None if is_server else f"{stamp.get('storage', self.workspace.root)}/artifacts/{self.name}"
        tags = {"nextbar.study": self.name, OWNER: self.workspace.id}
        tags["mlflow.experimentKind"] = "custom_model_development"
        return self.client.create_experiment(self.server_name, location, tags)

    def tag(self, name: str) -> str | None:
        """A tag of the study's experiment."""
        return self._tags.get(name)

    def set_tag(self, name: str, value: str) -> None:
        if self._tags.get(name) != value:
            self.client.set_experiment_tag(self.experiment_id, name, value)
            self._tags[name] = value

    def link(self, *run_ids: str) -> str:
        """Where the UI shows a run, several side by side or, given none, the list of the study's runs."""
        if len(run_ids) <= 1:
            return self._page("/".join(("experiments", self.experiment_id, "runs", *run_ids)))
        return self._page("compare-runs", f"runs={_as_list(run_ids)}&experiments={_as_list([self.experiment_id])}&")

    def file_link(self, run_id: str, name: str) -> str:
        """Where the UI shows one of a run's artifacts. A browser would not follow a link to a local file."""
        return self._page(f"experiments/{self.experiment_id}/runs/{run_id}/artifacts/{name}")

    def version_link(self, model: str, number: int) -> str:
        return self._page(f"models/{quote(model)}/versions/{number}")

    def _page(self, path: str, query: str = "") -> str:
        return _page_at(self._ui(), path, query)

    def _ui(self) -> str:
        return self.uri if self.uri.startswith("http") else self.workspace.servers().get("mlflow") or _default_ui()

    def rename(self, run_id: str, name: str) -> None:
        self.client.update_run(run_id, name=textwrap.shorten(name, _LONGEST_NAME, placeholder=" …"))

    @contextmanager
    def run(self, name: str, kind: str, tags: Mapping[str, str] | None = None) -> Iterator[str]:
        """A run that ends as FINISHED, FAILED or KILLED, whatever happens inside the block."""
        all_tags = {"nextbar.kind": kind, OWNER: self.workspace.id, "mlflow.user": current_user(), **(tags or {})}
        all_tags = {"mlflow.source.name": f"nextbar {kind}", "mlflow.source.type": "JOB"} | all_tags
        run_id = self.client.create_run(self.experiment_id, tags=all_tags, run_name=name).info.run_id
        try:
            yield run_id
        except BaseException as error:
            # MLflow itself may have failed. `close_abandoned_runs` then ends this run later.
            with suppress(Exception):
                self.client.set_terminated(run_id, "FAILED" if isinstance(error, Exception) else "KILLED")
                self.client.set_tag(run_id, "nextbar.error", masked(str(error))[:2000] or "Interrupted.")
            raise
        self.client.set_terminated(run_id, "FAILED" if "nextbar.error" in all_tags else "FINISHED")

    def close_abandoned_runs(self) -> None:
        """Mark the runs of killed processes as KILLED. Hold the study's lock, so that none of its runs is alive."""
        for run in self._search(f"tags.`{OWNER}` = '{self.workspace.id}' AND status = 'RUNNING'"):
            self.client.set_terminated(run.info.run_id, "KILLED")

    def finished_runs(self, kind: str, *, deleted_too: bool = False) -> list[Run]:
        """The runs of a `kind`, such as "train" or "model", newest first."""
        view = ViewType.ALL if deleted_too else ViewType.ACTIVE_ONLY
        return list(self._search(f"tags.`nextbar.kind` = '{kind}' AND status = 'FINISHED'", view))

    def all_runs(self) -> list[Run]:
        """Newest first, deleted ones too."""
        return list(self._search("", ViewType.ALL))

    def _search(self, condition: str, view: int = ViewType.ACTIVE_ONLY) -> Iterator[Run]:
        token = None
        while True:
            page = self.client.search_runs([self.experiment_id], condition, view, page_token=token)
            yield from page
            if not (token := page.token):
                return

    def log(
        self,
        run_id: str,
        *,
        params: Mapping[str, object] | None = None,
        metrics: Mapping[str, float | None] | None = None,
        steps: Iterable[tuple[str, int, float]] = (),
        tags: Mapping[str, object] | None = None,
    ) -> None:
        now = int(time.time() * 1000)
        points = [*((name, 0, value) for name, value in (metrics or {}).items()), *steps]
        self.client.log_batch(
            run_id,
            [
                Metric(name, float(value), now, step)
                for name, step, value in points
                if value is not None and np.isfinite(value)
            ],
            [Param(name, str(value)[:6000]) for name, value in (params or {}).items()],
            [RunTag(name, str(value)[:5000]) for name, value in (tags or {}).items()],
        )

    def log_dataset(self, run_id: str, name: str, data_hash: str, places: Sequence[str]) -> None:
        """MLflow's own digest reads only a table's first rows, so the snapshot's hash stands for it."""
        source = json.dumps({"uri": some(places)})
        self.client.log_inputs(run_id, [DatasetInput(Dataset(name[:400], data_hash, "local", source), [])])

    def log_files(self, run_id: str, files: Mapping[str, bytes]) -> None:
        with TemporaryDirectory() as scratch:
            for name, content in files.items():
                Path(scratch, name).write_bytes(content)
            self.client.log_artifacts(run_id, scratch)

    @contextmanager
    def downloaded(self, run_id: str, *names: str) -> Iterator[Path]:
        """A temporary folder that holds these artifacts of the run."""
        with TemporaryDirectory() as scratch:
            for name in names:
                if name not in {file.path for file in self.client.list_artifacts(run_id, posixpath.dirname(name))}:
                    self._require_reach(run_id)
                    raise MissingArtifact(
                        f"The MLflow run {run_id} has lost {name}. Restore it, or run the study again."
                    )
                self.client.download_artifacts(run_id, name, scratch)
            yield Path(scratch)

    def _require_reach(self, run_id: str) -> None:
        """Files on another machine's disk are not lost, and their model must not be replaced as damaged."""
        place = self.client.get_run(run_id).info.artifact_uri.removeprefix("file://")
        if place.startswith("/") and not Path(place).is_relative_to(self.workspace.root):
            experiment = Path(place).parents[1]
            if not experiment.exists():
                raise NextbarError(
                    f"MLflow keeps this study's files in {experiment}, which this machine lacks. Mount that folder "
                    "here, or share the workspace with `nextbar init` from the machine that has it."
                )
