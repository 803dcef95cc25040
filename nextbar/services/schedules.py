"""When a study's daily flow runs: once the day's bars are ready, or after each intraday bar."""

import json
from datetime import time
from typing import Any

import pandas as pd

from nextbar.data.market import MarketData
from nextbar.data.snapshots import load_snapshot
from nextbar.data.stored import BARS
from nextbar.errors import NextbarError
from nextbar.live.timetable import Timetable, is_too_fast
from nextbar.study.settings import Study
from nextbar.study.workspace import Workspace
from nextbar.tracking.ledger import Ledger

# A deployment keeps the schedules that it is no longer given. So each has just one, and this rule stands for none.
NEVER = "DTSTART:20000101T000000\nRRULE:FREQ=DAILY;COUNT=1"
AFTER_EACH_BAR = pd.Timedelta(minutes=1)
AFTER_YAHOOS_CLOSE = pd.Timedelta(minutes=25)  # By then a session's last bar counts as finished on any exchange.
_TRIES_A_BAR, _LONGEST_WAIT = 5, 30  # a run and its retries; minutes


def daily_schedule(workspace: Workspace, study: Study) -> tuple[dict[str, str], dict[str, Any]]:
    """The schedule's keys in prefect.yaml, and the parameters that its runs need."""
    if not study.timeline.is_intraday:
        at, timezone = _daily_time(workspace, study)
        return {"cron": f"{at.minute} {at.hour} * * *", "timezone": timezone}, {}
    if is_too_fast(study.timeline) or (data := _latest_bars(workspace, study)) is None:
        return {"rrule": NEVER}, {}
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
    folder = workspace.folder(study.title)
    try:
        if reading := Ledger(folder).last_reading(study.target):
            hashes = [reading.snapshots[BARS]]
        else:
            files = sorted(folder.glob("runs/*/summary.json"), key=lambda file: file.stat().st_mtime)
            summaries = (json.loads(file.read_bytes()) for file in files)
            hashes = [one["data_hash"] for one in summaries if one.get("interval") == study.interval]
        bars = load_snapshot(workspace.snapshots, hashes[-1]) if hashes else None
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
