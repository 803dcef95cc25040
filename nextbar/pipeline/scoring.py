"""The outcomes of earlier forecasts: when each is known, and which were recorded wrongly."""

import json
from collections.abc import Callable, Mapping
from dataclasses import dataclass, replace

import pandas as pd

from nextbar.data.market import MarketData
from nextbar.errors import InputError
from nextbar.features.labels import choose_label
from nextbar.output.progress import warn
from nextbar.pipeline.gaps import patience_start, periods
from nextbar.study.settings import OUTCOME_SETTINGS, Study, validated
from nextbar.study.user_code import is_import_path

CORRECTED_DAYS = 63  # An outcome that is older than this many trading days stands.
_COLUMNS = ["line", "date", "symbol", "outcome"]


@dataclass(frozen=True, eq=False)
class Scores:
    """Both have line, date, symbol and outcome."""

    outcomes: pd.DataFrame
    corrections: pd.DataFrame


def definition(study: Study) -> str:
    """All that decides the outcome of a forecast by a model of this study, as JSON."""
    return study.model_dump_json(include={*OUTCOME_SETTINGS, "fill", "universe"})


def score_forecasts(
    entries: pd.DataFrame,
    data: MarketData,
    gaps: pd.DataFrame,
    sources_of: Callable[[int], Mapping[str, bytes]] = lambda version: {},
) -> Scores:
    """Outcomes from both ends of today's one price basis, each as its own model defined it.

    `entries` are the ledger's, with each one's `definition`. `gaps` are the bars that are still waited for.
    `sources_of` gives a version's copies of the user's files, so that editing a label changes no earlier outcome.
    """
    dates = pd.DatetimeIndex(data.bars["date"].unique()).sort_values()
    settled = dates[-data.interval.bars(CORRECTED_DAYS) :][0]
    found = [entries[_COLUMNS][:0].assign(recorded="")]
    for settings, rows in entries[entries["date"] <= dates[-1]].groupby("definition"):
        study = validated(Study, json.loads(settings))
        # A line of another interval waits until the study has bars of that length again.
        if study.interval != data.interval.name:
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
    return Scores(
        scored.loc[is_new, _COLUMNS], scored.loc[~is_new & (scored["recorded"] != scored["outcome"]), _COLUMNS]
    )


def _known_outcomes(
    rows: pd.DataFrame, study: Study, code: bytes | None, data: MarketData, gaps: pd.DataFrame
) -> pd.DataFrame:
    """Those of `rows` whose `outcome` the bars give, and that no awaited bar could change."""
    try:
        label = choose_label(study, {study.label: code} if code else None)
    except InputError as error:
        warn(f"The forecasts of {study.line} cannot be scored. {error}")
        return rows[:0].assign(outcome="", label_end=rows["date"][:0])
    data = data if data.fill == study.fill else replace(data, fill=study.fill)
    moves = label.compute(data)[["label", "label_end"]]
    moves = moves.assign(period=periods(data.bars["date"], data.interval), symbol=data.bars["symbol"])
    rows = rows.assign(period=periods(rows["date"], data.interval))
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
