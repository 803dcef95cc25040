"""Which intraday bar is due, how late its forecast may be, and when the daily flow is scheduled."""

import asyncio

import pandas as pd
import pytest
from prefect.server.schemas.schedules import RRuleSchedule

from nextbar.data.snapshots import save_snapshot
from nextbar.data.sources import Frames, read_market
from nextbar.errors import InputError
from nextbar.live.timetable import Timetable
from nextbar.live.today import open_day
from nextbar.services.schedules import workspace_deployments
from nextbar.study.settings import Study
from nextbar.study.workspace import Workspace
from nextbar.train.artifacts import trained_bars_record
from tests.intraday_bars import NEW_YORK, stamped, stamps_of

HONG_KONG = "Asia/Hong_Kong"
# Each market's bars of half an hour, and its zone. They end in the week in which New York's clocks go back.
MARKETS = {
    "stocks": (stamps_of("2024-09-02", "2024-11-01", "09:30", "16:00", "30min"), NEW_YORK),
    "lunch": (stamps_of("2024-09-02", "2024-11-01", "09:30", "16:00", "30min", HONG_KONG), HONG_KONG),
    "futures": (stamps_of("2024-09-02", "2024-11-01", "-06:00", "17:00", "30min"), NEW_YORK),
    "coins": (pd.date_range("2024-09-02", "2024-11-01 23:30", freq="30min", tz="UTC", unit="ns"), "UTC"),
}


def market(name, interval="1h", calendar=None):
    study = Study(name="study", interval=interval, calendar=calendar)
    return study, read_market(study, frames=Frames(stamped(MARKETS[name][0])))


def utc(clock, zone=NEW_YORK):
    return pd.Timestamp(clock, tz=zone).tz_convert(None)


@pytest.mark.parametrize(
    ("name", "calendar", "now", "due"),
    [
        ("stocks", "XNYS", "2024-11-04 10:29", "2024-11-01 16:00"),
        ("stocks", "XNYS", "2024-11-04 10:30", "2024-11-04 10:30"),
        ("stocks", "XNYS", "2024-11-28 15:00", "2024-11-27 16:00"),  # Thanksgiving
        ("stocks", "XNYS", "2024-11-29 15:00", "2024-11-29 13:00"),
        ("lunch", "XHKG", "2024-11-04 13:59", "2024-11-04 12:00"),
        ("futures", None, "2024-11-03 18:59", "2024-11-01 17:00"),
        ("futures", None, "2024-11-03 19:00", "2024-11-03 19:00"),
        ("coins", None, "2024-11-03 00:59", "2024-11-03 00:00"),
    ],
)
def test_the_bar_that_is_due(name, calendar, now, due):
    now, due = (utc(clock, MARKETS[name][1]) for clock in (now, due))
    assert Timetable.of(*market(name, calendar=calendar), now).last_due(now) == due


@pytest.mark.parametrize(
    ("name", "calendar", "close", "deadline"),
    [
        ("stocks", "XNYS", "2024-10-30 10:30", "2024-10-30 10:50"),
        ("stocks", "XNYS", "2024-10-30 15:30", "2024-10-30 15:40"),  # The next bar is half an hour long.
        ("stocks", "XNYS", "2024-11-01 16:00", "2024-11-04 09:30"),
        ("stocks", "XNYS", "2024-11-27 16:00", "2024-11-29 09:30"),
        ("lunch", "XHKG", "2024-10-30 12:00", "2024-10-30 13:00"),
        ("coins", None, "2024-11-02 00:00", "2024-11-02 00:20"),
    ],
)
def test_a_forecast_has_a_third_of_the_next_bar_or_until_the_next_open(name, calendar, close, deadline):
    close, deadline = (utc(clock, MARKETS[name][1]) for clock in (close, deadline))
    timetable = Timetable.of(*market(name, calendar=calendar), close)
    assert timetable.is_late(close, deadline) and not timetable.is_late(close, deadline - pd.Timedelta(seconds=1))


@pytest.mark.parametrize(
    ("calendar", "now", "awaited", "skipped"),
    [
        ("XNYS", "2024-11-04 10:00", False, None),
        ("XNYS", "2024-11-04 16:01", True, None),
        ("XNYS", "2024-11-05 10:31", True, "stale"),
        (None, "2024-11-05 12:31", True, None),  # Monday may have been a holiday.
        (None, "2024-11-06 12:31", True, "stale"),
        ("XNYS", "2025-06-01 12:00", True, "stale"),
    ],
)
def test_data_is_stale_once_it_lacks_more_than_a_session(calendar, now, awaited, skipped):
    study, data = market("stocks", calendar=calendar)
    day = Timetable.of(study, data, utc(now)).day(data.bars["date"].max(), utc(now))
    assert (day.awaited, day.skipped) == (awaited, skipped)


def scheduled(tmp_path, study, data):
    """The runs of a week that follows a change of New York's clocks, as Prefect's server works them out."""
    workspace = Workspace.open(tmp_path, create=True)
    workspace.save(study)
    workspace.records.write(trained_bars_record(study), save_snapshot(workspace.snapshots, data.bars).encode())
    deployment = workspace_deployments(workspace)[0]
    if not deployment["schedules"]:
        return pd.DatetimeIndex([]), deployment["parameters"]
    (schedule,) = deployment["schedules"]
    rule = RRuleSchedule(rrule=schedule["rrule"], timezone=schedule["timezone"])
    week = {
        "start": pd.Timestamp("2024-11-03 12:00Z").to_pydatetime(),
        "end": pd.Timestamp("2024-11-10 12:00Z").to_pydatetime(),
    }
    return pd.to_datetime(asyncio.run(rule.get_dates(n=1000, **week)), utc=True), deployment["parameters"]


@pytest.mark.parametrize(
    ("name", "interval", "calendar", "runs"),
    [
        ("stocks", "1h", "XNYS", 35),
        ("stocks", "30m", None, 65),
        ("stocks", "90m", "XNYS", 25),
        ("lunch", "1h", "XHKG", 30),
        ("futures", "1h", None, 115),
        ("coins", "4h", None, 42),
    ],
)
def test_a_run_is_scheduled_a_minute_after_each_bar_and_at_no_other_time(tmp_path, name, interval, calendar, runs):
    study, data = market(name, interval, calendar)
    found, parameters = scheduled(tmp_path, study, data)
    zone = MARKETS[name][1]
    closes = pd.DatetimeIndex(data.bars["date"]).tz_localize("UTC").tz_convert(zone)
    earlier = (
        closes[(closes > "2024-10-20 12:00Z") & (closes < "2024-10-27 12:00Z")] if name != "coins" else closes[-runs:]
    )
    expected = (earlier + pd.Timedelta(minutes=1)).strftime("%a %R")
    assert sorted(found.tz_convert(zone).strftime("%a %R")) == sorted(expected) and len(found) == runs
    assert 4 * pd.Timedelta(minutes=parameters["retry_minutes"]) < study.timeline.length


def test_bars_of_under_15_minutes_are_refused_and_not_scheduled(tmp_path):
    study = Study(name="study", interval="10m")
    with pytest.raises(InputError, match=r"10-minute bars, and live use needs 15 minutes or more.*--interval 15m"):
        open_day(None, study, None)
    assert scheduled(tmp_path, study, market("stocks")[1])[0].empty
