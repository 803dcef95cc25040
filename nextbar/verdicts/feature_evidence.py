"""What each feature predicts on its own: its rank IC out of sample, and the best one-line rule on each fold's past."""

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass
from itertools import count
from math import ceil, gcd

import bottleneck as bn
import numpy as np
import pandas as pd

from nextbar.features.labels import Label
from nextbar.features.ranking import ranks_by_line
from nextbar.features.survivorship import Survivors
from nextbar.models.fold_data import SCALER_ROWS, sample
from nextbar.models.folds import Fold
from nextbar.models.model import MOST_ROWS
from nextbar.models.rules import NormalScores
from nextbar.output.threads import map_in_threads
from nextbar.verdicts.bootstrap import mean_intervals, t_statistic
from nextbar.verdicts.cross_sections import CrossSections, among, rank_ic
from nextbar.verdicts.evidence import hedge_ratio
from nextbar.verdicts.outcomes import outcomes_for

MANY_VALUES = 10_000_000  # rows × features. Past this, a selection study skips dates whose labels overlap
_CAUTION = 2.0  # standard errors taken off a selection rule's past rank IC, so that a lucky, volatile one does not win


@dataclass(frozen=True, eq=False)
class FeatureEvidence:
    rank_ics: pd.DataFrame  # feature, rank_ic, low, high, dates; the largest absolute rank IC first
    picks: list[tuple[str, int]]  # for each test fold, the feature and the sign that did best on its past


def measure_features(
    keys: pd.DataFrame,
    columns: Mapping[str, np.ndarray],
    folds: Sequence[Fold],
    label: Label,
    survivors: Survivors | None,
) -> FeatureEvidence:
    """Measure named `columns`, each row for row with a dataset's `keys`, as are the `survivors`.

    `folds` are the test folds. Among survivors, a rule is picked on outcomes less the part that survivorship explains.
    """
    positions, stride = _sampled_rows(keys, len(columns), label)
    sampled = keys if len(positions) == len(keys) else keys.take(positions).reset_index(drop=True)
    # A date's outcomes are known once its last label has ended. Number the first fold that starts after that.
    ends = sampled["label_end"].groupby(sampled["date"]).max()
    known_to = pd.DatetimeIndex([fold.test_start for fold in folds]).searchsorted(ends.fillna(ends.max()), "right")
    tested = int(positions.searchsorted(folds[0].test.start))
    measure = (_AcrossSymbols if label.question == "selection" else _OverTime)(sampled, tested, label)
    if survivors and label.directional:
        day = pd.factorize(sampled["date"])[0]
        # A regression for each fold's newly known dates, so that no later outcome reaches an earlier pick.
        for rows in pd.Series(day).groupby(known_to[day]).indices.values():
            measure.target[rows] -= survivors.subset(positions[rows]).favoured_part(np.nan_to_num(measure.target[rows]))

    evidence, ics = {}, {}
    measured = map_in_threads(lambda name: measure(columns[name][positions]), columns, rows=len(positions))
    for name, found in zip(columns, measured, strict=True):
        evidence[name], ics[name] = found
    block, picks = ceil(label.study.timeline.measured_on(keys).block_length(label.study.horizon) / stride), []
    for number, fold in enumerate(folds):
        past = (known_to <= number) & (ends.index >= keys["date"].iloc[fold.past.start])
        rules = [(name, series[past]) for name, statistics in evidence.items() for series in statistics]
        picks.append(_best(rules, block, by_size=label.question == "selection"))

    table = mean_intervals(pd.DataFrame(ics), block).rename(columns={"mean": "rank_ic"}).rename_axis("feature")
    table = table.sort_values("rank_ic", key=abs, ascending=False, kind="stable")
    return FeatureEvidence(table.reset_index(), picks)


def _sampled_rows(keys: pd.DataFrame, width: int, label: Label) -> tuple[np.ndarray, int]:
    """The positions of the rows to measure, and the number of dates from one sampled date to the next.

    A rule that is picked on less data than the models get is too easy to beat. So rows are left out only past the
    models' own bound, or where neighbouring dates share most of their labels.
    """
    past_bound = len(keys) / max(MOST_ROWS, *label.study.most_rows.values(), 0)
    if label.question == "timing":  # A trailing mean needs all of a symbol's dates.
        symbol, symbols = pd.factorize(keys["symbol"])
        kept = np.arange(len(symbols))[sample(len(symbols), ceil(len(symbols) / past_bound), label.study.seed)]
        return np.flatnonzero(np.isin(symbol, kept)), 1
    most = max(min(len(keys) * width / MANY_VALUES, label.study.horizon), past_bound, 1)
    # Every fifth or seventh date would always be the same weekday, and a session's divisor the same hours.
    cycles = 35 * label.study.timeline.measured_on(keys).bars_a_session
    stride = next(step for step in count(int(most), -1) if gcd(step, cycles) == 1)
    return np.flatnonzero(pd.factorize(keys["date"])[0] % stride == 0), stride


