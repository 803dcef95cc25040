"""`nextbar holdout`: judges the chosen model, with no refit, on the dates that were sealed during research."""

import uuid
from dataclasses import asdict, dataclass
from datetime import UTC, datetime
from typing import Any

import numpy as np
import pandas as pd

from nextbar.data.checks import check_dataset, refusal_for
from nextbar.data.opening import open_market
from nextbar.data.sources import read_market
from nextbar.errors import InputError
from nextbar.features.dataset import build_dataset
from nextbar.features.survivorship import Survivors
from nextbar.models.rules import SignedScore
from nextbar.output.progress import say
from nextbar.research.record import RunEntry, evidence_hash
from nextbar.research.tries import allowing_for, holdout_notes, open_record, other_tries
from nextbar.study.settings import Study
from nextbar.study.timeline import day_before
from nextbar.study.workspace import current_user
from nextbar.tracking.registry import Registry, Version, serving
from nextbar.train.plan import Plan
from nextbar.train.prepare import warn_of_remarks
from nextbar.train.retrain import as_read_today
from nextbar.verdicts.outcomes import outcomes_for
from nextbar.verdicts.skill import Verdict, judge_scores


@dataclass(frozen=True)
class Opening:
    version: Version
    verdict: Verdict
    history: list[RunEntry]  # every opening of these symbols' sealed dates, this one last
    notes: list[str]

    def as_json(self) -> dict[str, Any]:
        shown = {"name", "made_at", "user", "selected", "first_date", "last_date", "auc", "p_value"}
        history = [entry.model_dump(mode="json", include=shown) for entry in self.history]
        return {
            **{key: history[-1][key] for key in ("name", "first_date", "last_date", "auc")},
            "model": self.version.record.model,
            "model_uri": self.version.uri,
            "research_auc": self.version.record.auc,
            "verdict": asdict(self.verdict),
            "openings": len(history),
            "history": history,
            "notes": self.notes,
        }


def open_holdout(registry: Registry, study: Study, number: int | None = None) -> Opening:
    """Judge the champion, or the version of that `number`, and record that the hold-out was opened."""
    if not study.holdout:
        raise InputError(f"The study {study.title} has no hold-out. Run it with --holdout DATE first.")
    start, workspace = pd.Timestamp(study.holdout), registry.tracker.workspace
    version = _sealed_version(registry, start, number)
    notes = [] if number else _later_variant_notes(registry, version, start)
    later = ", and not the later variant," if notes else ""
    say(f"Judging version {version.number} ({version.record.model}){later} on the dates from {start:%F} on")
    forecaster = registry.forecaster(version)
    own = as_read_today(forecaster.card.study, study.model_copy(update={"end": None}))
    plan = Plan.from_study(own, sources=forecaster.sources)
    unsealed = own.model_copy(update={"holdout": None})
    try:
        data = open_market(unsealed, read=read_market(unsealed, plan.extra, cache=workspace.cache))
        warn_of_remarks(data.remarks)
        dataset = build_dataset(data, forecaster.features, label := plan.label)
        findings = check_dataset(
            dataset.matrix.values, dataset.names, dataset.keys, min_dates=0, expectations=own.expectations
        )
        # As in training, the dataset's limits and expectations are for the study's features, not for a rule's.
        if not isinstance(forecaster.pipeline[-1], SignedScore) and (refusal := refusal_for(findings)):
            raise InputError(refusal)
    except InputError as error:
        raise InputError(f"{error} The hold-out stays sealed.") from error
    first = int(dataset.keys["date"].searchsorted(start))
    rows = dataset.keys.iloc[first:]
    if rows["label"].nunique() < 2:
        raise InputError(
            f"There is nothing to judge from {start:%F} on: the bars end on {data.bars['date'].max():%F}. "
            "Add later bars, or seal an earlier date. The hold-out stays sealed."
        )
    name, scores = version.record.model, forecaster.probabilities(dataset.take(slice(first, None)))
    outcomes = outcomes_for(dataset.keys, np.ones(len(rows), int), label)
    survivors = Survivors.of(data, dataset.matrix.rows[first:])
    judged = judge_scores(outcomes, {name: scores}, seed=own.seed, survivors=survivors)
    entry = RunEntry(
        run_id=uuid.uuid4().hex,
        name=study.title,
        made_by="holdout",
        made_at=datetime.now(UTC),
        user=current_user(),
        key=registry.model_key(version),
        evidence_hash=evidence_hash(judged.evidence),
        symbols=tuple(sorted(rows["symbol"].unique())),
        first_date=rows["date"].iloc[0].date(),
        last_date=rows["date"].iloc[-1].date(),
        selected=name,
        auc=judged.aucs[name],
        skill=judged.verdict.skill,
        p_value=judged.verdict.p_value,
        settings=own.model_dump(mode="json"),
    )
    record = open_record(workspace)
    earlier = [one for one in record.openings() if one.shares_data_with(entry)]
    # A run that removed the seal was tested on earlier dates too.
    others = [record.evidence(other).loc[start:] for other in other_tries(entry, earlier)]
    verdict = allowing_for(judged.verdict, judged.evidence, others, "models that this hold-out has judged", own.seed)
    notes += holdout_notes(record, entry.symbols, study.holdout)
    # Recorded before anything is shown, so that every opening is counted.
    record.add_run(entry, judged.evidence)
    return Opening(version, verdict, [*earlier, entry], notes)


def _sealed_version(registry: Registry, start: pd.Timestamp, number: int | None) -> Version:
    """The version to judge, which must have been trained before `start`."""
    sealed = _trained_before(registry, start)
    last_open = max((one.data_end for one in sealed), default=day_before(start))
    version = registry.version(number) if number else serving(last_open, registry.holder(), sealed)
    if version is None or version not in sealed:
        which = f"Version {number} was" if number else "Every model was"
        raise InputError(f"{which} trained on dates from {start:%F} on. Run the study with its hold-out first.")
    return version


def _trained_before(registry: Registry, start: pd.Timestamp) -> list[Version]:
    return [one for one in registry.versions() if one.record.data_end < start.date()]


def _later_variant_notes(registry: Registry, judged: Version, start: pd.Timestamp) -> list[str]:
    """The user may expect the latest sealed run's model, which need not have become the champion."""
    latest = _trained_before(registry, start)[-1]
    if registry.model_key(latest) == registry.model_key(judged):
        return []
    return [
        f"This judges version {judged.number} ({judged.record.model}). The later version {latest.number} "
        f"({latest.record.model}) has other settings and is not the champion. To judge it, pass "
        f"--version {latest.number}, which is another opening."
    ]
