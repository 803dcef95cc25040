"""The deployments that a workspace's studies need, and when their daily flows run."""

from datetime import time
from pathlib import Path
from typing import Any

import pandas as pd
import yaml

import nextbar
from nextbar.data.market import MarketData
from nextbar.data.snapshots import load_snapshot
from nextbar.data.stored import BARS
from nextbar.errors import NextbarError
from nextbar.live.timetable import Timetable, is_too_fast
from nextbar.study.settings import Study
from nextbar.study.workspace import Workspace
from nextbar.tracking.ledger import Ledger
from nextbar.train.artifacts import trained_bars_record

AFTER_EACH_BAR = pd.Timedelta(minutes=1)
AFTER_YAHOOS_CLOSE = pd.Timedelta(minutes=25)  # By then a session's last bar counts as finished on any exchange.
_TRIES_A_BAR, _LONGEST_WAIT = 5, 30  # a run and its retries; minutes


def template_path() -> Path:
    """Find prefect.yaml: inside the package when installed from a wheel, and beside it in a checkout."""
    package = Path(nextbar.__file__).parent
    return next(path for path in (package / "prefect.yaml", package.parent / "prefect.yaml") if path.exists())


def pool_name(workspace: Workspace) -> str:
    """The work pool of `nextbar up`. Each workspace has its own, so that no other's worker takes its runs."""
    return f"nextbar-{workspace.id[:8]}"


def workspace_deployments(workspace: Workspace) -> list[dict[str, Any]]:
    """The entries of prefect.yaml, filled in once for each study that is not archived."""
    templates, deployments = yaml.safe_load(template_path().read_bytes())["deployments"], []
    for name in workspace.active_names():
        study = workspace.study(name)
        timing, of_daily = daily_schedule(workspace, study)
        for template in templates:
            parameters = {"name": name, "workspace": workspace.location}
            schedules = [one | {"timezone": study.timezone} for one in template.get("schedules", ())]
            if schedules and (slug := schedules[0]["slug"]) == "after-the-close":
                schedules, parameters = [timing | {"slug": slug}] if timing else [], parameters | of_daily
            deployments.append(template | {"name": name, "parameters": parameters, "schedules": schedules})
    return deployments


def daily_schedule(workspace: Workspace, study: Study) -> tuple[dict[str, str], dict[str, Any]]:
    """The schedule's keys in prefect.yaml, or none if there can be no schedule; and its runs' parameters."""
    if not study.timeline.is_intraday:
        at, timezone = _daily_time(workspace, study)
        return {"cron": f"{at.minute} {at.hour} * * *", "timezone": timezone}, {}
    if is_too_fast(study.timeline) or (data := _latest_bars(workspace, study)) is None:
        return {}, {}
    last_bar = data.bars["date"].max()
    timetable = Timetable.of(study, data, last_bar)
    rules = timetable.rules(AFTER_EACH_BAR, [AFTER_YAHOOS_CLOSE] if study.symbols else [])
    wait = min(study.timeline.length / pd.Timedelta(minutes=_TRIES_A_BAR), _LONGEST_WAIT)
    # Prefect counts through the occurrences from the start, so that is kept recent.
    rrule = "\n".join([f"DTSTART:{last_bar.year}0101T000000", *rules])
    return {"rrule": rrule, "timezone": timetable.timezone}, {"retry_minutes": wait}


def _daily_time(workspace: Workspace, study: Study) -> tuple[time, str]:
    """The daily run's time and zone: the study's, or by default when the last of its Yahoo symbols has its bar."""
    chosen = study.daily_at, study.timezone
    if not study.symbols or chosen != (Study().daily_at, Study().timezone):
        return chosen
    from nextbar.data.yahoo import cached_instruments

    today = pd.Timestamp.now().normalize()
    instruments = cached_instruments(study.symbols, workspace.cache / "yahoo")
    times = [one.ready_at(today) for one in sorted(instruments.values())]
    return (max(times).time(), str(max(times).tz)) if times else chosen


def _latest_bars(workspace: Workspace, study: Study) -> MarketData | None:
    """The bars that the last daily run read or, before the first, the last training run. None if they are lost."""
    try:
        if reading := Ledger.of(workspace, study.title).last_reading(study.target):
            data_hash = reading.snapshots[BARS]
        else:
            data_hash = (workspace.records.read(trained_bars_record(study)) or b"").decode()
        bars = load_snapshot(workspace.snapshots, data_hash) if data_hash else None
    except NextbarError:  # One study's damage must not stop the others' schedules.
        return None
    if bars is None:
        return None
    instruments = {}
    if study.symbols:
        from nextbar.data.yahoo import cached_instruments

        instruments = cached_instruments(study.symbols, workspace.cache / "yahoo", study.timeline.length)
    return MarketData(
        bars,
        timeline=study.timeline,
        timezones={symbol: one.timezone for symbol, one in instruments.items()},
        kinds={symbol: one.kind for symbol, one in instruments.items()},
    )
