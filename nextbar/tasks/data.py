"""Tasks that get bars and pass them through the gates."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from pathlib import Path

import pandas as pd

from nextbar.data.checks import screen_bars
from nextbar.data.loaded import Exclusion, Loaded
from nextbar.data.snapshots import save_snapshot
from nextbar.data.sources import load_source
from nextbar.errors import InputError
from nextbar.models.preparation import FoldData
from nextbar.output.progress import say, warn
from nextbar.pipeline.prepare import checked_folds
from nextbar.study.settings import Study
from nextbar.study.workspace import Workspace
from nextbar.tasks.step import step

_SHOWN = 10


@dataclass(frozen=True, eq=False)
class Checked:
    """What came through a gate, with all that the user has been told on the way."""

    bars: pd.DataFrame
    timezones: dict[str, str]
    findings: pd.DataFrame
    excluded: tuple[Exclusion, ...]
    notes: tuple[str, ...]


def _tell(notes: Sequence[str | Exclusion]) -> None:
    for note in notes[:_SHOWN]:
        warn(str(note))
    if len(notes) > _SHOWN:
        warn(f"There are {len(notes) - _SHOWN:,} more notes like these. `nextbar check` prints them all.")


@step
def load_bars(study: Study, workspace: Workspace) -> Loaded:
    # No task retries: the Yahoo source retries each symbol itself, and files do not mend by waiting.
    say("Downloading bars from Yahoo" if study.symbols else "Reading bars")
    return load_source(study, workspace.cache)


@step
def snapshot(bars: pd.DataFrame, workspace: Workspace) -> str:
    return save_snapshot(workspace.snapshots, bars)


@step
def check_bars(loaded: Loaded, study: Study, docs: Path | None = None) -> Checked:
    say(f"Checking {len(loaded.bars):,} bars")
    screened = screen_bars(loaded.bars, on_error=study.on_error, calendar=study.calendar, docs=docs)
    if screened.refusal:
        _tell(loaded.excluded)
        raise InputError(screened.refusal)
    excluded, notes = loaded.excluded + screened.excluded, loaded.notes + screened.notes
    _tell(excluded)
    _tell(notes)
    warnings = screened.findings.loc[screened.findings["severity"] == "warning", "check"].value_counts()
    if len(warnings):
        counts = ", ".join(f"{count:,} {check.replace('_', ' ')}" for check, count in warnings.items())
        warn(f"Warnings on the bars: {counts}. `nextbar check` lists them.")
    return Checked(screened.bars, loaded.timezones, screened.findings, excluded, notes)


@step
def build_and_audit_dataset(checked: Checked, study: Study, docs: Path) -> tuple[FoldData, Checked]:
    say("Building features and labels, and auditing them for look-ahead")
    data, findings, notes = checked_folds(checked.bars, study, checked.timezones, docs)
    _tell([*data.dataset.excluded, *notes, *findings["message"]])
    findings = pd.concat([checked.findings, findings], ignore_index=True)
    excluded = checked.excluded + data.dataset.excluded
    return data, replace(checked, findings=findings, excluded=excluded, notes=(*checked.notes, *notes))
