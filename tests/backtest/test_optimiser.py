"""The strategy `custom`: a user's function from scores to weights."""

import sys
from functools import partial

import numpy as np
import pandas as pd
import pytest

from nextbar.backtest.market import Market, lay_signals
from nextbar.backtest.order_plan import plan_orders
from nextbar.errors import InputError
from nextbar.study.settings import Study
from nextbar.study.sweeps import study_settings
from nextbar.study.trading import BacktestSettings, choice_in
from tests.backtest.cases import as_market, coin_flips, rich_bars, run_backtest
from tests.backtest.test_orders import BARS, DATES, FORECASTS, account

BEST_TWO = "def weights(scores):\n    return dict.fromkeys(scores.nlargest(2).index, 0.5)\n"


def best(scores, count=2):
    return pd.Series(1 / count, scores.nlargest(count).index)


def plan_for(bars, **settings):
    market = Market(as_market(bars), set(bars["symbol"]))
    return plan_orders(market, lay_signals(market, coin_flips(bars)), BacktestSettings(**settings), 1)


def backtest(**settings):
    return run_backtest(BARS, FORECASTS, BacktestSettings(**settings), horizon=1)


@pytest.mark.parametrize("controls", [{}, {"rebalance": "weekly", "volatility_target": 0.2, "max_leverage": 2}])
def test_a_function_that_copies_long_top_earns_the_same(controls):
    bars = rich_bars(0)
    own, built_in = plan_for(bars, optimiser=best, **controls), plan_for(bars, strategy="long_top", top_k=2, **controls)
    np.testing.assert_allclose(own.run().equity, built_in.run().equity, atol=1e-12)
    assert abs(own.run().equity[-1] - 1) > 0.01


def test_the_function_gets_only_what_was_known_at_its_date():
    bars, calls = rich_bars(0), []

    def record(scores, date, previous, returns, columns):
        calls.append((date, scores.copy(), previous.copy(), returns.copy(), columns.copy()))
        returns.iloc[:], previous.iloc[:] = 9.0, 9.0
        return best(scores)

    plan_for(bars, optimiser=record, rebalance="weekly")
    assert len(calls) == 19
    held = pd.Series()
    for date, scores, previous, returns, columns in calls:
        known = bars[bars["date"] <= date]
        latest = known.groupby("symbol").tail(1).set_index("symbol").loc[scores.index]
        assert latest["member"].all() and columns["spread"].equals(latest["spread"])
        assert previous.tolist() == held.reindex(scores.index, fill_value=0).tolist()
        for symbol in scores.index:
            own = known[known["symbol"] == symbol].set_index("date")
            listing = own["adj_close"][own["after_gap"].cumsum() == own["after_gap"].sum()]
            expected = listing.reindex(np.unique(known["date"])).ffill().pct_change().iloc[1:]
            np.testing.assert_allclose(returns[symbol], expected, atol=1e-12)
        held = best(scores)


def test_a_column_of_delisting_returns_is_kept_from_the_function():
    def count_columns(scores, columns):
        return {"A": len(columns.columns) / 10}

    market = Market(as_market(BARS.assign(pe=9.0, dlret=-0.3), delisting_return="dlret"), set(BARS["symbol"]))
    plan = plan_orders(market, lay_signals(market, FORECASTS), BacktestSettings(optimiser=count_columns), 1)
    assert plan.decided[0, 0] == 0.1


def test_the_caps_scale_its_weights_and_say_so():
    def levered(scores):
        return np.array([1.5, 1, -0.5, 0, 0, 0])

    paper = account(DATES[0], optimiser=levered)
    np.testing.assert_allclose(paper.plan.decided[0, :3], [0.5, 1 / 3, -1 / 6])
    assert "max_leverage=1 kept the book below the optimiser's weights" in paper.plan.sizing_notes[0]
    assert "up to 100%. That cash is free" in account(DATES[0], optimiser=levered, max_leverage=3).plan.sizing_notes[0]
    np.testing.assert_allclose(
        account(DATES[0], optimiser=levered, max_weight=0.3).plan.decided[0, :3], [0.3, 0.2, -0.1]
    )


def test_its_weights_decide_the_benchmark():
    long = backtest(optimiser=best)
    assert long.benchmark_name == "buy and hold" and "the function best gives" in long.description
    assert backtest(optimiser=lambda scores: scores - scores.mean()).benchmark_name == "cash"


@pytest.mark.parametrize(
    ("function", "message"),
    [
        (lambda scores: scores["ZED"], r"failed on 2024-01-01 \(KeyError: 'ZED'\)"),
        (lambda scores: sys.exit(), "called sys.exit"),
        (lambda scores: None, "a NoneType that is not one number a symbol"),
        (lambda scores: 0.1, "a float that is not one number a symbol"),
        (lambda scores: [0.1, 0.2], "a list that is not one number a symbol"),
        (lambda scores: {"ZED": 1}, "what has no score: ZED"),
        (lambda scores: scores.where(scores.index != "B"), "NaN or infinite for: B"),
        (lambda scores: scores.iloc[[0, 0]], "more than one weight for: A"),
        (lambda scores, prices: scores, "takes 'prices', which nextbar cannot give it"),
        ("absent.py:weights", "does not load"),
    ],
)
def test_a_faulty_function_is_named_with_its_fault(function, message):
    with pytest.raises(InputError, match=message):
        backtest(optimiser=function)


def test_a_file_that_it_reads_is_reported(tmp_path):
    (tmp_path / "caps.csv").write_text("0.1")
    notes = backtest(optimiser=lambda scores: {"A": float((tmp_path / "caps.csv").read_text())}).notes
    assert any("read caps.csv, which may hold later dates" in note for note in notes)


def test_its_code_is_part_of_the_try_and_its_folder_is_not(tmp_path):
    def tried(optimiser):
        return choice_in(BacktestSettings(optimiser=optimiser).key())

    def saved(folder, source):
        (tmp_path / folder).mkdir(exist_ok=True)
        (tmp_path / folder / "book.py").write_text(source)
        return Study(trading={"optimiser": "book.py:weights"}).anchored(tmp_path / folder).trading["optimiser"]

    class Best:
        def __init__(self, count):
            self.count = count

        def __call__(self, scores):
            return best(scores, self.count)

    first = tried(saved("a", BEST_TWO))
    assert first == tried(saved("b", BEST_TWO)) != tried(saved("a", BEST_TWO.replace("0.5", "0.4")))
    assert first.startswith("custom optimiser=book.weights-")
    functions = [lambda s: s / 9, lambda s: s / 8, partial(best, count=3), partial(best, count=4), Best(3), Best(4)]
    assert len({tried(one) for one in functions}) == len(functions)
    assert tried(lambda s: s / 9) == tried(functions[0])


def test_giving_an_optimiser_chooses_the_strategy_custom():
    for study in (Study(preset="selection"), Study(trading={"strategy": "rank"})):
        (chosen,) = study_settings(study, {"optimiser": best})
        assert (chosen.strategy, chosen.smoothing, chosen.model_dump(mode="json")["optimiser"]) == ("custom", 0, "best")
    assert Study(trading={"optimiser": best}).model_dump(mode="json")["trading"] == {"optimiser": "best"}
    with pytest.raises(InputError, match="Give it as optimiser"):
        BacktestSettings(strategy="custom")
    with pytest.raises(InputError, match="Set weight_by to none"):
        BacktestSettings(optimiser=best, weight_by="cap")
