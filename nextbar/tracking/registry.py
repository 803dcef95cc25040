"""A study's registered models: its champion, its challenger and the versions before them."""

import json
import time
from collections.abc import Iterator, Mapping
from contextlib import ExitStack, contextmanager
from dataclasses import dataclass, field
from datetime import date, datetime
from functools import cache
from itertools import groupby
from pathlib import Path
from typing import Literal, NamedTuple

import pandas as pd
from mlflow.entities.model_registry import ModelVersion, RegisteredModel
from mlflow.exceptions import MlflowException
from pydantic import BaseModel, ConfigDict, Field

from nextbar.errors import InputError, NextbarError, unknown
from nextbar.models.card import Card
from nextbar.models.forecaster import Forecaster
from nextbar.output.formats import as_text
from nextbar.report.summary import FIRST_EVENTS, outcome
from nextbar.study.settings import Study
from nextbar.tracking.ledger import Ledger
from nextbar.tracking.pyfunc import FORECASTER_FOLDER
from nextbar.tracking.store import MissingArtifact, Tracker

MODEL_ARTIFACT = "model"
_REIGNS, _KEPT_REIGNS = "nextbar.reigns", 200  # a tag of the registered model, whose length MLflow limits

_NOT_IN_USE_END = ", which predicts something else.\n\n"

# A `replay` version serves only dates before the champion's data ends.
Role = Literal["champion", "challenger", "replay"]


class DamagedVersion(NextbarError):
    """A version's files are missing or unreadable."""


class Reign(NamedTuple):
    """One period during which a version was the champion."""

    version: int
    was_challenger: bool = False


class VersionRecord(BaseModel):
    """What is known of a version without loading it. It is kept as the version's tags, which MLflow's UI shows."""

    model_config = ConfigDict(frozen=True, validate_by_name=True)

    model: str = Field(validation_alias="kind", serialization_alias="kind")
    model_setting: str  # how a study's `models` names it
    data_end: date
    last_close: datetime | None = None  # in UTC, of its last intraday bar, whose session is `data_end`
    lineage: int = 0  # rises when the study turns to other symbols
    study_run: str
    data_hash: str
    screened_hash: str
    skill: bool
    p_value: float | None = None
    verdict: str
    auc: float
    auc_low: float
    auc_high: float
    accuracy: float
    event: str = "is labelled 1"  # what the label predicts, such as "rises"
    base_rate: float | None = None
    role: str | None = None
    reason: str | None = None
    crowned_at: int = 0  # when it last became champion; 0 if it never did, or was rolled back

    def forecast_heading(self, study: Study) -> str:
        """The event that the probabilities refer to, and how often it happened in the training data."""
        what = outcome(self.event, study.horizon, study.interval)
        usual = "" if self.base_rate is None else f" The base rate in the model's data is {self.base_rate:.1%}."
        return f"The probability that {what}.{usual}"

    def tags(self) -> dict[str, str]:
        later = {"event", "base_rate", "role", "reason", "crowned_at"}
        values = self.model_dump(by_alias=True, exclude=later if self.last_close else {*later, "last_close"})
        return {name: str(value).lower() if isinstance(value, bool) else str(value) for name, value in values.items()}


@dataclass(frozen=True)
class Version:
    name: str
    number: int
    run_id: str  # the child run, which holds the model
    record: VersionRecord = field(compare=False)

    @property
    def uri(self) -> str:
        return f"models:/{self.name}/{self.number}"

    @property
    def data_end(self) -> pd.Timestamp:
        """The `date` of the last bar that it was trained on."""
        return pd.Timestamp(self.record.last_close or self.record.data_end)


def model_name(tracker: Tracker, target: str) -> str:
    return tracker.server_name if target == Study().target else f"{tracker.server_name}.{target}"


def study_models(tracker: Tracker) -> dict[str, RegisteredModel]:
    """By name, the registered model of each target that the study has had."""
    targets = {run.data.tags.get("nextbar.line") for run in tracker.finished_runs("train", deleted_too=True)}
    names = {model_name(tracker, target) for target in targets if target}
    found = tracker.client.search_registered_models(f"name LIKE '{tracker.server_name}%'", max_results=1000)
    return {model.name: model for model in found if model.name in names}


