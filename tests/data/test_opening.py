"""Every entry opens the market in one way, so a cut, a start or an ignored setting acts alike in all of them."""

import numpy as np
import pandas as pd
import pytest

import nextbar
from nextbar.data.opening import open_market
from nextbar.data.simulated import simulate_market
from nextbar.study.settings import Study

BARS = simulate_market(3, 700, seed=3).bars
DAYS = BARS["date"].unique()
QUICK = {"models": "logistic", "tune": False, "folds": 2}


def with_a_late_split(tmp_path):
    """S0000 trades near 100 until it splits 50 for 1, and its file shows the earlier prices adjusted, near 2."""
    bars, splits = BARS.assign(split=0.0), BARS["symbol"] == "S0000"
    bars.loc[splits, ["open", "high", "low", "close"]] /= 50
    bars.loc[splits & (bars["date"] == DAYS[650]), "split"] = 50.0
    bars.to_parquet(file := tmp_path / "bars.parquet")
    return str(file)


@pytest.mark.parametrize("interval", ["day", "week"])
@pytest.mark.parametrize("cut", ["end", "holdout", "as_of"])
def test_a_split_after_the_cut_removes_no_stock_from_the_earlier_universe(tmp_path, cut, interval):
    settings, day = (
        {"files": with_a_late_split(tmp_path), "universe": {"min_price": 10}, "interval": interval},
        DAYS[600],
    )
    whole = open_market(Study(**settings))
    data = (
        open_market(Study(**settings), day.date()) if cut == "as_of" else open_market(Study(**settings, **{cut: day}))
    )

    members, before = data.bars.assign(member=data.members), whole.bars.assign(member=whole.members)
    assert members.loc[members["symbol"] == "S0000", "member"].all()
    both = members.merge(before, on=["date", "symbol"])
    assert len(both) == len(members) and both["member_x"].equals(both["member_y"])
    assert data.bars["date"].max() <= day and not data.columns


def test_fill_at_the_open_without_opens_is_told():
    no_opens = BARS.assign(open=BARS["open"].mask(BARS["symbol"] == "S0001"))
    for bars, named in ((no_opens, "S0001"), (BARS[["date", "symbol", "close"]], "S0000, S0001, S0002")):
        with pytest.warns(nextbar.DataWarning) as told:
            nextbar.evaluate(bars, fill="open", **QUICK)
        assert any(f"`fill: open` cannot apply to {named}, whose" in str(one.message) for one in told)


def since_the_first_bar(bars):
    return bars["close"] / bars["close"].expanding().mean()


def test_a_model_computes_an_expanding_feature_from_the_start_that_it_was_trained_with():
    start = DAYS[200]
    model = nextbar.evaluate(BARS, features=[since_the_first_bar], start=start, **QUICK).forecaster()
    with pytest.warns(nextbar.DataWarning, match=f"bars before {start:%F} are left out"):
        from_all_bars = model.predict(BARS)
    pd.testing.assert_frame_equal(from_all_bars, model.predict(BARS[BARS["date"] >= start]))
    assert np.ptp(from_all_bars["probability"]) > 0
