"""Writes the ledger as a CSV file, but never over or among a study's own files."""

from fnmatch import fnmatchcase
from pathlib import Path

from nextbar.errors import InputError
from nextbar.live.status import unsealed
from nextbar.output.storage import write_csv
from nextbar.study import user_code
from nextbar.study.file import read_study
from nextbar.study.settings import Study
from nextbar.study.workspace import Workspace
from nextbar.tracking.ledger import Ledger


def export_ledger(workspace: Workspace, study: Study, path: Path) -> None:
    refuse_own_files(workspace, path)
    write_csv(path, unsealed(Ledger(workspace.folder(study.title)).entries(), study))


def refuse_own_files(workspace: Workspace, path: Path) -> None:
    target = path.resolve()
    for other in map(read_study, workspace.study_files()):
        if any(_covers(Path(source), target) for source in _sources(other)):
            raise InputError(f"The study {other.title} reads {path}, or the files there. Export to another place.")
    if target.is_relative_to(workspace.root) and target.exists() and target.suffix != ".csv":
        raise InputError(f"{path} is one of the workspace's own files. Export to another place.")


def _sources(study: Study) -> list[str | Path]:
    tables = [table.file for table in study.tables.values()]
    code = map(user_code.source_file, (*study.features, *study.models, study.label))
    return [file for file in (*study.files, *tables, study.universe and study.universe.file, *code) if file]


def _covers(source: Path, target: Path) -> bool:
    """`source` is a file, a folder or a glob."""
    source = source.resolve()
    if source.is_file():
        return target.exists() and target.samefile(source)
    return target.is_relative_to(source) or fnmatchcase(str(target), str(source).replace("**/", "*"))
