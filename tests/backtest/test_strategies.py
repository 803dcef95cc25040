import numpy as np
import pandas as pd
import pytest

from nextbar import InputError, simulate
from nextbar.study.trading import BacktestSettings
from tests.backtest.cases import bars_of, coin_flips, panel, predicted, random_bars, run_backtest
from tests.stages import labels_of


def free(**settings):
    return BacktestSettings(cost_bps=0, borrow_bps=0, **settings)


def weights_for(probabilities, **settings):
    bars = panel(*(bars_of(symbol, [10, 10]) for symbol in "ABCD"))
    result = run_backtest(bars, predicted(bars[::2], probabilities, up_rate=0.53), free(**settings), horizon=1)
    return list(result.positions.set_index("symbol")["weight"].reindex(list("ABCD"), fill_value=0))


@pytest.mark.parametrize(
    ("settings", "expected"),
    [
        ({}, [0, 0, 0.25, 0.25]),
        ({"threshold": 0.5}, [0, 0.25, 0.25, 0.25]),
        ({"strategy": "long_short", "band": 0.02}, [-0.25, 0, 0, 0.25]),
        ({"strategy": "sized"}, [-0.25, -0.1, 0.05, 0.25]),
        ({"strategy": "top_bottom"}, [-0.5, 0, 0, 0.5]),
        ({"strategy": "top_bottom", "top_k": 2}, [-0.25, -0.25, 0.25, 0.25]),
    ],
)
def test_probabilities_become_weights(settings, expected):
    assert weights_for([0.4, 0.51, 0.54, 0.7], **settings) == pytest.approx(expected)


def test_tied_symbols_share_a_place():
    assert weights_for([0.4, 0.5, 0.6, 0.6], strategy="top_bottom") == pytest.approx([-0.5, 0, 0.25, 0.25])
    assert weights_for([0.5] * 4, strategy="top_bottom") == [0] * 4


def test_top_k_must_fit_the_panel():
    with pytest.raises(InputError, match=r"top_k=3 needs 6 symbols.*2 or less"):
        weights_for([0.4, 0.5, 0.6, 0.7], strategy="top_bottom", top_k=3)


@pytest.mark.parametrize("horizon", [1, 3, 10])
@pytest.mark.parametrize("fill", ["open", "close"])
def test_perfect_foresight_earns_exactly_its_labels_returns(horizon, fill):
    rng = np.random.default_rng(0)
    days = pd.date_range("2024-01-01", periods=90)
    bars = panel(random_bars("COIN", days, rng), random_bars("STOCK", days[days.day_of_week < 5].delete([7, 20]), rng))
    bars = bars if fill == "open" else bars.drop(columns="open")
    label = labels_of(bars, horizon=horizon)["label"]
    result = run_backtest(bars, predicted(bars, label), free(strategy="long_short"), horizon=horizon)

    # Each prediction stakes its share of the equity at its fill, and earns the move that its label describes.
    by_symbol = bars.groupby("symbol")
    move = by_symbol[fill].shift(-1 - horizon) / by_symbol[fill].shift(-1) - 1
    assert ((move > 0) == label)[label.notna()].all()
    equity = result.equity.set_index("date")["equity"]
    held = result.positions.pivot(index="date", columns="symbol", values="value")
    session = (bars[fill] / bars["close"] - 1).groupby([bars["date"], bars["symbol"]]).first().unstack()
    equity_at_fill = equity.add((held * session).sum(axis=1), fill_value=0)
    stake = by_symbol["date"].shift(-1).map(equity_at_fill) / 2 / horizon
    earned = (stake * move.abs()).groupby(bars["symbol"]).sum()
    assert list(result.by_symbol["profit"]) == pytest.approx(list(earned), abs=1e-12)
    assert result.strategy.total_return == pytest.approx(earned.sum(), abs=1e-12)
    assert result.fills == f"next {fill}"


def test_a_closed_market_keeps_its_share_and_its_rank():
    days = pd.date_range("2024-01-01", periods=14)
    stock = bars_of("STOCK", [10] * 10)
    bars = panel(bars_of("COIN", [10] * 14, dates=days), stock)
    predictions = predicted(bars, np.where(bars["symbol"] == "COIN", 0.6, 0.55))
    for strategy, stock_weight in (("long_flat", 0.5), ("top_bottom", -0.5)):
        result = run_backtest(bars, predictions, free(strategy=strategy), horizon=1)
        assert list(result.positions["weight"]) == pytest.approx([0.5, stock_weight] * 13)


def test_later_data_changes_nothing_earlier():
    rng = np.random.default_rng(0)
    days = pd.bdate_range("2024-01-01", periods=60)
    bars = panel(random_bars("A", days, rng), random_bars("B", days[::2], rng), random_bars("LATE", days[40:], rng))
    predictions, known = coin_flips(bars), bars["date"] <= days[30]
    for strategy in ("long_flat", "long_short", "top_bottom", "sized"):
        settings = BacktestSettings(strategy=strategy)
        whole = run_backtest(bars, predictions, settings, horizon=3).equity
        early = run_backtest(bars[known], predictions[known], settings, horizon=3).equity
        pd.testing.assert_frame_equal(early, whole[:31])


def test_the_benchmark_rebalances_only_when_a_symbol_joins_or_leaves():
    rng = np.random.default_rng(0)
    days = pd.bdate_range("2024-01-01", periods=60)
    bars = panel(random_bars("A", days, rng), random_bars("GONE", days[:40], rng), random_bars("LATE", days[20:], rng))
    weights = pd.DataFrame(
        [[1 / 2, 1 / 2, 0], [1 / 3] * 3, [1 / 2, 0, 1 / 2]], index=days[[0, 20, 40]], columns=["A", "GONE", "LATE"]
    )
    result = run_backtest(bars, coin_flips(bars), BacktestSettings(), horizon=5)
    np.testing.assert_allclose(result.equity["benchmark_equity"], simulate(bars, weights, cost_bps=5).equity)


def test_bars_with_no_prediction_open_nothing_and_are_reported():
    bars = bars_of("A", [10] * 6)
    predictions = predicted(bars, 0.9).drop(2)
    result = run_backtest(bars, predictions, free(), horizon=1)
    assert list(result.equity["exposure"]) == [0, 1, 1, 0, 1, 1]
    assert "no prediction" in " ".join(result.notes)
