"""Does one model beat another on the same dates?"""

from dataclasses import dataclass

import pandas as pd

from nextbar.verdicts.bootstrap import max_test
from nextbar.verdicts.comparison import Comparison
from nextbar.verdicts.evidence import RETURNS, evidence_frame, measure
from nextbar.verdicts.outcomes import outcomes_for


@dataclass(frozen=True)
class PairedTest:
    difference: float  # ours less theirs, as a correlation with the outcomes, by the statistic that differs most surely
    p_better: float  # one-sided: that ours is the better
    p_value: float  # two-sided: that they differ
    dates: int


def paired_test(ours: pd.DataFrame, theirs: pd.DataFrame, *, seed: int) -> PairedTest | None:
    """Each is one model of an evidence frame: `evidence[model]`.

    None if they answer different questions, have bars of different lengths, or share too few dates.
    """
    shared = ours.columns.intersection(theirs.columns).difference([RETURNS])
    if shared.empty or ours.attrs["fewest_dates"] != theirs.attrs["fewest_dates"]:
        return None
    gaps = (ours[shared] - theirs[shared]).dropna(how="all")
    block, fewest = max(ours.attrs["block"], theirs.attrs["block"]), ours.attrs["fewest_dates"]
    # Rounded, so that two copies of one model do not differ by their rounding.
    gaps = gaps.round(9)
    better = max_test(gaps, block, seed=seed, fewest_dates=fewest)
    either = max_test(pd.concat([gaps, -gaps], axis=1), block, seed=seed, fewest_dates=fewest)
    if better.p_value is None or either.p_value is None:
        return None
    return PairedTest(float(gaps[better.statistics.abs().idxmax()].mean()), better.p_value, either.p_value, len(gaps))


def paired_p_value(comparison: Comparison, champion: pd.DataFrame, *, seed: int) -> float | None:
    """One-sided, for the selected model against the champion's date, symbol and probability rows.

    Both are judged afresh, on the rows that they share and by today's outcomes. None if those are too few.
    """
    rows = comparison.rows.assign(ours=comparison.probabilities[comparison.selected]).astype({"symbol": "str"})
    rows = rows.merge(champion[["date", "symbol", "probability"]].astype({"symbol": "str"}), on=["date", "symbol"])
    if rows.empty:
        return None
    outcomes = outcomes_for(rows, rows["fold"].to_numpy(), comparison.label)
    evidence = evidence_frame(
        outcomes, {name: measure(outcomes, rows[name].to_numpy()) for name in ("ours", "probability")}
    )
    test = paired_test(evidence["ours"], evidence["probability"], seed=seed)
    return test.p_better if test else None
