"""What a large market does differently must change no result."""

import mmap

import numpy as np
import pandas as pd
import pytest

import nextbar
from nextbar.data import spill
from nextbar.data.loaded import ALL_EXTRA
from nextbar.data.market import MarketData
from nextbar.data.opening import needed_for, open_market
from nextbar.data.simulated import simulate_market
from nextbar.data.sources import Frames, read_market
from nextbar.features.feature_set import FeatureSet
from nextbar.live.paper import LiveState
from nextbar.live.scoring import definition, open_gaps, score_forecasts
from nextbar.models import fold_data
from nextbar.output.storage import write_csv, write_long_csv
from nextbar.study.trading import BacktestSettings
from tests.stages import plan_of, ready_of, result_of

QUICK = {"folds": 2, "tune": False}


def uneven_market(days=1500):
    """With a late listing, a delisting, a halt and a long gap."""
    bars = simulate_market(8, days, seed=5).bars
    day, symbol = bars["date"].rank(method="dense"), pd.factorize(bars["symbol"])[0]
    absent = [day < days - 200, day > days - 100, day.between(days - 90, days - 80), day.between(300, days - 400)]
    return bars[~np.any([(symbol == number) & rows for number, rows in enumerate(absent)], axis=0)].reset_index(
        drop=True
    )


def is_on_disk(array):
    while isinstance(array, np.ndarray):
        array = array.base
    return isinstance(array, mmap.mmap)


@pytest.mark.filterwarnings("ignore::nextbar.DataWarning")
@pytest.mark.parametrize("settings", [{"models": "logistic,naive_bayes"}, {"preset": "selection"}])
def test_a_market_on_disk_gives_what_it_gives_in_memory(monkeypatch, settings):
    def everything():
        result = nextbar.evaluate(uneven_market(800), **settings, **QUICK)
        traded = result.backtest()
        frames = result.predictions, result.leaderboard, result.features, traded.equity, traded.trades
        return frames, result.verdict, is_on_disk(result._result.ready.dataset.matrix.values)

    expected, verdict, on_disk = everything()
    assert not on_disk
    monkeypatch.setattr(spill, "MANY_ROWS", 100)
    monkeypatch.setattr("nextbar.backtest.grid._MANY_SYMBOLS", 2)
    found, *rest = everything()
    assert rest == [verdict, True]
    for one, other in zip(found, expected, strict=True):
        pd.testing.assert_frame_equal(one, other, check_exact=True)


@pytest.mark.filterwarnings("ignore::nextbar.DataWarning")
@pytest.mark.parametrize("settings", [{"models": "logistic,naive_bayes"}, {"preset": "selection"}])
def test_threads_and_small_parts_give_what_one_pass_gives(monkeypatch, settings):
    def everything():
        result = nextbar.evaluate(simulate_market(12, 900, seed=5).bars, **settings, **QUICK)
        assert result.verdict.survivors_only
        return result.leaderboard, result.features_ic, result.backtest().equity, result.verdict.sentence

    *expected, sentence = everything()
    monkeypatch.setattr("nextbar.output.threads._ROWS_WORTH_THREADS", 0)
    monkeypatch.setattr("nextbar.features.ranking._ROWS_AT_ONCE", 500)
    monkeypatch.setattr("nextbar.features.ranking._WIDE", 2)
    monkeypatch.setattr("nextbar.data.prices._ROWS_AT_ONCE", 500)
    monkeypatch.setattr("nextbar.verdicts.cross_sections._CELLS_AT_ONCE", 500)
    monkeypatch.setattr("nextbar.backtest.grid._CELLS_AT_ONCE", 500)
    *found, other_sentence = everything()
    assert other_sentence == sentence
    for one, other in zip(found, expected, strict=True):
        pd.testing.assert_frame_equal(one, other, rtol=1e-9)


@pytest.mark.parametrize("lag_context", [False, True])
def test_each_recent_feature_equals_that_from_the_whole_history(lag_context):
    bars = uneven_market(3600)
    data = MarketData(bars[bars["symbol"] != bars["symbol"].unique()[3]].reset_index(drop=True))
    features = FeatureSet.of(plan_of(preset="selection").study.features, data.timeline, lag_context)
    since, whole = data.bars["date"].max() - pd.Timedelta(days=150), features.compute(data)
    used, recent = features.compute_recent(data, since)
    assert len(used.bars) < 0.4 * len(data.bars) and recent.names == whole.names
    is_recent = data.bars["date"].to_numpy()[whole.rows] >= since
    np.testing.assert_allclose(recent.values, whole.values[is_recent], atol=1e-6)


def market_with_recent_forecasts(**settings):
    """One symbol's opens were stale for years, which only its old bars show. `cap` is on first bars alone."""
    bars = uneven_market(2600)
    bars = bars[bars["symbol"] != bars["symbol"].unique()[3]].reset_index(drop=True)
    is_stale = (bars["symbol"] == bars["symbol"].iloc[-1]) & (bars.index < len(bars) - 450)
    last_close = bars.groupby("symbol")["close"].shift().fillna(bars["open"])
    bars["open"] = bars["open"].mask(is_stale, (last_close + bars["close"]) / 2)
    bars = bars.drop(columns=["high", "low"]).assign(cap=bars["close"].where(~bars["symbol"].duplicated()))
    plan = plan_of(**settings)
    data = open_market(plan.study, read=read_market(plan.study, ALL_EXTRA, frames=Frames(bars)))
    rows = data.bars.loc[data.members & (data.bars["date"] >= data.dates[-130]), ["date", "symbol"]]
    return plan.study, data, rows.assign(probability=np.random.default_rng(0).random(len(rows)), up_rate=0.5)


