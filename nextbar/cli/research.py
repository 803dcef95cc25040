"""The commands `backtest`, `runs`, `compare` and `holdout`, each after the function that prints its result."""

from contextlib import suppress
from typing import Any

import click

from nextbar.cli.harness import command, flow_runner, hand_over, name_option
from nextbar.cli.settings import day_option, open_study
from nextbar.cli.terminal import Result, number, print_attribution, print_line, print_table, with_interval
from nextbar.errors import InputError, some

_TRIALS_SHOWN = 10


class _WithTradingOptions(click.Command):
    """Adds a flag for each backtest setting on first use, so that `nextbar --help` need not import the settings."""

    def parse_args(self, ctx: click.Context, args: list[str]) -> list[str]:
        with suppress(InputError):  # The command reports it.
            hand_over(ctx, runs_flow=True, may_start=False)  # A warm process has imported the settings already.
        return super().parse_args(ctx, args)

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


def show_backtest(result: Result) -> None:
    if len(result["sweep"]) > 1:
        best = sorted(result["sweep"], key=lambda trial: -(trial["sharpe"] if trial["sharpe"] is not None else -1e9))
        rows = [
            (one["trial"], number(one["sharpe"], ".2f"), number(one["cagr"], ".1%")) for one in best[:_TRIALS_SHOWN]
        ]
        print_table([f"Best of {len(best)} trials", "Sharpe", "CAGR"], rows)
        print_line(f"Probability of backtest overfitting: {number(result['overfitting_probability'], '.0%')}")
    settings = result["settings"]
    print_line()
    print_line(
        f"{result['model']}, {settings['strategy']}, {settings['cost_bps']:g} bp a side, "
        f"{settings['start']} to {settings['end']}"
    )
    print_line(result["description"], "dim")
    shown = {
        "CAGR": ("cagr", ".1%"),
        "Volatility": ("volatility", ".1%"),
        "Sharpe": ("sharpe", ".2f"),
        "Worst drawdown": ("max_drawdown", ".1%"),
        "Exposure": ("exposure", ".0%"),
        "Turnover a year": ("turnover", ".1f"),
    }
    sides = [result["statistics"][side] for side in ("strategy", "day_late", "benchmark")]
    figures = [[title, *(number(side[key], form) for side in sides)] for title, (key, form) in shown.items()]
    print_table(["", "Strategy", "A bar late", result["benchmark"][0].upper() + result["benchmark"][1:]], figures)
    print_attribution(result["attribution"], "return", "Return a year over cash", "z.2%")
    if result["factor_loadings"]:
        *factors, alpha = result["factor_loadings"]
        loadings = [(one["factor"], with_interval(one, "loading", "z.2f")) for one in factors]
        loadings.append(("alpha a year", with_interval(alpha, "loading", "z.2%")))
        print_table(["Factor", "Loading (95% interval)"], loadings)
    if sizes := result["capacity"]:
        rows = [(f"{one['capital']:,.0f}", number(one["sharpe"], ".2f"), number(one["cagr"], ".1%")) for one in sizes]
        print_table(["Capital", "Sharpe", "CAGR"], rows)
    print_line(result["verdict"]["sentence"], "bold")
    print_line(f"Run {result['study_run_id'][:8]}: {result['skill']['sentence']}")
    if result["break_even_bps"] is not None:
        print_line(f"It breaks even at a cost of {result['break_even_bps']:.1f} bp a side.")
    print_line()
    print_line(f"Report:   {result['report']}")
    print_line("          (equity.csv, positions.csv and trades.csv are beside it)", "dim")


@command(show_backtest, runs_flow=True, cls=_WithTradingOptions)
@name_option
@click.option("--run", metavar="ID", help="The training run to trade.  [default: the latest]")
@click.option(
    "--model", multiple=True, metavar="A,B|all", help="The models to trade.  [default: the run's selected model]"
)
def backtest(workspace: str | None, name: str | None, run: str | None, model: tuple[str, ...], **flags: Any) -> Result:
    """Would it have paid? Trade a run's out-of-sample predictions, with costs.

    Flags override the study's `trading` settings. Give several values to a flag marked A,B to try each (a sweep).
    """
    from nextbar.study.sweeps import SWEEPS, as_list, study_settings
    from nextbar.study.workspace import Workspace

    given = {key: value for key, value in flags.items() if value not in (None, ())}
    given |= {key: day_option(f"--{key}", given[key]) for key in ("start", "end") if key in given}
    given = {SWEEPS.get(key, key): as_list(value) if key in SWEEPS else value for key, value in given.items()}
    space = Workspace.open(workspace)
    if run and not name:
        from nextbar.research.tries import study_of_run

        name = study_of_run(space, run)
    study = space.study(name)
    study_settings(study, given)  # A bad value is refused before any server starts.
    with flow_runner(space) as run_flow:
        from nextbar.flows import backtest

        return run_flow(backtest.backtest, name=study.title, run=run, sweep_models=as_list(model), **given)


