"""The commands that look after a workspace: `up`, `prune` and `restore`."""

import signal
import sys
from contextlib import suppress

import click

from nextbar.cli.harness import command, reporting, workspace_option
from nextbar.cli.terminal import Result, print_line, print_table

_PORT = click.IntRange(1, 65535)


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


def show_prune(result: Result) -> None:
    rows = [
        (one["kind"], f"{one['bytes'] / 1e6:,.1f}", f"{one['prunable_bytes'] / 1e6:,.1f}") for one in result["holdings"]
    ]
    print_table(["", "Held (MB)", "Deletable (MB)" if result["dry_run"] else "Deleted (MB)"], rows)


@command(show_prune)
@click.option("--dry-run", is_flag=True, help="Show what would be deleted, and delete nothing.")
def prune(workspace: str | None, dry_run: bool) -> Result:
    """Show the workspace's disk use, and delete the files that no model or forecast needs."""
    from nextbar.study.workspace import Workspace
    from nextbar.tracking import prune as pruning

    return {"dry_run": dry_run, "holdings": pruning.prune(Workspace.open(workspace), dry_run=dry_run)}


@command(lambda result: print_line(result["file"]))
@click.argument("data_hash", metavar="HASH")
def restore(workspace: str | None, data_hash: str) -> Result:
    """Restore the bars behind a forecast as a Parquet file, for --file. HASH is the ledger's data_hash."""
    from nextbar.data.snapshots import restore_snapshot
    from nextbar.study.workspace import Workspace

    return {"file": str(restore_snapshot(Workspace.open(workspace).snapshots, data_hash))}
