"""Counts the tries in the research record, and corrects the verdicts on skill and on profit for them.

A run is judged among all the runs that share a symbol and a test date with it, whatever their studies are called.
`_first_runs` decides which of those runs are the same try.
"""

import hashlib
import json
from collections import defaultdict
from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import replace
from datetime import UTC, date, datetime
from typing import Any, Literal

import pandas as pd

from nextbar.backtest.results import ProfitVerdict, Sweep
from nextbar.data import spill
from nextbar.data.remarks import Remarks
from nextbar.output.progress import warn
from nextbar.research.record import RESEARCH_FORMAT, ResearchRecord, RunEntry, TrialEntry, evidence_hash, try_key
from nextbar.research.sweep import Trial
from nextbar.study import user_code
from nextbar.study.settings import digest
from nextbar.study.workspace import Workspace, current_user, slug
from nextbar.train.fit import TrainingResult
from nextbar.train.plan import Plan
from nextbar.train.prepare import TrainingData
from nextbar.verdicts.bootstrap import LEVEL
from nextbar.verdicts.profit import TrialRecord, judge_among_tries
from nextbar.verdicts.skill import Verdict, p_value_all_tries

RUN_COLUMNS = ["run_id", "name", "made_at", "made_by", "label", "horizon", "symbols", "first_date", "last_date"]
RUN_COLUMNS += ["selected", "auc", "skill", "p_value", "key", "user", "is_experiment"]
# On newer bars, this share of the symbols (and at least one) may leave, and as many join, without making a new try.
_NATURAL_TURNOVER = 0.1


def open_record(workspace: Workspace) -> ResearchRecord:
    """The workspace's record. What an earlier release stored is brought into it the first time."""
    record, stamp = ResearchRecord(workspace), f"research/format-{RESEARCH_FORMAT}"
    if workspace.records.read(stamp) is None:
        if workspace.names() or record.runs():
            # Imported here, so that a new workspace of a notebook needs no MLflow.
            from nextbar.research.upgrade import upgrade_record

            upgrade_record(record, workspace)
        if record.is_saved:
            workspace.records.write(stamp, b"")
    return record


def study_of_run(workspace: Workspace, run_id: str | None) -> str | None:
    """The name of the study that has a run whose id begins with `run_id`."""
    runs = open_record(workspace).runs() if run_id else ()
    return next((run.name for run in runs if run.run_id.startswith(run_id or "") and run.made_by != "evaluate"), None)


def record_try(
    record: ResearchRecord,
    result: TrainingResult,
    run_id: str,
    made_by: Literal["run", "evaluate"],
    *,
    is_automatic: bool = False,
    is_experiment: bool = False,
) -> TrainingResult:
    """Add a run to the record. Returns its result with a verdict that allows for the other tries."""
    study, comparison = result.ready.plan.study, result.comparison
    entry, notes = _entry_for(result, run_id, made_by, is_automatic), []
    entry = entry.model_copy(update={"is_experiment": is_experiment})
    runs = [_with_todays_keys(record, run, entry) for run in record.runs()]
    if (seal := _seal_in_force(entry, runs)) and seal <= entry.last_date:
        entry = entry.model_copy(update={"unsealed": seal})
        notes.append(f"This run was tested on the dates from {seal} on, which were sealed. It counts as an opening.")
    notes += holdout_notes(record, entry.symbols, study.holdout) if study.holdout else []
    evidence = [record.evidence(other) for other in other_tries(entry, runs)]
    if study.holdout:
        evidence = [one.loc[: pd.Timestamp(entry.last_date)] for one in evidence]
    verdict = allowing_for(
        comparison.verdict, comparison.evidence, evidence, "tries on these symbols and dates", study.seed
    )
    record.add_run(entry, comparison.evidence)
    for note in notes:
        warn(note)
    ready = replace(result.ready, remarks=result.ready.remarks + Remarks(tuple(notes)))
    return replace(result, ready=ready, comparison=replace(comparison, verdict=verdict))


def _with_todays_keys(record: ResearchRecord, run: RunEntry, new: RunEntry) -> RunEntry:
    """0.2.0 hashed the symbols into the key of an `evaluate`. Only a later run of the same models can undo that."""
    if run.made_by == "evaluate" and run.key == try_key([*new.model_keys.values(), *run.symbols]):
        record.add_run(run := run.model_copy(update={"key": new.key, "model_keys": new.model_keys}), None)
    return run


def _entry_for(
    result: TrainingResult, run_id: str, made_by: Literal["run", "evaluate"], is_automatic: bool
) -> RunEntry:
    plan, comparison = result.ready.plan, result.comparison
    model_keys = {name: plan.model_key(plan.model(name)) for name in comparison.fits}
    first_rows = result.ready.dataset.keys[["symbol", "date"]].drop_duplicates("symbol")
    return RunEntry(
        run_id=run_id,
        name=plan.study.title or "notebook",
        made_by=made_by,
        made_at=datetime.now(UTC),
        user=current_user(),
        key=try_key(model_keys.values()),
        evidence_hash=evidence_hash(comparison.evidence),
        inputs_hash=_inputs_hash(result.ready),
        symbols=tuple(sorted(comparison.rows["symbol"].unique())),
        first_date=comparison.rows["date"].iloc[0].date(),
        last_date=comparison.rows["date"].iloc[-1].date(),
        selected=comparison.selected,
        auc=comparison.leaderboard["auc"].iloc[0],
        skill=comparison.verdict.skill,
        p_value=comparison.verdict.p_value,
        settings=_settings(plan),
        model_keys=model_keys,
        listed={symbol: day.date() for symbol, day in first_rows.itertuples(index=False)},
        is_automatic=is_automatic,
    )


