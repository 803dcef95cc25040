"""The reference job's fits with scikit-learn alone, on nextbar's features and folds: BARS equal|unbounded

`unbounded` gives every model, and every tree of the forest, every row. The scores go through nextbar's calibration, so
that the AUCs differ from a run's by the bounds alone.
"""

import json
import sys
import time
from dataclasses import replace

import nextbar
from nextbar.data.market import MarketData
from nextbar.study.settings import Study
from nextbar.train.fit import fit_and_judge
from nextbar.train.plan import Plan
from nextbar.train.prepare import prepare


def main(path, estimators):
    every_row = {"random_forest": {"max_samples": None}} if estimators == "unbounded" else {}
    study = Study(models="naive_bayes,logistic,linear_svm,random_forest", tune=False, params=every_row)
    plan = Plan.from_study(study)
    ready = prepare(MarketData(nextbar.read_bars(path)), plan, checked=False)
    seconds, auc = {}, {}
    for model in plan.models:
        if every_row:
            model = replace(model, most_rows=len(ready.dataset.keys))
        started = time.perf_counter()
        auc[model.name] = fit_and_judge(replace(ready, plan=replace(plan, models=(model,)))).comparison.leaderboard[
            "auc"
        ][0]
        seconds[model.name] = round(time.perf_counter() - started, 1)
    print(json.dumps({"seconds": seconds, "auc": auc}))


if __name__ == "__main__":
    main(*sys.argv[1:])
