"""A script for an old release's Python: make a workspace in a folder, and record all that the release answered.

It runs on old code only, so it may import that code's internal modules.
"""

import json
import shutil
import sys
from functools import partial
from importlib import import_module
from pathlib import Path

import nextbar  # isort: skip  Turns telemetry off before the libraries are imported.
import mlflow
import numpy as np
import pandas as pd
import surface
from surface import OLD, SEALED

from nextbar.data.simulated import simulate_market
from nextbar.features.dataset import build_dataset

IS_FIRST_RELEASE = nextbar.__version__ == "0.1.0"
Study = import_module("nextbar.study" if IS_FIRST_RELEASE else "nextbar.study.settings").Study
TRAINED_TO, DAILY_RUNS, SEALED_FROM = 650, 4, 560
FEATURE_FILE = """
def reach(bars):
    return bars["close"] / bars["high"].rolling(10).max()
"""
FIRST_STUDY = """
name: old
files: prices.csv
features: [all, signals.py:reach]
regimes: true
models: [logistic]
tune: false
folds: 2
"""
STUDY_WITH_TABLES = """
name: old
files: prices.csv
on_error: exclude
features: [all, signals.py:reach, "column:mood", "column:news", "column:vix", "column:eps", "category:sector"]
tables:
  vix: {file: vix.csv, lag: 1, max_age: 5}
  earnings: {file: earnings.csv, known: published}
  sectors: {file: sectors.csv}
universe: members.csv
regimes: true
models: [logistic, decision_tree, ensemble]
params: {decision_tree: {max_depth: 2}}
tune: false
folds: 2
trading: {strategy: long_short, smoothing: 2, cost_bps: 3}
"""


def write_prices(folder):
    """clean.csv has symbols that pay a dividend. prices.csv adds one with a late fault."""
    bars = simulate_market(4 if IS_FIRST_RELEASE else 7, 700, edge="linear", strength=0.3, seed=7).bars
    days = [f"{day:%F}" for day in bars["date"].unique()]
    bars = bars.assign(adj_close=bars["close"].where(bars["date"] > days[300], 0.99 * bars["close"]))
    bars = (bars if IS_FIRST_RELEASE else with_planted_columns(bars)).round(4)
    faulty = bars["symbol"] == surface.FAULTY
    bars.loc[faulty & (bars["date"] == days[600]), "close"] = -1
    bars[~faulty].to_csv(folder / "clean.csv", index=False)
    bars.to_csv(folder / "prices.csv", index=False)
    return days, sorted(bars["symbol"].unique())


def with_planted_columns(bars):
    """Two edges, so that the ensemble beats both of its members.

    `mood` is higher before a rise, which the logistic model learns. `news` is further from zero before a rise, which
    only the tree can learn.
    """
    rng, opens = np.random.default_rng(0), bars.groupby("symbol")["open"]
    rises = opens.shift(-2) > opens.shift(-1)
    news = rng.choice([-1, 1], len(bars)) * (2 + 0.45 * rises + 0.5 * rng.standard_normal(len(bars)))
    return bars.assign(mood=0.4 * rises + rng.standard_normal(len(bars)), news=news)


def write_tables(folder, days, symbols):
    rng = np.random.default_rng(1)
    periods = [(symbol, days[at], days[at + 20]) for symbol in symbols for at in range(0, len(days) - 20, 63)]
    # The first symbol joins late. The second leaves, and comes back.
    spells = [(symbols[0], days[200], None), (symbols[1], days[0], days[350]), (symbols[1], days[450], None)]
    spells += [(symbol, days[0], None) for symbol in symbols[2:]]
    tables = {
        "vix": pd.DataFrame({"date": days, "vix": rng.uniform(10, 30, len(days))}),
        "earnings": pd.DataFrame(periods, columns=["symbol", "date", "published"]).assign(eps=rng.random(len(periods))),
        "sectors": pd.DataFrame({"symbol": symbols, "sector": np.resize(["banks", "mines"], len(symbols))}),
        "members": pd.DataFrame(spells, columns=["symbol", "start", "end"]),
        "held": pd.DataFrame({"symbol": symbols[:2], "shares": [7, -5]}),
    }
    for name, table in tables.items():
        table.to_csv(folder / f"{name}.csv", index=False)


def write_long_history(folder):
    """Enough bars for a monthly study, with bursts of volume that last long enough to show in monthly bars."""
    bars = simulate_market(6, 1900, edge="sectors", seed=8).bars
    in_burst = np.arange(len(bars)) % 400 < 30
    bars.assign(volume=bars["volume"] * np.where(in_burst, 8, 1)).to_parquet(folder / "long.parquet")


