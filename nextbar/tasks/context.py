"""What every flow does around its steps: take the study's lock, tidy up after a crash, and report failure."""

import logging
import os
import time
from collections.abc import Iterator, Mapping
from contextlib import contextmanager, suppress
from dataclasses import dataclass, field
from pathlib import Path
from uuid import UUID

from filelock import Timeout
from prefect.events import emit_event
from prefect.exceptions import MissingContextError
from prefect.logging import get_run_logger
from prefect.runtime import deployment, flow_run

from nextbar.data import spill
from nextbar.errors import InputError, NextbarError
from nextbar.output.credentials import masked
from nextbar.output.failures import explained
from nextbar.output.progress import logger, say
from nextbar.study.workspace import Workspace, slug, study_record
from nextbar.tasks import step
from nextbar.tasks.crashes import close_crashed_run
from nextbar.tracking.prune import FLOW_RUN, sweep
from nextbar.tracking.registry import Registry, Role, Version
from nextbar.tracking.store import Tracker


class _PrefectLogHandler(logging.Handler):
    """Copies the pipeline's progress into the log of the flow or task that is running."""

    def emit(self, record: logging.LogRecord) -> None:
        with suppress(MissingContextError):
            get_run_logger().log(record.levelno, masked(record.getMessage()))


def _is_unexpected(record: logging.LogRecord) -> bool:
    """Keeps an expected failure's traceback out of Prefect's logs. The run's final state gives its message."""
    error = record.exc_info[1] if record.exc_info else None
    return not isinstance(error, NextbarError) or bool(os.environ.get("NEXTBAR_DEBUG"))


logger.addHandler(_PrefectLogHandler(logging.INFO))
logger.setLevel(logger.level or logging.INFO)
logger.propagate = False
for _name in ("prefect.flow_runs", "prefect.task_runs", "prefect.engine"):
    logging.getLogger(_name).addFilter(_is_unexpected)


@dataclass(frozen=True, eq=False)
class StudyContext:
    """The workspace, MLflow tracker and folder of a study, for a flow that holds the study's lock."""

    workspace: Workspace
    tracker: Tracker
    folder: Path
    seconds: dict[str, float] = field(default_factory=dict)

    @contextmanager
    def stage(self, name: str) -> Iterator[None]:
        """Time a stage of the run, and release its memory afterwards."""
        started = time.perf_counter()
        yield
        spill.release()
        self.seconds[name] = time.perf_counter() - started

    @contextmanager
    def run(self, kind: str, tags: Mapping[str, str] | None = None) -> Iterator[tuple[str, Path]]:
        """Yield a new MLflow run's id and folder. Files are logged after InputError too, to show the failed checks."""
        marks = {"nextbar.flow_run": str(flow_run.id), **(tags or {})}
        with self.tracker.run(f"{kind} {time.strftime('%F %H:%M')}", kind, marks) as run_id:
            folder = self.folder / "runs" / run_id
            folder.mkdir(parents=True)
            try:
                yield run_id, folder
            except InputError:
                self.tracker.client.log_artifacts(run_id, str(folder))
                raise
            self.tracker.client.log_artifacts(run_id, str(folder))


def announce(event: str, study: str, message: str, **details: object) -> None:
    """Emit the Prefect event `nextbar.<event>`, for automations to act on."""
    resource = {"prefect.resource.id": f"nextbar.study.{slug(study)}", "prefect.resource.name": slug(study)}
    emit_event(f"nextbar.{event}", resource, payload={"message": masked(message), **details})


@contextmanager
def announcing_failure(name: str | None) -> Iterator[None]:
    try:
        with explained():
            yield
    except Exception as error:
        announce("run.failed", name or "unnamed", str(error))
        raise


@contextmanager
def study_context(workspace: Workspace, name: str) -> Iterator[StudyContext]:
    if deployment.id and workspace.is_archived(name):
        raise InputError(
            f"The study {name} is archived. Remove its deployments with `nextbar deploy`, or bring it back with "
            f"`nextbar archive --undo {slug(name)}`."
        )
    lock, marker = workspace.lock(name), study_record(name, FLOW_RUN)
    try:
        lock.acquire(timeout=0)
    except Timeout:
        say(f"Waiting for another run of {name} to finish")
        lock.acquire()
    try:
        # An id that was left there belongs to a run that was killed or interrupted.
        if (left := workspace.records.read(marker)) and left.decode() != flow_run.id:
            close_crashed_run(UUID(left.decode()), "Its process was killed.")
        with workspace.pruning_lock:
            workspace.records.write(marker, str(flow_run.id).encode())
        sweep(workspace)
        tracker = Tracker(workspace, name)
        tracker.close_abandoned_runs()
        with spill.spilling_to(workspace.cache):
            yield StudyContext(workspace, tracker, workspace.folder(name))
    except Exception:
        with suppress(NextbarError):  # The database may be what failed.
            workspace.records.delete(marker)
        raise
    else:
        workspace.records.delete(marker)
    finally:
        lock.release()


@step
def assign_role(registry: Registry, version: Version, role: Role, reason: str) -> None:
    registry.assign(version, role, reason)
    announce_role(registry, version, role, reason)


def role_sentence(version: Version, role: str, reason: str) -> str:
    outcome = "is not promoted" if role == "replay" else f"is the {role}"
    return f"{version.name} version {version.number} ({version.record.model}) {outcome}. {reason}"


def announce_role(registry: Registry, version: Version, role: Role, reason: str) -> None:
    message = role_sentence(version, role, reason)
    say(message)
    if role == "champion":
        announce("model.promoted", registry.tracker.name, message)
