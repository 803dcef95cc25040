"""A backtest's return by style, its regression on factor returns, and books that are neutral to styles."""

from dataclasses import replace

import numpy as np
import pandas as pd
import pytest
import statsmodels.api as sm

from nextbar import InputError
from nextbar.backtest.market import Market, lay_signals
from nextbar.backtest.runner import sweep
from nextbar.backtest.strategies import target_weights
from nextbar.data.market import MarketData
from nextbar.data.simulated import simulate_market
from nextbar.data.tables import SideTable
from nextbar.features.styles import styles_of
from nextbar.live.paper import follow
from nextbar.study.inputs import TableSettings
from nextbar.study.settings import Study
from nextbar.study.sweeps import study_settings
from nextbar.study.trading import BacktestSettings
from tests.backtest.cases import predicted

BARS = simulate_market(30, 900, edge="slow", strength=0.15, seed=5, fair=True).bars
BARS["code"] = BARS["symbol"].str[1:].astype(int) % 3 * 10
DATES = pd.DatetimeIndex(BARS["date"].unique())
NOISE = np.random.default_rng(0).normal(size=len(BARS))
FORECASTS = predicted(BARS, 0.5 + (BARS["value"] + NOISE / 2) / 100)[BARS["date"] >= DATES[30]]
STYLES = ["size", "beta", "volatility", "momentum", "long_reversal"]


def wide(values):
    return BARS.assign(values=values).pivot(index="date", columns="symbol", values="values")


def backtest(data=None, forecasts=FORECASTS, styles=STYLES, **settings):
    trial = (forecasts, BacktestSettings(**{"strategy": "rank"} | settings))
    chosen = styles_of(Study(styles=styles))
    return sweep(data or MarketData(BARS), {"trial": trial}, horizon=1, styles=chosen).backtest


def test_a_styles_return_equals_a_regression_by_statsmodels_on_each_date():
    result = backtest(MarketData(BARS, fill="close"), styles=["column:value"], end=DATES[130].date())
    weights = result.positions.pivot(index="date", columns="symbol", values="weight").fillna(0)
    returns, ranks = wide(BARS["close"]).pct_change().shift(-1), wide(BARS["value"]).rank(axis=1)
    earned, exposures = [], []
    for day in weights.index[:-1]:
        z = (ranks.loc[day] - ranks.loc[day].mean()) / ranks.loc[day].std(ddof=0)
        factor_return = sm.OLS(returns.loc[day], sm.add_constant(z.rename("z"))).fit().params["z"]
        exposures.append(weights.loc[day] @ z)
        earned.append(exposures[-1] * factor_return)
    table, days = result.attribution.table.set_index("style"), len(result.equity) - 1
    assert table.index.tolist() == ["market", "column:value", "rest"]
    assert table.loc["column:value", "return"] == pytest.approx(sum(earned) / days * result.periods_per_year)
    assert table.loc["column:value", "exposure"] == pytest.approx(sum(exposures) / days)
    assert table["return"].sum() == pytest.approx(result.equity["return"][1:].mean() * result.periods_per_year)
    assert table["share"].sum() == pytest.approx(1)


def test_a_style_that_is_traded_anew_at_each_open_is_credited_with_the_session():
    bars = simulate_market(30, 400, edge="linear", strength=0.2, seed=6, fair=True).bars
    bars["today"] = bars.groupby("symbol")["close"].pct_change()
    forecasts = predicted(bars, 0.5 - bars["today"])[bars["date"] >= DATES[30]]
    result = backtest(MarketData(bars), forecasts, ["column:today"], cost_bps=0, borrow_bps=0)
    style = result.attribution.table.set_index("style").loc["column:today"]
    assert style["low"] > 0 and style["share"] == pytest.approx(1, abs=0.1)


def test_holding_everything_is_the_market_and_an_edge_of_its_own_is_the_rest():
    held = backtest(strategy="long_flat", threshold=0, cost_bps=0).attribution.table.set_index("style")
    assert held.loc["market", "exposure"] == pytest.approx(1, abs=0.01)
    assert held["return"].drop("market").abs().max() < 0.005
    edge = backtest().attribution
    assert edge.table["style"].tolist() == ["market", *STYLES, "rest"]
    assert edge.table["low"].iloc[-1] > 0 and "luck" not in edge.sentence
    assert backtest(styles=["column:value"]).attribution.table["high"].iloc[-1] < 0.02