def show_runs(result: Result) -> None:
    rows = [
        (
            run["run_id"][:8],
            run["made_at"][:16].replace("T", " "),
            run["name"] + " (experiment)" * run["is_experiment"],
            run["user"] or "",
            f"{run['label']}, {run['horizon']}",
            f"{run['symbols']:,}",
            run["selected"],
            number(run["auc"]),
            number(run["p_value"], ".2g"),
        )
        for run in result["runs"]
    ]
    if not rows:
        print_line("There are no runs yet. Start with `nextbar run`.")
        return
    print_table(["Run", "When (UTC)", "Study", "By", "Label", "Symbols", "Selected", "AUC", "p"], rows)
    print_line("These p-values do not allow for the number of runs: the smallest of many can be luck.", "dim")


@command(show_runs)
@click.option("--name", help="List only this study's runs.")
def runs(workspace: str | None, name: str | None) -> Result:
    """List every training run in the workspace, newest first."""
    from nextbar.output.formats import records
    from nextbar.research.tries import list_runs, open_record
    from nextbar.study.workspace import Workspace

    table = list_runs(open_record(Workspace.open(workspace)))
    table = table[table["name"] == name] if name else table
    return {"runs": records(table.assign(made_at=table["made_at"].dt.strftime("%FT%TZ")))}


def show_compare(result: Result) -> None:
    runs = result["runs"]
    rows = [
        ("selected model", *(run["selected"] for run in runs)),
        ("AUC", *(number(run["auc"]) for run in runs)),
        ("p", *(number(run["p_value"], ".2g") for run in runs)),
        *((name, *map(_format_setting, values)) for name, values in result["changed"].items()),
    ]
    print_table(["", *(f"{run['name']} ({run['run_id'][:8]})" for run in runs)], rows)
    if not result["changed"]:
        print_line("Their settings are the same.")
    print_line(result["sentence"], "bold")


def _format_setting(value: object) -> str:
    return "-" if value is None else some(value, 20) if isinstance(value, list) else str(value)


@command(show_compare)
@click.argument("first")
@click.argument("second")
def compare(workspace: str | None, first: str, second: str) -> Result:
    """Show how two runs' settings differ, and test whether one predicts better. Give run ids or study names."""
    from nextbar.research.compare import compare_runs
    from nextbar.research.tries import open_record
    from nextbar.study.workspace import Workspace

    return compare_runs(open_record(Workspace.open(workspace)), first, second).as_json()


def show_holdout(result: Result) -> None:
    print_line(f"{result['model_uri']} ({result['model']}), from {result['first_date']} to {result['last_date']}")
    print_line(f"Its AUC was {number(result['research_auc'])} in research, and is {number(result['auc'])} here.")
    print_line(result["verdict"]["sentence"], "bold")
    rows = [
        (
            f"Opening {count}",
            one["made_at"][:10],
            one["name"],
            one["selected"],
            number(one["auc"]),
            number(one["p_value"], ".2g"),
        )
        for count, one in enumerate(result["history"], 1)
    ]
    print_table(["", "When", "Study", "Model", "AUC", "p"], rows)
    for note in result["notes"]:
        print_line(note)


@command(show_holdout)
@name_option
@click.option("--version", type=click.IntRange(1), help="The registered version to judge.  [default: the champion]")
def holdout(workspace: str | None, name: str | None, version: int | None) -> Result:
    """Test the chosen model on the study's sealed hold-out dates. nextbar counts each time you do this."""
    from nextbar.research.holdout import open_holdout
    from nextbar.tracking.registry import Registry
    from nextbar.tracking.store import Tracker

    space, study = open_study(workspace, name)
    return open_holdout(Registry(Tracker(space, study.title), study), study, version).as_json()
