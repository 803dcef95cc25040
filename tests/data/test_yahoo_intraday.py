"""Yahoo's bars within the day: its limits, the bars that are kept past them, splits, and unfinished bars."""

import time
from datetime import date

import numpy as np
import pandas as pd
import pytest

from nextbar.data.yahoo import load_yahoo
from nextbar.data.yahoo.intraday import limits_for
from nextbar.errors import InputError, NextbarError
from nextbar.study.workspace import Workspace
from nextbar.tracking.prune import prune
from tests.fake_yahoo import FakeYahoo

ZONE, PRICES = "America/New_York", ["open", "high", "low", "close"]


class Vendor:
    """One symbol on the fake Yahoo, with a clock."""

    def __init__(self, monkeypatch, folder, interval, first="2024-01-02", last="2024-06-28"):
        self.monkeypatch, self.folder, self.length = monkeypatch, folder, pd.Timedelta(interval.replace("m", "min"))
        times = pd.timedelta_range("9:30:00", "15:59:00", freq=self.length).to_numpy()
        starts = pd.DatetimeIndex((pd.bdate_range(first, last).to_numpy()[:, None] + times).ravel()).tz_localize(ZONE)
        close = 100 * np.exp(np.random.default_rng(0).normal(0, 0.001, len(starts)).cumsum())
        self.bars = pd.DataFrame({"date": starts, "symbol": "AAA", **dict.fromkeys(PRICES, close), "volume": 1e3})
        self.bars = self.bars.assign(dividend=0.0, split=0.0)
        self.yahoo = FakeYahoo().install(monkeypatch)
        self.yahoo.intraday[interval] = self.bars

    def row(self, start):
        return int(self.bars["date"].searchsorted(pd.Timestamp(start, tz=ZONE)))

    def split(self, day, ratio):
        self.bars.loc[self.row(day), "split"] = ratio
        self.rebase(slice(None), ratio)

    def rebase(self, rows, ratio):
        self.bars.loc[rows, [*PRICES, "dividend"]] /= ratio
        self.bars.loc[rows, "volume"] *= ratio

    def load(self, now, **dates):
        now = pd.Timestamp(now, tz=ZONE)
        self.monkeypatch.setattr(time, "time", now.timestamp)
        self.monkeypatch.setattr(pd.Timestamp, "now", lambda tz=None: now.tz_convert(tz))
        by_day = self.bars[self.bars["date"] <= now].groupby(self.bars["date"].dt.tz_localize(None).dt.normalize())
        self.yahoo.bars = by_day.agg({"symbol": "last", "close": "last", "split": "max"}).reset_index()
        self.yahoo.charts.clear()
        span = {"start": None, "end": None} | dates
        return load_yahoo(["AAA"], **span, cache=self.folder, bar_length=self.length)

    def assert_served(self, loaded, *spans):
        """The loaded bars are the true ones of these spans of days."""
        true = self.bars.set_index("date")
        true = pd.concat([true[first:last] for first, last in spans]).tz_convert(None)
        assert loaded.bars["date"].tolist() == true.index.tolist()
        columns = [*PRICES, "volume", "dividend", "split"]
        np.testing.assert_allclose(loaded.bars[columns], true[columns], rtol=1e-9)


@pytest.fixture
def vendor(monkeypatch, tmp_path):
    return Vendor(monkeypatch, tmp_path / "cache" / "yahoo", "15m")


def test_each_length_is_made_from_the_longest_bars_that_divide_it():
    asked = {"1min": "1m", "3min": "1m", "4min": "2m", "10min": "5m", "30min": "15m", "90min": "15m", "4h": "1h"}
    assert {length: limits_for(pd.Timedelta(length)).interval for length in asked} == asked


@pytest.mark.parametrize("now", ["2024-06-27 23:50", "2024-06-28 00:10"])
@pytest.mark.parametrize(
    ("interval", "listed", "first", "requests"),
    [
        ("1m", "2024-05-20", "2024-05-31", 5),
        ("15m", "2024-01-02", "2024-05-01", 1),
        ("1h", "2022-01-03", "2022-07-01", 1),
    ],
)
def test_all_that_yahoo_serves_is_fetched_within_its_limits(
    monkeypatch, tmp_path, now, interval, listed, first, requests
):
    vendor = Vendor(monkeypatch, tmp_path, interval, listed)
    loaded = vendor.load(now)
    vendor.assert_served(loaded, (first, "2024-06-27"))
    assert len({start for _, start in vendor.yahoo.charts}) == requests
    assert f"days of {interval} bars. The history begins on {first}" in loaded.notes[0]


def test_the_history_grows_past_the_window_and_pruning_keeps_it(vendor, tmp_path):
    workspace = Workspace.open(tmp_path, create=True)
    for day in ("2024-03-01", "2024-04-15", "2024-06-03"):
        vendor.load(f"{day} 12:05")
        prune(workspace, dry_run=False)
    loaded = vendor.load("2024-06-05 17:00")
    vendor.assert_served(loaded, ("2024-01-03", "2024-06-05"))
    assert vendor.yahoo.charts == [("AAA", date(2024, 5, 31))] and not loaded.notes
    span = {"start": date(2024, 2, 1), "end": date(2024, 2, 2)}
    vendor.assert_served(vendor.load("2024-06-05 17:00", **span), ("2024-02-01", "2024-02-02"))
    with pytest.raises(InputError, match=r"next is on 2024-01-03.*last 60 days of 15m bars"):
        vendor.load("2024-06-05 17:00", end=date(2023, 6, 1))


