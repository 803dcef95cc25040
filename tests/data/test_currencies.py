"""Each symbol keeps its currency, and returns and value traded are converted at the rates known at the time."""

import json

import numpy as np
import pandas as pd
import pytest

import nextbar
from nextbar import InputError
from nextbar.data.opening import open_market
from nextbar.data.prices import value_traded
from nextbar.data.simulated import simulate_market
from nextbar.data.sources import Frames, read_market
from nextbar.data.stored import StoredMarket
from nextbar.data.yahoo.history import read_history, write_history
from nextbar.models.forecaster import Forecaster
from nextbar.study.file import read_study, write_study
from nextbar.study.parsing import validated
from nextbar.study.settings import Study
from nextbar.train.retrain import as_read_today
from tests.backtest.cases import bars_of, weights_of
from tests.fake_yahoo import FakeYahoo
from tests.stages import plan_of

PRICES = ["open", "high", "low", "close"]
UNITS = {"A": "USD", "B.L": "GBp", "C.T": "JPY"}
DOLLARS = simulate_market(3, 400, seed=2).bars.assign(symbol=np.repeat(list(UNITS), 400))
DAYS = pd.DatetimeIndex(DOLLARS["date"].unique())
WALKS = np.exp(np.random.default_rng(0).normal(0, 0.006, (2, 400)).cumsum(axis=1))
RATES = pd.DataFrame({"date": DAYS, "GBPUSD": 1.25 * WALKS[0], "USDJPY": 150 * WALKS[1]})
QUICK = {"models": "logistic", "tune": False, "folds": 2}
pytestmark = pytest.mark.filterwarnings("ignore::nextbar.DataWarning")


def as_quoted():
    """`DOLLARS` in each symbol's own unit. An open is at the rate of the day before."""
    worth = pd.DataFrame({"A": 1.0, "B.L": RATES["GBPUSD"] / 100, "C.T": 1 / RATES["USDJPY"]})
    at_close, at_open = (rates.to_numpy().T.ravel() for rates in (worth, worth.shift().bfill()))
    bars = DOLLARS[["date", "symbol", "volume"]].assign(open=DOLLARS["open"] / at_open)
    return bars.assign(close=DOLLARS["close"] / at_close, currency=bars["symbol"].map(UNITS))


QUOTED = as_quoted()


def opened(bars=QUOTED, rates=RATES, as_of=None, **settings):
    study = Study(**({"currency": "USD", "rates": None if rates is None else "frame"} | settings))
    return open_market(study, as_of, read=read_market(study, frames=Frames(bars, rates=rates)))


def assert_in_dollars(data):
    np.testing.assert_allclose(data.prices[["open", "close"]], DOLLARS[["open", "close"]])


@pytest.mark.parametrize(
    "rates",
    [
        RATES,
        RATES.rename(columns={"GBPUSD": "gbp/usd", "USDJPY": "JPY=X"}).set_index("date"),
        RATES.assign(USDGBP=1 / RATES["GBPUSD"]).drop(columns="GBPUSD"),
        RATES.melt("date", var_name="symbol", value_name="rate"),
        RATES[["date"]].assign(EURUSD=1.1, EURGBP=1.1 / RATES["GBPUSD"], EURJPY=1.1 * RATES["USDJPY"]),
    ],
    ids=["wide", "other spellings", "inverse", "long", "through the euro"],
)
def test_every_form_of_rates_gives_the_prices_in_dollars(rates):
    data = opened(rates=rates)
    assert_in_dollars(data)
    assert not data.remarks.notes and "converted to USD" in " ".join(data.inputs)


def test_a_setting_gives_or_overrules_a_currency():
    assert_in_dollars(opened(QUOTED.drop(columns="currency"), currencies={"*.l": "GBX", "C.T": "jpy", "*": "USD"}))
    assert_in_dollars(opened(QUOTED.replace({"currency": {"GBp": "GBP"}}), currencies={"B.L": "GBp", "*": "EUR"}))
    notes = opened(QUOTED.drop(columns="currency"), currencies={"*.L": "GBp", "Z": "EUR"}).remarks.notes
    assert "names Z, which the bars lack" in notes[0] and "for A, C.T, so USD is assumed" in notes[1]


@pytest.mark.parametrize(("unit", "account"), [("GBp", "GBP"), ("ZAc", "ZAR"), ("ILA", "ILS")])
def test_a_minor_unit_needs_no_rate(unit, account):
    data = opened(DOLLARS.assign(currency=unit), None, currency=account).prices
    np.testing.assert_allclose(data["close"], DOLLARS["close"] / 100)