def _inputs_hash(ready: TrainingData) -> str:
    """A hash of the universe's members, and of the features that come from the user's columns and functions."""
    hashed = hashlib.sha256(ready.data.members.data if ready.data.universe else b"")
    for matrix in (ready.dataset.matrix, *(folds.dataset.matrix for _, folds in ready.rules.values())):
        for feature, values in zip(matrix.sources, spill.columns_of(matrix.values), strict=True):
            if feature.function or feature.numbers or feature.categories:
                hashed.update(values.data)
    return hashed.hexdigest()[:16]


def _settings(plan: Plan) -> dict[str, Any]:
    """The study's settings as JSON. A notebook's objects appear by name, and the user's code as a hash."""
    settings = json.loads(plan.study.model_dump_json(fallback=repr))
    functions = [feature.name for feature in plan.features.features if feature.function and not feature.code]
    settings["features"] = [*plan.features.asked_for, *functions]
    settings["models"] = [
        model.key if model.given is None or model.rule else " ".join(repr(model.given).split()) for model in plan.models
    ]
    code = [*plan.feature_code(), *(model.code.source for model in plan.models if model.code and model.code.source)]
    code += [user_code.describe(model.given) for model in plan.models if model.given is not None]
    return settings | ({"code": digest(code)[:8]} if code else {})


def _first_runs(runs: Sequence[RunEntry]) -> dict[str, str]:
    """By run id, the id of the first run of the same try. The `runs` have equal settings, and come oldest first.

    A run belongs to an earlier try if it repeats one of that try's runs, or retrains it on newer bars than any of the
    `runs` had seen. So an earlier `end`, other symbols or other values in a user's column make a new try.
    """
    firsts: dict[str, str] = {}
    for position, run in enumerate(runs):
        earlier = [one for one in reversed(runs[:position]) if one.shares_data_with(run)]
        same = [one for one in earlier if _repeats(run, one)]
        if not same and (run.is_automatic or all(one.last_date < run.last_date for one in earlier)):
            same = [one for one in earlier if _has_same_symbols_but_for_turnover(run, one)]
        firsts[run.run_id] = firsts[same[0].run_id] if same else run.run_id
    return firsts


def _repeats(run: RunEntry, earlier: RunEntry) -> bool:
    same_rows = (run.first_date, run.last_date, run.symbols) == (earlier.first_date, earlier.last_date, earlier.symbols)
    return same_rows and len({run.inputs_hash, earlier.inputs_hash} - {None}) <= 1


def _has_same_symbols_but_for_turnover(run: RunEntry, earlier: RunEntry) -> bool:
    """Symbols that were listed after the earlier of the two runs ended are not counted as a change."""
    for one, other in ((run, earlier), (earlier, run)):
        missing = set(one.symbols).difference(other.symbols, other.listed)
        changed = [symbol for symbol in missing if one.listed.get(symbol, date.min) <= other.last_date]
        if len(changed) > max(1, _NATURAL_TURNOVER * len(earlier.symbols)):
            return False
    return True


def _try_ids(runs: Sequence[RunEntry], keys_of: Callable[[RunEntry], Iterable[str]]) -> dict[tuple[str, str], str]:
    """By run id and key, a text that is equal for the same try. `keys_of` gives a run's own key, or its models'."""
    by_key, ids = defaultdict(list), {}
    for run in runs:
        for key in keys_of(run):
            by_key[key].append(run)
    for key, alike in by_key.items():
        for run_id, first in _first_runs(alike).items():
            ids[run_id, key] = key if first == alike[0].run_id else try_key([key, first])
    # The same evidence by another route, such as from a frame in place of its file, is the same try.
    by_evidence, renamed = defaultdict[str, list[RunEntry]](list), dict[str, str]()
    for run in runs:
        if twin := next((one for one in by_evidence[run.evidence_hash] if one.shares_data_with(run)), None):
            for ours, theirs in zip(keys_of(run), keys_of(twin), strict=False):
                old, new = (renamed.get(one, one) for one in (ids[run.run_id, ours], ids[twin.run_id, theirs]))
                renamed = {name: new if to == old else to for name, to in renamed.items()} | {old: new}
        by_evidence[run.evidence_hash].append(run)
    return {place: renamed.get(one, one) for place, one in ids.items()}


def _run_try_ids(runs: Sequence[RunEntry]) -> dict[str, str]:
    return {run_id: one for (run_id, _), one in _try_ids(runs, lambda run: [run.key]).items()}


