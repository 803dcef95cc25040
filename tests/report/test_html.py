import html
import re
import subprocess
import sys
from dataclasses import replace
from functools import cache

import pandas as pd
import pytest

from nextbar.backtest.runner import sweep
from nextbar.data.loaded import Exclusion
from nextbar.data.market import MarketData
from nextbar.data.universe import Universe
from nextbar.report.figures import run_artifacts
from nextbar.report.html import backtest_report, backtest_view, evaluation_view, run_report
from nextbar.report.summary import open_summary
from nextbar.study.inputs import UniverseSettings
from nextbar.study.settings import Study
from nextbar.study.trading import BacktestSettings
from nextbar.verdicts.profit import judge_profit
from tests.report.cases import ODD_SYMBOLS, bars, compared, in_format_1, summarised

pytestmark = pytest.mark.filterwarnings("error")

NAME = '</title><img src=x onerror="alert(1)"> {{ 7*7 }} ' + "w" * 50


@cache
def run():
    comparison = compared(models=["logistic", "naive_bayes", "tests.report.cases:Broken"])
    finding = {"symbol": ODD_SYMBOLS[0], "date": pd.Timestamp("2001-02-05"), "check": "jump", "severity": "warning"}
    summary = summarised(
        comparison,
        name=NAME,
        findings=pd.DataFrame([finding | {"message": "<i>A jump.</i>"}] * 300),
        excluded=[Exclusion("<u>GONE</u>", "No bars.")],
        notes=["<em>A note.</em>"],
    )
    return comparison, summary, run_artifacts(comparison)


def backtested(*settings, prices=None, model="logistic", stored=None):
    comparison, (summary, figures) = run()[0], stored or run()[1:]
    predictions = comparison.predictions().query("model == @model")
    result = sweep(bars() if prices is None else prices, {one.key(): (predictions, one) for one in settings}, horizon=1)
    verdict = judge_profit(result.backtest, trials=3, trial_sharpes=[])
    return result, backtest_report(summary, figures, result, verdict, model=model)


def words(page):
    """The visible text, which must hold no missing value."""
    text = " ".join(html.unescape(re.sub(r"<[^>]*>", " ", page.partition("<main>")[2].partition("</main>")[0])).split())
    assert not re.search(r"\b(nan|NaN|NaT|inf|None)\b", text)
    return text


def test_a_run_report_starts_with_the_verdict_and_hides_no_failure():
    _, summary, figures = run()
    text = words(run_report(summary, figures))
    order = ["Skill found", "Not tested here", "1 model failed", "Leaderboard", "Failed. RuntimeError", "ROC of every"]
    order += ["Reliability", "Feature importance", "Data findings", "200 of 300 findings", "Survivorship"]
    assert sorted(order, key=text.index) == order
    assert summary.verdict.sentence.partition(": ")[2] in text
    best = summary.leaderboard[0]
    assert f"logistic selected {best.statistic:.2f} {best.rank_ic:.4f} {best.auc:.4f}" in text


@pytest.mark.parametrize("without_bars", [["GONE"], []])
def test_page_one_warns_of_members_that_have_no_bars(without_bars):
    symbols = [*bars()["symbol"].unique(), *without_bars]
    spells = pd.DataFrame({"symbol": symbols, "first": bars()["date"].min(), "last": pd.NaT})
    data = MarketData(bars(), universe=Universe(UniverseSettings(file="members.csv"), spells, "members.csv"))
    comparison, _, figures = run()
    page_one = words(run_report(summarised(comparison, inputs=data.inputs), figures)).partition("Leaderboard")[0]
    assert ("hindsight" in page_one) == bool(without_bars)


@pytest.mark.parametrize(
    ("share", "expected"),
    [(0, "the next open, the first"), (1, "the next close, because"), (0.25, "(25.0% of"), (1e-5, "(under 0.1% of")],
)
def test_the_report_says_which_fill_was_used(share, expected):
    _, summary, figures = run()
    assert expected in words(run_report(summary.model_copy(update={"close_fill_share": share}), figures))


def test_a_backtest_report_gives_the_best_trial_beside_the_benchmark():
    result, page = backtested(BacktestSettings(threshold=0.99), BacktestSettings(strategy="long_short", cost_bps=2))
    best, text = result.backtest, words(page).replace("−", "-")
    sharpes = (f"{one.sharpe:.2f}" for one in (best.strategy, best.benchmark, best.before_costs, best.day_late))
    assert f"Sharpe ratio {' '.join(sharpes)}" in text
    assert f"{result.best.replace(' ', ', ')} best {best.strategy.sharpe:.2f}" in text
    assert f"probability of overfitting is {result.overfitting_probability:.0%}" in text
    assert f"At a cost of {best.break_even_bps:.1f} basis points a side, the strategy ends level with its start" in text
    for assumption in ("are 2 basis points a side", "Shorts pay 50", "Cash earns nothing", "filled at the next open"):
        assert assumption in text


