"""Everything that nextbar stores: in a folder, or shared by a team. docs/workspace.md describes the layout."""

import getpass
import json
import os
import re
import uuid
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path
from typing import TYPE_CHECKING, Any, Self

from filelock import FileLock, Timeout

from nextbar.errors import InputError, some, unknown
from nextbar.output.credentials import is_url, without_password
from nextbar.output.progress import say, warn
from nextbar.storage.blobs import Blob, open_storage
from nextbar.storage.records import FolderRecords, Records
from nextbar.study import user_code
from nextbar.study.file import parse_study, study_text
from nextbar.study.settings import Study, digest

if TYPE_CHECKING:
    from nextbar.storage.database import Database, DatabaseLock

WORKSPACE_FORMAT = 1
STAMP = "workspace.json"


def slug(name: str) -> str:
    """The form of a study's name that is safe in paths, URIs, MLflow filters and Prefect templates."""
    if re.fullmatch(r"[A-Za-z0-9][\w.-]*", name, re.ASCII):
        return name
    return f"{re.sub(r'[^A-Za-z0-9]+', '-', name).strip('-')[:60] or 'study'}-{digest(name)[:6]}"


def study_record(name: str, document: str = "study.yaml") -> str:
    """The name of one of a study's documents among the workspace's records."""
    return f"studies/{slug(name)}/{document}"


def require_format(what: object, found: int, supported: int) -> None:
    if found > supported:
        raise InputError(
            f"{what} has format {found}, from a newer nextbar; this one reads up to {supported}. "
            "Upgrade nextbar. Nothing was changed."
        )


def current_user() -> str:
    try:
        return os.environ.get("NEXTBAR_USER") or getpass.getuser()
    except (KeyError, OSError):  # A container may run under a number with no name.
        return "unknown"


def location_of(given: str | Path | None) -> str:
    """The absolute path, or the URL without its password, of the workspace that is meant."""
    place = given or os.environ.get("NEXTBAR_WORKSPACE") or "nextbar-workspace"
    if not is_url(place):
        return str(Path(place).expanduser().resolve())
    if not str(place).startswith("postgres"):
        raise InputError("A workspace is a folder, or postgresql://USER@HOST/DATABASE. Give other URLs as --storage.")
    return without_password(str(place))


