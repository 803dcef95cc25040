"""Bars within the day, from a frame, a file or Yahoo, through `evaluate`, its backtest, its model and `simulate`."""

import numpy as np
import pandas as pd
import pytest

import nextbar
from nextbar.data.opening import open_market
from nextbar.data.simulated_sessions import simulate_sessions
from nextbar.study.settings import Study
from tests.fake_yahoo import FakeYahoo
from tests.intraday_bars import NEW_YORK, RULES, stamped, stamps_of

pytestmark = pytest.mark.filterwarnings("ignore::nextbar.DataWarning")
QUICK = {"models": "logistic", "tune": False, "folds": 2}


def as_a_vendor_stamps(bars, minutes):
    starts = (bars["date"] - pd.Timedelta(minutes=minutes)).dt.tz_localize("UTC").dt.tz_convert(NEW_YORK)
    return bars.drop(columns=["session", "session_close"]).assign(date=starts)


@pytest.fixture(scope="module")
def bars():
    return as_a_vendor_stamps(simulate_sessions(5, 120, 30, strength=0.25).bars, 30)


@pytest.fixture(scope="module")
def result(bars):
    return nextbar.evaluate(bars, interval="30m", overnight=False, **QUICK)


def test_a_planted_edge_is_found_and_dates_are_closing_instants(bars, result):
    assert result.verdict.skill
    assert set(result.predictions["date"]) <= set(bars["date"] + pd.Timedelta(minutes=30))
    assert str(result.predictions["date"].dt.tz) == "UTC"


def test_a_backtest_with_flat_nights_holds_nothing_at_a_close_and_annualises_by_its_bars(result):
    traded = result.backtest(strategy="long_short", cost_bps=0)
    held = traded.positions[traded.positions["weight"] != 0]
    assert len(held) and "16:00" not in set(held["date"].dt.tz_convert(NEW_YORK).dt.strftime("%H:%M"))
    returns = traded.equity["equity"].pct_change().dropna()
    assert traded.sharpe == pytest.approx(returns.mean() / returns.std() * np.sqrt(13 * 261), rel=0.02)


def test_the_model_reads_a_vendors_stamps_and_gives_instants(bars, result):
    last = result.forecaster().predict(bars).iloc[-1]
    assert last["date"] == bars["date"].max() + pd.Timedelta(minutes=30) and 0 < last["probability"] < 1


def test_a_daily_table_of_the_sessions_return_gives_its_own_bars_nothing():
    made = simulate_sessions(5, 150, 30).bars
    by_session = made.groupby(["symbol", "session"]).agg(open=("open", "first"), close=("close", "last"))
    table = np.log(by_session["close"] / by_session["open"]).rename("move").rename_axis(["symbol", "date"])
    result = nextbar.evaluate(
        as_a_vendor_stamps(made, 30),
        interval="30m",
        tables={"days": {"file": table.reset_index(), "lag": 0}},
        features=["column:move"],
        **QUICK,
    )
    seen = result.features.assign(time=lambda rows: rows["date"].dt.tz_convert(NEW_YORK))
    mornings = seen[seen["time"].dt.hour < 16]
    keys = pd.MultiIndex.from_arrays([mornings["symbol"], mornings["time"].dt.tz_localize(None).dt.normalize()])
    np.testing.assert_allclose(mornings.iloc[:, 3], table.groupby("symbol").shift()[keys], rtol=1e-5)
    assert not result.verdict.skill


def test_a_study_of_days_reads_intraday_files(tmp_path):
    rows = stamped(stamps_of("2024-03-04", "2024-03-15", "04:00", "20:00", "30min"))
    rows.to_csv(tmp_path / "a.csv.gz", index=False)
    days = open_market(Study(files=str(tmp_path / "a.csv.gz"), calendar="XNYS")).bars
    regular = rows.set_index(rows["date"].dt.tz_localize(None)).between_time("09:30", "15:30")
    expected = regular.resample("D").agg(RULES).dropna()
    np.testing.assert_allclose(days[list(RULES)], expected, rtol=1e-12)
    assert days["date"].tolist() == expected.index.tolist()


def test_yahoos_bars_are_resampled_to_the_studys_interval(monkeypatch):
    today = pd.Timestamp.now().normalize()
    stamps = stamps_of(today - pd.Timedelta(days=20), today - pd.Timedelta(days=3), "09:30", "16:00", "15min")
    yahoo = FakeYahoo().install(monkeypatch)
    yahoo.intraday["15m"] = rows = stamped(stamps, "AAA").assign(dividend=0.0, split=0.0)
    days = rows.groupby(rows["date"].dt.tz_localize(None).dt.normalize())
    yahoo.bars = days.agg({"symbol": "last", "close": "last", "split": "max"}).reset_index()
    bars = open_market(Study(symbols="AAA", interval="30m")).bars
    ends = rows.set_index(rows["date"].dt.tz_convert(None) + pd.Timedelta(minutes=15))["close"]
    assert bars.groupby("session").size().max() == 13
    np.testing.assert_allclose(bars["close"], ends[bars["date"]])


def test_simulate_fills_each_hours_weight_on_the_next_bar():
    rows = stamped(stamps_of("2024-03-04", "2024-03-15", "09:00", "16:00", "1h"))[["date", "symbol", "close"]]
    closes = pd.DatetimeIndex(rows["date"] + pd.Timedelta(hours=1))
    weights = pd.DataFrame({"A": np.random.default_rng(0).uniform(-1, 1, len(rows))}, closes)
    traded = nextbar.simulate(rows, weights)
    expected = (weights["A"].shift(2).to_numpy() * rows["close"].pct_change()).fillna(0)
    np.testing.assert_allclose(traded.returns, expected, atol=1e-12)
    assert traded.equity.index.equals(closes.tz_convert("UTC"))
    with pytest.raises(nextbar.InputError, match="instants with a time zone"):
        nextbar.simulate(rows, weights.tz_localize(None))
