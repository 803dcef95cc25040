"""From stamps to bars with sessions, and from those to longer bars."""

import numpy as np
import pandas as pd
import pytest

from nextbar.data.intraday import Clock, with_sessions
from nextbar.data.loaded import Loaded
from nextbar.data.resampling import at_interval
from nextbar.errors import InputError
from nextbar.study.timeline import timeline_of
from tests.intraday_bars import NEW_YORK, RULES, stamped, stamps_of

XNYS = Clock(calendar="XNYS")


def bars_of(rows, clock=XNYS, interval=None, **facts):
    loaded = with_sessions(Loaded(rows, **facts), clock)
    return at_interval(loaded, timeline_of(interval), clock) if interval else loaded


def local(column, zone=NEW_YORK):
    return column.dt.tz_localize("UTC").dt.tz_convert(zone).dt.strftime("%m-%d %H:%M").tolist()


def test_a_short_last_bar_and_a_half_day_close_with_the_session():
    stamps = stamps_of("2024-11-27", "2024-11-29", "09:30", "16:00", "1h")
    bars = bars_of(stamped(stamps)).bars
    assert local(bars["date"])[5:] == [
        *("11-27 15:30", "11-27 16:00"),
        *("11-29 10:30", "11-29 11:30", "11-29 12:30", "11-29 13:00"),
    ]
    assert local(bars["session_close"]) == ["11-27 16:00"] * 7 + ["11-29 13:00"] * 4
    assert bars["session"].astype(str).tolist() == ["2024-11-27"] * 7 + ["2024-11-29"] * 4


def test_stamps_of_either_edge_give_the_same_bars_and_the_wrong_edge_is_pointed_out():
    stamps = stamps_of("2024-03-04", "2024-03-15", "09:30", "16:00", "5min")
    by_start = bars_of(stamped(stamps))
    for late in ("5min", "299999ms"):
        by_end = bars_of(stamped(stamps + pd.Timedelta(late)), Clock(stamps="end", calendar="XNYS"))
        pd.testing.assert_frame_equal(by_end.bars, by_start.bars)
        assert by_end.notes == by_start.notes == ()
    assert "pass --stamps end" in bars_of(stamped(stamps + pd.Timedelta("5min"))).notes[-1]
    assert "pass --stamps start" in bars_of(stamped(stamps), Clock(stamps="end", calendar="XNYS")).notes[-1]


def test_extended_hours_are_left_out_with_a_note_unless_they_are_asked_for():
    rows = stamped(stamps_of("2024-03-04", "2024-03-15", "04:00", "20:00", "30min"))
    regular = bars_of(rows)
    assert len(regular.bars) == 10 * 13 and "Left out 190 bars of A outside the regular session" in regular.notes[0]
    extended = bars_of(rows, Clock(calendar="XNYS", extended_hours=True)).bars
    assert extended.groupby("session").size().tolist() == [32] * 10
    assert {one[6:] for one in local(extended["session_close"])[32:]} == {"20:00"}


def test_yahoos_securities_of_new_york_get_its_calendar_and_its_futures_do_not():
    rows = stamped(stamps_of("2024-03-04", "2024-03-08", "04:00", "20:00", "30min"))
    for kind, count in (("EQUITY", 13), ("FUTURE", 32)):
        assert len(bars_of(rows, Clock(), timezones={"A": NEW_YORK}, kinds={"A": kind}).bars) == 5 * count


def test_no_bar_spans_a_lunch_break():
    zone = "Asia/Hong_Kong"
    stamps = stamps_of("2024-03-04", "2024-03-04", "09:30", "16:00", "5min", zone)
    hourly = bars_of(stamped(stamps), Clock(calendar="XHKG"), "1h").bars
    assert [one[6:] for one in local(hourly["date"], zone)] == ["10:30", "11:30", "12:00", "14:00", "15:00", "16:00"]


@pytest.mark.parametrize(
    ("zone", "opens", "closes", "known"),
    [
        (NEW_YORK, "09:30", "16:00", False),
        (NEW_YORK, "04:00", "20:00", False),  # past midnight in UTC
        ("Australia/Sydney", "10:00", "16:00", False),  # from before midnight in UTC
        (NEW_YORK, "-06:00", "17:00", True),  # futures open on the eve
    ],
)
def test_with_no_calendar_sessions_follow_the_bars_through_midnight_and_clock_changes(zone, opens, closes, known):
    stamps = stamps_of("2024-02-26", "2024-11-15", opens, closes, "30min", zone)
    bars = bars_of(stamped(stamps), Clock(bar_timezone=zone if known else None)).bars
    sessions = bars.groupby("session")
    assert sessions.size().index.equals(pd.bdate_range("2024-02-26", "2024-11-15")) and sessions.size().nunique() == 1
    later = bars[bars["session"] > "2024-02-26"]
    assert later["session_close"].equals(later.groupby("session")["date"].transform("max"))


