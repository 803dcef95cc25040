"""`Feature`, which defines one feature, and `FeatureInputs`, the data and helpers that its formula receives."""

from collections.abc import Callable, Mapping
from copy import copy
from dataclasses import dataclass
from functools import cached_property
from itertools import pairwise
from threading import RLock
from typing import Any

import numpy as np
import pandas as pd

from nextbar.data import spill
from nextbar.data.market import MarketData
from nextbar.features.ranking import ranks_by_line
from nextbar.features.windows import LogBars
from nextbar.study.user_code import UserCode

_RANKED_AT_ONCE = 100_000  # rows: few enough to stay in the processor's cache


@dataclass(frozen=True)
class Feature:
    """A value for each bar, from what was known at its close.

    `compute` gives an array row for row with the bars, or several arrays by the suffix of their names.
    """

    name: str
    group: str
    compute: Callable[["FeatureInputs"], np.ndarray | Mapping[str, np.ndarray]]
    needs: tuple[str, ...] = ()  # fields of the bars, beyond the close
    lookback: int = 0  # the bars before a date on which its value depends
    across_symbols: bool = False  # its value depends on which other symbols are there
    numbers: tuple[str, ...] = ()  # the user's columns that it reads as numbers
    categories: tuple[str, ...] = ()  # and those that it reads as text
    is_category: bool = False  # its values are codes, whose order means nothing
    function: Callable[..., Any] | None = None  # the user's function, if the feature is one
    code: UserCode | None = None  # that function's file
    setting: str = ""  # how a study names it, if it is not in the catalogue

    @property
    def key(self) -> str:
        """The name that a registered model stores, and by which it finds the feature again."""
        return self.setting or self.name


