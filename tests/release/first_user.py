"""A script for the first release's Python: make a workspace in a folder, and record all that the release answered."""

import json
import sys
from pathlib import Path

import nextbar  # isort: skip  Turns telemetry off before the libraries are imported.
import mlflow
import pandas as pd
import surface

from nextbar.data.simulated import simulate_market
from nextbar.features.dataset import build_dataset
from nextbar.study import Study

TRAINED_TO, DAILY_RUNS = 650, 4
FEATURE_FILE = """
def reach(bars):
    return bars["close"] / bars["high"].rolling(10).max()
"""
STUDY_FILE = """
name: old
files: prices.csv
features: [all, signals.py:reach]
regimes: true
models: [logistic]
tune: false
folds: 2
"""


def write_inputs(folder):
    """clean.csv has three symbols that pay a dividend. prices.csv adds one with a late fault."""
    bars = simulate_market(4, 700, edge="linear", strength=0.3, seed=7).bars
    days = [f"{day:%F}" for day in bars["date"].unique()]
    bars = bars.assign(adj_close=bars["close"].where(bars["date"] > days[300], 0.99 * bars["close"])).round(4)
    faulty = bars["symbol"] == "S0003"
    bars.loc[faulty & (bars["date"] == days[600]), "close"] = -1
    bars[~faulty].to_csv(folder / "clean.csv", index=False)
    bars.to_csv(folder / "prices.csv", index=False)
    (folder / "signals.py").write_text(FEATURE_FILE)
    (folder / "study.yaml").write_text(STUDY_FILE)
    return days


def use_commands(folder, days):
    def command(*arguments, **expected):
        return surface.run_command(folder / "workspace", *arguments, **expected)

    said = {"run": command("run", "--study", folder / "study.yaml", "--end", days[TRAINED_TO])}
    said["run again"] = command("run", "--name", "old", "--end", days[TRAINED_TO])
    said["backtest"] = command(*surface.BACKTEST)
    for day in days[TRAINED_TO + 1 :][:DAILY_RUNS]:
        said["daily"] = command("daily", "--as-of", day)
    said["rollback"] = command("rollback")
    said["promote"] = command("promote", 2)
    said["status"] = command("status", "--export", folder / "ledger.csv")
    said["check"] = command("check", "--name", "old", exit_code=2)
    said["prune"] = command("prune", "--dry-run")
    said["selfcheck"] = command(*surface.SELFCHECK)
    said["error"] = command("status", "--name", "absent", exit_code=2)
    return said


def record(folder):
    days = write_inputs(folder)
    said = use_commands(folder, days)
    frames = surface.frames(folder / "clean.csv", folder / "prices.csv")

    dataset = build_dataset(frames["read_bars"], Study())
    values = pd.DataFrame(dataset.features, columns=dataset.names)
    frames["features"] = dataset.keys[["date", "symbol", "label"]].astype({"symbol": "str"}).join(values)
    uri = said["run"]["tracking_uri"]
    model = mlflow.MlflowClient(uri, uri).get_model_version_download_uri("old", "2")
    frames["forecasts"] = mlflow.pyfunc.load_model(model).predict(frames["read_bars"])
    for name, frame in frames.items():
        frame.to_parquet(folder / f"{name}.parquet")

    facts = {
        "said": said,
        "days": days,
        "trained_to": days[TRAINED_TO],
        "model": model,
        "flags": surface.flags(),
        "signatures": surface.signatures(),
        "names": nextbar.__all__,
        "settings": Study().model_dump(mode="json"),
        "modules": [module.__file__ for name, module in sys.modules.items() if name.split(".")[0] == "nextbar"],
    }
    (folder / "facts.json").write_text(json.dumps(facts))


if __name__ == "__main__":
    record(Path(sys.argv[1]))
