"""Finds the outcomes of earlier forecasts, waits for missing bars, and corrects outcomes whose bars have changed."""

import json
from collections.abc import Callable, Mapping
from dataclasses import dataclass, replace

import numpy as np
import pandas as pd

from nextbar.data.market import MarketData
from nextbar.data.opening import without_old_bars
from nextbar.errors import InputError
from nextbar.features.labels import choose_label
from nextbar.output.progress import warn
from nextbar.study.parsing import validated
from nextbar.study.settings import OUTCOME_SETTINGS, Study
from nextbar.study.user_code import is_import_path

PATIENCE_DAYS = 10  # After this many trading days a gap is taken to be a halt or a delisting.
_HABIT_DATES = 260  # about a year, from which to learn on which dates a symbol trades
CORRECTED_DAYS = 63  # An outcome that is older than this many trading days stands.
_COLUMNS = ["line", "date", "symbol", "outcome"]


@dataclass(frozen=True, eq=False)
class Scores:
    """New outcomes, and corrections to recorded ones. Both have line (the study's target), date, symbol, outcome."""

    outcomes: pd.DataFrame
    corrections: pd.DataFrame


def patience_start(data: MarketData) -> pd.Timestamp:
    """The first date on which a missing bar is still waited for."""
    return data.dates[-data.timeline.bars(PATIENCE_DAYS, least=2) :][0]


def open_gaps(data: MarketData, entries: pd.DataFrame, trading_days: pd.DatetimeIndex | None) -> pd.DataFrame:
    """The `date` and `symbol` of each bar that is waited for, among the symbols lately forecast in `entries`.

    `trading_days` are the calendar's. Without them, a symbol is expected whenever another has a bar.
    """
    dates, start = data.dates, patience_start(data)
    lately = entries[entries["date"].between(dates[max(dates.searchsorted(start) - 1, 0)], dates[-1])]
    symbols = pd.Index(lately["symbol"].unique(), name="symbol")
    bars = data.bars[(data.bars["date"] >= dates[-_HABIT_DATES:][0]) & data.bars["symbol"].isin(symbols)]
    dates = dates[-_HABIT_DATES:]
    trading_days = trading_days if data.timeline.is_daily else None
    if trading_days is not None:
        dates = dates.union(trading_days[(trading_days >= start) & (trading_days <= dates[-1])])
    present = np.zeros((len(dates), len(symbols)), bool)
    present[dates.get_indexer(bars["date"]), symbols.get_indexer(bars["symbol"])] = True

    is_recent = np.asarray(dates >= start)
    expected = _by_habit(dates, present, is_recent) if trading_days is None else dates.isin(trading_days)[:, None]
    first_forecasts = entries.groupby("symbol")["date"].min()[symbols].to_numpy()
    day, symbol = np.nonzero(expected & ~present & is_recent[:, None] & (dates.to_numpy()[:, None] > first_forecasts))
    return pd.DataFrame({"date": dates[day], "symbol": symbols[symbol]})


def _by_habit(dates: pd.DatetimeIndex, present: np.ndarray, is_recent: np.ndarray) -> np.ndarray:
    """Where to expect a bar, with no calendar. A symbol that skipped over one earlier date has its own holidays."""
    is_weekend = np.asarray(dates.day_of_week >= 5)[:, None]
    expected = ~is_weekend | (present & is_weekend).any(axis=0)
    listed = np.maximum.accumulate(present, axis=0)
    used_to_skip = (expected & listed & ~present)[~is_recent].sum(axis=0)
    return expected & (used_to_skip <= 1)


def definition(study: Study) -> str:
    """All that decides the outcome of a forecast by a model of this study, as JSON."""
    later = () if study.overnight else ("overnight",)  # Left out at its default, so stored definitions still match.
    return study.model_dump_json(include={*OUTCOME_SETTINGS, "fill", "delisting_return", "universe", *later})