def _best(rules: list[tuple[str, np.ndarray]], block: int, *, by_size: bool) -> tuple[str, int]:
    """The feature whose daily evidence has the largest |t|, or `by_size` the largest |mean| − 2 standard errors."""

    def merits() -> Iterator[tuple[float, str, int]]:
        for name, series in rules:
            if t := t_statistic(series, block):
                merit = abs(np.nanmean(series)) * (1 - _CAUTION / abs(t)) if by_size else abs(t)
                yield merit, name, 1 if t > 0 else -1

    return max(merits(), key=lambda rule: rule[0], default=(0, rules[0][0], 1))[1:]


class _AcrossSymbols:
    """Measures a feature for selection. `tested` is the position of the first out-of-sample row of `keys`."""

    def __init__(self, keys: pd.DataFrame, tested: int, label: Label) -> None:
        self._sections, returns = CrossSections(keys["date"]), keys["forward_return"].to_numpy(float)
        self._known, self._outcome = ~np.isnan(returns), self._sections.ranks(returns)
        self._tested = slice(keys["date"].iloc[:tested].nunique(), None)
        # Scaled to length 1 on each date, so that a product with it is a correlation.
        self.target = self._sections.rows(self._outcome / _lengths(self._outcome)[:, None])

    def __call__(self, values: np.ndarray) -> tuple[list[np.ndarray], np.ndarray]:
        """The daily evidence, in which a missing value ranks in the middle, and the test dates' rank IC without it."""
        ranks = self._sections.ranks(np.where(self._known, values, np.nan))
        evidence = np.nan_to_num(bn.nansum(ranks * self._sections.grid(self.target), axis=1) / _lengths(ranks))
        tested = ranks[self._tested]
        return [evidence], rank_ic(tested, among(self._outcome[self._tested], tested))


def _lengths(grid: np.ndarray) -> np.ndarray:
    squares = bn.nansum(grid * grid, axis=1)
    return np.sqrt(np.where(squares > 0, squares, np.nan))


class _OverTime:
    """Measures a feature for timing, with the same arguments as `_AcrossSymbols`."""

    def __init__(self, keys: pd.DataFrame, tested: int, label: Label) -> None:
        outcomes = outcomes_for(keys, np.ones(len(keys), np.int8), label)
        self._rows, self._tested, self._seed = outcomes.rows, tested, label.study.seed
        self.target = np.where(self._rows.has_history, outcomes.values[0], np.nan)
        self._outcome = keys["forward_return" if outcomes.from_returns else "label"].to_numpy(float)[tested:]
        self._outcome_ranks = ranks_by_line(self._outcome[None])[0]
        self._symbols = self._rows.counts(self.target)

    def __call__(self, values: np.ndarray) -> tuple[list[np.ndarray], np.ndarray]:
        """The verdict's `common_slow` and `relative_slow` evidence but for their scale, and the test dates' rank IC."""
        rows, first = self._rows, values[: self._tested]
        scores = NormalScores().fit(first[sample(len(first), SCALER_ROWS // 10, self._seed)]).transform(values)
        # Rounded, since a t statistic would magnify the rounding errors of a constant feature.
        signal = next(rows.less_trailing_means(scores, [rows.trailing])).round(8)
        common = rows.means(signal) * rows.means(self.target)
        relative = (rows.means(signal * self.target) - hedge_ratio(self._symbols) * common) * np.sqrt(self._symbols)
        return [common, relative], self._spearman(values[self._tested :])

    def _spearman(self, values: np.ndarray) -> np.ndarray:
        """A value for each test date, whose mean is Spearman's correlation with the outcome over all the test rows."""
        labelled = ~np.isnan(self._outcome)
        known, day = labelled & ~np.isnan(values), self._rows.day[self._tested :]
        outcome = self._outcome_ranks[known] if known.sum() == labelled.sum() else bn.rankdata(self._outcome[known])
        ours, theirs = (ranks - (len(ranks) + 1) / 2 for ranks in (bn.rankdata(values[known]), outcome))
        sums, counts = (np.bincount(day[known] - day[0], part, day[-1] - day[0] + 1) for part in (ours * theirs, None))
        scale = np.sqrt((ours @ ours) * (theirs @ theirs)) or 1
        return np.where(counts > 0, sums * np.count_nonzero(counts) / scale, np.nan)
