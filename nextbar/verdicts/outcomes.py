"""The outcomes that scores are tested against: one number per out-of-sample row, centred so that it averages zero."""

from dataclasses import dataclass, replace

import numpy as np
import pandas as pd

from nextbar.data.prices import UNCHANGED
from nextbar.features.labels import Label, Question
from nextbar.features.ranking import date_starts
from nextbar.study.timeline import Timeline
from nextbar.verdicts.cross_sections import DatedRows

LARGEST_MOVE = 4.0  # in trailing volatilities; a larger move counts as this large


@dataclass(frozen=True, eq=False)
class Outcomes:
    """What happened on the out-of-sample rows. Each array has one value per row, NaN where it is not known."""

    question: Question
    rows: DatedRows
    labels: np.ndarray
    folds: np.ndarray
    # Selection has one array, the ranks of returns within each date. Timing has the two of `_timing_outcomes`.
    values: tuple[np.ndarray, ...]
    returns: np.ndarray | None  # None where only the label is known
    volatility: np.ndarray | None
    from_returns: bool  # whether `values` were computed from returns, or from labels alone
    block: int  # the bootstrap's block length, in dates or, for intraday bars, in sessions
    fewest_dates: int  # with fewer dates, or sessions, there is no verdict
    timeline: Timeline
    directional: bool = True  # whether a label of 1 means a rise

    @property
    def separation(self) -> float:
        """(mean outcome where the label is 1 − mean outcome where it is 0) / the outcome's standard deviation."""
        outcome = pd.Series(self.values[0])
        return float((outcome[self.labels == 1].mean() - outcome[self.labels == 0].mean()) / (outcome.std() or np.nan))


def outcomes_for(keys: pd.DataFrame, folds: np.ndarray, label: Label) -> Outcomes:
    """`build_outcomes`, with the settings of the label's study."""
    study = label.study
    outcomes = build_outcomes(
        keys,
        folds,
        question=label.question,
        sized=label.is_sign_of_return,
        horizon=study.horizon,
        timeline=study.timeline,
        window=study.window,
    )
    return replace(outcomes, directional=label.directional)


def build_outcomes(
    keys: pd.DataFrame,
    folds: np.ndarray,
    *,
    question: Question,
    sized: bool,
    horizon: int,
    timeline: Timeline,
    window: int | None = None,
) -> Outcomes:
    """The outcomes of the last `len(folds)` rows of a dataset's `keys`. Earlier rows only help to estimate up rates.

    `folds` is each tested row's fold number. `sized` means that the label is the sign of the return, so larger moves
    count for more. `window` is the number of dates that a fold trains on, or None for all earlier dates.
    """
    tested, timeline = keys.iloc[len(keys) - len(folds) :], timeline.measured_on(keys)
    rows, labels = DatedRows(tested, timeline), tested["label"].to_numpy(dtype=float)
    returns, volatility = (
        tested[name].to_numpy(dtype=float) if name in tested else None for name in ("forward_return", "volatility")
    )
    from_returns = returns is not None and (sized or question == "selection")
    if question == "selection":
        values: tuple[np.ndarray, ...] = (rows.ranks(labels if returns is None else returns),)
    else:
        values = _timing_outcomes(keys, folds, from_returns, timeline, window)
    block = timeline.block_length(horizon if from_returns else max(horizon, _label_length(tested, rows)))
    block, fewest = timeline.sessions(block), timeline.sessions(timeline.fewest_to_judge)
    return Outcomes(question, rows, labels, folds, values, returns, volatility, from_returns, block, fewest, timeline)


def _timing_outcomes(
    keys: pd.DataFrame, folds: np.ndarray, sized: bool, timeline: Timeline, window: int | None
) -> tuple[np.ndarray, np.ndarray]:
    """size × (up − up rate), twice: with the trailing up rate, and with the fold's training up rate.

    `up` is 1 or 0, and an up rate is its size-weighted mean. size = √min(|log return| / volatility, LARGEST_MOVE) if
    `sized`, and otherwise 1.
    """
    if sized:
        # A move inside the dead band counts too: nobody knew beforehand that it would fall there.
        move = np.log1p(keys["forward_return"].to_numpy(dtype=float))
        scaled = np.where(np.abs(move) <= UNCHANGED, 0, np.abs(move)) / keys["volatility"].to_numpy(dtype=float)
        # With the root, a wrong volatility scales ups and downs alike. Clipping alone would mistake skew for skill.
        size, up = np.sqrt(np.minimum(scaled, LARGEST_MOVE)), move > 0
        del move, scaled
    else:
        size, up = np.where(keys["label"].isna(), np.nan, 1.0), keys["label"].to_numpy() == 1

    day, dates = pd.factorize(keys["date"], sort=True)
    known = ~np.isnan(size) & keys["label_end"].notna().to_numpy()
    known_on = dates.searchsorted(keys["label_end"][known])
    ups, total = (
        np.concatenate([[0], np.cumsum(np.bincount(known_on, weights[known], len(dates)))])
        for weights in (size * up, size)
    )

    def rate(stop: np.ndarray, length: int) -> np.ndarray:
        """The up rate of the outcomes that became known on the `length` dates before date number `stop`."""
        start = np.maximum(stop - length, 0)
        return (ups[stop] - ups[start]) / np.where(total[stop] > total[start], total[stop] - total[start], np.nan)

    tested = slice(len(keys) - len(folds), None)
    day, size, up = day[tested], size[tested], up[tested]
    if "up_rate" in keys:
        training = keys["up_rate"].to_numpy()[tested]
    else:
        first_rows = date_starts(day)
        fold_start = pd.Series(day[first_rows]).groupby(folds[first_rows]).transform("min").to_numpy()
        training = np.repeat(rate(fold_start, window or len(dates)), np.diff(first_rows, append=len(day)))
    trailing = rate(np.arange(len(dates)) + 1, timeline.trailing)[day]
    np.copyto(trailing, training, where=np.isnan(trailing))
    return size * (up - trailing), size * (up - np.where(np.isnan(training), trailing, training))


def _label_length(keys: pd.DataFrame, rows: DatedRows) -> int:
    """The 90th percentile of the labels' lengths in bars. A user's label can run far past the study's horizon."""
    ended = keys["label_end"].notna().to_numpy()
    lengths = rows.dates.searchsorted(keys["label_end"][ended]) - rows.day[ended] - 1
    return int(np.quantile(lengths, 0.9)) if len(lengths) else 0