@pytest.mark.parametrize(
    "trading",
    [
        {"strategy": "rank", "neutral": "beta", "smoothing": 3},
        {"strategy": "rank", "neutral": "same_month"},
        {"sizing": "inverse_volatility", "capital": 1e6},
        {"weight_by": "cap"},
    ],
)
def test_a_large_markets_account_is_that_of_its_whole_history(monkeypatch, trading):
    study, data, forecasts = market_with_recent_forecasts()
    live = LiveState(None, BacktestSettings(**trading), forecasts, data, study.horizon, ())
    whole = live.account()
    monkeypatch.setattr(spill, "MANY_ROWS", 100)
    recent = live.account()
    is_cut = len(recent.market.grid.dates) < len(whole.market.grid.dates) / 4
    assert is_cut == ("weight_by" not in trading and trading.get("neutral") != "same_month")
    assert len(whole.book.trades()) > 100
    pd.testing.assert_frame_equal(recent.book.trades(), whole.book.trades(), rtol=1e-6, atol=1e-9)


@pytest.mark.parametrize(
    "settings", [{}, {"label": "beats_median", "universe": {"top": 5}}, {"label": "triple_barrier"}]
)
def test_a_large_markets_outcomes_are_those_of_its_whole_history(monkeypatch, settings):
    study, data, forecasts = market_with_recent_forecasts(**settings)
    entries = forecasts.assign(line=study.target, model_version=1, outcome=None, definition=definition(study))
    gaps = open_gaps(data, entries, None)
    whole = score_forecasts(entries, data, gaps).outcomes
    monkeypatch.setattr(spill, "MANY_ROWS", 100)
    assert len(whole) > 300
    pd.testing.assert_frame_equal(score_forecasts(entries, data, gaps).outcomes, whole)


def assert_recent_forecasts_need_only_recent_bars(bars, **settings):
    plan = plan_of(**settings)
    data = open_market(plan.study, read=read_market(plan.study, frames=Frames(bars)))
    forecaster = result_of(ready_of(data, models="logistic", **settings, **QUICK)).forecaster()
    since = data.bars["date"].max() - pd.Timedelta(days=20)
    assert len(needed_for(data, since, forecaster.lookback).bars) < 0.9 * len(data.bars)
    (whole, drift), (recent, recent_drift) = forecaster.forecast(data), forecaster.forecast(data, since)
    pd.testing.assert_frame_equal(recent, whole[whole["date"] >= since].reset_index(drop=True), rtol=0, atol=1e-7)
    assert [one.psi for one in recent_drift] == pytest.approx([one.psi for one in drift], abs=1e-3)


@pytest.mark.parametrize(
    "settings", [{}, {"preset": "selection"}, {"universe": {"top": 5}, "regimes": True}, {"interval": "week"}]
)
def test_recent_forecasts_equal_those_from_the_whole_history(settings):
    bars = uneven_market(3600)
    assert_recent_forecasts_need_only_recent_bars(bars[bars["symbol"] != bars["symbol"].unique()[3]], **settings)


def test_recent_forecasts_of_real_thin_stocks_equal_those_from_the_whole_history(shared_data):
    bars = pd.read_parquet(shared_data / "us300_mixed.parquet").astype({"symbol": "str"})
    assert_recent_forecasts_need_only_recent_bars(bars[bars["symbol"].isin(bars["symbol"].unique()[::12])])


def test_most_rows_raises_or_lowers_one_models_bound(monkeypatch):
    monkeypatch.setattr(fold_data, "MOST_ROWS", 1500)
    data = MarketData(simulate_market(6, 800).bars)
    bounds = {"logistic": 1000, "naive_bayes": 100_000}
    fits = result_of(ready_of(data, models=list(bounds), most_rows=bounds, **QUICK)).comparison.fits
    assert fits["logistic"][-1].shortcuts == ["fitted on a seeded sample of 1,000 rows"]
    assert fits["naive_bayes"][-1].pipeline[-1].class_count_.sum() > 2500
    assert not fits["naive_bayes"][-1].shortcuts


@pytest.mark.parametrize("symbols", [["AAPL", "=1+1", "-X", "中国"], ["A,B", 'say "so"', "@x", "plain"], []])
def test_a_long_table_is_written_as_a_short_one_is(tmp_path, symbols):
    values = np.random.default_rng(0).normal(size=len(symbols)) * 1e-7
    dates = pd.date_range("2020-01-01", periods=len(symbols), unit="ns")
    table = pd.DataFrame({"date": dates, "symbol": pd.array(symbols, "str"), "value": values})
    write_csv(short := tmp_path / "short.csv", table)
    write_long_csv(long := tmp_path / "long.csv", table)
    pd.testing.assert_frame_equal(*(pd.read_csv(file) for file in (long, short)), atol=0, rtol=1e-12)
    assert ('"' in long.read_text()) == ('"' in short.read_text())
    assert list(table["symbol"]) == symbols
