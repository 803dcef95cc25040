"""The data that a daily run works with, and the session that it forecasts from."""

from dataclasses import dataclass, replace
from datetime import date, datetime, timedelta
from pathlib import Path

import pandas as pd

from nextbar.data import spill
from nextbar.data.checks import bars_interval
from nextbar.data.fills import LOOKBACK
from nextbar.data.market import MarketData
from nextbar.data.opening import needed_for, open_market
from nextbar.data.sessions import ForecastDay, Sessions, check_calendar
from nextbar.data.snapshots import content_hash
from nextbar.data.sources import read_market
from nextbar.data.stored import StoredMarket
from nextbar.errors import InputError, NextbarError
from nextbar.features.drift import DRIFT_DATES
from nextbar.live.forecasts import dates_needed
from nextbar.live.status import recorded_for
from nextbar.live.timetable import Timetable, require_live_interval
from nextbar.output.progress import warn, warn_of_each
from nextbar.study.settings import Study
from nextbar.study.sweeps import study_settings
from nextbar.study.timeline import DAY, SESSION, SESSION_CLOSE, day_before
from nextbar.study.user_code import is_import_path
from nextbar.tracking.ledger import Ledger, Reading
from nextbar.tracking.registry import Registry, serving
from nextbar.train.prepare import warn_of_remarks
from nextbar.train.retrain import as_read_today

_CAUGHT_UP = pd.Timedelta(days=60)  # more than the dates that a run catches up


@dataclass(frozen=True, eq=False)
class Today:
    study: Study  # the saved study, ending on the last finished session
    sessions: Sessions
    day: ForecastDay
    read: MarketData  # as the source gave it
    screened: MarketData  # after the data checks
    inputs: Study  # the settings by which the data was read and checked
    periods_end: date  # weeks and months that end before this date are finished
    is_cut: bool = False  # whether old bars that no forecast, order or paper trade needs were left out
    is_current: bool = True  # False for a replay of a day before the last bar that an earlier run read
    as_of: date | None = None  # the day or instant that is replayed
    timetable: Timetable | None = None  # of intraday bars

    def as_trained(self, trained: Study, cache: Path) -> MarketData:
        """The screened data from the start that a model was trained with, since features may draw on all of it."""
        if trained.start == self.inputs.start or self.is_cut:
            return self.screened
        inputs = self.inputs.model_copy(update={"start": trained.start})
        if self.timetable:
            return open_market(inputs, read=read_market(inputs, cache=cache).as_of(self.read.bars["date"].max()))
        read = read_market(inputs, as_of=self.study.end, cache=cache)
        return open_market(inputs, read=read, today=self.periods_end)


def open_day(registry: Registry, study: Study, as_of: date | None) -> Today | ForecastDay:
    """Read and check the bars up to the last finished session or intraday bar. A `ForecastDay` says why it is skipped.

    For intraday bars `as_of` may be an instant, with its zone.
    """
    check_calendar(study)
    require_live_interval(study)
    instant = pd.Timestamp(as_of).tz_convert(None) if isinstance(as_of, datetime) else None
    if instant and not study.timeline.is_intraday:
        raise InputError(f"The study {study.title} has {study.timeline.adjective} bars, so give `as_of` as a day.")
    asked, as_of = as_of, instant.date() if instant else as_of
    if study.holdout and (as_of is None or as_of >= study.holdout):
        message = (
            f"The dates from {study.holdout} on are sealed, and forecasts would reveal them. Nothing was added. "
            "When `nextbar holdout` has judged the model, run the study with `--holdout none`."
        )
        now = pd.Timestamp.now("UTC")
        return ForecastDay(instant or Sessions(study, {}, as_of, now).asked, "holdout", message)
    champion = registry.holder()
    inputs = as_read_today(registry.card(champion).study, study) if champion else study
    if champion and as_of and champion.data_end.date() > as_of:  # Another model serves that day.
        inputs = inputs.model_copy(update={"start": study.start})
    if study.timeline.is_intraday:
        return _open_bar(registry, study, inputs, asked, instant)
    data = read_market(inputs, as_of=as_of, cache=registry.tracker.workspace.cache)
    whole, data = len(data.bars), _needed_today(data, registry, study)
    is_cut = len(data.bars) < whole
    sessions = Sessions(study, data.timezones, as_of, pd.Timestamp.now("UTC"), kinds=data.kinds)
    warn_of_each(sessions.notes)
    last = sessions.last_finished()
    if unfinished := int((data.bars["date"] > last).sum()):
        warn(f"Left out {unfinished:,} bars dated after {last:%F}, the last finished session.")
        data = data.between(None, last.date())

    last_bar, ledger = data.bars["date"].max(), Ledger.of(registry.tracker.workspace, study.title)
    reading, day = ledger.last_reading(study.target), sessions.day(last_bar)
    if day.skipped == "holiday" and not as_of:
        is_recorded = reading is not None and _is_up_to_date(reading, data, registry, study, ledger)
        day = sessions.day(last_bar, is_recorded=is_recorded)
    has_daily_bars = data.timeline.is_daily or bars_interval(data.bars) is DAY
    # A week or month can be forecast on a holiday too.
    if has_daily_bars and (day.skipped == "stale" or (day.skipped and data.timeline.is_daily)):
        warn_of_each((*data.remarks.exclusions, *data.remarks.notes))
        return day
    end = last
    if has_daily_bars and not data.timeline.is_daily and sessions.calendar and last_bar == last:
        # `open_market` takes the days before the end to be over, so a week that ends in a holiday need not wait for it.
        end = sessions.next_open_day(last)
    screened = open_market(inputs, read=data, today=end.date())
    warn_of_remarks(screened.remarks)
    if not data.timeline.is_daily:
        day = replace(_last_period(screened, last), awaited=has_daily_bars and day.awaited)
    study = study.model_copy(update={"end": last.date()})
    if day.skipped:
        return day
    is_current = _is_current(data, reading, as_of)
    return Today(study, sessions, day, data, screened, inputs, end.date(), is_cut, is_current, as_of)


