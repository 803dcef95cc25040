"""The commands for running a study day by day."""

import signal
import sys
from contextlib import suppress
from pathlib import Path

import click

from nextbar.cli.harness import command, name_option, reporting, run_flow, workspace_option
from nextbar.cli.settings import day_option
from nextbar.cli.terminal import Result

_PORT = click.IntRange(1, 65535)


def _run_for_study(flow: str, workspace: str | None, name: str | None, **parameters: object) -> Result:
    from nextbar.study.workspace import Workspace

    space = Workspace.open(workspace)
    return run_flow(flow, space, None, name=space.study(name).title, **parameters)


@command("show_daily")
@name_option
@click.option("--as-of", metavar="DATE", help="Replay a past day, seeing nothing after it.")
def daily(workspace: str | None, name: str | None, as_of: str | None) -> Result:
    """Refresh the bars, score earlier forecasts, forecast, and retrain when due."""
    return _run_for_study("daily", workspace, name, as_of=day_option("--as-of", as_of))


@command("show_status")
@name_option
@click.option("--export", metavar="FILE.csv", help="Also write the whole forecast ledger to this file.")
def status(workspace: str | None, name: str | None, export: str | None) -> Result:
    """The champion, its latest forecasts, the live record, the paper account and feature drift."""
    from nextbar.study.workspace import Workspace

    space = Workspace.open(workspace)
    study = space.study(name)

    from nextbar.live.export import export_ledger
    from nextbar.live.paper import paper_status
    from nextbar.live.status import study_status

    if export:
        export_ledger(space, study, Path(export))
    return study_status(space, study) | {
        "paper_account": paper_status(space, study),
        "exported": export and str(Path(export).resolve()),
    }


@command("show_champion")
@click.argument("version", type=int)
@name_option
def promote(workspace: str | None, name: str | None, version: int) -> Result:
    """Make a registered VERSION the champion."""
    return _run_for_study("promote", workspace, name, version=version)


@command("show_champion")
@name_option
def rollback(workspace: str | None, name: str | None) -> Result:
    """Go back to the champion before this one."""
    return _run_for_study("promote", workspace, name)


@command("show_prune")
@click.option("--dry-run", is_flag=True, help="Only show what the workspace holds and what would go.")
def prune(workspace: str | None, dry_run: bool) -> Result:
    """Show what the workspace holds, and delete what no model or ledger needs."""
    from nextbar.study.workspace import Workspace
    from nextbar.tracking import prune as pruning

    return {"dry_run": dry_run, "holdings": pruning.prune(Workspace.open(workspace), dry_run=dry_run)}


@command("show_restored")
@click.argument("data_hash", metavar="HASH")
def restore(workspace: str | None, data_hash: str) -> Result:
    """Write the bars that a data_hash in the ledger names as a Parquet file, which --file reads."""
    from nextbar.data.snapshots import restore_snapshot
    from nextbar.study.workspace import Workspace

    return {"file": str(restore_snapshot(Workspace.open(workspace).snapshots, data_hash))}


@click.command()
@click.option("--prefect-port", type=_PORT, help="[default: 4200, or the next free one]")
@click.option("--mlflow-port", type=_PORT, help="[default: 5000, or the next free one]")
@workspace_option
def up(workspace: str | None, prefect_port: int | None, mlflow_port: int | None) -> None:
    """Start Prefect, a worker and the MLflow UI on 127.0.0.1, and schedule the workspace's studies."""
    from nextbar.services.up import serve
    from nextbar.study.workspace import Workspace

    click.echo("Starting the servers", err=True)
    terminal = sys.stdout
    for stop in (signal.SIGINT, signal.SIGTERM):
        signal.signal(stop, signal.default_int_handler)
    with reporting(), suppress(KeyboardInterrupt):
        serve(
            Workspace.open(workspace, create=True), prefect_port, mlflow_port, lambda line: click.echo(line, terminal)
        )
    click.echo("Stopped.", err=True)


COMMANDS = (daily, status, promote, rollback, prune, restore, up)