def test_with_no_calendar_a_sessions_close_uses_no_later_bar():
    rng = np.random.default_rng(0)
    stamps = stamps_of("2024-03-04", "2024-03-22", "04:00", "20:00", "5min")
    rows = stamped(stamps[rng.random(len(stamps)) < 0.3])
    whole = bars_of(rows, Clock()).bars
    assert (whole["session_close"] >= whole["date"]).all()
    for cut in rng.integers(200, len(rows), 15):
        early, is_later = bars_of(rows[:cut], Clock()).bars, whole["session"][:cut] > whole["session"][0]
        pd.testing.assert_frame_equal(early[is_later], whole[:cut][is_later])


def test_a_market_that_never_shuts_goes_by_the_utc_day_and_fx_begins_its_week_on_sunday():
    hours = pd.date_range("2024-01-01", "2024-01-28 23:00", freq="1h", tz="UTC")
    coin = bars_of(stamped(hours), Clock()).bars
    assert coin["session"].tolist() == hours.tz_convert(None).normalize().tolist()
    assert (coin["session_close"] - coin["session"] == pd.Timedelta(days=1)).all()
    fx = bars_of(stamped(stamps_of("2024-01-01", "2024-01-26", "-07:00", "17:00", "1h")), Clock()).bars
    assert fx["session"].dt.day_of_week.max() == 4
    assert fx.loc[fx["session"] == "2024-01-19", "session_close"].eq("2024-01-19 22:00").all()


@pytest.mark.parametrize("interval", ["15m", "1h", "4h", "day"])
@pytest.mark.parametrize("first", ["2024-03-04", "2024-10-28"])
def test_longer_bars_equal_pandas_across_both_clock_changes(interval, first):
    rows = stamped(stamps_of(first, pd.Timestamp(first) + pd.Timedelta(days=11), "04:00", "20:00", "5min"))
    regular = rows.set_index(rows["date"].dt.tz_localize(None)).between_time("09:30", "15:55")
    rule = {"day": "24h", "15m": "15min"}.get(interval, interval)
    expected = regular.resample(rule, offset="9h30min").agg(RULES).dropna()
    loaded = bars_of(rows, interval=interval)
    pd.testing.assert_frame_equal(loaded.bars[list(RULES)], expected.reset_index(drop=True), check_exact=True)
    if interval == "day":
        assert loaded.bars["date"].tolist() == expected.index.normalize().tolist() and "session" not in loaded.bars
    else:
        closes = np.minimum(expected.index + pd.Timedelta(rule), expected.index.normalize() + pd.Timedelta("16h"))
        assert local(loaded.bars["date"]) == closes.strftime("%m-%d %H:%M").tolist()


@pytest.mark.parametrize("clock", [XNYS, Clock(), Clock(calendar="XHKG")])
@pytest.mark.parametrize("interval", ["5m", "45m", "1h", "2h", "4h", "12h"])
def test_bars_that_come_back_as_input_stay_as_they_are(clock, interval):
    zone = "Asia/Hong_Kong" if clock.calendar == "XHKG" else NEW_YORK
    bars = bars_of(stamped(stamps_of("2024-02-26", "2024-03-22", "09:30", "16:00", "5min", zone)), clock, interval).bars
    assert not bars["date"].duplicated().any()
    pd.testing.assert_frame_equal(bars_of(bars, clock, interval).bars, bars)


@pytest.mark.parametrize(("interval", "last"), [("1h", "2024-03-05 15:30"), ("day", "2024-03-04")])
def test_an_unfinished_bar_is_left_out(interval, last):
    loaded = bars_of(stamped(stamps_of("2024-03-04", "2024-03-05", "09:30", "16:00", "5min")[:93]), interval=interval)
    assert loaded.bars["date"].iloc[-1] == pd.Timestamp(last) and "is unfinished" in loaded.notes[0]


def test_bars_that_cannot_make_the_interval_are_excluded_or_refused():
    fine, coarse = (
        stamped(stamps_of("2024-03-04", "2024-03-15", "09:30", "16:00", step), step) for step in ("5min", "60min")
    )
    loaded = bars_of(pd.concat([fine, coarse], ignore_index=True), interval="15m")
    assert set(loaded.bars["symbol"]) == {"5min"} and "are 1h long" in loaded.excluded[0].reason
    with pytest.raises(InputError, match="--interval 5m or a multiple"):
        bars_of(fine, interval="7m")
    with pytest.raises(InputError, match="daily or longer"):
        at_interval(Loaded(fine), timeline_of("1h"), XNYS)


def test_a_calendar_that_fits_no_bar_is_refused():
    with pytest.raises(InputError, match="None of its bars lies in a session of XTKS"):
        bars_of(stamped(stamps_of("2024-03-04", "2024-03-05", "09:30", "16:00", "1h")), Clock(calendar="XTKS"))
