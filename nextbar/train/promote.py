"""Which of a run's models are registered, and which is champion. docs/daily.md has the rules as a table."""

from dataclasses import dataclass, replace
from pathlib import Path
from tempfile import TemporaryDirectory

import numpy as np
import pandas as pd

from nextbar.data.snapshots import load_snapshot
from nextbar.errors import NextbarError, some
from nextbar.models.forecaster import Forecaster
from nextbar.study.inputs import UniverseSettings
from nextbar.study.settings import Study
from nextbar.study.timeline import session_dates, without_zone
from nextbar.tracking.pyfunc import FORECASTER_FOLDER, save_model
from nextbar.tracking.registry import DamagedVersion, Registry, Role, Version, VersionRecord
from nextbar.train.artifacts import PREDICTIONS, Provenance
from nextbar.train.fit import TrainingResult
from nextbar.train.retrain import MOST_ABSENT
from nextbar.verdicts.bootstrap import LEVEL
from nextbar.verdicts.comparison import paired_p_value

_CHECKED_ROWS = 500
_AWAITED = pd.Timedelta(days=91)


@dataclass(frozen=True)
class Decision:
    model: str
    role: Role
    reason: str
    lineage: int = 0


def decide_roles(
    registry: Registry, result: TrainingResult, refit_of: Version | None = None, *, is_retrain: bool = False
) -> list[Decision]:
    """Which of the run's models to register, and in which role. The selected model comes first.

    The selected model becomes champion if there is no usable champion for these symbols, if it is the champion's own
    model on newer data, or if it beats the champion by a paired test. Otherwise it is the challenger. A run that is a
    `refit_of` a version registers only that version's model.
    """
    champion, plan, selected = registry.holder(), result.ready.plan, result.comparison.selected
    first = refit_of.record.model if refit_of else selected
    if champion is None:
        return [Decision(first, "champion", "It is the study's first model.")]
    lineage, data_end = champion.record.lineage, result.ready.dataset.keys["date"].iloc[-1]
    if not refit_of and (reason := _unfit_to_serve(registry, champion)):
        return [Decision(selected, "champion", reason, lineage)]
    if not refit_of and (reason := _other_symbols(registry, champion, result)):
        return [Decision(selected, "champion", reason, lineage + 1)]
    if data_end < champion.data_end or (refit_of and refit_of != champion):
        end = plan.study.timeline.text(champion.data_end)
        reason = f"Its data ends before that of the champion, version {champion.number} ({end})."
        return [Decision(first, "replay", reason, lineage)]
    if is_retrain and (reason := _lost_symbols(registry, champion, result)):
        return [Decision(first, "challenger", reason, lineage)]

    key = registry.model_key(champion)
    # `on_error` changes the data and not the model, so a model that differs only in it is still the champion's.
    on_error = registry.card(champion).study.on_error
    alike = replace(plan, study=plan.study.model_copy(update={"on_error": on_error}))
    same = [name for name in result.comparison.fits if alike.model_key(plan.model(name)) == key]
    refits = [
        Decision(name, "champion", f"It is a refit of version {champion.number}, and passed its checks.", lineage)
        for name in ([refit_of.record.model] if refit_of else same)
    ]
    if refit_of or selected in same:
        return refits

    p_value = _paired_test(registry, champion, result, next(iter(same), None))
    against = f"the champion, version {champion.number} ({champion.record.model}), on the same out-of-sample dates"
    if p_value is None:
        reason = f"There are too few dates to test it against {against}."
    elif p_value < LEVEL:
        return [Decision(selected, "champion", f"It beat {against} (p = {p_value:.2g}).", lineage)]
    else:
        reason = f"It did not beat {against} (p = {p_value:.2g})."
    return [Decision(selected, "challenger", reason, lineage), *refits]


def _unfit_to_serve(registry: Registry, champion: Version) -> str | None:
    """Why the champion can forecast nothing, if it cannot. Any model is then better."""
    if champion.data_end > pd.Timestamp.now() + pd.Timedelta(days=1):
        return f"The champion, version {champion.number}, was trained on a bar in the future ({champion.data_end:%F})."
    try:
        registry.card(champion)
    except DamagedVersion:
        return f"The files of the champion, version {champion.number}, are damaged."
    return None


def _lost_symbols(registry: Registry, champion: Version, result: TrainingResult) -> str | None:
    """Why a retrain's data looks incomplete. Symbols that stay away for a quarter are taken to have been removed."""
    keys, old = result.ready.dataset.keys, _symbols_of(registry, champion)
    lost = sorted(old.difference(keys["symbol"].unique()))
    if len(lost) <= MOST_ABSENT * len(old) or keys["date"].iloc[-1] - champion.data_end > _AWAITED:
        return None
    return (
        f"Its data lacks {some(lost, 3)}, on which the champion, version {champion.number}, was trained. "
        "If that is meant, crown it with `nextbar promote`."
    )


