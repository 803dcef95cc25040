"""What scores are judged against: each tested row's outcome, made so that luck averages zero."""

from dataclasses import dataclass

import numpy as np
import pandas as pd

from nextbar.data import spill
from nextbar.data.prices import UNCHANGED
from nextbar.features.labels import Label, Question
from nextbar.study.timeline import Timeline
from nextbar.verdicts.cross_sections import DatedRows

LARGEST_MOVE = 4.0  # in volatilities


@dataclass(frozen=True, eq=False)
class Outcomes:
    """Arrays are row for row with the tested rows, and NaN where the outcome is not known."""

    question: Question
    rows: DatedRows
    labels: np.ndarray
    folds: np.ndarray
    # Timing has two: against the trailing up rate, and against the fold's training up rate. Selection has the ranks.
    values: tuple[np.ndarray, ...]
    returns: np.ndarray | None  # None where only the label is known
    volatility: np.ndarray | None
    from_returns: bool  # whether the outcomes are made of the returns, not of the label alone
    block: int
    fewest_dates: int

    @property
    def separation(self) -> float:
        """How many of the outcome's standard deviations lie between the labels 0 and 1."""
        outcome = pd.Series(self.values[0])
        return float((outcome[self.labels == 1].mean() - outcome[self.labels == 0].mean()) / (outcome.std() or np.nan))


def outcomes_for(keys: pd.DataFrame, folds: np.ndarray, label: Label) -> Outcomes:
    study = label.study
    return tested_outcomes(
        keys,
        folds,
        question=label.question,
        sized=label.is_sign_of_return,
        horizon=study.horizon,
        timeline=study.timeline,
        window=study.window,
    )


def tested_outcomes(
    keys: pd.DataFrame,
    folds: np.ndarray,
    *,
    question: Question,
    sized: bool,
    horizon: int,
    timeline: Timeline,
    window: int | None = None,
) -> Outcomes:
    """For the last `len(folds)` rows of a dataset's keys, whose fold numbers these are. Earlier rows give up rates.

    `sized` says that the label is the sign of the return, so that a larger move counts for more. `window` is the
    number of dates that a fold trains on, if not all.
    """
    rows = keys.iloc[len(keys) - len(folds) :]
    panel, labels = DatedRows(rows, timeline), rows["label"].to_numpy(dtype=float)
    returns, volatility = (
        rows[name].to_numpy(dtype=float) if name in rows else None for name in ("forward_return", "volatility")
    )
    from_returns = returns is not None and (sized or question == "selection")
    if question == "selection":
        outcomes: tuple[np.ndarray, ...] = (panel.ranks(labels if returns is None else returns),)
    else:
        outcomes = _surprises(keys, folds, from_returns, timeline, window)
    outcomes = tuple(map(spill.spilled, outcomes))
    block = timeline.block_length(horizon if from_returns else max(horizon, _usual_length(rows, panel)))
    return Outcomes(
        question, panel, labels, folds, outcomes, returns, volatility, from_returns, block, timeline.fewest_to_judge
    )


def _surprises(
    keys: pd.DataFrame, folds: np.ndarray, sized: bool, timeline: Timeline, window: int | None
) -> tuple[np.ndarray, np.ndarray]:
    """Size × (up − the up rate), where the rate too is weighted by size."""
    if sized:
        # A move inside the dead band counts too: nobody knew beforehand that it would fall there.
        move = np.log1p(keys["forward_return"].to_numpy(dtype=float))
        scaled = np.where(np.abs(move) <= UNCHANGED, 0, np.abs(move)) / keys["volatility"].to_numpy(dtype=float)
        # With a root, misjudging volatility scales ups and downs alike. A clipped move would turn skew into evidence.
        size, up = np.sqrt(np.minimum(scaled, LARGEST_MOVE)), move > 0
        del move, scaled
    else:
        size, up = np.where(keys["label"].isna(), np.nan, 1.0), keys["label"].to_numpy() == 1

    spill.release()
    day, dates = pd.factorize(keys["date"], sort=True)
    known = ~np.isnan(size) & keys["label_end"].notna().to_numpy()
    known_on = dates.searchsorted(keys["label_end"][known])
    ups, total = (
        np.concatenate([[0], np.cumsum(np.bincount(known_on, weights[known], len(dates)))])
        for weights in (size * up, size)
    )

    def rate(stop: np.ndarray, length: int) -> np.ndarray:
        """Among the outcomes that became known on the `length` dates before the date numbered `stop`."""
        start = np.maximum(stop - length, 0)
        return (ups[stop] - ups[start]) / np.where(total[stop] > total[start], total[stop] - total[start], np.nan)

    tested = slice(len(keys) - len(folds), None)
    day, size, up = day[tested], size[tested], up[tested]
    fold_start = pd.Series(day).groupby(folds).transform("min").to_numpy()
    training = keys["up_rate"].to_numpy()[tested] if "up_rate" in keys else rate(fold_start, window or len(dates))
    trailing = rate(day + 1, timeline.trailing)
    trailing, training = (
        np.where(np.isnan(trailing), training, trailing),
        np.where(np.isnan(training), trailing, training),
    )
    return size * (up - trailing), size * (up - training)


def _usual_length(rows: pd.DataFrame, panel: DatedRows) -> int:
    """The bars within which nine labels in ten end. A user's label can run far past the study's horizon."""
    ended = rows["label_end"].notna().to_numpy()
    lengths = panel.dates.searchsorted(rows["label_end"][ended]) - panel.day[ended] - 1
    return int(np.quantile(lengths, 0.9)) if len(lengths) else 0