class Registry:
    def __init__(self, tracker: Tracker, study: Study) -> None:
        self.tracker, self.client, self.target, self._label = tracker, tracker.client, study.target, study.label
        self.name = model_name(tracker, study.target)
        # A version never changes, so it is downloaded and unpickled once.
        self.forecaster = cache(self._forecaster)

    def _model(self) -> RegisteredModel | None:
        try:
            return self.client.get_registered_model(self.name)
        except MlflowException as error:
            if error.error_code == "RESOURCE_DOES_NOT_EXIST":
                return None
            raise

    def _opened(self, version: ModelVersion) -> Version:
        record = _stored_record(version.tags, self._label)
        return Version(version.name, int(version.version), str(version.run_id), record)

    def versions(self) -> list[Version]:
        found = self.client.search_model_versions(f"name = '{self.name}'")
        return sorted((self._opened(one) for one in found if "data_end" in one.tags), key=lambda one: one.number)

    def holder(self, alias: str = "champion") -> Version | None:
        """The version that has the alias."""
        model = self._model()
        number = model.aliases.get(alias) if model else None
        return self._opened(self.client.get_model_version(self.name, str(number))) if number else None

    def version(self, number: int) -> Version:
        versions = {one.number: one for one in self.versions()}
        if number not in versions:
            raise InputError(unknown(f"version of {self.name}", str(number), map(str, versions)))
        return versions[number]

    def register(self, run_id: str, model: Path, record: VersionRecord) -> Version:
        self.client.log_artifacts(run_id, str(model), MODEL_ARTIFACT)
        if not self._model():
            self.client.create_registered_model(self.name)
        source = f"{self.client.get_run(run_id).info.artifact_uri}/{MODEL_ARTIFACT}"
        self._skip_used_numbers(source)
        return self._opened(self.client.create_model_version(self.name, source, run_id, tags=record.tags()))

    def describe(self, version: Version, description: str, event: str, base_rate: float) -> None:
        self.client.update_model_version(self.name, str(version.number), description)
        for key, value in (("event", event), ("base_rate", f"{base_rate:.6f}")):
            self.client.set_model_version_tag(self.name, str(version.number), key, value)

    def _skip_used_numbers(self, source: str) -> None:
        """Skip the version numbers in the ledger, which may outlive MLflow's database. A number means one model."""
        used = Ledger.of(self.tracker.workspace, self.tracker.name).highest_version(self.target)
        number = max((one.number for one in self.versions()), default=0)
        while number < used:
            # MLflow does not give out a deleted version's number again.
            number = int(self.client.create_model_version(self.name, source).version)
            self.client.delete_model_version(self.name, str(number))

    def assign(self, version: Version, role: Role, reason: str) -> None:
        """Give a version its role. `champion` and `challenger` are MLflow aliases, each held by one version."""
        self.tracker.workspace.require_locks()
        reigns = self._reigns() if role == "champion" else []
        is_new = role == "champion" and not (reigns and reigns[-1].version == version.number)
        was_challenger = version == self.holder("challenger")
        self._set_role(version, role, reason)
        if is_new:
            self._store_reigns([*reigns, Reign(version.number, was_challenger)])

    def _set_role(self, version: Version, role: Role, reason: str) -> None:
        # The alias goes first and is one write, so that a crash leaves either the old champion or the new one.
        if role != "replay":
            self.client.set_registered_model_alias(self.name, role, str(version.number))
        # The role goes last: a version without one marks its training run as cut short.
        tags = ({"crowned_at": str(time.time_ns())} if role == "champion" else {}) | {"reason": reason, "role": role}
        for key, value in tags.items():
            self.client.set_model_version_tag(self.name, str(version.number), key, value)
        if role == "champion" and version == self.holder("challenger"):
            self.client.delete_registered_model_alias(self.name, "challenger")
        for other in self.versions():
            if role != "replay" and other.record.role == role and other != version:
                self.client.set_model_version_tag(self.name, str(other.number), "role", f"former {role}")
        if role == "champion":
            own = self.client.get_model_version(self.name, str(version.number)).description
            text = f"The champion is version {version.number}.\n\n{own or as_text(version.record.verdict)}"
            notice, end, _ = (self.client.get_registered_model(self.name).description or "").rpartition(_NOT_IN_USE_END)
            self.client.update_registered_model(self.name, notice + end + text)

    def mark_in_use(self) -> None:
        """Say in MLflow which of the study's models `daily` uses. Each horizon or label has one, with a champion."""
        for name, model in study_models(self.tracker).items():
            own = (model.description or "").rpartition(_NOT_IN_USE_END)[2]
            notice = (
                "" if name == self.name else f"Not in use: the study now uses {as_text(self.name)}{_NOT_IN_USE_END}"
            )
            if notice + own != (model.description or ""):
                self.client.update_registered_model(name, notice + own)
            if model.tags.get("in_use") != (in_use := str(name == self.name).lower()):
                self.client.set_registered_model_tag(name, "in_use", in_use)

    def roll_back(self) -> Version:
        """Restore the previous champion. A promoted challenger is the challenger again, unless there is a newer one."""
        reigns = self._reigns()
        if len(reigns) < 2:
            raise InputError(f"{self.name} has no earlier champion. Choose a version with `nextbar promote VERSION`.")
        self.tracker.workspace.require_locks()
        undone = reigns.pop()
        previous = self.version(reigns[-1].version)
        self._set_role(previous, "champion", f"Rolled back from version {undone.version}.")
        self._store_reigns(reigns)
        if undone.version not in [reign.version for reign in reigns]:
            self.client.set_model_version_tag(self.name, str(undone.version), "crowned_at", "0")
        if undone.was_challenger and not self.holder("challenger"):
            self._set_role(self.version(undone.version), "challenger", "Its promotion was rolled back.")
        return previous

    def _reigns(self) -> list[Reign]:
        """Oldest first. The last is the current champion's, even if a crash or MLflow's UI moved the alias."""
        model, champion = self._model(), self.holder()
        if not (model and champion):
            return []
        versions = self.versions()
        reigns, known = _stored_reigns(model, versions), {one.number for one in versions}
        reigns = [reign for reign in (*reigns, Reign(champion.number)) if reign.version in known]
        return [next(same) for _, same in groupby(reigns, key=lambda reign: reign.version)]

    def _store_reigns(self, reigns: list[Reign]) -> None:
        self.client.set_registered_model_tag(self.name, _REIGNS, json.dumps(reigns[-_KEPT_REIGNS:]))

    def model_key(self, version: Version) -> str:
        """The `Plan.model_key` of the version's settings and code."""
        return self.client.get_run(version.run_id).data.tags["nextbar.model_key"]

    def card(self, version: Version) -> Card:
        with self._files(version) as folder:
            return Card.load(folder)

    def sources(self, version: Version) -> dict[str, bytes]:
        """The user's code files as they were when the version was trained, by import path."""
        with self._files(version) as folder:
            return Card.load(folder).sources(folder)

    def _forecaster(self, version: Version) -> Forecaster:
        with self._files(version) as folder:
            return Forecaster.load(folder)

    @contextmanager
    def _files(self, version: Version) -> Iterator[Path]:
        with ExitStack() as stack:
            try:
                folder = stack.enter_context(self.tracker.downloaded(version.run_id, MODEL_ARTIFACT))
                folder = folder / MODEL_ARTIFACT / FORECASTER_FOLDER
                Card.load(folder).sources(folder)
            except InputError:
                raise
            except (MissingArtifact, FileNotFoundError, ValueError, KeyError, TypeError) as error:
                raise DamagedVersion(
                    f"The files of {version.uri} are missing or damaged. Restore those of the MLflow run "
                    f"{version.run_id}, or train a new champion with `nextbar run --name {self.tracker.name}`."
                ) from error
            yield folder


