"""Panels of returns and characteristics, against plain pandas."""

import runpy
from pathlib import Path

import numpy as np
import pandas as pd
import pytest

from benchmarks.panels import simulate_panel
from nextbar import DataWarning, InputError, evaluate
from nextbar.data.simulated import simulate_market

pytestmark = pytest.mark.filterwarnings("ignore::nextbar.DataWarning")
QUICK = {"models": ["logistic"], "tune": False, "folds": 2}
FACTORS = QUICK | {"interval": "month", "label": "beats_median", "features": ["rank:column:*"]}


@pytest.fixture(scope="module")
def panel():
    return simulate_panel(60, 200, strength=0.1)


def by_pandas(result, returns):
    """The rank IC and the gross Sharpe ratio of the ten best less the ten worst. `returns` are by date and symbol."""
    rows = result.predictions.query("model == 'logistic'").join(returns.rename("coming"), on=["date", "symbol"])
    scores, coming = (rows.pivot(index="date", columns="symbol", values=name) for name in ("score", "coming"))
    rank_ic = scores.corrwith(coming, axis=1, method="spearman").mean()
    chances = rows.pivot(index="date", columns="symbol", values="probability")
    sides = (chances.rank(axis=1, ascending=False) <= 10).astype(int) - (chances.rank(axis=1) <= 10)
    earned = (sides * coming).sum(axis=1, min_count=1).dropna()
    return rank_ic, earned.mean() / earned.std() * np.sqrt(12)


def by_nextbar(result):
    traded = result.backtest(strategy="top_bottom", top_k=10, cost_bps=0, borrow_bps=0)
    return result.leaderboard["rank_ic"].iloc[0], traded.sharpe


def shifted(panel):
    """The same panel with each row's coming return."""
    table = panel.set_index(["date", "symbol"])
    return table.assign(ret=table["ret"].unstack().shift(-1).stack())


@pytest.mark.parametrize("period", ["past", "next"])
def test_rank_ic_and_gross_sharpe_equal_those_of_pandas(panel, period):
    given = panel if period == "past" else shifted(panel).reset_index()
    result = evaluate(given, returns={"column": "ret", "period": period}, **FACTORS)
    assert by_nextbar(result) == pytest.approx(by_pandas(result, shifted(panel)["ret"]), abs=1e-9)
    assert result.verdict.skill
    assert "`fill: same_close`" in result.verdict.sentence
    assert "survives a bar's delay" in result.verdict.sentence
    assert len(result.features) == len(panel)
    assert len(result.forecaster().predict(given)) == len(panel)


def test_real_monthly_returns_give_what_pandas_does(shared_data):
    bars = pd.read_parquet(shared_data / "us350.parquet", columns=["date", "symbol", "adj_close"])
    bars = bars.astype({"date": "datetime64[ns]", "symbol": "str", "adj_close": float})
    closes = bars.pivot(index="date", columns="symbol", values="adj_close").resample("BME").last()[:-1]
    closes = closes.loc[:, closes.iloc[-1].notna()]
    returns = closes.pct_change()
    columns = {"ret": returns, "momentum": closes.shift(1) / closes.shift(12), "risk": returns.rolling(12).std()}
    panel = pd.DataFrame({name: table.stack() for name, table in columns.items()}).dropna(subset="ret").reset_index()
    result = evaluate(panel, returns="ret", **FACTORS)
    assert by_nextbar(result) == pytest.approx(by_pandas(result, returns.shift(-1).stack()), abs=1e-9)


def test_one_note_says_what_needs_prices(panel):
    with pytest.warns(DataWarning) as caught:
        evaluate(panel, returns="ret", **FACTORS | {"features": ["all", "column:*"]})
    assert len([one for one in caught if "left out" in str(one.message)]) == 1


