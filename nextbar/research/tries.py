"""Counts a run as one try among all that share its symbols and dates, whatever their studies are called."""

import hashlib
import json
from collections.abc import Sequence
from dataclasses import replace
from datetime import UTC, date, datetime
from typing import Any, Literal

import pandas as pd

from nextbar.data import spill
from nextbar.data.remarks import Remarks
from nextbar.output.progress import warn
from nextbar.study import user_code
from nextbar.study.settings import digest
from nextbar.study.workspace import Workspace
from nextbar.tracking.tries import ResearchRecord, RunEntry, evidence_hash, try_key
from nextbar.train.fit import TrainingResult
from nextbar.train.plan import Plan
from nextbar.train.prepare import TrainingData
from nextbar.verdicts.bootstrap import LEVEL
from nextbar.verdicts.skill import Verdict, p_value_all_tries

RUN_COLUMNS = ["run_id", "name", "made_at", "made_by", "label", "horizon", "symbols", "first_date", "last_date"]
RUN_COLUMNS += ["selected", "auc", "skill", "p_value", "key"]


def open_record(workspace: Workspace) -> ResearchRecord:
    record = ResearchRecord(workspace)
    if not (complete := record.folder / "has-earlier-runs").exists():
        if workspace.study_files():
            # Imported here: a notebook's own workspace needs no MLflow.
            from nextbar.research.upgrade import import_runs

            import_runs(record)
        record.folder.mkdir(exist_ok=True)
        complete.touch()
    return record


def _entry_for(result: TrainingResult, run_id: str, made_by: Literal["run", "evaluate"]) -> RunEntry:
    plan, comparison = result.ready.plan, result.comparison
    symbols = tuple(sorted(comparison.rows["symbol"].unique()))
    keys = [plan.model_key(plan.model(name)) for name in comparison.fits]
    return RunEntry(
        run_id=run_id,
        name=plan.study.title or "notebook",
        made_by=made_by,
        made_at=datetime.now(UTC),
        # A frame has no name, so its symbols tell it from another.
        key=try_key([*keys, *symbols] if made_by == "evaluate" else keys),
        evidence_hash=evidence_hash(comparison.evidence),
        inputs_hash=_inputs_hash(result.ready),
        symbols=symbols,
        first_date=comparison.rows["date"].iloc[0].date(),
        last_date=comparison.rows["date"].iloc[-1].date(),
        selected=comparison.selected,
        auc=comparison.leaderboard["auc"].iloc[0],
        skill=comparison.verdict.skill,
        p_value=comparison.verdict.p_value,
        settings=_settings(plan),
    )


def _inputs_hash(ready: TrainingData) -> str:
    """Of who was a member, and of the features that come from the user's columns and functions."""
    matrix, hashed = ready.dataset.matrix, hashlib.sha256(ready.data.members.data if ready.data.universe else b"")
    for feature, values in zip(matrix.sources, spill.columns_of(matrix.values), strict=True):
        if feature.function or feature.numbers or feature.categories:
            hashed.update(values.data)
    return hashed.hexdigest()[:16]


def _settings(plan: Plan) -> dict[str, Any]:
    """The study, with a notebook's objects and the user's code in short."""
    settings = json.loads(plan.study.model_dump_json(fallback=repr))
    functions = [feature.name for feature in plan.features.features if feature.function and not feature.code]
    settings["features"] = [*plan.features.asked_for, *functions]
    settings["models"] = [
        model.key if model.given is None else " ".join(repr(model.given).split()) for model in plan.models
    ]
    code = [*plan.feature_code(), *(model.code.source for model in plan.models if model.code and model.code.source)]
    code += [user_code.describe(model.given) for model in plan.models if model.given is not None]
    return settings | ({"code": digest(code)[:8]} if code else {})