@dataclass(frozen=True)
class Workspace:
    """Records, blobs and locks. A shared workspace has a `database`, and its `root` holds only caches and copies."""

    root: Path
    id: str
    database: "Database | None" = None

    @staticmethod
    def exists(path: str | Path | None = None) -> bool:
        return is_url(location := location_of(path)) or Path(location, STAMP).exists()

    @classmethod
    def open(cls, path: str | Path | None = None, *, create: bool = False, unready_too: bool = False) -> Self:
        location = location_of(path)
        if not is_url(location):
            return cls._open_folder(Path(location), create)
        if not ((workspace := cls._open_shared(location)).is_ready or unready_too):
            raise InputError(f"`nextbar init` has not finished making the workspace at {location}. Run it again.")
        return workspace

    @classmethod
    def _open_shared(cls, url: str) -> Self:
        from nextbar.storage.database import Database, DatabaseRecords

        records = DatabaseRecords(database := Database(url))
        if not (database.is_set_up and records.read(STAMP)):
            raise InputError(f"There is no workspace at {url}. Make one with `nextbar init`, or correct the URL.")
        return cls.shared(database, _read_stamp(records)["id"])

    @classmethod
    def shared(cls, database: "Database", identity: str) -> Self:
        root = Path(os.environ.get("XDG_CACHE_HOME") or Path.home() / ".cache", "nextbar", identity)
        root.mkdir(parents=True, exist_ok=True)
        workspace = cls(root, identity, database)
        user_code.code_stores[identity] = lambda name: workspace.records.read(f"code/{name}")
        return workspace

    @classmethod
    def _open_folder(cls, root: Path, create: bool) -> Self:
        if re.search(r"[?#%]", str(root)):
            raise InputError(f"MLflow cannot keep files under {root}. Choose a --workspace with no ?, # or % in it.")
        records = FolderRecords(root)
        if not (root / STAMP).exists():
            if not create:
                raise InputError(f"There is no workspace at {root}. Start with `nextbar run`, or pass --workspace.")
            try:
                root.mkdir(parents=True, exist_ok=True)
                with FileLock(root / "setup.lock"):
                    if not (root / STAMP).exists():
                        write_stamp(records, {"id": uuid.uuid4().hex, "home": str(root), "tracking": None})
            except (FileExistsError, NotADirectoryError, PermissionError) as error:
                raise InputError(
                    f"Cannot make a workspace at {root}: {error.strerror}. Pass another --workspace."
                ) from None
        if _read_stamp(records).get("home") != str(root) and records.is_writable:
            with FileLock(root / "setup.lock"):
                write_stamp(records, _at_new_home(_read_stamp(records), root))
        return cls(root, _read_stamp(records)["id"])

    @property
    def location(self) -> str:
        """What opens this workspace again. It holds no password."""
        return self.database.url if self.database else str(self.root)

    @cached_property
    def records(self) -> Records:
        if not self.database:
            return FolderRecords(self.root)
        from nextbar.storage.database import DatabaseRecords

        return DatabaseRecords(self.database)

    @property
    def stamp(self) -> dict[str, Any]:
        return _read_stamp(self.records)

    @property
    def is_ready(self) -> bool:
        return bool(self.stamp.get("is_ready", True))

    def amend_stamp(self, **changes: Any) -> None:
        write_stamp(self.records, self.stamp | changes)

    def made(self, identity: str) -> bool:
        """Whether what bears this workspace id was made here, or in the workspace that this one is a copy of."""
        return identity == self.id or identity in self.stamp.get("copy_of", ())

    @cached_property
    def blobs(self) -> Blob:
        return open_storage(self.stamp["storage"]) if self.database else self.root

    @property
    def snapshots(self) -> Blob:
        return self.blobs / "snapshots"

    @property
    def cache(self) -> Path:
        return self.root / "cache"

    def folder(self, name: str) -> Path:
        """On this machine: the study's copies of run files and, unless the workspace is shared, all the rest."""
        return self.root / "studies" / slug(name)

    def names(self, having: str = "study.yaml") -> list[str]:
        """The safe names of the studies that have this document. By default, all."""
        return [name.split("/")[1] for name in self.records.matching(f"studies/*/{having}")]

    def active_names(self) -> list[str]:
        archived = self.names("archived")
        return [name for name in self.names() if name not in archived]

    def is_archived(self, name: str) -> bool:
        return self.records.read(study_record(name, "archived")) is not None

    def saved(self, name: str) -> Study | None:
        if (text := self.records.read(record := study_record(name))) is None:
            return None
        return parse_study(text, self.records.describe(record), self.folder(name))

    def study(self, name: str | None) -> Study:
        """The saved study of that name, or the only one that is not archived."""
        if name and (study := self.saved(name)):
            return study
        if not (names := self.names()):
            raise InputError(f"The workspace {self.location} has no study yet. Start with `nextbar run --demo`.")
        if name:
            raise InputError(unknown("study", name, names))
        if len(names := self.active_names() or names) > 1:
            raise InputError(f"The workspace has several studies. Choose one with --name: {', '.join(names)}.")
        return self.study(names[0])

    def with_saved_symbols(self, study: Study) -> Study:
        """A study that is run again goes by ticker if the saved one does, or its champion would know no symbol."""
        if study.prefer_ticker is not None or not (saved := self.saved(study.title)):
            return study
        return study.model_copy(update={"prefer_ticker": saved.prefer_ticker})

    def carrying_code(self, study: Study) -> Study:
        """In a shared workspace, store the user's code files. Returns the study with their stored names."""
        if not self.database:
            return study
        if local := [place for place in study.places if not (is_url(place) or user_code.is_function(place))]:
            warn(f"Other machines can run {study.title} only if they have {some(local, 3)}. Give URLs, or `source`.")
        text = study.model_dump_json(exclude_unset=True)
        for file in study.code_files:
            if file.is_file():
                name = user_code.stored_name(file, source := user_code.read_with_helpers(file))
                self.records.write(f"code/{name}", source)
                text = text.replace(json.dumps(f"{file}:", ensure_ascii=False)[1:-1], f"{name}:")
        return Study.model_validate({"name": study.title} | json.loads(text))

    def save(self, study: Study) -> None:
        text = study_text(study.model_copy(update={"name": study.title, "end": None}))
        self.records.write(study_record(study.title), text.encode())

    def lock(self, name: str) -> "FileLock | DatabaseLock":
        """Held by whatever changes the study. It is released when its process dies."""
        return self._lock(study_record(name, "run.lock"))

    @property
    def pruning_lock(self) -> "FileLock | DatabaseLock":
        """Held throughout a pruning. A run takes it for a moment before it starts, and so waits for the end."""
        return self._lock("prune.lock")

    def _lock(self, name: str) -> "FileLock | DatabaseLock":
        if not self.database:
            return FileLock(self.root / name)
        from nextbar.storage.database import DatabaseLock

        return DatabaseLock(self.database, name)

    def require_locks(self) -> None:
        """Raise NextbarError if a lock that was taken has been lost."""
        if self.database:
            self.database.require_locks()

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


def write_stamp(records: Records, stamp: dict[str, Any]) -> None:
    records.write(STAMP, json.dumps({"format": WORKSPACE_FORMAT} | stamp).encode())


def _read_stamp(records: Records) -> dict[str, Any]:
    try:
        stamp = json.loads(records.read(STAMP) or b"")
        require_format(f"The workspace {records.describe('')}", stamp["format"], WORKSPACE_FORMAT)
        return stamp | {"id": stamp["id"]}
    except (json.JSONDecodeError, KeyError, TypeError):
        raise InputError(
            f"{records.describe(STAMP)} is damaged or is not nextbar's. Restore it, or pass another --workspace."
        ) from None


def _at_new_home(stamp: dict[str, Any], root: Path) -> dict[str, Any]:
    """A workspace that was moved keeps its id. One whose original is still in its place is a copy, and gets its own."""
    home, moved = stamp.get("home"), stamp | {"home": str(root)}
    original = Path(home or root, STAMP)
    if not original.exists() or original.samefile(root / STAMP) or stamp["id"].encode() not in original.read_bytes():
        return moved
    say(f"This workspace is a copy of {home}. From now on the two are separate.")
    return moved | {"id": uuid.uuid4().hex, "copy_of": [*stamp.get("copy_of", ()), stamp["id"]]}
