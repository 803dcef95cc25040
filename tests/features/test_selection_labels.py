"""top_vs_bottom, triple_barrier, large_move and a user's function."""

from pathlib import Path

import numpy as np
import pandas as pd
import pytest

from nextbar import InputError
from nextbar.api.evaluate import plan_and_frames
from nextbar.data.market import MarketData
from nextbar.data.simulated import simulate_market
from nextbar.features.labels import choose_label
from nextbar.research.sweep import trading_settings
from nextbar.study.settings import Study
from tests.stages import dataset_of, labels_of, plan_of, ready_of, result_of, scored_rows

BARS = simulate_market(10, 320, seed=2).bars
EXAMPLE = f"{Path(__file__).parents[2] / 'examples' / 'labels.py'}:trend_pays"


def checked(bars=BARS, **settings):
    keys = dataset_of(bars, **settings | {"features": "return_1"}).keys
    return plan_of(**settings).label.check(keys, MarketData(bars))


def test_top_vs_bottom_trains_on_the_extremes_and_scores_every_row():
    ready = ready_of(BARS, label="top_vs_bottom", extremes=0.2, models="logistic", folds=1, tune=False)
    keys = ready.dataset.keys
    trained = keys.take(ready.folds.prepared(ready.folds.folds.tested[0]).rows)
    ranks = keys.groupby("date")["forward_return"].rank()[trained.index]
    assert ranks.groupby(trained["label"]).agg(set).to_dict() == {0: {1, 2}, 1: {9, 10}}
    assert set(trained.groupby("date").size()) == {4}
    rows = scored_rows(result_of(ready).comparison, "logistic")
    assert set(rows.groupby("date").size()) == {10}


def one_trade(*later):
    """Volatility is 1% a bar, so over 4 bars the barriers lie at 98 and 102 from a fill at 100."""
    close = 100 * np.exp(0.01 * (np.arange(31) % 2))
    bars = [*zip(close + 0.1, close + 0.2, close - 0.2, close, strict=True), *later, *[(100.5, 101, 100, 100.4)] * 6]
    frame = pd.DataFrame(bars, columns=["open", "high", "low", "close"], dtype=float)
    frame = frame.assign(date=pd.bdate_range("2024-01-01", periods=len(frame)), symbol="A")
    row = labels_of(frame, label="triple_barrier", horizon=4).iloc[30]
    bars_held = frame["date"].searchsorted(row["label_end"]) - 30
    return row["label"], bars_held, row["exit_price"], row["short_exit_price"], row["forward_return"]


CALM = (100, 101, 99, 100.2)


@pytest.mark.parametrize(
    ("later", "expected"),
    [
        ([(100, 103, 99, 99)], (1, 1, 102, 102, 0.02)),
        ([CALM, (100, 101, 97, 101)], (0, 2, 98, 98, -0.02)),
        ([CALM, (95, 104, 94, 103)], (0, 2, 95, 95, -0.05)),
        ([CALM, (100, 103, 97, 103)], (np.nan, 2, 98, 102, 0)),
        ([CALM] * 4 + [(99.5, 110, 99, 109)], (0, 5, np.nan, np.nan, -0.005)),
    ],
    ids=["upper", "lower", "gap", "both", "time"],
)
def test_how_a_barrier_trade_ends(later, expected):
    np.testing.assert_allclose(one_trade(*later), expected, rtol=1e-4, atol=1e-4)


@pytest.mark.parametrize("columns", [["open", "high", "low", "close"], ["close"]])
def test_barriers_match_a_walk_through_the_bars(columns):
    bars = BARS[["date", "symbol", *columns]][: 2 * 320]
    found = labels_of(bars, label="triple_barrier", horizon=6, barrier=0.8)
    for _, own in bars.groupby("symbol"):
        width = 0.8 * 6**0.5 * ((np.log(own["close"]).diff() ** 2).rolling(21).mean() ** 0.5 + 1e-5)
        rows = list(own.itertuples())
        for at in range(21, len(rows) - 1):
            entry = getattr(rows[at + 1], columns[0])
            top, bottom = entry * (1 + width.iloc[at]), entry * (1 - width.iloc[at])
            path = rows[at + 1 : at + 7] if "open" in columns else rows[at + 2 : at + 8]
            prices = [(bar.date, [getattr(bar, name) for name in columns]) for bar in path]
            touches = [(day, seen) for day, seen in prices if max(seen) >= top or min(seen) <= bottom]
            row = found.loc[rows[at].Index]
            if not touches:
                assert pd.isna(row["exit_date"])
                assert row["label_end"] == rows[at + 7].date if at + 7 < len(rows) else pd.isna(row["label_end"])
                continue
            day, seen = touches[0]
            price = seen[0] if not bottom < seen[0] < top else bottom if min(seen) <= bottom else top
            assert (row["exit_date"], row["label_end"], row["exit_price"]) == (day, day, pytest.approx(price))


def test_barrier_labels_are_purged_by_their_true_end_and_predictions_carry_the_exits():
    ready = ready_of(BARS, label="triple_barrier", horizon=10, models="logistic", folds=1, tune=False)
    fold, keys = ready.folds.folds.tested[0], ready.dataset.keys
    trained = keys.take(fold.training_rows(keys))
    assert trained["label_end"].max() < fold.test_start
    assert trained["date"].max() > fold.test_start - pd.offsets.BDay(10)
    predictions = result_of(ready).comparison.predictions().query("model == 'logistic'")
    np.testing.assert_array_equal(predictions["exit_price"], keys["exit_price"][fold.test])


