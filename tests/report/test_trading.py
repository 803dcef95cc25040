"""What a backtest's report says of its costs, its positions and its trials."""

from functools import cache

import numpy as np
import pandas as pd
import pytest

from nextbar.backtest.results import ProfitVerdict
from nextbar.backtest.runner import sweep
from nextbar.report.trading import CostTotals, differences, how_trials_count, largest_holdings
from nextbar.study.trading import BacktestSettings
from nextbar.verdicts.profit import TrialRecord, judge_among_tries
from tests.report.cases import ODD_SYMBOLS, bars
from tests.report.test_html import backtested, run, words

pytestmark = pytest.mark.filterwarnings("error")


def with_sectors():
    """One symbol changes its sector, and one has none."""
    sector = bars()["symbol"].map(dict(zip(ODD_SYMBOLS, ("<b>Energy</b>", "Banks", "Banks", None), strict=True)))
    moved = (bars()["symbol"] == ODD_SYMBOLS[1]) & (bars()["date"] > "2002-06-01")
    return bars().assign(sector=sector.mask(moved, "<b>Energy</b>"), spread=40.0)


@cache
def traded(**settings):
    result, page = backtested(BacktestSettings(**settings), prices=with_sectors())
    return result.backtest, words(page).replace("−", "-")


def test_costs_are_what_separates_the_result_from_a_free_backtest():
    best, text = traded(strategy="top_bottom", top_k=1, spread="spread")
    free = traded(strategy="top_bottom", top_k=1, cost_bps=0, borrow_bps=0)[0].strategy
    assert best.before_costs.total_return == pytest.approx(free.total_return)
    assert f"Before costs, it would have become {100 + 100 * free.total_return:,.0f}" in text
    totals = CostTotals.of(best)
    assert totals.trading == pytest.approx(25e-4 * best.trades["value"].abs().sum())
    shorts = -best.positions.query("value < 0 and date < @best.end")["value"].sum()
    assert totals.borrowing == pytest.approx(50e-4 * shorts / best.periods_per_year, rel=0.05)
    assert f"Costs came to {100 * (totals.trading + totals.borrowing):,.1f} in all" in text


def test_the_break_even_cost_compares_with_all_that_trades_paid():
    """Half a spread of 40 basis points is 20 more of commission, so the break-even cost is that of no spread."""
    plain, text = traded(strategy="top_bottom", top_k=1, spread="spread")
    flat = traded(strategy="top_bottom", top_k=1)[0]
    assert plain.break_even_bps == pytest.approx(flat.break_even_bps - 20, abs=0.01)
    assert f"Break-even cost {flat.break_even_bps:.1f} bp trades paid 25.0 bp a side" in text


@pytest.mark.parametrize("settings", [{"strategy": "top_bottom", "top_k": 1}, {"strategy": "long_flat"}])
def test_sector_bets_equal_a_sum_over_the_positions(settings):
    best, text = traded(**settings)
    rows = with_sectors().query("date >= @best.start").fillna({"sector": "No sector"})
    rows = rows.merge(best.positions.astype({"symbol": "str"}), how="left").fillna({"weight": 0})
    rows["bet"] = rows["weight"] - rows.groupby("date")["weight"].transform("mean")
    expected = rows.groupby("sector")[["weight", "bet"]].sum() / rows["date"].nunique()
    table = best.by_sector.set_index("sector").loc[expected.index]
    assert table[["net", "bet"]].to_numpy() == pytest.approx(expected.to_numpy())
    assert table["last_bet"].to_dict() == pytest.approx(
        rows.query("date == @best.end").groupby("sector")["bet"].sum().to_dict()
    )
    assert table["symbols"].to_dict() == {"<b>Energy</b>": 2, "Banks": 2, "No sector": 1}
    assert f"<b>Energy</b> 2 {table['long'].iloc[0]:.1%}" in text


def test_the_largest_positions_are_those_of_the_last_close_and_of_the_average():
    best, text = traded(strategy="top_bottom", top_k=1)
    weights = best.positions.pivot(index="date", columns="symbol", values="weight").reindex(best.equity["date"][1:])
    last, mean = weights.iloc[-1], weights.fillna(0).mean()
    first = {name: rows[0]["symbol"] for name, rows in largest_holdings(best).items()}
    assert list(first.values()) == [last.idxmax(), last.idxmin(), mean.idxmax(), mean.idxmin()]
    short = last.idxmin()
    assert f"shorts at the last close Symbol Last weight Average {short} {last[short]:.1%} {mean[short]:.1%}" in text


def table_of(*trials):
    keys = [(model, BacktestSettings(**settings).key()) for model, settings in trials]
    return pd.DataFrame([{"trial": f"{model} {key}", "settings": key} for model, key in keys])


def test_sweep_rows_show_only_what_differs():
    usual = {"strategy": "rank", "spread": "bid ask"}
    shared, own = differences(table_of(("a", usual), ("a", usual | {"smoothing": 5})))
    assert shared.startswith("a, rank, ") and shared.endswith("spread=bid ask")
    assert own == ["the defaults", "smoothing=5"]
    assert differences(table_of(("a", {"cost_bps": 1}), ("b", {"cost_bps": 2})))[1] == [
        "a, cost_bps=1",
        "b, cost_bps=2",
    ]


def test_the_count_of_trials_is_explained():
    table = table_of(*(("a", {"threshold": at, "cost_bps": cost}) for at in (0.5, 0.6) for cost in (1, 5)))
    predictions = run()[0].predictions().query("model == 'logistic'")
    best = sweep(bars(), {"one": (predictions, BacktestSettings(threshold=0.5))}, horizon=1).backtest
    keys = [*table["settings"], BacktestSettings(strategy="rank").key()]
    verdict = judge_among_tries(best, "a", [TrialRecord("a", key, np.nan) for key in keys], lambda _: None, "abc")
    assert how_trials_count(table, verdict) == (
        "The verdict counts 5 trials: 2 from this sweep (of its 4 rows, those that differ only in costs count once), "
        "1 from earlier backtests on these symbols and dates, and 2 models compared on the same dates but never traded."
    )
    assert how_trials_count(table[:1], ProfitVerdict(False, None, 1, "")) == ""
