import json
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pandas as pd
import pytest
from arch.data import nasdaq, sp500

from nextbar import InputError, check_bars, read_bars
from nextbar.data.checks import screen_bars
from nextbar.data.files import as_bars
from nextbar.data.prices import adjust
from nextbar.data.simulated import simulate_market

PRICES = ["open", "high", "low", "close"]
CLEAN = simulate_market(1, 200).bars.assign(adj_close=lambda bars: bars["close"], dividend=0.0, split=0.0)
ALL = [*PRICES, "adj_close"]
DATES = CLEAN["date"]


def scaled(rows, factor, columns=ALL, bars=CLEAN):
    bars = bars.copy()
    bars.loc[rows, columns] *= factor
    return bars


def having(rows, bars=CLEAN, **values):
    bars = bars.copy()
    for name, value in values.items():
        bars.loc[rows, name] = value
    return bars


def unsplit(ratio):
    return scaled(slice(99), 1 / ratio, ["volume"], scaled(slice(99), ratio))


def panel(**symbols):
    frames = [bars.assign(symbol=symbol) for symbol, bars in symbols.items()]
    return pd.concat(frames).sort_values(["symbol", "date"], ignore_index=True)


def seen(findings, symbol):
    rows = findings[findings["symbol"] == symbol]
    return [(row.severity, row.check, DATES.searchsorted(row.date)) for row in rows.itertuples()]


def errors(check, *rows):
    return [("error", check, row) for row in rows]


def warning(check, row):
    return [("warning", check, row)]


