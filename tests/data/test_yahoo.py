import json
import math
import threading
import time
from datetime import date

import numpy as np
import pandas as pd
import pytest
from yfinance.cache import get_tz_cache

from nextbar.data.loaded import VALUE_COLUMNS
from nextbar.data.simulated import simulate_market
from nextbar.data.yahoo import client, download, history, load_yahoo
from nextbar.data.yahoo.download import unknown_reason
from nextbar.errors import InputError, NextbarError
from tests.fake_yahoo import FakeYahoo, chart_error

PRICES = ["open", "high", "low", "close", "adj_close"]
FROM_THE_START = date(2000, 1, 1)


def market(*symbols, days=40):
    bars = simulate_market(len(symbols), days).bars
    bars = bars.assign(symbol=np.repeat(symbols, days), adj_close=bars["close"] * 0.9, dividend=0.0, split=0.0)
    return bars.sort_values(["symbol", "date"], ignore_index=True)[["date", "symbol", *VALUE_COLUMNS]]


@pytest.fixture
def yahoo(monkeypatch):
    return FakeYahoo(market("AAA")).install(monkeypatch)


@pytest.fixture
def load(yahoo, tmp_path):
    def run(*symbols, start=None, end=None, **options):
        yahoo.charts.clear()
        return load_yahoo(symbols, start=start, end=end, cache=tmp_path / "cache", **options)

    return run


def test_every_recorded_reply_reads_to_its_expected_values(shared_data, yahoo, load):
    folder = shared_data / "yahoo"
    cases = json.loads((folder / "expected.json").read_text())
    assert len(cases) == len(list(folder.glob("*.json"))) - 1
    for number, (name, expected) in enumerate(cases.items()):
        symbol = f"N{number}{expected.get('symbol', '')}"
        yahoo.replies[symbol] = expected.get("http_status", 200), (folder / name).read_text()
        if "error" in expected:
            assert "no bars" in load(symbol, "AAA").excluded[0].reason
            continue
        loaded = load(symbol)
        bars = loaded.bars
        assert len(bars) == expected["rows"] - expected["null_rows"], name
        assert [f"{day:%Y-%m-%d}" for day in bars["date"].iloc[[0, -1]]] == [
            expected["first_date"],
            expected["last_date"],
        ]
        assert bars["close"].iloc[[0, -1]].tolist() == [expected["first_close"], expected["last_close"]]
        assert (bars["dividend"] > 0).sum() == expected["events"].get("dividends", 0)
        assert (bars["split"] > 0).sum() == expected["events"].get("splits", 0)
        assert loaded.timezones == {symbol: expected["tz"]}
        assert len(loaded.notes) == expected["null_rows"]


@pytest.mark.parametrize("timezone", ["America/New_York", "Australia/Sydney"])
def test_bars_come_back_as_served_on_their_exchange_dates(yahoo, load, tmp_path, timezone):
    symbols = ["^GSPC", "EURUSD=X", "0700.HK", "BRK-B", "NA", "M&M.NS", "CON"]
    yahoo.bars, yahoo.timezone, seen = market(*symbols), timezone, []
    yahoo.bars.loc[7, ["dividend", "split"]] = 0.5, 2
    loaded = load(*symbols, " brk-b ", progress=lambda *counts: seen.append(counts))
    pd.testing.assert_frame_equal(loaded.bars, yahoo.bars)
    assert loaded.timezones == dict.fromkeys(symbols, timezone)
    assert seen == [(done, 7) for done in range(1, 8)]
    assert (tmp_path / "cache" / "bars-%5EGSPC.parquet").exists()


def test_both_ends_are_inclusive_and_a_covered_range_needs_no_request(yahoo, load):
    for charts in ([("AAA", date(2000, 1, 5))], []):
        bars = load("AAA", start=date(2000, 1, 5), end=date(2000, 1, 7)).bars
        assert bars["date"].dt.day.tolist() == [5, 6, 7]
        assert yahoo.charts == charts
    assert len(load("AAA", end=date(2000, 1, 7)).bars) == 5


def test_bad_symbols_are_excluded_and_the_others_go_on(yahoo, load):
    late = market("LATE").assign(date=lambda bars: bars["date"] + pd.Timedelta(days=364))
    yahoo.bars = pd.concat([market("AAA", "ODD"), late])
    yahoo.replies["ODD"] = 200, {"chart": {"result": [{"meta": {"exchangeTimezoneName": "UTC"}, "timestamp": [1]}]}}
    loaded = load("AAA", "BRK.B", "LATE", "ODD", "../v7/quote?x", end=date(2000, 6, 1))
    reasons = {exclusion.symbol: exclusion.reason for exclusion in loaded.excluded}
    assert set(loaded.bars["symbol"]) == {"AAA"}
    assert "BRK-B" in reasons["BRK.B"]
    assert "2001-01-01" in reasons["LATE"]
    assert "cannot read" in reasons["ODD"]
    assert "does not know" in reasons["../V7/QUOTE?X"]
    assert {symbol for symbol, _ in yahoo.charts} <= {"AAA", "BRK.B", "LATE", "ODD"}


