"""Daily evidence: the covariance of a model's scores with the outcomes on each date, scaled to average a correlation.

An evidence frame has a row per date and a column per (model, statistic). Its `attrs` hold the bootstrap's `block` and
`fewest_dates`, which Parquet keeps. The statistics are this project's own, and docs/verdict.md explains their design.
Intraday bars have a row per session, and their `interval` in the `attrs` too.
"""

from collections.abc import Iterator, Mapping
from dataclasses import dataclass
from functools import cached_property

import bottleneck as bn
import numpy as np
import pandas as pd

from nextbar.features.labels import Question
from nextbar.study.timeline import DAY, Timeline
from nextbar.verdicts.bootstrap import MaxTest, max_test, t_statistic
from nextbar.verdicts.outcomes import Outcomes, build_outcomes

# A selection model must pass two tests: its scores correlate with the ranks of returns, and a portfolio built on them
# earns money. These name the two columns.
RANKS, RETURNS = "ranks", "returns"
_ROUNDING = 1e-8  # a smaller weight is rounding error, which a t statistic would magnify


@dataclass(frozen=True)
class Evidence:
    """One model's evidence by one statistic."""

    daily: np.ndarray  # one value per date, or per session
    signal_share: float  # the correlation of the statistic's weights with the whole signal, of which it may use a part


def measure(outcomes: Outcomes, scores: np.ndarray) -> dict[str, Evidence]:
    """One model's evidence, keyed by the name of the statistic."""
    return {statistic.name: statistic.evidence() for statistic in _statistics(outcomes, scores)}


def delayed_mean(outcomes: Outcomes, scores: np.ndarray, name: str) -> float:
    """The mean of one statistic's daily evidence if each score were used a bar late."""
    return next(one for one in _statistics(outcomes, scores) if one.name == name).delayed_mean()


def _statistics(outcomes: Outcomes, scores: np.ndarray) -> Iterator["_Statistic"]:
    return _timing(outcomes, scores) if outcomes.question == "timing" else _selection(outcomes, scores)


def _timing(outcomes: Outcomes, scores: np.ndarray) -> Iterator["_Statistic"]:
    """Is a symbol's outcome better when its signal (score − the symbol's trailing mean score) is higher?

    `common` weights each row by the date's mean signal, to find an edge in the whole market. `relative` weights it by
    signal − hedge ratio × that mean, where the hedge ratio of n symbols is 1 − 1 / (1 + n / 2).
    """
    rows = outcomes.rows
    # A short window removes slow noise from a fast signal. A long window keeps a slow signal.
    fast = 2 * outcomes.block * outcomes.timeline.bars_a_session
    windows = {"slow": rows.trailing} | ({"fast": fast} if fast < rows.trailing else {})
    for speed, values in zip(windows, rows.less_trailing_means(scores, windows.values()), strict=True):
        values[~rows.has_history] = np.nan
        signal = _Signal(outcomes, values, outcomes.values)
        common = _without_rounding(signal.total / np.maximum(signal.count, 1))
        yield _Statistic(f"common_{speed}", signal, own=0, shared=common, by_breadth=False)
        yield _Statistic(f"relative_{speed}", signal, shared=-hedge_ratio(signal.count) * common)


def hedge_ratio(symbols: np.ndarray) -> np.ndarray:
    """Generalised least squares gives this ratio when every pair of so many symbols has a correlation of 1/3."""
    return 1 - 1 / (1 + symbols / 2)


def _selection(outcomes: Outcomes, scores: np.ndarray) -> Iterator["_Statistic"]:
    """Do the symbols with a higher signal (score − the date's mean score) rank higher, and do they earn more?"""
    rows = outcomes.rows
    scores = np.where(np.isnan(outcomes.values[0]), np.nan, scores)
    signal = scores - rows.date_mean(scores)
    yield _Statistic(RANKS, _Signal(outcomes, signal, outcomes.values))
    if outcomes.returns is not None and outcomes.volatility is not None:
        # A dollar-neutral portfolio, sized by inverse volatility. The floor stops a frozen price from dominating it.
        size = 1 / np.maximum(outcomes.volatility, (rows.means(outcomes.volatility) / 2)[rows.day])
        size[np.isnan(scores)] = np.nan
        positions = size * (signal - (rows.means(size * signal) / rows.means(size))[rows.day])
        yield _Statistic(RETURNS, _Signal(outcomes, positions, (outcomes.returns,)))


class _Signal:
    """A value for each row, NaN where there is none, and the sums by date from which its statistics follow."""

    def __init__(self, outcomes: Outcomes, values: np.ndarray, targets: tuple[np.ndarray, ...]) -> None:
        self.outcomes, self.values, self.targets = outcomes, values, targets
        squares = sum(bn.ss(own[~np.isnan(own)]) for own in (targets[0][part] for part, _ in outcomes.rows.parts))
        self.rms_target = np.sqrt(squares / (np.count_nonzero(~np.isnan(targets[0])) or 1))

        def sums(part: slice, first_rows: np.ndarray) -> list[np.ndarray]:
            known, own = ~np.isnan(values[part]), _without_rounding(values[part])
            terms = [known, own, own * own]
            for target in targets:
                is_paired = known & ~np.isnan(target[part])
                paired = np.where(is_paired, target[part], 0)
                terms += [is_paired, paired, own * paired]
            return [np.add.reduceat(term, first_rows, dtype=float) for term in terms]

        by_date = np.concatenate([sums(*part) for part in outcomes.rows.parts], axis=1)
        self.count, self.total, self.squares = by_date[:3]
        # A line for each target, over the rows that have both a value and that target.
        self.pairs, self.target_totals, self.products = (by_date[first::3] for first in (3, 4, 5))


