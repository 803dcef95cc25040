from datetime import date

import numpy as np
import pandas as pd
import pytest

from nextbar.data.simulated import simulate_market
from nextbar.live.feeds import compare_history

PRICES = ["open", "high", "low", "close", "adj_close"]


@pytest.fixture
def bars():
    return simulate_market(3, 100).bars.assign(adj_close=lambda bars: bars["close"] * 0.93)


def scaled(bars, columns, factor, rows=slice(100, 199)):
    changed = bars.copy()
    changed.loc[rows, columns] *= factor
    return changed


def found(old, new):
    return [(change.symbol, change.kind, change.bars) for change in compare_history(old, new)]


def test_new_bars_and_other_symbols_are_no_change(bars):
    assert found(bars[bars["date"] < "2000-04-01"], bars) == []
    assert found(bars[:200], bars[100:]) == []
    assert found(bars[:0], bars) == found(bars, bars[:0]) == found(bars[:0], bars[:0]) == []


def test_faulty_bars_that_stay_the_same_are_no_change(bars):
    bars.loc[5, "close"], bars.loc[9, "open"], bars.loc[12, "adj_close"] = 0, np.nan, np.nan
    bars = pd.concat([bars[:50], bars[49:]], ignore_index=True)
    assert found(bars, bars.copy()) == []


@pytest.mark.parametrize("decimals", [2, 4, 12])
@pytest.mark.parametrize(("columns", "factor"), [(PRICES, 1 / 7), (PRICES, 10), (["adj_close"], 0.994)])
def test_a_split_or_dividend_is_a_rebasing_whatever_the_rounding(bars, decimals, columns, factor):
    def served(frame):
        return frame.assign(**frame[PRICES].round(decimals).astype("float32").astype(float))

    assert found(served(bars), served(scaled(bars, columns, factor))) == [("S0001", "rebased", 100)]


def test_a_changed_close_restates_the_two_returns_that_touch_it(bars):
    (change,) = compare_history(bars, scaled(scaled(bars, PRICES, 0.5), PRICES, 1.001, rows=102))
    assert (change.symbol, change.kind, change.bars) == ("S0001", "restated", 2)
    assert (change.first_date, change.last_date) == (date(2000, 1, 5), date(2000, 1, 6))
    assert "2 with a different return" in change.message


@pytest.mark.parametrize(("columns", "rows"), [(["open"], 150), (["adj_close"], slice(100, 150))])
def test_a_changed_open_or_a_late_dividend_is_a_restatement(bars, columns, rows):
    assert found(bars, scaled(bars, columns, 0.99, rows)) == [("S0001", "restated", 1)]


def test_past_bars_that_come_or_go_are_a_restatement(bars):
    (change,) = compare_history(bars.drop([10, 11]), bars.drop(20))
    assert (change.kind, change.bars) == ("restated", 3)
    assert "2 added, 1 removed" in change.message


def test_closes_alone_can_be_compared(bars):
    assert found(bars, scaled(bars, PRICES, 0.5)[["date", "symbol", "close"]]) == [("S0001", "rebased", 100)]
