"""The commands that trade: backtest and orders."""

from typing import Any

import click

from nextbar.cli.harness import command, name_option, run_flow
from nextbar.cli.settings import day_option
from nextbar.cli.terminal import Result


class _WithTradingOptions(click.Command):
    """Gains a flag for each backtest setting when it is used, so that `nextbar --help` need not load them."""

    def get_params(self, ctx: click.Context) -> list[click.Parameter]:
        from nextbar.study.sweeps import SWEEPS, described
        from nextbar.study.trading import BacktestSettings

        if not any(parameter.name == "strategy" for parameter in self.params):
            self.params[3:3] = [
                click.Option(
                    [f"--{name.replace('_', '-')}"],
                    multiple=name in SWEEPS,
                    metavar="A,B" if name in SWEEPS else "DATE" if name in ("start", "end") else "VALUE",
                    help=described(name),
                )
                for name in BacktestSettings.model_fields
            ]
        return super().get_params(ctx)


@command("show_backtest")
@name_option
@click.option("--run", metavar="ID", help="The train run to trade.  [default: the latest]")
@click.option("--model", multiple=True, metavar="A,B|all", help="Default: the run's selected model.")
def backtest(workspace: str | None, name: str | None, run: str | None, model: tuple[str, ...], **flags: Any) -> Result:
    """Would it have paid? Trade a run's out-of-sample predictions, with costs.

    Flags override the study's `trading`. Several values of a flag marked A,B make a sweep.
    """
    from nextbar.study.sweeps import SWEEPS, as_list, study_settings
    from nextbar.study.workspace import Workspace

    given = {key: value for key, value in flags.items() if value not in (None, ())}
    given |= {key: day_option(f"--{key}", given[key]) for key in ("start", "end") if key in given}
    given = {SWEEPS.get(key, key): as_list(value) if key in SWEEPS else value for key, value in given.items()}
    space = Workspace.open(workspace)
    study = space.study(name or space.owner_of(run))
    study_settings(study, given)  # A bad value is refused before any server starts.
    return run_flow("backtest", space, None, name=study.title, run=run, sweep_models=as_list(model), **given)


@command("show_orders")
@name_option
@click.option("--capital", metavar="AMOUNT", help="What the account is worth, in cash and in the study's symbols.")
@click.option("--holdings", metavar="FILE", help="What you hold now: symbol and shares, shorts negative.")
@click.option("--explain", is_flag=True, help="Also give the features that moved each symbol's probability most.")
@click.option("--export", "--csv", "export", metavar="FILE.csv", help="Also write the orders to this file.")
def orders(
    workspace: str | None,
    name: str | None,
    capital: str | None,
    holdings: str | None,
    explain: bool,
    export: str | None,
) -> Result:
    """What to buy and sell, from the latest forecasts and the study's `trading`. It places no order."""
    from nextbar.study.workspace import Workspace

    space = Workspace.open(workspace)
    study = space.study(name)

    from nextbar.live.orders import make_orders

    return make_orders(space, study, capital, holdings, explain=explain, export=export)


COMMANDS = (_WithTradingOptions("backtest", None, backtest.callback, backtest.params, backtest.help), orders)
