"""What each study's last daily run found, kept as a small document so that an index need open no study."""

from datetime import UTC, datetime, timedelta

from pydantic import BaseModel, ValidationError

from nextbar.study.workspace import Workspace, study_record
from nextbar.tracking.store import Tracker

HEALTH, PAGE = "health.json", "study.html"
LIVE_RUN = "nextbar.live_run"  # a tag of the experiment: the MLflow run that holds the page and the live record
SILENT_AFTER = timedelta(days=4)  # A schedule runs every day, or for intraday bars every weekday.


class Health(BaseModel):
    format: int = 1
    name: str
    checked_at: datetime | None = None
    problems: list[str] = []
    page: str | None = None

    @property
    def state(self) -> str:
        return "Needs attention" if self.problems else "Healthy" if self.checked_at else "Not live yet"

    def save(self, workspace: Workspace) -> None:
        workspace.records.write(study_record(self.name, HEALTH), self.model_dump_json().encode())


def health_of(workspace: Workspace, name: str) -> Health:
    return _parsed(name, workspace.records.read(study_record(name, HEALTH)))


def _parsed(name: str, stored: bytes | None) -> Health:
    try:
        return Health.model_validate_json(stored or b"")
    except ValidationError:
        return Health(name=name)


def studies_by_health(workspace: Workspace) -> list[Health]:
    """The studies that are not archived: first those that need attention, then the healthy, then the rest."""
    stored, found = workspace.records.matching(f"studies/*/{HEALTH}"), []
    running_ui = workspace.servers().get("mlflow")
    for name in workspace.active_names():
        health = _parsed(name, stored.get(study_record(name, HEALTH)))
        if health.checked_at and (silence := datetime.now(UTC) - health.checked_at) > SILENT_AFTER:
            health.problems.insert(0, f"No daily run has ended for {silence.days} days.")
        if health.page and running_ui:  # `nextbar up` may have another port than when the page was written.
            health.page = f"{running_ui}/#{health.page.partition('#')[2]}"
        found.append(health)
    return sorted(found, key=lambda health: (not health.problems, not health.checked_at))


def page_link(tracker: Tracker) -> str | None:
    return tracker.file_link(run_id, PAGE) if (run_id := tracker.tag(LIVE_RUN)) else None
