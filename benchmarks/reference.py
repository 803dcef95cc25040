"""The reference job beside PyBroker and beside bare scikit-learn: `make bench`."""

import argparse
import sys
import tempfile
from pathlib import Path

import pandas as pd

from benchmarks.measure import measure, nextbar, reference_bars, stages
from benchmarks.simulator import fills_at_every_open

JOB = ["--models", "naive_bayes,logistic,linear_svm,random_forest", "--folds", "5", "--no-tune"]


def beside_release(python, all_bars, folder):
    """On the symbols that fill at every open. Up to 0.2.0, the others had labels that nobody could trade."""
    table, bars, workspace = pd.read_parquet(all_bars), folder / "tradable.parquet", folder / "release"
    table = table.sort_values(["symbol", "date"], ignore_index=True)
    table[fills_at_every_open(table)].to_parquet(bars)
    ours = nextbar("run", "--file", bars, *JOB, "--workspace", folder / "current")
    # -P, so that it is not this checkout's nextbar that it finds in the current folder.
    theirs = measure(python, "-P", "-m", "nextbar", "run", "--file", bars, *JOB, "--workspace", workspace, "--json")
    old, new = (pd.read_parquet(run.output["predictions"]) for run in (theirs, ours))
    pd.testing.assert_frame_equal(
        new.drop(columns=["probability", "score"]), old.drop(columns=["probability", "score"])
    )
    gap = (new["probability"] - old["probability"]).abs().max()
    print(f"| The earlier release | {theirs} | {theirs.seconds / ours.seconds:.2f} times as long", flush=True)
    print(f"The largest difference among {len(new):,} probabilities is {gap:.1e}.", flush=True)


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("us350", type=Path)
    parser.add_argument("--peer-python", help="a Python that has PyBroker; without it only nextbar runs")
    parser.add_argument("--release-python", help="a Python that has an earlier nextbar, to time and compare with")
    options = parser.parse_args()
    with tempfile.TemporaryDirectory() as scratch:
        reference_bars(options.us350).to_parquet(bars := Path(scratch, "reference.parquet"))
        ours, repeat = (nextbar("run", "--file", bars, *JOB, "--workspace", Path(scratch, "workspace")) for _ in "12")
        print(f"| nextbar, new workspace | {ours} | {ours.output['fits']} | {stages(ours)}")
        print(f"| nextbar, repeated | {repeat} | {repeat.output['fits']} | {stages(repeat)}")
        print(ours.output["verdict"]["sentence"], flush=True)
        if options.release_python:
            beside_release(options.release_python, bars, Path(scratch))
        aucs = {"nextbar": {model["name"]: model["auc"] for model in ours.output["models"]}}
        if options.peer_python:
            for estimators in ("equal", "plain"):
                peer = measure(
                    options.peer_python, Path(__file__).parent / "peers" / "pybroker_job.py", bars, estimators
                )
                ratio = peer.seconds / ours.seconds
                print(
                    f"| PyBroker, {estimators} estimators | {peer} | {ratio:.1f} times as long | {peer.output}",
                    flush=True,
                )
            for estimators in ("equal", "unbounded"):
                bare = measure(sys.executable, "-m", "benchmarks.bare_fits", bars, estimators)
                print(f"| Bare fits, {estimators} | {bare} | {bare.output['seconds']}", flush=True)
                aucs[estimators] = bare.output["auc"]
        for side, by_model in aucs.items():
            print(f"AUC, {side}:", ", ".join(f"{name} {auc:.4f}" for name, auc in sorted(by_model.items())))


if __name__ == "__main__":
    main()