def test_a_still_price_in_a_currency_that_halves_loses_half():
    bars = bars_of("A", [3000] * 4, [3000] * 4, currency="JPY")
    rates = pd.DataFrame({"date": bars["date"], "USDJPY": [100, 100, 160, 200]})
    converted = nextbar.simulate(bars, weights_of(A=[1]), currency="USD", rates=rates)
    assert converted.equity.tolist() == pytest.approx([1, 1, 100 / 160, 0.5])
    assert any("JPY jumps by over 25% on 2024-01-03" in note for note in converted.notes)
    assert nextbar.simulate(bars, weights_of(A=[1])).equity.tolist() == [1] * 4


def test_labels_and_backtests_are_in_dollars_and_features_as_quoted():
    settings = {"features": ["returns"], "label": "beats_median", **QUICK}
    converted = nextbar.evaluate(QUOTED, currency="USD", rates=RATES, **settings)
    dollars, unconverted = nextbar.evaluate(DOLLARS, **settings), nextbar.evaluate(QUOTED, **settings)
    pd.testing.assert_series_equal(converted.features["label"], dollars.features["label"])
    assert not converted.features["label"].equals(unconverted.features["label"])
    pd.testing.assert_frame_equal(converted.features.drop(columns="label"), unconverted.features.drop(columns="label"))
    held = [one.backtest(strategy="rank") for one in (converted, dollars, unconverted)]
    np.testing.assert_allclose(held[0].equity["holding_equity"], held[1].equity["holding_equity"])
    assert ["leave out the exchange rates" in " ".join(one.notes) for one in held] == [False, False, True]


def test_nothing_that_a_forecast_reads_depends_on_that_days_rate():
    later = RATES.assign(USDJPY=RATES["USDJPY"].mask(RATES["date"] >= DAYS[300], 130))
    features = plan_of(features=["returns", "liquidity"], lag_context=False).features
    first, second = (opened(rates=rates, universe={"top": 2}) for rates in (RATES, later))
    values = [features.compute(one.as_of(DAYS[300])).values for one in (first, second)]
    np.testing.assert_array_equal(*values)
    assert not np.array_equal(*(features.compute(one).values for one in (first, second)), equal_nan=True)


def test_value_traded_and_the_universe_are_in_dollars():
    data = opened(universe={"top": 1, "min_price": 1})
    np.testing.assert_allclose(value_traded(data.bars), DOLLARS["close"] * DOLLARS["volume"], rtol=0.03)
    assert (data.members == opened(DOLLARS, universe={"top": 1}).members).mean() > 0.95


@pytest.mark.parametrize("interval", ["week", "month"])
def test_longer_bars_open_at_the_rate_before_their_period(interval):
    ours, theirs = opened(interval=interval).prices, opened(DOLLARS, interval=interval).prices
    np.testing.assert_allclose(ours[["open", "close"]], theirs[["open", "close"]])


def test_rates_that_begin_late_or_stop_early_are_told():
    data = opened(rates=RATES[50:380])
    assert data.bars.groupby("symbol")["date"].min().tolist() == [DAYS[0], DAYS[50], DAYS[50]]
    notes = " ".join(data.remarks.notes)
    assert "Left out 50 bars in GBP before its first rate" in notes and "JPY is over 7 days old on 15 bars" in notes


@pytest.mark.parametrize(
    ("given", "message"),
    [
        (
            {"rates": RATES.drop(columns="USDJPY")},
            r"no rate from JPY to USD, which C.T needs.* are of GBP/USD",
        ),
        ({"rates": RATES.rename(columns={"GBPUSD": "GBP", "USDJPY": "JPY"})}, "direction of its rates is unknown"),
        ({"rates": RATES.assign(GBPUSD=0.0)}, "not a positive number for GBP/USD on 2000-01-03"),
        ({"rates": RATES.assign(date=DAYS + pd.Timedelta(days=900))}, "after the last bar of B.L"),
        ({"bars": QUOTED.assign(currency=np.resize(["USD", "EUR"], 1200))}, "more than one currency for A"),
    ],
)
def test_unusable_rates_are_refused(given, message):
    with pytest.raises(InputError, match=message):
        opened(**given)


def test_settings_are_checked_and_saved(tmp_path):
    for settings, message in (({"currency": "dollars"}, "currency's code"), ({"rates": "yahoo"}, "give `currency`")):
        with pytest.raises(InputError, match=message):
            validated(Study, settings)
    for rates in ("Yahoo", str(tmp_path / "rates.csv")):
        study = Study(currency="usd", currencies={"*.L": "GBp"}, rates=rates, adjusted_for="nothing")
        write_study(tmp_path / "study.yaml", study)
        assert read_study(tmp_path / "study.yaml") == study
    # A model that was trained without a currency keeps reading its bars so.
    assert as_read_today(Study(), study) == Study(adjusted_for="nothing")


