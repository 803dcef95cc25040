"""The folder that holds everything nextbar stores. docs/workspace.md describes its layout."""

import json
import os
import re
import uuid
from dataclasses import dataclass
from pathlib import Path
from typing import Self

from filelock import FileLock, Timeout

from nextbar.errors import InputError, unknown
from nextbar.output.storage import write_text
from nextbar.study.file import read_study, write_study
from nextbar.study.settings import Study, digest

WORKSPACE_FORMAT = 1


def slug(name: str) -> str:
    """The form of a study's name that is safe in paths, URIs, MLflow filters and Prefect templates."""
    if re.fullmatch(r"[A-Za-z0-9][\w.-]*", name, re.ASCII):
        return name
    return f"{re.sub(r'[^A-Za-z0-9]+', '-', name).strip('-')[:60] or 'study'}-{digest(name)[:6]}"


def require_format(what: object, found: int, supported: int) -> None:
    if found > supported:
        raise InputError(
            f"{what} has format {found}, from a newer nextbar; this one reads up to {supported}. "
            "Upgrade nextbar. Nothing was changed."
        )


def _root(path: str | Path | None) -> Path:
    return Path(path or os.environ.get("NEXTBAR_WORKSPACE") or "nextbar-workspace").expanduser().resolve()


@dataclass(frozen=True)
class Workspace:
    root: Path
    id: str

    @staticmethod
    def exists(path: str | Path | None = None) -> bool:
        return (_root(path) / "workspace.json").exists()

    @classmethod
    def open(cls, path: str | Path | None = None, *, create: bool = False) -> Self:
        root = _root(path)
        stamp = root / "workspace.json"
        if re.search(r"[?#%]", str(root)):
            raise InputError(f"MLflow cannot keep files under {root}. Choose a --workspace with no ?, # or % in it.")
        if not stamp.exists():
            if not create:
                raise InputError(f"There is no workspace at {root}. Start with `nextbar run`, or pass --workspace.")
            try:
                root.mkdir(parents=True, exist_ok=True)
                with FileLock(root / "setup.lock"):
                    if not stamp.exists():
                        write_text(stamp, json.dumps({"format": WORKSPACE_FORMAT, "id": uuid.uuid4().hex}))
            except (FileExistsError, NotADirectoryError, PermissionError) as error:
                raise InputError(
                    f"Cannot make a workspace at {root}: {error.strerror}. Pass another --workspace."
                ) from None
        try:
            stamped = json.loads(stamp.read_bytes())
            require_format(f"The workspace {root}", stamped["format"], WORKSPACE_FORMAT)
            return cls(root, stamped["id"])
        except (json.JSONDecodeError, KeyError, TypeError):
            raise InputError(
                f"{stamp} is damaged or is not nextbar's. Restore it, or pass another --workspace."
            ) from None

    @property
    def snapshots(self) -> Path:
        return self.root / "snapshots"

    @property
    def cache(self) -> Path:
        return self.root / "cache"

    def folder(self, name: str) -> Path:
        return self.root / "studies" / slug(name)

    def study_files(self) -> list[Path]:
        return sorted(self.root.glob("studies/*/study.yaml"))

    def study(self, name: str | None) -> Study:
        """The saved study of that name, or the only one."""
        names = [file.parent.name for file in self.study_files()]
        if not names:
            raise InputError(f"The workspace {self.root} has no study yet. Start with `nextbar run --demo`.")
        if not name and len(names) > 1:
            raise InputError(f"The workspace has several studies. Choose one with --name: {', '.join(names)}.")
        if name and slug(name) not in names:
            raise InputError(unknown("study", name, names))
        return read_study(self.folder(name or names[0]) / "study.yaml")

    def with_saved_symbols(self, study: Study) -> Study:
        """A study that is run again goes by ticker if the saved one does, or its champion would know no symbol."""
        if study.prefer_ticker is not None or not (self.folder(study.title) / "study.yaml").exists():
            return study
        return study.model_copy(update={"prefer_ticker": self.study(study.title).prefer_ticker})

    def owner_of(self, run_id: str | None) -> str | None:
        """The name of the study that has a run whose id begins with `run_id`."""
        found = [run for run in self.root.glob("studies/*/runs/*") if run_id and run.name.startswith(run_id)]
        return found[0].parent.parent.name if found else None

    def save(self, study: Study) -> None:
        write_study(
            self.folder(study.title) / "study.yaml", study.model_copy(update={"name": study.title, "end": None})
        )

    def lock(self, name: str) -> FileLock:
        """Held by whatever changes the study. The system releases it when its process dies."""
        self.folder(name).mkdir(parents=True, exist_ok=True)
        return FileLock(self.folder(name) / "run.lock")

    @property
    def up_lock(self) -> FileLock:
        return FileLock(self.root / "up.lock")

    def servers(self) -> dict[str, str]:
        """The `prefect` and `mlflow` addresses of a live `nextbar up`; empty if there is none."""
        listing = self.root / "servers.json"
        if not os.access(self.root, os.W_OK):
            return {}  # A read-only workspace cannot be locked, and reading it needs no server.
        try:
            with self.up_lock.acquire(timeout=0):
                listing.unlink(missing_ok=True)
                return {}
        except Timeout:
            return json.loads(listing.read_bytes()) if listing.exists() else {}
