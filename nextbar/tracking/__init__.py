"""Stores runs, models and forecasts. Internal.

`store` logs a study's runs to MLflow, whose local database `database` creates and migrates. `registry` holds the
study's model versions and their roles, saved in the form that `pyfunc` defines. `ledger` is the append-only list of
daily forecasts, in SQLite. `prune` deletes the files that no model and no ledger needs.
"""
