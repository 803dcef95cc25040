"""Closes the flow and task runs of a process that is gone, which Prefect would show as running for ever."""

from contextlib import suppress
from uuid import UUID

from prefect import get_client
from prefect.client.schemas.filters import FlowRunFilter, TaskRunFilter
from prefect.exceptions import ObjectNotFound
from prefect.states import Crashed

UNDER_WAY = {"state": {"type": {"any_": ["PENDING", "RUNNING", "CANCELLING"]}}}


def close_crashed_run(flow_run: UUID, reason: str) -> None:
    """The run may be on another Prefect server, and is then left alone."""
    with get_client(sync_client=True) as client, suppress(ObjectNotFound):
        if (state := client.read_flow_run(flow_run).state) and not state.is_final():
            client.set_flow_run_state(flow_run, Crashed(message=reason), force=True)
        own = FlowRunFilter.model_validate({"id": {"any_": [flow_run]}})
        for task in client.read_task_runs(flow_run_filter=own, task_run_filter=TaskRunFilter.model_validate(UNDER_WAY)):
            client.set_task_run_state(task.id, Crashed(message=reason), force=True)
