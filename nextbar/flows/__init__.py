"""The Prefect flows: train, experiment, backtest, daily, orders and promote. Their names and parameters are public.

Each runs its steps as tasks, publishes a page in the Prefect UI and returns its command's JSON. All but orders hold
the study's lock.
"""
