"""Joins the fits of every model and fold into predictions, a leaderboard and a verdict."""

from collections.abc import Iterator, Mapping
from dataclasses import dataclass
from functools import cached_property

import numpy as np
import pandas as pd

from nextbar.data import spill
from nextbar.errors import NextbarError
from nextbar.features.labels import Label
from nextbar.models.catalogue import BASELINE
from nextbar.models.fitting import FailedFit, Fit
from nextbar.models.fold_data import FoldData, prepared_names
from nextbar.models.probabilities import tested_probabilities, tested_scores
from nextbar.models.scores import metrics
from nextbar.verdicts.auc import auc_intervals, auc_within_folds
from nextbar.verdicts.evidence import rank_ics
from nextbar.verdicts.outcomes import Outcomes, outcomes_for
from nextbar.verdicts.skill import Judgement, Verdict, judge_scores

METRICS = ("auc", "log_loss", "brier", "accuracy", "precision", "recall", "f1")
LATER_METRICS = ("pooled_auc", "rank_ic")  # the leaderboard's last columns

# By model, then by fold number.
FitsByModel = Mapping[str, list[Fit | FailedFit]]
_EXITS = ["exit_date", "exit_price", "short_exit_price"]


@dataclass(frozen=True, eq=False)
class Comparison:
    rows: pd.DataFrame  # the dataset's out-of-sample keys, with their fold
    probabilities: dict[str, np.ndarray]  # by model, the baseline included, row for row
    fits: dict[str, list[Fit]]  # by model that did not fail, then by fold number
    feature_names: tuple[str, ...]
    leaderboard: pd.DataFrame  # name, the METRICS, auc_low, auc_high, statistic, error, the LATER_METRICS; best first
    selected: str
    verdict: Verdict
    evidence: pd.DataFrame  # dates × (model, statistic), as verdicts/evidence.py describes it
    label: Label

    def predictions(self) -> pd.DataFrame:
        """`up_rate` is the training window's: what a model with no view says, and so the level to trade around."""
        return pd.concat(self.predictions_in_parts(), ignore_index=True)

    def predictions_in_parts(self) -> Iterator[pd.DataFrame]:
        """A model and a fold at a time."""
        models = pd.CategoricalDtype(list(self.probabilities))
        exits = [name for name in _EXITS if name in self.rows]
        columns = ["date", "symbol", "model", "fold", "probability", "label", "score", "up_rate", *exits]
        for name, probability in self.probabilities.items():
            for fold, part in self.folds.items():
                rows = self.rows.iloc[part]
                yield rows.assign(
                    model=pd.Series(name, rows.index, dtype=models),
                    probability=probability[part],
                    up_rate=self.probabilities[BASELINE][part],
                    score=self.fits[name][fold].scores.astype(float) if name in self.fits else 0.0,
                )[columns]
                spill.release()

    @cached_property
    def folds(self) -> dict[int, slice]:
        """Each fold's rows, by its number."""
        numbers = self.rows["fold"].to_numpy()
        return {one: slice(*numbers.searchsorted([one, one + 1])) for one in range(numbers[0], numbers[-1] + 1)}

    def importance(self, model: str) -> pd.DataFrame:
        """By feature, most important first: the mean AUC lost to shuffling it, and its standard error over folds."""
        by_fold = [fit.importance for fit in self.fits[model] if fit.importance is not None]
        table = pd.DataFrame(by_fold, columns=self.feature_names).agg(["mean", "sem"]).T
        table = table.set_axis(["importance", "error"], axis=1).rename_axis("feature").reset_index()
        return table.sort_values("importance", ascending=False, kind="stable", ignore_index=True)


def judge_models(data: FoldData, by_model: FitsByModel, label: Label) -> Comparison:
    """Rank the models by their evidence, and test the best against luck."""
    study, keys, tested = data.study, data.dataset.keys, data.folds.tested
    fits, errors = _sort_out(by_model)
    sizes = [fold.test.stop - fold.test.start for fold in tested]
    rows = keys.iloc[tested[0].test.start :].reset_index(drop=True)
    rows["fold"] = np.repeat([fold.number for fold in tested], sizes).astype(np.int16)

    probabilities = {name: tested_probabilities(data, own) for name, own in fits.items()}
    any_fits = next(iter(fits.values()))
    probabilities[BASELINE] = spill.spilled(np.repeat([any_fits[fold.number].up_rate for fold in tested], sizes))

    # From the scores: calibration weighs the folds unevenly, which costs power.
    scores = {name: tested_scores(own) for name, own in fits.items()}
    spill.release()
    outcomes = outcomes_for(keys, rows["fold"].to_numpy(), label)
    judged = judge_scores(outcomes, scores, seed=study.seed)
    leaderboard = _leaderboard(rows, probabilities, judged, outcomes, rank_ics(outcomes, scores), errors, study.seed)
    names = prepared_names(data.dataset, study)
    return Comparison(
        rows, probabilities, fits, names, leaderboard, judged.selected, judged.verdict, judged.evidence, label
    )


def _sort_out(by_model: FitsByModel) -> tuple[dict[str, list[Fit]], dict[str, str]]:
    fits, errors = {}, {}
    for name, own in by_model.items():
        if failures := [outcome.reason for outcome in own if isinstance(outcome, FailedFit)]:
            errors[name] = failures[0]
        else:
            fits[name] = [outcome for outcome in own if isinstance(outcome, Fit)]
    if not fits:
        reasons = " ".join(f"{name}: {reason.rstrip('.')}." for name, reason in errors.items())
        raise NextbarError(f"Every model failed. {reasons} Correct their parameters, or choose others with --models.")
    return fits, errors


def _leaderboard(
    rows: pd.DataFrame,
    probabilities: dict[str, np.ndarray],
    judged: Judgement,
    outcomes: Outcomes,
    ics: dict[str, float],
    errors: dict[str, str],
    seed: int,
) -> pd.DataFrame:
    spill.release()
    known = rows["label"].notna().to_numpy()
    labels, folds = outcomes.labels[known], outcomes.folds[known]
    scored = {name: spill.spilled(probability[known]) for name, probability in probabilities.items()}
    spill.release()
    reach = auc_intervals(rows["date"][known], labels, scored, outcomes.block, seed=seed, folds=folds)
    records: list[dict[str, object]] = []
    for name in [*judged.statistics.index, BASELINE]:
        spill.release()
        pooled = metrics(labels, scored[name])
        auc = judged.aucs[name] if name in judged.aucs else auc_within_folds(labels, scored[name], folds)
        low, high = np.clip(auc + np.array(reach[name]), 0, 1)
        records.append(
            {"name": name, **pooled, "auc": auc, "auc_low": low, "auc_high": high, "pooled_auc": pooled["auc"]}
            | {"statistic": judged.statistics.get(name), "rank_ic": ics.get(name)}
        )
    records += [{"name": name, "error": reason} for name, reason in errors.items()]
    table = pd.DataFrame(
        records, columns=["name", *METRICS, "auc_low", "auc_high", "statistic", "error", *LATER_METRICS]
    )
    return table.astype({"statistic": float, "rank_ic": float, "error": "str"})
