"""The reference job beside PyBroker and beside bare scikit-learn: `make bench`."""

import argparse
import sys
import tempfile
from pathlib import Path

from benchmarks.measure import measure, nextbar, reference_bars, stages

JOB = ["--models", "naive_bayes,logistic,linear_svm,random_forest", "--folds", "5", "--no-tune"]


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("us350", type=Path)
    parser.add_argument("--peer-python", help="a Python that has PyBroker; without it only nextbar runs")
    parser.add_argument("--release-python", help="a Python that has an earlier nextbar, to time beside this one")
    parser.add_argument(
        "--bare-fits", action="store_true", help="also time the fits alone, with and without bounds on rows"
    )
    options = parser.parse_args()
    with tempfile.TemporaryDirectory() as scratch:
        reference_bars(options.us350).to_parquet(bars := Path(scratch, "reference.parquet"))

        def run(workspace, **settings):
            return nextbar("run", "--file", bars, *JOB, "--workspace", Path(scratch, workspace), **settings)

        ours, repeat = run("first"), run("first")
        print(f"| nextbar, new workspace | {ours} | {ours.output['fits']} | {stages(ours)}")
        print(f"| nextbar, repeated | {repeat} | {repeat.output['fits']} | {stages(repeat)}")
        nextbar("backtest", "--workspace", Path(scratch, "first"), warm=True)
        warm = run("second", warm=True)
        print(f"| nextbar, new workspace, from a warm process | {warm.seconds:.1f} s | {stages(warm)}")
        print(ours.output["verdict"]["sentence"], flush=True)
        if options.release_python:
            print(f"| The earlier release | {run('release', python=options.release_python)} |", flush=True)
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
        if options.bare_fits:
            for estimators in ("equal", "unbounded"):
                bare = measure(sys.executable, "-m", "benchmarks.bare_fits", bars, estimators)
                print(f"| Bare fits, {estimators} | {bare} | {bare.output['seconds']}", flush=True)
                aucs[estimators] = bare.output["auc"]
        for side, by_model in aucs.items():
            print(f"AUC, {side}:", ", ".join(f"{name} {auc:.4f}" for name, auc in sorted(by_model.items())))


if __name__ == "__main__":
    main()
