"""What a report says about a training run. It is stored as JSON with the run, and read back for its backtests."""

import json
from collections.abc import Iterable
from datetime import date, datetime
from typing import TYPE_CHECKING, Annotated

import pandas as pd
from pydantic import BaseModel, ConfigDict, Field

from nextbar.data.loaded import Exclusion
from nextbar.output.formats import records
from nextbar.study.settings import Study
from nextbar.study.timeline import IntervalName, timeline_of
from nextbar.study.workspace import require_format

if TYPE_CHECKING:
    from nextbar.features.labels import Label
    from nextbar.verdicts.comparison import Comparison

SUMMARY_FORMAT = 2
MOST_FINDINGS = 200
# The event of each label in 0.1.0, which did not store it.
FIRST_EVENTS = {"direction": "rises", "beats_median": "beats the median symbol"}
# A bar's date, or for an intraday bar the instant at which it closes, in UTC.
Moment = Annotated[date | datetime, Field(union_mode="left_to_right")]


def outcome(event: str, horizon: int, interval: IntervalName) -> str:
    """For example `a symbol rises over the next 5 trading days`, where `event` is `rises`."""
    bar = "trading day" if interval == "day" else timeline_of(interval).unit
    span = bar if horizon == 1 else f"{horizon} {bar}s"
    return f"a symbol {event} over the next {span}"


def label_outcome(label: "Label") -> str:
    return outcome(label.event, label.study.horizon, label.study.interval)


class _Record(BaseModel):
    model_config = ConfigDict(frozen=True, allow_inf_nan=False, from_attributes=True)


class SkillVerdict(_Record):
    skill: bool
    p_value: float | None
    detectable_auc: float | None
    sentence: str
    question: str | None = None
    delay_share: float | None = None
    tries: int | None = None
    p_value_all_tries: float | None = None
    survivors_only: bool | None = None
    p_value_beyond_styles: float | None = None


class ModelRow(_Record):
    """A line of the leaderboard. A model that failed has an `error` and no scores."""

    name: str
    auc: float | None
    auc_low: float | None
    auc_high: float | None
    log_loss: float | None
    brier: float | None
    accuracy: float | None
    precision: float | None
    recall: float | None
    f1: float | None
    statistic: float | None
    rank_ic: float | None = None
    rank_ic_beyond_styles: float | None = None
    error: str | None
    shortcuts: tuple[str, ...]


class RuleAnswer(_Record):
    """Whether the selected model beats the best one-line rule."""

    name: str
    beaten: bool
    p_value: float | None
    sentence: str


class StyleRow(_Record):
    style: str
    exposure: float | None
    rank_ic: float
    low: float | None
    high: float | None
    share: float | None


class LiquidityRow(_Record):
    liquidity: str
    value_traded: float
    correlation: float
    low: float | None
    high: float | None
    statistic: float
    p_value: float | None


class Finding(_Record):
    symbol: str | None
    date: Moment | None
    check: str
    severity: str
    message: str


class FindingCount(_Record):
    check: str
    severity: str
    count: int


class RunSummary(_Record):
    format: int = SUMMARY_FORMAT
    name: str
    run_id: str
    label: str
    horizon: int
    dead_band: float
    folds: int
    symbols: int  # how many have out-of-sample predictions
    test_start: Moment
    last_date: Moment
    first_date: date | None  # the first bar's date
    rows: int  # how many out-of-sample rows have a label
    data_hash: str
    verdict: SkillVerdict
    selected: str
    leaderboard: tuple[ModelRow, ...]
    findings: tuple[Finding, ...]  # at most MOST_FINDINGS: errors first, and some of every check
    finding_counts: tuple[FindingCount, ...]  # counts every finding, kept or not
    excluded: tuple[Exclusion, ...]
    notes: tuple[str, ...]
    close_fill_share: float  # the share of rows that fill at the next close instead of the next open
    symbol_names: tuple[str, ...]  # empty if they were not stored
    event: str  # what the label predicts, such as "rises"
    interval: IntervalName
    fill: str
    inputs: tuple[str, ...]  # a sentence for each input, saying when its values are known
    has_universe: bool
    holdout: date | None
    best_rule: RuleAnswer | None = None
    attributions: dict[str, tuple[StyleRow, ...]] = {}  # by model
    by_liquidity: tuple[LiquidityRow, ...] = ()  # of the selected model
    has_tables: bool = False

    @property
    def outcome(self) -> str:
        return outcome(self.event, self.horizon, self.interval)


def open_summary(content: bytes, run_id: str) -> RunSummary:
    """Read a stored summary.json of any format, filling in the fields that format 1 (nextbar 0.1.0) lacks."""
    stored = json.loads(content)
    require_format(f"The run {run_id}", stored["format"], SUMMARY_FORMAT)
    if stored["format"] == 1:
        stored |= {"format": SUMMARY_FORMAT, "event": FIRST_EVENTS[stored["label"]], "interval": "day", "fill": "auto"}
        stored |= {"symbol_names": (), "inputs": (), "has_universe": False, "holdout": None}
    return RunSummary.model_validate(stored)


def summarise(
    comparison: "Comparison",
    *,
    name: str,
    run_id: str,
    study: Study,
    data_hash: str,
    findings: pd.DataFrame,
    excluded: Iterable[Exclusion],
    notes: Iterable[str],
    close_fill_share: float,
    first_date: date | None = None,
    inputs: Iterable[str] = (),
) -> RunSummary:
    """Build a run's summary. Pass the first bar's date as `first_date`: a comparison holds only the test dates."""
    rows = comparison.rows
    shortcuts = {
        model: tuple(dict.fromkeys(shortcut for fit in fits for shortcut in fit.shortcuts))
        for model, fits in comparison.fits.items()
    }
    by_check = findings.groupby(["severity", "check"], observed=True)
    # Taking each check's findings in turn keeps a common warning from crowding out a rare error.
    kept = findings.assign(turn=by_check.cumcount()).sort_values(["turn", "severity"], kind="stable")
    kept = kept.head(MOST_FINDINGS).sort_values(["severity", "check", "turn"])
    return RunSummary(
        name=name,
        run_id=run_id,
        label=study.label,
        horizon=study.horizon,
        dead_band=study.dead_band,
        folds=study.folds,
        symbols=rows["symbol"].nunique(),
        first_date=first_date,
        test_start=rows["date"].min(),
        last_date=rows["date"].max(),
        rows=rows["label"].count(),
        data_hash=data_hash,
        verdict=SkillVerdict.model_validate(comparison.verdict),
        selected=comparison.selected,
        leaderboard=tuple(
            ModelRow(**row, shortcuts=shortcuts.get(row["name"], ())) for row in records(comparison.leaderboard)
        ),
        findings=tuple(Finding(**row) for row in records(kept.astype({"date": object}))),
        finding_counts=tuple(FindingCount(**row) for row in records(by_check.size().reset_index(name="count"))),
        excluded=tuple(excluded),
        notes=tuple(notes),
        close_fill_share=close_fill_share,
        symbol_names=tuple(sorted(rows["symbol"].unique())),
        event=comparison.label.event,
        interval=study.interval,
        fill=study.fill,
        inputs=tuple(inputs),
        has_universe=study.universe is not None,
        has_tables=bool(study.tables),
        holdout=study.holdout,
        attributions={
            model: tuple(StyleRow(**row) for row in records(table)) for model, table in comparison.attributions.items()
        },
        by_liquidity=tuple(LiquidityRow(**row) for row in records(comparison.liquidity.table)),
        best_rule=RuleAnswer.model_validate(comparison.best_rule) if comparison.best_rule else None,
    )
