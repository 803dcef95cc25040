"""Trailing sums, earlier periods, growth and figures per share, as they were known at each bar."""

import numpy as np
import pandas as pd
import pytest

from nextbar import InputError
from nextbar.data.opening import open_market
from nextbar.data.sources import Frames, read_market
from nextbar.study.settings import Study

DAYS = pd.bdate_range("2018-01-01", "2020-12-31")
QUARTERS = pd.date_range("2017-03-31", periods=15, freq="QE")
DERIVED = {"year": "sum(4):eps", "before": "prior:eps", "up": "growth(4):eps", "smooth": "growth(1):sum(2):EPS"}


def market(rows, bars=None, **table):
    bars = pd.DataFrame({"date": DAYS, "symbol": "KO", "close": 1.0}) if bars is None else bars
    settings = {"file": "t.csv", "known": "filed", "period": "quarter", "derived": DERIVED} | table
    return read_market(Study(tables={"t": settings}), frames=Frames(bars, {"t": pd.DataFrame(rows)}))


def reports(**columns):
    rows = {"symbol": "KO", "date": QUARTERS, "filed": QUARTERS + pd.Timedelta(days=30), "eps": np.arange(1.0, 16)}
    return pd.DataFrame(rows | columns)


def on(data, name, *days):
    return data.column(name).set_axis(data.bars["date"])[list(days)].tolist()


def test_a_restatement_counts_from_its_own_publication():
    restated = pd.DataFrame({"symbol": ["KO"], "date": [QUARTERS[2]], "filed": pd.Timestamp("2018-06-15"), "eps": 13.0})
    data = market(pd.concat([reports(), restated]))
    days = "2018-01-30", "2018-01-31", "2018-06-15", "2018-06-18", "2018-10-31"
    np.testing.assert_array_equal(on(data, "year", *days), [np.nan, 10, 14, 24, 22])
    assert on(data, "eps", *days) == [3, 4, 5, 5, 7]
    assert on(data, "up", "2018-06-18", "2018-10-31") == [4, (7 - 13) / 13]


def test_messy_reports_match_a_direct_calculation():
    rng = np.random.default_rng(0)
    rows = pd.concat([reports(symbol=symbol) for symbol in "ABC" * 2], ignore_index=True).sample(
        frac=0.7, random_state=1
    )
    rows["filed"] += pd.to_timedelta(rng.permutation(400)[: len(rows)] * (rng.random(len(rows)) < 0.5), "D")
    rows["eps"] = rng.choice([np.nan, *range(-4, 12)], len(rows))
    rows = rows.drop_duplicates(["symbol", "date", "filed"]).sort_values("filed")
    bars = pd.concat([pd.DataFrame({"date": DAYS, "symbol": symbol, "close": 1.0}) for symbol in "ABCD"])
    data = market(rows, bars)
    found = pd.DataFrame({name: data.column(name) for name in DERIVED})

    def growth(now, before):
        return (now - before) / abs(before) if before else np.nan

    for at, symbol, day in data.bars[["symbol", "date"]][1::3].itertuples():
        known = rows[(rows["symbol"] == symbol) & (rows["filed"] < day)]
        by_quarter = dict(zip(QUARTERS.get_indexer(known["date"]), known["eps"], strict=True))
        eps = [by_quarter.get(max(by_quarter, default=0) - back, np.nan) for back in range(5)]
        expected = sum(eps[:4]), eps[1], growth(eps[0], eps[4]), growth(eps[0] + eps[1], eps[1] + eps[2])
        np.testing.assert_allclose(found.loc[at], expected, err_msg=f"{symbol} {day}")
    assert (found.notna().mean() > 0.15).all()


def test_uneven_fiscal_quarters_a_lag_and_an_age():
    ends = pd.Timestamp("2018-09-02") + pd.to_timedelta(np.cumsum([0, 12, 12, 12, 16]), "W")
    data = market({"symbol": "KO", "date": ends, "eps": [1, 2, 4, 8, 16]}, known=None, lag=30, max_age=100)
    np.testing.assert_array_equal(on(data, "year", "2019-06-20", "2019-06-21", "2019-12-02"), [np.nan, 15, 30])
    np.testing.assert_array_equal(on(data, "up", "2019-12-02", "2020-06-01"), [15, np.nan])


def test_no_figure_draws_on_an_earlier_listing():
    days = DAYS[(DAYS < "2018-04-15") | (DAYS > "2019-05-01")]
    bars = pd.DataFrame({"date": days, "symbol": "KO", "close": 10 + np.sin(np.arange(len(days)))})
    data = open_market(Study(), read=market(reports(), bars))
    np.testing.assert_array_equal(on(data, "up", "2019-05-06", "2019-08-01"), [np.nan, (10 - 6) / 6])


def test_figures_per_share_follow_a_split():
    # Earnings never change. A 4-for-1 split falls between two reports, and another symbol has none.
    bars = pd.concat([pd.DataFrame({"date": DAYS, "symbol": symbol, "close": 1.0}) for symbol in ("A", "KO", "Z")])
    bars["split"] = 4.0 * ((bars["date"] == "2019-06-10") & (bars["symbol"] == "KO"))
    rows = [reports(eps=np.where(QUARTERS < "2019-06-01", 2, 0.5)), reports(symbol="Z", eps=2.0)]
    data = market(pd.concat(rows), bars, per_share="eps")
    found = data.bars.assign(**{name: data.column(name) for name in ("eps", *DERIVED)}).query("date > '2018-05-01'")
    expected = np.where((found["symbol"] == "KO") & (found["date"] >= "2019-06-10"), 0.5, 2)
    expected = np.where(found["symbol"] == "A", np.nan, expected)
    np.testing.assert_allclose(found[["eps", "before", "year", "up", "smooth"]], np.outer(expected, [1, 1, 4, 0, 0]))
    assert "eps restated for the splits on later bars; year, before, up, smooth derived by" in data.inputs[1]


@pytest.mark.parametrize(
    ("table", "cause"),
    [
        ({"period": None}, "give both or neither"),
        ({"derived": {"year": "sum:eps"}}, "how many periods"),
        ({"derived": {"year": "mean(4):eps"}}, "a column after one or two"),
        ({"derived": {"year": "prior(0):eps"}}, "from 1 to 60"),
    ],
)
def test_bad_settings(table, cause):
    with pytest.raises(ValueError, match=cause):
        market(reports(), **table)


@pytest.mark.parametrize(
    ("rows", "table", "cause"),
    [
        (reports(), {"derived": {"year": "sum(4):epss"}}, "Did you mean 'eps'"),
        (reports(), {"per_share": "dps"}, "In `per_share` of the table t"),
        (reports(), {"per_share": "eps"}, "no `split` column"),
        (reports(Before=1.0), {}, "already has a column before"),
        (reports(eps="high"), {}, "holds text"),
        (reports().drop(columns="date"), {}, "needs the date of each row's period"),
    ],
)
def test_a_table_that_cannot_give_the_figure(rows, table, cause):
    with pytest.raises(InputError, match=cause):
        market(rows, **table).column("year")
