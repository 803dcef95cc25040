import time
from datetime import date

import exchange_calendars
import pandas as pd
import pytest

from nextbar import InputError
from nextbar.data.sessions import ForecastDay, Sessions, check_calendar
from nextbar.data.yahoo import load_yahoo
from nextbar.study.settings import Study
from tests.fake_yahoo import FakeYahoo

DAY = pd.Timestamp


def sessions(new_york_time, as_of=None, timezones=None, **settings):
    return Sessions(Study(**settings), timezones or {}, as_of, DAY(new_york_time, tz="America/New_York"))


@pytest.mark.parametrize(
    ("now", "calendar", "finished"),
    [
        ("2024-07-02 15:59", "XNYS", "2024-07-01"),
        ("2024-07-02 16:01", "XNYS", "2024-07-02"),
        ("2024-07-03 13:01", "XNYS", "2024-07-03"),  # a half day
        ("2024-07-05 10:00", "XNYS", "2024-07-03"),
        ("2024-07-02 03:00", "XTKS", "2024-07-02"),
        ("2024-07-06 21:00", "24/7", "2024-07-06"),
        ("2024-07-02 17:59", None, "2024-07-01"),
        ("2024-07-02 18:00", None, "2024-07-02"),
    ],
)
def test_an_unfinished_bar_is_never_used(now, calendar, finished):
    assert sessions(now, calendar=calendar).last_finished() == DAY(finished)


@pytest.mark.parametrize(
    ("now", "calendar", "last_bar", "skipped"),
    [
        ("2024-07-04 18:00", "XNYS", "2024-07-03", "holiday"),
        ("2024-07-05 18:00", "XNYS", "2024-07-03", "stale"),
        ("2024-07-05 08:00", "XNYS", "2024-07-03", None),
        ("2024-07-04 18:00", None, "2024-07-03", None),
        ("2024-07-05 18:00", None, "2024-07-03", "stale"),
        ("2024-07-07 18:00", None, "2024-07-05", None),
    ],
)
def test_holidays_are_told_from_stale_data(now, calendar, last_bar, skipped):
    assert sessions(now, calendar=calendar).day(DAY(last_bar)).skipped == skipped


def test_a_weekend_run_forecasts_from_friday_if_no_run_has():
    sunday = sessions("2024-07-07 12:00", calendar="XNYS")
    day = sunday.day(DAY("2024-07-05"), is_recorded=False)
    assert (day.date, day.skipped) == (DAY("2024-07-05"), None)
    assert not sunday.is_late(day.date, "AAPL", trades_weekends=False)
    assert sunday.day(DAY("2024-07-05"), is_recorded=True).skipped == "holiday"
    assert sunday.day(DAY("2024-07-03"), is_recorded=False).skipped == "holiday"


def test_an_evening_run_in_new_york_forecasts_tokyos_friday():
    day = sessions("2024-07-05 18:00", calendar="XTKS").day(DAY("2024-07-05"))
    assert (day.date, day.skipped) == (DAY("2024-07-05"), None)


def test_new_york_symbols_from_yahoo_get_that_calendar():
    replay = sessions("2025-01-01", date(2024, 7, 4), {"AAPL": "America/New_York"})
    assert "XNYS is shut" in replay.day(DAY("2024-07-03")).message


@pytest.mark.parametrize(
    ("now", "calendar", "weekends", "late"),
    [
        ("2024-07-08 09:29", "XNYS", False, False),
        ("2024-07-08 09:30", "XNYS", False, True),
        ("2024-07-07 12:00", None, False, False),
        ("2024-07-08 09:00", None, False, True),
        ("2024-07-07 12:00", None, True, True),
    ],
)
def test_a_forecast_is_after_the_fact_once_the_next_session_opens(now, calendar, weekends, late):
    assert sessions(now, calendar=calendar).is_late(DAY("2024-07-05"), "A", trades_weekends=weekends) is late


def test_an_unknown_calendar_is_refused():
    with pytest.raises(InputError, match="Unknown calendar 'NYSX'"):
        check_calendar(Study(calendar="NYSX"))


@pytest.mark.parametrize(
    ("kind", "ready", "calendar"),
    [
        ("EQUITY", "2024-07-09 18:00", "XNYS"),
        ("MUTUALFUND", "2024-07-10 06:00", "XNYS"),
        ("FUTURE", "2024-07-10 00:30", None),
        ("CURRENCY", "2024-07-09 19:30", None),
        ("CRYPTOCURRENCY", "2024-07-09 20:30", None),
    ],
)
def test_each_kind_is_forecast_in_time_once_its_bar_is_ready(monkeypatch, tmp_path, kind, ready, calendar):
    bars = pd.DataFrame({"date": pd.bdate_range("2024-07-08", "2024-07-09"), "symbol": kind, "close": 1.0})
    yahoo = FakeYahoo(bars, kinds={kind: kind}).install(monkeypatch)

    def at(new_york_time):
        now = DAY(new_york_time, tz="America/New_York")
        monkeypatch.setattr(time, "time", now.timestamp)
        loaded = load_yahoo([kind], start=None, end=None, cache=tmp_path)
        found = Sessions(Study(), loaded.timezones, None, now, kinds=loaded.kinds)
        return found, found.day(loaded.bars["date"].max())

    yahoo.bars = bars[:1] if kind == "MUTUALFUND" else bars
    assert at("2024-07-09 18:00")[1] == ForecastDay(DAY("2024-07-09" if kind == "EQUITY" else "2024-07-08"))
    yahoo.bars = bars
    found, day = at(ready)
    assert (day, found.name) == (ForecastDay(DAY("2024-07-09")), calendar)
    assert [one.ready_at(day.date) for one in found.instruments] == [found.now]
    assert not found.is_late(day.date, kind, trades_weekends=kind == "CRYPTOCURRENCY")
    assert found.day(DAY("2024-07-08")).awaited


@pytest.mark.parametrize("calendar", ["XSHG", "XBOM", "XSES", "XDFM"])
def test_a_calendar_serves_to_its_last_day_and_then_the_bars_stand_in(calendar):
    known = exchange_calendars.get_calendar(calendar)
    end = known.bound_max()
    last = type(known)(end - pd.Timedelta(days=30), end).last_session
    after = pd.offsets.BDay().rollforward(end + pd.Timedelta(days=5))
    for day, notes in ((last, 0), (after, 1)):
        found = Sessions(Study(calendar=calendar), {}, None, (day + pd.Timedelta(hours=20)).tz_localize(known.tz))
        assert (found.day(day), len(found.notes)) == (ForecastDay(day), notes)
        assert not found.is_late(day, "A", trades_weekends=False)


def test_with_no_calendar_no_date_is_named_as_due():
    message = sessions("2024-12-25 18:00").day(DAY("2024-12-20")).message
    assert "2024-12-25" not in message and "3 weekdays" in message
