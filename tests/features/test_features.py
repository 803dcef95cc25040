import numpy as np
import pandas as pd
import pytest

from nextbar import InputError
from nextbar.data.simulated import simulate_market
from nextbar.features.drift import measure_drift, reference
from nextbar.features.regimes import Regimes
from tests.stages import dataset_of, ready_of

BARS = simulate_market(3, 400, seed=1).bars


def table(bars, **settings):
    dataset = dataset_of(bars, **settings)
    index = pd.MultiIndex.from_frame(dataset.keys[["symbol", "date"]].astype({"symbol": str}))
    return pd.DataFrame(dataset.matrix.values, index, dataset.names).sort_index()


def test_formulas_agree_with_pandas():
    one = BARS[BARS["symbol"] == "S0001"].set_index("date")
    close, step = np.log(one["close"]), np.log(one["close"]).diff()

    def volatility(returns, bars):
        return (returns**2).rolling(bars).mean() ** 0.5 + 1e-5

    usual = volatility(step, 21)
    macd = close.ewm(span=12).mean() - close.ewm(span=26).mean()
    gain, loss = (side.clip(lower=0).ewm(alpha=1 / 14).mean() for side in (step, -step))
    expected = {
        "return_5": close.diff(5) / usual / 5**0.5,
        "lag_2": step.shift(2) / usual,
        "volatility_63": np.log(volatility(step, 63)),
        "ewma_volatility": np.log((step**2).ewm(span=32).mean() ** 0.5 + 1e-5),
        "range_volatility": np.log(volatility(np.log(one["high"] / one["low"]), 21) / np.log(16) ** 0.5 / usual),
        "above_average_50": (close - close.rolling(50).mean()) / usual / (50 / 3) ** 0.5,
        "rsi_14": 1 - 1 / (1 + gain / loss),
        "macd": (macd - macd.ewm(span=9).mean()) / usual,
        "stochastic_14": (close - close.rolling(14).min()) / (close.rolling(14).max() - close.rolling(14).min()),
        "volume_1_to_21": np.log(one["volume"]) - np.log(one["volume"]).rolling(21).mean(),
        "gap": np.log(one["open"] / one["close"].shift()) / usual,
    }
    ours = table(BARS).loc["S0001"]
    for name, values in expected.items():
        np.testing.assert_allclose(ours[name][-300:], values[-300:], rtol=1e-4, atol=1e-5, err_msg=name)


def test_no_feature_sees_the_level_of_prices_or_volume():
    rebased = BARS.assign(adj_close=BARS["close"] / 7, volume=BARS["volume"] * 7)
    assert len(set(table(BARS))) == 28
    pd.testing.assert_frame_equal(table(rebased), table(BARS), atol=1e-5)


def test_a_flat_price_gives_finite_features():
    flat = BARS.assign(open=5.0, high=5.0, low=5.0, close=5.0)
    assert np.isfinite(table(flat).loc["S0000"].iloc[-1]).all()


def test_closes_alone_get_the_groups_they_support_and_a_note():
    ready = ready_of(BARS[["date", "symbol", "close"]])
    dataset = ready.dataset
    assert {"return_1", "rsi_14", "market_return_1"} <= set(dataset.names)
    assert not {"gap", "range_volatility", "volume_1_to_21"} & set(dataset.names)
    assert "volume, range" in ready.remarks.notes[0]
    with pytest.raises(InputError, match="No feature is left"):
        dataset_of(BARS[["date", "symbol", "close"]], features=["volume"])


def test_market_features_are_the_dates_mean_and_lag_when_closes_differ():
    same_hour = table(BARS)
    mean = same_hour["return_1"].groupby("date").mean()
    np.testing.assert_allclose(same_hour.loc["S0000", "market_return_1"], mean, atol=1e-6)
    abroad = table(BARS.replace({"S0002": "S0002.HK"}))
    np.testing.assert_allclose(abroad.loc["S0000", "market_return_1"], mean.shift(), atol=1e-6)


def test_no_feature_reaches_across_dropped_bars():
    broken = BARS.assign(after_drop=BARS.index == 200)
    jumped = broken.assign(adj_close=broken["close"] * np.where(broken.index < 200, 100, 1))
    pd.testing.assert_frame_equal(table(jumped), table(broken), atol=1e-5)


def test_a_users_function_may_return_a_series_or_a_frame(tmp_path):
    (tmp_path / "mine.py").write_text(
        "def one(bars): return bars.close.pct_change().dropna()\n"
        "def two(bars): return bars[['high', 'low']].div(bars.close, axis=0)\n"
        "def undated(bars): return bars.close.reset_index(drop=True)\n"
    )
    ours = table(BARS, features=[f"{tmp_path}/mine.py:one", f"{tmp_path}/mine.py:two"])
    assert list(ours) == ["mine:one", "mine:two.high", "mine:two.low"]
    np.testing.assert_allclose(ours.loc["S0000", "mine:one"], BARS["close"][:400].pct_change()[21:], rtol=1e-6)
    with pytest.raises(InputError, match=r"mine:undated failed on S0000.*not indexed by"):
        table(BARS, features=[f"{tmp_path}/mine.py:undated"])


def test_regimes_find_planted_clusters_and_flag_a_far_point():
    rng = np.random.default_rng(0)
    centres = np.array([[-9, 0], [-3, 0], [3, 0], [9, 0]], dtype=np.float32)
    regimes = Regimes([0, 1]).fit(np.repeat(centres, 200, axis=0) + rng.normal(0, 0.3, (800, 2)))
    marked = regimes.transform(np.vstack([centres, [[9, 30]]]))
    assert marked[:4, 2:6].tolist() == np.eye(4).tolist()
    assert marked[:, 6].tolist() == [0, 0, 0, 0, 1]


def test_drift_flags_a_shifted_feature_and_not_a_steady_one():
    rng = np.random.default_rng(0)
    dates = pd.Series(pd.bdate_range("2010", periods=1000).repeat(10))
    known = dict(zip("ab", reference(rng.normal(size=(10_000, 2)), dates, seed=0), strict=True))
    later = rng.normal(size=(10_000, 2))
    later[-630:, 1] += 1
    drifts = measure_drift(later, dates, known)
    assert [(drift.feature, drift.drifted) for drift in drifts] == [("b", True), ("a", False)]
    # For normals a standard deviation apart the index is 1, a little less once binned.
    assert drifts[0].psi == pytest.approx(0.95, abs=0.2)