def other_tries(entry: RunEntry, earlier: Sequence[RunEntry]) -> list[RunEntry]:
    """The latest run of each other try that shares symbols and dates with `entry`."""
    ids = _run_try_ids([*earlier, entry])
    latest = {ids[one.run_id]: one for one in earlier if one.shares_data_with(entry)}
    return [one for try_id, one in reversed(latest.items()) if try_id != ids[entry.run_id]]


def record_trials(record: ResearchRecord, run: RunEntry, trials: Mapping[str, Trial], swept: Sweep) -> ProfitVerdict:
    """Add a backtest's `trials` of a run's models to the record, and judge the best of them among all the tries."""
    # The baseline can be traded, but has no key.
    keys = {label: run.model_keys.get(trial.model, trial.model) for label, trial in trials.items()}
    first_made = {one.stem: one.made_at for one in record.trials()}
    for label, settings, sharpe in swept.table[["trial", "settings", "period_sharpe"]].itertuples(index=False):
        entry = TrialEntry(
            run_id=run.run_id,
            made_at=datetime.now(UTC),
            user=current_user(),
            model_key=keys[label],
            settings=settings,
            period_sharpe=None if pd.isna(sharpe) else sharpe,
        )
        # A repeat keeps its place in the order.
        entry = entry.model_copy(update={"made_at": first_made.get(entry.stem, entry.made_at)})
        record.add_trial(entry, swept.returns[label])

    runs = record.runs()
    ids = _try_ids(runs, lambda one: [key for _, key in sorted(one.model_keys.items())])
    related = {one.run_id for one in runs if one.shares_data_with(run)}
    stored = [
        (TrialRecord(ids.get((one.run_id, one.model_key), one.model_key), one.settings, one.period_sharpe), one)
        for one in record.trials()
        if one.run_id in related
    ]
    entries, best = dict(stored), keys[swept.best]
    return judge_among_tries(
        swept.backtest,
        ids.get((run.run_id, best), best),
        [trial for trial, _ in stored],
        lambda trial: record.returns(entries[trial]),
        {model for (run_id, _), model in ids.items() if run_id in related},
    )


def allowing_for(verdict: Verdict, own: pd.DataFrame, others: list[pd.DataFrame], what: str, seed: int) -> Verdict:
    """The verdict with its p-value over all tries. `own` and `others` are their evidence, and `what` names them."""
    if not others:
        return verdict
    tries, p_value = 1 + len(others), p_value_all_tries(own, others, seed=seed)
    if p_value is None:
        return replace(verdict, tries=tries)
    sentence, outcome = verdict.sentence, ", so it stands" if verdict.skill and p_value < LEVEL else ""
    if verdict.skill and not outcome:
        sentence = sentence.replace(". ", f", but it may only be the luckiest of {tries:,} {what}. ", 1)
    sentence += f" Allowing for all {tries:,} {what}, p = {p_value:.2g}{outcome}."
    return replace(verdict, sentence=sentence, tries=tries, p_value_all_tries=p_value)


def _seal_in_force(entry: RunEntry, runs: Sequence[RunEntry]) -> date | None:
    """The first date that the study's earlier runs sealed, unless a run of the study has been tested on it since."""
    seal = None
    for run in runs:
        if slug(run.name) == slug(entry.name) and not set(run.symbols).isdisjoint(entry.symbols):
            seal = None if seal and seal <= run.last_date else seal
            # An automatic refit has the settings of an old model, whose seal may have been removed.
            if run.settings.get("holdout") and not run.is_automatic:
                seal = min(seal or date.max, date.fromisoformat(run.settings["holdout"]))
    return seal


def holdout_notes(record: ResearchRecord, symbols: Sequence[str], holdout: date) -> list[str]:
    """Sentences that say how much of the sealed dates has already been seen."""
    opened = [entry for entry in record.openings() if entry.overlaps(symbols, holdout, date.max)]
    tested = [run for run in record.runs() if run.overlaps(symbols, holdout, date.max) and not run.unsealed]
    notes = []
    if opened:
        times = "once" if len(opened) == 1 else f"{len(opened):,} times"
        notes.append(f"The hold-out has been opened {times}, so choices made since then have seen it.")
    if tested:
        notes.append(
            f"The hold-out is not wholly unseen: runs that did not seal it were tested on those dates "
            f"({len(tested):,}, the first of them {tested[0].run_id[:8]})."
        )
    return notes


def list_runs(record: ResearchRecord) -> pd.DataFrame:
    """A row for each run, newest first, with the `RUN_COLUMNS`. `key` is equal for the runs of one try."""
    ids = _run_try_ids(runs := record.runs())
    rows = [
        run.settings | run.model_dump() | {"symbols": len(run.symbols), "key": ids[run.run_id]}
        for run in reversed(runs)
    ]
    table = pd.DataFrame(rows, columns=RUN_COLUMNS)
    types = {"first_date": "datetime64[ns]", "last_date": "datetime64[ns]", "auc": float, "p_value": float}
    return table.astype(types).assign(made_at=pd.to_datetime(table["made_at"], utc=True))