def _open_bar(
    registry: Registry, study: Study, inputs: Study, as_of: date | None, instant: pd.Timestamp | None
) -> Today | ForecastDay:
    """`open_day` for intraday bars. A replay ends at `instant` or, if there is none, with the session of `as_of`."""
    now, timeline, workspace = pd.Timestamp.now("UTC").tz_convert(None), study.timeline, registry.tracker.workspace
    # An evening's bars may belong to the next day's session, and somewhere it is already tomorrow.
    moment, tomorrow = instant or now, (instant or now).date() + timedelta(days=1)
    if moment > now or (as_of and not instant and as_of > tomorrow):
        raise InputError(f"--as-of {as_of} is in the future. Choose {timeline.text(now)} or earlier.")
    data = read_market(inputs, as_of=tomorrow if instant else as_of, cache=workspace.cache)
    if (first := data.bars["date"].min()) > moment:
        raise InputError(f"No bar had closed by {timeline.text(moment)}: the first closes at {timeline.text(first)}.")
    if as_of and not instant:
        if data.bars[SESSION].max().date() < as_of:
            message = f"There is no bar in the session of {as_of}: a holiday, or stale data. Nothing was added."
            return ForecastDay(pd.Timestamp(as_of), "holiday", message)
        moment = min(now, data.bars[SESSION_CLOSE].max())
    data = data.as_of(moment)

    screened = open_market(inputs, read=data)
    warn_of_remarks(screened.remarks)
    last = screened.bars.loc[screened.bars["date"].idxmax()]
    timetable = Timetable.of(study, screened, moment)
    if (day := timetable.day(last["date"], moment)).skipped:
        return day
    # Models are trained on whole sessions, so that a study's `end` can name their data.
    is_over = last["date"] >= last[SESSION_CLOSE] and timetable.ends_its_session(last["date"], last[SESSION])
    end = (last[SESSION] if is_over else day_before(last[SESSION])).date()
    return Today(
        study.model_copy(update={"end": end}),
        Sessions(study, data.timezones, None, now.tz_localize("UTC"), kinds=data.kinds),
        day,
        data,
        screened,
        inputs,
        end,
        is_current=_is_current(data, Ledger.of(workspace, study.title).last_reading(study.target), as_of),
        as_of=as_of,
        timetable=timetable,
    )


def _is_current(read: MarketData, reading: Reading | None, as_of: date | None) -> bool:
    return as_of is None or reading is None or read.bars["date"].max() >= reading.last_bar


def _is_up_to_date(reading: Reading, data: MarketData, registry: Registry, study: Study, ledger: Ledger) -> bool:
    """Whether the last run read this very data, and forecast from it with the version that is now in use."""
    version = serving(reading.date, registry.holder(), registry.versions())
    if not version or version.number not in set(recorded_for(reading.date, study, ledger)["model_version"]):
        return False
    return reading.snapshots == StoredMarket.write(data, lambda _, frame: content_hash(frame)).references


def _needed_today(data: MarketData, registry: Registry, study: Study) -> MarketData:
    """Drop a large market's bars that are too old to change an order. Checking them would take minutes a day."""
    champion, last = registry.holder(), data.bars["date"].max()
    if len(data.bars) < spill.MANY_ROWS or not data.timeline.is_daily or not champion or champion.data_end > last:
        return data
    # Expectations and the other `on_error` rules judge a symbol by its whole history.
    if study.on_error != "drop" or study.expectations:
        return data
    versions = registry.versions()
    in_use = {serving(day, champion, versions) for day in pd.date_range(last - _CAUGHT_UP, last)}
    try:
        forecasters = [registry.forecaster(version) for version in in_use if version]
    except NextbarError:  # A model that cannot load is refitted or reported later in the run.
        return data
    if any(one.features.has_functions or is_import_path(one.card.study.label) for one in forecasters):
        return data
    went_live = Ledger.of(registry.tracker.workspace, study.title).first_day(study.target) or last
    for_orders = dates_needed(registry, data, study_settings(study, {})[0], study.horizon)[0]
    since = min(champion.data_end, went_live, for_orders)
    return needed_for(data, since, max(LOOKBACK, *(one.lookback + DRIFT_DATES for one in forecasters)))


def _last_period(data: MarketData, last_session: pd.Timestamp) -> ForecastDay:
    """A weekly or monthly study forecasts from its last finished bar, on whichever day it is run."""
    last_bar, timeline = data.bars["date"].max(), data.timeline
    if not timeline.is_stale(last_bar, last_session):
        return ForecastDay(last_bar)
    message = f"The data is stale: its last finished {timeline.name} is that of {last_bar:%F}. Nothing was added."
    return ForecastDay(last_session, "stale", message)
