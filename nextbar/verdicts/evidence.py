"""Daily evidence: how far a model's scores went with the outcomes on each date. docs/verdict.md gives the method.

An evidence frame is dates × (model, statistic), scaled so that a column's mean is a correlation. Its `attrs` hold the
bootstrap's `block` and `fewest_dates`, and Parquet keeps them.
"""

from collections.abc import Mapping
from dataclasses import dataclass

import numpy as np
import pandas as pd

from nextbar.data import spill
from nextbar.features.labels import Question
from nextbar.study.timeline import DAY, Timeline
from nextbar.verdicts.bootstrap import MaxTest, max_test, t_statistic
from nextbar.verdicts.cross_sections import rank_ic
from nextbar.verdicts.outcomes import Outcomes, tested_outcomes

# Selection's statistic, and the one that must bear it out. Timing's are common and relative, each slow and fast.
RANKS, RETURNS = "ranks", "returns"
_NOTHING = 1e-8  # a smaller conviction is rounding, which a t statistic would blow up


@dataclass(frozen=True)
class Measured:
    """One model by one statistic."""

    daily: np.ndarray  # by date
    delayed_mean: float  # what the mean would be if each score came a bar late
    reach: float  # the share of the scores' correlation with the outcomes that the statistic can see


def measure(outcomes: Outcomes, scores: np.ndarray) -> dict[str, Measured]:
    """One model's evidence, by statistic."""
    return _timing(outcomes, scores - scores.mean()) if outcomes.question == "timing" else _selection(outcomes, scores)


def _timing(outcomes: Outcomes, scores: np.ndarray) -> dict[str, Measured]:
    panel, measured = outcomes.rows, {}
    # A short memory rids a quick signal of the slow noise in its scores. A long one keeps a slow signal.
    memories = {"slow": panel.trailing} | ({"fast": 2 * outcomes.block} if 2 * outcomes.block < panel.trailing else {})
    for speed, memory in memories.items():
        conviction = np.where(panel.seasoned, scores - panel.trailing_mean(scores, memory), np.nan)
        common = np.where(panel.seasoned, panel.date_mean(conviction), np.nan)
        # What least squares would shed of the common move if symbols had a correlation of a third.
        shed = 1 - 1 / (1 + panel.counts(conviction) / 2)
        measured[f"common_{speed}"] = _weakest(outcomes, common, conviction, outcomes.values, by_breadth=False)
        measured[f"relative_{speed}"] = _weakest(
            outcomes, conviction - shed[panel.day] * common, conviction, outcomes.values
        )
    return measured


def _selection(outcomes: Outcomes, scores: np.ndarray) -> dict[str, Measured]:
    panel = outcomes.rows
    scores = np.where(np.isnan(outcomes.values[0]), np.nan, scores)
    conviction = scores - panel.date_mean(scores)
    measured = {RANKS: _weakest(outcomes, conviction, conviction, outcomes.values)}
    if outcomes.returns is not None and outcomes.volatility is not None:
        # A book with no net position, sized by inverse volatility. The floor keeps a frozen price from filling it.
        volatility = np.maximum(outcomes.volatility, panel.date_mean(outcomes.volatility) / 2)
        size = np.where(np.isnan(scores), np.nan, 1 / volatility)
        book = size * (conviction - panel.date_mean(size * conviction) / panel.date_mean(size))
        measured[RETURNS] = _weakest(outcomes, book, book, (outcomes.returns,))
    return measured


def _weakest(
    outcomes: Outcomes,
    weights: np.ndarray,
    conviction: np.ndarray,
    candidates: tuple[np.ndarray, ...],
    by_breadth: bool = True,
) -> Measured:
    """Against whichever of the outcomes gives the least evidence.

    A model that merely mirrors the trailing up rate gains evidence against that rate's noise, and one that trends gains
    evidence against a stale training rate. Neither gains against the other.
    """
    panel, weights = outcomes.rows, np.where(np.abs(weights) < _NOTHING, 0, weights)
    # A date with more symbols says more, by the root of their number.
    breadth = np.sqrt(panel.counts(weights * candidates[0])) if by_breadth else np.ones(len(panel.dates))

    size = np.sqrt(_mean(weights**2))
    scale = size * np.sqrt(_mean(candidates[0] ** 2)) * _mean(breadth[breadth > 0])

    def daily(stakes: np.ndarray, outcome: np.ndarray) -> np.ndarray:
        return panel.means(stakes * outcome) * breadth / (scale or 1)

    series, outcome = min(
        ((daily(weights, outcome), outcome) for outcome in candidates),
        key=lambda one: t_statistic(one[0], outcomes.block),
    )
    reach = _mean(weights * conviction) / (size * np.sqrt(_mean(conviction**2)) or 1)
    return Measured(series, _mean(daily(panel.previous(weights), outcome)), reach)


def _mean(values: np.ndarray) -> float:
    known = ~np.isnan(values)
    return float(values.sum(where=known) / max(np.count_nonzero(known), 1))


def evidence_frame(outcomes: Outcomes, measured: Mapping[str, Mapping[str, Measured]]) -> pd.DataFrame:
    columns = {(model, name): one.daily for model, own in measured.items() for name, one in own.items()}
    frame = pd.DataFrame(columns, outcomes.rows.dates).rename_axis(columns=["model", "statistic"]).dropna(how="all")
    frame.attrs = {"block": outcomes.block, "fewest_dates": outcomes.fewest_dates}
    return frame


def evidence_from_predictions(
    predictions: pd.DataFrame, *, question: Question, horizon: int, timeline: Timeline = DAY
) -> pd.DataFrame:
    """From the labels alone, for a run that stored no evidence.

    `predictions` has date, symbol, model, score, label and up_rate, with the same rows for every model.
    """
    by_model = predictions.sort_values(["date", "symbol"]).groupby("model", observed=True)
    keys = next(iter(by_model))[1][["date", "symbol", "label", "up_rate"]]
    dates = pd.Series(keys["date"].unique())
    keys = keys.assign(label_end=keys["date"].map(dates.shift(-1 - horizon).set_axis(dates)))
    outcomes = tested_outcomes(
        keys, np.ones(len(keys), int), question=question, sized=False, horizon=horizon, timeline=timeline
    )
    scores = {str(model): own["score"].to_numpy(dtype=float) for model, own in by_model}
    # The baseline has no view, and so was never a try.
    viewed = {model: own for model, own in scores.items() if own.any()} or scores
    return evidence_frame(outcomes, {model: measure(outcomes, own) for model, own in viewed.items()})


def claims(evidence: pd.DataFrame) -> pd.DataFrame:
    """The columns that can show skill: all but those that only bear another out."""
    return evidence.loc[:, evidence.columns.get_level_values(-1) != RETURNS]


def luck_test(evidence: pd.DataFrame, *, seed: int) -> MaxTest:
    """`max_test` on columns of an evidence frame."""
    return max_test(evidence, evidence.attrs["block"], seed=seed, fewest_dates=evidence.attrs["fewest_dates"])


def rank_ics(outcomes: Outcomes, scores: Mapping[str, np.ndarray]) -> dict[str, float]:
    """By model: the mean over dates of the Spearman correlation with the returns. NaN with one symbol."""
    if outcomes.returns is None:
        return dict.fromkeys(scores, np.nan)
    ranks = outcomes.rows.sections.ranks
    earned, ics = ranks(outcomes.returns), {}
    for model, own in scores.items():
        spill.release()
        ics[model] = float(pd.Series(rank_ic(ranks(own), earned)).mean())
    return ics
