"""Factor analysis. It only describes: its intervals do not allow for picking the best model, year or category."""

from collections.abc import Callable, Mapping
from dataclasses import dataclass
from functools import cache, partial

import bottleneck as bn
import numpy as np
import pandas as pd

from nextbar.verdicts.bootstrap import mean_intervals
from nextbar.verdicts.cross_sections import CrossSections, DateBlocks, among, quantiles

QUANTILES, MOST_CATEGORIES = 5, 20
_FILLED_SHARE = 0.8  # of the dates, on which the scores must fill every quantile. Otherwise there are fewer quantiles
DECAY_BARS = (1, 2, 3, 5, 10, 15, 20)
ALONE, HELD = "that bar alone", "held that long"
LIQUIDITY = ("least traded third", "middle third", "most traded third")

# Gives each row's return between two fills. Fill 0 is the entry, and fill 1 comes a bar after it.
ReturnsBetween = Callable[[int, int], np.ndarray]
Scores = Mapping[str, np.ndarray]


@dataclass(frozen=True, eq=False)
class FactorAnalysis:
    """Where, and for how long, each model's scores rank the symbols' returns.

    The rank IC is the mean over dates of Spearman's correlation of scores with forward returns. Every frame also has
    `model`, `low` and `high` (a 95% interval, NaN with too few dates) and the number of `dates` used.

    Attributes:
        rank_ic: The `rank_ic` over all test dates.
        by_year: The `rank_ic` in each `year`.
        by_quantile: The `excess_return` over the date's mean, before costs, of each score `quantile` (1 is lowest).
            There are five, or fewer where the symbols or the distinct scores are too few to fill five.
        decay: The `rank_ic` so many `bars` after entry, with `returns` of "that bar alone" or "held that long".
        by_category: The `rank_ic` within each `category`, with its median number of `symbols` on a date. Empty if the
            data has no categories.
        by_liquidity: The `rank_ic` within each third of the symbols by `liquidity`. Empty without volume.
    """

    rank_ic: pd.DataFrame
    by_year: pd.DataFrame
    by_quantile: pd.DataFrame
    decay: pd.DataFrame
    by_category: pd.DataFrame
    by_liquidity: pd.DataFrame

    def tables(self, model: str) -> dict[str, pd.DataFrame]:
        """One model's rows of each frame, keyed by the frame's name. Empty frames are left out."""
        own = {name: table[table["model"] == model].drop(columns="model") for name, table in vars(self).items()}
        return {name: table for name, table in own.items() if len(table)}


def analyse_factors(
    rows: pd.DataFrame,
    scores: Scores,
    returns_between: ReturnsBetween,
    block_length: Callable[[int], int],
    horizon: int,
) -> FactorAnalysis:
    """Analyse each model's `scores` on `rows`, which are in date order.

    `rows` has date and forward_return, and may have category and liquidity. `block_length` gives the bootstrap's block
    length for returns that span a given number of bars.
    """
    blocks, block, returns = DateBlocks(rows["date"]), block_length(horizon), rows["forward_return"].to_numpy(float)
    ranks = {model: blocks.ranks(scores[model]) for model in scores}
    daily = blocks.rank_ics(ranks, returns).dropna()
    years = [_means(part, block, year=year) for year, part in daily.groupby(daily.index.year)]
    spans = [(first, bars, kind) for bars in DECAY_BARS for first, kind in ((bars - 1, ALONE), (0, HELD))]
    later = cache(lambda first, last: blocks.rank_ics(ranks, returns_between(first, last)))
    decay = [
        _means(later(first, bars), block_length(max(bars - first, horizon)), bars=bars, returns=kind)
        for first, bars, kind in spans
    ]
    categories, thirds = {}, {}
    if "category" in rows:
        codes, names = pd.factorize(rows["category"])
        largest = np.argsort(-np.bincount(codes[codes >= 0]), kind="stable")[:MOST_CATEGORIES]
        categories = {str(names[code]): np.flatnonzero(codes == code) for code in largest}
    if "liquidity" in rows:
        third = blocks.quantiles(rows["liquidity"].to_numpy(), len(LIQUIDITY))
        thirds = {name: np.flatnonzero(third == number) for number, name in enumerate(LIQUIDITY, 1)}
    by_category = [
        _means(_within(rows, ranks, at), block, category=name).assign(
            symbols=rows["date"].iloc[at].value_counts().median()
        )
        for name, at in categories.items()
    ]
    return FactorAnalysis(
        _joined([_means(daily, block)]),
        _joined(years),
        _joined(_by_quantile(blocks, ranks, returns, block)),
        _joined(decay),
        _joined(by_category),
        _joined([_means(_within(rows, ranks, at), block, liquidity=name) for name, at in thirds.items()]),
    )


