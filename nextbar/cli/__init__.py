"""The command line. Each command returns one JSON object, which is printed as text unless --json is given.

The modules are named after the packages that do the work: `train`, `research`, `live`, and `workspace` for upkeep.
`harness` handles errors and starts flows, `settings` turns flags into a study, and `terminal` prints.
A command imports its libraries only when it runs, so that `nextbar --help` is instant.
"""

import click

from nextbar import __version__
from nextbar.cli import live, research, train, workspace


@click.group(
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
