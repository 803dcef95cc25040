"""Internal: thin Prefect tasks."""
