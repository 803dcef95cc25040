"""Keeps a study's hold-out sealed from one run to the next, unless the user removes the seal on purpose.

A seal is removed where it was set: by `--holdout none`, or by deleting `holdout` from the study file that set it.
A saved study does not say where its settings came from, so a seal that the flag set is noted in a document beside it.
"""

from datetime import date

from nextbar.output.progress import say, warn
from nextbar.study.parsing import validated
from nextbar.study.settings import Study
from nextbar.study.workspace import Workspace, study_record

_SET_BY_FLAG = "holdout-flag"


def _saved_seal(workspace: Workspace, study: Study) -> date | None:
    return saved.holdout if (saved := workspace.saved(study.title)) else None


def note_seal_origin(workspace: Workspace, study: Study, *, by_flag: bool) -> None:
    workspace.records.write(study_record(study.title, _SET_BY_FLAG), str(study.holdout).encode() if by_flag else b"")


def with_saved_seal(workspace: Workspace, study: Study, *, is_whole: bool) -> Study:
    """A study that gives no `holdout`, with the seal that it keeps. It `is_whole` if a file or `settings` gave it."""
    seal, origin = _saved_seal(workspace, study), workspace.records.read(study_record(study.title, _SET_BY_FLAG))
    if not seal or (is_whole and origin != str(seal).encode()):
        return study
    say(f"Keeping the hold-out from {seal}. To remove it, pass --holdout none.")
    return validated(Study, study.model_dump() | {"holdout": seal})


def warn_if_unsealing(workspace: Workspace, study: Study, consequence: str) -> None:
    seal = _saved_seal(workspace, study)
    if seal and (study.holdout or date.max) > seal:
        change = f"moves the seal to {study.holdout}" if study.holdout else "removes the seal"
        warn(f"The study {study.title} seals the dates from {seal} on, and this {change}. {consequence}")
