"""The results of comparing a run's models, and the paired test of whether one model beats another."""

from collections.abc import Iterator, Mapping
from dataclasses import dataclass, field
from functools import cached_property
from typing import Any

import numpy as np
import pandas as pd

from nextbar.features.labels import Label
from nextbar.models.catalogue import BASELINE
from nextbar.models.fitting import Fit
from nextbar.models.importance import importance_table
from nextbar.verdicts.best_rule import BestRule
from nextbar.verdicts.bootstrap import max_test
from nextbar.verdicts.evidence import RETURNS, evidence_frame, measure
from nextbar.verdicts.liquidity import LiquidityEvidence
from nextbar.verdicts.outcomes import outcomes_for
from nextbar.verdicts.skill import Verdict

METRICS = ("auc", "log_loss", "brier", "accuracy", "precision", "recall", "f1")
LATER_METRICS = ("pooled_auc", "rank_ic", "rank_ic_beyond_styles")  # the leaderboard's last columns
_EXITS = ["exit_date", "exit_price", "short_exit_price"]


@dataclass(frozen=True, eq=False)
class Comparison:
    rows: pd.DataFrame  # the dataset's out-of-sample keys, with their fold
    probabilities: Mapping[str, np.ndarray]  # by model, including the baseline: one value for each of `rows`
    fits: dict[str, list[Fit]]  # by model that did not fail, then by fold number
    feature_names: tuple[str, ...]
    leaderboard: pd.DataFrame  # name, the METRICS, auc_low, auc_high, statistic, error, the LATER_METRICS; best first
    selected: str
    verdict: Verdict
    evidence: pd.DataFrame  # dates × (model, statistic), as verdicts/evidence.py describes it
    label: Label
    liquidity: LiquidityEvidence  # of the selected model
    features_ic: pd.DataFrame  # feature, rank_ic, low, high, dates
    best_rule: BestRule | None  # None if no feature is a number
    attributions: Mapping[str, pd.DataFrame] = field(default_factory=dict)  # of the rank IC, by model

    def predictions(self) -> pd.DataFrame:
        """Every model's predictions. `up_rate` is the training rows' share of ups: the probability of no opinion."""
        return pd.concat(self.predictions_in_parts(), ignore_index=True)

    def predictions_in_parts(self) -> Iterator[pd.DataFrame]:
        """The same predictions, one model and fold at a time, to save memory."""
        models = pd.CategoricalDtype(list(self.probabilities))
        exits = [name for name in _EXITS if name in self.rows]
        columns = ["date", "symbol", "model", "fold", "probability", "label", "score", "up_rate", *exits]
        for name in self.probabilities:
            for fold, part in self.folds.items():
                rows = self.rows.iloc[part]
                yield rows.assign(
                    model=pd.Series(name, rows.index, dtype=models),
                    probability=self.probabilities[name][part],
                    up_rate=self.probabilities[BASELINE][part],
                    score=self.fits[name][fold].scores.astype(float) if name in self.fits else 0.0,
                )[columns]

    @cached_property
    def folds(self) -> dict[int, slice]:
        """Each fold's rows, by its number."""
        numbers = self.rows["fold"].to_numpy()
        return {one: slice(*numbers.searchsorted([one, one + 1])) for one in range(numbers[0], numbers[-1] + 1)}

    @cached_property
    def years_and_symbols(self) -> tuple[dict[Any, np.ndarray], ...]:
        """The positions, among the rows that have a label, of each year's rows and of each symbol's."""
        known = self.rows["label"].notna()
        groups = self.rows["date"][known].dt.year, self.rows["symbol"][known]
        return tuple(one.groupby(one, observed=True).indices for one in groups)

    def importance(self, model: str) -> pd.DataFrame:
        """The model's `importance_table` by feature. Its values are NaN if importance was not measured."""
        unmeasured = pd.DataFrame(columns=range(len(self.feature_names)), dtype=float)
        table = importance_table([unmeasured, *(fit.importance for fit in self.fits[model])], "feature")
        return table.assign(feature=[self.feature_names[column] for column in table["feature"]])

    def group_importance(self, model: str) -> pd.DataFrame:
        """The model's `importance_table` by group. Empty if it was not measured, or there is only one group."""
        return importance_table([fit.group_importance for fit in self.fits[model]], "group")

    def has_importance(self, model: str) -> bool:
        return any(fit.importance is not None for fit in self.fits.get(model, ()))


@dataclass(frozen=True)
class PairedTest:
    difference: float  # our correlation with the outcomes minus theirs, by the statistic with the largest |t|
    p_better: float  # one-sided: that ours is the better
    p_value: float  # two-sided: that they differ
    dates: int


def paired_test(ours: pd.DataFrame, theirs: pd.DataFrame, *, seed: int) -> PairedTest | None:
    """Bootstrap the daily difference in two models' evidence, each given as `evidence[model]`.

    None if the models answer different questions, have bars of different lengths, or share too few dates.
    """
    shared = ours.columns.intersection(theirs.columns).difference([RETURNS])
    if shared.empty or any(ours.attrs.get(name) != theirs.attrs.get(name) for name in ("fewest_dates", "interval")):
        return None
    gaps = (ours[shared] - theirs[shared]).dropna(how="all")
    block, fewest = max(ours.attrs["block"], theirs.attrs["block"]), ours.attrs["fewest_dates"]
    # Rounded, so that two copies of one model do not differ by their rounding.
    gaps = gaps.round(9)
    better = max_test(gaps, block, seed=seed, fewest_dates=fewest)
    either = max_test(pd.concat([gaps, -gaps], axis=1), block, seed=seed, fewest_dates=fewest)
    if better.p_value is None or either.p_value is None:
        return None
    return PairedTest(float(gaps[better.statistics.abs().idxmax()].mean()), better.p_value, either.p_value, len(gaps))


def paired_p_value(comparison: Comparison, champion: pd.DataFrame, *, seed: int) -> float | None:
    """The one-sided p-value that the selected model beats the `champion`, a frame of date, symbol and probability.

    Both models are measured again on the rows that they share, against today's outcomes. None if those are too few.
    """
    rows = comparison.rows.assign(ours=comparison.probabilities[comparison.selected]).astype({"symbol": "str"})
    rows = rows.merge(champion[["date", "symbol", "probability"]].astype({"symbol": "str"}), on=["date", "symbol"])
    if rows.empty:
        return None
    outcomes = outcomes_for(rows, rows["fold"].to_numpy(), comparison.label)
    evidence = evidence_frame(
        outcomes, {name: measure(outcomes, rows[name].to_numpy()) for name in ("ours", "probability")}
    )
    test = paired_test(evidence["ours"], evidence["probability"], seed=seed)
    return test.p_better if test else None
