"""Turns market data into the features and labels that models learn from.

1. `FeatureSet` resolves a study's settings to features: built-in ones (`catalogue`), columns and users' `functions`.
2. `matrix` computes each feature from what was known at each bar's close.
3. `labels` computes what is to be predicted, from the return that could have been traded.
4. `dataset` joins the two, and `audit` changes later data to test that no earlier value depends on it.

`regimes` and `categories` are fitted inside each fold. `drift` compares recent features with those of training.
"""
