"""Daily evidence: the covariance of a model's scores with the outcomes on each date, scaled to average a correlation.

An evidence frame has a row per date and a column per (model, statistic). Its `attrs` hold the bootstrap's `block` and
`fewest_dates`, which Parquet keeps. The statistics are this project's own, and docs/verdict.md explains their design.
Intraday bars have a row per session, and their `interval` in the `attrs` too.
"""

from collections.abc import Mapping
from dataclasses import dataclass

import numpy as np
import pandas as pd

from nextbar.features.labels import Question
from nextbar.study.timeline import DAY, Timeline
from nextbar.verdicts.bootstrap import MaxTest, max_test, t_statistic
from nextbar.verdicts.cross_sections import rank_ic
from nextbar.verdicts.outcomes import Outcomes, build_outcomes

# A selection model must pass two tests: its scores correlate with the ranks of returns, and a portfolio built on them
# earns money. These name the two columns.
RANKS, RETURNS = "ranks", "returns"
_ROUNDING = 1e-8  # a smaller weight is rounding error, which a t statistic would magnify


@dataclass(frozen=True)
class Evidence:
    """One model's evidence by one statistic."""

    daily: np.ndarray  # one value per date, or per session
    delayed_mean: float  # the mean of `daily` if each score were used a bar late
    signal_share: float  # the correlation of the statistic's weights with the whole signal, of which it may use a part


def measure(outcomes: Outcomes, scores: np.ndarray) -> dict[str, Evidence]:
    """One model's evidence, keyed by the name of the statistic."""
    return _timing(outcomes, scores - scores.mean()) if outcomes.question == "timing" else _selection(outcomes, scores)


def _timing(outcomes: Outcomes, scores: np.ndarray) -> dict[str, Evidence]:
    """Is a symbol's outcome better when its signal (score − the symbol's trailing mean score) is higher?

    `common` weights each row by the date's mean signal, to find an edge in the whole market. `relative` weights it by
    signal − hedge ratio × that mean, where the hedge ratio of n symbols is 1 − 1 / (1 + n / 2).
    """
    rows, evidence = outcomes.rows, {}
    # A short window removes slow noise from a fast signal. A long window keeps a slow signal.
    fast = 2 * outcomes.block * outcomes.timeline.bars_a_session
    windows = {"slow": rows.trailing} | ({"fast": fast} if fast < rows.trailing else {})
    for speed, window in windows.items():
        signal = np.where(rows.has_history, scores - rows.trailing_mean(scores, window), np.nan)
        common = np.where(rows.has_history, rows.date_mean(signal), np.nan)
        hedge = hedge_ratio(rows.counts(signal))
        evidence[f"common_{speed}"] = _evidence(outcomes, common, signal, outcomes.values, by_breadth=False)
        evidence[f"relative_{speed}"] = _evidence(outcomes, signal - hedge[rows.day] * common, signal, outcomes.values)
    return evidence


def hedge_ratio(symbols: np.ndarray) -> np.ndarray:
    """Generalised least squares gives this ratio when every pair of so many symbols has a correlation of 1/3."""
    return 1 - 1 / (1 + symbols / 2)


def _selection(outcomes: Outcomes, scores: np.ndarray) -> dict[str, Evidence]:
    """Do the symbols with a higher signal (score − the date's mean score) rank higher, and do they earn more?"""
    rows = outcomes.rows
    scores = np.where(np.isnan(outcomes.values[0]), np.nan, scores)
    signal = scores - rows.date_mean(scores)
    evidence = {RANKS: _evidence(outcomes, signal, signal, outcomes.values)}
    if outcomes.returns is not None and outcomes.volatility is not None:
        # A dollar-neutral portfolio, sized by inverse volatility. The floor stops a frozen price from dominating it.
        volatility = np.maximum(outcomes.volatility, rows.date_mean(outcomes.volatility) / 2)
        size = np.where(np.isnan(scores), np.nan, 1 / volatility)
        positions = size * (signal - rows.date_mean(size * signal) / rows.date_mean(size))
        evidence[RETURNS] = _evidence(outcomes, positions, positions, (outcomes.returns,))
    return evidence


def _evidence(
    outcomes: Outcomes,
    weights: np.ndarray,
    signal: np.ndarray,
    targets: tuple[np.ndarray, ...],
    by_breadth: bool = True,
) -> Evidence:
    """By date, mean(weight × target) / (rms weight × rms target), for the target that gives the lowest t statistic.

    Timing has two targets. A model can profit from noise in the trailing up rate, or from a stale training up rate,
    but not from both. `by_breadth` weights each date by the square root of its number of symbols.
    """
    rows, weights = outcomes.rows, np.where(np.abs(weights) < _ROUNDING, 0, weights)
    breadth = np.sqrt(rows.counts(weights * targets[0])) if by_breadth else np.ones(len(rows.dates))
    rms_weight = np.sqrt(_mean(weights**2))
    scale = rms_weight * np.sqrt(_mean(targets[0] ** 2)) * _mean(breadth[breadth > 0])

    def daily(weights: np.ndarray, target: np.ndarray) -> np.ndarray:
        return rows.by_period(rows.means(weights * target) * breadth / (scale or 1))

    candidates = ((daily(weights, target), target) for target in targets)
    series, target = min(candidates, key=lambda candidate: t_statistic(candidate[0], outcomes.block))
    signal_share = _mean(weights * signal) / (rms_weight * np.sqrt(_mean(signal**2)) or 1)
    return Evidence(series, _mean(daily(rows.previous(weights), target)), signal_share)


def _mean(values: np.ndarray) -> float:
    known = ~np.isnan(values)
    return float(values.sum(where=known) / max(np.count_nonzero(known), 1))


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
    ranks = outcomes.rows.sections.ranks
    return_ranks = ranks(outcomes.returns)
    return {model: float(pd.Series(rank_ic(ranks(own), return_ranks)).mean()) for model, own in scores.items()}
