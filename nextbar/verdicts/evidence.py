"""Daily evidence: how far a model's scores went with the outcomes on each date. docs/verdict.md gives the method.

An evidence frame is dates × (model, statistic), scaled so that a column's mean is a correlation. Its `attrs` hold the
bootstrap's `block` and `fewest_dates`, and Parquet keeps them.
"""

from collections.abc import Mapping
from dataclasses import dataclass

import numpy as np
import pandas as pd

from nextbar.features.labels import Question
from nextbar.output import spill
from nextbar.study.intervals import DAY, BarInterval
from nextbar.verdicts.bootstrap import MaxTest, max_test, t_statistic
from nextbar.verdicts.outcomes import Yardstick, yardstick
from nextbar.verdicts.ranks import rank_ic

# Selection's statistic, and the one that must bear it out. Timing's are common and relative, each slow and fast.
RANKS, RETURNS = "ranks", "returns"
_NOTHING = 1e-8  # a smaller conviction is rounding, which a t statistic would blow up


@dataclass(frozen=True)
class Measured:
    """One model by one statistic."""

    daily: np.ndarray  # by date
    delayed_mean: float  # what the mean would be if each score came a bar late
    reach: float  # the share of the scores' correlation with the outcomes that the statistic can see


def measure(stick: Yardstick, scores: np.ndarray) -> dict[str, Measured]:
    """One model's evidence, by statistic."""
    return _timing(stick, scores - scores.mean()) if stick.question == "timing" else _selection(stick, scores)


def _timing(stick: Yardstick, scores: np.ndarray) -> dict[str, Measured]:
    panel, measured = stick.panel, {}
    # A short memory rids a quick signal of the slow noise in its scores. A long one keeps a slow signal.
    memories = {"slow": panel.trailing} | ({"fast": 2 * stick.block} if 2 * stick.block < panel.trailing else {})
    for speed, memory in memories.items():
        conviction = np.where(panel.seasoned, scores - panel.trailing_mean(scores, memory), np.nan)
        common = np.where(panel.seasoned, panel.date_mean(conviction), np.nan)
        # What least squares would shed of the common move if symbols had a correlation of a third.
        shed = 1 - 1 / (1 + panel.counts(conviction) / 2)
        measured[f"common_{speed}"] = _weakest(stick, common, conviction, stick.outcomes, by_breadth=False)
        measured[f"relative_{speed}"] = _weakest(
            stick, conviction - shed[panel.day] * common, conviction, stick.outcomes
        )
    return measured


def _selection(stick: Yardstick, scores: np.ndarray) -> dict[str, Measured]:
    panel = stick.panel
    scores = np.where(np.isnan(stick.outcomes[0]), np.nan, scores)
    conviction = scores - panel.date_mean(scores)
    measured = {RANKS: _weakest(stick, conviction, conviction, stick.outcomes)}
    if stick.returns is not None and stick.volatility is not None:
        # A book with no net position, sized by inverse volatility. The floor keeps a frozen price from filling it.
        volatility = np.maximum(stick.volatility, panel.date_mean(stick.volatility) / 2)
        size = np.where(np.isnan(scores), np.nan, 1 / volatility)
        book = size * (conviction - panel.date_mean(size * conviction) / panel.date_mean(size))
        measured[RETURNS] = _weakest(stick, book, book, (stick.returns,))
    return measured


def _weakest(
    stick: Yardstick,
    weights: np.ndarray,
    conviction: np.ndarray,
    outcomes: tuple[np.ndarray, ...],
    by_breadth: bool = True,
) -> Measured:
    """Against whichever of the outcomes gives the least evidence.

    A model that merely mirrors the trailing up rate gains evidence against that rate's noise, and one that trends gains
    evidence against a stale training rate. Neither gains against the other.
    """
    panel, weights = stick.panel, np.where(np.abs(weights) < _NOTHING, 0, weights)
    # A date with more symbols says more, by the root of their number.
    breadth = np.sqrt(panel.counts(weights * outcomes[0])) if by_breadth else np.ones(len(panel.dates))

    size = np.sqrt(_mean(weights**2))
    scale = size * np.sqrt(_mean(outcomes[0] ** 2)) * _mean(breadth[breadth > 0])

    def daily(stakes: np.ndarray, outcome: np.ndarray) -> np.ndarray:
        return panel.means(stakes * outcome) * breadth / (scale or 1)

    series, outcome = min(
        ((daily(weights, outcome), outcome) for outcome in outcomes), key=lambda one: t_statistic(one[0], stick.block)
    )
    reach = _mean(weights * conviction) / (size * np.sqrt(_mean(conviction**2)) or 1)
    return Measured(series, _mean(daily(panel.previous(weights), outcome)), reach)


def _mean(values: np.ndarray) -> float:
    known = ~np.isnan(values)
    return float(values.sum(where=known) / max(np.count_nonzero(known), 1))


def evidence_frame(stick: Yardstick, measured: Mapping[str, Mapping[str, Measured]]) -> pd.DataFrame:
    columns = {(model, name): one.daily for model, own in measured.items() for name, one in own.items()}
    frame = pd.DataFrame(columns, stick.panel.dates).rename_axis(columns=["model", "statistic"]).dropna(how="all")
    frame.attrs = {"block": stick.block, "fewest_dates": stick.fewest_dates}
    return frame


def evidence_from_predictions(
    predictions: pd.DataFrame, *, question: Question, horizon: int, interval: BarInterval = DAY
) -> pd.DataFrame:
    """From the labels alone, for a run that stored no evidence.

    `predictions` has date, symbol, model, score, label and up_rate, with the same rows for every model.
    """
    by_model = predictions.sort_values(["date", "symbol"]).groupby("model", observed=True)
    keys = next(iter(by_model))[1][["date", "symbol", "label", "up_rate"]]
    dates = pd.Series(keys["date"].unique())
    keys = keys.assign(label_end=keys["date"].map(dates.shift(-1 - horizon).set_axis(dates)))
    stick = yardstick(keys, np.ones(len(keys), int), question=question, sized=False, horizon=horizon, interval=interval)
    scores = {str(model): own["score"].to_numpy(dtype=float) for model, own in by_model}
    # The baseline has no view, and so was never a try.
    viewed = {model: own for model, own in scores.items() if own.any()} or scores
    return evidence_frame(stick, {model: measure(stick, own) for model, own in viewed.items()})


def claims(evidence: pd.DataFrame) -> pd.DataFrame:
    """The columns that can show skill: all but those that only bear another out."""
    return evidence.loc[:, evidence.columns.get_level_values(-1) != RETURNS]


def luck_test(evidence: pd.DataFrame, *, seed: int) -> MaxTest:
    """`max_test` on columns of an evidence frame."""
    return max_test(evidence, evidence.attrs["block"], seed=seed, fewest_dates=evidence.attrs["fewest_dates"])


def rank_ics(stick: Yardstick, scores: Mapping[str, np.ndarray]) -> dict[str, float]:
    """By model: the mean over dates of the Spearman correlation with the returns. NaN with one symbol."""
    if stick.returns is None:
        return dict.fromkeys(scores, np.nan)
    ranks = stick.panel.sections.ranks
    earned, ics = ranks(stick.returns), {}
    for model, own in scores.items():
        spill.release()
        ics[model] = float(pd.Series(rank_ic(ranks(own), earned)).mean())
    return ics
