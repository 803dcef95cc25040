"""Declared splits and dividends count exactly once, whatever the prices already allow for."""

import numpy as np
import pandas as pd
import pytest

import nextbar
from nextbar import InputError
from nextbar.data.actions import apply_actions
from nextbar.data.market import MarketData
from nextbar.data.opening import open_market
from nextbar.data.prices import later_splits, value_traded
from nextbar.data.simulated import simulate_market
from nextbar.study.settings import Study
from tests.backtest.cases import bars_of

PRICES = ["open", "high", "low", "close"]
TRUE = simulate_market(3, 500, seed=1).bars
DAYS = TRUE["date"].unique()
QUICK = {"models": "logistic", "tune": False, "folds": 2}
BASES = ["nothing", "splits", "splits_and_dividends"]


def as_quoted(adjusted_for, bars=TRUE, dividend_yield=0.02):
    """Bars whose total returns are those of `bars`, from a vendor who declares splits and quarterly dividends."""
    day, number = bars.groupby("symbol").cumcount(), bars["symbol"].factorize()[0]
    split = pd.Series(np.where(day == 302 + number, np.array([4, 0.1, 1.1])[number % 3], 1.0))
    paid = ((day + 7 * number) % 63 == 40) * dividend_yield

    def later(steps):
        return steps.groupby(bars["symbol"]).transform("prod") / steps.groupby(bars["symbol"]).cumprod()

    splits = later(split) if adjusted_for == "nothing" else 1
    dividends = later(1 + paid)
    scale = splits * (1 if adjusted_for == "splits_and_dividends" else dividends)
    return bars.assign(
        **{name: bars[name] * scale for name in PRICES},
        volume=bars["volume"] / splits,
        dividend=paid * bars["open"] * splits * dividends,
        split=split.where(split != 1, 0),
    )


def opened(bars, as_of=None, **settings):
    study = Study(**settings)
    return open_market(study, as_of, read=MarketData(bars, timeline=study.timeline), refuse_doubt=True)


def final_equity(bars, weight, **settings):
    weights = pd.DataFrame(weight, index=[bars["date"].min()], columns=bars["symbol"].unique())
    return nextbar.simulate(bars, weights, **settings).equity.iloc[-1]


def from_the_first_bar(prices):
    return prices[[*PRICES, "volume"]] / prices.groupby("symbol")[[*PRICES, "volume"]].transform("first")


@pytest.mark.parametrize(
    ("closes", "action", "weight", "expected"),
    [
        ([50] * 4 + [10] * 3, {"split": 5}, 1, 1),
        ([3] * 4 + [30] * 3, {"split": 0.1}, -1, 1),
        ([55, 55.25, 54.75, 55, 50, 50.25, 50], {"split": 1.1}, 1, 55 / 55.25),
        ([40] * 4 + [38] * 3, {"dividend": 2}, -1, 1),
        ([40] * 4 + [19] * 3, {"split": 2, "dividend": 1}, 1, 1),
        ([10] * 7, {"split": 5}, 1, 1),
        ([38] * 7, {"dividend": 2}, 1, 1),
    ],
)
def test_an_action_changes_nobodys_wealth(closes, action, weight, expected):
    bars = bars_of("A", closes, closes, **{name: size * (np.arange(7) == 4) for name, size in action.items()})
    assert final_equity(bars, weight) == pytest.approx(expected)


def test_the_shared_files_of_declared_actions(shared_data):
    def read(name):
        return nextbar.read_bars(shared_data / "traps" / f"{name}.csv")

    cases = {"split": (1, 1), "reverse_split": (-1, 1), "small_split": (1, 0.9955), "dividend": (-1, 1)}
    for name, (weight, expected) in cases.items():
        assert final_equity(read(f"declared_{name}"), weight) == pytest.approx(expected, abs=5e-5)
    assert "unadjusted" not in set(nextbar.check_bars(read("dividend_on_old_basis"))["check"])


@pytest.mark.parametrize("interval", ["day", "week", "month"])
@pytest.mark.parametrize("basis", BASES)
def test_every_basis_gives_the_true_prices_and_volume(basis, interval):
    data, true = opened(as_quoted(basis), interval=interval), opened(TRUE, interval=interval)
    np.testing.assert_allclose(from_the_first_bar(data.prices), from_the_first_bar(true.prices), rtol=1e-9)
    assert not data.columns and not data.return_notes()
    assert any(("Applied" if basis != BASES[2] else "already allow") in note for note in data.remarks.notes)


def test_the_traded_price_and_value_are_kept():
    raw = as_quoted("nothing")
    for basis in BASES[:2]:
        bars = opened(as_quoted(basis)).bars
        np.testing.assert_allclose(bars["close"] * later_splits(bars), raw["close"])
        np.testing.assert_allclose(value_traded(bars), raw["close"] * raw["volume"])


@pytest.mark.filterwarnings("ignore::nextbar.DataWarning")
def test_raw_prices_give_the_predictions_and_the_backtest_of_adjusted_ones():
    raw, true = (nextbar.evaluate(bars, **QUICK) for bars in (as_quoted("nothing"), TRUE))
    pd.testing.assert_frame_equal(raw.predictions, true.predictions, atol=1e-4)
    traded, expected = raw.backtest(), true.backtest()
    np.testing.assert_allclose(traded.equity["equity"], expected.equity["equity"], rtol=1e-6)
    assert ["lack any dividends" in " ".join(one.notes) for one in (traded, expected)] == [False, True]
    assert "lack any dividends" in " ".join(true.inputs)
    served = raw.forecaster()
    pd.testing.assert_frame_equal(served.predict(as_quoted("nothing")), served.predict(TRUE), atol=1e-4)


