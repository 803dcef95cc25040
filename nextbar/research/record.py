"""The research record: every run, hold-out opening and backtest trial of a workspace.

An entry is a JSON document, with a Parquet blob of its daily evidence or returns. Each is written atomically, so
runs of different studies need no lock. Open the record with `tries.open_record`, which upgrades it first.
"""

import hashlib
from collections.abc import Iterable
from datetime import date, datetime
from pathlib import Path
from typing import Any, Literal, TypeVar

import pandas as pd
from pydantic import BaseModel, ConfigDict, ValidationError

from nextbar.errors import InputError, NextbarError, some
from nextbar.storage.blobs import writing
from nextbar.study.settings import digest
from nextbar.study.workspace import Workspace, require_format, slug

RESEARCH_FORMAT = 2  # 2 adds the trials, the user, and a run's fields from `model_keys` on


class _Entry(BaseModel):
    model_config = ConfigDict(frozen=True)

    format: int = RESEARCH_FORMAT
    run_id: str
    made_at: datetime
    user: str | None = None


_E = TypeVar("_E", bound=_Entry)


class RunEntry(_Entry):
    """A training run, or a use of `nextbar holdout`."""

    name: str
    made_by: Literal["run", "evaluate", "first release", "holdout"]
    key: str  # equal for the same settings and code
    evidence_hash: str
    inputs_hash: str | None = None  # of the user's columns, tables and members, which can change under one key
    symbols: tuple[str, ...]  # those that were tested, as are the two dates
    first_date: date
    last_date: date
    selected: str
    auc: float | None
    skill: bool
    p_value: float | None
    settings: dict[str, Any]
    model_keys: dict[str, str] = {}  # of the compared models, by name
    listed: dict[str, date] = {}  # each symbol's first date in the dataset, tested or not
    is_automatic: bool = False  # `daily` started the run, so nobody chose its dates
    from_labels: bool = False  # the evidence was rebuilt from stored labels, without returns
    unsealed: date | None = None  # the hold-out that this run opened by being tested on it
    is_experiment: bool = False  # a variant of the study, which was not saved

    def overlaps(self, symbols: Iterable[str], first: date, last: date) -> bool:
        return self.first_date <= last and first <= self.last_date and not set(self.symbols).isdisjoint(symbols)

    def shares_data_with(self, other: "RunEntry") -> bool:
        return self.overlaps(other.symbols, other.first_date, other.last_date)


class TrialEntry(_Entry):
    """A backtest of one model of the run `run_id`, with one set of settings."""

    model_key: str
    settings: str  # `BacktestSettings.key()`
    period_sharpe: float | None

    @property
    def stem(self) -> str:
        return f"trials/{digest([self.run_id, self.model_key, self.settings])[:24]}"


def try_key(model_keys: Iterable[str]) -> str:
    return digest(sorted(model_keys))[:16]


def evidence_hash(evidence: pd.DataFrame) -> str:
    return hashlib.sha256(evidence.fillna(0).round(9).to_numpy().tobytes()).hexdigest()[:16]


class ResearchRecord:
    """With no workspace, or a read-only one, new entries are kept in memory."""

    def __init__(self, workspace: Workspace | None = None) -> None:
        self.workspace, self.folder = workspace, workspace.blobs / "research" if workspace else None
        self.is_saved = workspace is not None and workspace.records.is_writable
        self._unsaved_entries: dict[str, _Entry] = {}
        self._unsaved_frames: dict[str, pd.DataFrame] = {}

    def add_run(self, entry: RunEntry, evidence: pd.DataFrame | None) -> None:
        """With no `evidence`, the entry replaces the stored one and keeps its evidence."""
        self._write(entry.run_id, entry, evidence)

    def add_trial(self, entry: TrialEntry, returns: pd.Series | None) -> None:
        """`returns` are by date, over cash."""
        self._write(entry.stem, entry, None if returns is None else returns.dropna().to_frame("return"))

    def runs(self) -> list[RunEntry]:
        """Oldest first, as are the openings and the trials."""
        return [entry for entry in self._read(RunEntry, "*.json") if entry.made_by != "holdout"]

    def openings(self) -> list[RunEntry]:
        """Each use of `nextbar holdout`, and each run that removed a seal."""
        return [entry for entry in self._read(RunEntry, "*.json") if entry.made_by == "holdout" or entry.unsealed]

    def trials(self) -> list[TrialEntry]:
        return self._read(TrialEntry, "trials/*.json")

    def evidence(self, entry: RunEntry) -> pd.DataFrame:
        if (evidence := self._frame(entry.run_id)) is None:
            raise NextbarError(
                f"The evidence {self.folder}/{entry.run_id}.parquet is missing or damaged. "
                f"Restore it, or delete {entry.run_id}.json to forget that try."
            )
        return evidence

    def returns(self, trial: TrialEntry) -> pd.Series | None:
        """None if they were never stored or cannot be read. The trial then counts as independent of the others."""
        return None if (frame := self._frame(trial.stem)) is None else frame["return"]

    def find(self, wanted: str) -> RunEntry:
        """The latest run of the study named `wanted`, or else the one run whose id starts with `wanted`."""
        runs = self.runs()
        by_id = [run for run in runs if wanted and run.run_id.startswith(wanted)]
        by_name = [run for run in runs if slug(run.name) == slug(wanted) and not run.is_experiment]
        if by_name or len(by_id) == 1:
            return (by_name or by_id)[-1]
        known = some((f"{run.run_id[:8]} ({run.name})" for run in reversed(by_id or runs)), 10) or "(none yet)"
        raise InputError(
            f"There is no single run {wanted!r}. Give an id from `nextbar runs`, or a study's name: {known}."
        )

    def _write(self, stem: str, entry: _Entry, frame: pd.DataFrame | None) -> None:
        if not (self.workspace and self.folder and self.is_saved):
            self._unsaved_entries[stem] = entry
            self._unsaved_frames |= {} if frame is None else {stem: frame}
            return
        if frame is not None:
            with writing(self.folder / f"{stem}.parquet") as partial:
                frame.to_parquet(partial)
        # The JSON goes last, so that a crash leaves no entry without its frame.
        self.workspace.records.write(f"research/{stem}.json", entry.model_dump_json().encode())

    def _read(self, kind: type[_E], pattern: str) -> list[_E]:
        entries = {}
        if records := self.workspace and self.workspace.records:
            stored = records.matching(f"research/{pattern}").items()
            entries = {Path(name).stem: _parse(kind, text, records.describe(name)) for name, text in stored}
        entries |= {Path(stem).name: one for stem, one in self._unsaved_entries.items() if isinstance(one, kind)}
        return sorted(entries.values(), key=lambda entry: entry.made_at)

    def _frame(self, stem: str) -> pd.DataFrame | None:
        if stem in self._unsaved_frames or not self.folder:
            return self._unsaved_frames.get(stem)
        try:
            with (self.folder / f"{stem}.parquet").open("rb") as file:
                return pd.read_parquet(file)
        except (OSError, ValueError):
            return None


def _parse(kind: type[_E], text: bytes, path: str) -> _E:
    try:
        entry = kind.model_validate_json(text)
    except ValidationError:
        raise NextbarError(
            f"The research record {path} is damaged, or is from a newer nextbar. "
            "Restore it, or upgrade nextbar. Deleting it would forget a try."
        ) from None
    require_format(f"The research record {path}", entry.format, RESEARCH_FORMAT)
    return entry
