"""Rows for closed days go. Real days with no trade stay."""

import numpy as np
import pandas as pd
import pytest

from nextbar import check_bars, read_bars, simulate
from nextbar.data.checks import screen_bars, without_fillers
from nextbar.data.simulated import simulate_market

BARS = simulate_market(3, 300).bars
ONE = BARS[:300]
PRICES = ["open", "high", "low", "close"]
HOLIDAYS = pd.to_datetime(["2000-07-04", "2000-12-25", "2000-12-26"])


def idle_on(rows, bars):
    close = bars["close"].mask(rows).ffill()
    return bars.assign(**{name: bars[name].mask(rows, close) for name in PRICES}, volume=bars["volume"].mask(rows, 0))


def every_day(bars):
    return bars.set_index("date").asfreq("D").ffill().reset_index()


def at_random(share, bars):
    return (np.random.default_rng(0).random(len(bars)) < share) & (bars.groupby("symbol").cumcount() > 0)


WEEKENDS = every_day(ONE)["date"].dt.day_of_week > 4
COIN = ONE.assign(date=pd.date_range("2000-01-03", periods=300))


@pytest.mark.parametrize(
    ("bars", "real"),
    [
        (idle_on(WEEKENDS, every_day(ONE)), ONE),
        (every_day(ONE), ONE),
        (every_day(ONE)[["date", "symbol", "close"]], ONE),
        (idle_on(BARS["date"].isin(HOLIDAYS), BARS), BARS[~BARS["date"].isin(HOLIDAYS)]),
    ],
    ids=["flat weekends", "copied weekends", "closes alone", "holidays"],
)
def test_closed_days_are_removed_with_a_note(bars, real):
    kept, (note,) = without_fillers(bars)
    assert kept["date"].tolist() == real["date"].tolist()
    assert f"Removed {len(bars) - len(real)} filler rows" in note


@pytest.mark.parametrize(
    "bars",
    [
        idle_on(at_random(0.3, BARS), BARS),
        idle_on(at_random(0.05, ONE), ONE),
        idle_on(at_random(0.3, COIN) & (COIN.index > 30), COIN),
        idle_on(BARS["date"].isin(HOLIDAYS), BARS)[["date", "symbol", "close"]],
        idle_on(BARS["date"].isin(HOLIDAYS), BARS).assign(volume=0.0),
        COIN[["date", "symbol"]].assign(close=1.0),
        ONE[["date", "symbol"]].assign(
            date=pd.date_range("2000-01-31", periods=300, freq="ME"), close=ONE.index // 2 + 1.0
        ),
    ],
    ids=[
        "thin stocks",
        "one thin stock",
        "a thin coin",
        "funds",
        "funds with no volume",
        "a pegged coin",
        "month ends",
    ],
)
def test_an_unchanged_price_on_an_open_day_is_a_real_bar(bars):
    kept, notes = without_fillers(bars)
    assert (len(kept), notes) == (len(bars), [])


def test_a_calendar_tells_one_symbols_holiday_from_its_day_with_no_trade():
    result = screen_bars(idle_on(ONE["date"].isin(HOLIDAYS), ONE), calendar="XNYS")
    assert ONE["date"][~ONE["date"].isin(result.bars["date"])].tolist() == HOLIDAYS[:2].tolist()
    assert result.findings[["check", "severity"]].to_numpy().tolist() == [["closed_day", "warning"]]
    assert "Removed 2 filler rows" in result.notes[0] and not result.bars["after_drop"].any()


def test_vendors_files(shared_data):
    result = screen_bars(read_bars(shared_data / "misread" / "closed_day_filler.csv"))
    assert len(result.bars) == 60 and "10 rows" in result.findings.set_index("check")["message"]["closed_day"]
    findings = check_bars(read_bars(shared_data / "misread" / "adjusted_close_raw_open.csv"))
    (message,) = findings.query("severity == 'error'")["message"]
    assert "another basis" in message and "adj_close" in message


def test_an_order_waits_for_the_next_real_session():
    weights = pd.DataFrame({"S0000": [1.0]}, pd.to_datetime(["2000-01-07"]))
    result = simulate(idle_on(WEEKENDS, every_day(ONE)), weights)
    assert result.trades[["date", "price"]].iloc[0].tolist() == [pd.Timestamp("2000-01-10"), ONE["open"][5]]
    assert any("filler rows" in note for note in result.notes)
