"""Fills the shipped prefect.yaml for each study of a workspace, and deploys it with Prefect's own command."""

import json
from collections.abc import Mapping
from pathlib import Path
from typing import Any

import yaml

import nextbar
from nextbar.output.storage import write_text
from nextbar.services.processes import running
from nextbar.study.file import read_study
from nextbar.study.workspace import Workspace


def template_path() -> Path:
    """Inside the package when installed from a wheel, and beside it in a checkout."""
    package = Path(nextbar.__file__).parent
    return next(path for path in (package / "prefect.yaml", package.parent / "prefect.yaml") if path.exists())


def pool_name(workspace: Workspace) -> str:
    """Its own, so that on a shared server no other workspace's worker takes its runs."""
    return f"nextbar-{workspace.id[:8]}"


def workspace_deployments(workspace: Workspace) -> dict[str, Any]:
    template = yaml.safe_load(template_path().read_bytes())
    deployments = []
    for file in workspace.study_files():
        study, name = read_study(file), file.parent.name
        # Through JSON, to part the entries that the template shares.
        for deployment in json.loads(json.dumps(template["deployments"])):
            deployment["name"] = deployment["parameters"]["name"] = name
            deployment["work_pool"]["name"] = pool_name(workspace)
            for schedule in deployment.get("schedules", ()):
                schedule["timezone"] = study.timezone
                if schedule["slug"] == "after-the-close":
                    schedule["cron"] = f"{study.daily_at.minute} {study.daily_at.hour} * * *"
            deployments.append(deployment)
    return template | {"deployments": deployments}


def run_prefect(workspace: Workspace, env: Mapping[str, str], *arguments: str) -> None:
    with running("Prefect deploy", ["prefect", "--no-prompt", *arguments], workspace.root / "logs", env) as command:
        if command.process.wait():
            command.require_alive()


def deploy(workspace: Workspace, deployments: dict[str, Any], env: Mapping[str, str]) -> None:
    file = workspace.root / "prefect" / "prefect.yaml"
    write_text(file, yaml.safe_dump(deployments, sort_keys=False))
    env = {**env, "NEXTBAR_WORKSPACE": str(workspace.root)}
    run_prefect(workspace, env, "deploy", "--all", "--prefect-file", str(file))