@pytest.mark.parametrize(("settings", "size"), [({}, 0.03), ({"large_move": 0.05}, 0.05)])
def test_a_large_move_is_one_of_either_sign(settings, size):
    opens = BARS.groupby("symbol")["open"]
    move = opens.shift(-5) / opens.shift(-1) - 1
    found = labels_of(BARS, label="large_move", horizon=4, **settings)["label"]
    np.testing.assert_array_equal(found, ((move > size) | (move < -size)).astype(float).where(move.notna()))


def test_a_label_with_no_direction_cannot_be_traded():
    assert trading_settings(plan_of(label="triple_barrier").label, {})
    for label in ("large_move", EXAMPLE):
        with pytest.raises(InputError, match="which way"):
            trading_settings(choose_label(Study(label=label)), {})


def test_labels_of_other_sizes_are_other_lines():
    sizes = [{"label": "triple_barrier", "barrier": size} for size in (1, 2)]
    sizes += [{"label": "large_move", "large_move": size} for size in (None, 0.02)]
    assert len({plan_of(**settings).label.key for settings in sizes}) == 4


@pytest.mark.parametrize(
    ("settings", "cause"),
    [
        ({"label": "triple_barrier", "barrier": 20}, "nearly never touched.*Lower `barrier`"),
        ({"label": "triple_barrier", "barrier": 0.02}, "nearly always touched.*Raise `barrier`"),
        ({"label": "large_move", "large_move": 3}, r"0.0% of the moves.*at 0\.0"),
        ({"label": "large_move", "weights": "size"}, "Leave `size` out"),
        ({"label": "top_vs_bottom", "bars": BARS[: 4 * 320]}, "only 4. It needs 5"),
        ({"preset": "selection", "bars": BARS[: 3 * 320]}, "The preset selection.*only 3"),
        ({"label": "triple_barier"}, "Did you mean 'triple_barrier'"),
    ],
)
def test_a_label_that_cannot_serve_is_refused(settings, cause):
    with pytest.raises(InputError, match=cause):
        checked(**settings)


def test_a_function_gives_label_end_and_weight():
    (note,) = checked(BARS[:320], label=EXAMPLE)
    assert "often last 5 bars, and the horizon is 1" in note
    found, bars = labels_of(BARS, label=EXAMPLE, horizon=5), BARS.groupby("symbol")
    move = bars["close"].shift(-5) / bars["open"].shift(-1) - 1
    known = move.notna() & bars["close"].shift(63).notna()
    agrees = (move > 0) == (BARS["close"] > bars["close"].shift(63))
    np.testing.assert_array_equal(found["label"], agrees.astype(float).where(known))
    np.testing.assert_array_equal(found["label_end"], bars["date"].shift(-5))
    np.testing.assert_allclose(found["forward_return"], move)
    np.testing.assert_allclose(found["weight"][known], move[known].abs())


def test_a_notebooks_function_is_a_label_and_its_code_makes_it_another_try():
    def rises(bars):
        return bars["open"].shift(-2) > bars["open"].shift(-1)

    rises.directional = True
    plans = [plan_and_frames(BARS, {"label": one})[0] for one in (rises, lambda b: b.open > 1, lambda b: b.open > 2)]
    assert trading_settings(plans[0].label, {})
    found, built_in = plans[0].label.compute(MarketData(BARS)), labels_of(BARS)
    pd.testing.assert_frame_equal(found.dropna()[built_in.columns], built_in.dropna())
    assert len({plan.model_key(plan.models[0]) for plan in plans}) == 3


@pytest.mark.parametrize(
    ("result", "cause"),
    [
        ("dict(label=up(3), end=day(2))", "Look-ahead.*`label` changes with bars after its end"),
        ("dict(label=up(9))", "Look-ahead.*`label`"),
        ("dict(label=up(3), end=day(3), weight=close / close.mean())", "Look-ahead.*`weight`"),
        ("dict(label=up(3), end=day(-1))", "ends on 2000-01-03, before it starts"),
        ("dict(label=up(3), end=day(0))", "before it starts"),
        ("dict(label=up(3), weight=-1)", "S0000 on 2000-01-03 the weight -1"),
        ("dict(label=up(3), weight=float('inf'))", "the weight inf"),
        ("dict(label=2 * up(3) - 1)", "the label -1. Use 1 and 0"),
        ("dict(label=up(3), end=3)", "numbers, not dates"),
        ("dict(target=up(3))", "its columns are target"),
        ("1 / 0", "failed on S0000 .ZeroDivisionError"),
    ],
)
def test_a_faulty_function_is_refused(tmp_path, result, cause):
    (file := tmp_path / "mine.py").write_text(
        "import pandas as pd\n"
        "def label(bars):\n"
        "    close = bars['close']\n"
        "    up = lambda ahead: close.shift(-ahead) > close\n"
        "    day = lambda ahead: bars.index.to_series().shift(-ahead)\n"
        f"    return pd.DataFrame({result})\n"
    )
    with pytest.raises(InputError, match=cause):
        checked(BARS[:320], label=f"{file}:label", horizon=3)
