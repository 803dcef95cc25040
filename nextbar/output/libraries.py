"""Keeps the libraries' own logs off the terminal."""

import os


def quieten() -> None:
    """Call before importing MLflow or Prefect, which read these variables then. NEXTBAR_DEBUG=1 shows the logs."""
    if not os.environ.get("NEXTBAR_DEBUG"):
        os.environ.setdefault("MLFLOW_LOGGING_LEVEL", "CRITICAL")
        os.environ.setdefault("PREFECT_LOGGING_HANDLERS_CONSOLE_LEVEL", "CRITICAL")