def _symbols_of(registry: Registry, version: Version) -> set[str]:
    snapshots, stored = registry.tracker.workspace.snapshots, registry.card(version).symbols
    return set(stored or load_snapshot(snapshots, version.record.screened_hash)["symbol"].unique())


def _other_symbols(registry: Registry, champion: Version, result: TrainingResult) -> str | None:
    """Why the champion and its verdict say nothing about this run's symbols, if they do not."""
    card, study = registry.card(champion), result.ready.plan.study
    if _universe_key(study.universe) != _universe_key(card.study.universe):
        return f"It has another universe than version {champion.number}."
    old, new = _symbols_of(registry, champion), set(result.ready.dataset.keys["symbol"].unique())
    # Under one source, symbols come and go without anyone having asked for it.
    same_source = _source_names(study) == _source_names(card.study)
    if old == new or (same_source and len(new & old) > len(new) / 2):
        return None
    changes = [
        f"{verb} {some(sorted(symbols), 3)}" for verb, symbols in (("adds", new - old), ("drops", old - new)) if symbols
    ]
    return f"It is for other symbols than version {champion.number}: it {' and '.join(changes)}."


def _source_names(study: Study) -> set[str]:
    """The study's Yahoo symbols or file names, without folders, so that a moved file is the same source."""
    return {*study.symbols, *(Path(file).name for file in study.files)}


def _universe_key(universe: UniverseSettings | None) -> tuple[object, ...] | None:
    """What identifies a universe: its rule, and its member list's name without the folder."""
    return (Path(universe.file or "").name, universe.top, universe.min_price, universe.window) if universe else None


def _paired_test(registry: Registry, champion: Version, result: TrainingResult, refitted: str | None) -> float | None:
    comparison, study = result.comparison, result.ready.plan.study
    if refitted:
        theirs = comparison.rows.assign(probability=comparison.probabilities[refitted])
    else:
        with registry.tracker.downloaded(champion.record.study_run, PREDICTIONS) as folder:
            theirs = pd.read_parquet(folder / PREDICTIONS, filters=[("model", "==", champion.record.model)])
        theirs = without_zone(theirs)
    p_value = paired_p_value(comparison, theirs, seed=study.seed)
    # The selected model was picked as the best of several, so Bonferroni's correction multiplies its p-value.
    return p_value and min(1.0, p_value * (len(comparison.fits) - bool(refitted)))


def register(
    registry: Registry,
    run_id: str,
    forecaster: Forecaster,
    decision: Decision,
    result: TrainingResult,
    provenance: Provenance,
) -> Version:
    """Save the refit, prove that the saved copy predicts the same, and add it to the registry with no alias."""
    name, comparison = decision.model, result.comparison
    row, verdict = comparison.leaderboard.set_index("name").loc[name], comparison.verdict
    is_selected = name == comparison.selected
    data, last_bar = result.ready.data, result.ready.dataset.keys["date"].iloc[-1]
    record = VersionRecord(
        model=name,
        model_setting=result.ready.plan.model(name).key,
        data_end=session_dates(data.bars)[data.bars["date"] == last_bar].max().date(),
        last_close=last_bar if data.timeline.is_intraday else None,
        lineage=decision.lineage,
        study_run=provenance.run_id,
        data_hash=provenance.read.bars,
        screened_hash=provenance.screened.bars,
        skill=verdict.skill and is_selected,
        p_value=verdict.p_value,
        verdict=verdict.sentence if is_selected else f"{verdict.sentence} This model, {name}, was not the best.",
        **{metric: round(row[metric], 6) for metric in ("auc", "auc_low", "auc_high", "accuracy")},
    )
    with TemporaryDirectory() as scratch:
        save_model(forecaster, folder := Path(scratch, "model"))
        recent = result.ready.dataset.take(slice(-_CHECKED_ROWS, None))
        stored = Forecaster.load(folder / FORECASTER_FOLDER).probabilities(recent.copy())
        if not np.allclose(stored, forecaster.probabilities(recent), rtol=0, atol=1e-9):
            raise NextbarError(f"{name} predicts differently once saved, so it is not registered. Seed it.")
        for snapshot in (provenance.read, provenance.screened):
            snapshot.pin(registry.tracker.workspace.snapshots)
        return registry.register(run_id, folder, record)
