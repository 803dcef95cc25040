"""A year of daily runs with seeded faults and kills: `python -m benchmarks.soak`.

Each day calls the daily flow's own steps in this process. Training, and each day that retrains, runs the command.
"""

import argparse
import json
import logging
import os
import signal
import subprocess
import sys
from collections import Counter
from dataclasses import asdict, dataclass
from pathlib import Path
from tempfile import TemporaryDirectory
from unittest.mock import patch

import pandas as pd

from benchmarks.soak_vendor import Fault, Vendor
from nextbar.data.prices import UNCHANGED
from nextbar.data.snapshots import load_snapshot
from nextbar.errors import NextbarError
from nextbar.live.daily import due_retrain, forecast, forecasts_due, record_day
from nextbar.live.today import Today, open_day
from nextbar.output.progress import logger
from nextbar.study.workspace import Workspace
from nextbar.tracking.ledger import Ledger, _insert
from nextbar.tracking.prune import size
from nextbar.tracking.registry import Registry
from nextbar.tracking.store import Tracker

HORIZON = 2
STUDY = f"""
name: soak
files: prices.parquet
calendar: XNYS
label: beats_median
horizon: {HORIZON}
features: [returns]
models: [logistic]
tune: false
folds: 2
retrain_after: 63
"""


@dataclass(frozen=True)
class Soaked:
    forecasts: int
    wrong_outcomes: int  # forecasts that are missing, extra, or scored otherwise than on clean bars
    corrections: int
    faults: dict[str, int]
    unreported: list[str]
    retrains: int
    growth_mb: float  # the ledger and the days' snapshots
    whole_snapshots_mb: float  # what a whole snapshot a day would take
    training_mb: float  # the retrains' snapshots, models and reports


class Desk(logging.Handler):
    """One study's workspace, and all that its user was told on the current day."""

    def __init__(self, folder: Path) -> None:
        super().__init__(logging.INFO)
        self.folder, self.told, self.retrains, self.corrections = folder, [], 0, 0
        self.workspace = Workspace.open(folder / "workspace", create=True)
        self.ledger = Ledger(self.workspace.folder("soak"))

    def emit(self, record: logging.LogRecord) -> None:
        self.told.append(record.getMessage())

    def publish(self, bars: pd.DataFrame) -> None:
        bars.to_parquet(self.folder / "prices.parquet", index=False, compression="zstd")

    def command(self, *arguments: object) -> dict:
        line = [sys.executable, "-m", "nextbar", *map(str, arguments), "--json", "--workspace", self.workspace.root]
        ended = subprocess.run(line, capture_output=True, text=True, check=False)
        if ended.returncode:
            raise RuntimeError(ended.stderr)
        return json.loads(ended.stdout)

    def daily(self, day: pd.Timestamp) -> None:
        study = self.workspace.study("soak")
        registry = Registry(Tracker(self.workspace, "soak"), study)
        try:
            today = open_day(registry, study, day.date())
        except NextbarError as error:
            self.told.append(f"Error: {error}")
            return
        if not isinstance(today, Today):
            self.told.append(today.message)
        else:
            made = forecast(registry, today, forecasts_due(today, self.ledger))
            record = record_day(registry, today, made, self.ledger)
            self.corrections += record.corrected
            if due_retrain(registry, today, record):
                self.retrains += bool(self.command("daily", "--as-of", f"{day:%F}")["retrained"])

    def daily_until_killed(self, day: pd.Timestamp, where: str) -> None:
        """Killed with a snapshot written but not yet named, or with the ledger's transaction all but committed."""
        before = self.ledger.entries()

        def die(*_: object, **__: object) -> None:
            os.kill(os.getpid(), signal.SIGKILL)

        def insert_all_but_the_day(connection: object, table: str, rows: pd.DataFrame) -> None:
            return die() if table == "days" else _insert(connection, table, rows)

        if not (child := os.fork()):
            try:
                if where == "killed in the snapshot":
                    patch("os.fsync", die).start()
                else:
                    patch("nextbar.tracking.ledger._insert", insert_all_but_the_day).start()
                self.daily(day)
            finally:
                os._exit(0)
        was_killed = os.waitstatus_to_exitcode(os.waitpid(child, 0)[1]) == -signal.SIGKILL
        if was_killed and self.ledger.entries().equals(before):
            self.told.append("Killed, and the ledger is as it was.")

    def damage_last_snapshot(self) -> None:
        last = self.ledger.last_day(self.workspace.study("soak").target)
        for file in self.workspace.snapshots.glob(f"{last['data_hash']}.*") if last else ():
            if file.suffix != ".keep":
                file.chmod(0o644)
                os.truncate(file, 100)


