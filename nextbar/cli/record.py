"""The commands on the research record: runs, compare and holdout."""

import click

from nextbar.cli.harness import command, name_option
from nextbar.cli.terminal import Result


@command("show_runs")
@click.option("--name", help="Only this study's runs.")
def runs(workspace: str | None, name: str | None) -> Result:
    """Every training run in the workspace, newest first."""
    from nextbar.output.formats import records
    from nextbar.research.tries import list_runs, open_record
    from nextbar.study.workspace import Workspace

    table = list_runs(open_record(Workspace.open(workspace)))
    table = table[table["name"] == name] if name else table
    return {"runs": records(table.assign(made_at=table["made_at"].dt.strftime("%FT%TZ")))}


@command("show_pairing")
@click.argument("first")
@click.argument("second")
def compare(workspace: str | None, first: str, second: str) -> Result:
    """What differs between two runs, and whether one is the better. Give each one's id, or its study's name."""
    from nextbar.research.compare import pair
    from nextbar.research.tries import open_record
    from nextbar.study.workspace import Workspace

    return pair(open_record(Workspace.open(workspace)), first, second).as_json()


@command("show_holdout")
@name_option
@click.option("--version", type=click.IntRange(1), help="The registered version to judge.  [default: the champion]")
def holdout(workspace: str | None, name: str | None, version: int | None) -> Result:
    """Judge the chosen model on the study's sealed dates. Every opening is counted."""
    from nextbar.research.holdout import open_holdout
    from nextbar.study.workspace import Workspace
    from nextbar.tracking.registry import Registry
    from nextbar.tracking.store import Tracker

    space = Workspace.open(workspace)
    study = space.study(name)
    return open_holdout(Registry(Tracker(space, study.title), study), study, version).as_json()


COMMANDS = (runs, compare, holdout)
