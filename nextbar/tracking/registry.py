"""A study's registered models: its champion, its challenger and the versions before them."""

import time
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from dataclasses import dataclass, field
from pathlib import Path
from typing import Self

import pandas as pd
from mlflow.entities.model_registry import ModelVersion, RegisteredModel
from mlflow.exceptions import MlflowException

from nextbar.errors import InputError, unknown
from nextbar.study.settings import Study
from nextbar.tracking.store import Tracker

MODEL_ARTIFACT = "model"


@dataclass(frozen=True)
class Version:
    name: str
    number: int
    run_id: str  # the child run, which holds the model
    tags: Mapping[str, str] = field(compare=False)

    @classmethod
    def of(cls, version: ModelVersion) -> Self:
        return cls(version.name, int(version.version), str(version.run_id), version.tags)

    @property
    def uri(self) -> str:
        return f"models:/{self.name}/{self.number}"

    @property
    def kind(self) -> str:
        return self.tags["kind"]

    @property
    def data_end(self) -> pd.Timestamp:
        return pd.Timestamp(self.tags["data_end"])

    @property
    def crowned_at(self) -> int:
        """When it last became champion, or 0 if it never did or was rolled back."""
        return int(self.tags.get("crowned_at", 0))


class Registry:
    def __init__(self, tracker: Tracker, study: Study) -> None:
        self.tracker, self.client = tracker, tracker.client
        self.name = tracker.name if study.line == Study().line else f"{tracker.name}.{study.line}"

    def _model(self) -> RegisteredModel | None:
        try:
            return self.client.get_registered_model(self.name)
        except MlflowException as error:
            if error.error_code == "RESOURCE_DOES_NOT_EXIST":
                return None
            raise

    def versions(self) -> list[Version]:
        found = self.client.search_model_versions(f"name = '{self.name}'")
        return sorted((Version.of(one) for one in found if "data_end" in one.tags), key=lambda one: one.number)

    def holder(self, alias: str = "champion") -> Version | None:
        model = self._model()
        number = model.aliases.get(alias) if model else None
        return Version.of(self.client.get_model_version(self.name, str(number))) if number else None

    def version(self, number: int) -> Version:
        versions = {one.number: one for one in self.versions()}
        if number not in versions:
            raise InputError(unknown(f"version of {self.name}", str(number), map(str, versions)))
        return versions[number]

    def register(self, run_id: str, model: Path, tags: Mapping[str, str]) -> Version:
        self.client.log_artifacts(run_id, str(model), MODEL_ARTIFACT)
        if not self._model():
            self.client.create_registered_model(self.name)
        source = f"{self.client.get_run(run_id).info.artifact_uri}/{MODEL_ARTIFACT}"
        return Version.of(self.client.create_model_version(self.name, source, run_id, tags=dict(tags)))

    def assign(self, version: Version, role: str, reason: str) -> None:
        """`champion` and `challenger` are aliases. A `replay` version serves only dates before the champion's data."""
        # The alias goes first and is one write, so that a crash leaves either the old champion or the new one.
        if role != "replay":
            self.client.set_registered_model_alias(self.name, role, str(version.number))
        marks = {"role": role, "reason": reason} | ({"crowned_at": str(time.time_ns())} if role == "champion" else {})
        for key, value in marks.items():
            self.client.set_model_version_tag(self.name, str(version.number), key, value)
        if role == "champion" and (challenger := self.holder("challenger")) and challenger.number == version.number:
            self.client.delete_registered_model_alias(self.name, "challenger")

    def roll_back(self) -> Version:
        champion = self.holder()
        earlier = [one for one in self.versions() if one.crowned_at and champion and one.number != champion.number]
        if not (champion and earlier):
            raise InputError(f"{self.name} has no earlier champion. Choose a version with `nextbar promote VERSION`.")
        previous = max(earlier, key=lambda one: one.crowned_at)
        self.assign(previous, "champion", f"Rolled back from version {champion.number}.")
        self.client.set_model_version_tag(self.name, str(champion.number), "crowned_at", "0")
        return previous

    @contextmanager
    def files(self, version: Version) -> Iterator[Path]:
        with self.tracker.downloaded(version.run_id, MODEL_ARTIFACT) as folder:
            yield folder / MODEL_ARTIFACT


def serving(day: pd.Timestamp, champion: Version | None, versions: list[Version]) -> Version | None:
    """The version that forecasts from `day`: the champion, unless it was trained on later bars."""
    if champion and champion.data_end <= day:
        return champion
    fit = [one for one in versions if one.data_end <= day and (one.crowned_at or one.tags.get("role") == "replay")]
    return max(fit, key=lambda one: (one.data_end, one.number), default=None)