CASES = {
    "clean": (CLEAN, []),
    "no volume": (CLEAN.assign(volume=0.0), []),
    "listed late and delisted": (CLEAN[50:150], []),
    "one bar": (CLEAN[:1], []),
    "pence": (scaled(slice(100, None), 100), errors("unit_switch", 100)),
    "pence for a while": (scaled(slice(100, 104), 0.01), errors("unit_switch", 100, 105)),
    "pence for a month": (scaled(slice(100, 124), 0.01), errors("unit_switch", 100, 125)),
    "adjusted close at first": (scaled(slice(99), 0.9, ["close"]).drop(columns="adj_close"), errors("mixed_basis", 0)),
    "closes on both sides": (
        scaled(
            slice(0, None, 2), 0.95, ["high", "low", "open"], scaled(slice(1, None, 2), 1.05, ["high", "low", "open"])
        ),
        warning("outside_range", 0),
    ),
    "pence on the last bar": (scaled(199, 100), errors("unit_switch", 199)),
    "pence in one field": (scaled(100, 100, ["open"]), errors("impossible_bar", 100)),
    "declared split missed": (having(100, unsplit(1.5), split=1.5), errors("bad_split", 100)),
    "declared split applied": (having(100, split=2), []),
    "raw prices with an adjusted close": (having(100, scaled(slice(99), 4, PRICES), split=4), []),
    "undeclared split": (unsplit(2), errors("bad_split", 100)),
    "undeclared reverse split": (unsplit(1 / 5), errors("bad_split", 100)),
    "halved, with nothing else to go by": (unsplit(2)[["date", "close"]], warning("possible_split", 100)),
    "crash": (scaled(100, 30, ["volume"], scaled(slice(99), 4)), warning("large_move", 100)),
    "spike": (scaled(100, 2.3), errors("price_spike", 100, 101)),
    "zero closes": (having(slice(100, 102), close=0), errors("non_positive_price", 100)),
    "negative low": (having(100, low=-1), errors("non_positive_price", 100)),
    "infinite adjusted close": (having(100, adj_close=np.inf), errors("non_positive_price", 100)),
    "zero opens": (having([100, 120], open=0), warning("placeholder", 100)),
    "repeat": (pd.concat([CLEAN, CLEAN[100:101]]), warning("repeated_bar", 100)),
    "conflict": (pd.concat([CLEAN, scaled(100, 1.01)[100:101]]), errors("conflicting_duplicate", 100)),
    "weekly": (CLEAN[::5], errors("not_daily", 0)),
    "weekly at first": (pd.concat([CLEAN[:100:5], CLEAN[100:]]), errors("not_daily", 0)),
    "intraday": (CLEAN.assign(date=DATES[CLEAN.index // 8].to_numpy()), errors("not_daily", 0)),
    "just outside": (having(100, high=CLEAN["close"][100] * 0.999), warning("outside_range", 100)),
    "flat": (having(slice(100, 106), **CLEAN.loc[100, ALL]), warning("flat_run", 100)),
    "stale opens": (CLEAN[["date", "close"]].assign(open=CLEAN["close"].shift()), warning("stale_open", 10)),
    "a day missing": (CLEAN.drop([100, 150]), warning("missing_days", 101)),
    "dividend missed": (having(100, dividend=1), warning("unadjusted", 100)),
    "dividend applied": (having(100, scaled(slice(99), 0.99, ["adj_close"]), dividend=1), []),
    "dividend in raw prices": (
        having(100, scaled(slice(99), 1.5), dividend=CLEAN["close"][99] / 2).drop(columns="adj_close"),
        [],
    ),
    "split in raw prices": (having(100, unsplit(1.5), split=1.5).drop(columns="adj_close"), []),
    "dividend on the basis before a split": (having(100, scaled(slice(99), 0.99, ["adj_close"]), dividend=7), []),
    "dividend in adjusted closes": (having(100, dividend=CLEAN["close"][99] / 3).drop(columns="adj_close"), []),
    "dividend in doubt": (
        having(100, dividend=0.003 * CLEAN["close"][99]).drop(columns="adj_close"),
        warning("unknown_basis", 100),
    ),
}
EVERY_CASE = panel(**{name: bars for name, (bars, _) in CASES.items()})


@pytest.fixture(scope="module")
def screened():
    return screen_bars(EVERY_CASE, on_error="exclude")


@pytest.fixture(scope="module")
def dropped():
    return screen_bars(EVERY_CASE)


@pytest.mark.parametrize("case", CASES)
def test_each_fault_is_found_once_on_its_date(screened, case):
    assert seen(screened.findings, case) == CASES[case][1]


def test_exclusion_removes_exactly_the_symbols_with_errors(screened):
    faulty = {name for name, (_, found) in CASES.items() if found and found[0][0] == "error"}
    assert {exclusion.symbol for exclusion in screened.excluded} == faulty
    assert set(screened.bars["symbol"]) == set(CASES) - faulty
    assert not screened.bars["after_drop"].any()
    assert screened.refusal is None
    told = " ".join(screened.notes)
    for words in (
        "missing on 2 bars of zero opens",
        "Removed 1 repeated row",
        f"Excluded {len(faulty)} symbols",
        "look-ahead",
    ):
        assert words in told


@pytest.mark.parametrize(
    ("case", "gone", "restarts"),
    [
        ("pence", [], [100]),
        ("pence for a while", range(100, 105), [105]),
        ("pence for a month", [], [100, 125]),
        ("spike", [100], [101]),
        ("zero closes", range(100, 103), [103]),
        ("conflict", [100], [101]),
        ("weekly at first", range(100), []),
    ],
)
def test_dropping_removes_the_span_and_breaks_the_series(dropped, case, gone, restarts):
    bars = dropped.bars[dropped.bars["symbol"] == case]
    assert bars["date"].tolist() == DATES.drop(gone).tolist()
    assert bars["date"][bars["after_drop"]].tolist() == DATES[restarts].tolist()


def test_drops_are_told_by_symbol_or_all_at_once(dropped):
    (note,) = screen_bars(panel(A=CLEAN, B=CASES["zero closes"][0])).notes
    assert (
        note.startswith("B: 3 bars dropped and 197 kept. Its history restarts on 2000-05-25") and "close is 0" in note
    )
    (note,) = [note for note in dropped.notes if "symbols have errors" in note]
    errors = dropped.findings.query("severity == 'error' and symbol not in ['weekly', 'intraday']")["symbol"].unique()
    had, has = (bars["symbol"].isin(errors).sum() for bars in (EVERY_CASE, dropped.bars))
    assert note.startswith(f"{len(errors)} symbols") and f"lose {had - has} bars and keep {has:,}" in note


def test_what_survives_is_safe_for_log_returns(dropped):
    assert {exclusion.symbol for exclusion in dropped.excluded} == {"weekly", "intraday"}
    assert dropped.bars.index.equals(pd.RangeIndex(len(dropped.bars)))
    prices = adjust(dropped.bars)
    assert not (prices[PRICES].le(0) | np.isinf(prices[PRICES])).any(axis=None)
    jumped = np.log(prices["close"]).groupby(prices["series"]).diff().abs() > 0.2
    assert set(prices["symbol"][jumped]) == {"crash", "halved, with nothing else to go by"}


@pytest.mark.parametrize(
    ("bars", "on_error", "words"),
    [
        (panel(A=CLEAN, B=unsplit(2)), "stop", ["B, 2000-05-22", "--on-error drop", "on_error"]),
        (panel(B=unsplit(2)), "exclude", ["No symbol passed", "split", "--on-error drop"]),
        (panel(B=CLEAN[::5]), "drop", ["weekly", "--interval week"]),
        (panel(B=CLEAN.assign(close=0.0)), "drop", ["close is 0", "another source"]),
        (CLEAN[:0], "drop", ["no bars"]),
    ],
)
def test_a_refusal_names_cause_and_remedy(bars, on_error, words):
    result = screen_bars(bars, on_error=on_error)
    assert result.bars.empty
    assert all(word in result.refusal for word in words)


def test_warnings_do_not_stop_a_run_and_the_callers_bars_are_untouched():
    bars = having(100, open=0)
    result = screen_bars(bars, on_error="stop")
    assert (result.refusal, len(result.bars), bars["open"][100]) == (None, 200, 0)


def test_other_holidays_and_seven_day_markets_miss_nothing():
    coin = CLEAN.assign(date=pd.date_range("2000-01-03", periods=200))
    home, abroad = CLEAN.drop([20, 90]), CLEAN.drop([30, 31])
    bars = panel(A=home, B=home, C=home.drop(range(50, 60)), FAR=abroad, X=coin, Y=coin, Z=coin.drop(5))
    findings = check_bars(bars)
    assert findings[["symbol", "check"]].to_numpy().tolist() == [["C", "missing_days"], ["Z", "missing_days"]]
    assert "10 trading days" in findings["message"][0]


def test_a_calendar_tells_a_holiday_from_a_missing_day():
    bars = CLEAN[~DATES.isin(pd.to_datetime(["2000-01-17", "2000-07-04", "2000-03-08"]))]
    (finding,) = screen_bars(bars, calendar="XNYS").findings.itertuples()
    assert finding.date == pd.Timestamp("2000-03-09")
    assert "1 trading day," in finding.message


@pytest.mark.parametrize("setting", [{"calendar": "XNYZ"}, {"on_error": "ignore"}])
def test_an_unknown_setting_is_bad_input(setting):
    with pytest.raises(InputError, match="Unknown"):
        screen_bars(CLEAN, **setting)


def test_every_failed_case_is_reported_however_many():
    bars = simulate_market(1, 1000).bars
    assert len(check_bars(having(bars.index[::2], bars, close=-1.0)).query("severity == 'error'")) == 500


def test_threads_get_their_own_findings_without_noise(capfd):
    with ThreadPoolExecutor(3) as pool:
        findings = list(pool.map(lambda row: check_bars(having(row, close=-1.0)), [10, 20, 30]))
    assert [frame["date"].item() for frame in findings] == DATES[[10, 20, 30]].tolist()
    assert capfd.readouterr() == ("", "")


def test_importing_the_checks_leaves_great_expectations_unloaded():
    code = "import sys, nextbar.data.checks; sys.exit('great_expectations' in sys.modules)"
    assert subprocess.run([sys.executable, "-c", code], check=False).returncode == 0


@pytest.mark.parametrize("captured", [False, True])
def test_a_check_leaves_the_warnings_of_a_fresh_process_as_they_were(captured):
    code = f"""
import logging, sys, warnings, nextbar
from nextbar.data.simulated import simulate_market
logging.getLogger("py.warnings").addHandler(logging.StreamHandler(sys.stdout))
logging.captureWarnings({captured})
nextbar.check_bars(simulate_market(1, 100, seed=0).bars)
warnings.warn("first")
logging.captureWarnings({not captured})
warnings.warn("second")
"""
    done = subprocess.run([sys.executable, "-c", code], check=True, capture_output=True, text=True)
    first, second = (done.stdout, done.stderr) if captured else (done.stderr, done.stdout)
    assert (first.strip(), second.strip()) == ("<string>:7: UserWarning: first", "<string>:9: UserWarning: second")


def test_simulated_markets_and_the_demo_have_no_error():
    edges = ["none", "linear", "nonlinear", "overnight", "shifting", "uneven"]
    markets = [simulate_market(20, edge=edge, strength=0.2, seed=seed).bars for seed, edge in enumerate(edges)]
    bars = pd.concat(market.assign(symbol=market["symbol"] + edge) for market, edge in zip(markets, edges, strict=True))
    assert (check_bars(bars)["severity"] == "warning").all()
    findings = check_bars(panel(SP500=as_bars(sp500.load()).bars, NASDAQ=as_bars(nasdaq.load()).bars))
    assert findings[["symbol", "check"]].to_numpy().tolist() == [["SP500", "stale_open"]]


def test_real_faults_are_found_and_their_repaired_twins_pass(shared_data):
    folder = shared_data / "faults"
    findings = check_bars(panel(**{file.stem: read_bars(file) for file in folder.glob("*.csv")}))
    faults = set(json.loads((folder / "expected.json").read_text()))
    dividends = {name for name in faults if "div" in name}
    assert set(findings.query("severity == 'error'")["symbol"]) == faults - dividends
    assert set(findings.query("check == 'unadjusted'")["symbol"]) == dividends


def test_real_crashes_exclude_nobody(shared_data):
    result = screen_bars(bars := read_bars(shared_data / "us350.parquet"))
    assert len(result.bars) == len(bars) and not result.bars["after_drop"].any()
    moves = {f"{row.symbol} {row.date:%Y-%m-%d}" for row in result.findings.query("check == 'large_move'").itertuples()}
    assert {"AAPL 2000-09-29", "AIG 2008-09-15", "PCG 2019-01-14"} <= moves
