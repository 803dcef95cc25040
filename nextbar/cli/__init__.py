"""The command line. Commands import their libraries when they run, so that `--help` is instant."""

import click

from nextbar import __version__
from nextbar.cli import operate, record, research, trading


@click.group(context_settings={"help_option_names": ["-h", "--help"], "max_content_width": 110})
@click.version_option(__version__, prog_name="nextbar")
def main() -> None:
    """Can any classifier predict your symbols' next move, would it have paid, and what does it say today?

    Try `nextbar run --demo`, then `nextbar backtest`.
    """


for _command in (*research.COMMANDS, *record.COMMANDS, *trading.COMMANDS, *operate.COMMANDS):
    main.add_command(_command)
