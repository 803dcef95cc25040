"""From market data and a plan to folds: both gates, the features and labels, and the look-ahead audit."""

from collections.abc import Mapping
from dataclasses import dataclass, field, replace
from pathlib import Path

import numpy as np
import pandas as pd

from nextbar.data import spill
from nextbar.data.checks import check_dataset, refusal_for
from nextbar.data.market import Column, MarketData
from nextbar.data.opening import open_market
from nextbar.data.rates import currency_header
from nextbar.data.remarks import FailedGate, Remarks
from nextbar.errors import InputError, some
from nextbar.features.audit import audit_features, foresight_warnings
from nextbar.features.columns import EVERY_COLUMN, copies_of_the_outcome, every_column, refuse_outcomes
from nextbar.features.dataset import Dataset, build_dataset, dataset_remarks
from nextbar.features.feature_set import FeatureSet
from nextbar.features.matrix import Spread, in_threads
from nextbar.features.styles import StyleValues, compute_styles
from nextbar.models.fold_data import FoldData
from nextbar.models.folds import fewest_dates, walk_forward
from nextbar.models.rules import Rule
from nextbar.models.training import takes_weights
from nextbar.output import progress
from nextbar.study.timeline import session_dates
from nextbar.train.plan import Plan, require_room


@dataclass(frozen=True, eq=False)
class TrainingData:
    """Checked market data, with its dataset cut into folds: all that fitting needs."""

    plan: Plan
    data: MarketData  # screened, and with no bar of the hold-out
    features: FeatureSet  # those of the plan that the data supports, with their lag decided
    folds: FoldData
    remarks: Remarks
    rules: Mapping[str, tuple[FeatureSet, FoldData]] = field(default_factory=dict)  # by model: its feature alone
    styles: StyleValues | None = None  # on the dataset's rows; None unless the label ranks symbols

    @property
    def dataset(self) -> Dataset:
        return self.folds.dataset

    def inputs_of(self, model: str) -> tuple[FeatureSet, FoldData]:
        """The features that a model gets, and their values by fold."""
        return self.rules.get(model, (self.features, self.folds))


@dataclass(eq=False)
class PrepareLog:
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
    log: PrepareLog | None = None,
    spread: Spread = in_threads,
    refuse_doubt: bool = True,
) -> TrainingData:
    """Everything before the first fit. Raises InputError for whatever should stop a run.

    Data Docs go to `docs`. Only simulated bars may go without being `checked`, sealed and audited. For
    `refuse_doubt`, see `open_market`.
    """
    study, log = plan.study, log or PrepareLog(data.remarks)
    log.unsealed_bars = int((session_dates(data.bars) < pd.Timestamp(study.holdout or pd.Timestamp.max)).sum())
    refuse_outcomes(plan.features_and_styles.features, study)
    if checked:
        require_room(log.unsealed_bars, plan)
        try:
            data = open_market(study, read=data, docs=docs, refuse_doubt=refuse_doubt)
        except FailedGate as refusal:
            log.remarks = refusal.remarks
            raise
        progress.say("Building features and labels, and auditing them for look-ahead")
    log.screened, log.remarks = data, data.remarks
    spill.release()

    # Before the features, whose own refusal of one symbol would suggest a remedy that cannot help.
    plan.label.require_symbols(data)
    plan = _with_the_users_columns(plan, data, log)
    supported, notes = plan.features.supported_by(data)
    features = supported.settled_on(data)
    dataset = log.dataset = build_dataset(data, features, plan.label, spread)
    log.remarks += Remarks((*notes, *_column_notes(data, plan), *data.universe_notes()))
    log.remarks += dataset_remarks(dataset, data, supported, features)
    if checked:
        log.remarks += Remarks((*plan.label.check(dataset.keys, data), *_weight_notes(dataset, plan)))
        spill.release()
        findings = check_dataset(
            dataset.matrix.values,
            dataset.names,
            dataset.keys,
            min_dates=fewest_dates(study, data.timeline),
            expectations=study.expectations,
            docs=docs,
        )
        log.remarks += Remarks(findings=findings)
        if reason := refusal_for(findings):
            raise FailedGate(reason, log.remarks)
        spill.release()
        # `supported` has not yet guessed `lag_context`, so the audit covers that guess too.
        log.remarks += Remarks(tuple(audit_features(data, supported, seed=study.seed)))
        log.remarks += Remarks(tuple(foresight_warnings(dataset.matrix, dataset.keys, data, seed=study.seed)))
    folds, rules = FoldData(dataset, study, walk_forward(dataset.keys, study)), {}
    for model in plan.models:
        if model.rule:
            own, values, remarks = _prepare_rule(model.rule, plan, data, dataset, checked)
            rules[model.name] = own, FoldData(values, study, folds.folds)
            log.remarks += _not_yet_said(remarks, log.remarks)
    styles = compute_styles(plan.styles, data) if plan.label.question == "selection" else None
    if styles and data.has_prices:
        log.remarks += Remarks(styles.notes)
    if checked and (own_styles := tuple(style for style in plan.styles.features if style.function)):
        audit_features(data, replace(plan.styles, features=own_styles), seed=study.seed)
    return TrainingData(plan, data, features, folds, log.remarks, rules, styles)


