"""The reference job's fits with scikit-learn alone, on nextbar's features and folds: BARS equal|unbounded

`unbounded` gives every model, and every tree of the forest, every row. The scores go through nextbar's calibration, so
that the AUCs differ from a run's by the bounds alone.
"""

import json
import sys
import time
from dataclasses import replace

import nextbar
from nextbar.features.dataset import build_dataset
from nextbar.models.candidates import choose_candidates
from nextbar.models.folds import walk_forward
from nextbar.models.preparation import FoldData
from nextbar.pipeline.compare import compare_locally
from nextbar.study.settings import Study


def main(path, estimators):
    every_row = {"random_forest": {"max_samples": None}} if estimators == "unbounded" else {}
    study = Study(models="naive_bayes,logistic,linear_svm,random_forest", tune=False, params=every_row)
    dataset = build_dataset(nextbar.read_bars(path), study)
    data = FoldData(dataset, study, walk_forward(dataset.keys, study))
    seconds, auc = {}, {}
    for candidate in choose_candidates(study):
        if every_row:
            candidate = replace(candidate, model=replace(candidate.model, most_rows=len(dataset.keys)))
        started = time.perf_counter()
        auc[candidate.name] = compare_locally(data, [candidate]).leaderboard["auc"][0]
        seconds[candidate.name] = round(time.perf_counter() - started, 1)
    print(json.dumps({"seconds": seconds, "auc": auc}))


if __name__ == "__main__":
    main(*sys.argv[1:])
