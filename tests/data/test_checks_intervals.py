"""Weekly and monthly bars at the first gate."""

import numpy as np
import pandas as pd
import pytest

from nextbar import read_bars
from nextbar.data.checks import bars_interval, screen_bars
from nextbar.data.simulated import simulate_market
from nextbar.study.timeline import DAY, MONTH, WEEK

DAILY = simulate_market(3, 5200).bars
PRICES = ["open", "high", "low", "close"]


def gathered(bars, period):
    rules = {"date": "last", "open": "first", "high": "max", "low": "min", "close": "last", "adj_close": "last"}
    rules = {name: rule for name, rule in (rules | {"volume": "sum"}).items() if name in bars}
    return (
        bars.groupby(["symbol", bars["date"].dt.to_period(period).rename("period")])
        .agg(rules)
        .reset_index("symbol")
        .reset_index(drop=True)
    )


WEEKLY, MONTHLY = gathered(DAILY, "W"), gathered(DAILY, "M")
ONE = MONTHLY[MONTHLY["symbol"] == "S0000"]
CLOSES = ONE[["symbol", "date", "close"]]


def from_row(row, factor, bars):
    return bars.assign(**{name: bars[name] * np.where(bars.index >= row, factor, 1) for name in PRICES if name in bars})


def test_bars_tell_their_own_interval():
    first_of_month = MONTHLY.assign(date=MONTHLY["date"].dt.to_period("M").dt.start_time)
    given = [DAILY, DAILY[:1], DAILY[:0], WEEKLY, MONTHLY, first_of_month]
    assert [bars_interval(bars) for bars in given] == [DAY, DAY, DAY, WEEK, MONTH, MONTH]


@pytest.mark.parametrize(
    ("bars", "interval", "own"),
    [
        (WEEKLY, WEEK, WEEK),
        (MONTHLY[["symbol", "date", "close"]], MONTH, MONTH),
        (WEEKLY, MONTH, WEEK),
        (DAILY, MONTH, DAY),
    ],
)
def test_twenty_years_pass_whole_with_their_other_columns(bars, interval, own):
    bars = bars.assign(pe=np.where(bars.index % 3, -1.5, np.nan), sector="<Energy>")
    result = screen_bars(bars, timeline=interval, on_error="stop")
    assert result.timeline == own and set(result.findings["check"]) <= {"large_move"}
    pd.testing.assert_frame_equal(result.bars, bars.assign(after_drop=False))


@pytest.mark.parametrize(
    ("bars", "interval", "words"),
    [(MONTHLY, DAY, "--interval month"), (MONTHLY, WEEK, "--interval month"), (CLOSES[::3], MONTH, "days apart")],
)
def test_bars_that_are_too_long_are_refused_with_the_remedy(bars, interval, words):
    assert words in screen_bars(bars, timeline=interval).refusal


def test_faults_are_found_in_monthly_bars_and_a_crash_is_not_one():
    unadjusted = from_row(100, 0.25, CLOSES).assign(split=4.0 * (CLOSES.index == 100))
    cases = {
        "crash": (from_row(100, 0.1, CLOSES), ["large_move"]),
        "crash and rebound": (from_row(101, 4.5, from_row(100, 0.22, CLOSES)), ["large_move"] * 2),
        "pence": (from_row(100, 100, CLOSES), ["unit_switch"]),
        "split applied": (unadjusted, []),
        "split missed": (unadjusted.assign(adj_close=unadjusted["close"]), ["bad_split"]),
        "rally and split": (from_row(100, 2.4, CLOSES).assign(split=2.0 * (CLOSES.index == 100)), ["large_move"]),
        "flat": (CLOSES.assign(close=CLOSES["close"].mask(CLOSES.index.isin([51, 52, 53])).ffill()), ["flat_run"]),
        "gaps": (CLOSES.drop([50, 51, 90]), ["missing_days"]),
        "daily": (DAILY[:40], ["wrong_interval"]),
    }
    bars = pd.concat([bars.assign(symbol=name) for name, (bars, _) in sorted(cases.items())], ignore_index=True)
    findings = screen_bars(bars, timeline=MONTH).findings.replace("possible_split", "large_move")
    assert findings.groupby("symbol")["check"].agg(list).to_dict() == {
        name: found for name, (_, found) in cases.items() if found
    }
    assert "No bar for 3 months" in findings.set_index("symbol")["message"]["gaps"]


@pytest.mark.slow
def test_real_weekly_and_monthly_bars_have_no_error(shared_data):
    daily = read_bars(shared_data / "us350.parquet")
    for period, interval in (("W", WEEK), ("M", MONTH)):
        bars = gathered(daily, period)
        for columns in (bars.columns, ["symbol", "date", "close"]):
            assert screen_bars(bars[columns], timeline=interval, on_error="stop").refusal is None