def test_a_backtest_says_which_styles_it_lacks():
    attribution = backtest(MarketData(BARS.drop(columns="volume"))).attribution
    assert attribution.notes == ("Styles left out of the attribution: size (the bars have no volume).",)


RETURNS = wide(BARS["close"]).pct_change().iloc[1:]
FACTORS = pd.DataFrame(
    {"Mkt-RF": RETURNS.mean(axis=1), "HML": (RETURNS * wide(BARS["value"]).shift()).mean(axis=1).iloc[1:], "RF": 1e-4}
)


def with_factors(factors):
    table = SideTable("french", factors.rename_axis("date").reset_index(), TableSettings(file="f", lag=1), "f")
    return MarketData(BARS, (table,))


@pytest.mark.parametrize("period", [None, "ME"])
def test_loadings_and_alpha_equal_statsmodels(period):
    def compounded(returns):
        return returns if period is None else ((1 + returns).resample(period).prod() - 1)

    factors = compounded(FACTORS)
    settings = {"strategy": "long_flat", "factor_returns": "french", "factor_units": "percent"}
    result = backtest(with_factors(100 * factors), **settings)
    equity = result.equity.set_index("date")
    net = equity["net"].shift().iloc[1:]
    ours = compounded(equity["return"].iloc[1:]).iloc[slice(1, -1) if period else slice(None)]
    ours -= (net.resample(period).mean() if period else net)[ours.index] * factors["RF"][ours.index]
    x = sm.add_constant(factors.loc[ours.index, ["Mkt-RF", "HML"]], prepend=False)
    lags, periods = (4, 12) if period else (10, result.periods_per_year)
    fit = sm.OLS(ours, x).fit(cov_type="HAC", cov_kwds={"maxlags": lags, "use_correction": True}, use_t=True)
    expected = pd.concat([fit.params, fit.conf_int()], axis=1).mul([1, 1, periods], axis=0)
    loadings = result.attribution.loadings
    assert loadings["factor"].tolist() == ["Mkt-RF", "HML", "alpha"]
    np.testing.assert_allclose(loadings[["loading", "low", "high"]], expected, rtol=1e-6)
    np.testing.assert_allclose(loadings["statistic"], fit.tvalues, rtol=1e-6)
    assert "RF in french is taken as the risk-free rate, and not as a factor." in result.attribution.notes


def test_a_file_in_fractions_gives_what_a_table_in_percent_does(tmp_path):
    FACTORS.iloc[100:].to_csv(tmp_path / "factors.csv", date_format="%Y%m%d", index_label="")
    from_file = backtest(factor_returns=tmp_path / "factors.csv", factor_units="fractions").attribution
    from_table = backtest(with_factors(100 * FACTORS.iloc[100:]), factor_returns="French", factor_units="%").attribution
    pd.testing.assert_frame_equal(from_file.loadings, from_table.loadings)
    assert any("covers 799 of the backtest's" in note for note in from_file.notes)


@pytest.mark.parametrize(
    ("factors", "settings", "cause"),
    [
        (FACTORS, {"factor_units": "none"}, "needs factor_units: percent if"),
        (FACTORS * 100, {}, "Read as fractions.*should be percent"),
        (FACTORS, {"factor_units": "percent"}, "Read as percent.*should be fractions"),
        (FACTORS, {"factor_returns": "fama"}, r"neither a file nor one of this run's tables \(french\)"),
        (FACTORS.iloc[:50], {}, "covers 20 days of the backtest"),
        (FACTORS.assign(twice=2 * FACTORS["HML"]), {}, "a mix of the others"),
        (FACTORS.assign(HML="high"), {}, "HML holds text"),
        (FACTORS.assign(RF=FACTORS["RF"].mask(FACTORS.index == DATES[9], -0.9999)), {}, "RF has a return of -99.99%"),
    ],
)
def test_factor_returns_that_cannot_be_used_are_refused(factors, settings, cause):
    with pytest.raises(InputError, match=cause):
        backtest(with_factors(factors), **{"factor_returns": "french", "factor_units": "fractions"} | settings)


