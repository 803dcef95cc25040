"""`nextbar up`: a Prefect server, a worker and the MLflow UI, until interrupted."""

import json
import os
from collections.abc import Callable
from contextlib import ExitStack, suppress
from time import sleep

import httpx
from filelock import Timeout

from nextbar.errors import InputError, NextbarError
from nextbar.live.health import HEALTH
from nextbar.output.credentials import masked, with_password
from nextbar.output.storage import write_text
from nextbar.services.processes import Service, client_environment, prefect_server, run_to_end, running
from nextbar.services.schedules import pool_name, workspace_deployments
from nextbar.study.ports import HOST, USUAL_PORTS, default_port, free_port
from nextbar.study.workspace import Workspace
from nextbar.tracking.server import outside_server
from nextbar.tracking.store import runs_link

_SHARED_POLL_SECONDS = 10


def serve(workspace: Workspace, prefect_port: int | None, mlflow_port: int | None, tell: Callable[[str], None]) -> None:
    """Run until interrupted. A Prefect or MLflow server that the user has is used, and not started."""
    team_prefect = os.environ.get("PREFECT_API_URL")
    tracking = outside_server(workspace)
    team_mlflow = tracking if tracking and tracking.startswith("http") else None
    logs, listing = workspace.root / "logs", workspace.root / "servers.json"
    with ExitStack() as stack:
        try:
            stack.enter_context(workspace.up_lock.acquire(timeout=1))
        except Timeout:
            raise InputError(
                f"`nextbar up` is already running for {workspace.location}. Use it, or stop it first."
            ) from None
        listing.unlink(missing_ok=True)
        asked = {} if team_prefect else {"prefect": prefect_port}
        ports = choose_ports(asked | ({} if team_mlflow else {"mlflow": mlflow_port}), tell)
        prefect_port, mlflow_port = ports.get("prefect", 0), ports.get("mlflow", 0)

        services: list[Service] = []
        env = {} if team_prefect else client_environment(workspace, prefect_port)
        # Passwords go to the children in their environment: other users could read a command line.
        env["NEXTBAR_WORKSPACE"] = with_password(workspace.location)
        if not team_mlflow:
            store = {"MLFLOW_TRACKING_URI": tracking or ""}
            arguments = ["mlflow", str(workspace.root), str(mlflow_port)]
            services.append(stack.enter_context(running("The MLflow server", arguments, logs, store)))
        if not team_prefect:
            services.append(stack.enter_context(prefect_server(workspace, prefect_port, full=True))())
        if not team_mlflow:
            services[0].await_health(mlflow_port, "/health")
        urls = {
            "prefect": team_prefect or env["PREFECT_API_URL"],
            "mlflow": team_mlflow or f"http://{HOST}:{mlflow_port}",
        }
        write_text(listing, json.dumps({name: url for name, url in urls.items() if name in ports}))

        pool, flags = pool_name(workspace), [] if team_prefect else ["--own-server"]
        seen, deployed = _state(workspace), workspace_deployments(workspace)
        index = _deploy(workspace, env, [*flags, "--recover"], tell)
        worker = ["prefect", "worker", "start", "--pool", pool, "--type", "process", "--limit", "2"]
        services.append(
            stack.enter_context(running("The worker", worker, logs, {"PREFECT_WORKER_QUERY_SECONDS": "5"} | env))
        )
        stack.callback(listing.unlink, missing_ok=True)
        prefect_ui = _prefect_ui(urls["prefect"])
        tell(f"Prefect: {prefect_ui}")
        tell(f"MLflow:  {runs_link(workspace, urls['mlflow'])}")
        tell(f"Studies: {prefect_ui}/artifacts/artifact/{index}")
        tell("Ready. Ctrl-C stops everything.")
        while True:
            sleep(_SHARED_POLL_SECONDS if workspace.database else 1)
            for service in services:
                service.require_alive()
            try:
                if seen != (seen := _state(workspace)) and (wanted := workspace_deployments(workspace)) != deployed:
                    _deploy(workspace, env, flags, tell)
                    deployed = wanted
            except NextbarError as error:
                tell(f"The schedules stay as they were: {error}")


def _prefect_ui(api: str) -> str:
    """The server's front page leads to its current UI. Any other path would open the old one."""
    front = api.removesuffix("/api")
    with suppress(httpx.HTTPError):
        front = str(httpx.get(front, headers={"Accept": "text/html"}, follow_redirects=True).url)
    return masked(front.rstrip("/"))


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


def _state(workspace: Workspace) -> list[object]:
    """What the deployments follow from. A run may learn a symbol's kind or hours, and so change its schedule."""
    return [workspace.records.matching(f"studies/*/{name}") for name in ("study.yaml", "archived", "bars-*", HEALTH)]


def _deploy(workspace: Workspace, env: dict[str, str], flags: list[str], tell: Callable[[str], None]) -> str:
    """Returns the id of the artifact that lists the studies."""
    result = workspace.root / "logs" / "deployed.json"
    arguments = ["nextbar.services.deploying", workspace.location, str(result), *flags]
    run_to_end("Prefect deploy", arguments, result.parent, env)
    if names := workspace.active_names():
        tell(f"Deployed daily, train, backtest, experiment and orders for: {', '.join(names)}")
    else:
        tell("There is no active study. Each one is deployed when `nextbar run` has made it.")
    for note in (deployed := json.loads(result.read_bytes()))["notes"]:
        tell(note)
    return str(deployed["index"])
