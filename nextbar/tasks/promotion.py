"""Tasks that register refitted models and decide which one is champion."""

from dataclasses import dataclass
from pathlib import Path
from tempfile import TemporaryDirectory

import numpy as np
import pandas as pd

from nextbar.data.snapshots import pin_snapshot
from nextbar.errors import NextbarError
from nextbar.models.candidates import Candidate
from nextbar.models.fitting import FailedFit, Fit
from nextbar.models.forecaster import Forecaster
from nextbar.models.preparation import FoldData
from nextbar.output.progress import say
from nextbar.tasks.recording import PREDICTIONS, tuning_tables
from nextbar.tasks.session import announce
from nextbar.tasks.step import step
from nextbar.tracking.pyfunc import FORECASTER_FOLDER, save_model
from nextbar.tracking.registry import Registry, Version
from nextbar.verdicts.comparison import Comparison
from nextbar.verdicts.paired import paired_p_value
from nextbar.verdicts.skill import LEVEL

_CHECKED_ROWS = 500


@dataclass(frozen=True)
class Decision:
    kind: str
    role: str
    reason: str


@step
def decide_roles(registry: Registry, comparison: Comparison, data: FoldData) -> list[Decision]:
    """What to register, the selected model first."""
    champion, selected = registry.holder(), comparison.selected
    data_end = data.dataset.keys["date"].iloc[-1]
    if champion is None:
        return [Decision(selected, "champion", "It is the study's first model.")]
    if data_end < champion.data_end:
        reason = f"Its data ends before that of the champion, version {champion.number} ({champion.data_end:%F})."
        return [Decision(selected, "replay", reason)]
    refit = Decision(
        champion.kind, "champion", f"It is a refit of version {champion.number}'s kind, and passed its checks."
    )
    if selected == champion.kind:
        return [refit]

    study, compared = data.study, champion.kind in comparison.fits
    p_value = paired_p_value(
        comparison, _predictions_of(champion, registry, comparison), study.horizon, seed=study.seed
    )
    against = f"the champion's kind, {champion.kind}, on the same out-of-sample dates"
    if p_value is None:
        reason = f"There are too few dates to test it against {against}."
    else:
        # It was picked as the best of the other kinds, so Bonferroni's correction applies.
        p_value = min(1.0, p_value * (len(comparison.fits) - compared))
        if p_value < LEVEL:
            return [Decision(selected, "champion", f"It beat {against} (p = {p_value:.2g}).")]
        reason = f"It did not beat {against} (p = {p_value:.2g})."
    return [Decision(selected, "challenger", reason), *([refit] if compared else [])]


def _predictions_of(champion: Version, registry: Registry, comparison: Comparison) -> pd.DataFrame:
    if champion.kind in comparison.fits:
        return comparison.rows.assign(probability=comparison.probabilities[champion.kind])
    with registry.tracker.downloaded(champion.tags["study_run"], PREDICTIONS) as folder:
        return pd.read_parquet(folder / PREDICTIONS, filters=[("model", "==", champion.kind)])


@step
def register(
    registry: Registry,
    run_id: str,
    candidate: Candidate,
    refit: Fit | FailedFit,
    data: FoldData,
    comparison: Comparison,
    provenance: dict[str, str],
) -> Version:
    """Save the refit, prove that the saved copy predicts the same, and add it to the registry with no alias."""
    if isinstance(refit, FailedFit):
        raise NextbarError(f"{candidate.name} failed on all the data ({refit.reason}). Correct it, or leave it out.")
    fits = [*comparison.fits[candidate.name], refit]
    registry.tracker.log_files(run_id, tuning_tables(fits))
    forecaster = Forecaster.of(candidate.name, data, fits)
    row = comparison.leaderboard.set_index("name").loc[candidate.name]
    verdict, is_selected = comparison.verdict, candidate.name == comparison.selected
    tags = provenance | {
        "kind": candidate.name,
        "model_setting": candidate.import_path or candidate.name,
        "data_end": f"{data.dataset.keys['date'].iloc[-1]:%F}",
        "skill": str(verdict.skill and is_selected).lower(),
        "p_value": str(verdict.p_value),
        "verdict": verdict.sentence
        if is_selected
        else f"{verdict.sentence} This model, {candidate.name}, was not the best.",
        **{metric: f"{row[metric]:.6f}" for metric in ("auc", "auc_low", "auc_high", "accuracy")},
    }
    with TemporaryDirectory() as scratch:
        save_model(forecaster, folder := Path(scratch, "model"))
        recent = data.dataset.features[-_CHECKED_ROWS:]
        stored = Forecaster.load(folder / FORECASTER_FOLDER).probabilities(recent)
        if not np.allclose(stored, forecaster.probabilities(recent), rtol=0, atol=1e-9):
            raise NextbarError(f"{candidate.name} predicts differently once saved, so it is not registered. Seed it.")
        for name in ("data_hash", "screened_hash"):
            pin_snapshot(registry.tracker.workspace.snapshots, provenance[name])
        return registry.register(run_id, folder, tags)


@step
def assign_role(registry: Registry, version: Version, role: str, reason: str) -> None:
    registry.assign(version, role, reason)
    tell_role(registry, version, role, reason)


def tell_role(registry: Registry, version: Version, role: str, reason: str) -> None:
    outcome = "is not promoted" if role == "replay" else f"is the {role}"
    message = f"{version.name} version {version.number} ({version.kind}) {outcome}. {reason}"
    say(message)
    if role == "champion":
        announce("model.promoted", registry.tracker.name, message)
