"""`nextbar prune`: measures the workspace's files, and deletes those that no model or ledger needs."""

import shutil
import time
from contextlib import ExitStack, suppress
from pathlib import Path

from filelock import FileLock, Timeout

from nextbar.data.snapshots import files_needed
from nextbar.errors import NextbarError
from nextbar.storage.blobs import Blob
from nextbar.study.workspace import Workspace
from nextbar.tracking.ledger import Ledger

KEPT_RUN_FOLDERS = 10
ABANDONED_AFTER = 86_400  # seconds
FLOW_RUN = "flow-run"  # a study's document that holds the id of the flow run under way


def size(path: Blob) -> int:
    if not isinstance(path, Path):
        return int(path.fs.du(path.path)) if path.exists() else 0
    return sum(file.stat().st_size for file in (path, *path.rglob("*")) if file.is_file())


def unfinished_writes(workspace: Workspace) -> list[Path]:
    """The temporary files of atomic writes, whether their process was killed or is still writing."""
    places = ("", "snapshots/", "prefect/", "studies/**/", "cache/fits/**/", "cache/yahoo/**/", "cache/files/")
    return [file for place in places for file in workspace.root.glob(f"{place}.*.partial*")]


def sweep(workspace: Workspace) -> None:
    """Delete what killed processes left half written. It needs no lock, since no write takes a day."""
    for file in unfinished_writes(workspace):
        with suppress(FileNotFoundError):
            if time.time() - file.stat().st_mtime > ABANDONED_AFTER:
                file.unlink()


def _studies(workspace: Workspace) -> list[str]:
    """Saved or not: a first run may be under way, and a ledger may have outlived its study file."""
    return sorted({*workspace.names("*"), *(folder.name for folder in workspace.root.glob("studies/*/"))})


def disk_usage(workspace: Workspace) -> dict[str, tuple[list[Blob], list[Blob]]]:
    """By kind of file: all the paths, and those that no registered model or ledger needs."""
    root, studies = workspace.root, _studies(workspace)
    pinned = {pin.stem for pin in workspace.snapshots.glob("*.keep")}
    in_ledgers = (Ledger.of(workspace, study).data_hashes() for study in studies)
    needed = files_needed(workspace.snapshots, pinned.union(*in_ledgers))
    snapshots = [*workspace.snapshots.glob("*.parquet"), *workspace.snapshots.glob("*.delta")]
    runs = [sorted(workspace.folder(study).glob("runs/*"), key=lambda run: run.stat().st_mtime) for study in studies]
    fits, downloads = [*workspace.cache.glob("fits")], [*workspace.cache.glob("yahoo/*.parquet")]
    read = [*workspace.cache.glob("files/[!.]*")]
    unfinished = [*unfinished_writes(workspace), *workspace.blobs.glob("transfers/*")]
    return {
        "cached fits": ([*fits], [*fits]),
        "cached price files": ([*read], [*read]),
        "cached downloads": ([*downloads], [file for file in downloads if not file.with_suffix(".keep").exists()]),
        "downloaded bars within the day": ([*workspace.cache.glob("yahoo/*/*.parquet")], []),
        "snapshots": (snapshots, [file for file in snapshots if file not in needed]),
        "copies of run files": (
            [run for own in runs for run in own],
            [run for own in runs for run in own[:-KEPT_RUN_FOLDERS]],
        ),
        "unfinished writes": (unfinished, unfinished),
        "MLflow runs and models": ([root / "mlflow.db", workspace.blobs / "artifacts"], []),
        "ledgers": ([*root.glob("studies/*/ledger.sqlite")], []),
        "Prefect and logs": ([root / "prefect", root / "logs", workspace.cache / "prefect-ui"], []),
    }


def prune(workspace: Workspace, *, dry_run: bool) -> list[dict[str, object]]:
    with ExitStack() as locks:
        if not dry_run:
            locks.enter_context(workspace.pruning_lock)
            for study in _studies(workspace):
                try:
                    locks.enter_context(workspace.lock(study).acquire(timeout=0))
                except Timeout:
                    raise NextbarError(f"A run of {study} is under way. Prune when it has ended.") from None
            locks.enter_context(FileLock(workspace.root / "mlflow.lock"))
        found = disk_usage(workspace)
        report: list[dict[str, object]] = [
            {"kind": kind, "bytes": sum(map(size, held)), "prunable_bytes": sum(map(size, unneeded))}
            for kind, (held, unneeded) in found.items()
        ]
        for path in () if dry_run else (path for _, unneeded in found.values() for path in unneeded):
            workspace.require_locks()
            shutil.rmtree(path) if isinstance(path, Path) and path.is_dir() else path.unlink(missing_ok=True)
    return report