@pytest.mark.parametrize(
    ("given", "hint"),
    [
        ("BRK/B", "BRK-B"),
        ("SPX", "^GSPC"),
        ("EURUSD", "EURUSD=X"),
        ("BTCUSD", "BTC-USD"),
        ("700.HK", "0700.HK"),
        ("AAPL.US", "mean AAPL?"),
        ("AAPL,MSFT", "by itself"),
        ("NOPE", "misspelt"),
    ],
)
def test_known_traps_get_a_hint(given, hint):
    assert hint in unknown_reason(given)


@pytest.mark.parametrize(
    ("symbols", "dates", "message"),
    [
        (["NOPE", "NADA"], {}, "NADA: Yahoo does not know.*NOPE"),
        (["AAA"], {"start": date(2010, 1, 1)}, "no bars for it from 2010-01-01"),
        (["AAA"], {"start": date(2010, 1, 1), "end": date(2009, 1, 1)}, "after the end"),
        ([" "], {}, "0 were given"),
        ([f"S{number}" for number in range(50_001)], {}, "50,001 were given"),
    ],
)
def test_nothing_to_load_is_bad_input(load, symbols, dates, message):
    with pytest.raises(InputError, match=message):
        load(*symbols, **dates)


def test_null_rows_are_told_even_from_the_cache(yahoo, load):
    yahoo.bars.loc[2, [*PRICES, "volume"]] = np.nan
    for _ in range(2):
        loaded = load("AAA", end=date(2000, 2, 1))
        assert "AAA 2000-01-05" in loaded.notes[0]
        assert loaded.bars["close"].notna().all()


def test_an_unfinished_bar_waits_for_the_close(yahoo, load, monkeypatch, tmp_path):
    def at(clock):
        monkeypatch.setattr(time, "time", pd.Timestamp(f"2000-02-25 {clock}", tz=yahoo.timezone).timestamp)
        return load("AAA")

    for clock, requests in (("12:00", 1), ("16:05", 0)):
        loaded = at(clock)
        assert (len(loaded.bars), len(yahoo.charts)) == (39, requests)
        assert "not yet finished (1): AAA 2000-02-25" in loaded.notes[0]
        assert len(history.read_history(tmp_path / "cache", "AAA").bars) == 39
    for clock, requests in (("16:30", 1), ("20:00", 0)):
        loaded = at(clock)
        assert (len(loaded.bars), len(yahoo.charts), loaded.notes) == (40, requests, ())


@pytest.mark.parametrize(
    ("timezone", "stated_close", "last_trade", "too_early", "finished"),
    [
        ("Asia/Seoul", "15:00", "15:00", "15:49", "15:51"),
        ("America/Sao_Paulo", "17:00", "17:00", "18:19", "18:21"),
        ("Europe/Istanbul", "17:30", "18:05", "18:24", "18:26"),
    ],
)
def test_a_market_that_trades_past_its_stated_close_is_waited_for(
    yahoo, load, monkeypatch, timezone, stated_close, last_trade, too_early, finished
):
    def at(clock):
        return pd.Timestamp(f"2000-02-25 {clock}", tz=timezone)

    yahoo.timezone, yahoo.session_end, yahoo.last_trade = timezone, at(stated_close), at(last_trade)
    monkeypatch.setattr(time, "time", at(too_early).timestamp)
    early = load("AAA")
    assert len(early.bars) == 39 and "not yet finished (1): AAA 2000-02-25" in early.notes[0]

    yahoo.bars.loc[39, "close"] = closing_price = yahoo.bars.loc[39, "close"] + 1
    monkeypatch.setattr(time, "time", at(finished).timestamp)
    assert load("AAA").bars["close"].iloc[39] == closing_price


@pytest.mark.parametrize("now", ["2000-02-24 20:00", "2000-02-25 20:00", "2000-02-27 12:00"])
def test_a_row_dated_after_the_stated_session_is_left_out(yahoo, load, monkeypatch, now):
    yahoo.session_end = pd.Timestamp("2000-02-23 16:00", tz=yahoo.timezone)
    monkeypatch.setattr(time, "time", pd.Timestamp(now, tz=yahoo.timezone).timestamp)
    loaded = load("AAA")
    assert loaded.bars["date"].max() == pd.Timestamp("2000-02-23") and "AAA 2000-02-24" in loaded.notes[0]


def test_a_rerun_fetches_only_the_tail(yahoo, load):
    whole = yahoo.bars
    yahoo.bars = whole[:30].assign(volume=lambda bars: bars["volume"].mask(bars.index == 29, 1))
    load("AAA")
    yahoo.bars = whole
    pd.testing.assert_frame_equal(load("AAA").bars, whole)
    assert yahoo.charts == [("AAA", whole["date"][25].date())]


