"""`evaluate`: the train flow's steps from Python, with no server and no workspace."""

import warnings
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import pandas as pd

from nextbar.data.checks import screen_bars
from nextbar.data.files import as_bars
from nextbar.data.sources import within
from nextbar.errors import DataWarning, InputError
from nextbar.pipeline.compare import compare_locally
from nextbar.pipeline.prepare import check_settings, checked_folds
from nextbar.study.settings import Study, validated
from nextbar.verdicts.skill import Verdict


@dataclass(frozen=True)
class Evaluation:
    """docs/python.md lists the columns of each frame."""

    leaderboard: pd.DataFrame
    predictions: pd.DataFrame
    verdict: Verdict
    selected: str
    findings: pd.DataFrame
    importance: pd.DataFrame | None


def evaluate(bars: pd.DataFrame, *, importance: bool = False, **settings: Any) -> Evaluation:
    """Compare classifiers on `bars` by purged walk-forward, and judge the best against luck.

    `settings` are those of a study file, such as `models`, `horizon`, `folds` and `tune`.
    Excluded symbols, dropped rows and failed models are each reported with a `DataWarning`.
    """
    study = validated(Study, settings).anchored(Path.cwd())
    if study.files or study.demo or study.symbols:
        raise InputError("evaluate works on the bars that you pass. Leave out symbols, files and demo.")
    candidates = check_settings(study)
    loaded = within(as_bars(bars), study)
    screened = screen_bars(loaded.bars, on_error=study.on_error, calendar=study.calendar)
    if screened.refusal:
        raise InputError(screened.refusal)
    data, findings, notes = checked_folds(screened.bars, study, {})
    comparison = compare_locally(data, candidates, explain=importance)

    failed = comparison.leaderboard.dropna(subset="error")
    for note in (
        *loaded.notes,
        *map(str, loaded.excluded + screened.excluded + data.dataset.excluded),
        *screened.notes,
        *notes,
        *(f"{name} failed: {error}" for name, error in zip(failed["name"], failed["error"], strict=True)),
    ):
        warnings.warn(note, DataWarning, stacklevel=2)
    return Evaluation(
        comparison.leaderboard,
        comparison.predictions().astype({"symbol": "str", "model": "str"}),
        comparison.verdict,
        comparison.selected,
        pd.concat([screened.findings, findings], ignore_index=True),
        pd.concat(comparison.importance(name).assign(model=name) for name in comparison.fits) if importance else None,
    )
