"""Does a different kind of model beat the champion on the same dates?"""

import pandas as pd

from nextbar.verdicts.comparison import Comparison
from nextbar.verdicts.skill import daily_evidence, max_test


def paired_p_value(comparison: Comparison, champion: pd.DataFrame, horizon: int, *, seed: int) -> float | None:
    """One-sided, for the selected model against the champion's date, symbol and probability rows.

    None if they share too few dates.
    """
    rows = comparison.rows.assign(challenger=comparison.probabilities[comparison.selected]).astype({"symbol": "str"})
    rows = rows.merge(champion[["date", "symbol", "probability"]].astype({"symbol": "str"}), on=["date", "symbol"])
    rows["up_rate"] = rows["trailing_up_rate"]
    if rows.empty:
        return None
    evidence, scale = daily_evidence(rows, {name: rows[name].to_numpy() for name in ("challenger", "probability")})
    # As correlations, so that bolder probabilities alone win nothing.
    evidence = evidence / scale.where(scale > 0, 1)
    return max_test((evidence["challenger"] - evidence["probability"]).to_frame(), horizon, seed=seed).p_value
