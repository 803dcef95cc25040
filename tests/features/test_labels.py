import numpy as np
import pandas as pd

from nextbar.data.fills import tradable_prices
from nextbar.data.sources import load_demo
from tests.stages import labels_of

NAN = np.nan
DAYS = pd.bdate_range("2024-01-01", periods=40)


def bars_of(symbol="A", **columns):
    length = len(next(iter(columns.values())))
    return pd.DataFrame({"date": DAYS[:length], "symbol": symbol, "close": 50.0} | columns)


def labels(bars, **settings):
    return labels_of(bars.reset_index(drop=True), **settings)


def test_the_label_runs_from_the_next_open_and_is_missing_until_known():
    result = labels(bars_of(open=[99, 10, 11, 9, 9, 12]))
    np.testing.assert_array_equal(result["label"], [1, 0, NAN, 1, NAN, NAN])
    assert result["label_end"].dropna().tolist() == list(DAYS[2:6])
    np.testing.assert_array_equal(labels(bars_of(open=[99, 10, 11, 9, 9, 12]), horizon=2)["label"][:4], [0, 0, 1, NAN])


def test_with_closes_only_it_runs_from_the_next_close():
    np.testing.assert_array_equal(labels(bars_of(close=[1, 10, 9, 12]))["label"], [0, 1, NAN, NAN])


def test_a_dividend_is_not_a_fall():
    bars = bars_of(open=[100, 100, 98], close=[101, 101, 99], adj_close=[97.97, 97.97, 99])
    assert labels(bars)["label"][0] == 1


def test_moves_inside_the_dead_band_have_an_end_but_no_label():
    result = labels(bars_of(open=[1, 100, 100.4, 99]), dead_band=0.005)
    np.testing.assert_array_equal(result["label"][:2], [NAN, 0])
    assert result["label_end"][0] == DAYS[2]


def test_beating_the_median_is_relative():
    bars = pd.concat([bars_of(name, open=[1, 100, end]) for name, end in zip("ABC", (90, 95, 99), strict=True)])
    np.testing.assert_array_equal(labels(bars, label="beats_median")["label"][::3], [0, NAN, 1])


def test_no_label_spans_another_symbol_or_a_dropped_bar():
    bars = pd.concat([bars_of(open=[1, 2, 3, 4, 5, 6]), bars_of("B", open=[7, 8, 9])], ignore_index=True)
    np.testing.assert_array_equal(labels(bars.assign(after_drop=bars.index == 3))["label"], [1, NAN, NAN] * 3)


def test_the_stale_opens_of_the_sp500_are_not_traded():
    prices = tradable_prices(load_demo().bars)
    at_open = prices.groupby(["symbol", prices["date"].dt.year])["fill_at_open"].mean()
    assert at_open["SP500"].loc[2000:2005].max() == 0
    # Later the opens differ from the closes before, and the gap test shows them to be partly stale.
    assert at_open["SP500"].loc[2010:2017].max() == 0 and at_open["NASDAQ"].min() == 1