def is_reported(fault: Fault, told: str) -> bool:
    first = fault.symbols[0]
    signs = {
        "symbols vanish": ("No forecast for", first),
        "bars skipped": ("No forecast for", first),
        "session skipped": ("stale",),
        "file not updated": ("stale",),
        "future bar": ("in the future",),
        "wrong prices": (f"{first} was restated",),
        "bad split": (first, "a split that the prices were not adjusted for"),
        "file empty": ("Error:", "prices.parquet"),
        "snapshot damaged": ("missing or was altered",),
        "no run": (),
    }
    return all(sign in told for sign in signs.get(fault.kind, ("Killed, and the ledger is as it was",)))


def clean_outcomes(vendor: Vendor) -> pd.Series:
    """By date and symbol, straight from the true prices."""
    opens = vendor.true.pivot(index="date", columns="symbol", values="open")
    moves = (opens.shift(-1 - HORIZON) / opens.shift(-1) - 1).loc[vendor.days]
    excess = moves.sub(moves.median(axis=1), axis=0).stack()
    return excess.gt(0).map({True: "up", False: "down"}).mask(excess.abs() <= UNCHANGED, "flat").mask(excess.isna(), "")


def soak(
    folder: Path, *, symbols: int = 100, days: int = 250, history: int = 400, every: int = 5, seed: int = 0
) -> Soaked:
    vendor, desk = Vendor(symbols, history, days, every, seed), Desk(folder)
    desk.publish(vendor.clean(vendor.dates[history - 1]))
    (folder / "study.yaml").write_text(STUDY)
    desk.command("run", "--study", folder / "study.yaml")
    snapshots, held = desk.workspace.snapshots, size(desk.workspace.root) - size(desk.workspace.root / "prefect")

    told, whole = {}, 0
    logger.addHandler(desk)
    logger.setLevel(logging.INFO)
    try:
        for day in vendor.days:
            kind, desk.told = vendor.faults[day].kind if day in vendor.faults else "", []
            desk.publish(vendor.published(day))
            whole += size(folder / "prices.parquet")
            if kind == "snapshot damaged":
                desk.damage_last_snapshot()
            if kind.startswith("killed"):
                desk.daily_until_killed(day, kind)
            elif kind != "no run":
                desk.daily(day)
            told[day] = " ".join(desk.told)
            print(f"Day {len(told)} of {days} {kind}", file=sys.stderr)
    finally:
        logger.removeHandler(desk)

    def reports(fault: Fault) -> str:
        if fault.kind != "wrong prices":
            return told[fault.day]
        # A plausible wrong price can be known only once the vendor changes it.
        whole_runs = (day for day, text in told.items() if "Checking" in text and "Killed" not in text)
        return next((told[day] for day in whole_runs if day >= fault.mended), "")

    entries = desk.ledger.entries()
    load_snapshot(snapshots, entries["data_hash"].iloc[-1])
    found, expected = entries.set_index(["date", "symbol"])["outcome"].fillna("").align(clean_outcomes(vendor))
    pinned = [pin.with_suffix(".parquet") for pin in snapshots.glob("*.keep")]
    growth = size(desk.ledger.path) + size(snapshots) - sum(map(size, pinned))
    return Soaked(
        forecasts=len(entries),
        wrong_outcomes=int((found != expected).sum()),
        corrections=desk.corrections,
        faults=dict(Counter(fault.kind for fault in vendor.faults.values())),
        unreported=[
            f"{one.kind} on {one.day:%F}" for one in vendor.faults.values() if not is_reported(one, reports(one))
        ],
        retrains=desk.retrains,
        growth_mb=round(growth / 1e6, 2),
        whole_snapshots_mb=round(whole / 1e6, 2),
        training_mb=round((size(desk.workspace.root) - size(desk.workspace.root / "prefect") - held - growth) / 1e6, 2),
    )


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    for name, default in soak.__kwdefaults__.items():
        parser.add_argument(f"--{name}", type=int, default=default)
    logger.propagate = False
    with TemporaryDirectory() as scratch:
        result = soak(Path(scratch), **vars(parser.parse_args()))
    print(json.dumps(asdict(result), indent=1))
    sys.exit(bool(result.wrong_outcomes or result.unreported or result.growth_mb >= 100))
