"""What has been backtested in a study, so that the profit verdict can allow for it."""

import hashlib
from collections.abc import Iterable
from datetime import date, datetime
from pathlib import Path
from typing import Any, Literal

import pandas as pd
from pydantic import BaseModel, ConfigDict, ValidationError

from nextbar.errors import InputError, NextbarError, some
from nextbar.output.storage import atomic, write_text
from nextbar.study.settings import digest
from nextbar.study.workspace import Workspace, require_format, slug
from nextbar.tracking.store import Tracker
from nextbar.verdicts.profit import TrialRecord

RESEARCH_FORMAT = 1


class RunEntry(BaseModel):
    """A run, or an opening of a hold-out."""

    model_config = ConfigDict(frozen=True)

    format: int = RESEARCH_FORMAT
    run_id: str
    name: str
    made_by: Literal["run", "evaluate", "first release", "holdout"]
    made_at: datetime
    key: str  # equal for the same settings and code
    evidence_hash: str
    inputs_hash: str | None = None  # of the user's own values, which can change under the same settings
    symbols: tuple[str, ...]
    first_date: date  # of those that were judged
    last_date: date
    selected: str
    auc: float | None
    skill: bool
    p_value: float | None
    settings: dict[str, Any]

    def overlaps(self, symbols: Iterable[str], first: date, last: date) -> bool:
        return self.first_date <= last and first <= self.last_date and not set(self.symbols).isdisjoint(symbols)


def try_key(model_keys: Iterable[str]) -> str:
    return digest(sorted(model_keys))[:16]


def evidence_hash(evidence: pd.DataFrame) -> str:
    return hashlib.sha256(evidence.fillna(0).round(9).to_numpy().tobytes()).hexdigest()[:16]


class ResearchRecord:
    """Two files an entry, written once each, so that runs of different studies need no lock."""

    def __init__(self, workspace: Workspace) -> None:
        self.workspace, self.folder = workspace, workspace.root / "research"

    def add(self, entry: RunEntry, evidence: pd.DataFrame) -> None:
        with atomic(self.folder / f"{entry.run_id}.parquet") as partial:
            evidence.to_parquet(partial)
        # Last: an entry exists once its JSON does.
        write_text(self.folder / f"{entry.run_id}.json", entry.model_dump_json())

    def _entries(self) -> list[RunEntry]:
        entries = []
        for path in self.folder.glob("*.json"):
            try:
                entries.append(RunEntry.model_validate_json(path.read_bytes()))
            except ValidationError:
                raise NextbarError(
                    f"The research record {path} is damaged, or is from a newer nextbar. "
                    "Restore it or upgrade; deleting it would forget a try."
                ) from None
            require_format(f"The research record {path}", entries[-1].format, RESEARCH_FORMAT)
        return sorted(entries, key=lambda entry: entry.made_at)

    def runs(self) -> list[RunEntry]:
        """Oldest first."""
        return [entry for entry in self._entries() if entry.made_by != "holdout"]

    def openings(self) -> list[RunEntry]:
        return [entry for entry in self._entries() if entry.made_by == "holdout"]

    def evidence(self, entry: RunEntry) -> pd.DataFrame:
        path = self.folder / f"{entry.run_id}.parquet"
        try:
            return pd.read_parquet(path)
        except (OSError, ValueError):
            raise NextbarError(
                f"The evidence {path} is missing or damaged. Restore it, or delete {path.stem}.json to forget that try."
            ) from None

    def find(self, wanted: str) -> RunEntry:
        """The run whose id starts so, or else the latest run of the study of that name."""
        runs = self.runs()
        by_id = [run for run in runs if wanted and run.run_id.startswith(wanted)]
        by_name = [run for run in runs if slug(run.name) == slug(wanted)]
        if by_name or len(by_id) == 1:
            return (by_name or by_id)[-1]
        known = some((f"{run.run_id[:8]} ({run.name})" for run in reversed(by_id or runs)), 10) or "(none yet)"
        raise InputError(
            f"There is no single run {wanted!r}. Give an id from `nextbar runs`, or a study's name: {known}."
        )


def past_trials(tracker: Tracker) -> list[TrialRecord]:
    """Oldest first. Deleted runs count too: they were still tried."""
    return [
        TrialRecord(data.tags["nextbar.model_key"], data.tags["nextbar.settings"], data.metrics.get("period_sharpe"))
        for data in (run.data for run in reversed(tracker.finished_runs("trial", deleted_too=True)))
    ]


def compared_models(tracker: Tracker) -> set[str]:
    """Their keys."""
    return {run.data.tags["nextbar.model_key"] for run in tracker.finished_runs("model", deleted_too=True)}


def save_returns(tracker: Tracker, trial: TrialRecord, returns: pd.Series) -> None:
    """By date, over cash. A repeat of the trial on newer bars replaces them."""
    with atomic(_file(tracker, trial)) as partial:
        returns.dropna().to_frame("return").to_parquet(partial)


def stored_returns(tracker: Tracker, trial: TrialRecord) -> pd.Series | None:
    """None if they were never stored or cannot be read. The trial then counts as independent of the others."""
    try:
        return pd.read_parquet(_file(tracker, trial))["return"]
    except (OSError, ValueError):
        return None


def _file(tracker: Tracker, trial: TrialRecord) -> Path:
    return tracker.workspace.folder(tracker.name) / "trials" / f"{digest([trial.model, trial.settings])[:24]}.parquet"
