import numpy as np
import pandas as pd
import pytest
from numpy import nan

from nextbar import InputError, simulate
from tests.backtest.cases import bars_of, panel, weights_of

BARS = bars_of("A", closes=[100, 110, 132, 66], opens=[90, 105, 120, 130])


def noted(result, *words):
    return any(all(word in note for word in words) for note in result.notes)


def test_an_order_fills_at_the_next_open_and_pays_on_the_value_traded():
    result = simulate(BARS, weights_of(A=[1, 0]), cost_bps=10)
    sold = 120 / 105
    assert list(result.equity) == pytest.approx([1, 110 / 105 - 0.001, *[sold * 0.999 - 0.001] * 2])
    assert list(result.trades["price"]) == [105, 120]
    assert list(result.trades["shares"]) == pytest.approx([1 / 105, -1 / 105])
    assert list(result.trades["cost"]) == pytest.approx([0.001, sold * 0.001])
    assert list((1 + result.returns).cumprod()) == pytest.approx(list(result.equity))
    (note,) = result.notes
    assert "returns lack any dividends" in note


def test_closes_alone_fill_at_the_next_close():
    result = simulate(BARS.drop(columns="open"), weights_of(A=[1]))
    assert list(result.equity) == pytest.approx([1, 1, 1.2, 0.6])
    assert list(result.trades["fill"]) == ["close"]
    assert noted(result, "filled at the close", "A")


@pytest.mark.parametrize("weights", [[0.5], [0.5, nan, nan, nan]])
def test_a_missing_weight_keeps_the_shares(weights):
    result = simulate(BARS, weights_of(A=weights))
    assert len(result.trades) == 1
    assert result.positions["A"].iloc[-1] == pytest.approx(66 / (66 + 105))


def test_a_weight_that_has_not_drifted_is_not_a_trade():
    assert len(simulate(BARS, weights_of(A=[1, 1, 1])).trades) == 1


def test_an_open_fill_is_sized_without_that_days_closes():
    def bought(last_close):
        bars = panel(bars_of("A", [10, 10, 10], [10, 10, 10]), bars_of("B", [10, 10, last_close]))
        return simulate(bars, weights_of(A=[0, 0.5], B=[0.5, nan])).trades.query("symbol == 'A'")["value"].item()

    assert bought(10) == bought(30) == 0.5


def test_a_weight_dated_on_a_weekend_fills_on_monday():
    weights = pd.DataFrame({"A": [0.2, 0.7, nan]}, index=["2024-01-05", "2024-01-06", "2024-01-07"])
    trades = simulate(bars_of("A", [10] * 7), weights).trades
    assert trades[["date", "value"]].to_numpy().tolist() == [[pd.Timestamp("2024-01-08"), 0.7]]


def test_orders_wait_for_a_bar_and_gaps_are_reported():
    whole = bars_of("A", [10] * 12)
    bars = panel(whole, whole[3:].assign(symbol="LATE"), whole.drop([1, 2]).assign(symbol="GAP"))
    result = simulate(bars, weights_of(A=[0.3], LATE=[0.3], GAP=[0.3]))
    assert dict(zip(result.trades["symbol"], result.trades["date"].dt.day, strict=True)) == {
        "A": 2,
        "LATE": 4,
        "GAP": 4,
    }
    assert noted(result, "Listed late", ": LATE.")
    assert noted(result, "No bar", ": GAP.")


def test_a_delisted_position_becomes_cash_at_its_last_close():
    bars = panel(bars_of("A", [10] * 12), bars_of("GONE", [10, 10, 8]))
    result = simulate(bars, weights_of(GONE=[-1, nan, nan, 1]), borrow_bps=365)
    assert list(result.equity[2:]) == pytest.approx([1.2 - 0.0001] * 10)
    assert (result.positions["GONE"][3:] == 0).all()
    assert len(result.trades) == 1
    assert noted(result, "Bars end early", "GONE")


def test_no_return_spans_dropped_bars():
    bars = bars_of("A", [10, 10, 1100, 1210], [10, 10, 1000, 1100], after_drop=[False, False, True, False])
    result = simulate(bars, weights_of(A=[1]))
    assert list(result.equity) == pytest.approx([1, 1, 1.1, 1.21])
    assert noted(result, "dropped", "A")


def test_borrow_is_charged_over_the_weekend():
    result = simulate(bars_of("A", [10] * 6), weights_of(A=[nan, nan, nan, -1]), borrow_bps=365)
    assert list(result.equity[-2:]) == pytest.approx([1, 1 - 3 * 0.0001])


@pytest.mark.parametrize(("opening", "closing"), [(25, 10), (10, 25)])
def test_ruin_is_final(opening, closing):
    result = simulate(bars_of("A", [10, 10, closing, 5], [10, 10, opening, 5]), weights_of(A=[-1, -1, -1]))
    assert list(result.equity) == [1, 1, 0, 0]
    assert list(result.returns) == [0, 0, -1, 0]
    assert list(result.positions["A"]) == [0, -1, 0, 0]
    assert noted(result, "lost on 2024-01-03")


def test_weights_as_people_build_them_give_the_same_equity():
    clean = weights_of(A=[1, 0, nan], **{"7203": [0, 1, 1]})
    bars = panel(BARS, BARS.assign(symbol="7203"))
    for weights in (
        clean[::-1],
        clean.rename(columns={"7203": 7203}).astype("Int64"),
        clean.set_axis(clean.index.date),
        clean.set_axis((clean.index + pd.Timedelta(hours=6)).tz_localize("Asia/Tokyo")),
    ):
        pd.testing.assert_series_equal(simulate(bars, weights).equity, simulate(bars, clean).equity)


def test_leverage_and_weights_outside_the_bars_are_reported():
    result = simulate(BARS[:3], weights_of(A=[2, 2, 2, 2]))
    assert noted(result, "2 times equity")
    assert noted(result, "left out", "2024-01-04")


@pytest.mark.parametrize(
    ("change", "cause"),
    [
        ({"cost_bps": -1}, "cost_bps is -1"),
        ({"cost_bps": "5"}, "cost_bps is '5'"),
        ({"borrow_bps": nan}, "borrow_bps is nan"),
        ({"weights": weights_of(A=[1], ZZZ=[1])}, "weights for ZZZ, but no bars.*hold: A"),
        ({"weights": weights_of(A=[np.inf])}, "A are infinite"),
        ({"weights": weights_of(A=[1])["A"]}, "is a Series"),
        ({"weights": pd.DataFrame()}, "is empty"),
        ({"weights": pd.DataFrame({"A": [1, 1]})}, "must be dates"),
        ({"weights": pd.DataFrame({"A": [1]}, index=pd.DatetimeIndex([None]))}, "must be dates"),
        ({"weights": pd.DataFrame({"A": ["half"]}, index=["2024-01-01"])}, "A are not numbers"),
        ({"weights": pd.DataFrame({"A": [1, 0]}, index=["2024-01-01"] * 2)}, "2024-01-01 more than once"),
        ({"weights": pd.DataFrame({"A": [1]}, index=["2020-01-01"])}, "lie outside the bars"),
        ({"bars": BARS.assign(close=[1, 0, 1, 1])}, "close is not a positive, finite price for A on 2024-01-02"),
        ({"bars": panel(BARS, BARS[:1].assign(close=7.0))}, "More than one bar for A on 2024-01-01"),
    ],
)
def test_bad_input_is_refused_with_its_cause(change, cause):
    with pytest.raises(InputError, match=cause):
        simulate(**{"bars": BARS, "weights": weights_of(A=[1])} | change)