def test_no_price_depends_on_a_later_action():
    bars = as_quoted("nothing")
    whole, early = opened(bars).prices, opened(bars, DAYS[290].date()).prices
    known = whole[whole["date"] <= DAYS[290]].reset_index(drop=True)
    pd.testing.assert_frame_equal(early, known, check_exact=True)


@pytest.mark.filterwarnings("ignore::nextbar.DataWarning")
@pytest.mark.parametrize("column", ["close", "volume"])
def test_the_audit_still_finds_a_leak(column):
    with pytest.raises(InputError, match="Look-ahead in ahead"):
        features = {"ahead": lambda bars: bars[column].shift(-1) / bars[column]}
        nextbar.evaluate(as_quoted("nothing"), features=features, **QUICK)


def test_a_symbol_with_an_adjusted_close_is_left_exactly_as_it_is():
    bars = as_quoted("nothing").assign(adj_close=TRUE["close"])
    assert not apply_actions(bars, "nothing").columns
    mixed = opened(bars.assign(adj_close=bars["adj_close"].mask(bars["symbol"] == "S0001"))).prices
    others = mixed["symbol"] != "S0001"
    pd.testing.assert_frame_equal(mixed[others], opened(bars).prices[others], check_exact=True)
    np.testing.assert_allclose(from_the_first_bar(mixed)[~others], from_the_first_bar(TRUE)[~others])


def test_files_of_two_vendors_are_each_read_by_their_own_evidence():
    raw, adjusted = (as_quoted(basis, dividend_yield=0.05) for basis in (BASES[0], BASES[2]))
    bars = pd.concat([raw, adjusted.assign(symbol="T" + adjusted["symbol"])], ignore_index=True)
    np.testing.assert_allclose(from_the_first_bar(opened(bars).prices), np.tile(from_the_first_bar(TRUE), (2, 1)))


def test_dividends_that_predate_an_adjustment_for_splits_are_rescaled():
    bars = as_quoted("splits", TRUE[:500]).assign(dividend=as_quoted("nothing", TRUE[:500])["dividend"])
    np.testing.assert_allclose(from_the_first_bar(opened(bars).prices), from_the_first_bar(TRUE[:500]))


def test_a_repeated_row_is_one_action():
    bars = as_quoted("nothing")
    doubled = pd.concat([bars, bars[bars["split"] > 0]]).sort_values(["symbol", "date"], ignore_index=True)
    pd.testing.assert_frame_equal(opened(doubled).prices, opened(bars).prices)


def test_what_cannot_be_told_is_refused_until_a_setting_says():
    bars = as_quoted("splits", TRUE[:250], dividend_yield=0.003)
    for refused in (lambda: final_equity(bars, 1), lambda: nextbar.evaluate(bars, **QUICK)):
        with pytest.raises(InputError, match=r"cannot be told .* 4 dividends: S0000.* `adjusted_for`"):
            refused()
    assert final_equity(bars, 1, adjusted_for="splits") == pytest.approx(final_equity(TRUE[:250], 1))
    lower = final_equity(bars, 1, adjusted_for="splits_and_dividends")
    assert lower == pytest.approx(final_equity(TRUE[:250], 1) / 1.003**4)
    # A model that is already trained goes on forecasting, and says what it assumed.
    (assumed,) = open_market(Study(), read=MarketData(bars)).remarks.assumptions
    assert "likelier reading" in assumed


def test_tiny_dividends_are_told_and_not_refused():
    assert "may lack 4 dividends" in " ".join(opened(as_quoted("splits", TRUE[:250], 0.001)).remarks.notes)


def test_prices_in_whole_cents_only_after_the_last_dividend_were_adjusted():
    bars = as_quoted("splits", TRUE[:250], dividend_yield=0.003).round(dict.fromkeys(PRICES, 2))
    paid = 1 + bars["dividend"] / bars["open"]
    bars[PRICES] = bars[PRICES].mul(paid.cumprod() / paid.prod(), axis=0).astype("float32").astype(float)
    data = opened(bars)
    np.testing.assert_array_equal(data.prices["close"], bars["close"])
    assert "already allow for 4 dividends" in " ".join(data.remarks.notes)


def test_a_setting_that_the_prices_contradict_is_followed_and_told():
    notes = apply_actions(as_quoted("splits_and_dividends", dividend_yield=0.05), "nothing").notes
    assert notes[0].startswith("Applied 3 splits") and "contradict `adjusted_for: nothing`" in notes[1]
    with pytest.raises(InputError, match="adjusted_for"):
        final_equity(TRUE, 1, adjusted_for="everything")


def test_a_weekly_bar_that_spans_a_split_keeps_only_its_close():
    weeks = pd.date_range("2024-01-05", periods=8, freq="W-FRI")
    bars = bars_of("A", [40] * 4 + [10] * 4, [40] * 5 + [10] * 3, weeks, split=4.0 * (np.arange(8) == 4))
    late = nextbar.simulate(bars, pd.DataFrame({"A": 1.0}, index=weeks[[3]]))
    assert late.equity.iloc[-1] == pytest.approx(1) and final_equity(bars, 1) == pytest.approx(1)
    assert any("Kept only the close" in note for note in late.notes)
