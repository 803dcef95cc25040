import io
from functools import cache

import numpy as np
import pandas as pd
import pytest
from matplotlib.figure import Figure
from matplotlib.font_manager import findSystemFonts
from matplotlib.text import Text

from nextbar.backtest.runner import sweep
from nextbar.errors import InputError
from nextbar.report.chart import Axis, days
from nextbar.report.equity import MOST_POINTS, equity_and_drawdown, exposures, monthly_returns, rolling_sharpes
from nextbar.report.figures import plot, plot_backtest
from nextbar.study.trading import BacktestSettings
from tests.report.cases import bars, compared

pytestmark = pytest.mark.filterwarnings("error")


@cache
def comparison():
    return compared(models=["logistic", "naive_bayes"], explain=False)


@cache
def backtest():
    predictions = comparison().predictions().query("model == 'logistic'")
    settings = BacktestSettings(strategy="top_bottom", top_k=1, capital=1e6, cash_rate=3)
    return sweep(bars(), {"one": (predictions, settings)}, horizon=5).backtest


def texts(figure):
    return {text.get_text() for text in figure.findobj(Text)}


def test_a_plot_is_a_figure_with_its_own_text(tmp_path):
    figure = plot(comparison(), "roc")
    assert isinstance(figure, Figure)
    assert {"ROC of every model", "False positive rate"} <= texts(figure)
    assert "ROC: naive_bayes" in texts(plot(comparison(), "roc", "naive_bayes"))
    figure.savefig(tmp_path / "roc.pdf")
    assert (tmp_path / "roc.pdf").read_bytes().startswith(b"%PDF")
    assert figure._repr_png_().startswith(b"\x89PNG")


@pytest.mark.skipif(not any("CJK" in path for path in findSystemFonts()), reason="no CJK font is installed")
def test_chinese_and_dollar_signs_are_drawn_as_typed():
    figure = plot(comparison(), "auc_by_symbol")
    assert {"贵州茅台", r"$\frac{$"} <= texts(figure)
    figure.savefig(io.BytesIO())  # A missing letter would warn, and maths would raise.


@pytest.mark.parametrize(
    ("name", "model", "message"),
    [
        ("rock", None, "Did you mean 'roc'.*confusion_matrix.*auc_intervals"),
        ("odds_ratios", "naive_bayes", "Choose from: .*class_distributions"),
        ("roc", "knn", "Choose from: logistic, naive_bayes"),
        ("importance", None, "importance=True"),
    ],
)
def test_a_figure_that_does_not_exist_names_the_choices(name, model, message):
    with pytest.raises(InputError, match=message):
        plot(comparison(), name, model)


def test_a_backtests_plot_holds_its_equity():
    assert plot_backtest(backtest()).axes[0].lines[-1].get_ydata() == pytest.approx(backtest().equity["equity"])
    with pytest.raises(InputError, match="equity, rolling_sharpe, exposures, capacity, monthly_returns"):
        plot_backtest(backtest(), "profit")


def test_months_compound_to_the_backtests_own_years():
    months, equity = monthly_returns(backtest().equity), backtest().equity.set_index("date")["equity"]
    assert months["year"].tolist() == pytest.approx(backtest().by_year["total_return"].tolist())
    assert months.loc[2002, 3] == pytest.approx(equity["2002-03-29"] / equity["2002-02-28"] - 1)
    assert np.isnan(months.loc[2003, 12])


def test_a_rolling_sharpe_over_a_calendar_year_is_that_years():
    year = backtest().by_year.set_index("year").loc[2002]
    assert year["days"] == backtest().periods_per_year
    sharpes = rolling_sharpes(backtest().equity, backtest().periods_per_year).set_index(backtest().equity["date"])
    assert sharpes.loc["2002-12-31"].tolist() == pytest.approx([np.nan, year["sharpe"]], nan_ok=True)


def test_sharpe_is_plotted_against_capital():
    axes, table = plot_backtest(backtest(), "capacity").axes[0], backtest().capacity
    assert axes.lines[-1].get_xydata() == pytest.approx(table[["capital", "sharpe"]].to_numpy())
    assert "1M" in [label.get_text() for label in axes.get_xticklabels()]


def test_a_long_curve_is_thinned_and_keeps_its_extremes():
    rng, count = np.random.default_rng(0), 200_000
    equity = pd.DataFrame({"date": pd.date_range("2001-01-01", periods=count, freq="h")})
    for prefix, crash in (("", 123_457), ("benchmark_", 54_321)):
        curve = np.exp(rng.normal(0, 1e-4, count).cumsum())
        curve[crash] *= 0.5  # for one bar only
        equity[f"{prefix}equity"], equity[f"{prefix}drawdown"] = curve, curve / np.maximum.accumulate(curve) - 1
    chart = equity_and_drawdown(equity, "Buy and hold", Axis(unit="instant"))
    lines = [line for panel in chart.panels for line in panel.lines]
    for line, column in zip(lines, ("benchmark_equity", "equity", "benchmark_drawdown", "drawdown"), strict=True):
        whole = equity[column].set_axis(days(equity["date"]))
        assert len(line.x) <= MOST_POINTS and line.y == whole[line.x].tolist()
        assert {whole.idxmin(), whole.idxmax(), whole.index[0], whole.index[-1]} <= set(line.x)
    assert "Of 200,000 closes" in chart.caption


@pytest.mark.parametrize(
    ("hours", "words"), [(100, "each close"), (500, "each day"), (9000, "each week"), (50_000, "each month")]
)
def test_exposures_are_averaged_over_the_shortest_period_that_can_be_read(hours, words):
    book = pd.DataFrame({"date": pd.date_range("2001-01-01", periods=hours, freq="h"), "long": 1.0, "short": 0.0})
    chart = exposures(book.assign(net=1.0, names_long=2, names_short=0), Axis(unit="instant"))
    assert words in chart.caption and 20 < len(chart.panels[0].lines[0].x) <= 200
