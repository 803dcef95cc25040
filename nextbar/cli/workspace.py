"""The commands that look after a workspace: `init`, `up`, `deploy`, `archive`, `prune` and `restore`."""

import os
import signal
import sys
from contextlib import suppress

import click

from nextbar.cli.harness import command, reporting, workspace_option
from nextbar.cli.terminal import Result, print_line, print_table
from nextbar.errors import InputError

_PORT = click.IntRange(1, 65535)


def show_init(result: Result) -> None:
    for title in ("workspace", "storage", "tracking"):
        print_line(f"{title.capitalize() + ':':<11}{result[title]}")
    print_line(f"Studies:   {', '.join(result['studies']) or 'none yet'}")
    print_line("To use it, give the first as --workspace or NEXTBAR_WORKSPACE.", "dim")


@command(show_init)
@click.option("--storage", metavar="URL", help="Where a shared workspace keeps large files, such as s3://BUCKET/PATH.")
@click.option("--tracking", metavar="URI|local", help="The MLflow server or database that the workspace is to use.")
@click.option("--from", "source", metavar="DIR", help="A workspace folder whose studies and record are copied in.")
def init(workspace: str | None, storage: str | None, tracking: str | None, source: str | None) -> Result:
    """Make a shared workspace at --workspace postgresql://…, or change any workspace's MLflow server."""
    from nextbar.services.sharing import init_workspace

    return init_workspace(workspace, storage, tracking, source)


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


def show_deploy(result: Result) -> None:
    for line in (*result["deployments"], *result["notes"]):
        print_line(line)
    for name in result["removed"]:
        print_line(f"Removed the deployments of {name}, which is archived.")
    print_line(
        f"The work pool {result['pool']} has {len(result['deployments'])} deployments of this workspace.", "bold"
    )


@command(show_deploy)
@click.option("--pool", required=True, metavar="NAME", help="A work pool of the Prefect server in PREFECT_API_URL.")
def deploy(workspace: str | None, pool: str) -> Result:
    """Deploy every study to your own work pool, each at its own time and zone. Run it again after a change."""
    from nextbar.study.workspace import Workspace

    space = Workspace.open(workspace)
    if not os.environ.get("PREFECT_API_URL"):
        raise InputError("Set PREFECT_API_URL to your Prefect server. With none, `nextbar up` starts one and deploys.")
    from nextbar.services import deploying

    return {"pool": pool} | deploying.deploy(space, pool)


@command(lambda result: print_line(result["message"]))
@click.argument("name", metavar="STUDY")
@click.option("--undo", is_flag=True, help="Bring an archived study back.")
def archive(workspace: str | None, name: str, undo: bool) -> Result:
    """Retire a study: stop its schedules and remove its deployments. Its runs, models and ledger stay."""
    from nextbar.study.workspace import Workspace, study_record

    space = Workspace.open(workspace)
    title = space.study(name).title
    if undo:
        space.records.delete(study_record(title, "archived"))
        message = f"{title} is active again. `nextbar up` or `nextbar deploy` gives it its deployments."
    else:
        space.records.write(study_record(title, "archived"), b"")
        message = f"{title} is archived. Its record stays, and its tries still count."
        if os.environ.get("PREFECT_API_URL"):  # Otherwise `nextbar up` removes the deployments, now or when it starts.
            from nextbar.services.deploying import remove_archived

            remove_archived(space)
        else:
            message += " Its deployments go when `nextbar up` or `nextbar deploy` next runs."
    return {"name": title, "archived": not undo, "message": message}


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
