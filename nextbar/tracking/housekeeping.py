"""What the workspace holds, and which of it can go."""

import shutil
from contextlib import ExitStack
from pathlib import Path

from filelock import Timeout

from nextbar.errors import NextbarError
from nextbar.study.workspace import Workspace
from nextbar.tracking.ledger import Ledger

KEPT_RUN_FOLDERS = 10


def size(path: Path) -> int:
    return sum(file.stat().st_size for file in (path, *path.rglob("*")) if file.is_file())


def holdings(workspace: Workspace) -> dict[str, tuple[list[Path], list[Path]]]:
    """By kind: everything held, and the part of it that no registered model or ledger needs."""
    root, studies = workspace.root, list(workspace.root.glob("studies/*"))
    needed = {pin.stem for pin in workspace.snapshots.glob("*.keep")}
    for ledger in (Ledger(study) for study in studies):
        needed |= ledger.data_hashes() if ledger.path.exists() else set()
    snapshots = list(workspace.snapshots.glob("*.parquet"))
    runs = [sorted(study.glob("runs/*"), key=lambda run: run.stat().st_mtime) for study in studies]
    fits, downloads = (list(workspace.cache.glob(part)) for part in ("fits", "yahoo"))
    unfinished = [*workspace.snapshots.glob(".*.partial"), *root.glob("studies/*/.*.partial")]
    return {
        "cached fits": (fits, fits),
        "cached downloads": (downloads, downloads),
        "snapshots": (snapshots, [file for file in snapshots if file.stem not in needed]),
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
        found = holdings(workspace)
        report: list[dict[str, object]] = [
            {"kind": kind, "bytes": sum(map(size, held)), "prunable_bytes": sum(map(size, spare))}
            for kind, (held, spare) in found.items()
        ]
        for path in () if dry_run else (path for _, spare in found.values() for path in spare):
            shutil.rmtree(path) if path.is_dir() else path.unlink()
    return report
