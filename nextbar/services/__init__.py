"""Internal: the Prefect and MLflow processes behind the commands."""
