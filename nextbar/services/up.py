"""`nextbar up`: a Prefect server, a worker and the MLflow UI, until interrupted."""

import json
import os
import shlex
import sys
from collections.abc import Callable, Mapping
from contextlib import ExitStack
from pathlib import Path
from time import sleep
from typing import Any

import yaml
from filelock import Timeout

import nextbar
from nextbar.errors import InputError, NextbarError
from nextbar.output.storage import write_text
from nextbar.services.processes import Service, client_environment, prefect_server, run_to_end, running
from nextbar.services.schedules import NEVER, daily_schedule
from nextbar.study.file import read_study
from nextbar.study.ports import HOST, USUAL_PORTS, default_port, free_port
from nextbar.study.workspace import Workspace


def serve(workspace: Workspace, prefect_port: int | None, mlflow_port: int | None, tell: Callable[[str], None]) -> None:
    """Run until interrupted. A server named by PREFECT_API_URL or MLFLOW_TRACKING_URI is used instead of started."""
    team_prefect = os.environ.get("PREFECT_API_URL")
    team_mlflow = uri if (uri := os.environ.get("MLFLOW_TRACKING_URI", "")).startswith("http") else None
    logs, listing = workspace.root / "logs", workspace.root / "servers.json"
    with ExitStack() as stack:
        try:
            stack.enter_context(workspace.up_lock.acquire(timeout=1))
        except Timeout:
            raise InputError(
                f"`nextbar up` is already running for {workspace.root}. Use it, or stop it first."
            ) from None
        listing.unlink(missing_ok=True)
        asked = {} if team_prefect else {"prefect": prefect_port}
        ports = choose_ports(asked | ({} if team_mlflow else {"mlflow": mlflow_port}), tell)
        prefect_port, mlflow_port = ports.get("prefect", 0), ports.get("mlflow", 0)

        services: list[Service] = []
        env = {} if team_prefect else client_environment(workspace, prefect_port)
        if not team_mlflow:
            arguments = ["mlflow", str(workspace.root), str(mlflow_port)]
            services.append(stack.enter_context(running("The MLflow server", arguments, logs, {})))
        if not team_prefect:
            services.append(stack.enter_context(prefect_server(workspace, prefect_port, full=True))())
        if not team_mlflow:
            services[0].await_health(mlflow_port, "/health")
        urls = {
            "prefect": team_prefect or env["PREFECT_API_URL"],
            "mlflow": team_mlflow or f"http://{HOST}:{mlflow_port}",
        }
        write_text(listing, json.dumps({name: url for name, url in urls.items() if name in ports}))

        pool = pool_name(workspace)
        run_prefect(workspace, env, "work-pool", "create", pool, "--type", "process", "--overwrite")
        run_to_end("Recovery", ["nextbar.services.recovery", pool], logs, env)
        seen = _modification_times(workspace)
        deployed = _deploy_changes(workspace, None, env, tell)
        worker = ["prefect", "worker", "start", "--pool", pool, "--type", "process", "--limit", "2"]
        services.append(
            stack.enter_context(running("The worker", worker, logs, {"PREFECT_WORKER_QUERY_SECONDS": "5"} | env))
        )
        stack.callback(listing.unlink, missing_ok=True)
        tell(f"Prefect: {urls['prefect'].removesuffix('/api')}")
        tell(f"MLflow:  {urls['mlflow']}/#/experiments?workflowType=machine_learning")
        tell("Ready. Ctrl-C stops everything.")
        while True:
            sleep(1)
            for service in services:
                service.require_alive()
            if seen != (seen := _modification_times(workspace)):
                try:
                    deployed = _deploy_changes(workspace, deployed, env, tell)
                except NextbarError as error:
                    tell(f"The schedules stay as they were: {error}")


