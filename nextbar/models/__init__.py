"""Internal: fits models by purged walk-forward, and turns their scores into probabilities. See docs/models.md.

1. `choosing` turns the study's model names into `Model`s of the `catalogue`. `folds` cuts the dates into test windows.
2. `fold_data` imputes, scales and weights each fold's rows once, for all models.
3. `fitting` runs one model on one fold: `training` tunes and fits it, and `importance` explains it. A classifier
   is fitted on the label, and a regressor or a ranker on one of `targets`. The models of `rules` need no fitting.
   `forest`, `svm` and `conditional` are our own estimators. `boosted_scores` scores scikit-learn's boosting faster.
4. `calibration` maps scores to probabilities, learning only from earlier folds.
5. `forecaster` packs the model refitted on all the data with everything that it needs to predict.
"""