def record_try(
    workspace: Workspace, result: TrainingResult, run_id: str, made_by: Literal["run", "evaluate"]
) -> TrainingResult:
    """Add the result to the record. Returns it with a verdict that allows for the other tries too."""
    record, entry = open_record(workspace), _entry_for(result, run_id, made_by)
    study, comparison = result.ready.plan.study, result.comparison
    others = distinct_others(entry, record.runs())
    evidence = [record.evidence(other) for other in others]
    if study.holdout:
        evidence = [one.loc[: pd.Timestamp(entry.last_date)] for one in evidence]
    verdict = allowing_for(
        comparison.verdict, comparison.evidence, evidence, "tries on these symbols and dates", study.seed
    )
    notes = holdout_notes(record, entry.symbols, study.holdout) if study.holdout else []
    record.add(entry, comparison.evidence)
    for note in notes:
        warn(note)
    ready = replace(result.ready, remarks=result.ready.remarks + Remarks(tuple(notes)))
    return replace(result, ready=ready, comparison=replace(comparison, verdict=verdict))


def distinct_others(entry: RunEntry, earlier: Sequence[RunEntry]) -> list[RunEntry]:
    """The latest of each other try that shares symbols and dates with `entry`.

    A repeat is no new try, nor is a retrain on newer bars, nor the same result by another route. The same settings
    on the same dates are one if a column, a table or a member list held other values.
    """
    inputs: dict[str, dict[date, set[str]]] = {}  # those seen so far, by key and last date
    hashes, distinct = set(), []
    for one in (entry, *reversed(earlier)):
        if one.overlaps(entry.symbols, entry.first_date, entry.last_date):
            is_new = one.key not in inputs
            seen = inputs.setdefault(one.key, {}).setdefault(one.last_date, set())
            if one.inputs_hash:
                is_new |= bool(seen) and one.inputs_hash not in seen
                seen.add(one.inputs_hash)
            if is_new and one.evidence_hash not in hashes:
                distinct.append(one)
            hashes.add(one.evidence_hash)
    return distinct[1:]


def allowing_for(verdict: Verdict, own: pd.DataFrame, others: list[pd.DataFrame], what: str, seed: int) -> Verdict:
    """`own` and `others` are evidence frames, and `what` is the plural of what they are."""
    if not others:
        return verdict
    tries, p_value = 1 + len(others), p_value_all_tries(own, others, seed=seed)
    if p_value is None:
        return replace(verdict, tries=tries)
    outcome = (
        "" if not verdict.skill else ", so it stands" if p_value < LEVEL else ", so it may be the luckiest of them"
    )
    sentence = f"{verdict.sentence} Allowing for all {tries:,} {what}, p = {p_value:.2g}{outcome}."
    return replace(verdict, sentence=sentence, tries=tries, p_value_all_tries=p_value)


def holdout_notes(record: ResearchRecord, symbols: Sequence[str], holdout: date) -> list[str]:
    """What has already been seen of the sealed dates."""
    opened, unsealed = (
        [entry for entry in entries if entry.overlaps(symbols, holdout, date.max)]
        for entries in (record.openings(), record.runs())
    )
    notes = []
    if opened:
        times = "once" if len(opened) == 1 else f"{len(opened):,} times"
        notes.append(f"The hold-out has been opened {times}, so choices made since then have seen it.")
    if unsealed:
        notes.append(
            f"The hold-out is not wholly unseen: runs that did not seal it were tested on those dates "
            f"({len(unsealed):,}, the first of them {unsealed[0].run_id[:8]})."
        )
    return notes


def list_runs(record: ResearchRecord) -> pd.DataFrame:
    """A row a run, newest first, with the `RUN_COLUMNS`."""
    rows = [
        run.model_dump() | {"symbols": len(run.symbols)} | {name: run.settings[name] for name in ("label", "horizon")}
        for run in reversed(record.runs())
    ]
    table = pd.DataFrame(rows, columns=RUN_COLUMNS)
    types = {"first_date": "datetime64[ns]", "last_date": "datetime64[ns]", "auc": float, "p_value": float}
    return table.astype(types).assign(made_at=pd.to_datetime(table["made_at"], utc=True))
