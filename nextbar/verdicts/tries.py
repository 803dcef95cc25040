"""Does a run's best model stand out from all the tries that it could have been picked from?"""

from collections import defaultdict
from collections.abc import Sequence

import numpy as np
import pandas as pd

from nextbar.verdicts.bootstrap import share_reaching, t_statistic
from nextbar.verdicts.evidence import RETURNS, claims, luck_test


def p_value_all_tries(own: pd.DataFrame, others: Sequence[pd.DataFrame], *, seed: int) -> float | None:
    """The p-value of the evidence frame `own`, against the best that luck would give it and `others` together.

    With no others it is the verdict's own, and it is never below that. None if `own` has too few dates.
    """
    test = luck_test(claims(own), seed=seed)
    if test.p_value is None:
        return None
    p_values = [test.p_value]
    if others:
        p_values.append(_chance_of(test.statistics.max(), [claims(one) for one in (own, *others)], seed))
    if not (returns := _returns_of_best(own)).empty:
        check = luck_test(returns, seed=seed)
        p_values.append(check.p_values.iloc[0])
        if theirs := [one for one in map(_returns_of_best, others) if not one.empty]:
            p_values.append(_chance_of(check.statistics.iloc[0], [returns, *theirs], seed))
    return float(max(p_values))


def _returns_of_best(evidence: pd.DataFrame) -> pd.DataFrame:
    """The column that must bear out the best model's claim, or none."""
    if RETURNS not in evidence.columns.get_level_values(-1):
        return evidence.iloc[:, :0]
    ranks, block = claims(evidence), evidence.attrs["block"]
    best = max(ranks, key=lambda column: t_statistic(ranks[column].to_numpy(), block))
    return evidence[[(best[0], RETURNS)]]


def _chance_of(statistic: float, tries: list[pd.DataFrame], seed: int) -> float:
    """That luck gives any column of any try this large a statistic."""
    alike = defaultdict(list)
    for one in tries:
        alike[one.attrs["block"], one.attrs["fewest_dates"]].append(one)
    # Tries with other blocks cannot share draws. Counting them as independent errs on the safe side.
    chances = []
    for group in alike.values():
        joined = pd.concat(group, axis=1, keys=range(len(group)), sort=True)
        joined.attrs = group[0].attrs
        if len(largest := luck_test(joined, seed=seed).largest):
            chances.append(share_reaching(largest, statistic))
    return float(1 - np.prod(1 - np.array(chances)))