@pytest.mark.parametrize("ratio", [4, 1.05, 0.1])
@pytest.mark.parametrize("next_run", ["2024-04-16 09:35", "2024-04-18 12:00", "2024-05-20 12:00"])
def test_a_split_rebases_the_bars_that_yahoo_no_longer_has(vendor, ratio, next_run):
    vendor.bars.loc[vendor.row("2024-01-10"), "dividend"] = 0.5
    vendor.load("2024-03-01 17:00"), vendor.load("2024-04-15 17:00")
    vendor.split("2024-04-16", ratio)
    vendor.load(next_run)
    vendor.assert_served(vendor.load("2024-05-21 17:00"), ("2024-01-03", "2024-05-21"))


def test_a_split_that_yahoo_adjusts_for_days_late_reaches_the_oldest_bars(vendor):
    vendor.load("2024-03-01 17:00")
    vendor.bars.loc[row := vendor.row("2024-03-05"), "split"] = 2
    vendor.rebase(slice(row, None), 2)
    vendor.load("2024-04-22 17:00")
    vendor.rebase(slice(None, row - 1), 2)
    vendor.assert_served(vendor.load("2024-04-23 17:00"), ("2024-01-03", "2024-04-23"))


@pytest.mark.parametrize("saw_the_split", [False, True])
def test_a_pause_longer_than_the_window_is_told_and_its_splits_are_applied_once(vendor, saw_the_split):
    vendor.load("2024-03-01 17:00")
    vendor.split("2024-03-04", 3)
    if saw_the_split:
        vendor.load("2024-03-04 09:35")
    vendor.split("2024-03-20", 2)
    for _ in range(2):
        loaded = vendor.load("2024-06-27 17:00")
        vendor.assert_served(loaded, ("2024-01-03", "2024-03-01"), ("2024-04-30", "2024-06-27"))
        assert "leaves gaps (1): AAA 2024-03-01 to 2024-04-30" in loaded.notes[0]


@pytest.mark.parametrize(
    ("now", "last_trade", "last_start"),
    [
        ("11:29", "11:29", "09:30"),
        ("11:31", "11:31", "10:30"),
        ("11:44", "11:29", "09:30"),  # The quotes are 15 minutes late.
        ("11:46", "11:31", "10:30"),
        ("11:51", "11:10", "10:30"),  # Nothing has traded since.
        ("16:05", "16:00", "14:30"),
        ("16:21", "16:00", "15:30"),
    ],
)
def test_an_unfinished_bar_is_neither_used_nor_kept(monkeypatch, tmp_path, now, last_trade, last_start):
    def at(clock):
        return pd.Timestamp(f"2024-03-01 {clock}", tz=ZONE)

    vendor = Vendor(monkeypatch, tmp_path, "1h")
    vendor.yahoo.last_trade = at(last_trade)
    loaded = vendor.load(f"2024-03-01 {now}")
    kept = pd.read_parquet(tmp_path / "1h" / "bars-AAA.parquet")
    assert loaded.bars["date"].iloc[-1].tz_localize("UTC") == kept.index[-1] == at(last_start)
    assert ("not yet finished" in " ".join(loaded.notes)) == (last_start != "15:30")


def test_a_corrected_bar_is_replaced_and_one_that_yahoo_loses_stays(vendor):
    vendor.load("2024-03-01 17:00")
    vendor.bars.loc[vendor.row("2024-03-01 15:45"), "close"] *= 1.02
    served = vendor.yahoo.intraday["15m"] = vendor.bars.drop(vendor.row("2024-03-01 11:00"))
    served.loc[vendor.row("2024-03-01 12:00"), PRICES] = np.nan
    vendor.assert_served(vendor.load("2024-03-04 17:00"), ("2024-01-03", "2024-03-04"))


def test_a_dividend_is_paid_even_if_its_days_first_row_has_no_prices(vendor):
    vendor.bars.loc[row := vendor.row("2024-02-15"), ["dividend", *PRICES]] = [2, *[np.nan] * 4]
    loaded = vendor.load("2024-03-01 17:00")
    bars = loaded.bars.set_index("date")
    steps = (bars["adj_close"] / bars["close"]).pct_change().round(9).dropna()
    assert steps[steps != 0].to_dict() == {
        pd.Timestamp("2024-02-15 14:45"): pytest.approx(2 / vendor.bars["close"][row + 1], rel=0.03)
    }
    assert bars["dividend"].sum() == 2 and "no close (1): AAA 2024-02-15" in loaded.notes[1]


def test_a_delisted_symbol_keeps_its_bars_and_a_damaged_file_is_not_replaced(vendor):
    vendor.load("2024-03-01 17:00")
    vendor.yahoo.intraday.clear()
    loaded = vendor.load("2024-06-03 17:00")
    vendor.assert_served(loaded, ("2024-01-03", "2024-03-01"))
    assert "no longer serves" in loaded.notes[0]

    (file := vendor.folder / "15m" / "bars-AAA.parquet").write_bytes(b"cut short")
    with pytest.raises(NextbarError, match=r"bars-AAA\.parquet is damaged.*move it away"):
        vendor.load("2024-06-03 17:00")
    assert file.read_bytes() == b"cut short"
