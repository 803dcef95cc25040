"""Brings a workspace's deployments on a Prefect server into line with its studies, and leaves all others alone.

`nextbar up` runs this module as a process of its own, so that the flows' libraries do not stay in its memory.
"""

import json
import shlex
import sys
from collections.abc import Callable, Iterable, Iterator, Mapping
from itertools import count
from pathlib import Path
from typing import Any, TypeVar

from prefect import get_client
from prefect.client.orchestration import SyncPrefectClient
from prefect.client.schemas.actions import DeploymentScheduleCreate, DeploymentUpdate, WorkPoolCreate
from prefect.client.schemas.filters import DeploymentFilter, FlowFilter, FlowRunFilter
from prefect.client.schemas.responses import DeploymentResponse
from prefect.client.schemas.schedules import CronSchedule, RRuleSchedule
from prefect.exceptions import ObjectNotFound
from prefect.flows import Flow, load_flow_from_entrypoint

from nextbar.errors import InputError
from nextbar.output.storage import write_text
from nextbar.services.schedules import pool_name, workspace_deployments
from nextbar.study.settings import digest
from nextbar.study.workspace import Workspace
from nextbar.tasks.crashes import UNDER_WAY, close_crashed_run
from nextbar.tasks.pages import index_page

_T = TypeVar("_T")
_PAGE = 200  # the most that Prefect's API gives at once


def deploy(
    workspace: Workspace, pool: str, job_variables: Mapping[str, Any] | None = None, *, owns_server: bool = False
) -> dict[str, Any]:
    """Returns the names of the deployments, of those that were removed, and notes."""
    wanted, notes, names = workspace_deployments(workspace), list[str](), []
    with get_client(sync_client=True) as client:
        try:
            client.read_work_pool(pool)
        except ObjectNotFound:
            remedy = f"Make it with `prefect work-pool create {shlex.quote(pool)} --type process`."
            raise InputError(f"Prefect has no work pool {pool}. {remedy}") from None
        existing = _deployments(client)
        ours = [one for one in existing if owns_server or _belongs_to(workspace, one)]
        taken = {one.name for one in existing} - {one.name for one in ours}
        for one in wanted:
            flow: Flow[..., Any] = load_flow_from_entrypoint(one["entrypoint"])
            study = one["name"]
            flow_id, apart = client.create_flow(flow), f"{study}-{workspace.id[:8]}"
            name = apart if study in taken or any(own.name == apart for own in ours) else study
            if name == apart:
                notes.append(f"Another workspace has deployed a study {study}, so this one is called {name} there.")
            before = next((own for own in ours if (own.flow_id, own.name) == (flow_id, name)), None)
            schedules = [_schedule(**own) for own in one["schedules"]]
            settings = {
                "version": _fingerprint(schedules),
                "description": one["description"],
                "entrypoint": one["entrypoint"],
                "work_pool_name": pool,
                "parameter_openapi_schema": flow.parameters.model_dump_for_openapi(),
                # What the user has added in Prefect stays.
                "parameters": (before.parameters if before else {}) | one["parameters"],
                "tags": sorted({*(before.tags if before else ()), *one.get("tags", ()), _tag(workspace)}),
                "job_variables": {**(before.job_variables if before else {}), **(job_variables or {})},
            }
            if before:
                notes += _renew_schedules(client, before, schedules, f"{flow.name}/{name}")
                client.update_deployment(before.id, DeploymentUpdate(**settings))
            else:
                client.create_deployment(flow_id, name, schedules=schedules, enforce_parameter_schema=True, **settings)
            names.append(f"{flow.name}/{name}")
            if flow.name == "nextbar-daily" and not schedules:
                notes.append(f"Daily is not scheduled for {study}. It needs a run on bars of 15 minutes or more.")
    return {"deployments": names, "removed": remove_archived(workspace, owns_server), "notes": [*dict.fromkeys(notes)]}


def remove_archived(workspace: Workspace, owns_server: bool = False) -> list[str]:
    """Delete the deployments of archived studies, and return those studies' names. Their past runs stay."""
    archived, removed = workspace.names("archived"), set()
    with get_client(sync_client=True) as client:
        for one in _deployments(client):
            if one.parameters.get("name") in archived and (owns_server or _belongs_to(workspace, one)):
                client.delete_deployment(one.id)
                removed.add(one.parameters["name"])
    return sorted(removed)


def _all_pages(read: Callable[..., list[_T]], **filters: Any) -> Iterator[_T]:
    for offset in count(0, _PAGE):
        yield from (page := read(limit=_PAGE, offset=offset, **filters))
        if len(page) < _PAGE:
            return


