"""Runs one server as a child that cannot outlive its parent: `python -m nextbar.services.child ROLE ARG...`."""

import gc
import os
import runpy
import signal
import sys
import threading


def _die_with_parent(parent_pipe: int) -> None:
    # The pipe closes when the parent ends, even by kill -9.
    os.read(parent_pipe, 1)
    os.killpg(0, signal.SIGKILL)


def _run_module(module: str, *arguments: str) -> None:
    sys.argv = [module, *arguments]
    runpy.run_module(module, run_name="__main__", alter_sys=True)


def _serve_mlflow(root: str, port: str) -> None:
    from nextbar.study.workspace import Workspace
    from nextbar.tracking.database import ready_database

    # Pass the URI in the environment: other users could read its password from a command line.
    store = os.environ.pop("MLFLOW_TRACKING_URI", None) or ready_database(Workspace.open(root))
    os.environ.update(MLFLOW_BACKEND_STORE_URI=store, MLFLOW_SERVER_ENABLE_JOB_EXECUTION="false")
    _run_module(
        *("mlflow", "server", "--host", "127.0.0.1", "--port", port, "--workers", "1"),
        *("--no-serve-artifacts", "--default-artifact-root", f"{root}/artifacts"),
    )


if __name__ == "__main__":
    threading.Thread(target=_die_with_parent, args=[os.dup(0)], daemon=True).start()
    os.dup2(os.open(os.devnull, os.O_RDONLY), 0)
    # Imports make millions of long-lived objects, and scanning them takes a third of start-up.
    gc.set_threshold(100_000)
    role, *given = sys.argv[1:]
    if role == "mlflow":
        _serve_mlflow(*given)
    else:
        _run_module(role, *given)
