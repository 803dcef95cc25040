"""Training: from a study to a verdict and a registered model. Nothing here uses Prefect.

1. `plan` turns the study's settings into features, a label and models.
2. `prepare` opens the market, builds and checks the dataset, audits it for look-ahead, and cuts it into folds.
3. `fit` fits every model on every fold, and judges the best against luck.
4. `record` writes the run to MLflow, with its report.
5. `promote` registers the selected model, and decides whether it becomes the champion.

`check` is step 2 alone, `selfcheck` runs steps 2 and 3 on simulated markets, and `retrain` decides what to train again.
"""
