"""Fills the shipped prefect.yaml for each study of a workspace, and deploys it with Prefect's own command."""

import json
import shlex
import sys
from collections.abc import Mapping
from datetime import time
from pathlib import Path
from typing import Any

import yaml

import nextbar
from nextbar.output.storage import write_text
from nextbar.services.processes import run_to_end
from nextbar.study.file import read_study
from nextbar.study.settings import Study
from nextbar.study.workspace import Workspace


def template_path() -> Path:
    """Inside the package when installed from a wheel, and beside it in a checkout."""
    package = Path(nextbar.__file__).parent
    return next(path for path in (package / "prefect.yaml", package.parent / "prefect.yaml") if path.exists())


def pool_name(workspace: Workspace) -> str:
    """Its own, so that on a shared server no other workspace's worker takes its runs."""
    return f"nextbar-{workspace.id[:8]}"


def daily_time(workspace: Workspace, study: Study) -> tuple[time, str]:
    """The study's own time and zone. Left at their defaults, when the last of its Yahoo symbols has its bar."""
    chosen = study.daily_at, study.timezone
    if not study.symbols or chosen != (Study().daily_at, Study().timezone):
        return chosen
    import pandas as pd

    from nextbar.data.yahoo import cached_instruments

    today = pd.Timestamp.now().normalize()
    times = [one.ready_at(today) for one in sorted(cached_instruments(study.symbols, workspace.cache / "yahoo"))]
    return (max(times).time(), str(max(times).tz)) if times else chosen


def workspace_deployments(workspace: Workspace) -> dict[str, Any]:
    template = yaml.safe_load(template_path().read_bytes())
    deployments = []
    for file in workspace.study_files():
        study, name = read_study(file), file.parent.name
        at, timezone = daily_time(workspace, study)
        # Through JSON, to part the entries that the template shares.
        for deployment in json.loads(json.dumps(template["deployments"])):
            deployment["name"] = deployment["parameters"]["name"] = name
            deployment["work_pool"]["name"] = pool_name(workspace)
            # Given a command, the worker keeps each run in its own process group, so that they all end together.
            deployment["work_pool"]["job_variables"] = {"command": shlex.join([sys.executable, "-m", "prefect.engine"])}
            for schedule in deployment.get("schedules", ()):
                schedule["timezone"] = study.timezone
                if schedule["slug"] == "after-the-close":
                    schedule |= {"cron": f"{at.minute} {at.hour} * * *", "timezone": timezone}
            deployments.append(deployment)
    return template | {"deployments": deployments}


def run_prefect(workspace: Workspace, env: Mapping[str, str], *arguments: str) -> None:
    run_to_end("Prefect deploy", ["prefect", "--no-prompt", *arguments], workspace.root / "logs", env)


def deploy(workspace: Workspace, deployments: dict[str, Any], env: Mapping[str, str]) -> None:
    file = workspace.root / "prefect" / "prefect.yaml"
    write_text(file, yaml.safe_dump(deployments, sort_keys=False))
    env = {**env, "NEXTBAR_WORKSPACE": str(workspace.root)}
    run_prefect(workspace, env, "deploy", "--all", "--prefect-file", str(file))
