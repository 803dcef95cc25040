from datetime import date

import pandas as pd
import pytest

from nextbar import InputError
from nextbar.data.sessions import Sessions, check_calendar
from nextbar.study.settings import Study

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
