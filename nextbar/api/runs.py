"""`runs`: the research record, from Python."""

from pathlib import Path

import pandas as pd

from nextbar.research.tries import list_runs, open_record
from nextbar.study.workspace import Workspace


def runs(workspace: str | Path | None = None) -> pd.DataFrame:
    """Every training run in a workspace, and every `evaluate` that was recorded there: one row each, newest first.

    The columns are run_id, name, made_at, made_by, label, horizon, symbols (how many), first_date and last_date (of
    the test), selected, auc, skill, p_value, and key, which is equal for the runs of one try.

    Args:
        workspace: The workspace's folder. Default: NEXTBAR_WORKSPACE, or ./nextbar-workspace.
    """
    return list_runs(open_record(Workspace.open(workspace)))