def _deployments(client: SyncPrefectClient) -> list[DeploymentResponse]:
    of_nextbar = FlowFilter.model_validate({"name": {"like_": "nextbar-"}})
    return [*_all_pages(client.read_deployments, flow_filter=of_nextbar)]


def _tag(workspace: Workspace) -> str:
    return f"workspace-{workspace.id[:8]}"


def _belongs_to(workspace: Workspace, deployment: DeploymentResponse) -> bool:
    """Two machines may each have a workspace at one path, so a path decides only where nothing else does."""
    if any(tag.startswith("workspace-") for tag in deployment.tags):
        return _tag(workspace) in deployment.tags
    is_in_our_pool = deployment.work_pool_name == pool_name(workspace)
    return is_in_our_pool or deployment.parameters.get("workspace") == workspace.location


def _schedule(slug: str, timezone: str, cron: str = "", rrule: str = "") -> DeploymentScheduleCreate:
    times = CronSchedule(cron=cron, timezone=timezone) if cron else RRuleSchedule(rrule=rrule, timezone=timezone)
    return DeploymentScheduleCreate(schedule=times, slug=slug)


def _fingerprint(schedules: Iterable[Any]) -> str:
    return digest(sorted(one.schedule.model_dump_json() for one in schedules))[:12]


def _renew_schedules(
    client: SyncPrefectClient, deployed: DeploymentResponse, wanted: list[DeploymentScheduleCreate], title: str
) -> list[str]:
    """A deployment's `version` is the fingerprint of the schedules that nextbar last gave it. Others are edits."""
    now = _fingerprint(deployed.schedules)
    if now == _fingerprint(wanted):
        return []
    if deployed.version == _fingerprint(wanted):
        return [f"The schedule of {title} was edited in Prefect, and stays so until the study's own time changes."]
    paused = {one.slug for one in deployed.schedules if not one.active}
    for one in deployed.schedules:
        client.delete_deployment_schedule(deployed.id, one.id)
    if wanted:
        renewed = [one.model_copy(update={"active": one.slug not in paused}) for one in wanted]
        client.create_deployment_schedules(deployed.id, renewed)
    return [] if now == deployed.version else [f"The study's own time replaces the schedule of {title} in Prefect."]


def recover(workspace: Workspace, owns_server: bool) -> None:
    """Clean up after the previous `nextbar up`, before a worker starts."""
    with get_client(sync_client=True) as client:
        pool = pool_name(workspace)
        ours = [one for one in _deployments(client) if one.work_pool_name == pool or owns_server]
        of_ours = DeploymentFilter.model_validate({"id": {"any_": [one.id for one in ours]}})

        def runs(condition: dict[str, Any]) -> list[Any]:
            wanted = FlowRunFilter.model_validate(condition)
            return [*_all_pages(client.read_flow_runs, deployment_filter=of_ours, flow_run_filter=wanted)]

        for run in runs(UNDER_WAY) if ours else ():
            close_crashed_run(run.id, "`nextbar up` was stopped.")
        # An overdue run keeps the path that the workspace had before it was moved or copied.
        for run in runs({"state": {"type": {"any_": ["SCHEDULED"]}}}) if ours else ():
            if run.parameters.get("workspace", workspace.location) != workspace.location:
                client.delete_flow_run(run.id)
        # Earlier releases set a concurrency limit, whose slot a server that stops mid-run never frees.
        for deployment in ours:
            if deployment.global_concurrency_limit:
                client.update_deployment(deployment.id, DeploymentUpdate(concurrency_limit=None))


def _for_up(location: str, result_file: str, *flags: str) -> None:
    workspace, owns_server = Workspace.open(location), "--own-server" in flags
    with get_client(sync_client=True) as client:
        try:
            client.read_work_pool(pool_name(workspace))
        except ObjectNotFound:
            from prefect.workers.process import ProcessWorker

            template = ProcessWorker.get_default_base_job_template()
            client.create_work_pool(
                WorkPoolCreate(name=pool_name(workspace), type="process", base_job_template=template)
            )
    # Given a command, the worker keeps each run in its own process group, so that they all end together.
    command = {"command": shlex.join([sys.executable, "-m", "prefect.engine"])}
    deployed = deploy(workspace, pool_name(workspace), command, owns_server=owns_server)
    if "--recover" in flags:
        recover(workspace, owns_server)
    write_text(Path(result_file), json.dumps({"notes": deployed["notes"], "index": str(index_page(workspace))}))


if __name__ == "__main__":
    _for_up(*sys.argv[1:])
