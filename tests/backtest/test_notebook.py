import numpy as np
import pandas as pd
import pytest

import nextbar
from nextbar.data.simulated import simulate_market

BARS = simulate_market(6, 600, edge="linear", strength=0.4, seed=1).bars
SYMBOLS, DATES = BARS["symbol"].unique(), BARS["date"].unique()


@pytest.fixture(scope="module")
def result():
    return nextbar.evaluate(
        BARS,
        models=["logistic", "naive_bayes"],
        features="returns",
        tune=False,
        folds=2,
        tables={"sectors": {"file": pd.DataFrame({"symbol": SYMBOLS, "GICS Sector": list("aaabbb")})}},
        universe=pd.DataFrame({"symbol": SYMBOLS, "first": DATES[0], "last": [DATES[450], *[pd.NaT] * 5]}),
        holdout=DATES[560].date(),
        trading={"strategy": "rank", "neutral": "sector", "cost_bps": "2"},
    )


@pytest.mark.filterwarnings("ignore::nextbar.DataWarning")
def test_a_result_trades_by_its_study_and_counts_its_tries(result):
    traded = result.backtest()
    assert (traded.verdict.profitable, traded.verdict.trials, traded.settings.cost_bps) == (True, 2, 2)
    assert traded.sharpe == traded.statistics["strategy"]["sharpe"] > 0
    assert traded.equity["date"].max() == DATES[559]
    assert traded.positions.query("symbol == @SYMBOLS[0]")["date"].max() == DATES[451]
    in_sector_a = traded.positions[traded.positions["symbol"].isin(SYMBOLS[:3])]
    np.testing.assert_allclose(in_sector_a.groupby("date")["weight"].sum(), 0, atol=0.02)
    assert traded.plot().axes and "after costs, while cash earned nothing" in traded._repr_html_()

    swept = result.backtest(smoothing=[0, 5], sweep_rebalance=["daily", "weekly"])
    assert (len(swept.sweep), swept.verdict.trials) == (4, 5)
    assert swept.sweep["turnover"][0] > 2 * swept.sweep["turnover"][1:].max()
    assert result.backtest(cost_bps=100).verdict.trials == 5


@pytest.mark.parametrize(
    ("arguments", "cause"),
    [
        ({"model": "knn"}, "Unknown model 'knn'"),
        ({"smooth": 5}, "Did you mean 'smoothing'"),
        ({"strategy": "long_flat"}, "set neutral to none"),
        ({"neutral": "country"}, "no column 'country'"),
    ],
)
def test_bad_arguments_are_refused(result, arguments, cause):
    with pytest.raises(nextbar.InputError, match=cause):
        result.backtest(**arguments)


@pytest.mark.filterwarnings("ignore::nextbar.DataWarning")
def test_a_triple_barrier_study_trades_to_its_labels_exits():
    result = nextbar.evaluate(
        BARS, models="logistic", features="returns", tune=False, folds=1, label="triple_barrier", horizon=5
    )
    trades = result.backtest(strategy="long_short", band=0).trades.query("fill == 'barrier'")
    exits = result.predictions.dropna(subset="exit_date").melt(
        ["symbol", "exit_date"], ["exit_price", "short_exit_price"]
    )
    assert len(trades) > 100
    assert set(zip(trades["symbol"], trades["date"], trades["price"], strict=True)) <= set(
        zip(exits["symbol"], exits["exit_date"], exits["value"], strict=True)
    )


def test_a_setting_that_the_strategy_ignores_is_told_and_changes_nothing(result):
    with pytest.warns(nextbar.DataWarning) as told:
        plain, with_top_k = result.backtest(), result.backtest(top_k=2)
    note = (
        "top_k was ignored, because it does not apply to the strategy rank. "
        "Leave it out, or choose top_bottom or long_top."
    )
    assert with_top_k.notes == (note, *plain.notes)
    assert note in [str(one.message) for one in told]
    assert with_top_k.sharpe == plain.sharpe
