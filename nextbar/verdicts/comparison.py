"""Joins the fits of every model and fold into predictions, a leaderboard and a verdict."""

from collections.abc import Mapping
from dataclasses import dataclass

import numpy as np
import pandas as pd

from nextbar.errors import NextbarError
from nextbar.features.labels import Label, trailing_up_rate
from nextbar.models.choosing import BASELINE
from nextbar.models.fitting import FailedFit, Fit
from nextbar.models.preparation import FoldData, prepared_names
from nextbar.models.probabilities import tested_probabilities, tested_scores
from nextbar.models.scores import metrics
from nextbar.verdicts.skill import Verdict, auc_intervals, daily_evidence, max_test, skill_verdict

METRICS = ("auc", "log_loss", "brier", "accuracy", "precision", "recall", "f1")

# By model, then by fold number.
Outcomes = Mapping[str, list[Fit | FailedFit]]
_EXITS = ["exit_date", "exit_price", "short_exit_price"]


@dataclass(frozen=True)
class Comparison:
    rows: pd.DataFrame  # the dataset's out-of-sample keys, with fold and trailing_up_rate
    probabilities: dict[str, np.ndarray]  # by model, the baseline included, row for row
    fits: dict[str, list[Fit]]  # by model that did not fail, then by fold number
    feature_names: tuple[str, ...]
    leaderboard: pd.DataFrame  # name, the METRICS, auc_low, auc_high, statistic, error; best first
    selected: str
    verdict: Verdict

    def predictions(self) -> pd.DataFrame:
        """`up_rate` is the training window's: what a model with no view says, and so the level to trade around."""
        models = pd.CategoricalDtype(list(self.probabilities))
        exits = [name for name in _EXITS if name in self.rows]
        parts = [
            self.rows[["date", "symbol", "fold", "label", *exits]].assign(
                model=pd.Series(name, self.rows.index, dtype=models),
                probability=probability,
                up_rate=self.probabilities[BASELINE],
                score=tested_scores(self.fits[name]) if name in self.fits else 0.0,
            )
            for name, probability in self.probabilities.items()
        ]
        columns = ["date", "symbol", "model", "fold", "probability", "label", "score", "up_rate", *exits]
        return pd.concat(parts, ignore_index=True)[columns]

    def scored(self, model: str) -> pd.DataFrame:
        """The rows that have a label, with the model's `probability`."""
        return self.rows.assign(probability=self.probabilities[model]).dropna(subset="label")

    def importance(self, model: str) -> pd.DataFrame:
        """By feature, most important first: the mean AUC lost to shuffling it, and its standard error over folds."""
        by_fold = [fit.importance for fit in self.fits[model] if fit.importance is not None]
        table = pd.DataFrame(by_fold, columns=self.feature_names).agg(["mean", "sem"]).T
        table = table.set_axis(["importance", "error"], axis=1).rename_axis("feature").reset_index()
        return table.sort_values("importance", ascending=False, kind="stable", ignore_index=True)


def judge_models(data: FoldData, outcomes: Outcomes, label: Label) -> Comparison:
    """Rank the models by their evidence, and test the best against luck."""
    study, keys, tested = data.study, data.dataset.keys, data.folds.tested
    fits, errors = _sort_out(outcomes)
    sizes = [fold.test.stop - fold.test.start for fold in tested]
    rows = keys.iloc[tested[0].test.start :].reset_index(drop=True)
    rows["fold"] = np.repeat([fold.number for fold in tested], sizes).astype(np.int16)
    rows["trailing_up_rate"] = trailing_up_rate(keys, study.bar_interval).reindex(rows["date"]).to_numpy()

    probabilities = {name: tested_probabilities(data, own) for name, own in fits.items()}
    any_fits = next(iter(fits.values()))
    probabilities[BASELINE] = np.repeat([any_fits[fold.number].up_rate for fold in tested], sizes)

    # From the scores: calibration weighs the folds unevenly, which costs power.
    scores = {name: tested_scores(own) for name, own in fits.items()}
    evidence, scale = daily_evidence(rows.assign(up_rate=rows["trailing_up_rate"]), scores)
    # A model that merely mirrors the trailing up rate gains evidence against it, but none against the training rate.
    against_training = daily_evidence(rows.assign(up_rate=probabilities[BASELINE]), scores)[0].loc[evidence.index]
    cap = max_test(against_training, study.horizon, seed=study.seed).statistics
    test = max_test(evidence, study.horizon, seed=study.seed, at_most=cap)

    leaderboard = _leaderboard(rows, probabilities, test.statistics, errors, data)
    best = leaderboard.iloc[0]
    verdict = skill_verdict(test, scale, best["name"], best["auc"], len(evidence), study.horizon)
    return Comparison(
        rows, probabilities, fits, prepared_names(data.dataset, study), leaderboard, best["name"], verdict
    )


def _sort_out(outcomes: Outcomes) -> tuple[dict[str, list[Fit]], dict[str, str]]:
    fits, errors = {}, {}
    for name, own in outcomes.items():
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
    statistics: pd.Series,
    errors: dict[str, str],
    data: FoldData,
) -> pd.DataFrame:
    known = rows["label"].notna().to_numpy()
    labels = rows["label"].to_numpy()[known]
    scored = {name: probability[known] for name, probability in probabilities.items()}
    reach = auc_intervals(rows["date"][known], labels, scored, data.study.horizon, seed=data.study.seed)
    records: list[dict[str, object]] = []
    for name in [*statistics.sort_values(ascending=False, kind="stable").index, BASELINE]:
        scores = metrics(labels, scored[name])
        low, high = np.clip(scores["auc"] + np.array(reach[name]), 0, 1)
        records.append({"name": name, **scores, "auc_low": low, "auc_high": high, "statistic": statistics.get(name)})
    records += [{"name": name, "error": reason} for name, reason in errors.items()]
    table = pd.DataFrame(records, columns=["name", *METRICS, "auc_low", "auc_high", "statistic", "error"])
    return table.astype({"statistic": float, "error": "str"})