@pytest.mark.parametrize("change", ["rebased", "split", "dividend", "removed", "old cache", "other format", "damaged"])
def test_any_doubt_refetches_the_whole_history(yahoo, load, monkeypatch, tmp_path, change):
    whole = yahoo.bars
    yahoo.bars = whole[:30].copy()
    load("AAA")
    whole.loc[0, PRICES] *= 2  # Outside the overlap: only a whole fetch can see it.
    if change == "rebased":
        whole["adj_close"] *= 0.999
    elif change in ("split", "dividend"):
        whole.loc[35, change] = 2
    elif change == "removed":
        whole = whole.drop(28).reset_index(drop=True)
    elif change == "old cache":
        later = time.time() + 8 * 86_400
        monkeypatch.setattr(time, "time", lambda: later)
    elif change == "other format":
        monkeypatch.setattr(history, "FORMAT", 2)
    else:
        file = tmp_path / "cache" / "bars-AAA.parquet"
        file.write_bytes(file.read_bytes()[:100] + b"wrong" + file.read_bytes()[105:])
    yahoo.bars = whole
    pd.testing.assert_frame_equal(load("AAA").bars, whole)
    assert yahoo.charts[-1] == ("AAA", FROM_THE_START)


def test_a_cached_symbol_needs_no_request_for_its_time_zone(yahoo, load):
    load("AAA")
    get_tz_cache().store("AAA", None)
    asked = []
    yahoo.before_reply = asked.append
    load("AAA")
    assert asked == ["AAA"]


def test_a_cache_that_cannot_be_written_is_named(load, tmp_path):
    (tmp_path / "cache").touch()
    with pytest.raises(NextbarError, match=r"Cannot write to .*cache"):
        load("AAA")


@pytest.mark.parametrize("fault", [(429, "Too Many"), (500, chart_error("Internal", "Oops")), (200, "<html>")])
def test_a_passing_fault_is_retried(yahoo, load, fault):
    faults = [fault] * 5 if fault[0] != 200 else [fault] * 3
    yahoo.before_reply = lambda _: faults.pop() if faults else None
    assert len(load("AAA").bars) == 40
    assert not faults


@pytest.mark.parametrize(
    ("state", "message"),
    [
        ({"offline": True}, "Cannot reach Yahoo"),
        ({"down": True}, "not working.*503"),
        ({"before_reply": lambda _: (500, chart_error("Internal", "Oops"))}, "not working.*500"),
        ({"rate_limited": math.inf}, "rate-limiting"),
    ],
)
def test_an_outage_is_not_bad_input_and_is_not_retried_for_every_symbol(yahoo, load, state, message):
    vars(yahoo).update(state)
    with pytest.raises(NextbarError, match=message) as raised:
        load(*(f"S{number}" for number in range(500)))
    assert raised.value.exit_code == 1
    assert yahoo.requests < (10 if yahoo.offline else 100)


def test_what_was_fetched_before_a_rate_limit_is_kept(yahoo, load):
    yahoo.bars = market("AAA", "BBB", "CCC")
    yahoo.before_reply = lambda symbol: (429, "") if symbol != "AAA" else None
    with pytest.raises(NextbarError, match="1 of 3 symbols are done"):
        load("AAA", "BBB", "CCC", end=date(2000, 2, 1))
    yahoo.before_reply = None
    assert load("AAA", "BBB", "CCC", end=date(2000, 2, 1)).bars["symbol"].nunique() == 3
    assert sorted(symbol for symbol, _ in yahoo.charts) == ["BBB", "CCC"]


def test_one_threads_rate_limit_holds_back_the_others(yahoo, monkeypatch):
    monkeypatch.setattr(client, "RATE_LIMIT_WAITS", (600,))
    shared, yahoo.rate_limited, stopped = client.Client({}), 3, []

    def fetch():
        with pytest.raises(NextbarError, match="stopped") as raised:
            shared.fetch("AAA", FROM_THE_START)
        stopped.append(raised)

    first, second = threading.Thread(target=fetch), threading.Thread(target=fetch)
    first.start()
    while first.is_alive() and not shared._resume_at:
        time.sleep(0.005)
    asked = yahoo.requests
    second.start()
    second.join(0.2)
    shared.stopped.set()
    first.join(), second.join()
    assert (yahoo.requests, len(stopped)) == (asked, 2)


def test_concurrency_is_bounded(yahoo, load):
    symbols, threads = [f"S{number}" for number in range(16)], set()
    yahoo.bars = market(*symbols, days=5)
    yahoo.before_reply = lambda _: threads.add(threading.get_ident())
    assert len(load(*symbols).bars) == 80
    assert 1 < len(threads) <= download.THREADS
