"""Internal: MLflow runs, the registry and the forecast ledger."""
