"""One symbol's trouble is its own, and the cache neither keeps a mended fault nor loses a delisted symbol."""

import time
from dataclasses import replace
from datetime import date

import numpy as np
import pandas as pd
import pytest

from nextbar.data.yahoo import client, download, history, load_yahoo
from nextbar.errors import InputError, NextbarError
from tests.data.test_yahoo import PRICES, market
from tests.fake_yahoo import FakeYahoo, chart_error

FAULTS = [(500, chart_error("Internal", "Oops")), (422, chart_error("Unprocessable Entity", "No")), (200, "<html>")]
EMPTY = {"meta": {"exchangeTimezoneName": None}, "indicators": {"quote": [{}]}}


@pytest.fixture
def yahoo(monkeypatch):
    return FakeYahoo(market("AAA", "BBB")).install(monkeypatch)


@pytest.fixture
def load(yahoo, tmp_path):
    return lambda *symbols, start=None, end=None: load_yahoo(symbols, start=start, end=end, cache=tmp_path)


@pytest.mark.parametrize("fault", FAULTS)
def test_one_symbols_fault_does_not_stop_the_others(yahoo, load, fault):
    yahoo.replies["AAA"] = fault
    loaded = load("AAA", "BBB")
    assert set(loaded.bars["symbol"]) == {"BBB"} and f"HTTP {fault[0]}" in loaded.excluded[0].reason
    with pytest.raises(NextbarError, match="Try again later") as raised:
        load("AAA")
    assert not isinstance(raised.value, InputError)


def test_many_faults_in_a_row_are_an_outage(yahoo, load, monkeypatch):
    monkeypatch.setattr(client, "MOST_FAULTS_IN_A_ROW", 2)
    yahoo.replies = dict.fromkeys("ABCDEFGH", FAULTS[0])
    with pytest.raises(NextbarError, match="not working"):
        load(*yahoo.replies)


def test_a_start_too_far_back_is_clamped_and_told(load):
    loaded = load("AAA", start=date(1900, 1, 1))
    assert len(loaded.bars) == 40 and "99 years" in loaded.notes[0]


@pytest.mark.parametrize("lateness", ["null", "absent"])
def test_a_late_close_is_fetched_again_during_the_next_session(yahoo, load, monkeypatch, lateness):
    whole = market("AAA", days=39)
    yahoo.bars = whole[:-1] if lateness == "absent" else whole.copy()
    if lateness == "null":
        yahoo.bars.loc[38, PRICES] = np.nan
    yahoo.session_end = pd.Timestamp("2000-02-25 16:00", tz=yahoo.timezone)
    monkeypatch.setattr(time, "time", (yahoo.session_end - pd.Timedelta(hours=8)).timestamp)
    assert len(load("AAA").bars) == 38
    yahoo.bars = whole
    pd.testing.assert_frame_equal(load("AAA").bars, whole)


@pytest.mark.parametrize(("ratio", "declared"), [(4, 0), (1.5, 1.5)])
@pytest.mark.parametrize("end", [None, date(2000, 2, 25)])
def test_a_split_that_yahoo_repairs_leaves_the_cache(yahoo, load, ratio, declared, end):
    yahoo.bars.loc[10, "split"] = declared
    right = yahoo.bars.copy()
    yahoo.bars.loc[:9, PRICES] *= ratio
    load("AAA", end=end)
    yahoo.bars = right
    pd.testing.assert_frame_equal(load("AAA", end=end).bars, right[:40])


def test_the_recorded_repair(shared_data, yahoo, load):
    for name in ("first", "second"):
        yahoo.bars = pd.read_csv(shared_data / "misread" / f"yahoo_repaired_{name}.csv", parse_dates=["date"])
        bars = load("ZQA").bars
    assert (len(bars), bars["close"][0]) == (60, 32.18)


@pytest.mark.parametrize("reply", ["unknown", "empty", "last quote", "fault"])
@pytest.mark.parametrize("days_later", [1, 30])
def test_a_symbol_that_yahoo_drops_keeps_its_history(yahoo, load, monkeypatch, tmp_path, reply, days_later):
    whole = load("AAA", "BBB").bars
    later = time.time() + days_later * 86_400
    monkeypatch.setattr(time, "time", lambda: later)
    yahoo.bars = whole[39:] if reply == "last quote" else whole[40:]
    if reply in ("empty", "fault"):
        yahoo.replies["AAA"] = FAULTS[0] if reply == "fault" else (200, {"chart": {"result": [EMPTY], "error": None}})
    loaded = load("AAA", "BBB")
    pd.testing.assert_frame_equal(loaded.bars, whole)
    assert not loaded.excluded and "AAA to 2000-02-25" in loaded.notes[0]
    assert (tmp_path / "bars-AAA.keep").exists() == (reply != "fault")
    yahoo.bars, yahoo.replies = whole, {}
    assert load("AAA", "BBB").notes == () and not list(tmp_path.glob("*.keep"))


def test_an_unknown_symbol_costs_one_request(yahoo, load):
    with pytest.raises(InputError, match="does not know"):
        load("NEVER1", "NEVER2", "NEVER3")
    assert yahoo.requests == 3


@pytest.mark.parametrize("result", [None, [], [EMPTY]])
def test_an_empty_reply_gets_the_spelling_hint(yahoo, load, result):
    yahoo.replies["BF.B"] = 200, {"chart": {"result": result, "error": None}}
    assert "Did you mean BF-B?" in load("AAA", "BF.B").excluded[0].reason


def test_a_cache_file_with_no_kind_is_fetched_again(yahoo, load, tmp_path):
    yahoo.kinds = {"AAA": "MUTUALFUND"}
    load("AAA")
    history.write_history(tmp_path, "AAA", replace(history.read_history(tmp_path, "AAA"), kind=""))
    assert load("AAA", end=date(2000, 2, 1)).kinds == {"AAA": "MUTUALFUND"}
    assert [one.kind for one in download.cached_instruments(["AAA", "BBB"], tmp_path).values()] == ["MUTUALFUND"]


@pytest.mark.parametrize("part", ["_session", "cache_get"])
def test_a_yfinance_whose_private_parts_have_moved_is_named(yahoo, load, monkeypatch, part):
    monkeypatch.delattr(client.YfData() if part == "_session" else client.YfData, part)
    with pytest.raises(NextbarError, match=r"In yfinance 1.*cannot find its session.*pip install"):
        load("AAA")