class FeatureInputs:
    """Market data, with the pieces that features share. Every array is row for row with the bars.

    From `lag_from` on, symbols close at different hours, so what is compared across symbols lags one bar.
    With `since`, only the values from that date on are wanted, and earlier ranks may be missing.
    """

    def __init__(
        self,
        data: MarketData,
        lag_from: pd.Timestamp | None,
        catalogue: Mapping[str, Feature],
        since: pd.Timestamp | None = None,
    ) -> None:
        self.data, self.lag_from, self._catalogue = data, lag_from, catalogue
        # A lagged rank is that of the symbol's previous bar, however long ago that was.
        self._ranked_since = since if lag_from is None else None
        self._since = since
        self._computed: dict[object, np.ndarray] = {}
        self._cache_lock, self._series_lock = RLock(), RLock()  # Features are computed in threads.
        self.files_read: dict[str, set[str]] = {}  # by the user's function that opened them
        edges = np.append(np.flatnonzero(np.diff(data.prices["series"].to_numpy(), prepend=-1)), len(data.bars))
        warm_up = data.timeline.warm_up
        self.spans = [slice(start, stop) for start, stop in pairwise(edges) if stop - start > warm_up]
        # The rows of a panel of returns bring features of their own, so none is held back.
        self.warmed_up = np.full(len(data.bars), not data.has_prices)
        for span in self.spans:
            self.warmed_up[span.start + warm_up : span.stop] = True

    @cached_property
    def counted(self) -> np.ndarray:
        """The rows that get a prediction and count in comparisons across symbols: members, past their warm-up."""
        return self.warmed_up & self.data.members

    @cached_property
    def _series(self) -> list[LogBars]:
        prices = self.data.prices

        def log(name: str) -> np.ndarray:
            logs = spill.spilled(np.log(prices[name].to_numpy()))
            spill.release(prices[name].to_numpy())
            return logs

        opens, high, low, close = map(log, ("open", "high", "low", "close"))
        volume, window = prices["volume"].to_numpy(), self.data.timeline.warm_up
        return [LogBars(opens[span], high[span], low[span], close[span], volume[span], window) for span in self.spans]

    def by_series(self, formula: Callable[..., np.ndarray], *arrays: np.ndarray) -> np.ndarray:
        """Apply `formula` to each unbroken run of one symbol's bars, and to its part of each of `arrays`."""
        with self._series_lock:
            series = iter(self._series)
            return self.by_span(lambda *parts: formula(next(series), *parts), *arrays)

    def by_span(self, formula: Callable[..., np.ndarray], *arrays: np.ndarray) -> np.ndarray:
        """`by_series` for a formula that reads no prices, which saves taking their logs."""
        values = np.full(len(self.warmed_up), np.nan)
        # One thread at a time: in such short steps, passing the GIL back and forth costs more than threads save.
        with self._series_lock:
            for span in self.spans:
                values[span] = formula(*[array[span] for array in arrays])
        return values

    def feature(self, name: str) -> np.ndarray:
        """Another built-in feature, computed once."""
        return self.once(self._catalogue[name].compute)

    def once(self, piece: Callable[["FeatureInputs"], Any]) -> np.ndarray:
        """Compute an intermediate array that several features share, and cache it."""
        with self._cache_lock:
            if piece not in self._computed:
                self._computed[piece] = spill.spilled(np.asarray(piece(self)))
        return self._computed[piece]

    @property
    def simultaneous(self) -> "FeatureInputs":
        """These inputs with no lag. Pass any result made from them through `when_known`, exactly once."""
        return self if self.lag_from is None else self._unlagged

    @cached_property
    def _unlagged(self) -> "FeatureInputs":
        unlagged = copy(self)
        unlagged.lag_from, unlagged._computed = None, {}
        return unlagged

    @cached_property
    def day(self) -> np.ndarray:
        """Each bar's date, numbered from 0."""
        return spill.spilled(pd.factorize(self.data.prices["date"], sort=True)[0])

    @cached_property
    def rows(self) -> np.ndarray:
        """The positions of the counted bars that are wanted, in order of date and then symbol."""
        return self._counted_since(self._since)

    @cached_property
    def _ranked(self) -> tuple[np.ndarray, np.ndarray]:
        """The positions of the bars to rank, in order of date, and how many each of their dates has."""
        rows = self.rows if self._ranked_since == self._since else self._counted_since(self._ranked_since)
        sizes = np.bincount(self.day[rows])
        return rows, sizes[sizes > 0]

    def _counted_since(self, since: pd.Timestamp | None) -> np.ndarray:
        rows = np.flatnonzero(self.counted if since is None else self.counted & (self.data.prices["date"] >= since))
        days = self.day[rows].astype(np.min_scalar_type(self.day.max(initial=0)))  # 16 bits are sorted by radix.
        return spill.spilled(rows[np.argsort(days, kind="stable")])

    def _peer_groups(self, within: str | None) -> np.ndarray:
        """A number for each date, or each date and category. Symbols with no category are a group of their own."""
        if within is None:
            return self.day
        category = pd.factorize(self.data.column(within))[0] + 1
        return pd.factorize(self.day * (category.max(initial=0) + 1) + category)[0]

    def mean_by_date(self, values: np.ndarray, within: str | None = None) -> np.ndarray:
        """The mean over the date's members, or over those in the same category of the column `within`."""
        groups, known = self._peer_groups(within), self.counted & ~np.isnan(values)
        sums, counts = (np.bincount(groups, weights) for weights in (np.where(known, values, 0), known))
        return self.when_known((sums / counts)[groups])

    def rank_by_date(self, values: np.ndarray, within: str | None = None) -> np.ndarray:
        """(rank - 0.5) / count, among the date's members or those in the same category of the column `within`."""
        if within is not None:
            peers = pd.Series(values).where(self.counted).groupby(self._peer_groups(within))
            return self.when_known(((peers.rank() - 0.5) / peers.transform("count")).to_numpy())
        ranks, (ranked, sizes), done = np.full(len(values), np.nan), self._ranked, 0
        for block in np.array_split(sizes, len(ranked) // _RANKED_AT_ONCE + 1):
            rows, done = ranked[done : done + block.sum()], done + block.sum()
            ranks[rows] = _ranks_within(values[rows], block)
        return self.when_known(ranks)

    def when_known(self, across_symbols: np.ndarray) -> np.ndarray:
        """Delay cross-symbol values by one bar from `lag_from` on, since another symbol may close later in the day."""
        if self.lag_from is None:
            return across_symbols
        prices = self.data.prices
        before = np.where(np.diff(prices["series"].to_numpy(), prepend=-1) == 0, np.roll(across_symbols, 1), np.nan)
        return np.where(prices["date"] >= self.lag_from, before, across_symbols)


def _ranks_within(values: np.ndarray, sizes: np.ndarray) -> np.ndarray:
    """(rank - 0.5) / count within each consecutive group of values. `sizes` are the groups' lengths."""
    used = np.arange(sizes.max(initial=1)) < sizes[:, None]
    grid = np.full(used.shape, np.nan)
    grid[used] = values
    return ((ranks_by_line(grid) - 0.5) / np.count_nonzero(~np.isnan(grid), axis=1, keepdims=True))[used]
