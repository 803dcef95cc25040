"""`nextbar init`: makes a shared workspace, and can bring a folder's whole record into it."""

import os
import uuid
from contextlib import ExitStack
from pathlib import Path
from typing import Any

from mlflow import MlflowClient

from nextbar.errors import InputError
from nextbar.output.credentials import has_secret, is_url, with_password, without_password
from nextbar.output.progress import say, warn
from nextbar.research.tries import open_record
from nextbar.storage.blobs import open_storage, write_blob
from nextbar.storage.database import Database, DatabaseRecords
from nextbar.study.workspace import STAMP, Workspace, location_of, study_record, write_stamp
from nextbar.tracking.copying import copy_study
from nextbar.tracking.ledger import Ledger
from nextbar.tracking.server import OWN_DATABASE, outside_server
from nextbar.tracking.store import Tracker

_STORAGE_OWNER = "workspace-id"
_FOR_ARTIFACTS = ("s3://", "gs://", "file://")  # the URLs that both fsspec and MLflow can write to


def init_workspace(place: str | None, storage: str | None, tracking: str | None, source: str | None) -> dict[str, Any]:
    location = location_of(place)
    if not is_url(location):
        if storage or source:
            raise InputError("--storage and --from are for a shared workspace. Give --workspace postgresql://….")
        return _with_tracking(Workspace.open(location, create=True), tracking)
    records = DatabaseRecords(database := Database(location))
    found = Workspace.open(location, unready_too=True) if database.is_set_up and records.read(STAMP) else None
    if found and found.is_ready:
        if source or (storage and _storage_url(storage) != found.stamp["storage"]):
            raise InputError(f"There is a workspace at {location} already. Use it, or give another database.")
        return _with_tracking(found, tracking)
    if not (storage and tracking) or tracking == OWN_DATABASE:
        raise InputError("A shared workspace needs --storage, such as s3://BUCKET/nextbar, and --tracking, for MLflow.")
    storage, tracking = _storage_url(storage), _reachable(tracking)
    if is_url(storage) and not tracking.startswith(("http", "databricks")) and not storage.startswith(_FOR_ARTIFACTS):
        raise InputError(f"MLflow cannot keep models at {storage}. Give an MLflow server as --tracking.")
    folder = Workspace.open(source) if source else None
    if folder and folder.database:
        raise InputError("--from takes a folder. To copy a shared workspace, restore its backup.")

    database.set_up()
    # An attempt that failed has left its id, so that this one carries on with what it had copied.
    identity = found.id if found else uuid.uuid4().hex
    write_stamp(records, {"id": identity, "storage": storage, "tracking": tracking, "is_ready": False})
    _claim(storage, identity)
    workspace = Workspace.shared(database, identity)
    if folder:
        _copy(folder, workspace)
    workspace.amend_stamp(is_ready=True)
    return _described(workspace)


def _described(workspace: Workspace) -> dict[str, Any]:
    stamp = workspace.stamp
    places = {"storage": stamp.get("storage", workspace.location), "tracking": stamp.get("tracking") or OWN_DATABASE}
    return {"workspace": workspace.location, "id": workspace.id, **places, "studies": workspace.names()}


def _with_tracking(workspace: Workspace, tracking: str | None) -> dict[str, Any]:
    if tracking == OWN_DATABASE and workspace.database:
        raise InputError("A shared workspace has no mlflow.db. Give an MLflow server or database as --tracking.")
    if tracking:
        workspace.amend_stamp(tracking=tracking if tracking == OWN_DATABASE else _reachable(tracking))
    return _described(workspace)


def _reachable(tracking: str) -> str:
    """The URI to store, once MLflow has answered at it."""
    if not (is_url(tracking) or tracking == "databricks"):
        raise InputError(f"--tracking cannot be {tracking!r}. Give http://HOST:PORT, a database's URL, or local.")
    if (uri := without_password(tracking)) != tracking:
        warn("MLflow's password is not stored. Give it on each machine, in MLFLOW_TRACKING_URI.")
    MlflowClient(with_password(uri)).search_experiments(max_results=1)
    return uri


def _storage_url(given: str) -> str:
    if has_secret(given) or "${" in given:
        raise InputError("--storage is stored, so it holds no secret. Give those in the environment, as for AWS.")
    return given.rstrip("/") if is_url(given) else str(Path(given).expanduser().resolve())


def _claim(storage: str, identity: str) -> None:
    """Two workspaces with one storage would prune each other's snapshots."""
    blobs = open_storage(storage)
    if (blobs / STAMP).exists() or ((owner := blobs / _STORAGE_OWNER).exists() and owner.read_text() != identity):
        raise InputError(f"Another workspace keeps its files at {storage}. Give a --storage of its own to this one.")
    try:
        write_blob(owner, identity.encode())
    except OSError as error:
        raise InputError(f"Cannot write to {storage}: {error}. Check that it exists, and your credentials.") from None


def _copy(folder: Workspace, shared: Workspace) -> None:
    """The folder keeps all that it has, and its studies are locked meanwhile."""
    # The variable may name the new server already. An earlier release's folder needs it once, to find the old one.
    if "tracking" not in folder.stamp and not (folder.root / "mlflow.db").exists():
        outside_server(folder)
    without_password(os.environ.pop("MLFLOW_TRACKING_URI", ""))
    with ExitStack() as locks:
        for name in folder.names():
            locks.enter_context(folder.lock(name))
        old, new, run_ids = open_record(folder), open_record(shared), dict[str, str]()
        for file in folder.snapshots.glob("[!.]*"):
            write_blob(shared.snapshots / file.name, file.read_bytes())
        for name in folder.names():
            say(f"Copying the study {name}")
            run_ids |= copy_study(Tracker(folder, name, deleted_too=True), Tracker(shared, name))
            if (ledger := Ledger.of(shared, name)).is_empty and not Ledger.of(folder, name).is_empty:
                Ledger.of(folder, name).copy_to(ledger)
            for pattern in ("holdout-flag", "archived", "bars-*"):
                for document, content in folder.records.matching(study_record(name, pattern)).items():
                    shared.records.write(document, content)
            shared.save(shared.carrying_code(folder.study(name)))
        for run in {one.run_id: one for one in (*old.runs(), *old.openings())}.values():
            new.add_run(run.model_copy(update={"run_id": run_ids.get(run.run_id, run.run_id)}), old.evidence(run))
        for trial in old.trials():
            moved = trial.model_copy(update={"run_id": run_ids.get(trial.run_id, trial.run_id)})
            new.add_trial(moved, old.returns(trial))
