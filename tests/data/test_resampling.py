import numpy as np
import pandas as pd
import pytest

from nextbar.data.resampling import resample
from nextbar.data.simulated import simulate_market
from nextbar.study.timeline import MONTH, WEEK

BARS = simulate_market(2, 130, seed=0).bars  # Monday 2000-01-03 to Friday 2000-06-30
END = BARS["date"].max()


@pytest.mark.parametrize(("interval", "rule"), [(WEEK, "W-SUN"), (MONTH, "ME")])
def test_resampling_agrees_with_pandas(interval, rule):
    ours, (note,) = resample(BARS, interval, END)
    summaries = {"day": "last", "open": "first", "high": "max", "low": "min", "close": "last", "volume": "sum"}
    theirs = BARS.assign(day=BARS["date"]).groupby(["symbol", pd.Grouper(key="date", freq=rule)]).agg(summaries)
    np.testing.assert_array_equal(ours["date"], theirs["day"])
    np.testing.assert_allclose(ours[list(summaries)[1:]], theirs[list(summaries)[1:]])
    assert note.startswith("Resampled 260 bars")
    again, notes = resample(ours, interval, END)
    pd.testing.assert_frame_equal(again, ours)
    assert notes == []


def test_an_unfinished_period_is_left_out_and_a_holiday_does_not_part_the_symbols():
    bars = BARS[(BARS["date"] < END) & ~((BARS["symbol"] == "S0001") & (BARS["date"] == "2000-06-23"))]
    weekly, notes = resample(bars.reset_index(drop=True), WEEK, bars["date"].max())
    assert weekly.groupby("symbol")["date"].max().tolist() == [pd.Timestamp("2000-06-23")] * 2
    assert notes[0] == "Left out 8 bars of the week to 2000-07-02, which is unfinished."


def test_a_split_inside_a_week_is_no_fall_and_no_bar_spans_a_break():
    bars = BARS[:15].assign(open=100.0, high=100.0, low=100.0, close=100.0, adj_close=50.0)
    bars.loc[2:, ["open", "high", "low", "close"]] = 50.0
    assert resample(bars, WEEK, END)[0].loc[0, ["open", "high", "low", "close"]].tolist() == [50] * 4

    weekly = resample(BARS[:15].assign(after_drop=BARS.index[:15] == 7), WEEK, END)[0]
    assert weekly["after_drop"].tolist() == [False, True, False] and weekly["open"][1] == BARS["open"][7]
