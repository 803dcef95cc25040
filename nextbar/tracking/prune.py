"""`nextbar prune`: measures the workspace's files, and deletes those that no model or ledger needs."""

import shutil
import time
from contextlib import ExitStack, suppress
from pathlib import Path

from filelock import FileLock, Timeout

from nextbar.data.snapshots import files_needed
from nextbar.errors import NextbarError
from nextbar.study.workspace import Workspace
from nextbar.tracking.ledger import Ledger

KEPT_RUN_FOLDERS = 10
ABANDONED_AFTER = 86_400  # seconds


def size(path: Path) -> int:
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


def disk_usage(workspace: Workspace) -> dict[str, tuple[list[Path], list[Path]]]:
    """By kind of file: all the paths, and those that no registered model or ledger needs."""
    root, studies = workspace.root, list(workspace.root.glob("studies/*"))
    pinned = {pin.stem for pin in workspace.snapshots.glob("*.keep")}
    needed = files_needed(workspace.snapshots, pinned.union(*(Ledger(study).data_hashes() for study in studies)))
    snapshots = [*workspace.snapshots.glob("*.parquet"), *workspace.snapshots.glob("*.delta")]
    runs = [sorted(study.glob("runs/*"), key=lambda run: run.stat().st_mtime) for study in studies]
    fits, downloads = list(workspace.cache.glob("fits")), list(workspace.cache.glob("yahoo/*.parquet"))
    read = list(workspace.cache.glob("files/[!.]*"))
    unfinished = unfinished_writes(workspace)
    return {
        "cached fits": (fits, fits),
        "cached price files": (read, read),
        "cached downloads": (downloads, [file for file in downloads if not file.with_suffix(".keep").exists()]),
        "downloaded bars within the day": (list(workspace.cache.glob("yahoo/*/*.parquet")), []),
        "snapshots": (snapshots, [file for file in snapshots if file not in needed]),
        "copies of run files": (
            [run for own in runs for run in own],
            [run for own in runs for run in own[:-KEPT_RUN_FOLDERS]],
        ),
        "unfinished writes": (unfinished, unfinished),
        "MLflow runs and models": ([root / "mlflow.db", root / "artifacts"], []),
        "ledgers": (list(root.glob("studies/*/ledger.sqlite")), []),
        "Prefect and logs": ([root / "prefect", root / "logs", workspace.cache / "prefect-ui"], []),
    }


def prune(workspace: Workspace, *, dry_run: bool) -> list[dict[str, object]]:
    with ExitStack() as locks:
        for study in () if dry_run else workspace.root.glob("studies/*"):
            try:
                locks.enter_context(workspace.lock(study.name).acquire(timeout=0))
            except Timeout:
                raise NextbarError(f"A run of {study.name} is under way. Prune when it has ended.") from None
        if not dry_run:
            locks.enter_context(FileLock(workspace.root / "mlflow.lock"))
        found = disk_usage(workspace)
        report: list[dict[str, object]] = [
            {"kind": kind, "bytes": sum(map(size, held)), "prunable_bytes": sum(map(size, unneeded))}
            for kind, (held, unneeded) in found.items()
        ]
        for path in () if dry_run else (path for _, unneeded in found.values() for path in unneeded):
            shutil.rmtree(path) if path.is_dir() else path.unlink(missing_ok=True)
    return report