def _with_the_users_columns(plan: Plan, data: MarketData, log: PrepareLog) -> Plan:
    """Spell out `column:*`. In a panel of returns, refuse a feature that is the coming return under another name."""
    named = [name for name in plan.all_features.numbers if name != EVERY_COLUMN and not data.has_prices]
    named = [name for name in named if pd.api.types.is_numeric_dtype(data.column(name))]
    if not named and EVERY_COLUMN not in plan.features.numbers:
        return plan
    labels = plan.label.compute(data)["label"]
    if copies := copies_of_the_outcome(named, data, labels):
        raise InputError(
            f"{some(copies)} holds the coming return or the label, so it cannot be a feature. Leave it out."
        )
    if EVERY_COLUMN not in plan.features.numbers:
        return plan
    names, notes = every_column(data, labels)
    log.remarks += Remarks(tuple(notes))
    return replace(plan, features=plan.features.with_columns(names, data.timeline))


def _prepare_rule(
    rule: Rule, plan: Plan, data: MarketData, dataset: Dataset, checked: bool
) -> tuple[FeatureSet, Dataset, Remarks]:
    """Compute and audit a rule's feature, on the rows of `dataset` but apart from its features."""
    supported = rule.among(plan.features).supported_by(data)[0]
    features, seed = supported.settled_on(data), plan.study.seed
    dataset = replace(dataset, matrix=features.compute(data))
    if len(dataset.names) > 1:
        raise InputError(f"{rule.name} needs one score a bar, and its function gives {some(dataset.names)}. Give one.")
    values = dataset.matrix.values[:, 0]
    missing, notes = np.isnan(values).mean(), []
    if missing == 1:
        raise InputError(f"{rule.name} has no score: {rule.feature.name} is missing on every row. Choose another.")
    if missing:
        share = f"{missing:.1%}" if missing >= 0.001 else "under 0.1%"
        notes.append(f"{rule.feature.name} is missing on {share} of the rows. A rule gives those a middling score.")
    if checked:
        notes += audit_features(data, supported, seed=seed)
        notes += foresight_warnings(dataset.matrix, dataset.keys, data, seed=seed)
    return features, dataset, Remarks(tuple(notes)) + dataset_remarks(dataset, data, supported, features)


def _not_yet_said(new: Remarks, said: Remarks) -> Remarks:
    """The notes and assumptions of `new` that `said` lacks. A rule may share its feature with other models."""
    notes = tuple(note for note in new.notes if note not in said.notes)
    return Remarks(notes, assumptions=tuple(one for one in new.assumptions if one not in said.assumptions))


def columns_in_use(data: MarketData, features: FeatureSet) -> list[Column]:
    """The user's columns that some feature names."""
    return list(dict.fromkeys(data.find(name) for name in (*features.numbers, *features.categories)))


def _column_notes(data: MarketData, plan: Plan) -> list[str]:
    used = [*columns_in_use(data, plan.features_and_styles), Column(currency_header(data.bars) or "")]
    # A table is often a file of prices, of which one column is wanted.
    tables_in_use = {column.table for column in used} - {None}
    unused = [column.name for column in data.columns if column not in used and column.table not in tables_in_use]
    if not unused:
        return []
    but = "Your functions can read them. " if plan.all_features.has_functions else ""
    return [
        f"These columns are not features: {some(unused, 10)}. "
        f"{but}To make one a feature, add column:NAME or category:NAME to `features`."
    ]


def _weight_notes(dataset: Dataset, plan: Plan) -> list[str]:
    # Every model leaves out the rows that weigh nothing.
    if not (plan.study.weights or dataset.keys["weight"].loc[lambda weight: weight > 0].nunique() > 1):
        return []
    unweighted = [model.name for model in plan.models if not (model.rule or takes_weights(model))]
    return [f"These models take no weights, so their rows count alike: {some(unweighted, 10)}."] if unweighted else []


def warn_of_remarks(remarks: Remarks) -> None:
    """Show the remarks to whoever is watching."""
    progress.warn_of_each(remarks.exclusions)
    progress.warn_of_each(remarks.notes)
    warnings = remarks.findings[remarks.findings["severity"] == "warning"]
    of_bars = warnings.loc[warnings["symbol"] != "", "check"].value_counts()
    if len(of_bars):
        counts = ", ".join(f"{count:,} {check.replace('_', ' ')}" for check, count in of_bars.items())
        progress.warn(f"Warnings on the bars: {counts}. `nextbar check` lists them.")
    progress.warn_of_each(remarks.other_warnings)
