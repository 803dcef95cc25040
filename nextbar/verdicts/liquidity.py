"""Where an edge lives: the verdict's own test, repeated within each third of the symbols by value traded."""

from dataclasses import dataclass, replace

import numpy as np
import pandas as pd

from nextbar.verdicts.bootstrap import LEVEL, max_test, mean_intervals
from nextbar.verdicts.evidence import RETURNS, evidence_frame, luck_test, measure, skill_columns
from nextbar.verdicts.factors import LIQUIDITY
from nextbar.verdicts.outcomes import Outcomes

COLUMNS = ["liquidity", "value_traded", "correlation", "low", "high", "statistic", "p_value", "dates"]


@dataclass(frozen=True, eq=False)
class LiquidityEvidence:
    table: pd.DataFrame  # a row for each third, least traded first, with the COLUMNS. Empty if there are no thirds
    p_thinner_is_better: float | None = None  # that the evidence is stronger outside the most traded third

    @property
    def caution(self) -> str:
        """What a verdict of skill must add if the most traded symbols show none. Otherwise empty."""
        if self.table.empty or not self.table["p_value"].iloc[-1] >= LEVEL:
            return ""
        liquid, other = self.table.iloc[-1], self.table.loc[self.table["statistic"].iloc[:-1].idxmax()]
        finding = (
            f"The most traded third of the symbols shows no skill (p = {liquid['p_value']:.2g}; "
            f"t = {liquid['statistic']:.1f}, against {other['statistic']:.1f} in the {other['liquidity']})"
        )
        if self.p_thinner_is_better is not None and self.p_thinner_is_better < LEVEL:
            return f"{finding}. The edge lies in less liquid symbols, where trading costs more."
        return f"{finding}, though that gap could be luck."


def evidence_by_liquidity(
    outcomes: Outcomes, scores: np.ndarray, value_traded: np.ndarray, *, seed: int
) -> LiquidityEvidence:
    """Test one model's scores in each third. The thirds are cut within each date, by trailing `value_traded`."""
    third = outcomes.rows.blocks.quantiles(value_traded, len(LIQUIDITY))
    records, frames = [], []
    for number, name in enumerate(LIQUIDITY, 1):
        if not (chosen := third == number).any():
            continue
        evidence = evidence_frame(outcomes, {name: measure(_only(outcomes, chosen), scores)})
        if evidence.empty:
            continue
        test = luck_test(skill_columns(evidence), seed=seed)
        best, p_value = test.statistics.idxmax(), test.p_value
        if p_value is not None and RETURNS in evidence[name]:
            p_value = max(p_value, luck_test(evidence[[(name, RETURNS)]], seed=seed).p_value or 0)
        mean = mean_intervals(evidence[[best]], outcomes.block).iloc[0].rename({"mean": "correlation"})
        usual = float(np.median(value_traded.compress(chosen)))
        records.append(
            {"liquidity": name, "value_traded": usual, **mean, "statistic": test.statistics[best], "p_value": p_value}
        )
        frames.append(skill_columns(evidence)[name])
    if len(records) < 2 or records[-1]["liquidity"] != LIQUIDITY[-1]:
        return LiquidityEvidence(pd.DataFrame(columns=COLUMNS))
    gaps = pd.concat([thinner - frames[-1] for thinner in frames[:-1]], axis=1, ignore_index=True, sort=True)
    thinner = max_test(gaps, outcomes.block, seed=seed, fewest_dates=outcomes.fewest_dates)
    table = pd.DataFrame(records, columns=COLUMNS).astype({"p_value": float, "dates": int})
    return LiquidityEvidence(table, thinner.p_value)


def _only(outcomes: Outcomes, chosen: np.ndarray) -> Outcomes:
    """The outcomes of the `chosen` rows, and NaN for the others. Selection ranks them again, among themselves."""
    values = tuple(np.where(chosen, one, np.nan) for one in outcomes.values)
    if outcomes.question == "timing":
        return replace(outcomes, values=values)
    volatility = None if outcomes.volatility is None else np.where(chosen, outcomes.volatility, np.nan)
    return replace(outcomes, values=(outcomes.rows.ranks(values[0]),), volatility=volatility)
