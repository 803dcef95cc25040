"""From market data and a plan to folds: both gates, the features and labels, and the look-ahead audit."""

from dataclasses import dataclass
from datetime import date, timedelta
from pathlib import Path

import pandas as pd

from nextbar.data.checks import check_dataset, refusal_for
from nextbar.data.gate import screen
from nextbar.data.market import Column, MarketData
from nextbar.data.remarks import FailedGate, Remarks
from nextbar.data.sources import within
from nextbar.errors import InputError, some
from nextbar.features.audit import audit_features
from nextbar.features.dataset import Dataset, build_dataset, dataset_remarks
from nextbar.features.feature_set import FeatureSet
from nextbar.features.foresight import foresight_warnings
from nextbar.features.label_checks import check_label
from nextbar.features.matrix import Spread, in_threads
from nextbar.models.folds import fewest_dates, walk_forward
from nextbar.models.preparation import FoldData
from nextbar.models.training import takes_weights
from nextbar.output import progress, spill
from nextbar.pipeline.footprint import require_room
from nextbar.pipeline.plan import Plan


@dataclass(frozen=True, eq=False)
class Ready:
    """All that the models need."""

    plan: Plan
    data: MarketData  # screened, and with no bar of the hold-out
    features: FeatureSet  # those of the plan that the data supports, with their lag decided
    folds: FoldData
    remarks: Remarks

    @property
    def dataset(self) -> Dataset:
        return self.folds.dataset


@dataclass(eq=False)
class Preparation:
    """How far `prepare` got, for `nextbar check` to account for even after a refusal."""

    remarks: Remarks
    unsealed_bars: int = 0
    screened: MarketData | None = None
    dataset: Dataset | None = None


def prepare(
    data: MarketData,
    plan: Plan,
    *,
    docs: Path | None = None,
    checked: bool = True,
    log: Preparation | None = None,
    spread: Spread = in_threads,
) -> Ready:
    """Everything before the first fit. Raises InputError for whatever should stop a run.

    Data Docs go to `docs`. Without `checked`, the gates and the audit are skipped: only for simulated bars.
    """
    study, log = plan.study, log or Preparation(data.remarks)
    if study.holdout:
        data = _sealed(data, pd.Timestamp(study.holdout))
        # A weekly or monthly bar may be dated before the hold-out and close inside it. The gate leaves that one out.
        study = study.model_copy(update={"end": min(study.end or date.today(), study.holdout - timedelta(days=1))})
    log.unsealed_bars = len(data.bars)
    if checked:
        require_room(len(data.bars), plan)
        progress.say(f"Checking {len(data.bars):,} bars")
        try:
            data = screen(data, study, docs, expectations=study.expectations)
        except FailedGate as refusal:
            log.remarks = refusal.remarks
            raise
        progress.say("Building features and labels, and auditing them for look-ahead")
    log.screened, log.remarks = data, data.remarks
    spill.release()

    supported, notes = plan.features.supported_by(data)
    features = supported.settled_on(data)
    dataset = log.dataset = build_dataset(data, features, plan.label, spread)
    log.remarks += Remarks((*notes, *_column_notes(data, plan), *data.universe_notes()))
    log.remarks += dataset_remarks(dataset, data, supported, features)
    if checked:
        log.remarks += Remarks((*check_label(plan.label, dataset.keys, data), *_weight_notes(dataset, plan)))
        spill.release()
        findings = check_dataset(
            dataset.matrix.values,
            dataset.names,
            dataset.keys,
            min_dates=fewest_dates(study),
            expectations=study.expectations,
            docs=docs,
        )
        log.remarks += Remarks(findings=findings)
        if reason := refusal_for(findings):
            raise FailedGate(reason, log.remarks)
        spill.release()
        # With its lag undecided, so that the rule which decides it is audited too.
        log.remarks += Remarks(tuple(audit_features(data, supported, seed=study.seed)))
        log.remarks += Remarks(tuple(foresight_warnings(dataset, data, seed=study.seed)))
    return Ready(plan, data, features, FoldData(dataset, plan.study, walk_forward(dataset.keys, study)), log.remarks)


def _sealed(data: MarketData, holdout: pd.Timestamp) -> MarketData:
    first, last_open = data.bars["date"].min(), holdout - pd.Timedelta(days=1)
    if first > last_open:
        raise InputError(
            f"The hold-out from {holdout:%F} seals every bar: they begin on {first:%F}. Choose a later date."
        )
    note = f"Everything from {holdout:%F} on is sealed. `nextbar holdout` judges the chosen model there."
    return within(data, None, last_open.date()).as_of(last_open).noting(Remarks((note,)))


def columns_in_use(data: MarketData, features: FeatureSet) -> list[Column]:
    """Those that a feature names."""
    return list(dict.fromkeys(data.find(name) for name in (*features.numbers, *features.categories)))


def _column_notes(data: MarketData, plan: Plan) -> list[str]:
    used = columns_in_use(data, plan.features)
    # A table is often a file of prices, of which one column is wanted.
    tables_in_use = {column.table for column in used} - {None}
    unused = [column.name for column in data.columns if column not in used and column.table not in tables_in_use]
    if not unused:
        return []
    but = "Your functions can read them. " if plan.features.has_functions else ""
    return [
        f"These columns are not features: {some(unused, 10)}. "
        f"{but}To make one a feature, add column:NAME or category:NAME to `features`."
    ]


def _weight_notes(dataset: Dataset, plan: Plan) -> list[str]:
    # Every model leaves out the rows that weigh nothing.
    if not (plan.study.weights or dataset.keys["weight"].loc[lambda weight: weight > 0].nunique() > 1):
        return []
    unweighted = [model.name for model in plan.models if not takes_weights(model)]
    return [f"These models take no weights, so their rows count alike: {some(unweighted, 10)}."] if unweighted else []


def tell(remarks: Remarks) -> None:
    """Show the remarks to whoever is watching."""
    progress.warn_of_each(remarks.exclusions)
    progress.warn_of_each(remarks.notes)
    warnings = remarks.findings[remarks.findings["severity"] == "warning"]
    of_bars = warnings.loc[warnings["symbol"] != "", "check"].value_counts()
    if len(of_bars):
        counts = ", ".join(f"{count:,} {check.replace('_', ' ')}" for check, count in of_bars.items())
        progress.warn(f"Warnings on the bars: {counts}. `nextbar check` lists them.")
    progress.warn_of_each(remarks.other_warnings)
