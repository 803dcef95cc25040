"""The groups beyond `all`, each formula against pandas, SciPy or a literal date."""

from dataclasses import replace

import numpy as np
import pandas as pd
import pytest
from scipy import stats

from nextbar.data.market import MarketData
from nextbar.data.resampling import resample
from nextbar.data.simulated import simulate_market
from nextbar.data.universe import Universe
from nextbar.features.audit import audit_features
from nextbar.features.catalogue import GROUPS_IN_ALL, catalogue
from nextbar.features.feature_set import FeatureSet
from nextbar.study.inputs import UniverseSettings
from nextbar.study.timeline import DAY, TIMELINES


def with_sectors(bars):
    return bars.assign(sector=np.where(bars["symbol"] < "S0003", "banks", "mines"))


BARS = with_sectors(simulate_market(6, 800, seed=5).bars)
# A dividend, and a day with no reported volume.
BARS["adj_close"] = BARS["close"] * np.where(BARS["date"] < "2001-03-01", 0.97, 1)
BARS.loc[300, "volume"] = 0
WIDE = BARS.pivot(index="date", columns="symbol")
OPEN, HIGH, LOW, CLOSE = (np.log(WIDE[name] * WIDE["adj_close"] / WIDE["close"]) for name in WIDE.columns.unique(0)[:4])
VOLUME, STEP = np.log(WIDE["volume"].replace(0, np.nan)), CLOSE.diff()
GROUPS = sorted({feature.group for feature in catalogue(DAY).values()} - set(GROUPS_IN_ALL))


def features_of(settings, data=None, lag=False):
    data = data or MarketData(BARS)
    matrix = FeatureSet.of(settings, data.timeline, lag).compute(data)
    index = pd.MultiIndex.from_frame(data.prices[["date", "symbol"]].take(matrix.rows))
    return pd.DataFrame(matrix.values, index, matrix.names).unstack()