def test_stored_data_and_a_saved_model_keep_currencies_and_rates(tmp_path):
    study = Study(currency="USD", rates="frame")
    read = read_market(study, frames=Frames(QUOTED, rates=RATES))
    of_a_day = StoredMarket.of(study, StoredMarket.save(tmp_path, read).references).load(tmp_path)
    assert_in_dollars(open_market(study, read=of_a_day))
    screened = StoredMarket.model_validate_json(StoredMarket.save(tmp_path, opened()).model_dump_json()).load(tmp_path)
    assert_in_dollars(screened)
    assert (screened.currencies.account, screened.currencies.quoted) == ("USD", UNITS)

    early = QUOTED[QUOTED["date"] < DAYS[370]]
    trained = nextbar.evaluate(
        early, currency="USD", rates=RATES[:370], features=["value_traded"], **QUICK
    ).forecaster()
    trained.save(tmp_path / "model")
    model, bare = Forecaster.load(tmp_path / "model"), QUOTED.drop(columns="currency")
    pd.testing.assert_frame_equal(model.predict(bare[bare["date"] < DAYS[370]]), trained.predict(early))
    with pytest.warns(nextbar.DataWarning, match="over 7 days old"):
        stale = model.predict(bare)
    assert not model.predict(bare, rates=RATES).equals(stale)


def test_a_file_keeps_its_currency_column(tmp_path):
    QUOTED.rename(columns={"currency": "Currency"}).to_csv(tmp_path / "bars.csv", index=False)
    assert_in_dollars(opened(nextbar.read_bars(tmp_path / "bars.csv")))


@pytest.fixture
def yahoo(monkeypatch):
    pairs = RATES.rename(columns={"GBPUSD": "GBPUSD=X", "USDJPY": "JPY=X"}).melt("date", None, "symbol", "close")
    stocks = QUOTED.assign(high=QUOTED[["open", "close"]].max(axis=1), low=QUOTED[["open", "close"]].min(axis=1))
    bars = pd.concat([stocks, pairs.assign(**dict.fromkeys(PRICES, pairs["close"]), volume=0)], ignore_index=True)
    fake = FakeYahoo(bars, kinds=dict.fromkeys(pairs["symbol"], "CURRENCY")).install(monkeypatch)
    fake.currencies = dict(UNITS)
    return fake


def test_yahoo_gives_the_currencies_and_the_rates_and_its_cache_keeps_them(yahoo, tmp_path):
    study = Study(symbols=tuple(UNITS), currency="USD", end=DAYS[-1])
    assert_in_dollars(open_market(study, read=read_market(study, cache=tmp_path)))
    yahoo.offline = True
    assert_in_dollars(open_market(study, read=read_market(study, cache=tmp_path)))

    older = read_history(tmp_path / "yahoo", "B.L")
    write_history(tmp_path / "yahoo", "B.L", type(older)(**vars(older) | {"currency": None}))
    yahoo.offline = False
    assert read_market(study, cache=tmp_path).currencies.quoted == UNITS
    yahoo.currencies["A"] = "XYZ"
    with pytest.raises(InputError, match="no exchange rates for XYZ=X"):
        read_market(study)


def test_without_a_currency_nothing_is_converted_and_the_mixture_is_told(yahoo):
    data = open_market(Study(symbols=tuple(UNITS)))
    np.testing.assert_allclose(data.prices["close"], QUOTED["close"])
    assert "several currencies: USD (A), GBp (B.L), JPY (C.T)" in " ".join(data.remarks.notes)
    assert {symbol for symbol, _ in yahoo.charts} == set(UNITS)


def test_recorded_replies_in_pence_and_in_no_currency(shared_data, monkeypatch):
    files = {"OCDO.L": "OCDO.L_pence", "ADH": "ADH_null_currency"}
    replies = {name: json.loads((shared_data / "yahoo" / f"{file}.json").read_text()) for name, file in files.items()}
    FakeYahoo(replies={name: (200, reply) for name, reply in replies.items()}).install(monkeypatch)
    data = open_market(Study(symbols=tuple(files), currency="GBP"))
    own = (data.bars["symbol"] == "OCDO.L").to_numpy()
    assert data.currencies.quoted == {"OCDO.L": "GBp"} and own.any()
    np.testing.assert_allclose(data.prices["close"][own], data.bars["adj_close"][own] / 100)