def choose_ports(asked: dict[str, int | None], tell: Callable[[str], None]) -> dict[str, int]:
    """Return a port for each server: the one asked for, which must be free, or else the usual or next free one."""
    ports = {name: port for name, port in asked.items() if port}
    if len(set(ports.values())) < len(ports):
        raise InputError("--prefect-port and --mlflow-port are the same. Give each its own.")
    for name, port in asked.items():
        try:
            ports[name] = free_port(port) if port else default_port(name, ports.values())
        except OSError:
            raise InputError(f"Port {port} is busy. Stop what uses it, or choose another with --{name}-port.") from None
        if not port and ports[name] != USUAL_PORTS[name]:
            tell(f"Port {USUAL_PORTS[name]} is busy, so port {ports[name]} is used instead.")
    return ports


def _modification_times(workspace: Workspace) -> list[int]:
    """When each study and ledger last changed. A daily run may learn a symbol's kind or hours, and so its schedule."""
    files = [*workspace.study_files(), *sorted(workspace.root.glob("studies/*/ledger.sqlite"))]
    return [file.stat().st_mtime_ns for file in files]


def _deploy_changes(workspace: Workspace, deployed: object, env: dict[str, str], tell: Callable[[str], None]) -> object:
    wanted = workspace_deployments(workspace)
    if not wanted["deployments"]:
        tell("There is no study yet. Each one is deployed when `nextbar run` has made it.")
    elif wanted != deployed:
        file = workspace.root / "prefect" / "prefect.yaml"
        write_text(file, yaml.safe_dump(wanted, sort_keys=False))
        env = env | {"NEXTBAR_WORKSPACE": str(workspace.root)}
        run_prefect(workspace, env, "deploy", "--all", "--prefect-file", str(file))
        names = ", ".join(study.parent.name for study in workspace.study_files())
        tell(f"Deployed daily, train and backtest for: {names}")
        schedules = ((one["name"], own) for one in wanted["deployments"] for own in one.get("schedules", ()))
        if idle := [name for name, schedule in schedules if schedule.get("rrule") == NEVER]:
            tell(f"Daily is not scheduled for: {', '.join(idle)}. It needs a run on bars of 15 minutes or more.")
    return wanted


def template_path() -> Path:
    """Find prefect.yaml: inside the package when installed from a wheel, and beside it in a checkout."""
    package = Path(nextbar.__file__).parent
    return next(path for path in (package / "prefect.yaml", package.parent / "prefect.yaml") if path.exists())


def pool_name(workspace: Workspace) -> str:
    """Each workspace has its own work pool, so that on a shared server no other workspace's worker takes its runs."""
    return f"nextbar-{workspace.id[:8]}"


def workspace_deployments(workspace: Workspace) -> dict[str, Any]:
    """Fill in prefect.yaml once for each study in the workspace."""
    template = yaml.safe_load(template_path().read_bytes())
    deployments = []
    for file in workspace.study_files():
        study, name = read_study(file), file.parent.name
        timing, parameters = daily_schedule(workspace, study)
        # Copy through JSON: deepcopy would keep YAML's aliased entries shared.
        for deployment in json.loads(json.dumps(template["deployments"])):
            deployment["name"] = deployment["parameters"]["name"] = name
            deployment["work_pool"]["name"] = pool_name(workspace)
            # Given a command, the worker keeps each run in its own process group, so that they all end together.
            deployment["work_pool"]["job_variables"] = {"command": shlex.join([sys.executable, "-m", "prefect.engine"])}
            for schedule in deployment.get("schedules", ()):
                schedule["timezone"] = study.timezone
                if schedule["slug"] == "after-the-close":
                    del schedule["cron"]
                    schedule |= timing
                    deployment["parameters"] |= parameters
            deployments.append(deployment)
    return template | {"deployments": deployments}


def run_prefect(workspace: Workspace, env: Mapping[str, str], *arguments: str) -> None:
    run_to_end("Prefect deploy", ["prefect", "--no-prompt", *arguments], workspace.root / "logs", env)