def test_coming_returns_never_become_a_feature(panel):
    given = shifted(panel).reset_index()
    given["again"] = 100 * given["ret"]
    settings = FACTORS | {"returns": "ret,next"}
    with pytest.warns(DataWarning, match="leaves out again"):
        names = evaluate(given, **settings).features.columns
    assert not [name for name in names if "ret" in name or "again" in name]
    for feature, message in (
        ("column:ret", "holds the returns"),
        ("rank:column:again", "holds the coming return"),
        (lambda bars: bars["ret"], "KeyError"),
    ):
        with pytest.raises(InputError, match=message):
            evaluate(given, **settings | {"features": [feature]})
    with pytest.raises(InputError, match="holds the returns"):
        evaluate(given, **settings | {"models": ["rule:column:ret"]})


def test_closes_skip_a_month_unless_told_and_the_verdict_says_so(panel):
    prices = panel.assign(close=(1 + panel["ret"]).groupby(panel["symbol"]).cumprod()).drop(columns="ret")
    late, at_once = (evaluate(prices, fill=fill, **FACTORS) for fill in ("auto", "same_close"))
    assert "skips a whole month. Set `fill: same_close`" in late.verdict.sentence
    assert by_nextbar(at_once) == pytest.approx(by_pandas(at_once, shifted(panel)["ret"]), abs=1e-9)
    traded = at_once.backtest(strategy="top_bottom", top_k=10)
    assert "A bar later, the Sharpe ratio goes from" in traded.verdict.sentence
    first = traded.trades.iloc[0]
    assert (first["date"], first["fill"]) == (at_once.predictions["date"].min(), "close")
    assert first["price"] == prices.set_index(["date", "symbol"])["close"][first["date"], first["symbol"]]


def test_same_close_ignores_the_opens_of_daily_bars():
    bars = simulate_market(2, 700).bars
    result = evaluate(bars, fill="same_close", horizon=3, features=["returns"], **QUICK)
    closes = bars.pivot(index="date", columns="symbol", values="close")
    rises = (closes.shift(-3) > closes).where(closes.shift(-3).notna()).stack().astype(float)
    labels = result.features.set_index(["date", "symbol"])["label"]
    pd.testing.assert_series_equal(labels, rises[labels.index], check_names=False)


@pytest.fixture(scope="module")
def rated(panel):
    luck = np.random.default_rng(0).normal(size=len(panel))
    return panel.assign(Downgraded=(panel["value"] + luck < -0.5).astype(int))


def test_a_column_is_the_label_and_no_feature(rated):
    settings = FACTORS | {"returns": "ret", "label": "column:downgraded", "horizon": 3}
    result = evaluate(rated, **settings)
    rows = result.features.merge(rated, on=["date", "symbol"])
    unknown = rows["date"].isin(np.sort(rows["date"].unique())[-3:])
    assert rows["label"][unknown].isna().all()
    assert (rows["label"] == rows["Downgraded"])[~unknown].all()
    assert not [name for name in result.features if "owngraded" in name]
    assert result.verdict.skill
    assert len(result.forecaster().predict(rated.drop(columns="Downgraded"))) == len(rated)
    with pytest.raises(InputError, match="not traded"):
        result.backtest()


@pytest.mark.parametrize(
    ("settings", "message"),
    [
        ({"features": ["column:downgraded"]}, "is the label"),
        ({"label": "column:value"}, "Use 1 and 0"),
        ({"label": "column:upgraded"}, "none of that name. Choose from: value"),
    ],
)
def test_a_column_of_labels_is_refused_with_the_cause(rated, settings, message):
    with pytest.raises(InputError, match=message):
        evaluate(rated, **FACTORS | {"returns": "ret", "label": "column:downgraded"} | settings)


def test_a_label_function_may_return_a_column_of_ones_and_zeros(rated):
    settings = FACTORS | {"returns": "ret", "features": ["column:value"]}
    assert evaluate(rated, **settings | {"label": lambda bars: bars["downgraded"].shift(-1)}).verdict.p_value
    with pytest.raises(InputError, match="Look-ahead"):
        evaluate(rated, **settings | {"label": lambda bars: bars["downgraded"].shift(-5)})


def test_the_example_finds_its_planted_factor(capsys):
    result = runpy.run_path(str(Path(__file__).parents[2] / "examples" / "factor_study.py"))["result"]
    assert result.features_ic.sort_values("rank_ic")["feature"].iloc[-1] == "rank:column:value"
    assert capsys.readouterr().out.startswith("Skill found")
