"""Cleans up after the previous `nextbar up`. Run as `python -m nextbar.services.recovery POOL` before the worker."""

import sys

from prefect import get_client
from prefect.client.schemas.actions import DeploymentUpdate
from prefect.client.schemas.filters import FlowRunFilter, WorkPoolFilter
from prefect.states import Crashed


def recover(pool: str) -> None:
    in_pool = WorkPoolFilter.model_validate({"name": {"any_": [pool]}})
    under_way = FlowRunFilter.model_validate({"state": {"type": {"any_": ["PENDING", "RUNNING", "CANCELLING"]}}})
    with get_client(sync_client=True) as client:
        # These runs died with the old worker, but Prefect would show them as running for ever.
        for run in client.read_flow_runs(work_pool_filter=in_pool, flow_run_filter=under_way):
            client.set_flow_run_state(run.id, Crashed(message="`nextbar up` was stopped."), force=True)
        # Remove the concurrency limit of earlier releases: a server that stops mid-run never frees the slot.
        for deployment in client.read_deployments(work_pool_filter=in_pool):
            if deployment.global_concurrency_limit:
                client.update_deployment(deployment.id, DeploymentUpdate(concurrency_limit=None))


if __name__ == "__main__":
    recover(*sys.argv[1:])
