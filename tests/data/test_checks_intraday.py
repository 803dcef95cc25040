"""The checks that know the session."""

import warnings

import numpy as np
import pandas as pd
import pytest

from nextbar import DataWarning, check_bars, read_bars
from nextbar.data.checks import screen_bars
from nextbar.data.files import as_bars
from nextbar.data.intraday import Clock
from nextbar.data.market import MarketData
from nextbar.data.resampling import at_interval
from nextbar.data.stored import StoredMarket
from nextbar.study.timeline import DAY, timeline_of
from tests.intraday_bars import stamped, stamps_of

STAMPS = stamps_of("2024-02-26", "2024-03-28", "09:30", "16:00", "5min")
SLOT, SESSION = np.arange(len(STAMPS)) % 78, np.arange(len(STAMPS)) // 78
# A night moves 20 times as much as a bar at noon, and the first bars of the day 8 times as much.
CLEAN = stamped(STAMPS, size=0.0005 * np.select([SLOT == 0, SLOT < 4], [20, 8], 1))
PRICES, FIVE_MINUTES, XNYS = ["open", "high", "low", "close"], timeline_of("5m"), Clock(calendar="XNYS")
OPEN, NOON = 12 * 78, 12 * 78 + 30


def scaled(factor, first, after=None):
    inside = (CLEAN.index >= first) & (CLEAN.index < (after or len(CLEAN)))
    return CLEAN.assign(**{name: CLEAN[name] * np.where(inside, factor, 1) for name in PRICES})


def with_volume(bars, factor, rows):
    return bars.assign(volume=bars["volume"] * np.where(rows, factor, 1))


SPLIT = with_volume(scaled(0.25, OPEN), 4, SESSION >= 12)
FROZEN = CLEAN.assign(**CLEAN[PRICES].drop(range(NOON + 1, NOON + 30)).reindex(CLEAN.index).ffill())
CASES = {
    "clean": (CLEAN, []),
    "thin": (CLEAN[np.random.default_rng(0).random(len(CLEAN)) < 0.4], []),
    "coarse ticks": (CLEAN.assign(**(CLEAN[PRICES] / 25).round(2)), []),
    "3% at noon": (scaled(1.03, NOON), ["unusual_move"]),
    "3% after the open": (scaled(1.03, OPEN + 1), []),
    "15% overnight": (scaled(0.85, OPEN), []),
    "bad print": (scaled(1.02, NOON, NOON + 1), ["bad_tick"]),
    "wild print": (scaled(3.3, NOON, NOON + 1), ["price_spike"] * 2),
    "pence": (scaled(100, OPEN), ["unit_switch"]),
    "split": (SPLIT, ["bad_split"]),
    "declared split": (SPLIT.assign(split=4.0 * (CLEAN.index == OPEN)), []),
    # The first minutes look like a split. The day's volume shows that it is news.
    "crash": (with_volume(scaled(0.25, OPEN), 40, (SESSION == 12) & (SLOT > 0)), ["large_move"]),
    "frozen": (FROZEN, ["flat_run"]),
    "gap": (CLEAN.drop(range(NOON, NOON + 6)), ["missing_bars"]),
    "early stop": (CLEAN.drop(range(OPEN - 9, OPEN)), ["missing_bars"]),
    "lost day": (CLEAN[SESSION != 12], ["missing_days"]),
    "hourly at first": (CLEAN[(SESSION >= 8) | (SLOT % 12 == 0)], ["wrong_interval"]),
    "conflict": (pd.concat([CLEAN, CLEAN[NOON : NOON + 1].assign(volume=1.0)]), ["conflicting_duplicate"]),
}
PANEL = pd.concat([bars.assign(symbol=name) for name, (bars, _) in CASES.items()], ignore_index=True)


@pytest.fixture(scope="module")
def screened():
    return screen_bars(as_bars(PANEL, clock=XNYS).bars, calendar="XNYS", timeline=FIVE_MINUTES)


@pytest.mark.parametrize("name", CASES)
def test_each_fault_is_found_once_and_an_ordinary_day_is_none(screened, name):
    assert screened.findings.loc[screened.findings["symbol"] == name, "check"].tolist() == CASES[name][1]


def test_findings_give_counts_and_instants(screened):
    messages = screened.findings.groupby("symbol")["message"].first()
    assert messages["gap"].startswith("6 bars missing") and "resume on 2024-03-13 16:35 UTC" in messages["gap"]
    assert messages["early stop"].startswith("9 bars missing") and "for 30 bars" in messages["frozen"]


def test_errors_drop_their_own_bars_and_a_declared_split_is_applied(screened):
    by_symbol = dict(list(screened.bars.groupby("symbol")))
    lost = {name: len(CLEAN) - len(by_symbol[name]) for name in ("wild print", "conflict", "split", "hourly at first")}
    assert lost == {"wild print": 1, "conflict": 1, "split": 0, "hourly at first": 8 * 78}
    assert np.flatnonzero(by_symbol["split"]["after_drop"]).tolist() == [OPEN]
    np.testing.assert_allclose(by_symbol["declared split"]["adj_close"], CLEAN["close"])


def test_a_conflict_is_not_hidden_by_resampling():
    for timeline in (timeline_of("1h"), DAY):
        bars = at_interval(as_bars(CASES["conflict"][0], clock=XNYS), timeline, XNYS).bars
        assert screen_bars(bars, timeline=timeline).findings["check"].tolist() == ["conflicting_duplicate"]


def test_a_gap_in_all_symbols_is_one_finding_and_a_lunch_break_is_none():
    stamps = stamps_of("2024-03-04", "2024-03-22", "09:30", "16:00", "5min", "Asia/Hong_Kong")
    stamps = stamps[stamps.hour != 12].delete([300, 301])
    frame = pd.concat([stamped(stamps, name, seed) for seed, name in enumerate("ABC")])
    findings = check_bars(frame, calendar="XHKG")
    assert findings[["symbol", "check"]].to_numpy().tolist() == [["", "outage"]]
    assert findings["date"][0] == stamps[300] + pd.Timedelta("5min")


def test_each_day_of_intraday_bars_is_stored_as_a_small_delta(tmp_path):
    bars = as_bars(pd.concat([stamped(STAMPS, name, seed) for seed, name in enumerate("AB")]), clock=XNYS).bars
    earlier = None
    for day in bars["session"].unique()[-3:]:
        data = MarketData(bars[bars["session"] <= day].reset_index(drop=True), timeline=FIVE_MINUTES)
        stored = StoredMarket.save(tmp_path, data, earlier)
        loaded, earlier = StoredMarket.model_validate_json(stored.model_dump_json()).load(tmp_path), stored.references
        pd.testing.assert_frame_equal(loaded.bars, data.bars, check_exact=True)
        assert loaded.timeline == FIVE_MINUTES
    (whole,), deltas = tmp_path.glob("*.parquet"), list(tmp_path.glob("*.delta"))
    assert len(deltas) == 2 and max(one.stat().st_size for one in deltas) < whole.stat().st_size / 5


def test_real_bars_have_no_error_and_few_warnings(shared_data):
    with warnings.catch_warnings():
        warnings.simplefilter("ignore", DataWarning)
        coins = read_bars(shared_data / "intraday/crypto_1h")
        stocks = read_bars(shared_data / "intraday/polygon_5m", bar_timezone="UTC", calendar="XNYS")
    assert len(coins) == 456_700 and {"BTC_USDT", "PEPE_USDT"} < set(coins["symbol"])
    assert check_bars(coins)["check"].value_counts().to_dict() == {"large_move": 3, "outage": 1}
    assert check_bars(stocks, calendar="XNYS").empty
