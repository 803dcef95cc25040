"""What a program sees of nextbar. Old releases and today's code all run this, so it uses public names alone."""

import inspect
import json
from dataclasses import dataclass, field
from importlib import import_module
from importlib.metadata import distribution

import click
import pandas as pd
from click.testing import CliRunner

import nextbar

FLOWS = ("train", "daily", "backtest", "promote")
QUICK = {"tune": False, "folds": 2}
FAULTY = "S0003"
OLD, SEALED = ("--name", "old"), ("--name", "sealed")
BACKTEST = ["backtest", *OLD, "--strategy", "long_flat,long_short", "--cost-bps", "2"]
SWEEP = ["backtest", *OLD, "--strategy", "top_bottom", "--top-k", "1,2", "--rebalance", "daily,weekly"]
SWEEP += ["--buffer", "0.5", "--sizing", "inverse_volatility", "--capital", "1000000", "--model", "all"]
ORDERS = ["orders", *OLD, "--capital", "100000", "--explain"]
SELFCHECK = ["selfcheck", "--markets", "1", "--symbols", "2", "--days", "600", "--models", "logistic", "--no-tune"]

_GROUPS = ["all", "rolling", "candles", "residual", "risk", "long_run", "overnight", "abnormal_volume", "seasonality"]
_GROUPS += ["liquidity", "market_state", "calendar"]
_RELATIVE = [f"{prefix}{within}:return_1" for prefix in ("rank", "mean", "net") for within in ("", "(sector)")]
# Between them, these hold every built-in feature at each interval, and every label but the preset's.
FEATURE_STUDIES = {
    "standard": {},
    "daily": {"features": [*_GROUPS, *_RELATIVE], "label": "triple_barrier", "horizon": 5},
    "weekly": {"features": [*_GROUPS, "selection"], "interval": "week", "label": "top_vs_bottom"},
    "monthly": {"features": [*_GROUPS, "selection"], "interval": "month", "label": "large_move"},
}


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
                    "choices": list(getattr(one.type, "choices", ())),
                }
    return found


def signatures():
    """The parameters of the public functions and the flows, in order."""
    functions = {name: value for name in nextbar.__all__ if inspect.isfunction(value := getattr(nextbar, name))}
    functions |= {f"flow {name}": getattr(import_module(f"nextbar.flows.{name}"), name).fn for name in FLOWS}
    return {name: parameters_of(function) for name, function in functions.items()}


def parameters_of(function):
    return [
        {"name": one.name, "kind": one.kind.name, "default": None if one.default is one.empty else repr(one.default)}
        for one in inspect.signature(function).parameters.values()
    ]


def feature_values(folder, study):
    bars = nextbar.read_bars(folder / "clean.csv") if study == "standard" else pd.read_parquet(folder / "long.parquet")
    return nextbar.evaluate(bars, models=["naive_bayes"], **FEATURE_STUDIES[study], **QUICK).features


def try_in_notebook(folder, workspace):
    bars = nextbar.read_bars(folder / "clean.csv")
    return nextbar.evaluate(bars, models=["naive_bayes"], features=["returns"], workspace=workspace, **QUICK)


@dataclass
class Results:
    """All that the public functions return, under names such as `evaluate.verdict.skill`."""

    frames: dict = field(default_factory=dict)
    methods: dict = field(default_factory=dict)  # their parameters
    values: dict = field(default_factory=dict)  # every other attribute, as JSON

    @classmethod
    def of(cls, folder, version):
        """Make the calls that a user of that version could make, on the files in the folder."""
        found, is_first_release = cls(), version == "0.1.0"
        bars = nextbar.read_bars(folder / "clean.csv", **({} if is_first_release else {"extra": "all"}))
        closes = bars.pivot(index="date", columns="symbol", values="close")
        weights = ((closes > closes.rolling(20).mean()) - 0.5) / closes.shape[1]
        found.add("read_bars", bars)
        found.add("check_bars", nextbar.check_bars(nextbar.read_bars(folder / "prices.csv")))
        found.add("simulate", nextbar.simulate(bars, weights, cost_bps=5, borrow_bps=50))
        found.add("evaluate", nextbar.evaluate(bars, **QUICK))
        if is_first_release:
            ranking = {"horizon": 5, "label": "beats_median"}
        else:
            features = {"all": "selection", "sector": "category:sector", "lead": nextbar.panel_feature(lead)}
            tables = {"sectors": {"file": pd.read_csv(folder / "sectors.csv")}}
            ranking = {"preset": "selection", "features": features, "tables": tables}
        selection = nextbar.evaluate(bars, models=["logistic"], importance=True, **ranking, **QUICK)
        found.add("selection", selection)
        if not is_first_release:
            found.add("backtest", traded := selection.backtest(smoothing=[2, 10], capital=1e6))
            # A forecaster's only public attribute is `predict`.
            found.add("forecaster.predict", predict := selection.forecaster().predict)
            found.add("forecaster.predict()", predict(bars))
            found.add("figures", [type(one.plot()).__name__ for one in (selection, traded)])
        return found

    def add(self, name, value):
        if isinstance(value, pd.DataFrame | pd.Series):
            self.frames[name] = pd.DataFrame(value)
        elif callable(value):
            self.methods[name] = parameters_of(value)
        elif hasattr(value, "model_dump"):
            self.values[name] = {setting: getattr(value, setting) for setting in value.model_dump()}
        elif type(value).__module__.startswith("nextbar"):
            for attribute in dir(value):
                if not attribute.startswith("_"):
                    self.add(f"{name}.{attribute}", getattr(value, attribute))
        else:
            self.values[name] = json.loads(json.dumps(value))


def lead(bars):
    """A panel feature: the day's return, less the mean symbol's."""
    returns = bars["close"].groupby("symbol").pct_change()
    return returns - returns.groupby("date").transform("mean")