def test_a_backtest_report_leads_with_the_money_and_diagnoses_the_model_that_was_traded():
    result, page = backtested(BacktestSettings(strategy="long_short"), model="naive_bayes")
    best, text = result.backtest, words(page)
    assert run()[1].selected == "logistic"
    order = ["贵州茅台", "long_short", f"{best.start:%F} to {best.end:%F}", "run aaaaaaaa"]
    order += [f"100 became {100 * best.equity['equity'].iloc[-1]:.0f}", "This backtest traded naive_bayes"]
    order += ["Drawdown", "Monthly returns", "Rolling Sharpe", "Exposures", "Leaderboard", "naive_bayes traded"]
    order += ["ROC: naive_bayes", "Reliability: naive_bayes", "Permutation importance: naive_bayes"]
    assert sorted(order, key=text.index) == order


@pytest.mark.parametrize(("model", "pictures"), [("logistic", 5), ("naive_bayes", 4)])
def test_a_run_of_an_earlier_release_shows_its_pictures_but_not_another_models_importance(model, pictures):
    _, summary, figures = run()
    old = open_summary(in_format_1(summary), summary.run_id).model_copy(update={"best_rule": summary.best_rule})
    pngs = {name: content for name, content in figures.items() if name.endswith(".png")}
    page = backtested(BacktestSettings(), model=model, stored=(old, pngs | {"charts.json": b"{}"}))[1]
    assert page.count("<img ") == pictures
    assert "Monthly returns" in words(page)


@pytest.mark.parametrize(("all_tries", "look"), [(0.01, "yes"), (0.05, "doubted"), (None, "yes")])
def test_skill_is_not_green_when_it_fails_across_all_tries(all_tries, look):
    _, summary, figures = run()
    verdict = summary.verdict.model_copy(update={"tries": 9, "p_value_all_tries": all_tries})
    page = run_report(summary.model_copy(update={"verdict": verdict}), figures)
    assert re.findall(r'class="verdict (\w+)"', page) == [look]
    assert ("Skill found, but not across all tries" in page) == (look == "doubted")


def test_same_close_is_named_as_an_assumption():
    _, summary, figures = run()
    assert "runs from that same close" in words(run_report(summary.model_copy(update={"fill": "same_close"}), figures))


def test_intraday_bars_are_dated_by_their_closing_instant():
    comparison, _, figures = run()
    shifted = replace(comparison, rows=comparison.rows.assign(date=comparison.rows["date"] + pd.Timedelta("14:30:00")))
    finding = {"symbol": "A", "check": "jump", "severity": "warning", "message": "m"}
    findings = pd.DataFrame(
        [finding | {"date": pd.Timestamp(when)} for when in ("2001-02-05 15:30", "2001-02-06", None)]
    )
    summary = summarised(shifted, study=Study(interval="1h", horizon=4), findings=findings)
    text = words(run_report(open_summary(summary.model_dump_json().encode(), "a"), figures))
    assert "over the next 4 hourly bars" in text and f"to {shifted.rows['date'].max():%F} 14:30 UTC" in text
    assert "A 2001-02-05 15:30 UTC" in text and "A 2001-02-06 00:00 UTC" in text


def test_the_report_links_to_the_data_docs_of_the_training_run():
    summary, link = run()[1], r'href="([^"]*)data_docs/(\w+)/index.html"'
    page = run_report(summary.model_copy(update={"has_tables": True}), run()[2])
    assert re.findall(link, page) == [("", "bars"), ("", "tables"), ("", "dataset")]
    beside = f"../{summary.run_id}/"
    assert re.findall(link, backtested(BacktestSettings())[1]) == [(beside, "bars"), (beside, "dataset")]


def test_notebook_views_escape_text_and_style_only_themselves():
    backtest = backtested(BacktestSettings())[0].backtest
    views = evaluation_view(run()[0]), backtest_view(backtest, judge_profit(backtest, trials=1, trial_sharpes=[]))
    assert "&lt;b&gt;cannot fit&lt;/b&gt;" in views[0]
    assert f"<td>{backtest.strategy.sharpe:.2f}</td>" in views[1]
    for view in views:
        selectors = ",".join(re.findall(r"([^{}]+)\{", re.search(r"<style>(.*)</style>", view, re.S)[1])).split(",")
        assert {selector.split()[0] for selector in selectors} == {".nextbar-view"}


def test_a_strategy_that_never_trades():
    text = words(backtested(BacktestSettings(threshold=0.99))[1])
    assert "No profit The strategy never traded." in text
    assert "Total return 0.0%" in text
    assert "overfitting" not in text
    assert "Even if trading were free" not in text


def test_a_strategy_that_loses_everything():
    prices = bars().copy()
    prices.loc[prices["date"] > "2002-09-01", ["open", "high", "low", "close"]] *= 5
    text = words(backtested(BacktestSettings(strategy="sized", threshold=0.99), prices=prices)[1])
    assert "No profit The strategy lost everything on 2002-09-02." in text
    assert "Total return −100.0%" in text


def test_a_backtest_of_one_day():
    day = {"start": "2002-09-02", "end": "2002-09-02"}
    assert "No verdict on profit" in words(backtested(BacktestSettings(strategy="top_bottom", **day))[1])


def test_writing_a_page_imports_no_heavy_library():
    check = "import sys, nextbar.report.html; print(*{'matplotlib', 'mlflow', 'prefect'} & set(sys.modules))"
    assert subprocess.run([sys.executable, "-c", check], capture_output=True, check=True).stdout.strip() == b""
