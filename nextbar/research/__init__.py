"""Keeps count of all that was tried, so that a verdict can allow for picking the best of many tries. Internal.

`record` stores every run, hold-out opening and backtest trial. `tries` decides which of them are distinct tries, and
corrects both verdicts for them. `upgrade` brings older workspaces into the record. `backtest`, `compare` and `holdout`
are the commands of those names, `sweep` lists the trials of a backtest, and `seal` keeps a hold-out between runs.
"""
