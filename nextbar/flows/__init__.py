"""The Prefect flows: train, backtest, daily and promote. Their names and parameters are public.

Each takes the study's lock, runs its steps as tasks, publishes a page in the Prefect UI and returns its command's JSON.
"""
