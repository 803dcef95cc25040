"""What a selection study's report and figures add."""

from functools import cache

import numpy as np
import pandas as pd
import pytest
from scipy.stats import spearmanr

from nextbar.data.simulated import simulate_market
from nextbar.report.figures import model_artifacts, run_artifacts
from nextbar.report.html import run_report
from nextbar.report.skill import factor_charts
from nextbar.study.settings import Study
from tests.report.cases import summarised
from tests.report.test_html import words
from tests.stages import labels_of, ready_of, result_of

pytestmark = pytest.mark.filterwarnings("error")

SETTINGS = {"label": "beats_median", "horizon": 2, "folds": 2, "tune": False, "models": "logistic"}


@cache
def result():
    """Tomorrow's session reverses today's return."""
    bars = simulate_market(12, 600, edge="linear", strength=0.4).bars.sort_values(["symbol", "date"], ignore_index=True)
    bars["sector"] = np.where(pd.factorize(bars["symbol"])[0] % 2, "银行", "<b>Energy</b>")
    return result_of(ready_of(bars, features=["returns", "volatility"], **SETTINGS), explain=True)


def test_decay_reads_the_returns_that_a_label_of_that_horizon_would():
    ready, rows = result().ready, result().comparison.predictions().query("model == 'logistic'")
    later = ready.data.bars[["date", "symbol"]].join(labels_of(ready.data, horizon=10)["forward_return"]).dropna()
    by_date = rows.astype({"symbol": "str"}).merge(later).groupby("date")
    expected = np.mean([spearmanr(day["score"], day["forward_return"]).statistic for _, day in by_date])
    decay = result().factors.decay.set_index(["returns", "bars"])["rank_ic"]
    assert decay["held that long", 10] == pytest.approx(expected)
    assert decay["held that long", 2] == pytest.approx(result().factors.rank_ic["rank_ic"].item())
    assert decay["held that long", 2] == pytest.approx(result().comparison.leaderboard["rank_ic"][0])


def test_the_report_shows_the_ranking_the_event_and_the_inputs():
    comparison, ready = result().comparison, result().ready
    summary = summarised(comparison, study=Study(**SETTINGS), inputs=ready.data.inputs)
    text = words(run_report(summary, run_artifacts(comparison, factors=result().factors)))
    order = ["Whether a symbol beats the median symbol over the next 2 trading days", "Rank IC: logistic"]
    order += ["Returns by quantile", "Decay", "Rank IC by category", "Rank IC by liquidity", "Importance by group"]
    assert sorted([*order, ready.data.inputs[1]], key=text.index) == [*order, ready.data.inputs[1]]


def test_bars_by_year_and_sector_carry_their_values_and_counts():
    tables = result().factors.tables("logistic")
    charts = factor_charts("logistic", tables, "date")
    years, sectors = charts["rank_ic"].panels[0], charts["ic_by_category"].panels[0]
    first = tables["by_year"].iloc[0]
    assert (years.names[0], years.labels[0]) == (
        f"{first['year']:.0f}",
        f"{first['rank_ic']:.4f} ({first['dates']:.0f} dates)",
    )
    assert set(sectors.names) == {"银行", "<b>Energy</b>"}
    assert sectors.labels == [f"{value:.4f} (6 symbols)" for value in sectors.values]


def test_a_models_run_gets_the_tables_behind_the_figures():
    files = model_artifacts(result().comparison, "logistic", factors=result().factors)
    assert {"decay.png", "factor_decay.csv", "factor_by_liquidity.csv", "group_importance.png"} <= set(files)
    assert files["group_importance.csv"].decode().splitlines()[1].startswith("returns,")
