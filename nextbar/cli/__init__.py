"""The command line. Each command returns one JSON object, which is printed as text unless --json is given.

The modules are named after the packages that do the work: `train`, `research`, `live`, and `workspace` for upkeep.
`harness` handles errors and starts flows, `settings` turns flags into a study, and `terminal` prints.
A command imports its libraries only when it runs, so that `nextbar --help` is instant.
"""

import sys
from collections.abc import Sequence
from pathlib import Path
from typing import Any

import click

from nextbar import __version__
from nextbar.cli import live, research, train, workspace
from nextbar.cli.harness import MAY_FORK


class _Program(click.Group):
    """Run as the `nextbar` script, it may hand its command to a warm process. Called from other code, it never does."""

    def main(self, args: Sequence[str] | None = None, *others: Any, **settings: Any) -> Any:
        if args is None and Path(sys.argv[0]).name == "nextbar":
            settings["obj"] = MAY_FORK
        return super().main(args, *others, **settings)


@click.group(
    cls=_Program,
    commands=[
        *(train.run, train.experiment, train.check, train.selfcheck),
        *(research.backtest, research.runs, research.compare, research.holdout),
        *(live.daily, live.status, live.orders, live.promote, live.rollback),
        *(workspace.init, workspace.up, workspace.deploy, workspace.archive, workspace.prune, workspace.restore),
    ],
    context_settings={"help_option_names": ["-h", "--help"], "max_content_width": 110},
)
@click.version_option(__version__, prog_name="nextbar")
def main() -> None:
    """Can any classifier predict your symbols' next move, would it have paid, and what does it say today?

    Try `nextbar run --demo`, then `nextbar backtest`.
    """
