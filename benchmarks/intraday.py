"""Bars within the day: error rates, the coins beside PyBroker and vectorbt, and ten million one-minute bars."""

import argparse
import re
import sys
import tempfile
import zlib
from dataclasses import dataclass, field
from pathlib import Path

import pandas as pd

from benchmarks.measure import measure, nextbar, stages
from benchmarks.reference import JOB
from benchmarks.simulator import COST_BPS, TOLERANCE, equity_by_vectorbt, random_weights
from benchmarks.verdict import QUICK, SELECTION, claim, line
from nextbar import read_bars, simulate
from nextbar.data.market import MarketData
from nextbar.data.simulated_sessions import simulate_sessions
from nextbar.study.settings import Study
from nextbar.study.timeline import SESSION, SESSION_CLOSE
from nextbar.train.plan import Plan


@dataclass(frozen=True)
class Row:
    """Every market has a U-shaped day and overnight gaps."""

    title: str
    market: dict = field(default_factory=dict)
    settings: dict = field(default_factory=dict)
    symbols: int = 6
    days: int = 150

    def claim(self, plan, number):
        seed = zlib.crc32(self.title.encode()) * 100_000 + number
        bars = simulate_sessions(self.symbols, self.days, 30, seed=seed, **self.market).bars
        return claim([plan], MarketData(bars, timeline=plan.study.timeline))


BOUNCE, THIN = {"bounce": 0.3}, {"bounce": 0.3, "extended": True}
ROWS = [
    Row("Timing: no edge"),
    Row("Timing: a bounce", BOUNCE),
    Row("Timing: a bounce and thin extended hours", THIN),
    Row("Timing: a 6-bar label that ends with the session", BOUNCE, {"horizon": 6, "overnight": False}),
    Row("Selection: a bounce", BOUNCE, SELECTION),
    Row("Selection: a bounce and thin extended hours", THIN, SELECTION),
    Row("Timing: a planted reversal", {"strength": 0.08, "bounce": 0.1}, days=250),
]


def error_rates(options):
    print("| Market | Symbols × days | Skill claimed | Share | 95% interval | Reached |\n|---|---|---|---|---|---|")
    for row in ROWS:
        if re.search(options.only, row.title):
            plan = Plan.from_study(Study(interval="30m", **QUICK | row.settings))
            print(line(row, [row.claim(plan, number) for number in range(options.markets)]), flush=True)


def coins(options):
    bars = read_bars(options.folder)
    compare_equity(bars, options.peer_python)
    with tempfile.TemporaryDirectory() as scratch:
        ours = nextbar("run", "--file", options.folder, "--interval", "1h", *JOB, "--workspace", Path(scratch, "own"))
        print(f"| nextbar, {len(bars):,} bars | {ours} | {stages(ours)}", flush=True)
        bars = bars.drop(columns=[SESSION, SESSION_CLOSE])
        bars = bars.assign(date=bars["date"].dt.tz_convert(None), adj_close=bars["close"])
        bars.to_parquet(file := Path(scratch, "bars.parquet"))
        peer = measure(options.peer_python, Path(__file__).parent / "peers" / "pybroker_job.py", file, "plain")
        print(f"| PyBroker, plain estimators | {peer} | {peer.seconds / ours.seconds:.1f} times as long")


def compare_equity(bars, python):
    """On the coins with long histories, and the hours in which all have a bar. Their orders fill at the next close."""
    whole = bars[bars.groupby("symbol")["date"].transform("size") > 0.8 * bars["date"].nunique()]
    whole = whole[whole.groupby("date")["symbol"].transform("size") == whole["symbol"].nunique()]
    whole = whole.drop(columns=["open", "high", "low", "volume"])
    weights, cost_bps = random_weights(whole), COST_BPS / 10
    ours = simulate(whole, weights, cost_bps=cost_bps)
    theirs = equity_by_vectorbt(whole.assign(open=whole["close"], adj_close=whole["close"]), weights, cost_bps, python)
    difference = float((ours.equity / theirs - 1).abs().max(skipna=False))
    print(f"vectorbt, {len(ours.trades):,} trades: largest relative difference in equity {difference:.1e}", flush=True)
    if not difference <= TOLERANCE:
        sys.exit(f"Equity differs from vectorbt's by more than {TOLERANCE}.")


def minutes(options):
    with tempfile.TemporaryDirectory() as scratch:
        folder, workspace = Path(scratch, "bars"), ("--workspace", Path(scratch, "workspace"))
        folder.mkdir()
        bars = simulate_sessions(options.symbols, 504, 1, bounce=0.1).bars.drop(columns=[SESSION, SESSION_CLOSE])
        bars["date"] = (bars["date"] - pd.Timedelta(minutes=1)).dt.tz_localize("UTC")
        for symbol, own in bars.groupby("symbol"):
            own.to_parquet(folder / f"{symbol}.parquet", index=False)
        count = len(bars)
        del bars, own
        run = nextbar("run", "--file", folder, "--interval", "1m", "--no-tune", *workspace)
        print(f"| run, {count:,} bars | {run} | {stages(run)} |", flush=True)
        print(f"| backtest | {nextbar('backtest', *workspace)} |")


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    jobs = parser.add_subparsers(required=True)
    (rates := jobs.add_parser("rates")).set_defaults(job=error_rates)
    rates.add_argument("--markets", type=int, default=200)
    rates.add_argument("--only", default="", help="rows whose title matches this pattern")
    (real := jobs.add_parser("coins")).set_defaults(job=coins)
    real.add_argument("folder", type=Path, help="files of hourly bars")
    real.add_argument("--peer-python", required=True, help="a Python that has PyBroker and vectorbt")
    (large := jobs.add_parser("minutes")).set_defaults(job=minutes)
    large.add_argument("--symbols", type=int, default=50)
    options = parser.parse_args()
    options.job(options)


if __name__ == "__main__":
    main()