def weights(bars=BARS, **settings):
    market = Market(MarketData(bars), set(bars["symbol"]))
    signals = lay_signals(market, FORECASTS.merge(bars[["date", "symbol"]]))
    found = target_weights(market, signals, BacktestSettings(**{"strategy": "rank"} | settings))
    return pd.DataFrame(found, market.grid.dates, market.grid.symbols).iloc[30:]


@pytest.mark.parametrize("neutral", ["value", "column:value"])
def test_neutral_weights_are_the_residuals_of_statsmodels(neutral):
    day = DATES[400]
    value, scores = wide(BARS["value"]).loc[day], FORECASTS[FORECASTS["date"] == day]["probability"].rank()
    residual = sm.OLS(scores.to_numpy(), sm.add_constant(np.column_stack([value, value.rank()]))).fit().resid
    np.testing.assert_allclose(weights(neutral=neutral).loc[day], residual / np.abs(residual).sum(), atol=1e-6)


def test_a_book_stays_neutral_to_a_feature_under_sizing_and_a_cap():
    found = weights(neutral="change_21", sizing="inverse_volatility", smoothing=3, max_weight=0.05)
    change = np.log(wide(BARS["close"])).diff(21)
    assert (found * change).sum(axis=1).abs().max() < 1e-6 and found.sum(axis=1).abs().max() < 1e-9
    assert found.abs().max(axis=None) <= 0.05 + 1e-12 and found.abs().sum(axis=1).mean() > 0.8


@pytest.mark.parametrize(("settings", "left"), [({}, 0.2), ({"strategy": "top_bottom", "top_k": 6}, 0.3)])
def test_neutral_to_styles_takes_their_exposure_out_of_the_attribution(settings, left):
    plain, neutral = (
        backtest(styles=["size", "column:value"], neutral=neutral, **settings) for neutral in ("none", "Styles")
    )
    before, after = (one.attribution.table.set_index("style")["exposure"]["column:value"] for one in (plain, neutral))
    assert before > 0.5 and abs(after) < left * before
    assert "regression on size, column:value" in neutral.description


def test_neutral_weights_read_no_later_bar():
    earlier = weights(BARS[BARS["date"] <= DATES[500]].reset_index(drop=True), neutral="styles")
    assert earlier.abs().sum(axis=1).min() > 0.99
    np.testing.assert_allclose(earlier, weights(neutral="styles").loc[: DATES[500]], atol=1e-8)


def test_the_paper_account_holds_what_the_backtest_does():
    styles, settings = ["beta", "column:value"], {"strategy": "rank", "neutral": "styles", "smoothing": 3}
    market = Market(MarketData(BARS), set(BARS["symbol"]), styles=styles_of(Study(styles=styles)))
    paper = follow(market, FORECASTS, BacktestSettings(**settings), 1)
    np.testing.assert_allclose(paper.book.equity, backtest(styles=styles, **settings).equity["equity"])


def test_numbers_that_symbols_share_are_still_categories():
    by_code = weights(neutral="code").T.groupby(BARS.groupby("symbol")["code"].first()).sum()
    assert by_code.abs().max(axis=None) < 1e-9
    assert any("takes each of its numbers as a category" in note for note in backtest(neutral="code").notes)


def test_other_styles_make_another_trial_and_factor_returns_make_none():
    given = {"strategy": "rank", "neutral": "styles"}
    (plain,), (other,) = (study_settings(Study(**own), given) for own in ({}, {"styles": ["size"]}))
    assert plain.key() == "rank borrow_bps=50 cost_bps=5 neutral=styles" != other.key()
    assert BacktestSettings(**given, factor_returns="french", factor_units="percent").key() == plain.key()


@pytest.mark.parametrize(
    ("data", "neutral", "cause"),
    [
        (MarketData(BARS).only([f"S000{number}" for number in range(8)]), "styles", "needs 14 symbols"),
        (replace(MarketData(BARS), bars=BARS.drop(columns="volume")), "size", "the bars have no volume"),
        (MarketData(BARS), "momentun", "no column 'momentun'.*Did you mean 'momentum'"),
    ],
)
def test_a_neutral_that_cannot_work_is_refused(data, neutral, cause):
    with pytest.raises(InputError, match=cause):
        backtest(data, FORECASTS.merge(data.bars[["date", "symbol"]]), neutral=neutral)