def score_forecasts(
    entries: pd.DataFrame,
    data: MarketData,
    gaps: pd.DataFrame,
    sources_of: Callable[[int], Mapping[str, bytes]] = lambda version: {},
) -> Scores:
    """Compute outcomes from today's prices alone, each by the label that its own model was trained on.

    `entries` are the ledger's, with each one's `definition`. `gaps` are the bars that are still waited for.
    `sources_of` gives a version's copies of the user's files, so that editing a label changes no earlier outcome.
    """
    dates = data.dates
    settled = dates[-data.timeline.bars(CORRECTED_DAYS) :][0]
    found = [entries[_COLUMNS][:0].assign(recorded="")]
    for settings, rows in entries[entries["date"] <= dates[-1]].groupby("definition"):
        study = validated(Study, json.loads(settings))
        # Forecasts for another interval wait until the study has bars of that length again.
        if study.interval != data.timeline.name:
            continue
        if rows["outcome"].notna().all() and (dates > rows["date"].max()).sum() > CORRECTED_DAYS + study.horizon:
            continue
        same_members = study.universe == (data.universe.settings if data.universe else None)
        by_code: dict[bytes | None, list[int]] = {}
        for version in rows["model_version"].unique():
            code = sources_of(version).get(study.label) if is_import_path(study.label) else None
            by_code.setdefault(code, []).append(version)
        for code, versions in by_code.items():
            own = rows[rows["model_version"].isin(versions)].rename(columns={"outcome": "recorded"})
            known = _known_outcomes(own, study, code, data, gaps)
            found.append(known[known["recorded"].isna() | ((known["label_end"] >= settled) & same_members)])
    scored = pd.concat(found, ignore_index=True)
    is_new = scored["recorded"].isna()
    is_corrected = ~is_new & (scored["recorded"] != scored["outcome"])
    return Scores(scored.loc[is_new, _COLUMNS], scored.loc[is_corrected, _COLUMNS])


def _known_outcomes(
    rows: pd.DataFrame, study: Study, code: bytes | None, data: MarketData, gaps: pd.DataFrame
) -> pd.DataFrame:
    """The forecasts in `rows` whose outcome is known and that no missing bar could change, with that `outcome`."""
    if (data.fill, data.delisting_return) != (study.fill, study.delisting_return):
        data = replace(data, fill=study.fill, delisting_return=study.delisting_return)
    if not is_import_path(study.label):  # A user's label may read all the history.
        data = without_old_bars(data, rows["date"].min())
    try:
        label = choose_label(study, {study.label: code} if code else None)
        moves = label.compute(data)[["label", "label_end"]]
    except InputError as error:
        warn(f"The forecasts of {study.target} cannot be scored. {error}")
        return rows[:0].assign(outcome="", label_end=rows["date"][:0])
    moves = moves.assign(period=data.timeline.keys(data.bars["date"]), symbol=data.bars["symbol"])
    rows = rows.assign(period=data.timeline.keys(rows["date"]))
    rows = rows.merge(moves[moves["period"] >= rows["period"].min()], how="left", on=["period", "symbol"])
    is_known = rows["label_end"].notna()

    if label.question == "selection":
        # One symbol's missing return moves the median, and so every other symbol's outcome.
        waits = pd.Series(False, rows.index)
        for gap in gaps["date"].unique():
            waits |= (rows["date"] <= gap) & (gap <= rows["label_end"])
        waits |= (~is_known).groupby(rows["period"]).transform("any") & (rows["label_end"] >= patience_start(data))
        waits |= (~is_known & rows["recorded"].notna()).groupby(rows["period"]).transform("any")
    else:
        pairs = rows[["date", "symbol", "label_end"]].reset_index().merge(gaps, on="symbol", suffixes=("", "_gap"))
        spans_gap = pairs["date_gap"].between(pairs["date"], pairs["label_end"])
        waits = rows.index.to_series().isin(pairs.loc[spans_gap, "index"])
    rows = rows[is_known & ~waits]
    return rows.assign(outcome=rows["label"].map({1.0: "up", 0.0: "down"}).fillna("flat"))