def use_commands(folder, days):
    command = partial(surface.run_command, folder / "workspace")
    said = {"run": command("run", "--study", folder / "study.yaml", "--end", days[TRAINED_TO])}
    if not IS_FIRST_RELEASE:
        said |= do_research(folder, days)
    said["run again"] = command("run", *OLD, "--end", days[TRAINED_TO])
    said["backtest"] = command(*surface.BACKTEST)
    for day in days[TRAINED_TO + 1 :][:DAILY_RUNS]:
        said["daily"] = command("daily", *OLD, "--as-of", day)
    said["rollback"] = command("rollback", *OLD)
    said["promote"] = command("promote", 2, *OLD)
    said["status"] = command("status", *OLD, "--export", folder / "ledger.csv")
    said["check"] = command("check", *OLD, exit_code=2)
    said["prune"] = command("prune", "--dry-run")
    said["selfcheck"] = command(*surface.SELFCHECK)
    said["error"] = command("status", "--name", "absent", exit_code=2)
    if not IS_FIRST_RELEASE:
        said["sweep"] = command(*surface.SWEEP)
        said["orders"] = command(*surface.ORDERS, "--holdings", folder / "held.csv", "--export", folder / "orders.csv")
        said["runs"] = command("runs")
        said["compare"] = command("compare", "old", "notebook")
        # In a copy, so that the workspace still holds this day's bars only as a delta.
        copy = shutil.copytree(folder / "workspace", folder / "restored")
        last_hash = pd.read_csv(folder / "ledger.csv")["data_hash"].iloc[-1]
        said["restore"] = surface.run_command(copy, "restore", last_hash)
    return said


def do_research(folder, days):
    """Two more tries: one from Python, and a study whose hold-out is then opened."""
    command = partial(surface.run_command, folder / "workspace")
    surface.try_in_notebook(folder, folder / "workspace")
    study = ["--file", folder / "prices.csv", "--preset", "selection", "--folds", 2, "--holdout", days[SEALED_FROM]]
    return {"sealed run": command("run", *SEALED, *study), "holdout": command("holdout", *SEALED)}


def feature_values(folder):
    if not IS_FIRST_RELEASE:
        return {name: surface.feature_values(folder, name) for name in surface.FEATURE_STUDIES}
    # A result of the first release has no `features`.
    dataset = build_dataset(nextbar.read_bars(folder / "clean.csv"), Study())
    values = pd.DataFrame(dataset.features, columns=dataset.names)
    return {"standard": dataset.keys[["date", "symbol", "label"]].astype({"symbol": "str"}).join(values)}


def record(folder):
    days, symbols = write_prices(folder)
    (folder / "signals.py").write_text(FEATURE_FILE)
    (folder / "study.yaml").write_text(FIRST_STUDY if IS_FIRST_RELEASE else STUDY_WITH_TABLES)
    if not IS_FIRST_RELEASE:
        write_tables(folder, days, symbols)
        write_long_history(folder)
    said = use_commands(folder, days)

    results = surface.Results.of(folder, nextbar.__version__)
    frames = results.frames | {f"features {name}": frame for name, frame in feature_values(folder).items()}
    uri = said["run"]["tracking_uri"]
    model = mlflow.MlflowClient(uri, uri).get_model_version_download_uri("old", "2")
    frames["forecasts"] = mlflow.pyfunc.load_model(model).predict(frames["read_bars"])
    if not IS_FIRST_RELEASE:
        frames["runs"] = nextbar.runs(folder / "workspace")
    (folder / "frames").mkdir()
    for name, frame in frames.items():
        frame.to_parquet(folder / "frames" / f"{name}.parquet")

    facts = {
        "said": said,
        "days": days,
        "trained_to": days[TRAINED_TO],
        "clean_symbols": len(symbols) - 1,
        "model": model,
        "flags": surface.flags(),
        "signatures": surface.signatures() | results.methods,
        "result_values": results.values,
        "result_frames": list(results.frames),
        "names": nextbar.__all__,
        "settings": Study().model_dump(mode="json"),
        "modules": [module.__file__ for name, module in sys.modules.items() if name.split(".")[0] == "nextbar"],
    }
    (folder / "facts.json").write_text(json.dumps(facts))


if __name__ == "__main__":
    record(Path(sys.argv[1]))
