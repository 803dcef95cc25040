"""The timeline against pandas' own periods and against literal dates."""

import numpy as np
import pandas as pd
import pytest

from nextbar import InputError
from nextbar.study.parsing import validated
from nextbar.study.settings import Study
from nextbar.study.timeline import DAY, MONTH, WEEK, timeline_of

DATES = pd.date_range("1965-12-20", "2031-01-10", freq="11D")


@pytest.mark.parametrize(("timeline", "period"), [(DAY, "D"), (WEEK, "W-SUN"), (MONTH, "M")])
def test_a_key_is_the_last_day_of_the_period(timeline, period):
    assert list(timeline.keys(DATES)) == list(DATES.to_period(period).end_time.normalize())


@pytest.mark.parametrize(
    ("timeline", "bar", "expected"),
    [(DAY, "2024-03-28", "2024-03-29"), (WEEK, "2024-03-28", "2024-04-05"), (MONTH, "2024-02-29", "2024-03-29")],
)
def test_the_next_close(timeline, bar, expected):
    assert timeline.next_close(pd.Timestamp(bar)) == pd.Timestamp(expected)


def test_a_gap_is_long_only_past_the_limit():
    dates = pd.Timestamp("2020-01-01") + pd.to_timedelta(np.cumsum([0, 45, 46, 61, 101]), "D")
    assert [timeline.is_long_gap(dates).sum() for timeline in (DAY, WEEK, MONTH)] == [3, 2, 1]


@pytest.mark.parametrize(
    ("name", "spellings"),
    [
        ("1h", ["60m", "1H", "hourly", "H1", "60 min", "1 hour"]),
        ("5m", ["5min", "5T", "M5", "5-minute", "5M"]),
        ("90m", ["90m"]),
        ("12h", ["720m"]),
        ("day", ["1d", "Daily", "24h", "D1", " Day "]),
        ("week", ["1wk", "W", "weekly"]),
        ("month", ["1mo", "MONTH", "MN1"]),
    ],
)
def test_an_interval_has_one_name(name, spellings):
    assert {Study(interval=one).timeline.name for one in spellings} == {name}


@pytest.mark.parametrize("given", ["1M", "30s", "13h", "0m", "2d", "1.5h", "", 5, "quarter", "9" * 5000 + "m"])
def test_an_unclear_interval_is_refused(given):
    with pytest.raises(InputError, match=r"interval cannot be .* 1m"):
        validated(Study, {"interval": given})


def test_an_intraday_timeline_keeps_instants_and_measures_its_sessions():
    hourly, closes = timeline_of("1h"), pd.date_range("2024-01-01 01:00", periods=100, freq="h", unit="ns")
    sessions = (closes - hourly.length).normalize()
    bars = pd.DataFrame({"date": closes, "session": sessions, "session_close": sessions + pd.Timedelta(days=1)})
    assert hourly.is_intraday and not DAY.is_intraday
    assert list(hourly.keys(closes)) == list(closes) and list(hourly.first_days(closes)) == list(sessions)
    assert (hourly.bars(5), hourly.measured_on(pd.concat([bars, bars])).bars(5)) == (35, 120)
    assert hourly.zoned(bars)["date"][0].isoformat() == hourly.iso(closes[0]) == "2024-01-01T01:00:00+00:00"
