"""The files that are logged with a run, a model and a backtest, as file name to content."""

from itertools import cycle

import numpy as np
import pandas as pd

from nextbar.backtest.results import Backtest
from nextbar.models.fitting import FailedFit
from nextbar.models.scores import auc_by, confusion
from nextbar.output.storage import csv_text
from nextbar.report import skill
from nextbar.report.curves import Curves
from nextbar.report.equity import equity_and_drawdown
from nextbar.report.explanations import EXPLANATIONS, Files, Subject, permutation_importance
from nextbar.report.sheet import GREY, PALETTE
from nextbar.verdicts.comparison import BASELINE, Comparison


def model_artifacts(comparison: Comparison, name: str) -> dict[str, bytes]:
    """For a model that did not fail, or the baseline. An explanation that fails is named in `not_explained.txt`."""
    known, labels = _known(comparison)
    probabilities = comparison.probabilities[name][known]
    trace = skill.Trace(name, comparison.leaderboard.set_index("name")["auc"][name], Curves.of(labels, probabilities))
    files: Files = {
        "roc.png": skill.roc(f"ROC: {name}", [trace]),
        "confusion_matrix.png": skill.confusion_matrix(name, confusion(labels, probabilities)),
    }
    if name in comparison.fits:
        by_year = auc_by(comparison.rows["date"][known].dt.year, labels, probabilities)
        by_symbol = auc_by(comparison.rows["symbol"][known], labels, probabilities)
        files |= {
            "reliability.png": skill.reliability(f"Reliability: {name}", [trace]),
            "thresholds.png": skill.thresholds(name, trace.curves),
            "auc_by_year.png": skill.auc_by_year(name, by_year.to_dict()),
            "auc_by_year.csv": by_year.rename_axis("year").reset_index(name="auc"),
            "auc_by_symbol.png": skill.auc_by_symbol(name, by_symbol),
            "auc_by_symbol.csv": by_symbol.rename_axis("symbol").reset_index(name="auc"),
            **_explain(comparison, name),
        }
    return {file: csv_text(held).encode() if isinstance(held, pd.DataFrame) else held for file, held in files.items()}


def run_artifacts(comparison: Comparison) -> dict[str, bytes]:
    known, labels = _known(comparison)
    selected = comparison.selected
    ranked = comparison.leaderboard[comparison.leaderboard["name"].isin(list(comparison.probabilities))]
    colours = dict(zip(ranked["name"], cycle(PALETTE))) | {BASELINE: GREY}
    traces = [
        skill.Trace(
            name, auc, Curves.of(labels, comparison.probabilities[name][known]), colours[name], name == selected
        )
        for name, auc in zip(ranked["name"], ranked["auc"], strict=True)
    ]
    return {
        "roc.png": skill.roc("ROC of every model", traces),
        "reliability.png": skill.reliability("Reliability", [trace for trace in traces if trace.name != BASELINE]),
        "importance.png": permutation_importance(selected, comparison.importance(selected)),
        "auc_intervals.png": skill.auc_intervals(ranked, colours),
    }


def backtest_artifacts(backtest: Backtest) -> dict[str, bytes]:
    return {"equity.png": equity_and_drawdown(backtest.equity)}


def _known(comparison: Comparison) -> tuple[np.ndarray, np.ndarray]:
    """Which rows have a label, and those labels."""
    labels = comparison.rows["label"].to_numpy()
    known = ~np.isnan(labels)
    return known, labels[known].astype(np.int8)


def _explain(comparison: Comparison, name: str) -> Files:
    importance, last = comparison.importance(name), comparison.fits[name][-1]
    files: Files = {"importance.png": permutation_importance(name, importance), "importance.csv": importance}
    subject, failures = Subject(comparison, name, last.pipeline, last.facts, importance), []
    for explanation in EXPLANATIONS:
        try:
            files |= explanation(subject)
        except Exception as error:  # A user's classifier can raise anything, and its scores still stand.
            failures.append(f"No {explanation.__name__.replace('_', ' ')} for {name}. {FailedFit.of(error).reason}\n")
    return files | ({"not_explained.txt": "".join(failures).encode()} if failures else {})