@dataclass(frozen=True, eq=False)
class _Statistic:
    """By date, mean(weight × target) / (rms weight × rms target), for the target that gives the lowest t statistic.

    A row's weight is `own` × its signal + its date's `shared`. Timing has two targets. A model can profit from noise
    in the trailing up rate, or from a stale training up rate, but not from both. `by_breadth` weights each date by
    the square root of its number of symbols.
    """

    name: str
    signal: _Signal
    own: float = 1
    shared: np.ndarray | float = 0
    by_breadth: bool = True

    def evidence(self) -> Evidence:
        signal = self.signal
        together = self._mean_over_rows(self.own * signal.squares + self.shared * signal.total)
        share = together / (self._rms_weight * np.sqrt(self._mean_over_rows(signal.squares)) or 1)
        return Evidence(self._weakest[0], share)

    def delayed_mean(self) -> float:
        rows = self.signal.outcomes.rows
        weights = self.own * self.signal.values + np.broadcast_to(self.shared, len(rows.dates))[rows.day]
        return _mean(self._scaled(rows.means(rows.previous(weights) * self._weakest[1])))

    @cached_property
    def _weakest(self) -> tuple[np.ndarray, np.ndarray]:
        """The daily evidence, and its target."""
        signal = self.signal
        sums = self.own * signal.products + self.shared * signal.target_totals
        means = sums / np.where(signal.pairs > 0, signal.pairs, np.nan)
        candidates = zip(map(self._scaled, means), signal.targets, strict=True)
        return min(candidates, key=lambda candidate: t_statistic(candidate[0], signal.outcomes.block))

    def _scaled(self, means: np.ndarray) -> np.ndarray:
        breadth = np.sqrt(self.signal.pairs[0]) if self.by_breadth else np.ones(len(means))
        scale = self._rms_weight * self.signal.rms_target * _mean(breadth[breadth > 0])
        return self.signal.outcomes.rows.by_period(means * breadth / (scale or 1))

    @property
    def _rms_weight(self) -> float:
        signal, own, shared = self.signal, self.own, self.shared
        squares = own**2 * signal.squares + 2 * own * shared * signal.total + shared**2 * signal.count
        return float(np.sqrt(max(self._mean_over_rows(squares), 0)))

    def _mean_over_rows(self, sums: np.ndarray) -> float:
        return float(sums.sum() / max(self.signal.count.sum(), 1))


def _without_rounding(values: np.ndarray) -> np.ndarray:
    """With 0 for NaN too."""
    return np.where(np.abs(values) >= _ROUNDING, values, 0)


def _mean(values: np.ndarray) -> float:
    return float(np.nan_to_num(bn.nanmean(values)))


def evidence_frame(outcomes: Outcomes, measured: Mapping[str, Mapping[str, Evidence]]) -> pd.DataFrame:
    """Join the results of `measure`, keyed by model, into an evidence frame."""
    columns = {(model, name): one.daily for model, own in measured.items() for name, one in own.items()}
    frame = pd.DataFrame(columns, outcomes.rows.periods).rename_axis(columns=["model", "statistic"]).dropna(how="all")
    frame.attrs = {"block": outcomes.block, "fewest_dates": outcomes.fewest_dates}
    if outcomes.timeline.is_intraday:
        frame.attrs["interval"] = outcomes.timeline.name
    return frame


def evidence_from_predictions(
    predictions: pd.DataFrame, *, question: Question, horizon: int, timeline: Timeline = DAY
) -> pd.DataFrame:
    """Rebuild an evidence frame from the labels alone, for a run that stored none.

    `predictions` has date, symbol, model, score, label and up_rate, with the same rows for every model.
    """
    by_model = predictions.sort_values(["date", "symbol"]).groupby("model", observed=True)
    keys = next(iter(by_model))[1][["date", "symbol", "label", "up_rate"]]
    dates = pd.Series(keys["date"].unique())
    keys = keys.assign(label_end=keys["date"].map(dates.shift(-1 - horizon).set_axis(dates)))
    outcomes = build_outcomes(
        keys, np.ones(len(keys), int), question=question, sized=False, horizon=horizon, timeline=timeline
    )
    scores = {str(model): own["score"].to_numpy(dtype=float) for model, own in by_model}
    # The baseline's scores are all zero, and it does not count as a try.
    tried = {model: own for model, own in scores.items() if own.any()} or scores
    return evidence_frame(outcomes, {model: measure(outcomes, own) for model, own in tried.items()})


def skill_columns(evidence: pd.DataFrame) -> pd.DataFrame:
    """The columns among which the best model is picked: all but RETURNS, which only confirms the pick."""
    return evidence.loc[:, evidence.columns.get_level_values(-1) != RETURNS]


def luck_test(evidence: pd.DataFrame, *, seed: int) -> MaxTest:
    """Run `max_test` on columns of an evidence frame, with the frame's own block length."""
    return max_test(evidence, evidence.attrs["block"], seed=seed, fewest_dates=evidence.attrs["fewest_dates"])


def rank_ics(outcomes: Outcomes, scores: Mapping[str, np.ndarray]) -> dict[str, float]:
    """Each model's rank IC: the mean over dates of Spearman's correlation with returns. NaN for one symbol."""
    if outcomes.returns is None:
        return dict.fromkeys(scores, np.nan)
    blocks = outcomes.rows.blocks
    daily = blocks.rank_ics({model: blocks.ranks(scores[model]) for model in scores}, outcomes.returns)
    return {model: float(daily[model].mean()) for model in scores}
