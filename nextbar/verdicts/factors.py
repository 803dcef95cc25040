"""Factor analysis: where and for how long a model's scores rank the symbols' returns.

It describes, and does not judge: its intervals do not allow for picking the best model, year or category.
"""

from collections.abc import Callable, Mapping
from dataclasses import dataclass

import numpy as np
import pandas as pd
from scipy import stats

from nextbar.verdicts.bootstrap import LEVEL, max_test
from nextbar.verdicts.cross_sections import CrossSections, among, quantiles, rank_ic

QUANTILES, MOST_CATEGORIES = 5, 20
DECAY_BARS = (1, 2, 3, 5, 10, 15, 20)
ALONE, HELD = "that bar alone", "held that long"
LIQUIDITY = ("least traded third", "middle third", "most traded third")

# Row for row, the return between two fills. Fill 0 is the entry, and fill 1 comes a bar after it.
ReturnsBetween = Callable[[int, int], np.ndarray]
Scores = Mapping[str, np.ndarray]


@dataclass(frozen=True, eq=False)
class FactorAnalysis:
    """Each frame has `model`, the columns named here, `low` and `high` (a 95% interval), and the `dates` that count.

    An interval is NaN where the dates are too few. A frame is empty if the data has no such split.
    """

    rank_ic: pd.DataFrame  # rank_ic
    by_year: pd.DataFrame  # year, rank_ic
    by_quantile: pd.DataFrame  # quantile (1 has the lowest scores), excess_return over the date's mean, before costs
    decay: pd.DataFrame  # bars, returns (ALONE or HELD), rank_ic
    by_category: pd.DataFrame  # category, rank_ic within it
    by_liquidity: pd.DataFrame  # liquidity, rank_ic within that third

    def tables(self, model: str) -> dict[str, pd.DataFrame]:
        """One model's rows of the frames that have any, by the frame's name."""
        own = {name: table[table["model"] == model].drop(columns="model") for name, table in vars(self).items()}
        return {name: table for name, table in own.items() if len(table)}


def analyse_factors(
    rows: pd.DataFrame,
    scores: Scores,
    returns_between: ReturnsBetween,
    block_length: Callable[[int], int],
    horizon: int,
) -> FactorAnalysis:
    """`rows` has date and forward_return, and may have category and liquidity. `scores` are by model, row for row.

    `block_length` gives the dates that a bootstrap must keep together for returns over so many bars.
    """
    sections, block = CrossSections(rows["date"]), block_length(horizon)
    ranks = {model: sections.ranks(score) for model, score in scores.items()}

    def daily_ic(returns: np.ndarray | pd.Series) -> pd.DataFrame:
        outcome = sections.ranks(returns)
        return pd.DataFrame({model: rank_ic(own, outcome) for model, own in ranks.items()}, sections.dates)

    daily = daily_ic(rows["forward_return"]).dropna()
    years = [_means(part, block, year=year) for year, part in daily.groupby(daily.index.year)]
    decay = [
        _means(
            daily_ic(returns_between(first, bars)), block_length(max(bars - first, horizon)), bars=bars, returns=kind
        )
        for bars in DECAY_BARS
        for first, kind in ((bars - 1, ALONE), (0, HELD))
    ]
    categories, thirds = {}, {}
    if "category" in rows:
        codes, names = pd.factorize(rows["category"])
        largest = np.argsort(-np.bincount(codes[codes >= 0]), kind="stable")[:MOST_CATEGORIES]
        categories = {str(names[code]): np.flatnonzero(codes == code) for code in largest}
    if "liquidity" in rows:
        third = sections.rows(quantiles(sections.ranks(rows["liquidity"]), len(LIQUIDITY)))
        thirds = {name: np.flatnonzero(third == number) for number, name in enumerate(LIQUIDITY, 1)}
    return FactorAnalysis(
        _joined([_means(daily, block)]),
        _joined(years),
        _joined(_by_quantile(sections, ranks, rows["forward_return"], block)),
        _joined(decay),
        _joined([_means(_within(rows, scores, at), block, category=name) for name, at in categories.items()]),
        _joined([_means(_within(rows, scores, at), block, liquidity=name) for name, at in thirds.items()]),
    )


def _by_quantile(sections: CrossSections, ranks: Scores, returns: pd.Series, block: int) -> list[pd.DataFrame]:
    excess = pd.DataFrame(sections.grid(returns))
    excess = excess.sub(excess.mean(axis=1), axis=0).to_numpy()
    count = int(np.clip(np.median(np.count_nonzero(~np.isnan(excess), axis=1)), 2, QUANTILES))
    daily = {}
    for model, own in ranks.items():
        cut = quantiles(among(own, excess), count)
        known = ~np.isnan(cut)
        cells = known.nonzero()[0] * count + cut[known].astype(int) - 1
        sums, sizes = (np.bincount(cells, weights, len(cut) * count) for weights in (excess[known], None))
        daily[model] = (sums / np.where(sizes > 0, sizes, np.nan)).reshape(-1, count)
    tables = [
        _means(pd.DataFrame({model: means[:, place] for model, means in daily.items()}), block, quantile=place + 1)
        for place in range(count)
    ]
    return [table.rename(columns={"rank_ic": "excess_return"}) for table in tables]


def _within(rows: pd.DataFrame, scores: Scores, chosen: np.ndarray) -> pd.DataFrame:
    sections = CrossSections(rows["date"].iloc[chosen])
    outcome = sections.ranks(rows["forward_return"].iloc[chosen])
    return pd.DataFrame({model: rank_ic(sections.ranks(score[chosen]), outcome) for model, score in scores.items()})


def _means(daily: pd.DataFrame, block: int, **labels: object) -> pd.DataFrame:
    """A row for each model that has a value. Overlapping returns make dates alike, so errors come from blocks."""
    test = max_test(daily, block, seed=0, fewest_dates=0)
    mean, dates = daily.mean(), daily.count()
    reach = (test.errors * stats.t.ppf(1 - LEVEL / 2, np.maximum(dates / block - 1, 1))).where(test.p_values.notna())
    table = pd.DataFrame({**labels, "rank_ic": mean, "low": mean - reach, "high": mean + reach, "dates": dates})
    return table[dates > 0].rename_axis("model").reset_index()


def _joined(tables: list[pd.DataFrame]) -> pd.DataFrame:
    return pd.concat(tables, ignore_index=True) if tables else pd.DataFrame(columns=["model"])