def last(values, bars, least=None):
    return values.rolling(bars, min_periods=least or bars - bars // 4)


def rolling_oracles(span):
    """Of the first symbol, on a stretch that holds the dividend and the missing volume."""
    close, high, low, volume, step = (one.iloc[200:330, 0] for one in (CLOSE, HIGH, LOW, VOLUME, STEP))
    fits = {
        close.index[at]: stats.linregress(np.arange(span), close.iloc[at - span + 1 : at + 1]) for at in range(70, 130)
    }
    line = pd.DataFrame({day: fit[:3] for day, fit in fits.items()}, ["slope", "level", "fit"]).T
    since_high, since_low = (last(one, span).apply(lambda x: np.argmax(x[::-1]), raw=True) for one in (high, -low))
    flow = step.abs() * np.exp(volume)
    oracles = {
        "change": close.diff(span),
        "from_mean": close - last(close, span).mean(),
        "from_median": close - last(close, span).median(),
        "price_spread": last(close, span).std(ddof=0),
        "price_rank": 2 * (last(close, span).rank() - 1) / (span - 1) - 1,
        "slope": line["slope"],
        "trend_fit": line["fit"] ** 2,
        "off_trend": close - line["level"] - line["slope"] * (span - 1),
        "up_bars": last(step > 0, span).mean() - last(step < 0, span).mean(),
        "gain_balance": last(step, span).sum() / last(step.abs(), span).sum(),
        "from_high": close - last(high, span).max(),
        "from_low": close - last(low, span).min(),
        "in_channel": (close - last(low, span).min()) / (last(high, span).max() - last(low, span).min()),
        "since_high": since_high,
        "since_low": since_low,
        "high_after_low": since_low - since_high,
        "price_with_volume": last(close, span).corr(volume),
        "return_with_volume": last(step, span).corr(volume.diff()),
        "volume_from_mean": volume - last(volume, span).mean(),
        "volume_spread": last(volume, span).std(ddof=0),
        "volume_balance": last(volume.diff(), span).sum() / last(volume.diff().abs(), span).sum(),
        "flow_spread": last(flow, span).std(ddof=0) / last(flow, span).mean(),
    }
    return {f"{name}_{span}": values.loc[line.index].to_frame("S0000") for name, values in oracles.items()}


def candle_oracles():
    return {
        "change_1": STEP,
        "bar_length": HIGH - LOW,
        "from_typical": (2 * CLOSE - HIGH - LOW) / 3,
        "body": CLOSE - OPEN,
        "body_share": (CLOSE - OPEN) / (HIGH - LOW),
        "upper_wick": HIGH - OPEN.where(OPEN > CLOSE, CLOSE),
        "lower_wick": OPEN.where(OPEN < CLOSE, CLOSE) - LOW,
    }


def cross_section_oracles():
    def realised(values, bars):
        return last(values**2, bars).mean() ** 0.5 + 1e-5

    def earlier(values, lags):
        return pd.concat([values.shift(bars) for bars in lags]).groupby(level=0).mean()

    market = STEP.clip(-0.25, 0.25)[21:].mean(axis=1).reindex(STEP.index)
    beta = last(STEP, 252, 63).cov(market).div(last(market, 252, 63).var(), axis=0)
    residual = STEP - beta.shift().fillna(1).mul(market, axis=0)
    noise, value = realised(residual, 63), WIDE["close"] * np.exp(VOLUME)
    above = VOLUME - last(VOLUME, 63).mean().shift()
    abnormal = above.sub(above.mean(axis=1), axis=0)
    heavy, tamed = residual * (abnormal > np.log(2)), residual.clip(-4 * noise, 4 * noise).where(noise.notna())
    assert heavy.abs().sum().min() > 0

    def alike(series):
        return pd.DataFrame(dict.fromkeys(STEP, series))

    return {
        **{f"residual_return_{n}": last(residual, n).mean() * n**0.5 / noise for n in (1, 5, 21, 63)},
        "residual_momentum": (last(residual, 231).mean() / last(residual, 231).std(ddof=0)).shift(21),
        "beta": beta,
        "market_correlation": last(STEP, 252).corr(market),
        "residual_volatility": np.log(noise),
        "residual_volatility_trend": np.log(noise / realised(residual, 252)),
        "residual_skew": last(residual**3, 252).mean() / realised(residual, 252) ** 3,
        "best_residual": last(residual, 21).max(),
        "worst_residual": last(residual, 21).min(),
        **{f"abnormal_volume_{n}": last(abnormal, n).mean() for n in (1, 5, 21)},
        **{f"heavy_volume_return_{n}": last(heavy, n).mean() * n**0.5 / noise for n in (5, 63, 252)},
        "usual_volume_return_21": last(residual - heavy, 21).mean() * 21**0.5 / noise,
        "same_week": earlier(last(tamed, 5).mean(), (246, 498, 750)),
        "same_month": earlier(last(tamed, 21).mean(), (237, 489, 741)),
        "volume_due_yearly": earlier(last(abnormal, 5).mean(), (246, 498, 750)),
        "volume_due_quarterly": earlier(last(abnormal, 5).mean(), (57, 120, 183, 246)),
        **{f"market_move_{n}": alike(last(market, n).mean() * n**0.5 / realised(market, 21)) for n in (1, 5, 21, 252)},
        "market_volatility": alike(np.log(realised(market, 21))),
        "momentum": last(STEP, 231).mean().shift(21),
        "earlier_years": last(STEP, 504).mean().shift(252),
        "from_year_high": CLOSE - last(CLOSE, 252).max(),
        **{f"overnight_{n}": last(OPEN - CLOSE.shift(), n).mean() for n in (5, 21, 252)},
        **{f"intraday_{n}": last(CLOSE - OPEN, n).mean() for n in (5, 21, 252)},
        "volume_trend": last(VOLUME, 63).mean() - last(VOLUME, 252).mean(),
        "value_traded": last(np.log(value), 63).mean(),
        "illiquidity": np.log(last(STEP.abs() / value, 63).mean() * 1e6),
    }


def calendar_oracles():
    dates = CLOSE.index.to_series()
    left = dates.map(lambda day: len(pd.bdate_range(day, day + pd.offsets.MonthEnd(0))) - 1)
    third_fridays = pd.date_range("2000", "2004", freq="WOM-3FRI")
    names = ("monday", "tuesday", "wednesday", "thursday", "friday")
    angle = 2 * np.pi * dates.dt.strftime("%j").astype(int) / 365.25
    oracles = {
        **{name: dates.dt.day_name().str.lower() == name for name in names},
        **{name: dates.dt.month_name().str.lower() == name for name in ("january", "december")},
        "year_sine": np.sin(angle),
        "year_cosine": np.cos(angle),
        "month_of_quarter": dates.dt.month - 3 * (dates.dt.quarter - 1),
        "weekdays_left_in_month": left,
        "turn_of_month": left.isin([0, 1]) | dates.dt.day.isin([1, 2, 3]),
        "expiry_week": dates.dt.to_period("W").isin(third_fridays.to_period("W")),
    }
    return {name: values.astype(float).to_frame("S0000") for name, values in oracles.items()}


def test_every_formula_matches_its_oracle():
    oracles = candle_oracles() | cross_section_oracles() | calendar_oracles()
    for span in (5, 10, 21, 63):
        oracles |= rolling_oracles(span)
    found = features_of(GROUPS)
    assert set(oracles) == set(found.columns.unique(0))
    for name, expected in oracles.items():
        expected = expected.loc[found.index[0] :]
        assert expected.notna().any(axis=None), name
        actual = found[name].loc[expected.index, expected.columns]
        np.testing.assert_allclose(actual, expected, rtol=2e-5, atol=1e-7, err_msg=name)


@pytest.mark.parametrize("interval", TIMELINES.values(), ids=TIMELINES)
def test_the_groups_pass_the_audit_and_have_values_at_every_interval(interval):
    bars = simulate_market(5, {"day": 850, "week": 1000, "month": 1300}[interval.name]).bars
    bars = bars if interval is DAY else resample(bars, interval, bars["date"].max())[0]
    data = MarketData(with_sectors(bars), timeline=interval)
    settings = [*GROUPS, "selection", "net(sector):beta", "mean(sector):momentum", "rank(sector):momentum"]
    features = FeatureSet.of(settings, interval, interval.name == "week")
    assert audit_features(data, features, seed=0) == []
    values = features.compute(data).values
    assert not np.isinf(values).any() and np.isfinite(values).any(axis=0).all()


def test_ranks_match_pandas_with_ties_gaps_and_infinities():
    values = np.random.default_rng(0).choice([-np.inf, -1, 0, 0.5, 3, np.inf, np.nan], len(BARS))
    data = MarketData(BARS.assign(score=values))
    scores = data.bars.pivot(index="date", columns="symbol", values="score")[21:]
    expected = (scores.rank(axis=1) - 0.5).div(scores.count(axis=1), axis=0)
    np.testing.assert_allclose(features_of(["rank:column:score"], data), expected)


def test_all_keeps_its_meaning():
    assert len(FeatureSet.of(["all"], DAY).features) == 28


def test_a_feature_is_set_against_its_category():
    found = features_of(["rank(sector):change_5", "mean(sector):change_5", "net(sector):change_5", "net:change_5"])
    change = CLOSE.diff(5)[21:]
    by_sector = change.T.groupby(WIDE["sector"].iloc[0])
    mean = by_sector.transform("mean").T
    expected = {
        "rank(sector)": ((by_sector.rank() - 0.5) / by_sector.transform("count")).T,
        "mean(sector)": mean,
        "net(sector)": change - mean,
        "net": change.sub(change.mean(axis=1), axis=0),
    }
    for how, values in expected.items():
        np.testing.assert_allclose(found[f"{how}:change_5"], values, atol=1e-7, err_msg=how)


def test_symbols_outside_the_universe_change_nothing():
    inside = [f"S000{number}" for number in range(5)]
    spells = pd.DataFrame(
        {"symbol": inside, "first": BARS["date"].min(), "last": pd.Series(pd.NaT, range(5), "M8[ns]")}
    )
    data = MarketData(BARS, universe=Universe(UniverseSettings(file="members.csv"), spells))
    alone = replace(data.only(inside), universe=None)
    pd.testing.assert_frame_equal(features_of(["selection"], data), features_of(["selection"], alone))


def test_where_markets_close_at_different_hours_what_compares_symbols_lags_once():
    settings = ["selection", "residual", "risk", "abnormal_volume", "net(sector):beta", "rank:net:beta"]
    prompt, lagged = features_of(settings), features_of(settings, lag=True)
    pd.testing.assert_frame_equal(lagged[1:], prompt.shift()[1:])


def test_the_lookback_is_enough_to_serve_the_same_values():
    bars = simulate_market(5, 3000, seed=1).bars
    needed = 1 + max(feature.lookback for feature in FeatureSet.of(["selection"], DAY).features)
    recent = bars[bars["date"] >= bars["date"].unique()[-needed]].reset_index(drop=True)
    whole, part = (features_of(["selection"], MarketData(one)).iloc[-1] for one in (bars, recent))
    pd.testing.assert_series_equal(whole, part)


def test_flat_prices_give_no_infinity():
    stuck = (BARS["symbol"] == "S0001") & (BARS["date"] > "2001")
    bars = BARS.copy()
    bars.loc[stuck, ["open", "high", "low", "close", "adj_close", "volume"]] = 50.0
    found = features_of(GROUPS, MarketData(bars))
    assert found.abs().max(axis=None) < 1000
    assert found["trend_fit_21"]["S0001"].iloc[-1] == found["gain_balance_21"]["S0001"].iloc[-1] == 0
