"""`nextbar status`: a study's champion, its latest forecasts, their accuracy, and the export of its ledger."""

import json
from fnmatch import fnmatchcase
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd
from scipy.stats import t

from nextbar.errors import InputError
from nextbar.models.scores import metrics
from nextbar.output.formats import records
from nextbar.output.storage import write_csv
from nextbar.study.settings import Study
from nextbar.study.timeline import DAY, Timeline, day_before, timeline_of
from nextbar.study.workspace import Workspace
from nextbar.tracking.ledger import Ledger
from nextbar.tracking.registry import Registry, Version
from nextbar.tracking.store import Tracker
from nextbar.verdicts.auc import auc_intervals

FORECAST_COLUMNS = ["symbol", "date", "probability", "model_version", "after_the_fact"]


def totals(entries: pd.DataFrame, target: str) -> dict[str, int]:
    own = entries[entries["line"] == target]
    return {"forecasts": len(own), "scored": int(own["outcome"].notna().sum())}


def recorded_for(day: pd.Timestamp, study: Study, ledger: Ledger) -> pd.DataFrame:
    """The ledger's forecasts from the bar of that day, week or month, as last revised."""
    timeline = study.timeline
    rows = ledger.latest(study.target, day - timeline.length)
    return rows[timeline.keys(rows["date"]) == timeline.keys(pd.Series([day]))[0]].sort_values("symbol")


def unsealed(entries: pd.DataFrame, study: Study) -> pd.DataFrame:
    """The ledger without the forecasts and outcomes of hold-out dates, for a study sealed after it went live."""
    if not study.holdout:
        return entries
    # A session can open on the eve of its date, in UTC.
    first = day_before(study.holdout) if study.timeline.is_intraday else pd.Timestamp(study.holdout)
    if not (sealed := entries["date"] >= first).any():
        return entries
    entries = entries[~sealed]
    # An order fills in the next bar, so the outcomes of this many dates before the hold-out end inside it.
    reaching = entries.groupby("line")["date"].rank(method="dense", ascending=False) <= study.horizon + 1
    return entries.assign(**{name: entries[name].mask(reaching) for name in ("outcome", "scored_at")})


def live_record(entries: pd.DataFrame, horizon: int, timeline: Timeline = DAY) -> dict[str, Any] | None:
    """Accuracy and AUC of the forecasts that went up or down, with 95% intervals once there are enough dates.

    The accuracy's standard error is clustered by block of dates (Liang and Zeger, 1986): √(B / (B - 1) × Σ e²) / n,
    for n forecasts in B blocks, where e is a block's hits less its size × accuracy. It is at least 1 / (2 √n).
    """
    scored = entries[entries["outcome"].isin(["up", "down"])]
    if scored.empty:
        return None
    labels, probabilities = (scored["outcome"] == "up").to_numpy(dtype=float), scored["probability"].to_numpy()
    scores = metrics(labels, probabilities)
    block_length = timeline.block_length(horizon)
    auc_margins = auc_intervals(scored["date"], labels, {"live": probabilities}, block_length, seed=0)["live"]

    # Symbols move together and labels overlap, so the error is measured between blocks of dates.
    block = pd.factorize(scored["date"], sort=True)[0] // (1 if horizon == 1 else block_length)
    residuals = np.bincount(block, ((probabilities > 0.5) == labels) - scores["accuracy"])
    blocks, margin = len(residuals), np.nan
    if blocks >= 5:
        error = np.sqrt(max(float(residuals @ residuals) * blocks / (blocks - 1), len(labels) / 4)) / len(labels)
        margin = t.ppf(0.975, blocks - 1) * error
    bounds = np.clip([*(scores["accuracy"] + np.array([-margin, margin])), *np.add(scores["auc"], auc_margins)], 0, 1)
    record = {
        "forecasts": len(scored),
        "dates": scored["date"].nunique(),
        "accuracy": scores["accuracy"],
        "auc": scores["auc"],
    }
    record |= dict(zip(("accuracy_low", "accuracy_high", "auc_low", "auc_high"), bounds, strict=True))
    return records(pd.DataFrame([record]))[0]


def _described(version: Version | None, timeline: Timeline) -> dict[str, Any] | None:
    if version is None:
        return None
    record = version.record
    expected = pd.DataFrame([record.model_dump(include={"accuracy", "auc", "auc_low", "auc_high"})])
    return {
        "version": version.number,
        "kind": record.model,
        "model_uri": version.uri,
        "data_end": timeline.iso(version.data_end),
        "reason": record.reason,
        "verdict": {"skill": record.skill, "p_value": record.p_value, "sentence": record.verdict},
        "walk_forward": records(expected)[0],
    }


def study_status(workspace: Workspace, study: Study, registry: Registry | None = None) -> dict[str, Any]:
    registry, ledger = registry or Registry(Tracker(workspace, study.title), study), Ledger.of(workspace, study.title)
    entries = unsealed(ledger.entries(), study)
    up_to = day_before(study.holdout) if study.holdout else pd.Timestamp.max
    own, last = entries[entries["line"] == study.target], ledger.last_day(study.target, up_to) or {}
    champion = registry.holder()
    return {
        "name": study.title,
        "champion": _described(champion, study.timeline),
        "challenger": _described(registry.holder("challenger"), study.timeline),
        "heading": champion and champion.record.forecast_heading(study),
        "forecasts": records(study.timeline.zoned(recorded_for(own["date"].max(), study, ledger))) if len(own) else [],
        "ledger": totals(entries, study.target),
        "live": live_record(own[~own["after_the_fact"]], study.horizon, study.timeline),
        "replayed": live_record(own[own["after_the_fact"]], study.horizon, study.timeline),
        "drift": [one | {"drifted": one["psi"] > one["limit"]} for one in last.get("drift", [])],
        "restated": last.get("restated", []),
    }


def export_ledger(workspace: Workspace, study: Study, path: Path) -> None:
    refuse_own_files(workspace, path)
    ledger = Ledger.of(workspace, study.title)
    rows = unsealed(ledger.rows(), study)
    # The study may have had bars of other lengths before.
    timelines = {
        line: timeline_of(json.loads(one).get("interval", "day")) for line, one in ledger.definitions().items()
    }
    dates = [timelines.get(line, DAY).iso(day) for line, day in zip(rows["line"], rows["date"], strict=True)]
    write_csv(path, rows.assign(date=dates))


def refuse_own_files(workspace: Workspace, path: Path) -> None:
    """Refuse to export to a path that a study reads, or over one of the workspace's own files."""
    target = path.resolve()
    for other in map(workspace.study, workspace.names()):
        if any(_covers(source, target) for source in (*map(Path, other.places), *other.code_files)):
            raise InputError(f"The study {other.title} reads {path}, or the files there. Export to another place.")
    if target.is_relative_to(workspace.root) and target.exists() and target.suffix != ".csv":
        raise InputError(f"{path} is one of the workspace's own files. Export to another place.")


def _covers(source: Path, target: Path) -> bool:
    """Whether reading `source`, which is a file, a folder or a glob, would read `target`."""
    source = source.resolve()
    if source.is_file():
        return target.exists() and target.samefile(source)
    return target.is_relative_to(source) or fnmatchcase(str(target), str(source).replace("**/", "*"))