def _stored_record(tags: Mapping[str, str], label: str) -> VersionRecord:
    """A version's record, from its tags. 0.1.0 stored no `event`."""
    event = {"event": FIRST_EVENTS[label]} if label in FIRST_EVENTS else {}
    return VersionRecord.model_validate(event | {name: text for name, text in tags.items() if text != "None"})


def _stored_reigns(model: RegisteredModel, versions: list[Version]) -> list[Reign]:
    """A model's reigns, from its tag. 0.1.0 stored only when each version last became the champion."""
    if _REIGNS in model.tags:
        return [Reign(*stored) for stored in json.loads(model.tags[_REIGNS])]
    crowned = sorted((one.record.crowned_at, one.number) for one in versions if one.record.crowned_at)
    return [Reign(number) for _, number in crowned]


def serving(day: pd.Timestamp, champion: Version | None, versions: list[Version]) -> Version | None:
    """The version that forecasts from `day`: the champion, unless it was trained on later bars."""
    if champion and champion.data_end <= day:
        return champion
    lineage = champion.record.lineage if champion else 0
    earlier = [one for one in versions if one.data_end <= day and one.record.lineage == lineage]
    fit = [one for one in earlier if one.record.crowned_at or one.record.role == "replay"]
    return max(fit, key=lambda one: (one.data_end, one.number), default=None)
