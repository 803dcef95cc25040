import numpy as np
import pandas as pd
import pytest

from benchmarks.untradable import ROWS, claims
from benchmarks.verdict import QUICK
from nextbar import evaluate
from nextbar.data.fills import FREE, LIMIT_DOWN, LIMIT_UP, NO_VOLUME, tradable_prices
from nextbar.data.opening import open_market
from nextbar.data.simulated import simulate_half_opened, simulate_limits, simulate_market
from nextbar.data.stored import StoredMarket
from nextbar.errors import DataWarning
from nextbar.study.settings import Study
from nextbar.train.plan import Plan
from tests.fake_yahoo import FakeYahoo


def at_open(bars, fill="auto"):
    return tradable_prices(bars, fill)["fill_at_open"].to_numpy()


def test_an_open_next_to_the_last_close_is_stale():
    bars = simulate_market(1, 500, edge="bounce").bars
    assert not at_open(bars)[10:].any() and at_open(bars, "open").all()


def test_a_missing_day_does_not_make_a_stale_open_real():
    assert not at_open(simulate_market(1, 500, edge="bounce").bars.drop(index=[200, 300, 301]))[10:].any()


def test_staleness_is_judged_against_the_symbols_own_volatility():
    bars = simulate_market(1, 500).bars
    gaps = 1 + 0.001 * np.random.default_rng(0).choice([-1, 1], 500)
    for power, real in ((0.2, True), (5, False)):
        close = bars["close"] ** power
        assert (at_open(bars.assign(close=close, open=close.shift() * gaps))[40:] == real).all()


@pytest.mark.parametrize("days", [1, 5, 21])
def test_real_overnight_moves_keep_their_open_fills_in_bars_of_any_length(days):
    bars = simulate_market(1, 4200).bars
    longer = bars.groupby(bars.index // days).agg({"date": "last", "symbol": "last", "open": "first", "close": "last"})
    assert at_open(longer).all()


def test_the_fill_is_judged_from_the_past_alone():
    real, stale = simulate_market(1, 300).bars, simulate_market(1, 300, edge="bounce").bars
    bars = pd.concat([real[:150], stale[150:]])
    whole = at_open(bars)
    assert whole[:180].all() and not whole[191:].any()
    for stop in (150, 170, 186, 200):
        np.testing.assert_array_equal(at_open(bars[:stop]), whole[:stop])


def test_the_gap_test_finds_a_half_shown_night_from_the_past_alone():
    bars = simulate_half_opened(1, 900)
    whole = at_open(bars)
    assert whole[:30].all() and not whole[500:].any()
    for stop in (100, 250, 600):
        np.testing.assert_array_equal(at_open(bars[:stop]), whole[:stop])
    assert at_open(simulate_market(20, 900, edge="overnight", strength=0.25).bars).all()


def test_an_index_fills_at_the_close_even_after_it_is_stored(monkeypatch, tmp_path):
    names = {"S0000": "^ONE", "S0001": "000001.SS", "S0002": "STOCK"}
    bars = simulate_market(3, 60).bars.replace({"symbol": names})
    FakeYahoo(bars, kinds={"000001.SS": "INDEX"}).install(monkeypatch)
    for study, expected in ((Study(symbols=list(names.values())), {"STOCK"}), (Study(demo=True), set())):
        data = StoredMarket.save(tmp_path, open_market(study)).load(tmp_path)
        assert set(data.prices.query("fill_at_open")["symbol"]) == expected and not data.columns
    assert at_open(bars, "open").all()


def blocks(*bars):
    """Each bar is its open, high, low, close and volume."""
    frame = pd.DataFrame(bars, columns=["open", "high", "low", "close", "volume"], dtype=float)
    prices = tradable_prices(frame.assign(symbol="A", date=pd.bdate_range("2024-01-01", periods=len(frame))))
    return list(zip(prices["open_block"], prices["close_block"], strict=True))


def test_a_locked_bar_teaches_the_limit_until_a_larger_move_disproves_it():
    found = blocks(
        (100, 101, 99, 100, 9),
        (100, 101, 99, 100, 9),
        (110, 110, 110, 110, 1),
        (121, 121, 110, 110, 9),  # opens at the limit, and then comes off it
        (110, 110, 99, 99, 9),
        (99, 99, 70, 70, 9),
        (77, 77, 70, 70, 9),
    )
    assert found[2:] == [(LIMIT_UP, LIMIT_UP), (LIMIT_UP, FREE), (FREE, LIMIT_DOWN), (FREE, FREE), (FREE, FREE)]


def test_one_price_is_no_lock_for_a_thin_symbol_or_a_fund():
    jump = (110, 110, 110, 110, 1)
    assert blocks((100, 101, 99, 100, 9), (100, 100, 100, 100, 1), jump)[-1] == (FREE, FREE)
    assert blocks((100, 100, 100, 100, 1), jump)[-1] == (FREE, FREE)


def test_a_bar_with_a_range_traded_whatever_its_volume():
    assert blocks((9, 10, 8, 9, 5), (9, 10, 8, 9, 0), (9, 9, 9, 9, 0))[1:] == [(FREE, FREE), (NO_VOLUME, NO_VOLUME)]


def test_locks_are_judged_from_the_past_alone():
    bars, columns = simulate_limits(1, 600, seed=1), ["open_block", "close_block"]
    whole = tradable_prices(bars)[columns]
    locked = np.flatnonzero(whole["open_block"])
    assert len(locked) > 5
    for stop in locked:
        pd.testing.assert_frame_equal(tradable_prices(bars[: stop + 1])[columns], whole[: stop + 1])


@pytest.mark.parametrize("row", ROWS[:2], ids=lambda row: row.title)
def test_moves_that_nobody_could_trade_earn_neither_skill_nor_profit(row):
    plan = Plan.from_study(Study(**QUICK | {"features": ["returns", "range"]} | row.settings))
    without, found = ([claims(plan, row.market(one, rule)) for one in range(3)] for rule in (False, True))
    assert np.sum(without, axis=0)[:2].min() >= 2
    assert np.sum(found, axis=0)[:2].max() == 0 and np.mean(found, axis=0)[2] < 0


def test_a_study_tells_of_its_fills_and_reads_a_column_of_delisting_returns():
    bars = simulate_limits(3, 420).replace({"symbol": {"S0002": "^ONE"}}).drop(index=range(400, 420))
    bars.loc[399, "dlret"] = -0.9
    with pytest.warns(DataWarning) as caught:
        result = evaluate(bars, models="logistic", features="returns", tune=False, folds=1, delisting_return="dlret")
    told = " ".join(str(one.message) for one in caught)
    assert "fill at the close: ^ONE" in told and "locked at a price limit" in told and "last bar's dlret" in told
    assert result.features.query("symbol == 'S0000'")["label"].iloc[-2] == 0


@pytest.mark.slow
def test_us_large_caps_rarely_lose_their_open_fills(shared_data):
    bars = pd.read_parquet(shared_data / "us350.parquet").sort_values(["symbol", "date"], ignore_index=True)
    gap, session = bars["open"] / bars.groupby("symbol")["close"].shift() - 1, bars["close"] / bars["open"] - 1
    repeats = (gap.abs() <= 1e-6).rolling(40, min_periods=10).sum() >= 8
    # By ranks, since a few large days would drown a plain correlation.
    follows = gap.fillna(0).rank().rolling(750).corr(session.rank()) > 0.1
    is_young = bars.groupby("symbol").cumcount() < 750
    assert (repeats | follows | is_young)[~at_open(bars)].all()
    assert (~at_open(bars)).sum() == 4018  # of 2 million
