"""What a program sees of nextbar. The first release and today's code both run this, so it uses public names alone."""

import inspect
import json
from importlib import import_module
from importlib.metadata import distribution

import click
from click.testing import CliRunner

import nextbar

FLOWS = ("train", "daily", "backtest", "promote")
QUICK = {"tune": False, "folds": 2}
BACKTEST = ["backtest", "--strategy", "long_flat,long_short", "--cost-bps", "2"]
SELFCHECK = ["selfcheck", "--markets", "1", "--symbols", "2", "--days", "600", "--models", "logistic", "--no-tune"]


def command_line():
    (script,) = distribution("nextbar").entry_points.select(group="console_scripts", name="nextbar")
    return script.load()


def run_command(workspace, *arguments, exit_code=0):
    """The JSON object that a command prints."""
    words = [*map(str, arguments), "--workspace", str(workspace), "--json"]
    result = CliRunner().invoke(command_line(), words, catch_exceptions=False)
    assert result.exit_code == exit_code, result.stderr
    return json.loads(result.stdout)


def flags():
    """How each flag and argument is written, under a key such as `run --file`."""
    main, found = command_line(), {}
    context = click.Context(main, **main.context_settings)
    for name in main.list_commands(context):
        parameters = main.get_command(context, name).get_params(context)
        arguments = [one for one in parameters if isinstance(one, click.Argument)]
        for one in parameters:
            spellings = [f"argument {arguments.index(one)}"] if one in arguments else one.opts + one.secondary_opts
            for spelling in spellings:
                found[f"{name} {spelling}"] = {
                    "takes_value": not getattr(one, "is_flag", False),
                    "repeats": one.multiple or one.nargs < 0,
                    "required": one.required,
                }
    return found


def signatures():
    """The parameters of the public functions and the flows, in order."""
    functions = {name: value for name in nextbar.__all__ if inspect.isfunction(value := getattr(nextbar, name))}
    functions |= {f"flow {name}": getattr(import_module(f"nextbar.flows.{name}"), name).fn for name in FLOWS}
    return {
        name: [
            {
                "name": one.name,
                "kind": one.kind.name,
                "default": None if one.default is one.empty else repr(one.default),
            }
            for one in inspect.signature(function).parameters.values()
        ]
        for name, function in functions.items()
    }


def frames(clean_file, faulty_file):
    """Every frame that the public functions return."""
    bars = nextbar.read_bars(clean_file)
    result = nextbar.evaluate(bars, **QUICK)
    explained = nextbar.evaluate(bars, models=["logistic"], horizon=5, label="beats_median", importance=True, **QUICK)
    closes = bars.pivot(index="date", columns="symbol", values="close")
    weights = ((closes > closes.rolling(20).mean()) - 0.5) / closes.shape[1]
    traded = nextbar.simulate(bars, weights, cost_bps=5, borrow_bps=50)
    verdict = {name: getattr(result.verdict, name) for name in ("skill", "p_value", "detectable_auc", "sentence")}
    return {
        "read_bars": bars,
        "check_bars": nextbar.check_bars(nextbar.read_bars(faulty_file)),
        "leaderboard": result.leaderboard,
        "predictions": result.predictions,
        "findings": result.findings,
        "verdict": bars[:1][[]].assign(selected=result.selected, **verdict),
        "importance": explained.importance,
        "equity": traded.equity.to_frame().join(traded.returns),
        "positions": traded.positions,
        "trades": traded.trades,
    }