def _by_quantile(blocks: DateBlocks, ranks: Scores, returns: np.ndarray, block: int) -> list[pd.DataFrame]:
    symbols = blocks.apply(lambda sections, own: np.count_nonzero(~np.isnan(sections.grid(own)), axis=1), returns)
    most = int(np.clip(np.median(symbols), 2, QUANTILES))
    daily = {model: _group_means(blocks, own, returns, most) for model, own in ranks.items()}
    tables = []
    for place in range(max(means.shape[1] for means in daily.values())):
        in_group = {model: means[:, place] for model, means in daily.items() if place < means.shape[1]}
        tables.append(_means(pd.DataFrame(in_group), block, quantile=place + 1))
    return [table.rename(columns={"rank_ic": "excess_return"}) for table in tables]


def _group_means(blocks: DateBlocks, ranks: np.ndarray, returns: np.ndarray, most: int) -> np.ndarray:
    """Dates × groups: the mean return in each group by rank, less the date's. Equal scores always share a group.

    The groups are as many, up to `most`, as the scores fill on most dates, so a two-valued score gets two. A date that
    leaves a group empty is NaN throughout, so that all the groups are measured on the same dates.
    """

    def differ(sections: CrossSections, own: np.ndarray, moves: np.ndarray) -> np.ndarray:
        return (np.abs(among(sections.grid(own), sections.grid(moves))) > 0).any(axis=1)

    def sums_and_sizes(count: int, sections: CrossSections, own: np.ndarray, moves: np.ndarray) -> np.ndarray:
        excess = sections.grid(moves)
        excess -= bn.nanmean(excess, axis=1)[:, None]
        cut = quantiles(among(sections.grid(own), excess), count)
        known = ~np.isnan(cut)
        cells = known.nonzero()[0] * count + cut[known].astype(int) - 1
        totals = [np.bincount(cells, weights, len(cut) * count) for weights in (excess[known], None)]
        return np.hstack([total.reshape(-1, count) for total in totals])

    varies = blocks.apply(differ, ranks, returns)
    for count in range(most if varies.any() else 1, 0, -1):
        sums, sizes = np.hsplit(blocks.apply(partial(sums_and_sizes, count), ranks, returns), 2)
        filled = sizes.min(axis=1) > 0
        if filled.sum() >= _FILLED_SHARE * (varies & sizes.any(axis=1)).sum():
            break
    return np.asarray(sums / np.where(filled[:, None], sizes, np.nan))


def _within(rows: pd.DataFrame, scores: Scores, chosen: np.ndarray) -> pd.DataFrame:
    blocks = DateBlocks(rows["date"].to_numpy()[chosen])
    ranks = {model: blocks.ranks(own[chosen]) for model, own in scores.items()}
    return blocks.rank_ics(ranks, rows["forward_return"].to_numpy()[chosen])


def _means(daily: pd.DataFrame, block: int, **labels: object) -> pd.DataFrame:
    means = mean_intervals(daily, block).rename(columns={"mean": "rank_ic"})
    return pd.DataFrame(labels | dict(means.items()))[means["dates"] > 0].rename_axis("model").reset_index()


def _joined(tables: list[pd.DataFrame]) -> pd.DataFrame:
    return pd.concat(tables, ignore_index=True) if tables else pd.DataFrame(columns=["model"])
